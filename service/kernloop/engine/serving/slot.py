"""What the step path knows of one loop, and the kernels that step it and step it again."""

import functools
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernloop.config import LoopConfig
from kernloop.control.step import LoopState, advance
from kernloop.engine.serving.latency import BUCKETS
from kernloop.engine.storage import records
from kernloop.engine.storage.appending import FOR_STEPS, Appender, commit, reserve
from kernloop.engine.storage.records import byte_of, length_of, seal
from kernloop.engine.storage.ring import name_words
from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Indices, Matrix, State, Vector, state_at

MIN_LEASE = 1.0  # seconds
NEVER = -1e18  # as a time
MAX_LEAD = 8


class Slot(State):
    name: Indices
    advance: int = 0  # the address of the compiled `advance`
    loop: int = 0  # the address of the LoopState; 0 once the loop is deleted
    sample_time: float = 0.0
    hold_time: float = 0.0
    lease_time: float = 0.0
    safe: Vector
    # The last sample, and the reply that a repeat of it gets.
    k: int = -1
    u: Vector
    mode: int = 0
    status: int = 0
    time: float = 0.0  # unix
    carries_r: bool = False
    # The plant.
    client: int = 0
    seen: float = NEVER  # monotonic; NEVER after a release or a restart
    was_away: bool = False  # its last sample came after a silence longer than the lease
    lead: int = 0  # samples that came early, less those that did not: above 0 in a simulator
    # What Python has to do.
    asked: bool = False  # take a refit
    fitting: bool = False  # the learner has its job
    overdue: bool = False  # a simulator has waited as long as it can, and goes on without it
    paused: bool = False  # another process is making a heavy change, so the loop must not step
    passed_over: int = 0  # samples with no k that came during that pause
    alarm: int = 0  # to log
    queued: bool = False  # Python knows
    # The journal.
    segment: int = -1
    offset: int = 0  # words
    checkpoint_size: int = 0  # words
    backlog: float = 0.0  # seconds spent on steps since the checkpoint: what a restart must redo
    broken: bool = True  # a record is missing, so steps are of no use before the next checkpoint
    # Counts.
    changes: int = 0
    refused: int = 0
    histogram: Indices
    total_time: float = 0.0
    worst_time: float = 0.0


loop_at, slot_at = state_at(LoopState), state_at(Slot)


@functools.cache
def _advance_address() -> int:
    signature = (LoopState._numba_type_,)
    advance.compile(signature)  # type: ignore[attr-defined]
    compiled = advance.overloads[signature]  # type: ignore[attr-defined]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _call(typing_context: Any, function: types.Type, state: types.Type) -> Any:
    """Call `advance` by its address. Calling it by name would compile a second copy, whose sums
    might be reordered: the moves would then differ from `Loop.step`'s in the last bit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, takes = context.call_conv, (types.int64,)
        pointer = convention.get_function_type(types.boolean, takes).as_pointer()
        callee = builder.inttoptr(args[0], pointer)
        status, result = convention.call_function(builder, callee, types.boolean, takes, args[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.boolean(types.int64, types.int64), generate


def make_slot(name: str) -> Slot:
    return Slot(
        name=name_words(name),
        safe=np.zeros(0),
        u=np.zeros(0),
        histogram=np.zeros(BUCKETS, np.int64),
    )


def attach(slot: Slot, state: LoopState, config: LoopConfig) -> None:
    """Call after anything that may have replaced the loop's state or its configuration."""
    slot.loop, slot.advance = state.address, _advance_address()
    slot.sample_time, slot.hold_time = config.sample_time, config.hold_seconds
    slot.lease_time = max(config.hold_seconds, 2 * config.sample_time, MIN_LEASE)
    slot.safe = np.array([actuator.safe for actuator in config.inputs])
    if slot.u.size != slot.safe.size:
        slot.u = slot.safe.copy()
    # A repeated sample must not get a move from outside the limits that hold now.
    slot.u = np.clip(slot.u, [u.min for u in config.inputs], [u.max for u in config.inputs])
    slot.changes += 1


