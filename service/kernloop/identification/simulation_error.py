"""Fitting any model by its free-run error, with Levenberg-Marquardt.

    cost = ln(sum of squared errors) + ridge |theta - its origin|^2

Each window of the record has its own initial state. Those are fitted too, and eliminated window by
window (a Schur complement), so the system to solve has only theta's size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernloop.identification.free_run import free_run, weigh
from kernloop.models.model import Model, refresh
from kernloop.runtime.state import Cube, Matrix, Vector

NO_SENSITIVITIES = np.zeros((0, 0, 0))
EXACT = 1e-28  # a mean squared error that is only rounding
MAX_DAMPING = 1e6
TOLERANCE = 1e-3


class Limits(NamedTuple):
    """Where the outputs saturate."""

    bounds: Matrix  # (outputs, 2), infinite where there is none
    overflow: bool = False  # the plant itself stops there, not only its sensor

    @classmethod
    def none(cls, outputs: int) -> "Limits":
        return cls(np.array([[-np.inf, np.inf]] * outputs))

    def rescaled(self, offset: Vector, scale: Vector) -> "Limits":
        outputs = len(self.bounds)
        return self._replace(bounds=(self.bounds - offset[:outputs, None]) / scale[:outputs, None])


class Window(NamedTuple):
    """A stretch of a record with no gap in its inputs."""

    u: Matrix  # the inputs, from as far back as they are known
    start: int  # the row of u at which `measured` begins
    measured: Matrix  # (rows, outputs), finite
    weight: Matrix  # (rows, outputs): 0 where there is no reading, or where it is held out
    limits: Limits
    row: int = 0  # of the record, at which `measured` begins

    def after(self, rows: int) -> "Window":
        measured, weight = self.measured[rows:], self.weight[rows:]
        start, row = self.start + int(rows), self.row + int(rows)
        return self._replace(start=start, row=row, measured=measured, weight=weight)

    def first(self, rows: int) -> "Window":
        return self._replace(measured=self.measured[:rows], weight=self.weight[:rows])


class Fit(NamedTuple):
    model: Model
    states: Cube  # (windows, depth, outputs): the first rows of each window's run
    iterations: int = 0  # that the last fit took


def depth_of(model: Model) -> int:
    """How many rows of outputs make the model's state."""
    return int(model.lag[model.signal < model.outputs].max(initial=0)) + 1


def at_rest(model: Model, windows: Sequence[Window]) -> Fit:
    """A first guess at the states: flat, since differences of noisy readings would be a kick."""
    depth = depth_of(model)
    return Fit(
        model, np.array([[window.measured[:depth].mean(axis=0)] * depth for window in windows])
    )


def run(model: Model, window: Window, state: Matrix, s: Cube = NO_SENSITIVITIES) -> Matrix:
    """The free run over a window. It is NaN from where it diverges."""
    y = np.empty(window.measured.shape)
    y[: len(state)] = state
    past, work = (
        np.empty((*state.shape, 1 + s.shape[-1])),
        np.empty((1 + model.outputs, model.lag.size)),
    )
    brim = (window.limits if window.limits.overflow else Limits.none(model.outputs)).bounds
    y[free_run(model, window.u, window.start, brim, y, s, past, work) :] = np.nan
    return y


def regressors(model: Model, window: Window, y: Matrix) -> Matrix:
    """The x that predicts each row of y after its first `depth` rows."""
    now = np.arange(depth_of(model) - 1, len(y) - 1)
    outputs = model.outputs
    columns = [
        y[now - lag, signal]
        if signal < outputs
        else window.u[np.maximum(window.start + now - lag, 0), signal - outputs]
        for signal, lag in zip(model.signal, model.lag, strict=True)
    ]
    return np.column_stack(columns)


def simulated_regressors(fit: Fit, windows: Sequence[Window]) -> Matrix:
    pairs = zip(windows, fit.states, strict=True)
    return np.vstack([regressors(fit.model, w, run(fit.model, w, state)) for w, state in pairs])


def squared_error(fit: Fit, windows: Sequence[Window]) -> float:
    """Summed and weighted. Infinite if the run diverges."""
    total = 0.0
    for window, state in zip(windows, fit.states, strict=True):
        y = run(fit.model, window, state)
        total += weigh(y, window.measured, window.weight, window.limits.bounds, NO_SENSITIVITIES)
    return total if np.isfinite(total) else np.inf


