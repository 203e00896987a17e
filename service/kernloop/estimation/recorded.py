"""The linear model of a recorded log, for `warm_start`, the `kpca-nn` start and `identify`.

The paths are fitted as in a running loop, beside unknown upsets, which is right under feedback too.
But an upset could explain a lone step's response just as well. So a step test is fitted with none,
which is to fit its free run, and that fit stands unless the other refutes it.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernloop.estimation.assembly import assemble
from kernloop.estimation.dataset import Dataset, Upsets
from kernloop.estimation.estimate import REFUTED, Linear, fit_paths
from kernloop.estimation.experiment import (
    count_steps,
    independent_errors,
    innovations,
    is_under_feedback,
)
from kernloop.estimation.level import levelled
from kernloop.estimation.path_fit import OutputProblem, Paths
from kernloop.estimation.path_search import PRICE, UNUSUAL
from kernloop.estimation.paths import (
    AT_INPUT,
    DELAY,
    DRIVER,
    FIRST_PATH,
    FORM,
    GAIN,
    MODEL_ERROR,
    NOISE,
    SENSOR,
    SHARED,
    Form,
    path_cost,
)
from kernloop.models.model import Model, rescaled
from kernloop.runtime.state import Matrix, Vector

LEAST_NOISE = 2e-5  # scaled: no sensor is taken to be better than this
LONGEST_DELAY = 1990  # ticks. With its taps, it is within what a loop remembers.
MOST_STEPS = 8  # of a step test. With more, upsets can be told from responses.
DISAGREEMENT = 4.0  # standard deviations. Fewer give up the free run's precision by chance.
MISFIT = 0.2  # of an output's largest gain: two fits of a real plant differ this much anyway
WHOLE_TICK = 0.03  # a dead time this near to a whole number of ticks is one, however sure


@dataclass(frozen=True)
class Estimate:
    """`linear` and `data` are in the log's own units, in which each signal spans -1 to 1."""

    linear: Linear
    data: Dataset
    centre: Vector  # of each signal, in the caller's units,
    half: Vector  # and half of its range
    steps: Vector  # of each driver; infinite if it does not move in steps
    is_under_feedback: bool

    @property
    def is_step_test(self) -> bool:
        return self.data.upsets != Upsets.ANY

    @property
    def is_one_step(self) -> bool:
        """No response can be checked against another, and none can show a nonlinearity."""
        return self.is_step_test and self.steps.tolist() == [1]

    def tables(self) -> Linear:
        """In the caller's units. Its searches stay in the log's, since evidence has no unit."""
        linear, p = self.linear, self.data.outputs
        ratios = self.half[:p, None] / self.half

        def converted(i: int, paths: Paths) -> Paths:
            theta = paths.theta.copy()
            theta[FIRST_PATH:, GAIN] *= ratios[i, paths.shapes[FIRST_PATH:, DRIVER]]
            if self.is_step_test:  # a loop's refits start from these, and do meet upsets
                theta[NOISE, AT_INPUT:] = theta[NOISE, SENSOR] + np.log(paths.omega)
            theta[NOISE, :MODEL_ERROR] += 2 * np.log(self.half[i])
            return paths.replace(theta=theta)

        paths = [converted(i, each) for i, each in enumerate(linear.paths)]
        plain = [
            paths[i] if each.theta is linear.paths[i].theta else converted(i, each)
            for i, each in enumerate(linear.plain)
        ]
        gains = ("gain", "error", "responses", "errors")
        tables = {name: getattr(linear, name) * ratios[:, p:] for name in gains}
        sensor = linear.sensor * self.half[:p] ** 2
        return replace(linear, paths=paths, plain=plain, sensor=sensor, **tables)

    def model(self) -> Model:
        """In the caller's units."""
        return self._model_of(self.linear.paths, self.data)

    def refitted(self, other: Dataset) -> Model:
        """The same structure, fitted to other rows."""
        data, outputs = self.data, []
        other = replace(_in_units(other, self.centre, self.half), scale=data.scale)
        other = replace(other, weights=other.weights * data.weights.max(), upsets=data.upsets)
        for i, (search, fit) in enumerate(self.linear.searches):
            fit = OutputProblem(other, i, search.problem.signs, None).descend(fit, 2)
            outputs.append(Paths(shapes=fit.shapes, theta=fit.theta, omega=1 / data.scale))
        return self._model_of(outputs, other)

    def is_unstable(self) -> bool:
        """With no feedback to be seen, that takes strong evidence."""
        if not any(paths.shapes[SHARED, FORM] == Form.UNSTABLE for paths in self.linear.paths):
            return False
        if self.is_under_feedback:
            return True
        stable = fit_paths(self.data, np.zeros(self.linear.gain.shape), [], True, True, False)
        return _cost(stable) > _cost(self.linear) + REFUTED

    def _model_of(self, paths: list[Paths], data: Dataset) -> Model:
        model = levelled(assemble(paths, data), data)
        return rescaled(model, -self.centre / self.half, 1 / self.half)


def first_scale(rows: int) -> float:
    """A guess at the ticks in which a loop could answer, from the length of a log."""
    return float(np.clip(rows / 100, 5, 20))


