"""A check finds out whether a suspect reading still follows its inputs, before anything trips.

The inputs back off, push again and back off, a window at a time. A load goes its own way through
that, while a plant that is in hand changes its slope at each turn. Each turn gives a verdict, and
two alike in a row decide: a load that is dying away can fake one, but not both directions.
Values are scaled, so a range is 2 wide. Times are in elapsed samples.
"""

import math

import numpy as np

from kernloop.control.supervisor.sensors import Sensors, blind_band
from kernloop.control.supervisor.watch import (
    AHEAD,
    ANSWER,
    LARGE_MOVE,
    NOW,
    RETREAT,
    Watch,
    change_due,
    pushes,
    time_scales,
)
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import clip
from kernloop.runtime.state import Indices, State, Vector, copies
from kernloop_client.codes import Status

UNDECIDED = -1  # otherwise a verdict is a status: OK, or an alarm
SWING = 0.05  # what a window should do to the output: larger is surer, but upsets a sound plant
MOST_WINDOWS = 9


class Check(State):
    window: Indices  # (outputs,) from 1; 0 with no check running. The odd ones back off.
    is_flat: Indices  # 1 if any change of the reading is answer enough
    age: Indices  # of this window
    left: Vector  # of it, once the inputs have got there
    y: Vector  # the reading at its start,
    due: Vector  # and the change that was due by then
    slope: Vector  # of each of those over the last window
    due_slope: Vector
    ceiling: Vector  # what was due when the check began: a push never starts from beyond it
    verdict: Indices  # of the last turn
    decided: Indices  # an alarm that waits for the inputs to get back to `before`
    owner: Indices  # (inputs,) the output whose check has it, or -1
    asked: Vector  # of it when the check began
    on: Vector
    off: Vector
    far: Vector  # where it backs off to if `off` got no answer
    before: Vector  # where it stood before the trouble
    target: Vector


def make_check(outputs: int, inputs: int) -> Check:
    windows = ("window", "is_flat", "age", "left", "y", "due")
    findings = ("slope", "due_slope", "ceiling", "verdict", "decided")
    return Check(
        owner=np.full(inputs, -1),
        **copies(np.zeros(outputs), (*windows, *findings)),
        **copies(np.zeros(inputs), ("asked", "on", "off", "far", "before", "target")),
    )


@kernel
def end_check(check: Check, i: int) -> None:
    check.window[i] = check.decided[i] = 0
    for j in range(check.owner.size):
        check.owner[j] = -1 if check.owner[j] == i else check.owner[j]


@kernel
def _swing(sensors: Sensors, i: int) -> float:
    return max(SWING, 5.0 * blind_band(sensors, i))


@kernel
def _begin_window(check: Check, watch: Watch, sensors: Sensors, i: int, y: float) -> None:
    """It lasts until a first-order lag would have made the swing, or most of all that it can."""
    check.window[i] += 1
    full = 1e-12
    for j in range(check.owner.size):
        if check.owner[j] == i:
            if check.window[i] > 2 and check.verdict[i] != Status.OK:
                check.off[j] = check.far[j]  # near `on`, a valve may be wide open all the same
            check.target[j] = check.off[j] if check.window[i] % 2 else check.on[j]
            full += abs(watch.gain[i, j] * (check.on[j] - check.off[j]))
    wait, lag = time_scales(watch, sensors, i)
    check.left[i] = wait - lag * math.log(1.0 - min(_swing(sensors, i) / full, 0.6))
    check.age[i], check.y[i], check.due[i] = 0, y, change_due(watch, watch.answered, i, NOW)[0]


