"""One sample, from the reading to the move. Read `advance`, at the end, first."""

import math

from kernloop.compiled import inlined, kernel
from kernloop.control.actuators import ease_in, move_towards, take_applied
from kernloop.control.guards import runs_away, unanswered
from kernloop.control.indices import add_error, add_move
from kernloop.control.kpca_nn import kpca_nn_detune, kpca_nn_learn, kpca_nn_move, kpca_nn_restart
from kernloop.control.loop_state import KPCA_NN, PID, LoopState
from kernloop.control.observer import observe
from kernloop.control.oscillation import HALF_CYCLES, PID_LEVEL, TRIP_LEVEL, watch_oscillation
from kernloop.control.pid import pid_move
from kernloop.control.predictive import predictive_move, predictive_restart, widen_trust
from kernloop.control.probe import probe_move
from kernloop.control.record import Quality, add_sample, play_down
from kernloop.control.schedule import doubt_model, note_tick, request_refit
from kernloop.control.sensors import FARTHEST_DISTURBANCE, resolution, screen
from kernloop.control.setpoint import fill_reference, take_setpoint, watch_for_ramps
from kernloop.control.stall import MOVING, STALLED, judge_progress
from kernloop.control.tuning import slow_down
from kernloop.linalg import add_scaled, copy
from kernloop.models.model import gather, predict
from kernloop_client.codes import Mode, Status


@kernel
def _take_actuators(state: LoopState) -> float:
    """Account for what the actuators did. Returns the largest move."""
    sample, actuators, p = state.sample, state.actuators, state.sample.y.size
    rebase = state.rebase or sample.skipped > 0 or state.mode == Mode.SHADOW
    take_applied(actuators, sample.applied, sample.has_applied, rebase)
    if state.mode == Mode.MANUAL and math.isnan(actuators.manual[0]):
        copy(actuators.command, actuators.manual)
    state.rebase = False
    largest = 0.0
    for j in range(sample.u.size):
        scaled = (actuators.actual[j] - state.centre[p + j]) / state.half[p + j]
        largest, state.now[p + j] = max(largest, abs(scaled - state.now[p + j])), scaled
    return largest


@inlined
def _bridge_gap(state: LoopState, moved: bool) -> None:
    """Missed samples enter the record unseen, so the observer coasts and nothing learns."""
    record, skipped = state.record, state.sample.skipped
    state.performance.missed_samples += skipped
    state.sensors.run, state.design.pid.running = 0, False
    for _ in range(min(skipped, record.memory * record.stride)):
        if add_sample(record, state.now, Quality.UNSEEN.value):
            state.schedule.waited += 1
            state.schedule.fresh += 1
            if state.has_model:
                _follow_plant(state)
    if skipped > state.hold_samples or (moved and state.actuators.overridden.any()):
        state.driving, state.guards.armed, state.actuators.since_takeover = False, False, 0


@kernel
def _take_readings(state: LoopState, move: float) -> int:
    """Scale and screen y, d and r. Returns the status that they call for."""
    sample, p = state.sample, state.sample.y.size
    status, y = Status.OK.value, state.reading
    for n in range(sample.d.size):
        column = p + sample.u.size + n
        scaled = (sample.d[n] - state.centre[column]) / state.half[column]
        if abs(scaled) <= FARTHEST_DISTURBANCE:
            move, state.now[column] = max(move, abs(scaled - state.now[column])), scaled
        else:
            status = Status.BAD_DISTURBANCE.value
    for i in range(p):
        y[i] = (sample.y[i] - state.centre[i]) / state.half[i]
    good = screen(state.sensors, y, move, state.probe.running)
    if good:
        for i in range(p):
            state.now[i] = y[i]
        if state.driving:
            add_error(state.performance.tracking, sample.y, sample.setpoint)

    if not take_setpoint(state.setpoint, sample.r, sample.rows, state.centre, state.half):
        status = Status.BAD_SETPOINT.value
    elif sample.rows:
        copy(sample.r[0], sample.setpoint)
    if good and state.setpoint.rows == 0 and state.mode != Mode.MANUAL:
        copy(sample.y, sample.setpoint)  # nobody has said where to go, so stay here
        copy(y, state.setpoint.targets[0])
        state.setpoint.rows = 1
    if good:
        return status
    state.performance.bad_readings += 1
    lost = state.sensors.bad > state.hold_samples and state.mode != Mode.MANUAL
    return Status.READINGS_LOST.value if lost else Status.BAD_READING.value


