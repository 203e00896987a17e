"""The controller's part of a tick: follow the plant, judge the design, choose a move, learn."""

import math

from kernloop.control.laws.interface import (
    law_follow,
    law_move,
    law_restart,
    learns_in_place,
    uses_pid,
)
from kernloop.control.learning.exploration import explore, has_wandered, note_stirred
from kernloop.control.learning.oscillation import (
    CALM,
    OUTSIDE,
    OWN,
    PID_LEVEL,
    TRIP_LEVEL,
    fall_back,
    is_building_up,
    watch_oscillation,
)
from kernloop.control.learning.probe import probe_move
from kernloop.control.learning.restraint import begin_restraint, end_restraint, restrain
from kernloop.control.learning.schedule import (
    BY_ANOTHER,
    BY_HAND,
    BY_THE_LAW,
    NEAR,
    doubt_model,
    is_due,
    may_appeal,
    note_tick,
    request_refit,
    stir,
)
from kernloop.control.learning.stall import MOVING, STALLED, judge_progress
from kernloop.control.learning.swings import HALF_CYCLES
from kernloop.control.learning.trial import fail_trial, judge_trial
from kernloop.control.loop_state import LoopState
from kernloop.control.supervisor.notices import ripple, suspects_a_fault
from kernloop.control.supervisor.sensors import blind_band, noise_band, resolution
from kernloop.estimation.observer import distrust_low_gains
from kernloop.runtime.compiled import inlined, kernel
from kernloop.runtime.linalg import clip, copy
from kernloop_client.codes import Mode, Status

NO_ERROR = 0.001  # beside what the sensor cannot resolve


@kernel
def follow_plant(state: LoopState) -> None:
    """A tick has ended: update whatever tracks the plant, and note what it had predicted."""
    law_follow(state)
    for i in range(state.lost.size):
        predicted = state.design.observer.predicted[i]
        state.sample.predicted[i] = state.centre[i] + state.half[i] * predicted


@kernel
def _request(state: LoopState) -> None:
    schedule = state.schedule
    for i in range(0 if schedule.pending else schedule.request_floor.size):
        schedule.request_floor[i] = resolution(state.sensors, i)
    request_refit(schedule, state.record)


@kernel
def _answer_swings(state: LoopState, verdict: int) -> None:
    watch, schedule, response = state.oscillation, state.schedule, state.design.response
    if verdict == OUTSIDE:
        schedule.tuned_for = 0.0
        return
    if has_wandered(schedule.exploration) and not response.growth:
        fall_back(watch)  # the model was never tested here, so a detuning may not do
    if verdict != OWN:
        return
    if not response.integrates:  # one that does would coast out of range
        begin_restraint(watch.restraint, max(watch.last_half_period, response.scale))
    distrust_low_gains(state.design.observer)
    schedule.since_change = int(3 * HALF_CYCLES * watch.last_half_period)
    doubt_model(schedule, state.record, schedule.since_change)
    state.record.setpoints[state.record.k - 1].fill(math.nan)  # a tuning would take them for loads


@inlined
def review_design(state: LoopState) -> bool:
    """Judge the design by the closed loop. True if not even the most cautious one holds it."""
    record, response, r = state.record, state.design.response, state.setpoint.targets[0]
    watch, schedule = state.oscillation, state.schedule
    if schedule.calm == 0 and state.sample.d.size:  # a measured disturbance explains large moves
        watch.thrashing = 0.0
        watch.moves.count.fill(0)
        watch.moves.surges.fill(0)
    sensors, bands, law = state.sensors, watch.bands, state.design.predictive
    for i in range(r.size):
        bands[i] = blind_band(sensors, i) + ripple(state, i) + law.tuning.band[i]
        bands[i] = bands[i] if law.weight[i] else math.inf
    aim = schedule.exploration.aim if schedule.exploration.left else r
    verdict = watch_oscillation(watch, record.signals, record.k, aim, state.watch.u, response.scale)
    if verdict != CALM:
        _answer_swings(state, verdict)
    is_troubled = watch.testing > 0 or watch.level >= PID_LEVEL or schedule.error > NEAR
    error = 0.0 if schedule.approaching or schedule.exploration.left else schedule.error
    judge_trial(schedule.trial, error, response.scale, is_troubled)
    if verdict == OWN:
        fail_trial(schedule.trial)
    schedule.pending &= not schedule.trial.failed or schedule.request_withdraw
    overridden, patience = state.actuators.overridden.any(), state.settling << watch.level
    if overridden or watch.level >= PID_LEVEL or uses_pid(state) or not state.driving:
        state.stall.ticks.fill(0)
    else:
        verdict = judge_progress(state.stall, response, bands, state.now, r, patience)
        if verdict != MOVING:
            doubt_model(schedule, record, 4 * state.settling)
        if verdict == STALLED:
            watch.level, watch.calm, schedule.forced = PID_LEVEL, 0, True
            fail_trial(schedule.trial)
    return watch.level >= TRIP_LEVEL


