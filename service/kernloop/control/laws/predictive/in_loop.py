"""The observer's and the predictive law's part in a loop's tick."""

from kernloop.control.laws.predictive.law import predictive_move, widen_trust
from kernloop.control.laws.predictive.staging import hold_stages
from kernloop.control.laws.predictive.tuning import slow_down
from kernloop.control.learning.schedule import NEAR
from kernloop.control.loop_state import LoopState
from kernloop.control.record import Quality, best_quality
from kernloop.control.setpoint import fill_reference, watch_for_ramps
from kernloop.control.supervisor.sensors import resolution
from kernloop.estimation.observer import observe
from kernloop.runtime.compiled import inlined
from kernloop.runtime.state import Vector

LONGEST_COAST = 8  # missed ticks after which the observer starts afresh


@inlined
def follow_by_observer(state: LoopState) -> None:
    record, observer, k = state.record, state.design.observer, state.record.k
    for i in range(record.outputs):
        step, noise = resolution(state.sensors, i), state.sensors.noise[i]
        observer.sensor_floor[i] = max(step**2 / 12, 0.3 * noise**2 / record.stride)
    if state.schedule.calm == 0:
        observer.attentive = observer.attention
    observer.is_lost |= best_quality(record, k - LONGEST_COAST, k + 1) == Quality.UNSEEN
    observe(observer, record.signals, k, record.fresh[k])


@inlined
def move_by_plan(state: LoopState, aim: Vector, level: int) -> None:
    """`aim` is the setpoint with the steps of any test."""
    design, record, setpoint = state.design, state.record, state.setpoint
    law, watch = design.predictive, state.oscillation
    ticks = max(watch.last_half_period, design.response.scale) * ((1 << level) - 1) / 2
    slow_down(law, design.observer, design.response, ticks)
    widen_trust(law)
    watch_for_ramps(setpoint)
    fill_reference(setpoint, record.stride, law.tuning.lookahead, law.reference)
    for i in range(record.outputs):
        for t in range(law.reference.shape[0] if state.schedule.exploration.left else 0):
            law.reference[t, i] += aim[i] - setpoint.targets[0, i]
        law.known[i] = 1 - state.lost[i]
        law.weight[i] = law.tuning.weight[i] * law.known[i]
    if law.economy.spacing.size and state.schedule.error < NEAR and not state.busy.any():
        errors = design.observer.work[: aim.size]
        for i in range(aim.size):
            errors[i] = aim[i] - design.observer.estimate[i]
        gain, spacing = law.economy.gain, law.economy.spacing
        hold_stages(gain, spacing, state.move, errors, state.low, state.high)
    predictive_move(
        law, design.observer, record.signals, record.k, state.low, state.high, state.move
    )
