"""Notices a law that leaves a large error standing, although its inputs have room to remove it.

That is what a wrong model does. It is judged by the plant's mean gains, not by the model's local
ones. With too few inputs left off their limits the setpoint may just be out of reach, so that is
only a reason to check the model, once. Scaled units, each tick.
"""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.response import Response
from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Indices, State, Vector

LARGE_ERROR = 0.04
PROGRESS = 0.2  # of the error
MOVING, PINNED, STALLED = range(3)


class Stall(State):
    y: Vector  # (outputs,) where each stood when it last made progress
    ticks: Indices  # since then; negative while an input is at a limit
    inputs: int
    patience: float  # settling times; 0 where some error must stand, for want of inputs


def make_stall(config: LoopConfig) -> Stall:
    outputs, inputs = len(config.outputs), len(config.inputs)
    reachable = inputs >= sum(output.weight > 0 for output in config.outputs)
    slowest_rate = min((i.rate or np.inf) / i.span for i in config.inputs)
    settling = config.settling_time or 20 * config.sample_time
    patience = 1.5 / min(config.controller.speed, 1.0) + 1 / (slowest_rate * settling)
    return Stall(
        y=np.zeros(outputs),
        ticks=np.zeros(outputs, int),
        inputs=inputs,
        patience=patience * reachable,
    )


@kernel
def judge_progress(
    stall: Stall, response: Response, bands: Vector, now: Vector, r: Vector, settling: int
) -> int:
    """`now` holds the outputs and then the inputs. An output of weight 0 has an infinite band."""
    free = stall.inputs
    for j in range(stall.inputs):
        is_spent = False
        for i in range(r.size):
            helpful = (r[i] - now[i]) * response.gain[i, j] * now[r.size + j] >= 0.0
            is_spent |= helpful and abs(r[i] - now[i]) > LARGE_ERROR + bands[i]
        free -= is_spent and abs(now[r.size + j]) > 0.95
    for i in range(r.size):  # each setpoint takes an input, and so does holding an output in range
        free -= bands[i] < np.inf or abs(now[i]) > 0.9
    at_a_limit = free < 0
    verdict, limit = MOVING, int(stall.patience * settling)
    for i in range(r.size):
        error = r[i] - now[i]
        small = abs(error) < LARGE_ERROR + bands[i] or abs(r[i]) > 0.95
        if small or (now[i] - stall.y[i]) / error > PROGRESS:
            stall.y[i], stall.ticks[i] = now[i], 0
        stall.ticks[i] = min(stall.ticks[i], 0) - 1 if at_a_limit else max(stall.ticks[i], 0) + 1
        if abs(stall.ticks[i]) == limit:
            verdict = PINNED if at_a_limit else STALLED
    if verdict == STALLED:
        stall.ticks.fill(0)
    return verdict
