"""A model about one operating point, where its Jacobian is d_x: its responses and its growth."""

import numpy as np

from kernloop.estimation.state_space import StateSpace
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import clip
from kernloop.runtime.state import Cube, Matrix, Vector

SLOWEST_GROWTH = 0.003  # e-folds a tick: anything slower is as good as an integrator
MOST_MODES = 150  # a model with longer lags of its outputs is not searched for unstable ones


@kernel
def _step_responses(space: StateSpace, slopes: Vector, steps: Cube) -> None:
    model, outputs = space.model, space.d_x.shape[0]
    for t in range(1, steps.shape[0]):
        for link in range(slopes.size):
            row, term = space.links[link, 0], space.links[link, 1]
            variable, then = space.variable[term], t - 1 - model.lag[term]
            if then >= 0 and variable < 0:
                steps[t, row, model.signal[term] - outputs] += slopes[link]
            elif then >= 0:
                for j in range(steps.shape[2]):
                    change = slopes[link] * steps[then, variable, j]
                    steps[t, row, j] = clip(steps[t, row, j] + change, -1e9, 1e9)


def _slopes(space: StateSpace, d_x: Matrix) -> Vector:
    rows = np.vstack([d_x, space.model.inner.reshape(-1, d_x.shape[1])])
    return rows[space.links[:, 0], space.links[:, 1]]


def step_responses(space: StateSpace, d_x: Matrix, ticks: int) -> Cube:
    """(ticks + 1, outputs, drivers) of the model whose Jacobian is d_x. The step is at tick 0."""
    model = space.model
    steps = np.zeros((ticks + 1, space.variables, model.inputs + model.disturbances))
    _step_responses(space, _slopes(space, d_x), steps)
    return steps[:, : model.outputs]


def frequency_responses(space: StateSpace, d_x: Matrix, z: np.ndarray) -> np.ndarray:
    """(points, outputs, drivers): the transfer functions at these points of the z-plane."""
    model, size, (rows, terms) = space.model, space.variables, space.links[:, :2].T
    columns = np.where(space.variable < 0, size + model.signal - model.outputs, space.variable)
    table = np.zeros((size, size + model.inputs + model.disturbances, len(z)), complex)
    late = z ** -(1.0 + model.lag[terms, None])
    np.add.at(table, (rows, columns[terms]), _slopes(space, d_x)[:, None] * late)
    table = table.transpose(2, 0, 1)
    return np.linalg.solve(np.eye(size) - table[:, :, :size], table[:, :, size:])[
        :, : model.outputs
    ]


def growth_of(space: StateSpace, d_x: Matrix, slowest: float = SLOWEST_GROWTH) -> float:
    """E-folds a tick of the fastest mode, or 0 if none grows within any horizon."""
    if space.loads > MOST_MODES:
        return 0.0
    matrix, slots = np.zeros((space.loads, len(space.scratch))), space.slot[space.links[:, 1]]
    for (row, column), value in zip(space.entries, space.values[: space.constant], strict=False):
        matrix[row : row + 1, column] = value
    np.add.at(matrix, (space.links[:, 0], slots), _slopes(space, d_x))
    growth = np.log(np.abs(np.linalg.eigvals(matrix[:, : space.loads])).max() + 1e-9)
    return float(growth) if growth > slowest else 0.0
