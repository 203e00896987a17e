"""The few numbers that sum up a model's step responses."""

import math

import numpy as np

from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Cube, IndexMatrix, Matrix, State, Vector

SETTLED = 0.05
FAR = 3.0  # an integrator counts as settled once a unit step has moved it this far
FAR_GAIN = 10.0  # and so does a lag whose gain is this many times that
WORTHWHILE = 1.0  # effect times ticks, of a unit move, by which it has well repaid its travel


class Response(State):
    """For each output and each driver (input or disturbance), a gain, a dead time and a lag."""

    gain: Matrix  # (outputs, drivers) at the settling time
    dead_time: IndexMatrix  # ticks until its steepest tangent leaves the start: small lags count
    lag: Matrix  # ticks from then until 63%
    steepest: Vector  # (outputs,) the largest change in one tick, over all drivers
    settling: int  # ticks
    integrates: bool  # some output does not settle, or takes far longer than the loop looks ahead
    scale: float  # ticks in which the loop can answer an error, whatever the slowest lag
    growth: float  # e-folds a tick of an unstable plant, or 0


@kernel
def effect_after(response: Response, j: int, ticks: float) -> float:
    """Roughly how far a unit step of driver j has moved the outputs, that long after they start."""
    total = 0.0
    for i in range(response.gain.shape[0]):
        total += (response.gain[i, j] * ticks / (ticks + response.lag[i, j])) ** 2
    return math.sqrt(total)


def summarise(steps: Cube, inputs: int, wanted: Vector, growth: float = 0.0) -> Response:
    """`wanted` is above 0 for the outputs that have setpoints, which alone set the scale."""
    driven, ticks = steps[:, :, :inputs], np.arange(1, len(steps) + 1)
    reach = np.maximum.accumulate(np.abs(driven).max(axis=2))
    unsettled = np.abs(driven - driven[-1]).max(axis=2) > SETTLED * reach[-1]
    is_lag = ~unsettled[3 * len(steps) // 4] & (reach[-1] < FAR * FAR_GAIN)
    ends = np.where(is_lag, len(steps), 1 + (reach < FAR).sum(axis=0))
    settling = max(int(np.minimum((ticks[:, None] * unsettled).max(axis=0), ends).max()), 1)
    integrates = bool(growth or unsettled[3 * len(steps) // 4].any())

    shown = steps[: min((1 if growth else 2) * settling, len(steps) - 1) + 1]
    gain, times = shown[-1], ticks[: len(shown), None, None]
    share = shown / np.where(gain == 0, np.inf, gain)
    repaid = np.minimum.accumulate(times * share * np.abs(gain) < WORTHWHILE).sum(axis=0)
    slopes = np.diff(share, axis=0) * (times[:-1] <= 1.5 * repaid + 1)
    at = (slopes >= 0.95 * slopes.max(axis=0)).argmax(axis=0)[None]
    level, slope = (np.take_along_axis(table, at, axis=0)[0] for table in (share, slopes))
    dead_time = np.maximum(at[0] - level / np.maximum(slope, 1e-9), 0.0)
    lag = np.maximum((share >= 0.632).argmax(axis=0) - dead_time - 0.5, 0.0)
    answers = 1 + np.minimum(np.maximum(repaid, dead_time), dead_time + lag)[:, :inputs]
    size = np.abs(gain[:, :inputs])
    answers = np.where(size >= 0.5 * size.max(axis=1, keepdims=True), answers, np.inf)
    return Response(
        gain=gain,
        dead_time=np.round(dead_time),
        lag=lag,
        steepest=np.abs(np.diff(shown, axis=0)).max(axis=0).sum(axis=1),
        settling=settling,
        integrates=integrates,
        scale=max(answers.min(axis=1)[wanted > 0].max(), 2.0),
        growth=growth,
    )
