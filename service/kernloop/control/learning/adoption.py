"""Putting a design to work in a loop, between two samples."""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.design import Design
from kernloop.control.laws.interface import law_adopt, law_offsets
from kernloop.control.learning.exploration import size_steps
from kernloop.control.learning.trial import begin_trial
from kernloop.control.loop_state import SHORTEST_SETTLING, LoopState, sizes_of
from kernloop.control.record import MAX_SETTLING_TICKS, Quality, carry_over, make_record
from kernloop.control.supervisor.notices import note_new_design
from kernloop.estimation.disturbances import period_of
from kernloop.estimation.observer import observe_rows
from kernloop.estimation.state_space import with_offsets
from kernloop.models.model import Model, rescaled


def resize_record(state: LoopState, config: LoopConfig, stride: int, lag: int, future: int) -> None:
    """Make room for that lag and that horizon. The rows stay, unless the ticks get finer."""
    old = state.record
    if stride != old.stride or lag + 4 > old.memory or future >= len(old.signals) - old.capacity:
        state.record = make_record(sizes_of(config), stride, lag, future + future // 2)
        if stride % old.stride == 0:
            carry_over(old, state.record)


def adopt(state: LoopState, config: LoopConfig, design: Design, behind: int | None) -> None:
    """The design's observer is `behind` rows behind the record, or None if it has seen none."""
    if (usable := law_adopt(state, config, design)) is not design:
        design, behind = usable, None
    old, model, response, law = state.design, design.model, design.response, design.predictive
    settling = int(np.clip(response.settling, SHORTEST_SETTLING, MAX_SETTLING_TICKS))
    resize_record(state, config, design.stride, int(model.lag.max()), law.blend.size)

    record, observer = state.record, design.observer
    way_back = old if state.has_model and old.stride == design.stride else None
    if behind is None or behind > record.k - record.memory:
        behind, observer.is_lost = min(3 * settling, record.k - record.memory + 1), True
    if record.started:
        rows = slice(record.k + 1 - behind, record.k + 1)
        unseen = record.quality[rows] == Quality.UNSEEN
        gaps = (unseen & np.r_[False, unseen[:-1]]).astype(int)
        estimates = np.zeros((behind, observer.estimate.size))
        fresh = record.fresh[rows].astype(int)
        observe_rows(observer, record.signals, rows.start, fresh, gaps, estimates)
    last_law = old.predictive
    law.inputs[:] = last_law.inputs.take(range(len(law.inputs)), axis=0, mode="clip")
    law.least[:], law.most[:], law.widening = last_law.least, last_law.most, last_law.widening
    law.economy.mix.x[:] = last_law.economy.mix.x
    design.pid.last[:], design.pid.running = old.pid.last, old.pid.running

    state.design, state.has_model, state.settling = design, True, settling
    note_new_design(state)
    schedule = state.schedule
    schedule.scale, schedule.aftermath = response.scale, max(len(law.inputs), SHORTEST_SETTLING)
    gain = response.gain[:, : model.inputs] * (law.tuning.weight[:, None] > 0)
    noise, lag = np.sqrt(design.noise.sensor), response.lag[:, : model.inputs]
    size_steps(schedule.exploration, gain, lag, noise, response.scale)
    state.oscillation.rhythm = period_of(design.noise)
    begin_trial(schedule.trial, way_back, design)
    schedule.delay = max(2, int(response.scale / 4))


def in_user_units(state: LoopState) -> Model:
    """The model in use, with the loads, gains and biases that the observer has found folded in."""
    observer = state.design.observer
    model = with_offsets(observer.space, observer.estimate)
    model.theta[model.row.size : model.first_weight] += law_offsets(state)
    return rescaled(model, -state.centre / state.half, 1 / state.half)
