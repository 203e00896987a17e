"""What learning tells the supervisor, and what it asks of it."""

import math

import numpy as np

from kernloop.control.loop_state import LoopState
from kernloop.control.record import Quality
from kernloop.control.supervisor.check import end_check
from kernloop.control.supervisor.sensors import FIRST_STEEPEST
from kernloop.control.supervisor.transitions import latch
from kernloop.control.supervisor.watch import NOW, follow_rows, trust
from kernloop.runtime.compiled import kernel
from kernloop_client.codes import Status

WEAK = 0.1  # of an output's largest gain: an input with less does not drive it,
STRONG = 0.25  # unless it can move it by this share of its range
LARGEST_GAIN = 100.0  # an unstable plant's has no bound


def note_new_design(state: LoopState) -> None:
    """`state.design` has just been put to work."""
    response, stride = state.design.response, state.design.stride
    state.sensors.steepest[:] = response.steepest
    lasting = response.dead_time.max() + 5 + response.settling / 4  # a move's effect, in ticks
    state.sensors.fading = math.exp(-1 / (stride * lasting))
    if not state.check.window.any():  # a check is judged by the model that it began with
        _brief_the_guards(state)


def _brief_the_guards(state: LoopState) -> None:
    watch, record, inputs = state.watch, state.record, state.watch.u.size
    response, stride = state.design.response, state.design.stride
    watch.gain[:] = np.clip(response.gain, -LARGEST_GAIN, LARGEST_GAIN)
    watch.lag[:] = stride * np.maximum(response.lag, 0)
    if (slew := state.design.provenance.slew).size:  # a guard's large moves take that long
        watch.lag[:, :inputs] += stride * np.floor(1 / slew)
    watch.dead_time[:] = stride * response.dead_time
    size = np.abs(watch.gain[:, :inputs])
    least = WEAK * size.max(axis=1, keepdims=True)
    drives = size >= (least if response.integrates else np.minimum(least, STRONG))
    # The law moves an input however weak the model makes it, so some guard must answer for each.
    drives |= size == size.max(axis=0)
    watch.gain[:, :inputs] *= drives
    state.alarms.drives[:] = drives | state.alarms.hinted
    if record.started:  # the paths as this model would have had them, with the same changes due
        before = watch.paths[:, :, NOW].copy()
        follow_rows(watch, record.signals[: record.k + 1], float(record.stride))
        for anchor in (watch.still, watch.answered):
            anchor.paths[:] += watch.paths[:, :, NOW] - before


def note_acquittal(state: LoopState) -> None:
    """The plant was sound, and the model was wrong."""
    for i in range(state.lost.size):
        end_check(state.check, i)
        trust(state.watch, i, state.now[i])


def note_test_start(state: LoopState) -> None:
    if not state.has_model:
        state.sensors.steepest.fill(FIRST_STEEPEST)
    state.driving = False
    state.supervisor.tested = state.start.age = 0
    state.wanted[:] = state.actuators.command


def note_test_failure(state: LoopState) -> None:
    """Set `probe.silent` first: it names the output that did not answer."""
    latch(state, Status.COMMISSIONING_FAILED.value, -1)


@kernel
def note_late_answer(state: LoopState) -> None:
    """The output came as its check began, so the rows since the suspicion are sound."""
    record, row = state.record, state.record.k
    state.oscillation.late_answers += 1.0
    oldest = record.k - state.schedule.waited if state.schedule.pending else record.memory
    while row > max(oldest, record.k - state.settling) and record.quality[row] == Quality.SEEN:
        record.quality[row] = Quality.SEEN.value if state.frozen else Quality.GOOD.value
        row -= 1


@kernel
def suspects_a_fault(state: LoopState) -> bool:
    """While it does, the newest samples are not fit to learn from."""
    is_checking = state.check.window.any() or state.start.paused.any()
    return bool(is_checking or state.watch.suspicious.any())


@kernel
def ripple(state: LoopState, i: int) -> float:
    """How far the switching of relays and stages alone moves this output, scaled."""
    actuators, watch, total = state.actuators, state.watch, 0.0
    for j in range(watch.u.size):
        step = 2.0 if actuators.pulse[j] else actuators.spacing[j] / state.half[state.lost.size + j]
        samples = max(actuators.dwell[j], 0.5 * actuators.pulse[j], 1.0)
        total += abs(watch.gain[i, j]) * step * samples / (samples + watch.lag[i, j])
    return total
