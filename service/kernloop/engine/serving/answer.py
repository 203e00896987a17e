"""From a request's frames to its reply's: one kernel call steps each loop and journals it.

Whatever needs words or waiting (a refusal, a refit) stops the kernel and goes back to Python.
"""

from kernloop.config import MAX_PREVIEW
from kernloop.engine.serving.slot import (
    MAX_LEAD,
    NEVER,
    Slot,
    can_land,
    give,
    journal_step,
    loop_at,
    slot_at,
    step,
    take,
)
from kernloop.engine.serving.workspace import Workspace, expect, find_slot
from kernloop.engine.storage.records import byte_of
from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Indices, Vector
from kernloop_client.codes import Status
from kernloop_client.wire import (
    DISABLED_STEP,
    MAGIC,
    MAX_BATCH,
    MAX_K,
    MAX_MESSAGE,
    MAX_NAME,
    MOVE,
    NEXT,
    RELEASE,
    RELEASED,
    STEP,
    VERSION,
    Cause,
)

RESUME = -1  # in place of a size: go on from work.cursor
# Beside each Cause, the outcomes of one frame.
DONE, PAUSED, REFIT_DUE = 0, 100, 101
_CLIENT, _K, _NAME = 2, 3, 4  # words of a request
_EARLY = 0.75  # of sample_time
_LANDING_TIME = 5e-3  # seconds into a request. More puts off fewer refits, and delays its reply.
_BURST = 0.25  # seconds of samples that a real plant may send at once to catch up


@kernel
def serve(work: Workspace, size: int, now: float) -> int:
    """Answer the `size` bytes in work.request. Returns the reply's size, or minus an outcome."""
    if size != RESUME:
        work.cursor = work.written = work.count = 0
        work.size, work.started = size // 8, now
        outcome = _check_framing(work, size)
        if outcome != DONE:
            return -outcome
    while work.cursor < work.size:
        outcome = _answer(work, now)
        if outcome != DONE:
            return -outcome
        work.cursor += frame_words(work.request, work.cursor)
    return 8 * work.written


@kernel
def frame_words(request: Indices, at: int) -> int:
    first, rows = request[at], request[at + 1] & 0xFFFF
    values = byte_of(first, 4) + byte_of(first, 5) + byte_of(first, 6) + byte_of(first, 7) * rows
    return _NAME + (byte_of(first, 3) + 7) // 8 + values


@kernel
def _check_framing(work: Workspace, size: int) -> int:
    """Before any frame runs, so that a torn batch changes nothing."""
    request, at, frames = work.request, 0, 0
    if size > MAX_MESSAGE:
        return Cause.TOO_LARGE.value
    while at + _NAME <= work.size and byte_of(request[at], 0) == MAGIC:
        first = request[at]
        if not 1 <= byte_of(first, 1) <= VERSION:
            return Cause.WRONG_VERSION.value
        if not (STEP <= byte_of(first, 2) <= DISABLED_STEP and 0 < byte_of(first, 3) <= MAX_NAME):
            return Cause.MALFORMED.value
        if not NEXT <= request[at + _K] <= MAX_K:
            return Cause.MALFORMED.value
        at, frames = at + frame_words(request, at), frames + 1
    if frames == 0 or 8 * at != size:
        return Cause.MALFORMED.value
    return Cause.TOO_LARGE.value if frames > MAX_BATCH else DONE


@kernel
def _answer(work: Workspace, now: float) -> int:
    request, at = work.request, work.cursor
    first, client, k = request[at], request[at + _CLIENT], request[at + _K]
    values = at + _NAME + (byte_of(first, 3) + 7) // 8
    work.slot = find_slot(work, request[at + _NAME : values])
    if work.slot == 0:
        return Cause.UNKNOWN_LOOP.value
    slot = slot_at(work.slot)
    slot.changes += 1
    if byte_of(first, 2) == RELEASE:
        if client == slot.client:
            slot.seen = NEVER
        _write_header(work, RELEASED, 0, 0, 0, slot.k)
        return DONE
    k = slot.k + 1 if k == NEXT else k
    if slot.loop == 0:
        if client != slot.client or slot.seen == NEVER:
            return Cause.UNKNOWN_LOOP.value
        slot.k = k
        _write_move(work, slot, slot.safe, Status.LOOP_DELETED.value, k)
        return DONE

    leased = now - slot.seen <= slot.lease_time
    if client != slot.client and leased:
        return Cause.LEASED.value
    outcome = _check_shapes(slot, first, request[at + 1] & 0xFFFF)
    if outcome != DONE:
        return outcome
    restarted = client != slot.client or (client == 0 and not leased and k < slot.k)
    if k < slot.k and not restarted:
        return Cause.LATE.value
    if k > slot.k or restarted:
        if slot.paused:
            return PAUSED
        is_numbered = request[at + _K] != NEXT
        skipped = _skipped(slot, k, is_numbered, restarted, now + work.unix_offset)
        skipped = max(skipped, slot.passed_over)
        if restarted and skipped:
            slot.lead = 0
        if _stops_for_refit(slot, now - work.started):
            slot.client = client if slot.lead > 0 else slot.client  # it holds the lease meanwhile
            return REFIT_DUE
        interval = (now - slot.seen) / (1 + skipped)
        _note_pace(slot, interval)
        expect(work, now, interval)
        _run(work, slot, values, k, skipped, now)
    slot.seen = now
    status = slot.status
    if status == Status.OK and (work.storage_failed or slot.broken):
        status = Status.STORAGE_FAILED.value
    _write_move(work, slot, slot.u, status, slot.k)
    return DONE