@kernel
def _follow_plant(state: LoopState) -> None:
    """A tick has ended: update whatever tracks the plant, and note what it had predicted."""
    record, observer, sample = state.record, state.design.observer, state.sample
    space, k, quality = observer.space, state.record.k, state.record.quality[state.record.k]
    if state.law == KPCA_NN:
        gather(space.model, record.signals, k - 1, space.x)
        predict(space.model, space.x, space.y, space.d_x)
        add_scaled(1.0, state.kpca_nn.offset, space.y)
        state.learnable = state.learnable + 1 if quality >= Quality.GOOD else 0
        if state.learnable > space.order:
            kpca_nn_learn(state.kpca_nn, space.model, record.signals, k)
    else:
        for i in range(space.y.size):
            step, noise = resolution(state.sensors, i), state.sensors.noise[i]
            observer.sensor_floor[i] = max(step**2 / 12, 0.3 * noise**2 / record.stride)
        if state.schedule.calm == 0:
            observer.attentive = observer.attention
        observe(observer, record.signals, k, quality != Quality.UNSEEN)
    for i in range(space.y.size):
        sample.predicted[i] = state.centre[i] + state.half[i] * space.y[i]


@kernel
def _trip(state: LoopState, alarm: int) -> None:
    """Latch an alarm. The samples that led to it are not fit to learn from."""
    state.alarm, state.probe.running, state.schedule.pending = alarm, False, False
    record = state.record
    for row in range(max(record.k - 2 * state.settling, 0), record.k + 1):
        record.quality[row] = min(record.quality[row], Quality.SEEN.value)


@inlined
def _guard(state: LoopState) -> int:
    """The alarm that this tick calls for, or OK."""
    record, response, r = state.record, state.design.response, state.setpoint.targets[0]
    if runs_away(state.guards, state.now[: r.size], state.driving):
        return Status.COMMISSIONING_FAILED.value if state.probe.running else Status.RUNAWAY.value
    if state.probe.running:
        return Status.OK.value
    watch, schedule = state.oscillation, state.schedule
    watch.thrashing *= schedule.calm > 0  # a new setpoint or disturbance explains large moves
    signals, k, sensors = record.signals, record.k, state.sensors
    if watch_oscillation(watch, sensors, signals, k, r, response.settling, state.settling):
        rows = int(HALF_CYCLES * watch.last_half_period)
        doubt_model(schedule, record, rows)
        if watch.level > 1:  # a second time: the plant is no longer what the older rows show
            play_down(record, k - max(rows, 3 * state.settling))
    overridden, patience = state.actuators.overridden.any(), state.settling << watch.level
    if overridden or watch.level >= PID_LEVEL or state.law == PID or not state.driving:
        state.stall.ticks.fill(0)
    else:
        verdict = judge_progress(state.stall, response, sensors, state.now, r, patience)
        if verdict != MOVING:
            doubt_model(schedule, record, 4 * state.settling)
        if verdict == STALLED:
            watch.level, watch.calm, schedule.forced = PID_LEVEL, 0, True
    if watch.level >= TRIP_LEVEL:
        return Status.OSCILLATION.value
    return unanswered(state.guards, response, sensors, signals, k, r)


@inlined
def _decide(state: LoopState) -> None:
    """The plant test or the law chooses this tick's move."""
    design, record, setpoint, u = state.design, state.record, state.setpoint, state.move
    actuators, p, level = state.actuators, record.outputs, state.oscillation.level
    for j in range(u.size):
        centre, half = state.centre[p + j], state.half[p + j]
        rest_of_tick = min(actuators.rate[j] / half, 2.0) * (record.stride - 1)
        u[j] = (actuators.command[j] - centre) / half
        state.low[j] = max((actuators.low[j] - centre) / half - rest_of_tick, -1.0)
        state.high[j] = min((actuators.high[j] - centre) / half + rest_of_tick, 1.0)
    if state.probe.running:
        if probe_move(state.probe, record.signals, record.k, u):
            request_refit(state.schedule, record, state.sensors)
        return
    if not state.driving:
        predictive_restart(design.predictive, u)
        kpca_nn_restart(state.kpca_nn)
    uses_pid = state.law == PID or level >= PID_LEVEL
    design.pid.running &= state.driving and uses_pid
    if uses_pid:
        design.pid.caution = 1 << (level if state.law == PID else 2 * (level - PID_LEVEL))
        y, r = record.signals[record.k], setpoint.targets[0]
        pid_move(design.pid, y, r, state.low, state.high, u)
    elif state.law == KPCA_NN:
        model, signals, k = design.observer.space.model, record.signals, record.k
        rows = setpoint.rows if record.stride == 1 else 1
        kpca_nn_detune(state.kpca_nn, level, state.oscillation.last_swing)
        kpca_nn_move(
            state.kpca_nn, model, signals, k, setpoint.targets, rows, state.low, state.high, u
        )
    else:
        law = design.predictive
        ticks = state.oscillation.last_half_period * ((1 << level) - 1) / 2
        slow_down(law, design.observer, design.response, ticks)
        widen_trust(law)
        watch_for_ramps(setpoint)
        fill_reference(setpoint, record.stride, law.tuning.lookahead, law.reference)
        observer, steepest, k = design.observer, design.response.steepest, record.k
        predictive_move(law, observer, steepest, record.signals, k, state.low, state.high, u)


