"""Every loop of the engine, and what its parent may ask. All of it runs between samples."""

import gc
import time
import traceback
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.reconfiguration import same_signals
from kernloop.engine.errors import UnknownLoopError
from kernloop.engine.learning.changes import Changes, Creation, Waiting, WarmStart
from kernloop.engine.learning.learner import Learner
from kernloop.engine.learning.refits import Refits
from kernloop.engine.serving.served import Served
from kernloop.engine.serving.slot import Slot
from kernloop.engine.serving.tasks import Tasks
from kernloop.engine.serving.workspace import (
    add_slot,
    find_broken,
    make_workspace,
    needs_checkpoint,
    remove_slot,
)
from kernloop.engine.storage.appending import FOR_COMMANDS
from kernloop.engine.storage.folder import segment_size, share
from kernloop.engine.storage.recorder import Recorder
from kernloop.loop import Loop
from kernloop_client.codes import STATUS_NAMES
from kernloop_client.wire import check_name

MAX_LOOPS = 8192
# Seconds of steps that a restart may have to redo: over all loops, and the least for each.
RESTART_BUDGET, MIN_BACKLOG = 0.5, 0.01
# By the number of loops: how many times a checkpoint's space its records may take before the next.
# More keeps more history in the same space, but leaves a restart more steps to redo.
SPACING = {300: 5.0, 1000: 1.5}
_NO_ROOM = "the journal is full because the disk is full or stalled"


