"""The engine as its parent sees it. Every call blocks, and any thread may make one.

Importing this loads no numba, so that the engine starts while its parent is still importing.
"""

import contextlib
import json
import math
import os
import pickle
import threading
import time
from concurrent.futures import wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgpack
import structlog

from kernloop.engine.calls import STOPPED, Caller
from kernloop.engine.children import Child
from kernloop.engine.errors import EngineDownError, UnknownLoopError
from kernloop.engine.event import Event
from kernloop.engine.keys import is_local
from kernloop.engine.serving import latency
from kernloop.engine.serving.latency import STEP_TIME_BOUNDS
from kernloop.engine.storage.folder import DEFAULT_RETENTION, lock
from kernloop.engine.storage.writer import Writer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kernloop.config import LoopConfig
    from kernloop.engine.storage.history import History
    from kernloop.loop import Loop
    from kernloop.models.model import Model

__all__ = ["DEFAULT_RETENTION", "STEP_TIME_BOUNDS", "Engine", "EngineDownError", "UnknownLoopError"]

MIN_RETENTION = 1 << 20
_TICK = 0.25  # seconds
_SYNC_WAIT = 2.0  # seconds that a change waits for the disk; the ring holds it meanwhile
_HUNG, _ANSWER_WAIT = 3.0, 30.0  # seconds of the engine's silence: until it is reported, and killed

log = structlog.get_logger()


