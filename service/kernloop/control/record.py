"""What the loop remembers of its signals: one row for each tick, in scaled units.

A tick is the model's time step: `stride` samples, averaged. It is one sample unless the plant's
dead time and small lags span very many. Row k holds y(k), d(k) and the u(k) that answered them.
"""

from enum import IntEnum

import numpy as np

from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import copy
from kernloop.runtime.state import Bytes, Indices, Masks, Matrix, State, Vector

MAX_SETTLING_TICKS = 256
LONGEST_STATED = 4096  # ticks: a longer stated settling time starts with ticks of several samples
ROWS = 2000  # more would hold slower rhythms and older tests, and make each refit slower
BLOCKS = 8  # it forgets one at a time,
RECENT_BLOCKS = 4  # and never one of the newest so many


class Quality(IntEnum):
    UNSEEN = 0  # the sample was missed or bad: y repeats the last reading
    SEEN = 1  # good enough to control with, but not to be learned from
    GOOD = 2
    EXCITED = 3  # good, and something outside the feedback has just stirred the plant


class Record(State):
    signals: Matrix  # (rows, outputs + inputs + disturbances)
    quality: Bytes  # (rows,)
    fresh: Masks  # (rows,) bit i is set where output i has a new reading
    setpoints: Matrix  # (rows, outputs) what the law was aiming for; NaN where it did not drive
    outputs: int
    inputs: int
    stride: int
    memory: int  # rows that always stand before the newest: the longest lag a model may have
    capacity: int  # rows past this are where the planner writes its future inputs
    k: int  # the newest row
    sums: Vector  # of each signal over the tick so far,
    counts: Indices  # and how many values are in each
    samples: int = 0
    readings: int = 0
    worst: int = Quality.GOOD
    started: bool = False


def stride_for(settling_samples: float) -> int:
    return max(1, int(np.ceil(settling_samples / LONGEST_STATED)))


def make_record(
    sizes: tuple[int, int, int], stride: int, lag: int = 0, future: int = 0, rows: int = ROWS
) -> Record:
    """An empty record for (outputs, inputs, disturbances), with room for that lag and horizon."""
    memory = max(lag + 4, MAX_SETTLING_TICKS)
    capacity = memory + max(rows, BLOCKS)
    return Record(
        signals=np.zeros((capacity + future + 1, sum(sizes))),
        quality=np.zeros(capacity, np.uint8),
        fresh=np.zeros(capacity, np.uint16),
        setpoints=np.full((capacity, sizes[0]), np.nan),
        outputs=sizes[0],
        inputs=sizes[1],
        stride=stride,
        memory=memory,
        capacity=capacity,
        k=memory,
        sums=np.zeros(sum(sizes)),
        counts=np.zeros(sum(sizes), int),
    )


def fresh_table(fresh: Masks, outputs: int) -> np.ndarray:
    """(rows, outputs): 1 where there is a new reading."""
    return fresh[..., None] >> np.arange(outputs) & 1


def carry_over(old: Record, new: Record) -> None:
    """Fill an empty record from an old one. Its stride must be a multiple of the old stride."""
    if not old.started:
        return
    merged, p = new.stride // old.stride, old.outputs
    rows = min((old.k + 1) // merged, new.capacity - new.memory - 1)
    ends = old.k - merged * np.arange(rows)[::-1, None]
    before, after = ends - np.arange(merged), np.minimum(ends + np.arange(merged), old.k)
    signals = old.signals[before].mean(axis=1)
    signals[:, p : p + old.inputs] = old.signals[after, p : p + old.inputs].mean(axis=1)
    share = fresh_table(old.fresh[before], p) + 1e-9
    signals[:, :p] = (share * old.signals[before, :p]).sum(axis=1) / share.sum(axis=1)
    best = old.quality[before].max(axis=1)
    quality = np.where((old.quality[before] == Quality.SEEN).any(axis=1), Quality.SEEN, best)
    first = int(np.argmax(quality > Quality.UNSEEN))
    new.k, new.started = new.memory + rows - first - 1, True
    kept = slice(new.memory, new.k + 1)
    new.signals[: new.memory], new.signals[kept] = signals[first], signals[first:]
    new.signals[: new.memory, p:] = old.signals[max(before[first, -1] - 1, 0), p:]
    new.quality[kept] = quality[first:]
    new.fresh[kept] = np.bitwise_or.reduce(old.fresh[before], axis=1)[first:]
    if merged == 1:
        new.setpoints[kept] = old.setpoints[ends[first:, 0]]
        new.sums[:], new.counts[:] = old.sums, old.counts
        new.samples, new.readings, new.worst = old.samples, old.readings, old.worst


@kernel
def best_quality(record: Record, first: int, stop: int) -> int:
    best = Quality.UNSEEN.value
    for row in range(max(first, 0), stop):
        best = max(best, record.quality[row])
    return best


@kernel
def make_room(record: Record, rows: int) -> None:
    """Unless that many more rows fit, forget the oldest calm block, or else the oldest.

    So a long calm does not push out the rows that showed the plant.
    """
    if record.k + rows < record.capacity:
        return
    size, start = (record.capacity - record.memory) // BLOCKS, 0
    for block in range(BLOCKS - RECENT_BLOCKS, -1, -1):
        first = record.memory + block * size
        if best_quality(record, first - size // 2, first + size + size // 8) < Quality.EXCITED:
            start = first
    record.k -= size
    for row in range(start, record.k + 1):
        record.quality[row] = record.quality[row + size]
        record.fresh[row] = record.fresh[row + size]
        copy(record.signals[row + size], record.signals[row])
        copy(record.setpoints[row + size], record.setpoints[row])
    record.quality[start] = Quality.SEEN.value  # the splice is not dynamics


@kernel
def mark_excited(record: Record, rows: int) -> None:
    for row in range(max(record.k + 1 - rows, 0), record.k + 1):
        if record.quality[row] == Quality.GOOD:
            record.quality[row] = Quality.EXCITED.value


@kernel
def add_sample(record: Record, now: Vector, fresh: Indices, quality: int) -> bool:
    """`now` holds this sample's y and d, and the u that led to them. True if a tick ended."""
    signals, p = record.signals, record.outputs
    if not record.started:
        if quality == Quality.UNSEEN:
            return False
        for row in range(record.k + 1):
            for column in range(now.size):
                signals[row, column] = now[column]
        record.quality[record.k], record.fresh[record.k] = quality, (1 << p) - 1
        record.started = True
        return True
    record.samples += 1
    record.readings += quality != Quality.UNSEEN
    record.worst = min(record.worst, quality) if quality != Quality.UNSEEN else record.worst
    for column in range(now.size):
        if column >= p or (fresh[column] and quality != Quality.UNSEEN):
            record.sums[column] += now[column]
            record.counts[column] += 1
    if record.samples < record.stride:
        return False
    make_room(record, 1)
    k = record.k = record.k + 1
    record.quality[k] = record.worst if record.readings else Quality.UNSEEN.value
    record.fresh[k] = 0
    record.setpoints[k].fill(np.nan)
    for column in range(now.size):
        count = record.counts[column]
        signals[k, column] = record.sums[column] / count if count else now[column]
        if column < p:
            record.fresh[k] |= (count > 0) << column
        elif column < p + record.inputs:
            signals[k - 1, column] = signals[k, column]
        record.sums[column], record.counts[column] = 0.0, 0
    record.samples, record.readings, record.worst = 0, 0, Quality.GOOD.value
    return True
