"""How far the KPCA-NN law must look ahead on a given model.

With impulse response h and step response S, holding u to meet the target at k + H gives

    u(k) = S_H^+ (r - sum_j h_(H+j) u(k - j))

H is the shortest for which this answers a setpoint step calmly.
"""

import numpy as np

from kernloop.models.model import Model, predict
from kernloop.state import Cube, Matrix, Vector

REACH = 48  # samples beyond the longest lag
MAX_KICK = 10.0  # the first move, per unit of setpoint step; or else
MAX_OVERDRIVE = 3.0  # that move over the one that the longest look-ahead makes
MAX_TRAVEL = 3.0  # all the moves over the first


def choose_horizon(model: Model, importance: Vector, speed: float) -> tuple[int, Matrix]:
    """H, and the step response there: (outputs, inputs)."""
    longest = int(model.lag.max(initial=0)) + REACH
    with np.errstate(all="ignore"):  # an unstable model or inverse may overflow
        impulse = np.nan_to_num(_impulse_response(model, longest + REACH)).clip(-1e50, 1e50)
        steps = impulse.cumsum(axis=0)
        weighted = importance[:, None] * steps[:longest]
        inverse = np.linalg.pinv(weighted) * importance
        moves = np.zeros((longest, REACH + 1, model.inputs, model.outputs))
        tails = np.stack([impulse[h + 1 : h + 1 + REACH] for h in range(longest)])
        tails = tails.transpose(0, 2, 1, 3).reshape(longest, model.outputs, -1)
        for k in range(REACH):  # for every H at once, newest move first
            past = moves[:, REACH - k :].reshape(longest, -1, model.outputs)
            echo = tails[:, :, : past.shape[1]] @ past
            moves[:, REACH - k - 1] = inverse @ (np.eye(model.outputs) - echo)
        sizes = np.linalg.norm(np.diff(moves, axis=1), axis=(2, 3))
        kick, travel = sizes[:, -1], sizes.sum(axis=1)
    rank = np.linalg.matrix_rank(weighted)
    gentle = kick <= max(speed * MAX_KICK, max(1.0, speed * MAX_OVERDRIVE) * kick[-1])
    calm = (rank >= rank[-1]) & gentle & (travel <= MAX_TRAVEL * kick)
    horizon = int(calm.argmax()) + 1 if calm.any() else longest
    return horizon, steps[horizon - 1]


def _impulse_response(model: Model, samples: int) -> Cube:
    """(samples, outputs, inputs), linearised at the centre of the network's inputs."""
    centre = np.linalg.lstsq(model.projection, -model.shift)[0].astype(float)
    d_x = np.zeros((model.outputs, model.signal.size))
    predict(model, centre, np.zeros(model.outputs), d_x)
    now, columns = int(model.lag.max(initial=0)), model.outputs + model.inputs + model.disturbances
    signals = np.zeros((now + samples + 1, columns, model.inputs))
    signals[now, model.outputs : model.outputs + model.inputs] = np.eye(model.inputs)
    for k in range(now, now + samples):
        signals[k + 1, : model.outputs] = d_x @ signals[k - model.lag, model.signal]
    return signals[now + 1 :, : model.outputs]