@kernel
def take(source: Vector, start: int, values: Vector) -> int:
    for i in range(values.size):
        values[i] = source[start + i]
    return start + values.size


@kernel
def give(values: Vector, target: Vector, start: int) -> int:
    for i in range(values.size):
        target[start + i] = values[i]
    return start + values.size


@kernel
def can_land(slot: Slot) -> bool:
    """Whether a refit is due, and its result is there."""
    return loop_at(slot.loop).refit_due and not (slot.asked or slot.fitting)


@kernel
def step(slot: Slot, k: int, client: int, time: float) -> None:
    """Run the sample that the caller has filled in, and keep its reply."""
    sample = loop_at(slot.loop).sample
    if _call(slot.advance, slot.loop):
        slot.asked = True
    give(sample.u, slot.u, 0)
    slot.k, slot.client, slot.time = k, client, time
    slot.mode, slot.status, slot.carries_r = sample.mode, sample.status, sample.rows > 0


@kernel
def journal_step(slot: Slot, ring: Appender, given: Vector, start: int) -> None:
    """Record the step just run. Its y, r, d and applied are in `given`, as the plant sent them."""
    sample = loop_at(slot.loop).sample
    p, m, preview = sample.y.size, sample.u.size, sample.rows * sample.y.size
    length = records.VALUES + 3 * p + 2 * m + sample.d.size + preview
    at = (
        -1
        if slot.broken
        else reserve(ring, slot.name, slot.segment, slot.offset, length, FOR_STEPS)
    )
    if at < 0:
        slot.broken = True
        return
    words, floats = ring.words, ring.floats
    flags = records.HAS_APPLIED * sample.has_applied + records.AHEAD * (slot.lead > 0)
    flags += records.DISABLED * (not sample.enabled)
    words[at] = length | records.STEP << 32 | slot.mode << 40 | slot.status << 48 | flags << 56
    floats[at + records.TIME] = slot.time
    words[at + records.K], words[at + records.CLIENT] = slot.k, slot.client
    words[at + records.SKIPPED] = sample.skipped
    r = start + p
    d = r + preview
    applied = d + sample.d.size
    to = give(given[start:r], floats, at + records.VALUES)
    to = give(sample.setpoint, floats, to)
    to = give(sample.predicted, floats, to)
    to = give(sample.u, floats, to)
    for i in range(m):
        floats[to + i] = given[applied + i] if sample.has_applied else np.nan
    to = give(given[d:applied], floats, to + m)
    give(given[r:d], floats, to)
    seal(words, at)
    commit(ring)
    slot.offset += length


@kernel
def rerun(
    slot: Slot, words: Indices, floats: Vector, starts: Indices, moves: Matrix, advising: bool
) -> int:
    """Run recorded steps again and put their moves in `moves`. Returns how many were run.

    When advising, the loop is told what the recorded run applied, and Python runs its refits.
    """
    state = loop_at(slot.loop)
    sample = state.sample
    p, m = sample.y.size, sample.u.size
    for i in range(starts.size):
        if advising and (slot.asked or state.refit_due):
            return i
        at = starts[i]
        flags = byte_of(words[at], 7)
        u = take(floats, at + records.VALUES, sample.y) + 2 * p
        r = take(floats, u + 2 * m, sample.d)
        sample.has_applied = flags & records.HAS_APPLIED != 0
        sample.enabled = flags & records.DISABLED == 0
        if sample.has_applied:
            take(floats, u + m, sample.applied)
        elif advising and slot.k >= 0:
            give(slot.u, sample.applied, 0)
            sample.has_applied = True
        sample.rows = (at + length_of(words[at]) - r) // p
        for row in range(sample.rows):
            r = take(floats, r, sample.r[row])
        sample.skipped = words[at + records.SKIPPED]
        step(slot, words[at + records.K], words[at + records.CLIENT], floats[at + records.TIME])
        give(slot.u, moves[i], 0)
        take(floats, u, slot.u)  # what the plant was really told
        slot.lead = MAX_LEAD if flags & records.AHEAD else 0
    return starts.size