@kernel
def _aim(state: LoopState) -> None:
    """Fills in the setpoint, with the steps of any test. A test keeps to the user's `probe`."""
    schedule, u, r = state.schedule, state.move, state.setpoint.targets[0]
    test = schedule.exploration
    if state.mode != Mode.AUTO or state.frozen or learns_in_place(state) or not state.driving:
        test.left = 0
        copy(r, test.aim)
        return
    if schedule.calm < schedule.aftermath and not test.left:
        note_stirred(test, u)
    is_busy = (
        schedule.calm < 2 * schedule.scale or schedule.pending or state.oscillation.testing > 0
    )
    if explore(test, state.probe, state.now, r, u, schedule.scale, not is_busy):
        stir(schedule, state.record, 1)
        for j in range(u.size):
            low, high, most = state.low[j], state.high[j], state.probe.given[j]
            state.low[j] = clip(max(test.tested[j], u[j]) - most, low, high)
            state.high[j] = clip(min(test.tested[j], u[j]) + most, state.low[j], high)


@inlined
def decide(state: LoopState) -> None:
    """The plant test or the law chooses this tick's move."""
    design, record, setpoint, u = state.design, state.record, state.setpoint, state.move
    actuators, p = state.actuators, record.outputs
    for j in range(u.size):
        centre, half = state.centre[p + j], state.half[p + j]
        rest_of_tick = min(actuators.rate[j] / half, 2.0) * (record.stride - 1)
        rest_of_tick *= actuators.low[j] < actuators.high[j]  # a pinned input stays pinned
        u[j] = (actuators.command[j] - centre) / half
        state.low[j] = max((actuators.low[j] - centre) / half - rest_of_tick, -1.0)
        state.high[j] = min((actuators.high[j] - centre) / half + rest_of_tick, 1.0)
    if state.probe.running:
        r, noise = setpoint.targets[0], state.sensors.noise
        stir(state.schedule, record, 1)
        if probe_move(state.probe, record.signals, record.k, r, noise, u):
            _request(state)
        return
    watch, scale = state.oscillation, design.response.scale
    if not state.driving:  # the inputs are no longer where the swings were
        end_restraint(watch.restraint)
        law_restart(state)
    restrain(watch.restraint, u, watch.moves.half_period, scale, state.low, state.high)
    for j in range(design.provenance.slew.size):
        low, high, slew = state.low[j], state.high[j], design.provenance.slew[j]
        state.low[j], state.high[j] = clip(u[j] - slew, low, high), clip(u[j] + slew, low, high)
    _aim(state)
    aim = state.schedule.exploration.aim
    if state.mode == Mode.AUTO:
        copy(aim, record.setpoints[record.k])
    law_move(state, aim)


@kernel
def ask_for_refit(state: LoopState) -> None:
    """Once there is something new, and it has had time to play out."""
    schedule = state.schedule
    in_control = state.driving and state.mode == Mode.AUTO
    r, error = state.setpoint.targets[0], 0.0
    for i in range(r.size):
        tuning = state.design.predictive.tuning
        none = tuning.band[i] + 1.5 * noise_band(state.sensors, i) + NO_ERROR
        error = max(error, abs(state.now[i] - r[i]) / none * (tuning.weight[i] > 0.0))
    driver = BY_THE_LAW if in_control else BY_ANOTHER if state.mode == Mode.SHADOW else BY_HAND
    knows_r = in_control or not state.supervisor.own_setpoint
    note_tick(schedule, state.record, r, error * in_control, driver, knows_r)
    learns_itself = learns_in_place(state) and state.has_model and not schedule.forced
    if state.frozen or state.probe.running or state.alarm != Status.OK or learns_itself:
        return
    if not suspects_a_fault(state):
        if is_due(schedule, is_building_up(state.oscillation)):
            _request(state)
    elif may_appeal(schedule) and not state.start.paused.any():
        _request(state)
        for i in range(r.size):
            schedule.request_appeal |= (state.watch.suspicious[i] + state.check.window[i] > 0) << i