class Loops:
    def __init__(self, folder: Path, retention: int, tasks: Tasks, learner: Learner) -> None:
        self._retention, self._tasks, self._learner = retention, tasks, learner
        self._named: dict[str, Served] = {}
        self._deleted: dict[str, Slot] = {}  # kept so that their plants get the safe inputs
        self.at: dict[int, Served] = {}  # by their slots' addresses
        self._recorder = Recorder(folder)
        self.work = make_workspace(self._recorder.ring)
        for served in self._recorder.recover(tasks.log):
            self._add(served)
        self.refits = Refits(tasks, self._recorder, learner)
        self._changes = Changes(self._recorder, learner, lambda: tasks.soon(self.refits.on_change))

    def names(self) -> list[str]:
        return sorted(self._named)

    def put(
        self, name: str, config: dict[str, Any], model: Any, sample_time: float | None, force: bool
    ) -> Waiting[bool]:
        loop = None
        if check_name(name) not in self._named and model is not None:
            loop = Loop.restore(
                (yield from self._changes.ask(Creation(config, model, sample_time)))
            )
        if (served := self._named.get(name)) is not None:
            before, after = served.loop.config, LoopConfig(**config)
            if served.is_driven and not (force or same_signals(before, after)):
                raise ValueError(
                    f"a plant is driving loop {name!r}, and its steps would no longer fit: "
                    "disconnect it before you add, remove or reorder signals"
                )
            if model is not None or after != before:
                yield from self._changes.make(served, "configure", [config, model, sample_time])
                served.slot.broken |= not self._recorder.checkpoint(served, FOR_COMMANDS)
                self._changed(served)
            return False
        if len(self._named) >= MAX_LOOPS:
            raise ValueError(f"a daemon holds at most {MAX_LOOPS} loops")
        served = Served(name, loop or Loop(config))
        if not self._recorder.checkpoint(served, FOR_COMMANDS):
            raise OSError(f"cannot create loop {name!r}: {_NO_ROOM}")
        self._recorder.checkpoint(served)  # a second copy, to fall back on
        if (old := self._deleted.pop(name, None)) is not None:
            remove_slot(self.work, old)
        self._add(served)
        return True

    def delete(self, name: str) -> None:
        served = self._get(name)
        if not self._recorder.delete(served):
            raise OSError(f"cannot delete loop {name!r}: {_NO_ROOM}")
        del self._named[name], self.at[served.slot.address]
        served.slot.loop, self._deleted[name] = 0, served.slot
        if len(self._deleted) > MAX_LOOPS:
            remove_slot(self.work, self._deleted.pop(next(iter(self._deleted))))
        self._share_out()
        self.refits.cancel(served)
        self.refits.on_change()

    def command(self, name: str, command: str, arguments: list[Any], force: bool) -> Waiting[None]:
        served = self._get(name)
        sets_setpoint = command in ("set_setpoint", "set_program") and arguments[0] is not None
        if sets_setpoint and served.slot.carries_r and served.is_driven and not force:
            raise ValueError(f"the steps of loop {name!r} carry r, which sets its setpoint")
        yield from self._changes.make(served, command, arguments)
        self._changed(served)

    def warm_start(self, name: str, record: bytes) -> Waiting[None]:
        served = self._get(name)
        refit = yield from self._changes.ask(WarmStart(served.loop.snapshot(), record))
        yield from self._changes.make(served, "land", [refit])
        self._recorder.note(served, "model", "adopted", "a model from a warm start is in use")
        self._changed(served)

    def config(self, name: str) -> str:
        return self._get(name).loop.config.model_dump_json()

    def program(self, name: str) -> list[dict[str, Any]] | None:
        segments = self._get(name).loop.program
        return [segment.model_dump() for segment in segments] if segments else None

    def snapshot(self, name: str) -> bytes:
        return self._get(name).loop.snapshot()

    def save(self, name: str) -> bool:
        """Before stopping: leave nothing to redo. False if the ring must be emptied first."""
        served = self._get(name)
        is_saved = served.slot.offset == served.slot.checkpoint_size and not served.slot.broken
        return is_saved or self._recorder.checkpoint(served)

    def report(self, name: str) -> bytes:
        served = self._get(name)
        slot = served.slot
        if served.reported[0] != slot.changes:
            report = {
                **served.loop.report(),
                "name": name,
                "config": served.loop.config.model_dump_json(),
                "k": slot.k if slot.k >= 0 else None,
                "last_step": slot.time or None,
                "lease_end": slot.seen + slot.lease_time,
                "setpoint_from_steps": slot.carries_r,
                "refused_steps": slot.refused,
                "last_refusal": served.last_refusal,
                "recovery": served.recovery,
                "step_time": [slot.histogram.tobytes(), slot.total_time, slot.worst_time],
            }
            served.reported = slot.changes, msgpack.packb(report)
        return served.reported[1]

    def reports(self) -> Waiting[list[bytes]]:
        """Yields after each loop, so that steps are answered in between."""
        reports = []
        for name in self.names():
            try:
                reports.append(self.report(name))
            except Exception:
                self._tasks.log("report failed", name, traceback=traceback.format_exc())
            yield None
        return reports

    def tick(self, storage_failed: bool) -> tuple[list[dict[str, Any]], bool, str | None]:
        """Returns what there is to log, whether a journal has a hole, and the learner's trouble."""
        # A full collection takes 0.16 ms a loop, so each object is looked at once. Whatever
        # outlives a tick must therefore be in no reference cycle.
        gc.collect()
        gc.freeze()
        self.work.storage_failed = storage_failed
        self.work.unix_offset = time.time() - time.monotonic()
        found = np.empty_like(self.work.slots)
        broken = found[: find_broken(self.work, found)].tolist()
        for address in [] if storage_failed else broken:
            self.queue(address)
        events = self._tasks.events
        return [events.popleft() for _ in range(len(events))], bool(broken), self._learner.trouble()

    def queue(self, address: int) -> None:
        """Have the loop in this slot seen to."""
        if not (served := self.at[address]).slot.queued:
            served.slot.queued = True
            self._tasks.heavy.append((self._follow_up, (served,)))

    def _follow_up(self, served: Served) -> None:
        slot = served.slot
        slot.queued = False
        if slot.loop == 0:
            return
        if slot.alarm:
            status, report = STATUS_NAMES[slot.alarm], served.loop.report()
            reason = report["reason"] if status in (report["status"], report["alarm"]) else None
            self._tasks.log("alarm", served.name, status=status, k=slot.k, reason=reason)
            if reason:
                self._recorder.note(served, "reason", status, reason)
            slot.alarm = 0
        if slot.asked:
            self.refits.start(served)
        elif self.refits.land_early(served):
            return  # enough for one task: its next step will ask again
        elif slot.broken or needs_checkpoint(self.work, slot):
            self._recorder.checkpoint(served)

    def _get(self, name: str) -> Served:
        if name not in self._named:
            raise UnknownLoopError(f"there is no loop named {name!r}")
        return self._named[name]

    def _add(self, served: Served) -> None:
        self._named[served.name] = self.at[served.slot.address] = served
        add_slot(self.work, served.slot)
        self._share_out()
        served.slot.asked = True  # a restored loop may have a job pending
        self.queue(served.slot.address)

    def _changed(self, served: Served) -> None:
        self.refits.start(served)
        if needs_checkpoint(self.work, served.slot):
            self.queue(served.slot.address)
        self.refits.on_change()

    def _share_out(self) -> None:
        count = max(len(self._named), 1)
        self.work.max_backlog = max(RESTART_BUDGET / count, MIN_BACKLOG)
        self.work.spacing = np.interp(count, list(SPACING), list(SPACING.values()))
        self.work.max_segment = segment_size(share(self._retention, count)) // 8
