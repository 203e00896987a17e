"""A loop with its slot, and the changes that the journal records. Recovery repeats them here."""

import time
from concurrent.futures import Future
from typing import Any, Self

import numpy as np

from kernloop.engine.serving.slot import attach, make_slot, rerun
from kernloop.engine.storage import records
from kernloop.engine.storage.records import Segment
from kernloop.loop import Loop
from kernloop.runtime.state import Indices, Matrix

SETPOINT_COMMANDS = ("set_setpoint", "set_program", "pause_program", "resume_program")
_KEPT = ("k", "u", "mode", "status", "time", "carries_r", "client", "lead")


def changed(loop: Loop, command: str, arguments: list[Any]) -> Loop:
    """The loop after a command. It may be another object."""
    if command != "configure":
        getattr(loop, command)(*arguments)
        return loop
    config, model, sample_time = arguments
    loop = loop if model is None else Loop.restore(loop.snapshot())
    loop.reconfigure(config)
    if model is not None:  # on a copy, so that both apply or neither does
        loop.load_model(model, sample_time)
    return loop


class Served:
    def __init__(self, name: str, loop: Loop) -> None:
        self.name, self.loop, self.slot = name, loop, make_slot(name)
        self.running: Future[Any] | None = None  # its job, with the learner
        self.refit: Any = None  # the result, until it lands
        self.refit_time = 0.0  # the CPU seconds that the last one took
        self.recovery: str | None = None  # what was lost when the daemon started
        self.last_refusal: dict[str, Any] | None = None  # of a step: its reason and unix time
        self.reported = -1, b""  # slot.changes at the last report, and that report
        self.attach()

    @classmethod
    def restore(cls, name: str, checkpoint: dict[str, Any]) -> Self:
        served = cls(name, Loop.restore(checkpoint["loop"]))
        for key in _KEPT:
            setattr(served.slot, key, checkpoint["slot"][key])
        return served

    @property
    def is_driven(self) -> bool:
        """Whether a plant holds its lease."""
        return time.monotonic() - self.slot.seen <= self.slot.lease_time

    def checkpoint(self) -> Indices:
        content = {
            "format": records.FORMAT,
            "follows": -1 if self.slot.broken else self.slot.segment,  # with no record missing
            "config": self.loop.config.model_dump_json(),
            "slot": {key: getattr(self.slot, key) for key in _KEPT},
            "loop": self.loop.snapshot(),
        }
        return records.record(records.CHECKPOINT, content)

    def attach(self) -> None:
        attach(self.slot, self.loop.state, self.loop.config)

    def run(self, command: str, arguments: list[Any]) -> None:
        """Raises ValueError, with nothing changed, if the loop refuses."""
        if command == records.NOTE:
            return
        try:
            self.loop = changed(self.loop, command, arguments)
        finally:
            self.attach()

    def become(self, loop: Loop) -> None:
        self.loop = loop
        self.attach()

    def rerun(self, segment: Segment, starts: Indices, advising: bool = False) -> Matrix:
        """Run recorded steps again, and return their moves."""
        moves, done = np.empty((starts.size, self.slot.u.size)), 0
        words, floats = segment.words, segment.floats
        while True:
            done += rerun(self.slot, words, floats, starts[done:], moves[done:], advising)
            if done == starts.size:
                return moves
            self._refit_in_place()

    def _refit_in_place(self) -> None:
        self.slot.asked = False
        if (job := self.loop.take_refit()) is not None:
            self.refit = job.run()
        if self.loop.refit_due:
            self.run("land", [self.refit])
            self.refit = None
