"""Compile or load every kernel of the daemon now, so that no step or restart waits for one."""

import numpy as np

from kernloop import loop
from kernloop.compiled import entry_point
from kernloop.engine import records
from kernloop.engine.answer import serve
from kernloop.engine.desk import account, find_broken, make_desk, needs_checkpoint, seat
from kernloop.engine.ring import Ring, append, pending
from kernloop.engine.slot import make_slot, rerun


def warm_up() -> None:
    loop.warm_up()
    words = np.zeros(64, np.int64)
    ring = Ring(header=words.copy(), words=words, floats=words.view(np.float64), reserved=0)
    desk, slot, record = make_desk(ring), make_slot("any"), records.record(records.COMMAND, None)
    seat(desk, slot)
    needs_checkpoint(desk, slot)
    find_broken(desk, words.copy())
    append(ring, slot.name, 0, 0, record)
    pending(ring)
    records.Segment(bytearray(record.data))
    entry_point(serve, desk, 0, 0.0)
    entry_point(account, desk, 0.0)
    entry_point(rerun, slot, words, ring.floats, words, np.zeros((0, 0)), False)