@kernel
def answer_paused(work: Workspace, now: float) -> None:
    """Answer the frame of a paused loop as its client would in a silence: hold, then go safe."""
    slot, k = slot_at(work.slot), work.request[work.cursor + _K]
    if k == NEXT:
        k, slot.passed_over = slot.k + 1, slot.passed_over + 1
    if now + work.unix_offset - slot.time > slot.sample_time / 2 + slot.hold_time:
        _write_move(work, slot, slot.safe, Status.DAEMON_LOST.value, k)
    else:
        _write_move(work, slot, slot.u, Status.DAEMON_SILENT.value, k)
    if work.request[work.cursor + _CLIENT] == slot.client:
        slot.seen = now
    work.cursor += frame_words(work.request, work.cursor)


@kernel
def _stops_for_refit(slot: Slot, elapsed: float) -> bool:
    """A simulator gets each refit at its due sample. A real plant's is usually swapped in between
    two requests, and never holds up a batch for long."""
    if slot.lead > 0:
        return slot.asked or (loop_at(slot.loop).refit_due and not slot.overdue)
    return can_land(slot) and elapsed < _LANDING_TIME


@kernel
def _check_shapes(slot: Slot, first: int, rows: int) -> int:
    sample = loop_at(slot.loop).sample
    applied, columns = byte_of(first, 6), byte_of(first, 7)
    if byte_of(first, 4) != sample.y.size or byte_of(first, 5) != sample.d.size:
        return Cause.WRONG_SHAPE.value
    if (rows or columns) and not (columns == sample.y.size and 0 < rows <= MAX_PREVIEW):
        return Cause.WRONG_SHAPE.value
    if applied and applied != sample.u.size:
        return Cause.WRONG_SHAPE.value
    return Cause.NEEDS_APPLIED.value if sample.needs_applied and not applied else DONE


@kernel
def _skipped(slot: Slot, k: int, is_numbered: bool, restarted: bool, time: float) -> int:
    """The samples missed before this one: by the plant's count where it has one, else the clock."""
    if slot.k < 0:
        return 0
    by_count, by_clock = k - slot.k - 1, int((time - slot.time) / slot.sample_time) - 1
    if is_numbered and by_count == 0:
        return 0
    if restarted:  # its count began afresh
        return max(by_count, by_clock, 1)
    if is_numbered:
        return by_count
    # A plant that is away before every sample is only slow, as a heavy simulator is.
    return by_clock if time - slot.time > slot.lease_time and not slot.was_away else 0


@kernel
def _note_pace(slot: Slot, interval: float) -> None:
    """Each sample has one vote, so a pause does not make a simulator look like a real plant."""
    if interval < _EARLY * slot.sample_time:
        slot.lead = min(slot.lead + 1, MAX_LEAD)
    elif slot.lead > -MAX_LEAD - _BURST / slot.sample_time:
        slot.lead -= 1


@kernel
def _run(work: Workspace, slot: Slot, values: int, k: int, skipped: int, now: float) -> None:
    request, floats, at = work.request, work.request_floats, work.cursor
    sample = loop_at(slot.loop).sample
    sample.rows, sample.skipped = request[at + 1] & 0xFFFF, skipped
    sample.has_applied = byte_of(request[at], 6) > 0
    sample.enabled = byte_of(request[at], 2) == STEP
    position = take(floats, values, sample.y)
    for row in range(sample.rows):
        position = take(floats, position, sample.r[row])
    position = take(floats, position, sample.d)
    if sample.has_applied:
        take(floats, position, sample.applied)
    before, slot.passed_over = slot.status, 0
    slot.was_away = slot.k >= 0 and now + work.unix_offset - slot.time > slot.lease_time
    step(slot, k, request[at + _CLIENT], now + work.unix_offset)
    journal_step(slot, work.ring, floats, values)
    is_alarm = (
        slot.status >= Status.FROZEN_SENSOR.value or slot.status == Status.READINGS_LOST.value
    )
    if is_alarm and slot.status != before:
        slot.alarm = slot.status
    work.stepped[work.count] = work.slot
    work.count += 1


@kernel
def _write_header(work: Workspace, kind: int, mode: int, status: int, inputs: int, k: int) -> None:
    reply, at = work.reply, work.written
    version = byte_of(work.request[work.cursor], 1)
    status = work.old_statuses[status] if version == 1 else status
    reply[at] = MAGIC | version << 8 | kind << 16 | mode << 24 | status << 32 | inputs << 40
    reply[at + 1], reply[at + 2] = work.request[work.cursor + 1] >> 32 << 32, k  # the tag, and k
    work.written += 3


@kernel
def _write_move(work: Workspace, slot: Slot, u: Vector, status: int, k: int) -> None:
    _write_header(work, MOVE, slot.mode, status, u.size, k)
    floats, at = work.reply_floats, work.written
    floats[at], floats[at + 1] = slot.sample_time, slot.hold_time
    work.written = give(slot.safe, floats, give(u, floats, at + 2))
