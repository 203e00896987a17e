"""The loop's side of learning: the course of the start, its jobs and their results."""

from dataclasses import replace

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.learning.adoption import adopt, resize_record
from kernloop.control.learning.known import Known
from kernloop.control.learning.oscillation import PID_LEVEL
from kernloop.control.learning.probe import start_probe
from kernloop.control.learning.refit import SURE, Refit, RefitJob, design_of
from kernloop.control.learning.trial import note_withdrawal
from kernloop.control.loop_state import LoopState
from kernloop.control.record import Quality, Record, fresh_table
from kernloop.control.supervisor.notices import note_acquittal, note_test_failure, note_test_start
from kernloop.estimation.observer import distrust_low_gains
from kernloop.estimation.recorded import LEAST_NOISE
from kernloop.runtime.state import Matrix
from kernloop_client.codes import Mode

LONGEST_TEST = 4.4  # stated settling times
SHORTEST_DEADLINE, LONGEST_UNSTATED_TEST = 150, 20_000  # samples
RESTLESS, MOST_OVERTIME = 0.3, 8  # a swing that puts off the deadline, up to that many times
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


def _deadline(config: LoopConfig) -> int:
    """Of the plant test, in samples."""
    stated = int(LONGEST_TEST * (config.settling_time or 0.0) / config.sample_time)
    shortest = SHORTEST_DEADLINE * (len(config.inputs) + 1) // 2
    return max(stated, shortest) if config.settling_time else LONGEST_UNSTATED_TEST


def begin_test(state: LoopState, config: LoopConfig) -> None:
    stated = (config.settling_time or 0.0) / config.sample_time
    start_probe(state.probe, stated / state.record.stride, _deadline(config))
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
    if schedule.request_appeal:
        _admit_suspect_rows(job.record)
        return replace(job, doubted=_doubted_signs(state), patient=False, whole=False)
    routine = schedule.attempts < 4 or schedule.attempts % 4 == 3
    return replace(
        job,
        known=Known.of(state.design),
        afresh=schedule.request_forced,
        search=schedule.request_search or (routine and schedule.request_fresh > 0),
        since_change=schedule.since_change - schedule.waited,
        proved=schedule.request_proved,
        way_back=schedule.trial.proved if schedule.request_withdraw else None,
        tune=schedule.request_tune,
        passive=state.mode == Mode.SHADOW,
    )


def _admit_suspect_rows(record: Record) -> None:
    """Those since the plant was last stirred: the push that went wrong, and the guard's pulses."""
    quality = record.quality[: record.k + 1]
    since = quality[np.flatnonzero(quality == Quality.EXCITED).max(initial=0) :]
    since[since > Quality.UNSEEN] = Quality.EXCITED


def _doubted_signs(state: LoopState) -> Matrix:
    """That of each suspect output's strongest input, unless it is beyond doubt; and else 0."""
    gain, m = state.design.response.gain, state.record.inputs
    is_suspect = fresh_table(np.array(state.schedule.request_appeal), len(gain))[:, None]
    is_strongest = np.arange(gain.shape[1]) == np.abs(gain[:, :m]).argmax(axis=1)[:, None]
    return np.sign(gain) * is_suspect * is_strongest * (state.design.provenance.signs == 0)


def land_refit(state: LoopState, config: LoopConfig, refit: Refit) -> bool:
    """Take the result of the pending job. True if a new design was put to work."""
    schedule, probe, record = state.schedule, state.probe, state.record
    cancel_refit(state)
    design, was_testing = design_of(refit), probe.running
    if was_testing and design is None:
        _go_on_testing(state, config, refit)
        return False
    if schedule.request_appeal:
        if design is None:
            return False
        _admit_suspect_rows(record)
        note_acquittal(state)
    elif design is not None and schedule.request_withdraw:
        adopt(state, config, design, None)
        note_withdrawal(schedule.trial)
        schedule.search, watch = True, state.oscillation
        watch.strikes = min(watch.strikes, PID_LEVEL - 1)
        watch.level = min(watch.level, PID_LEVEL)
        return True
    schedule.trial.failed = False
    rows = record.k - record.memory
    if design is not None:
        behind = schedule.waited if design.stride == record.stride else None
        was_rough = design.provenance.doubt < SURE <= state.design.provenance.doubt
        is_new = not np.array_equal(design.provenance.paths, state.design.provenance.paths)
        adopt(state, config, design, behind)
        schedule.accepted += 1
        schedule.taught = schedule.calm if schedule.request_fresh else schedule.taught
        watch = state.oscillation
        if schedule.request_tune:  # steady swings under another tuning do not count
            watch.errors.count[:] *= watch.errors.growths > 0
        is_tested = not (watch.testing or schedule.exploration.wanted or schedule.exploration.left)
        if is_tested and is_new and schedule.request_fresh:
            watch.level = min(watch.level, max(watch.strikes - 1, 0), PID_LEVEL - 1)
            watch.level *= not was_rough  # a rough model explains the swings; its strikes stand
        if watch.strikes:
            distrust_low_gains(design.observer)
        if design.provenance.doubt < SURE and schedule.since_change > 4 * schedule.aftermath:
            schedule.exploration.wanted = schedule.exploration.left = 0
    elif not state.has_model:
        schedule.scale = float(np.clip(rows / 40, 5, 50))
        schedule.aftermath = int(10 * schedule.scale)
    schedule.attempts += state.has_model
    if was_testing:
        probe.running = state.driving = False
        state.oscillation.level = state.oscillation.strikes = schedule.attempts = 0
        schedule.approaching = True
        schedule.exploration.wanted = MOST_TESTS * (state.design.provenance.doubt >= SURE)
        _trust_what_was_tested(state)
    schedule.interval = int(np.clip(NEWS * rows, 8, 2 * max(schedule.aftermath, 30)))
    return design is not None


def _trust_what_was_tested(state: LoopState) -> None:
    """The law starts near the tested inputs, and has their whole range within a few refits."""
    probe, law, record = state.probe, state.design.predictive, state.record
    tested = record.signals[max(record.k - probe.elapsed, 0) : record.k, record.outputs :]
    farthest = np.abs(tested[:, : record.inputs] - probe.centre).max(axis=0)
    reach = np.minimum(np.maximum(FIRST_TRUST * probe.amplitude, farthest), probe.given)
    law.least[:], law.most[:] = np.clip([probe.centre - reach, probe.centre + reach], -1, 1)
    law.widening = 1 / (TRUST_GROWTH * max(state.schedule.scale, 10))


def _go_on_testing(state: LoopState, config: LoopConfig, refit: Refit) -> None:
    """No model yet: go on, with longer ticks if the pulses have grown long. Or give up."""
    probe, stride = state.probe, state.record.stride
    if probe.swing > RESTLESS and config.settling_time:  # loads hide the answer; the plant is alive
        later = max(probe.deadline, 2 * probe.elapsed * stride)
        probe.deadline = min(later, MOST_OVERTIME * _deadline(config))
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
