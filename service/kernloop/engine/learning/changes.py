"""Changes that build a design. Their cost depends on the model, so a worker tries them first.

A quick change is then made between two samples, like any other. For a slow one the worker's result
replaces the loop. If the plant has stepped meanwhile, the loop pauses while the worker does it
again. So a heavy change delays no loop but its own, and replay gives the same moves.
"""

import pickle
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from kernloop.engine.errors import UnknownLoopError
from kernloop.engine.learning.learner import Learner, Rank
from kernloop.engine.learning.worker import Outcome
from kernloop.engine.serving.served import Served, changed
from kernloop.engine.storage.recorder import Recorder
from kernloop.loop import Loop
from kernloop.runtime.packing import pack

Result = TypeVar("Result")
Waiting = Generator[Future[Outcome] | None, None, Result]  # a call yields what it waits for

QUICK = 0.03  # seconds for which one change may hold up every loop, to spare its own a pause
LIGHT = 256 << 10  # bytes: a design this small is built quickly, so it needs no trial
# Bytes of a design for a model file. Its matrices also set the cost of each step: a few ms at most.
MAX_DESIGN = 8 << 20


def _check_size(loop: Loop) -> None:
    if (size := len(pack(loop.state.design))) > MAX_DESIGN:
        raise ValueError(
            f"this model's controller would take {size >> 20} MiB, and its steps would hold up "
            f"other loops. The limit is {MAX_DESIGN >> 20} MiB: identify the model with shorter "
            "lags, or at a longer sample time"
        )


class Creation(NamedTuple):
    config: dict[str, Any]
    model: Any
    sample_time: float | None

    def run(self) -> bytes:
        _check_size(loop := Loop(*self))
        return loop.snapshot()


class Trial(NamedTuple):
    snapshot: bytes
    command: str
    arguments: list[Any]

    def run(self) -> bytes | None:
        """The changed loop, or None if the change is quick."""
        loop, seconds = self._timed()
        if _carries_model(self.command, self.arguments):
            _check_size(loop)
        if QUICK <= seconds < 3 * QUICK:  # a new worker is slow while it copies the pages it shares
            loop, seconds = self._timed()
        return None if seconds < QUICK else loop.snapshot()

    def _timed(self) -> tuple[Loop, float]:
        loop, began = Loop.restore(self.snapshot), time.process_time()
        return changed(loop, self.command, self.arguments), time.process_time() - began


class WarmStart(NamedTuple):
    snapshot: bytes
    record: bytes  # u, y and d, pickled

    def run(self) -> Any:
        return Loop.restore(self.snapshot).warm_start_job(*pickle.loads(self.record)).run()


def _carries_model(command: str, arguments: list[Any]) -> bool:
    return command == "load_model" or (command == "configure" and arguments[1] is not None)


def _may_be_heavy(loop: Loop, command: str, arguments: list[Any]) -> bool:
    if _carries_model(command, arguments) or command == "rollback":
        return True
    return command in ("configure", "land") and len(pack([loop.state.design, arguments])) > LIGHT


class Changes:
    def __init__(self, recorder: Recorder, learner: Learner, resumed: Callable[[], None]) -> None:
        self._recorder, self._learner, self._resumed = recorder, learner, resumed
        self._pausing: Future[Outcome] | None = None  # the job for which a loop is paused

    def ask(self, job: Creation | Trial | WarmStart) -> Waiting[Any]:
        if trouble := self._learner.trouble():
            raise OSError(trouble)
        running = self._learner.submit(pickle.dumps(job), rank=Rank.COMMAND)
        yield running
        return _result(running.result())

    def make(self, served: Served, command: str, arguments: list[Any]) -> Waiting[None]:
        """Raises ValueError, with nothing changed, if the loop refuses."""
        after = None
        if _may_be_heavy(served.loop, command, arguments):
            before = served.loop.snapshot()
            after = yield from self.ask(Trial(before, command, arguments))
            while after and served.loop.snapshot() != before:
                while self._pausing:
                    yield self._pausing
                before = served.loop.snapshot()
                after = yield from self._in_a_pause(served, Trial(before, command, arguments))
        if served.slot.loop == 0:
            raise UnknownLoopError(f"loop {served.name!r} was deleted meanwhile")
        self._recorder.run(served, command, arguments, Loop.restore(after) if after else None)

    def _in_a_pause(self, served: Served, trial: Trial) -> Waiting[bytes | None]:
        self._pausing = running = self._learner.submit_reserved(pickle.dumps(trial))
        served.slot.paused = True
        yield running
        self._pausing, served.slot.paused = None, False
        self._resumed()
        return _result(running.result())


def _result(outcome: Outcome) -> Any:
    if outcome.result is None:
        raise ValueError(outcome.refusal) if outcome.refusal else RuntimeError(outcome.traceback)
    return pickle.loads(outcome.result)