@inlined
def _drive(state: LoopState, ticked: bool) -> None:
    """The loop has the actuators, and a good reading."""
    actuators, p = state.actuators, state.record.outputs
    if state.mode == Mode.AUTO:
        ease_in(actuators)
    if ticked:
        alarm = Status.OK.value if state.mode == Mode.SHADOW else _guard(state)
        if alarm == Status.OK:
            _decide(state)
        for j in range(state.move.size):
            state.wanted[j] = state.centre[p + j] + state.half[p + j] * state.move[j]
            if abs(state.move[j]) == 1.0:  # a limit is met exactly, whatever the rounding
                state.wanted[j] = actuators.max[j] if state.move[j] > 0.0 else actuators.min[j]
            elif not math.isfinite(state.wanted[j]):
                alarm = Status.CONTROLLER_FAILED.value
        if alarm != Status.OK:
            _trip(state, alarm)
            return
        state.driving = not state.probe.running
    elif not (state.driving or (state.probe.elapsed and state.probe.running)):
        copy(actuators.command, state.wanted)
    move_towards(actuators, state.wanted)


@kernel
def _ask_for_refit(state: LoopState) -> None:
    """Once there is something new, and it has had time to play out."""
    schedule = state.schedule
    in_control = state.driving and state.mode == Mode.AUTO
    note_tick(schedule, state.record, state.setpoint.targets[0], in_control)
    learns_itself = state.law == KPCA_NN and state.has_model and not schedule.forced
    if state.frozen or state.probe.running or state.alarm != Status.OK or learns_itself:
        return
    played_out = schedule.calm > state.settling // 4 or schedule.waited >= 1.5 * schedule.interval
    doubtful = state.guards.armed and state.guards.suspicious
    if not doubtful and schedule.news and schedule.waited >= schedule.interval and played_out:
        request_refit(schedule, state.record, state.sensors)


@kernel
def advance(state: LoopState) -> bool:
    """Answer `state.sample`. True if a refit has just been asked for."""
    sample, actuators, schedule = state.sample, state.actuators, state.schedule
    ticket = schedule.ticket
    move = _take_actuators(state)
    if sample.skipped > 0:
        _bridge_gap(state, move > 0.0)
    status = _take_readings(state, move)
    good = state.sensors.bad == 0

    learning = state.alarm == Status.OK and (state.probe.running or not state.frozen)
    quality = Quality.SEEN.value if good else Quality.UNSEEN.value
    if good and learning and status != Status.BAD_DISTURBANCE:
        quality = Quality.GOOD.value
    ticked = add_sample(state.record, state.now, quality)
    if ticked:
        if state.has_model:
            _follow_plant(state)
        if good:
            add_error(state.performance.model, sample.y, sample.predicted)
        _ask_for_refit(state)

    active = state.probe.running or (state.has_model and state.mode != Mode.MANUAL)
    if status == Status.READINGS_LOST and state.guards.outside and state.alarm == Status.OK:
        _trip(state, Status.RUNAWAY.value)  # it left its range so fast that the readings went too
    if state.alarm == Status.OK and active and good:
        _drive(state, ticked)
    if state.alarm != Status.OK or status == Status.READINGS_LOST:
        copy(actuators.safe, actuators.command)
        state.guards.allowance.fill(math.inf)
        state.driving, state.guards.armed, actuators.since_takeover = False, False, 0
    elif state.mode == Mode.MANUAL and not state.probe.running:
        move_towards(actuators, actuators.manual)

    if state.alarm != Status.OK:
        status = state.alarm
    elif status == Status.OK and state.probe.running:
        status = Status.COMMISSIONING.value
    elif status == Status.OK and active and state.law != PID:
        status = Status.FALLBACK.value if state.oscillation.level >= PID_LEVEL else status
    state.performance.samples += 1
    state.performance.auto_samples += state.mode == Mode.AUTO and state.driving
    add_move(state.performance, actuators, sample.u)
    copy(actuators.command, sample.u)
    sample.mode, sample.status = state.mode, status
    state.refit_due = schedule.pending and schedule.waited >= schedule.delay
    return schedule.ticket != ticket
