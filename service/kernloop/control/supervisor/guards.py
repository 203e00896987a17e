"""The guards' turn in each sample. No gap or bad reading stops them."""

import math

from kernloop.control.loop_state import LoopState
from kernloop.control.supervisor.alarms import HOLD, is_out_of_hand
from kernloop.control.supervisor.check import (
    UNDECIDED,
    begin_check,
    end_check,
    has_arrived,
    run_check,
)
from kernloop.control.supervisor.notices import note_late_answer
from kernloop.control.supervisor.ranges import MARGIN, excuse, runs_away, watch_reach
from kernloop.control.supervisor.sensors import HELD, blind_band, has_lost_its_noise
from kernloop.control.supervisor.start import has_fallen, has_frozen, note_push
from kernloop.control.supervisor.states import ALL_GUARDS, GUARDS, NO_GUARD, TABLE, Phase
from kernloop.control.supervisor.transitions import latch, transition
from kernloop.control.supervisor.watch import (
    AT_LIMIT,
    MOST_PATIENCE,
    OFF_TARGET,
    SMALL_MOVE,
    drop_anchor,
    follow_drivers,
    is_too_flat,
    is_unanswered,
    trust,
)
from kernloop.runtime.compiled import inlined, kernel
from kernloop_client.codes import Mode, Status


@kernel
def _safe_side(state: LoopState, i: int) -> float:
    """Positive if the safe inputs raise this output. With no model, they are taken to lower it."""
    side = 0.0
    for j in range(state.watch.safe.size):
        side += state.watch.gain[i, j] * state.watch.safe[j]
    return side if state.has_model else -1.0


@kernel
def _can_bring_back(state: LoopState, i: int) -> bool:
    """Whether any input could do more than its safe value does for an output out of range."""
    watch = state.watch
    for j in range(watch.safe.size):
        outward = watch.gain[i, j] * state.now[i]
        if outward != 0.0 and (watch.safe[j] if outward > 0.0 else -watch.safe[j]) > SMALL_MOVE - 1:
            return True
    return not state.has_model


@kernel
def _returning_alarm(state: LoopState, i: int) -> int:
    """An alarm that was acknowledged although the next reading shows that nothing has changed."""
    alarms, sensors = state.alarms, state.sensors
    alarm, alarms.acknowledged[i] = alarms.acknowledged[i], Status.OK.value
    if alarm == Status.FROZEN_SENSOR and state.reading[i] == alarms.readings[i]:
        if has_lost_its_noise(sensors, i):
            return alarm
        if state.has_model:  # a coarse sensor on a cold plant looks the same, so find out
            begin_check(state.check, state.watch, sensors, i, state.now[i], True, state.busy)
    is_outside = abs(state.now[i]) > 1.0 + MARGIN
    if alarm == Status.RUNAWAY and is_outside and not _can_bring_back(state, i):
        return alarm
    return Status.OK.value


@kernel
def _runaway_alarm(state: LoopState, i: int) -> int:
    ranges, y = state.ranges, state.now[i]
    if state.sensors.verdict[i] > HELD:
        # It may have left so fast that its readings went too.
        has_gone = state.lost[i] and ranges.outside[i] and state.alarms.faults[i] != Status.RUNAWAY
        return Status.RUNAWAY.value if has_gone else Status.OK.value
    # A stopped plant sinks the way that a trip would send it, and that is no runaway.
    if is_out_of_hand(state.alarms, i) or (
        not state.sample.enabled and y * _safe_side(state, i) > 0
    ):
        excuse(ranges, i)
    elif runs_away(ranges, i, y, not state.probe.running):
        return Status.RUNAWAY.value
    return Status.OK.value


@kernel
def _clear_suspicion(state: LoopState, i: int) -> None:
    check, watch = state.check, state.watch
    if check.window[i] == 1 and not check.is_flat[i]:
        note_late_answer(state)
    watch.patience[i] = min(2.0 * watch.patience[i], MOST_PATIENCE)
    if not check.is_flat[i]:
        for j in range(watch.u.size):
            if check.owner[j] == i:  # it was a load, so nothing more is due from that much input
                watch.paths[i, j].fill(check.asked[j])
        trust(watch, i, state.now[i])
        watch.unproved[i] = 0
    drop_anchor(watch, watch.still, i, state.now[i])
    end_check(check, i)