def dataset_of(
    signals: Matrix, outputs: int, inputs: int, longest_delay: int = LONGEST_DELAY
) -> Dataset:
    """NaN in an output is a missing reading. In any other column it is a gap."""
    is_known, rows = np.isfinite(signals), np.arange(len(signals))[:, None]
    last_known = np.maximum.accumulate(np.where(is_known, rows, is_known.argmax(axis=0)))
    held, first = np.take_along_axis(signals, last_known, axis=0), longest_delay + 4
    is_gap = np.asarray(~is_known[:, outputs:].all(axis=1))
    return Dataset(
        signals=np.ascontiguousarray(np.pad(held, [(first, 0), (0, 0)], mode="edge")),
        inputs=inputs,
        first=first,
        seen=np.ascontiguousarray(is_known[:, :outputs], int),
        restarts=(is_gap | np.r_[True, is_gap[:-1]]).astype(int),
        weights=np.where(is_gap, 0.0, 1.0),
        recency=np.where(is_gap, 0.0, 1.0),
        scale=first_scale(len(signals)),
        sensor_floor=np.full(outputs, LEAST_NOISE**2),
    )


def fit_log(data: Dataset, signs: Matrix, may_own: bool = True) -> Estimate:
    """signs and may_own are as in `fit_paths`. The result does not depend on the signals' units."""
    low, high = np.quantile(data.signals[data.first :], [0, 1], axis=0)
    centre, half = (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)
    data = _in_units(data, centre, half)
    steps = np.array([count_steps(each) for each in data.signals[data.first :, data.outputs :].T])
    linear = fit_paths(data, signs, [], True, may_own, may_grow=True)
    has_feedback = is_under_feedback(linear, data)
    if steps.min() <= MOST_STEPS and not has_feedback:
        # A test is mostly logged for a few times as long as its responses take.
        slower = replace(data, scale=max(len(data.weights) / (15 * (steps.min() + 1)), data.scale))
        free, calm = _free_run_fit(slower, signs, may_own)
        upset = fit_paths(slower, signs, [], True, may_own, may_grow=True)
        is_refuted = _refutes(upset, free, repeated=steps > 1)
        linear, data = (upset, slower) if is_refuted else (replace(free, sensor=upset.sensor), calm)
    _round_delays(linear)
    return Estimate(linear, data, centre, half, steps, has_feedback)


def _in_units(data: Dataset, centre: Vector, half: Vector) -> Dataset:
    """With every row that counts at full weight, since a log has no past to forget."""
    return replace(
        data,
        signals=(data.signals - centre) / half,
        weights=np.where(data.weights > 0, 1.0, 0.0),
        scale=first_scale(len(data.weights)),
        sensor_floor=np.full(data.outputs, LEAST_NOISE**2),
        is_offline=True,
    )


def _cost(linear: Linear) -> float:
    return sum(search.priced(fit) for search, fit in linear.searches)


def _free_run_fit(data: Dataset, signs: Matrix, may_own: bool) -> tuple[Linear, Dataset]:
    """From rest, unless the readings show that the plant was still settling.

    Slow noise would pay for lags that are not there. So a first fit measures it, and the rows are
    then weighted by how many independent errors they hold.
    """
    starts = [replace(data, upsets=upsets) for upsets in (Upsets.NONE, Upsets.FADING)]
    fits = [fit_paths(start, signs, [], True, may_own, False) for start in starts]
    errors = [innovations(*each) for each in min(fits, key=_cost).searches]
    share = min(float(np.mean([independent_errors(each) / len(each) for each in errors])), 1.0)
    starts = [replace(start, weights=share * start.weights) for start in starts]
    rested, fading = (fit_paths(start, signs, [], True, may_own, False) for start in starts)
    is_fading = _cost(fading) + (1 + UNUSUAL) * PRICE * data.outputs < _cost(rested)
    return (fading, starts[1]) if is_fading else (rested, starts[0])


def _refutes(upset: Linear, free: Linear, repeated: np.ndarray) -> bool:
    """Hausman's test: without upsets both fits are right, and differ only by their errors.

    Only a driver that moved more than once can tell, and only a fit that sees each output answer.
    """
    sizes = np.abs(upset.responses).max(axis=2, keepdims=True)
    allowed = np.maximum(DISAGREEMENT * upset.errors, MISFIT * sizes)
    differs = (np.abs(upset.responses - free.responses) > allowed) & (upset.errors > 0)
    return bool((differs & repeated).any() and sizes.all())


def _round_delays(linear: Linear) -> None:
    """A fraction of a tick costs a tap, so it has to stand out by two standard deviations."""
    for paths, (search, _) in zip(linear.paths, linear.searches, strict=True):
        series, theta = search.problem.series, paths.theta
        for row in range(FIRST_PATH, len(theta)):
            delay, before = theta[row, DELAY], path_cost(series, theta, paths.shapes)
            theta[row, DELAY] = min(round(delay), int(search.problem.longest_delay))
            is_near = abs(theta[row, DELAY] - delay) < WHOLE_TICK
            if not is_near and path_cost(series, theta, paths.shapes) > before + PRICE / 2:
                theta[row, DELAY] = delay