def minimise(
    start: Fit,
    windows: Sequence[Window],
    iterations: int,
    ridge: float = 0.0,
    origin: Vector | None = None,
    free: slice = slice(None),
) -> Fit:
    """Improve theta[free] and the states, until two steps in a row gain next to nothing."""
    model, states = start.model.copy(), start.states
    size, origin = model.theta.size, start.model.theta if origin is None else origin
    if not np.isfinite(squared_error(start, windows)):
        return start
    metric = _one_step_metric(start, windows)[free, free] if origin[free].size else np.zeros((0, 0))
    pull = ridge * metric
    least = EXACT * sum(window.weight.size for window in windows)

    def cost(states: Cube) -> tuple[float, float]:
        squares = squared_error(Fit(model, states), windows) + least
        moved = (model.theta - origin)[free]
        return np.log(squares) + moved @ pull @ moved, squares

    best, squares = cost(states)
    longest = max(len(window.measured) for window in windows)
    s = np.empty((longest, model.outputs, size + states[0].size + 1))
    damping, slow_steps, done = 1e-4, 0, 0
    while done < iterations and slow_steps < 2:
        done += 1
        grams = np.array([_gram(model, *pair, s) for pair in zip(windows, states, strict=True)])
        if not np.isfinite(grams).all():
            break
        theta = model.theta.copy()
        hessian = grams[:, :size, :size].sum(axis=0)[free, free]
        scaled_metric = metric * np.trace(hessian) / (np.trace(metric) or 1.0)
        hessian += squares * pull
        slope = grams[:, :size, -1].sum(axis=0)[free]
        slope -= squares * pull @ (theta - origin)[free]
        while damping < MAX_DAMPING:
            damped = hessian + damping * scaled_metric
            step, moves = _solve(damped, slope, grams[:, size:-1], size, free, damping)
            model.theta[free] = theta[free] + step
            refresh(model)
            moved = states + moves.reshape(states.shape)
            trial, trial_squares = cost(moved)
            if trial < best:
                break
            damping *= 5
        else:
            model.theta[:] = theta
            refresh(model)
            break
        slow_steps = slow_steps + 1 if best - trial < TOLERANCE else 0
        best, squares, states, damping = trial, trial_squares, moved, max(damping / 8, 1e-16)
    return Fit(model, states, done)


def state_from(model: Model, *windows: Window) -> Fit:
    """The states that best explain the windows, with the model held."""
    return minimise(at_rest(model, windows), windows, 6, free=slice(0))


def _gram(model: Model, window: Window, state: Matrix, workspace: Cube) -> Matrix:
    """[S e]' [S e], weighted."""
    s = workspace[: len(window.measured)]
    weigh(run(model, window, state, s), window.measured, window.weight, window.limits.bounds, s)
    rows = s.reshape(-1, s.shape[2])
    with np.errstate(over="ignore", invalid="ignore"):
        return rows.T @ rows


def _solve(
    hessian: Matrix, slope: Vector, state_rows: Cube, size: int, free: slice, damping: float
) -> tuple[Vector, Matrix]:
    """The steps of theta and of each state. state_rows are the states' rows of each Gram matrix."""
    coupling, own = state_rows[:, :, :size][:, :, free], state_rows[:, :, size:-1]
    scale = 1e-13 + damping**2  # small until the search is in trouble: states act almost linearly
    own = own + np.eye(own.shape[1]) * (scale * own + 1e-9)
    solved = np.linalg.solve(own, np.concatenate([coupling, state_rows[:, :, -1:]], axis=2))
    taken = np.tensordot(coupling, solved, ([0, 1], [0, 1]))
    reduced = hessian - taken[:, :-1]
    reduced += np.diag(1e-15 * np.diag(hessian) + 1e-30)
    try:
        step = np.linalg.solve(reduced, slope - taken[:, -1])
    except np.linalg.LinAlgError:
        step = np.full(len(slope), np.nan)  # refused as a trial, so the damping rises
    return step.astype(float), solved[:, :, -1] - solved[:, :, :-1] @ step


def _one_step_metric(fit: Fit, windows: Sequence[Window]) -> Matrix:
    """Measures a change of theta by the change in the one-step prediction.

    Neighbouring lags are almost equal on a fast-sampled record. Damping each coefficient alone
    would stall the steps that move them in opposite directions.
    """
    model = fit.model
    entries = model.row.size
    x = simulated_regressors(fit, windows)
    x = np.column_stack([x, np.ones(len(x))])
    column = np.concatenate([model.column, np.full(model.outputs, -1)])
    row = np.concatenate([model.row, np.arange(model.outputs)])
    metric = np.eye(model.theta.size)
    linear = slice(entries + model.outputs)
    same_output = (row[:, None] == row) / model.gain[row] ** 2
    metric[linear, linear] = (x.T @ x / len(x))[np.ix_(column, column)] * same_output
    return metric + 1e-12 * np.diag(np.diag(metric))
