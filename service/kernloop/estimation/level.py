"""Where an assembled model rests. A loop's observer finds that by itself, but a free run cannot."""

import numpy as np

from kernloop.estimation.dataset import Dataset
from kernloop.models.inner import inner_states, reading_inner_states
from kernloop.models.model import Model, with_theta
from kernloop.runtime.filters import lfilter
from kernloop.runtime.state import Vector

MOST_GROWTH = 3.0  # e-folds over the record, beyond which a free run says nothing


def levelled(model: Model, data: Dataset) -> Model:
    """With the biases whose free run is nearest to the readings, from any state after each gap."""
    flat, p, theta = reading_inner_states(model), data.outputs, model.theta.copy()
    signals = np.hstack([data.signals, inner_states(model, data.signals[:, p:])])
    rows, biases = np.arange(data.first, len(signals)), theta[model.row.size :]
    x = signals[rows[:, None] - 1 - flat.lag, flat.signal]
    forcing = biases + x @ (flat.matrix * (flat.signal >= p)).T
    for i, entries in enumerate(flat.matrix):
        a = np.r_[1.0, -np.bincount(flat.lag[flat.signal == i], entries[flat.signal == i])]
        if len(rows) * (np.abs(np.roots(a)).max(initial=0) - 1) > MOST_GROWTH:
            continue
        y = np.where(data.seen[:, i] * data.weights > 0, signals[rows, i], np.nan)
        stretches = np.split(np.array([y, forcing[:, i]]), np.flatnonzero(data.restarts), axis=1)
        # The first rows answer inputs from before the stretch.
        stretches = [each[:, min(flat.lag.max(), each.shape[1] // 3) :] for each in stretches]
        errors, slopes = np.vstack([_errors_and_slopes(a, *each) for each in stretches]).T
        biases[i] += errors @ slopes / (slopes @ slopes or 1.0)
    return with_theta(model, theta)


def _errors_and_slopes(a: Vector, y: Vector, forcing: Vector) -> np.ndarray:
    """Of the run A y = forcing, and in its bias, less what the first state can explain."""
    if (read := np.isfinite(y)).sum() < len(a):
        return np.zeros((0, 2))
    pulses = np.eye(len(y), len(a) - 1)
    runs = lfilter([1.0], a, np.c_[forcing, np.ones(len(y)), pulses])[read]
    columns, modes = np.c_[y[read] - runs[:, 0], runs[:, 1]], runs[:, 2:]
    return columns - modes @ np.linalg.lstsq(modes, columns)[0]
