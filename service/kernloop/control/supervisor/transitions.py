"""Every change of the supervisor's state: by the table in states.py, and by an alarm."""

import math

from kernloop.control.loop_state import LoopState
from kernloop.control.record import Quality
from kernloop.control.supervisor import states
from kernloop.control.supervisor.actuators import start_from_actual
from kernloop.control.supervisor.alarms import FREE, HOLD, SAFE, pin_inputs
from kernloop.control.supervisor.check import end_check
from kernloop.control.supervisor.ranges import excuse
from kernloop.control.supervisor.sensors import is_lost
from kernloop.control.supervisor.states import DRIVER, LAW, NOBODY, TABLE, next_phase
from kernloop.control.supervisor.watch import drop_anchor, trust
from kernloop.runtime.compiled import kernel
from kernloop_client.codes import Mode, Status


@kernel
def _conditions(state: LoopState) -> int:
    alarms, conditions = state.alarms, 0
    for i in range(state.lost.size):
        state.lost[i] = is_lost(state.sensors, i) or alarms.given_up[i]
    pin_inputs(alarms, state.lost, state.has_model)
    if not state.sample.enabled or (state.mode == Mode.MANUAL and not state.probe.running):
        for j in range(alarms.stops.size):  # nothing is steering by the readings
            alarms.pinned[j] = alarms.stops[j]
    conditions |= states.ALARM_STOPS_ALL if alarms.stops.all() else 0
    conditions |= states.NOT_ENABLED * (not state.sample.enabled)
    conditions |= states.LOSS_STOPS_ALL if alarms.pinned.all() else 0
    conditions |= states.TEST_RUNS * state.probe.running
    conditions |= states.IN_MANUAL * (state.mode == Mode.MANUAL)
    return conditions | states.IN_SHADOW * (state.mode == Mode.SHADOW)


@kernel
def _take_over(state: LoopState, driver: int) -> None:
    """The new driver starts from where the actuators and the plant are, and so do the guards."""
    actuators, ranges = state.actuators, state.ranges
    for j in range(actuators.command.size if driver != NOBODY else 0):
        start_from_actual(actuators, j)
        if state.performance.samples:
            actuators.since_takeover[j] = 0
        if state.mode == Mode.MANUAL and math.isnan(actuators.manual[j]):
            actuators.manual[j] = actuators.command[j]
    for i in range(state.lost.size):
        end_check(state.check, i)
        trust(state.watch, i, state.now[i])
        state.watch.unproved[i] = 1
        drop_anchor(state.watch, state.watch.still, i, state.now[i])
        ranges.saturated[i] = ranges.unreachable[i] = state.start.paused[i] = 0
        if (driver == LAW or state.supervisor.interrupted) and not ranges.outside[i]:
            excuse(ranges, i)
    state.driving, state.start.age = False, 0
    for j in range(actuators.command.size):
        state.wanted[j] = actuators.command[j]


@kernel
def transition(state: LoopState) -> None:
    supervisor = state.supervisor
    phase = next_phase(_conditions(state))
    driver = TABLE[phase, DRIVER]
    if supervisor.interrupted or driver != TABLE[supervisor.phase, DRIVER]:
        _take_over(state, driver)
        supervisor.from_shadow = supervisor.phase == states.Phase.SHADOW
    supervisor.phase, supervisor.interrupted = phase, False


@kernel
def _blames(state: LoopState, alarm: int, i: int, j: int) -> bool:
    """Whether that alarm of output i stops input j."""
    if not state.has_model or i < 0 or alarm == Status.RUNAWAY:
        return True
    if alarm == Status.DEAD_ACTUATOR:
        return state.check.owner[j] == i and state.check.on[j] != state.check.off[j]
    return state.alarms.drives[i, j] != 0


@kernel
def _can_do_without(state: LoopState, i: int) -> bool:
    """Whether the inputs that are left can hold this output as well as the others."""
    alarms, spare, is_driven = state.alarms, 0, False
    for j in range(alarms.stops.size):
        spare += alarms.stops[j] == FREE
        is_driven |= alarms.stops[j] == FREE and alarms.drives[i, j] != 0
    for other in range(state.lost.size):
        spare -= state.watch.band[other] < math.inf and not alarms.given_up[other]
    return is_driven and spare >= 0


@kernel
def latch(state: LoopState, alarm: int, i: int) -> None:
    """An alarm about output i, or about the whole loop if i is -1.

    The first alarm stands, unless a later one has to do more to the inputs.
    """
    alarms, record = state.alarms, state.record
    action = SAFE if alarm == Status.RUNAWAY else alarms.actions[alarm]
    state.has_model &= alarm != Status.CONTROLLER_FAILED
    if not state.has_model or alarm == Status.COMMISSIONING_FAILED:
        action = max(action, HOLD)  # there is no law to go on with
    does_more = False
    for j in range(alarms.stops.size):
        does_more |= _blames(state, alarm, i, j) and action > alarms.stops[j]
    if does_more or state.alarm == Status.OK:
        in_test = alarm == Status.RUNAWAY and state.probe.running
        state.alarm = Status.COMMISSIONING_FAILED.value if in_test else alarm
        alarms.output = i
        for j in range(alarms.stops.size):
            alarms.blamed[j] = _blames(state, alarm, i, j)
            alarms.stops[j] = max(alarms.stops[j], action * alarms.blamed[j])
    if i >= 0:
        alarms.faults[i], alarms.readings[i] = alarm, state.reading[i]
        is_covered = alarm == Status.DEAD_ACTUATOR and _can_do_without(state, i)
        alarms.given_up[i] = action != FREE and not is_covered
        end_check(state.check, i)
        trust(state.watch, i, state.now[i])
    state.probe.running = state.schedule.pending = False
    for row in range(max(record.k - 2 * state.settling, 0), record.k + 1):
        record.quality[row] = min(record.quality[row], Quality.SEEN.value)  # not fit to learn from
    transition(state)
