"""What the step path shares: the request and the reply, the table of loops, and their upkeep."""

import math
import time

import numpy as np

from kernloop.config import MAX_CHANNELS
from kernloop.engine.serving.latency import BUCKETS, PER_DECADE, SHORTEST
from kernloop.engine.serving.slot import (
    NEVER,
    Slot,
    can_land,
    slot_at,
)
from kernloop.engine.serving.version_1 import old_statuses
from kernloop.engine.storage.appending import Appender
from kernloop.engine.storage.records import checksum
from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Indices, State, Vector
from kernloop_client.wire import (
    MAX_BATCH,
    MAX_MESSAGE,
)

TASK_TIME = 1e-3  # seconds that a heavy task may take
_REPLY_WORDS = 8 + 2 * MAX_CHANNELS + 16  # room for the longest move or refusal
LONGEST_BACKLOG = 0.5  # seconds of one loop's steps that call for a checkpoint whatever its size
GOLDEN_RATIO = 1.618034  # the fractions of its multiples spread evenly


class Workspace(State):
    ring: Appender
    keys: Indices  # sorted hashes of the loops' names
    slots: Indices  # and their slots' addresses
    request: Indices
    request_floats: Vector
    reply: Indices
    reply_floats: Vector
    size: int = 0  # words in the request
    cursor: int = 0  # the frame in hand
    written: int = 0  # words in the reply
    slot: int = 0  # the frame's slot, if it has one
    started: float = 0.0
    stepped: Indices  # the slots that this request stepped
    count: int = 0
    expected: float = NEVER  # when the next paced request should come,
    expected_slot: int = 0  # for which loop,
    expected_since: float = NEVER  # and when that loop was last answered
    unix_offset: float
    old_statuses: Indices  # by status: what a client of version 1 is told
    storage_failed: bool = False
    max_backlog: float = 0.0  # a loop beyond either of these needs a checkpoint
    max_segment: int = 0
    spacing: float = 0.0  # the records that a backlog waits for, in sizes of the checkpoint


def make_workspace(ring: Appender) -> Workspace:
    request = np.zeros(MAX_MESSAGE // 8, np.int64)
    reply = np.zeros(MAX_BATCH * _REPLY_WORDS, np.int64)
    return Workspace(
        ring=ring,
        keys=np.zeros(0, np.int64),
        slots=np.zeros(0, np.int64),
        request=request,
        request_floats=request.view(np.float64),
        reply=reply,
        reply_floats=reply.view(np.float64),
        stepped=np.zeros(MAX_BATCH, np.int64),
        unix_offset=time.time() - time.monotonic(),
        old_statuses=old_statuses(),
    )


def add_slot(work: Workspace, slot: Slot) -> None:
    key = checksum(slot.name, 0, slot.name.size, 0)
    place = work.keys.searchsorted(key)
    work.keys = np.insert(work.keys, place, key)
    work.slots = np.insert(work.slots, place, slot.address)


def remove_slot(work: Workspace, slot: Slot) -> None:
    others = work.slots != slot.address
    work.keys, work.slots = work.keys[others], work.slots[others]


@kernel
def find_slot(work: Workspace, name: Indices) -> int:
    key = checksum(name, 0, name.size, 0)
    low, high = 0, work.keys.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if work.keys[middle] < key else (low, middle)
    while low < work.keys.size and work.keys[low] == key:
        known = slot_at(work.slots[low]).name
        same = known.size == name.size
        for i in range(name.size):
            same = same and known[i] == name[i]
        if same:
            return work.slots[low]
        low += 1
    return 0


@kernel
def account(work: Workspace, now: float) -> int:
    """After the reply: count its time. Returns how many slots, first in `stepped`, need Python."""
    taken, flagged = now - work.started, 0
    if work.expected_since >= work.started:
        work.expected_since = now
    bucket = min(math.ceil(PER_DECADE * math.log10(max(taken / SHORTEST, 1.0))), BUCKETS - 1)
    for i in range(work.count):
        slot = slot_at(work.stepped[i])
        slot.histogram[bucket] += 1
        slot.total_time += taken
        slot.worst_time = max(slot.worst_time, taken)
        slot.backlog += taken / work.count
        has_news = slot.asked or slot.alarm or (slot.lead <= 0 and can_land(slot))
        if not slot.queued and (has_news or needs_checkpoint(work, slot)):
            work.stepped[flagged] = work.stepped[i]
            flagged += 1
    work.count = 0
    return flagged


@kernel
def needs_checkpoint(work: Workspace, slot: Slot) -> bool:
    # Loops that step together would otherwise all be due together, and all far behind at a restart.
    share = 1.0 - 0.5 * (slot.segment * GOLDEN_RATIO % 1.0)
    recorded = slot.offset - slot.checkpoint_size
    is_worth_its_space = recorded > share * work.spacing * slot.checkpoint_size
    allowed = work.max_backlog if is_worth_its_space else LONGEST_BACKLOG
    return slot.backlog > share * allowed or recorded > work.max_segment


@kernel
def find_broken(work: Workspace, found: Indices) -> int:
    count = 0
    for address in work.slots:
        if slot_at(address).broken and slot_at(address).loop != 0:
            found[count] = address
            count += 1
    return count


@kernel
def expect(work: Workspace, now: float, interval: float) -> None:
    """Keep track of the paced plant that will ask next."""
    if interval > TASK_TIME / 2 and (
        work.slot == work.expected_slot or not now - TASK_TIME < work.expected < now + interval
    ):
        work.expected_slot, work.expected, work.expected_since = work.slot, now + interval, now


def is_idle(work: Workspace, now: float) -> bool:
    """Whether a heavy task would end before a paced plant asks, or has the best chance to."""
    return abs(work.expected - now) > TASK_TIME or now - work.expected_since < TASK_TIME / 4