@kernel
def begin_check(
    check: Check, watch: Watch, sensors: Sensors, i: int, y: float, is_flat: bool, busy: Indices
) -> None:
    """It takes the inputs that drive the output, but for the `busy` ones and other checks'."""
    anchor = watch.still if is_flat else watch.answered
    wait, lag = time_scales(watch, sensors, i)
    way, effect, moves = watch.way[i], 1e-12, False
    for j in range(watch.u.size):
        effect += abs(watch.gain[i, j]) * wait / (wait + lag)
    step = clip(2.0 * _swing(sensors, i) / effect, LARGE_MOVE, 2.0)
    has_left = watch.abrupt[i] or way * (anchor.y[i] - y) > 0.5 * RETREAT
    if is_flat:
        way = math.copysign(1.0, change_due(watch, anchor, i, NOW)[0])
    for j in range(watch.u.size):
        if busy[j] or check.owner[j] >= 0 or watch.gain[i, j] == 0.0:
            continue
        u, push = watch.u[j], way * np.sign(watch.gain[i, j])
        before = anchor.u[i, j] if is_flat else clip(anchor.paths[i, j], -1.0, 1.0)
        check.owner[j], check.before[j] = i, before
        check.asked[j] = check.on[j] = check.off[j] = check.far[j] = u
        if is_flat or pushes(watch, i, j):
            far = watch.safe[j] if push * (u - watch.safe[j]) > LARGE_MOVE else -push
            on = push * u + step * is_flat
            if has_left and not is_flat:  # the plant may be far past the reading already
                on = min(on, max(push * before, push * far + 1.0))
            off = min(push * u, push * before) - step
            check.off[j], check.far[j], moves = push * max(off, push * far), far, True
            check.on[j] = clip(push * on, -1.0, 1.0)
    check.is_flat[i], check.verdict[i] = is_flat, UNDECIDED
    check.ceiling[i] = watch.way[i] * change_due(watch, watch.answered, i, AHEAD)[0]
    _begin_window(check, watch, sensors, i, y)
    if not moves:
        end_check(check, i)


@kernel
def _judge_turn(check: Check, watch: Watch, sensors: Sensors, i: int, y: float) -> int:
    """Compare the change of slope between the last two windows with the one that was due."""
    age = check.age[i]
    slope = (y - check.y[i]) / age
    due_slope = (change_due(watch, watch.answered, i, NOW)[0] - check.due[i]) / age
    seen, due = (slope - check.slope[i]) * age, (due_slope - check.due_slope[i]) * age
    check.slope[i], check.due_slope[i] = slope, due_slope
    if check.window[i] == 1:
        return UNDECIDED
    share = seen / clip(due, -2.0, 2.0)  # no plant is asked for more than its range
    if not abs(due) > 2.0 * blind_band(sensors, i):
        return UNDECIDED
    if share > ANSWER:
        return Status.OK.value
    if share < -ANSWER:
        return Status.REVERSED_GAIN.value
    if sensors.flat[i] > age:
        return Status.FROZEN_SENSOR.value
    return Status.NO_RESPONSE.value if watch.abrupt[i] else Status.DEAD_ACTUATOR.value


@kernel
def _push_in_full(check: Check, i: int) -> bool:
    """From now on, since a valve may pass next to nothing at half. False if it already did."""
    was_less = False
    for j in range(check.owner.size):
        if check.owner[j] == i:
            was_less |= check.on[j] != check.asked[j]
            check.on[j] = check.asked[j]
    return was_less


@kernel
def has_arrived(check: Check, watch: Watch, i: int) -> bool:
    for j in range(watch.u.size):
        if check.owner[j] == i and abs(watch.u[j] - check.target[j]) > 1e-6:
            return False
    return True


@kernel
def run_check(
    check: Check, watch: Watch, sensors: Sensors, i: int, y: float, r: float, elapsed: int
) -> int:
    """The verdict, or UNDECIDED while the check goes on."""
    is_back = watch.way[i] * (r - y) < watch.band[i] and check.verdict[i] != Status.REVERSED_GAIN
    if sensors.flat[i] == 0 and (check.is_flat[i] or is_back):
        return Status.OK.value
    check.age[i] += elapsed
    check.left[i] -= elapsed * has_arrived(check, watch, i)
    ahead = watch.way[i] * change_due(watch, watch.answered, i, AHEAD)[0]
    is_high = check.window[i] % 2 and not check.is_flat[i] and ahead > check.ceiling[i]
    if check.left[i] > (-0.75 * check.age[i] if is_high else 0.0):
        return UNDECIDED
    verdict = _judge_turn(check, watch, sensors, i, y)
    if verdict == Status.DEAD_ACTUATOR and not check.is_flat[i] and _push_in_full(check, i):
        verdict = UNDECIDED
    if verdict != UNDECIDED and verdict == check.verdict[i]:
        return verdict
    if check.window[i] == MOST_WINDOWS:  # it trips only on evidence
        return Status.OK.value if verdict == UNDECIDED else Status.NO_RESPONSE.value
    check.verdict[i] = verdict
    _begin_window(check, watch, sensors, i, y)
    return UNDECIDED
