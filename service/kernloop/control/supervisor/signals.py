"""A sample's signals, screened and scaled into `state.now` and the setpoint."""

import math

from kernloop.control.learning.schedule import NOTABLE_SETPOINT
from kernloop.control.loop_state import LoopState
from kernloop.control.program import preview_program, run_program
from kernloop.control.setpoint import take_setpoint
from kernloop.control.supervisor.actuators import EASING, take_applied, watch_following
from kernloop.control.supervisor.sensors import DOUBTED, FARTHEST_DISTURBANCE, HELD, NEW, screen
from kernloop.control.supervisor.states import DECIDES, DRIVER, PLANT, TABLE
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import copy
from kernloop_client.codes import Mode


@kernel
def take_actuators(state: LoopState) -> None:
    """Find out where the actuators are. A plant that was away for long has put them at safe."""
    sample, actuators, supervisor = state.sample, state.actuators, state.supervisor
    p, sensors, was_away = sample.y.size, state.sensors, sample.skipped > state.hold_samples
    supervisor.long_gaps = supervisor.long_gaps + 1 if was_away else 0
    is_ours = TABLE[supervisor.phase, DRIVER] != PLANT
    expected = (
        is_ours and sample.enabled and state.mode != Mode.SHADOW and state.performance.samples > 0
    )
    supervisor.interrupted |= was_away
    sensors.effort *= sensors.fading
    for j in range(sample.u.size):
        assumed = actuators.sent[j] if is_ours else actuators.actual[j]
        if was_away and state.mode != Mode.SHADOW:
            assumed = actuators.command[j] = actuators.safe[j]
            actuators.stuck[j] = 0
        if sample.has_applied:
            take_applied(actuators, j, sample.applied[j], assumed, expected and not sample.skipped)
        else:
            actuators.actual[j], actuators.ignored[j] = assumed, 0
        if expected:
            watch_following(actuators, j, 1 + sample.skipped)
        actuators.since_switch[j] += 1 + sample.skipped
        scaled = (actuators.actual[j] - state.centre[p + j]) / state.half[p + j]
        sensors.effort = max(sensors.effort, abs(scaled - state.now[p + j]))
        state.now[p + j] = scaled


@kernel
def take_readings(state: LoopState) -> None:
    """A reading that is not believed leaves the last one standing."""
    sample, sensors, p = state.sample, state.sensors, state.sample.y.size
    state.supervisor.bad_disturbance = -1
    for n in range(sample.d.size):
        column = p + sample.u.size + n
        scaled = (sample.d[n] - state.centre[column]) / state.half[column]
        if abs(scaled) <= FARTHEST_DISTURBANCE:
            sensors.effort = max(sensors.effort, abs(scaled - state.now[column]))
            state.now[column] = scaled
        else:
            state.supervisor.bad_disturbance = n
    is_bad = False
    for i in range(p):
        y = (sample.y[i] - state.centre[i]) / state.half[i]
        if not sample.enabled or state.supervisor.long_gaps:  # the plant may be anywhere by now
            sensors.run[i], sensors.reversals[i] = 0, 0.0
        sensors.verdict[i] = verdict = screen(sensors, i, y, 1 + sample.skipped, state.has_model)
        if not sample.enabled:
            sensors.run[i] = sensors.flat[i] = 0
        state.fresh[i] = verdict == NEW and sample.enabled and not state.alarms.given_up[i]
        is_bad |= verdict >= DOUBTED
        if verdict <= HELD:
            state.now[i], state.reading[i] = y, sample.y[i]
    state.performance.bad_readings += is_bad


@kernel
def _is_new(state: LoopState) -> bool:
    """Whether the step's setpoint is a step away from one that was given before."""
    sample, is_new = state.sample, False
    for i in range(sample.y.size):
        is_new |= abs(sample.r[0, i] - sample.setpoint[i]) > NOTABLE_SETPOINT * state.half[i]
    return is_new and not state.supervisor.own_setpoint


@kernel
def take_aim(state: LoopState) -> None:
    """The step's setpoint, or the program's, or the stored one, or else the reading."""
    sample, supervisor, program = state.sample, state.supervisor, state.program
    rows, runs = sample.rows, TABLE[supervisor.phase, DECIDES] and not state.alarms.pinned.any()
    has_start = not supervisor.own_setpoint or (runs and state.sensors.heard.all())
    if program.ends.size and has_start:
        elapsed = 1 if supervisor.long_gaps else 1 + sample.skipped
        run_program(program, state.reading, sample.setpoint, elapsed if runs else 0)
        rows = rows or preview_program(program, sample.r)
    else:
        program.waiting = True
    for i in range(sample.y.size):  # an output of weight 0 needs no setpoint
        for row in range(rows if state.watch.band[i] == math.inf else 0):
            sample.r[row, i] = (
                sample.r[row, i] if math.isfinite(sample.r[row, i]) else state.centre[i]
            )
    is_good = take_setpoint(state.setpoint, sample.r, rows, state.centre, state.half)
    supervisor.bad_setpoint = not is_good
    if rows and is_good:
        if supervisor.from_shadow and _is_new(state):  # that controller would have answered it too
            state.actuators.since_takeover.fill(EASING)
        copy(sample.r[0], sample.setpoint)
        supervisor.own_setpoint = False
    is_needed = state.mode != Mode.MANUAL or state.setpoint.rows > 0
    if not (supervisor.own_setpoint and is_needed and sample.enabled):
        return
    for i in range(sample.y.size):  # nobody has said where to go, so auto stays where it began
        if state.mode != Mode.AUTO or math.isnan(sample.setpoint[i]):
            sample.setpoint[i] = state.reading[i]
            state.setpoint.targets[0, i] = min(max(state.now[i], -1.0), 1.0)
    state.setpoint.rows = 1