class Engine:
    """Starts the engine process and returns at once. Call `wait_ready` before anything else."""

    def __init__(
        self,
        data: Path,
        address: str,
        keys: Path | None = None,
        retention: int = DEFAULT_RETENTION,
    ) -> None:
        if retention < MIN_RETENTION:
            raise ValueError(f"retention must be at least {MIN_RETENTION >> 20} MiB")
        self.data, self.address = Path(data), address.replace("//localhost:", "//127.0.0.1:")
        if keys is None and not is_local(self.address):
            raise ValueError(
                f"the step address {address} is not tcp:// on loopback, so it needs CURVE keys: "
                "run `kernloop keys DIR`, then serve with --keys DIR"
            )
        self._retention, self._lock = retention, lock(self.data)
        self._child = Child("kernloop.engine", self._lock)
        self._child.channel.send((self.data, self.address, keys and Path(keys), retention))
        self._closed, self._ticked = threading.Event(), math.inf
        self._learner_trouble: str | None = None
        self._writer: Writer | None = None
        self._behind = False  # some loop's journal has a hole
        self._logged_alarm: str | None = None

    @property
    def pid(self) -> int:
        return self._child.process.pid

    @property
    def trouble(self) -> str | None:
        """Why the daemon is not healthy, if it is not. This never waits."""
        if self._child.process.poll() is not None:
            return STOPPED
        if time.monotonic() - self._ticked > _HUNG:
            return f"the engine has not answered for over {_HUNG:g} s"
        return self._learner_trouble

    @property
    def storage_alarm(self) -> str | None:
        behind = f"the disk under {self.data} has fallen behind, and samples are not being recorded"
        return (self._writer and self._writer.alarm) or (behind if self._behind else None)

    def wait_ready(self) -> Self:
        """Until steps are answered. Raises ValueError or OSError if the engine cannot start."""
        if not self._news_of_start():
            log.info("compiling: this happens once, and takes up to a minute")
        self.address = self._news_of_start()
        self._caller = Caller(self._child.channel)
        self._writer = Writer(self.data, self._retention)
        self._tick()
        threading.Thread(target=self._watch, name="watch", daemon=True).start()
        return self

    def wait(self) -> int:
        """Until the engine process ends. Returns its exit code."""
        return self._child.process.wait()

    def close(self) -> None:
        """Checkpoint every loop, write everything out and stop. It does no harm twice."""
        if self._closed.is_set():
            return
        self._closed.set()
        if self._writer is not None:
            with contextlib.suppress(OSError, LookupError, RuntimeError):
                for name in self.names():
                    while not self._call("save", name) and not self._writer.alarm:
                        self._writer.sync(None, _SYNC_WAIT)
                self._tick()
        self._child.stop()
        if self._writer is not None:
            self._writer.close()
        os.close(self._lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def put(
        self,
        name: str,
        config: "LoopConfig",
        model: "Model | None" = None,
        model_sample_time: float | None = None,
        force: bool = False,
    ) -> bool:
        """Create the loop or change it, whole or not at all. True if it is new.

        `force` makes a change even if it does not fit the plant that is connected.
        """
        return bool(self._change("put", name, config.model_dump(), model, model_sample_time, force))

    def delete(self, name: str) -> None:
        self._change("delete", name)

    def command(self, name: str, command: str, *arguments: Any, force: bool = False) -> None:
        """Call one of Loop's commands between two samples, and journal it."""
        self._change("command", name, command, list(arguments), force)

    def warm_start(
        self, name: str, u: "ArrayLike", y: "ArrayLike", d: "ArrayLike | None" = None
    ) -> None:
        self._change("warm_start", name, pickle.dumps((u, y, d)))  # only the learner unpacks it

    def names(self) -> list[str]:
        return list(self._call("names"))

    def config(self, name: str) -> "LoopConfig":
        from kernloop.config import LoopConfig

        return LoopConfig.model_validate_json(self._call("config", name))

    def program(self, name: str) -> list[dict[str, Any]] | None:
        return self._call("program", name)

    def copy(self, name: str) -> "Loop":
        """A private copy, for questions that are too slow to ask of the engine."""
        from kernloop.loop import Loop

        return Loop.restore(self._call("snapshot", name))

    def report(self, name: str) -> dict[str, Any]:
        return self._complete(self._call("report", name))

    def reports(self) -> dict[str, dict[str, Any]]:
        return {report["name"]: report for report in map(self._complete, self._call("reports"))}

    def history(self, name: str) -> "History":
        from kernloop.engine.storage.history import History

        self._call("config", name)  # for its error, if there is no such loop
        return History(self.data, name)

    def events(
        self, name: str, since: float | None = None, until: float | None = None, last: int = 1000
    ) -> list[Event]:
        """The newest events in a range of unix times, oldest first."""
        from kernloop.engine.storage.events import read_events

        self._call("config", name)  # for its error, if there is no such loop
        return read_events(self.data, name, since, until, last)

    def _complete(self, packed: bytes) -> dict[str, Any]:
        """The part of a report that need not take the engine's time."""
        report: dict[str, Any] = msgpack.unpackb(packed)
        report["config"] = json.loads(report["config"])
        report["connected"] = time.monotonic() <= report.pop("lease_end")
        report["setpoint_from_steps"] &= report["connected"]
        report["step_time"] = latency.summary(*report["step_time"])
        report["storage_alarm"] = self.storage_alarm
        return report

    def _change(self, method: str, name: str, *arguments: Any) -> Any:
        """It may wait for the learner, so it has no deadline but the engine's own."""
        assert self._writer is not None
        result = self._caller.call(method, (name, *arguments)).result()
        self._writer.sync(name, _SYNC_WAIT)
        return result

    def _call(self, method: str, *arguments: Any) -> Any:
        answer = self._caller.call(method, arguments)
        if not wait([answer], _ANSWER_WAIT).done:
            self._child.process.kill()  # it answers no plant either, and a restart mends that
        return answer.result()

    def _news_of_start(self) -> Any:
        try:
            result, error = self._child.channel.recv()
        except (EOFError, OSError):
            raise EngineDownError(STOPPED) from None
        if error is not None:
            raise error
        return result

    def _watch(self) -> None:
        with contextlib.suppress(EngineDownError):
            while not self._closed.wait(_TICK):
                self._tick()

    def _tick(self) -> None:
        """Tell the engine how the disk is, and log its events."""
        assert self._writer is not None
        events, self._behind, trouble = self._call("tick", self._writer.alarm is not None)
        if trouble != self._learner_trouble:
            log.error("learner hung", reason=trouble) if trouble else log.info("learner recovered")
        self._learner_trouble, self._ticked = trouble, time.monotonic()
        for event in events:
            log.warning(**event)
        if (alarm := self.storage_alarm) != self._logged_alarm:
            log.error("storage alarm", reason=alarm) if alarm else log.info("storage recovered")
            self._logged_alarm = alarm
