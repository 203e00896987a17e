"""The loop's side of learning: the course of the start, its jobs and their results."""

from dataclasses import replace

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.learning.adoption import adopt, resize_record
from kernloop.control.learning.oscillation import PID_LEVEL
from kernloop.control.learning.probe import start_probe
from kernloop.control.learning.refit import SURE, Known, Refit, RefitJob, design_of
from kernloop.control.learning.trial import note_withdrawal
from kernloop.control.loop_state import LoopState
from kernloop.control.record import Quality
from kernloop.control.supervisor.notices import note_test_failure, note_test_start
from kernloop.estimation.recorded import LEAST_NOISE

LONGEST_TEST = 4.4  # stated settling times
SHORTEST_DEADLINE, LONGEST_UNSTATED_TEST = 150, 20_000  # samples
LONGEST_PACE = 80  # ticks in a pulse, beyond which the ticks are doubled
PATIENCE = 1.5  # an unsure first model is taken after this many times the wait for an answer
PATIENCE_FOR_AN_INPUT = 8.0  # and one that lacks an input, after this many
FIRST_TRUST = 2.5  # amplitudes of the test
TRUST_GROWTH = 4.0  # time scales in which that grows by half the range
MOST_TESTS = 2  # under feedback, of a first model that is not sure
QUIETER = 0.25  # the pulses of an input that has answered, while another has not
NEWS = 0.3  # a refit is worth making when the stirred rows have grown by this share


def cancel_refit(state: LoopState) -> None:
    state.schedule.pending = state.refit_due = False


def begin_test(state: LoopState, config: LoopConfig) -> None:
    stated = (config.settling_time or 0.0) / config.sample_time
    deadline = max(int(LONGEST_TEST * stated), SHORTEST_DEADLINE * (len(config.inputs) + 1) // 2)
    start_probe(
        state.probe, stated / state.record.stride, deadline if stated else LONGEST_UNSTATED_TEST
    )
    np.minimum(state.record.quality, Quality.SEEN.value, out=state.record.quality)  # learn afresh
    cancel_refit(state)
    note_test_start(state)


def pending_job(state: LoopState, config: LoopConfig) -> RefitJob:
    """The job for the record as it stood when the refit was asked for."""
    record, schedule, probe = state.record, state.schedule, state.probe
    rows = max(record.k + 1 - schedule.waited, record.memory + 1)
    cut = {
        name: getattr(record, name)[:rows].copy()
        for name in ("signals", "quality", "fresh", "setpoints")
    }
    inputs = cut["signals"][:, record.outputs : record.outputs + record.inputs]
    inputs[-1] = inputs[-2]  # as then: the next tick fills in what was applied
    job = RefitJob(
        ticket=schedule.ticket,
        config=config,
        record=record.replace(k=rows - 1, sums=record.sums.copy(), **cut),
        scale=schedule.scale,
        aftermath=schedule.aftermath,
        sensor_floor=np.maximum(schedule.request_floor**2 / 12, LEAST_NOISE**2),
    )
    if probe.running:
        then = probe.elapsed - schedule.waited
        waited = then / probe.answered if probe.answered else 0.0
        waited = np.inf if then * record.stride > 0.7 * probe.deadline else waited
        patient, whole = waited < PATIENCE, waited < PATIENCE_FOR_AN_INPUT
        return replace(job, scale=probe.request_pace, patient=patient, whole=whole)
    if not state.has_model:
        return replace(job, passive=True)
    routine = schedule.attempts < 4 or schedule.attempts % 4 == 3
    return replace(
        job,
        known=Known.of(state.design),
        search=schedule.request_search or (routine and schedule.request_fresh > 0),
        since_change=schedule.since_change - schedule.waited,
        proved=schedule.request_proved,
        way_back=schedule.trial.proved if schedule.request_withdraw else None,
        tune=schedule.request_tune,
    )


def land_refit(state: LoopState, config: LoopConfig, refit: Refit) -> bool:
    """Take the result of the pending job. True if a new design was put to work."""
    schedule, probe, record = state.schedule, state.probe, state.record
    cancel_refit(state)
    design, was_testing = design_of(refit), probe.running
    if was_testing and design is None:
        _go_on_testing(state, config, refit)
        return False
    if design is not None and schedule.request_withdraw:
        adopt(state, config, design, None)
        note_withdrawal(schedule.trial)
        schedule.search, watch = True, state.oscillation
        watch.level = watch.strikes = max(min(watch.level, PID_LEVEL) - 1, 0)
        return True
    schedule.trial.failed = False
    rows = record.k - record.memory
    if design is not None:
        behind = schedule.waited if design.stride == record.stride else None
        was_rough = design.provenance.doubt < SURE <= state.design.provenance.doubt
        adopt(state, config, design, behind)
        schedule.accepted += 1
        schedule.taught = schedule.calm if schedule.request_fresh else schedule.taught
        watch = state.oscillation
        watch.count[:] *= not schedule.request_tune  # swings under another tuning do not count
        if not watch.testing and schedule.request_fresh:
            watch.level = min(watch.level, max(watch.strikes - 1, 0), PID_LEVEL - 1)
            watch.level *= not was_rough  # a rough model explains the swings; its strikes stand
        if design.provenance.doubt < SURE and schedule.since_change > 4 * schedule.aftermath:
            schedule.exploration.wanted = 0
    elif not state.has_model:
        schedule.scale = float(np.clip(rows / 40, 5, 50))
        schedule.aftermath = int(10 * schedule.scale)
    schedule.attempts += state.has_model
    if was_testing:
        probe.running = state.driving = False
        state.oscillation.level = state.oscillation.strikes = schedule.attempts = 0
        schedule.approaching, schedule.exploration.wanted = True, MOST_TESTS
        _trust_what_was_tested(state)
    schedule.interval = int(np.clip(NEWS * rows, 8, 2 * max(schedule.aftermath, 30)))
    return design is not None


def _trust_what_was_tested(state: LoopState) -> None:
    """The law starts near the tested inputs, and has their whole range within a few refits."""
    probe, law = state.probe, state.design.predictive
    reach = np.minimum(FIRST_TRUST * probe.amplitude, probe.given)
    law.least[:], law.most[:] = np.clip([probe.centre - reach, probe.centre + reach], -1, 1)
    law.widening = 1 / (TRUST_GROWTH * max(state.schedule.scale, 10))


def _go_on_testing(state: LoopState, config: LoopConfig, refit: Refit) -> None:
    """No model yet: go on, with longer ticks if the pulses have grown long. Or give up."""
    probe, stride = state.probe, state.record.stride
    if probe.elapsed * stride >= probe.deadline:
        probe.silent = refit.silent[0] if refit.silent.size else len(config.outputs)
        note_test_failure(state)
        return
    if refit.leaning.size:
        np.copyto(probe.ways, refit.leaning, where=refit.leaning.any(axis=0))
    if not refit.silent.size:
        is_heard = refit.leaning.any(axis=0) if refit.leaning.size else np.zeros(1, bool)
        probe.share[:] = np.where(is_heard & ~is_heard.all(), QUIETER, 1.0)
        probe.answered = probe.answered or probe.elapsed
    if probe.pace > LONGEST_PACE and not state.has_model:
        stride *= 2
        probe.elapsed, probe.answered = probe.elapsed // 2, probe.answered // 2
        probe.stated, probe.pace = probe.stated / 2, probe.pace / 2
        probe.area[:], probe.mark[:] = probe.area / 2, probe.mark / 2
        resize_record(state, config, stride, 0, 0)
    probe.length = min(int(1.12 * probe.elapsed) + 2, -(-probe.deadline // stride))