@kernel
def _checked_alarm(state: LoopState, i: int, r: float, elapsed: int) -> int:
    """Go on with the check of this output. Inputs that are to be held first go back."""
    check, watch, y = state.check, state.watch, state.now[i]
    if check.decided[i]:
        return check.decided[i] if has_arrived(check, watch, i) else Status.OK.value
    verdict = run_check(check, watch, state.sensors, i, y, r, elapsed)
    if verdict == Status.OK:
        _clear_suspicion(state, i)
    elif verdict != UNDECIDED and state.alarms.actions[verdict] != HOLD:
        return verdict
    elif verdict != UNDECIDED:
        check.decided[i] = verdict
        for j in range(watch.u.size):
            check.target[j] = check.before[j] if check.owner[j] == i else check.target[j]
    return Status.OK.value


@kernel
def _response_alarm(state: LoopState, i: int, elapsed: int) -> int:
    """Whether the reading answers the inputs."""
    watch, sensors, y = state.watch, state.sensors, state.now[i]
    has_aim = state.mode == Mode.AUTO and state.setpoint.rows > 0
    r = state.setpoint.targets[0, i] if has_aim else y
    if not state.has_model:
        if has_frozen(state.start, sensors, i, elapsed):
            return Status.FROZEN_SENSOR.value
        has_left = has_fallen(state.start, sensors, i, y, r, elapsed) and watch.band[i] < 2.0
        return Status.NO_RESPONSE.value if has_left else Status.OK.value
    state.start.paused[i] = 0
    if state.check.window[i]:
        return _checked_alarm(state, i, r, elapsed)
    is_flat = is_too_flat(watch, sensors, i, y, r, elapsed)
    if is_unanswered(watch, sensors, i, y, r, elapsed) or is_flat:
        begin_check(state.check, watch, sensors, i, y, is_flat, state.busy)

    error, at_limit = abs(r - y) - watch.band[i] - blind_band(sensors, i), False
    for j in range(watch.u.size):
        at_limit |= abs(watch.u[j]) > AT_LIMIT and watch.gain[i, j] * (r - y) * watch.u[j] > 0.0
    error = math.copysign(error, r - y) if error > OFF_TARGET else 0.0
    settling = state.settling * state.record.stride
    watch_reach(
        state.ranges, i, error, blind_band(sensors, i), elapsed if at_limit else -elapsed, settling
    )
    return Status.OK.value


@kernel
def _follow_actuators(state: LoopState, elapsed: int) -> None:
    watch, actuators, p = state.watch, state.actuators, state.lost.size
    follow_drivers(watch, state.now, float(elapsed) if state.performance.samples else 1e18)
    for j in range(watch.u.size):
        watch.u[j] = (actuators.command[j] - state.centre[p + j]) / state.half[p + j]
        state.busy[j] = state.alarms.pinned[j] | actuators.stuck[j]
        if state.busy[j] and state.check.owner[j] >= 0:
            end_check(state.check, state.check.owner[j])
    for i in range(p):
        if state.sensors.flat[i] == 0:
            drop_anchor(watch, watch.still, i, state.now[i])


@kernel
def _is_test_overdue(state: LoopState, elapsed: int) -> bool:
    supervisor, landing = state.supervisor, state.schedule.delay * state.record.stride
    supervisor.tested += min(elapsed, 1 + state.hold_samples)
    return supervisor.tested > state.probe.deadline + 2 * landing + supervisor.fit_grace


@inlined
def guard(state: LoopState, elapsed: int) -> None:
    """Run the guards that the state calls for, and latch what they find."""
    _follow_actuators(state, elapsed)
    if state.supervisor.phase == Phase.TESTING and state.record.started:
        note_push(state.start, state.watch.u, state.watch.safe, state.now, elapsed)
        if _is_test_overdue(state, elapsed):
            state.probe.running = state.driving = False
            if not state.has_model:
                latch(state, Status.COMMISSIONING_FAILED.value, -1)
            transition(state)
    for i in range(state.lost.size):
        guards, alarm = TABLE[state.supervisor.phase, GUARDS], Status.OK.value
        if guards == NO_GUARD or not (state.mode == Mode.AUTO or state.probe.running):
            continue
        fault = state.alarms.faults[i]
        if guards == ALL_GUARDS and state.sensors.verdict[i] <= HELD:
            alarm = _returning_alarm(state, i)
        alarm = alarm or _runaway_alarm(state, i)
        is_watched = fault == Status.OK or (
            fault == Status.DEAD_ACTUATOR and state.alarms.stops.any()
        )
        if (
            not alarm
            and guards == ALL_GUARDS
            and is_watched
            and not state.lost[i]
            and state.record.started
        ):
            alarm = _response_alarm(state, i, elapsed)
        if alarm:
            latch(state, alarm, i)
