"""A free run whose state is found from its first readings."""

import numpy as np

from kernloop.identification.simulation_error import Window, depth_of, run, state_from
from kernloop.models.inner import inner_states, reading_inner_states
from kernloop.models.model import Model
from kernloop.runtime.state import Matrix, Vector

UNMOVED = 0.01  # of half an input's range
STILL = 0.06  # of half an output's range: about the most noise on a plant at rest


def run_from_readings(model: Model, whole: Window) -> Matrix:
    """The window holds a stretch from its first row, and signals that span about -1 to 1."""
    flat, rows = reading_inner_states(model), len(whole.measured)
    depth, known = depth_of(flat), np.flatnonzero(whole.weight.any(axis=1))[-1] + 1
    # The first rows answer inputs from before the record, so start later where possible.
    start = int(min(model.lag.max() + 1 - depth, known // 2, rows - depth))
    later, count = whole.after(start), max(known - start, depth + 1)
    later = with_inner_states(model, later, _earlier_inputs(model, later.first(count)))
    state = state_from(flat, later.first(count)).states[0]
    fitted = np.vstack([whole.measured[:start], run(flat, later, state)])
    rested = _from_rest(model, whole)
    # A fitted state takes slow noise for a rate, and coasts. So a start at rest wins if it will do.
    at_rest, free = (
        np.sqrt(np.mean((y - whole.measured)[whole.weight > 0] ** 2)) for y in (rested, fitted)
    )
    return rested if at_rest < min(STILL, 5 * free) else fitted


def with_inner_states(model: Model, window: Window, earlier: Vector | float = 0.0) -> Window:
    """For `reading_inner_states`. Each state had rested so far from its input's first value."""
    u = window.u
    fading = inner_states(model, np.vstack([u[:1] + 1, u]))[1:] - (states := inner_states(model, u))
    return window._replace(u=np.hstack([u, states + earlier * fading]))


def _earlier_inputs(model: Model, first: Window) -> Vector:
    """The `earlier` that best explains the readings, within about half of an input's range."""
    flat, count = reading_inner_states(model), len(model.inner)
    if not count:
        return np.zeros(0)

    def errors(earlier: Vector) -> Vector:
        window = with_inner_states(model, first._replace(u=first.u[:rows]), earlier)
        y = run(flat, window, state_from(flat, window).states[0])
        return np.nan_to_num(window.weight * (window.measured - y)).ravel()

    rows = first.start + len(first.measured)
    left = errors(np.zeros(count))
    slopes = np.transpose([left - errors(unit) for unit in np.eye(count)])
    noise = np.mean((left - slopes @ np.linalg.lstsq(slopes, left)[0]) ** 2)
    return np.linalg.lstsq(slopes.T @ slopes + noise * np.eye(count), slopes.T @ left)[0]


def _from_rest(model: Model, window: Window) -> Matrix:
    """The run from a flat start, at the mean of the readings before any input first moves."""
    moved = (np.abs(window.u - window.u[0]) > UNMOVED).any(axis=1)
    weight = window.weight * (np.cumsum(moved) == 0)[:, None]
    if not (weight.sum(axis=0) > 1).all():
        return np.full(window.measured.shape, np.nan)
    flat, level = reading_inner_states(model), np.average(window.measured, 0, weight)
    return run(flat, with_inner_states(model, window), np.tile(level, (depth_of(flat), 1)))
