"""The free run of any model, and its sensitivities.

    y(k+1) = f(x(k), theta), where x holds the model's own earlier outputs
    S(k+1) = df/dtheta + sum over the output terms t of df/dx_t S(k - lag_t)

S is the derivative of y with respect to theta and to the initial state, which is y's first rows.
"""

from kernloop.compiled import kernel
from kernloop.linalg import add_scaled
from kernloop.models.model import Model, gradient, predict
from kernloop.state import Cube, Matrix, Vector

DIVERGED = 1e30


@kernel
def free_run(
    model: Model, u: Matrix, start: int, depth: int, y: Matrix, s: Cube, x: Vector, d_x: Matrix
) -> int:
    """Fills y (rows, outputs) after its first `depth` rows, and returns how many rows are valid.

    y[0] stands at u[start]; inputs before u[0] are taken to equal it. Unless s is empty, also fills
    s (rows, outputs, at least parameters + depth * outputs). x and d_x are workspace.
    """
    outputs = y.shape[1]
    for k in range(min(depth, s.shape[0])):
        s[k].fill(0.0)
        for i in range(outputs):
            s[k, i, model.theta.size + k * outputs + i] = 1.0
    for k in range(depth - 1, y.shape[0] - 1):
        for t in range(x.size):
            signal, row = model.signal[t], k - model.lag[t]
            x[t] = y[row, signal] if signal < outputs else u[max(start + row, 0), signal - outputs]
        predict(model, x, y[k + 1], d_x)
        for i in range(outputs):
            if not abs(y[k + 1, i]) < DIVERGED:
                return k + 1
        if s.shape[0] == 0:
            continue
        gradient(model, x, s[k + 1])
        for t in range(x.size):
            if model.signal[t] < outputs:
                for i in range(outputs):
                    if d_x[i, t] != 0.0:
                        add_scaled(d_x[i, t], s[k - model.lag[t], model.signal[t]], s[k + 1, i])
    return y.shape[0]


@kernel
def weigh(y: Matrix, measured: Matrix, weight: Matrix, limits: Matrix, s: Cube) -> float:
    """The sum of the squared weighted errors. Weighs s too, and puts the errors in its last column.

    A reading at one of its output's limits (outputs, 2) agrees with any y beyond that limit.
    """
    total = 0.0
    for k in range(y.shape[0]):
        for i in range(y.shape[1]):
            w, reading = weight[k, i], measured[k, i]
            if max(reading, y[k, i]) <= limits[i, 0] or min(reading, y[k, i]) >= limits[i, 1]:
                w = 0.0
            error = w * (reading - y[k, i])
            total += error * error
            if s.shape[0]:
                for column in range(s.shape[2] - 1):
                    s[k, i, column] *= w
                s[k, i, s.shape[2] - 1] = error
    return total


@kernel
def one_step(model: Model, xs: Matrix, ys: Matrix, d_x: Matrix) -> None:
    """Fills the prediction from each row of xs."""
    for k in range(xs.shape[0]):
        predict(model, xs[k], ys[k], d_x)
