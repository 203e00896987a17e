"""A model with inner states, for code that can only read the past of signals."""

from collections import defaultdict

import numpy as np

from kernloop.models.model import Model, linear_model
from kernloop.runtime.filters import lfilter
from kernloop.runtime.state import Matrix, Vector

LONGEST_TAP = 1000  # ticks. What a path does later than this is left out.
TAP_SPACING = 1.12  # closer taps follow a slow lag more smoothly, and make a larger model
TAIL = 0.005  # the share of a response that the last tap stands for


def _filter_of(model: Model, state: int) -> tuple[int, Vector, Vector]:
    """Its driver, and b and a of w = b(q^-1) / a(q^-1) driver."""
    own, row = model.via == state, model.inner[state]
    b, a = (np.trim_zeros(np.bincount(model.lag, row * part), "b") for part in (~own, own))
    return int(model.signal[own][0]), np.r_[0.0, b], np.r_[1.0, -a]


def inner_states(model: Model, drivers: Matrix) -> Matrix:
    """(rows, inner states), from rest at the first row of the drivers."""
    states = np.zeros((len(drivers), len(model.inner)))
    for state in range(len(model.inner)):
        signal, b, a = _filter_of(model, state)
        driver = drivers[:, signal - model.outputs]
        states[:, state] = driver[0] + lfilter(b, a, driver - driver[0])
    return states


def reading_inner_states(model: Model) -> Model:
    """The same model, given `inner_states` as further measured disturbances."""
    if not model.inner.size:
        return model
    first = model.outputs + model.inputs + model.disturbances
    return model.replace(
        signal=np.where(model.is_direct, model.signal, first + model.via),
        disturbances=model.disturbances + len(model.inner),
        inner=np.zeros((0, 0)),
        via=np.zeros(0, int),
    )


def without_inner_states(model: Model) -> Model:
    """Each inner state is replaced by its impulse response, on taps that thin out with age.

    A common denominator would be exact, but it cannot carry a network, and each slow pole that it
    adds makes the model more sensitive to noise and to a change of its coefficients.
    """
    direct, matrix = np.flatnonzero(model.is_direct), model.matrix
    taps: dict[tuple[int, int], Vector] = defaultdict(lambda: np.zeros(model.outputs))
    for t in direct.tolist():
        taps[model.signal[t], model.lag[t]] += matrix[:, t]
    for state in range(len(model.inner)):
        signal, b, a = _filter_of(model, state)
        delay, own = int(np.argmax(b != 0)), model.via == state
        pulse = lfilter(b[delay:], a, np.eye(1, max(LONGEST_TAP - delay, len(b)))[0])
        unsettled = np.flatnonzero(np.abs(1.0 - pulse.cumsum()) > TAIL).max(initial=0)
        if unsettled + 2 < len(pulse):
            pulse = np.r_[pulse[: unsettled + 1], 1.0 - pulse[: unsettled + 1].sum()]
        for output, row in enumerate(matrix):
            forcing = np.convolve(pulse, np.bincount(model.lag[own], row[own]))
            for lag, tap in _thinned(forcing.astype(float)).items() if forcing.any() else ():
                taps[signal, delay + lag][output] += tap

    terms, entries = list(taps), np.transpose(list(taps.values()))
    bias = model.theta[model.row.size : model.first_weight]
    linear = linear_model(terms, entries, bias, model.inputs, model.disturbances)
    projection = np.zeros((model.shift.size, len(terms)))
    for t in direct.tolist():
        projection[:, terms.index((model.signal[t], model.lag[t]))] += model.projection[:, t]
    return model.copy().replace(
        **{name: getattr(linear, name) for name in ("signal", "lag", "row", "column")},
        theta=np.r_[linear.theta, model.theta[model.first_weight :]],
        projection=projection,
        inner=linear.inner,
        via=linear.via,
    )


def _thinned(response: Vector) -> dict[int, float]:
    """Each value is shared between the taps on either side, which keeps the sum and mean lag."""
    lags = [0]
    while lags[-1] < len(response) - 1:
        lags.append(min(max(int(lags[-1] * TAP_SPACING), lags[-1] + 1), len(response) - 1))
    shares = (np.interp(np.arange(len(response)), lags, unit) for unit in np.eye(len(lags)))
    return {lag: float(share @ response) for lag, share in zip(lags, shares, strict=True)}
