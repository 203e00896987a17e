"""Every loop of the engine: creating and changing them, their refits and their checkpoints.

All of it runs on the engine's one thread, between samples.
"""

import collections
import itertools
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from kernloop.config import LoopConfig
from kernloop.engine import folder as layout
from kernloop.engine import records
from kernloop.engine import ring as rings
from kernloop.engine.desk import make_desk, needs_checkpoint, seat, unseat
from kernloop.engine.errors import UnknownLoopError
from kernloop.engine.journal import Journal
from kernloop.engine.learner import Learners
from kernloop.engine.recovery import recover
from kernloop.engine.served import Served
from kernloop.engine.slot import Slot
from kernloop.loop import Loop
from kernloop_client.codes import STATUS_NAMES
from kernloop_client.wire import check_name

MAX_LOOPS = 4096
# Seconds of steps that a restart may have to redo: over all loops, and the least for each.
RESTART_BUDGET, MIN_BACKLOG = 0.5, 0.01
_MAX_EVENTS = 1000
_NO_ROOM = "the journal is full because the disk is full or stalled"


class Loops:
    def __init__(self, folder: Path, retention: int, call_soon: Callable[..., None]) -> None:
        self._retention, self._call_soon = retention, call_soon
        self._named: dict[str, Served] = {}
        self._deleted: dict[str, Slot] = {}  # kept so that their plants get the safe inputs
        self.at: dict[int, Served] = {}  # by their slots' addresses
        self.on_refit: Callable[[], None] = lambda: None
        self._events: collections.deque[dict[str, Any]] = collections.deque(maxlen=_MAX_EVENTS)
        self._ring, pieces, damaged = rings.claim_ring(folder)
        self.desk = make_desk(self._ring)
        self._recover(folder, pieces, damaged)

    def start_learning(self) -> None:
        self._learners = Learners()
        for served in self._named.values():
            self._call_soon(self.tend, served)

    # What the parent asks for.

    def names(self) -> list[str]:
        return sorted(self._named)

    def put(self, name: str, config: dict[str, Any], model: Any, sample_time: float | None) -> bool:
        if (served := self._named.get(check_name(name))) is not None:
            if model is not None or LoopConfig(**config) != served.loop.config:
                self.command(name, "configure", [config, model, sample_time])
                served.slot.broken |= not self._checkpoint(served, rings.FOR_COMMANDS)
            return False
        if len(self._named) >= MAX_LOOPS:
            raise ValueError(f"a daemon holds at most {MAX_LOOPS} loops")
        served = Served(name, Loop(config, model, sample_time))
        if not self._checkpoint(served, rings.FOR_COMMANDS):
            raise OSError(f"cannot create loop {name!r}: {_NO_ROOM}")
        self._checkpoint(served)  # a second copy, to fall back on
        if (old := self._deleted.pop(name, None)) is not None:
            unseat(self.desk, old)
        self._add(served)
        return True

    def delete(self, name: str) -> None:
        served = self._get(name)
        slot, nothing = served.slot, np.zeros(0, np.int64)
        if not rings.append(
            self._ring, slot.name, next(self._numbers), rings.DELETED, nothing, 1.0
        ):
            raise OSError(f"cannot delete loop {name!r}: {_NO_ROOM}")
        del self._named[name], self.at[slot.address]
        self._forget_refit(served)
        slot.loop, self._deleted[name] = 0, slot
        if len(self._deleted) > MAX_LOOPS:
            unseat(self.desk, self._deleted.pop(next(iter(self._deleted))))
        self._share_out()
        self.on_refit()

    def command(self, name: str, command: str, arguments: list[Any]) -> None:
        served = self._get(name)
        slot = served.slot
        if command == "set_setpoint" and slot.carries_r and _is_leased(slot):
            raise ValueError(f"the steps of loop {name!r} carry r, which sets its setpoint")
        self._run(served, command, arguments)
        self._ask_learner(served)
        self.on_refit()

    def config(self, name: str) -> str:
        return self._get(name).loop.config.model_dump_json()

    def snapshot(self, name: str) -> bytes:
        return self._get(name).loop.snapshot()

    def save(self, name: str) -> bool:
        """Before stopping: leave nothing to redo. False if the ring must be emptied first."""
        served = self._get(name)
        slot = served.slot
        return (slot.offset == slot.checkpoint_size and not slot.broken) or self._checkpoint(served)

    def report(self, name: str) -> bytes:
        served = self._get(name)
        slot = served.slot
        if served.reported[0] != slot.changes:
            report = served.loop.report() | {
                "name": name,
                "config": served.loop.config.model_dump_json(),
                "k": slot.k if slot.k >= 0 else None,
                "last_step": slot.time or None,
                "lease_end": slot.seen + slot.lease_time,
                "setpoint_from_steps": slot.carries_r,
                "missed_samples": slot.missed,
                "refused_steps": slot.refused,
                "recovery": served.recovery,
                "step_time": [slot.histogram.tobytes(), slot.total_time, slot.worst_time],
            }
            served.reported = slot.changes, msgpack.packb(report)
        return served.reported[1]

    def reports(self) -> Generator[None, None, list[bytes]]:
        """Yields after each loop, so that steps are answered in between."""
        reports = []
        for name in self.names():
            try:
                reports.append(self.report(name))
            except Exception:
                self.log("report failed", name, traceback=traceback.format_exc())
            yield
        return reports

    def tick(self, storage_failed: bool) -> tuple[list[dict[str, Any]], bool]:
        """Returns what there is to log, and whether any loop's journal has a hole."""
        self.desk.storage_failed = storage_failed
        self.desk.unix_offset = time.time() - time.monotonic()
        events = [self._events.popleft() for _ in range(len(self._events))]
        broken = [served for served in self._named.values() if served.slot.broken]
        if not storage_failed:
            for served in broken:
                self._call_soon(self.tend, served)
        return events, bool(broken)

    # What the step path asks for.

    def tend(self, served: Served) -> None:
        slot = served.slot
        slot.queued = False
        if slot.loop == 0:
            return
        if slot.alarmed:
            slot.alarmed = False
            self.log("alarm", served.name, status=STATUS_NAMES[slot.status], k=slot.k)
        self._ask_learner(served)
        if slot.broken or needs_checkpoint(self.desk, slot):
            self._checkpoint(served)

    def land(self, served: Served) -> bool:
        """Land the refit that is due. False if it is still running."""
        self._ask_learner(served)
        refit = served.refit
        if refit is not None and not refit.done():
            return False
        try:
            self._run(served, "land", [refit and refit.result()])
        except Exception:
            self.log("refit failed", served.name, traceback=traceback.format_exc())
            self._run(served, "land", [None])
        self._forget_refit(served)
        self._ask_learner(served)
        return True

    def log(self, event: str, loop: str | None, **details: Any) -> None:
        self._events.append({"event": event, "loop": loop, **details})

    def _get(self, name: str) -> Served:
        if name not in self._named:
            raise UnknownLoopError(f"there is no loop named {name!r}")
        return self._named[name]

    def _add(self, served: Served) -> None:
        self._named[served.name] = self.at[served.slot.address] = served
        seat(self.desk, served.slot)
        self._share_out()

    def _share_out(self) -> None:
        count = max(len(self._named), 1)
        self.desk.max_backlog = max(RESTART_BUDGET / count, MIN_BACKLOG)
        self.desk.max_segment = layout.segment_size(layout.share(self._retention, count)) // 8

    def _run(self, served: Served, command: str, arguments: list[Any]) -> None:
        """A command acts even if it cannot be stored: an operator must always be obeyed."""
        slot, words = served.slot, records.record(records.COMMAND, [command, arguments])
        served.run(command, arguments)
        if slot.broken and command == "land":
            return  # of no use without the samples before it
        if rings.append(
            self._ring, slot.name, slot.segment, slot.offset, words, rings.FOR_COMMANDS
        ):
            slot.offset += words.size
        else:
            slot.broken = True

    def _checkpoint(self, served: Served, fill: float = rings.FOR_CHECKPOINTS) -> bool:
        if rings.fullness(self._ring) >= fill:
            return False
        slot, number, words = served.slot, next(self._numbers), served.checkpoint()
        if not rings.append(self._ring, slot.name, number, 0, words, rings.FOR_COMMANDS):
            return False
        slot.segment, slot.offset, slot.checkpoint_size = number, words.size, words.size
        slot.backlog, slot.broken = 0.0, False
        return True

    def _ask_learner(self, served: Served) -> None:
        served.slot.asked = False
        try:
            job = served.loop.take_refit()
        except Exception:  # it lands as a failure when it is due
            self.log("refit failed", served.name, traceback=traceback.format_exc())
            return
        if job is not None:
            self._forget_refit(served)
            served.refit = self._learners.submit(job)
            served.refit.add_done_callback(lambda _: self._call_soon(self._refit_done, served))

    def _refit_done(self, served: Served) -> None:
        served.slot.overdue = False  # so that the next step stops to land it
        self.on_refit()

    def _forget_refit(self, served: Served) -> None:
        if served.refit is not None:
            served.refit.cancel()
        served.refit, served.slot.overdue = None, False

    def _recover(self, folder: Path, pieces: list[rings.Piece], ring_damaged: bool) -> None:
        lost = f"{folder / rings.FILE_NAME} was torn or corrupt; fell back to the last good "
        lost += "checkpoint and the records after it, so the last second may be lost"
        if ring_damaged:
            self.log("journal damaged", None, reason=lost)
        waiting = collections.defaultdict(list)
        for piece in pieces:
            waiting[piece.loop].append(piece)
        journals = [
            Journal(folder, n, waiting[n]) for n in {*layout.stored_loops(folder), *waiting}
        ]
        used = [piece.segment for piece in pieces] + [n for j in journals for n in j.numbers]
        self._numbers: Iterator[int] = itertools.count(max(used, default=0) + 1)
        for journal in (journal for journal in journals if journal.numbers):
            try:
                served = recover(journal)
            except ValueError as error:
                self.log("loop lost: no good checkpoint", journal.name, reason=str(error))
                continue
            if served.recovery:
                self.log("journal damaged", served.name, reason=served.recovery)
                self._checkpoint(served)
            elif ring_damaged:
                served.recovery = lost
            if served.recovery or served.slot.broken:
                self._checkpoint(served)  # after damage a second, to fall back on
            self._add(served)


def _is_leased(slot: Slot) -> bool:
    return time.monotonic() - slot.seen <= slot.lease_time
