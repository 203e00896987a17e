"""Asking the plant: a few small steps about a setpoint that stands. Scaled units, each tick.

The law makes them, under feedback, so the plant stays where it should. It is done while the model
is unsure, after the loop has oscillated, and once the inputs have wandered far from where the
model was last tested, as they do when a plant fouls. That last is kept to a small share of the
error that the loop has anyway, so a quiet loop is left alone.
"""

from typing import Any

import numpy as np

from kernloop.control.learning.probe import Probe, uniform
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import clip, copy
from kernloop.runtime.state import State, Vector

STEPS = 4  # for each output with a setpoint
SHORTEST_HOLD, LONGEST_HOLD = 1.5, 3.5  # time scales
TEST_MOVE = 0.12  # the size of a step is what this move does in a hold,
LARGEST_STEP = 0.03  # up to 1.5% of the range
WANDERED = 0.25  # of an input
BUDGET = 0.03  # of the error since the last test


class Exploration(State):
    wanted: int = 0  # tests that may be made without waiting for the budget
    left: int = 0  # ticks of this one
    size: Vector  # (outputs,) of a step; 0 for an output with no setpoint
    offset: Vector
    hold: Vector  # ticks until it switches
    aim: Vector  # the setpoint and the offset
    tested: Vector  # (inputs,) where they were when the plant last showed itself,
    lately: Vector  # and where they are now, on average
    error: float = 0.0  # summed since then


def make_exploration(outputs: int, inputs: int) -> Exploration:
    by_output: dict[str, Any] = {
        name: np.zeros(outputs) for name in ("size", "offset", "hold", "aim")
    }
    return Exploration(tested=np.zeros(inputs), lately=np.zeros(inputs), **by_output)


@kernel
def has_wandered(test: Exploration) -> bool:
    farthest = 0.0
    for j in range(test.lately.size):
        farthest = max(farthest, abs(test.lately[j] - test.tested[j]))
    return farthest > WANDERED


@kernel
def _is_called_for(test: Exploration, ticks: int, miss: float, u: Vector, scale: float) -> bool:
    price = 0.0
    for i in range(test.size.size):
        price += test.size[i] * ticks
    for j in range(u.size):
        test.lately[j] += (u[j] - test.lately[j]) / (20.0 * scale)
    test.error += miss
    return test.wanted > 0 or (has_wandered(test) and BUDGET * test.error > price)


@kernel
def note_stirred(test: Exploration, u: Vector) -> None:
    """The plant is showing itself anyway."""
    copy(u, test.tested)
    copy(u, test.lately)
    test.error = 0.0


@kernel
def explore(
    test: Exploration, dice: Probe, y: Vector, r: Vector, u: Vector, scale: float, may_start: bool
) -> bool:
    """Fills `aim`. True while a test runs. It gives way at once to a real error."""
    miss, is_near, ticks = 0.0, True, 0
    for i in range(r.size):
        if test.size[i]:
            ticks += int(STEPS * scale * (LONGEST_HOLD + SHORTEST_HOLD) / 2)
            miss += abs(y[i] - r[i])
            is_near &= abs(y[i] - r[i]) < test.size[i] * (4.0 if test.left else 1.0)
            is_near &= abs(r[i]) + 2.0 * test.size[i] < 0.95
    if test.left:
        test.left = test.left - 1 if is_near else 0
    elif _is_called_for(test, ticks, miss, u, scale) and is_near and may_start:
        test.left, test.wanted = ticks, max(test.wanted - 1, 0)
        note_stirred(test, u)
    for i in range(r.size):
        test.hold[i] -= 1.0
        if not test.left:
            test.offset[i] = test.hold[i] = 0.0
        elif test.hold[i] <= 0.0:
            test.hold[i] = scale * (SHORTEST_HOLD + (LONGEST_HOLD - SHORTEST_HOLD) * uniform(dice))
            way = -test.offset[i] if test.offset[i] else uniform(dice) - 0.5
            test.offset[i] = test.size[i] * np.sign(way)
        test.aim[i] = clip(r[i] + test.offset[i], -1.0, 1.0)
    return test.left > 0


def size_steps(
    test: Exploration, gain: np.ndarray, lag: np.ndarray, noise: Vector, scale: float
) -> None:
    """gain and lag are (outputs, inputs), with gains of 0 for the outputs that have no setpoint."""
    effect = np.abs(gain * 2 * scale / (2 * scale + lag)).max(axis=1)
    test.size[:] = np.minimum(np.maximum(TEST_MOVE * effect, 4 * noise), LARGEST_STEP) * (
        effect > 0
    )
