"""The engine's side of the learner: the queues of jobs, and the watch on its processes.

There is a lane, with its own worker, for each limit on a job's CPU time. A job that runs out of
time starts again in the next lane, so a small job never waits for a large one.
"""

import contextlib
import itertools
import math
import os
import queue
import socket
import threading
import time
from concurrent.futures import Future
from enum import IntEnum
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

import psutil
import zstandard

from kernloop.engine.children import Child
from kernloop.engine.learning import worker
from kernloop.engine.learning.worker import HEARTBEAT, Outcome

LIMITS = (0.5, 4.0, 600.0)  # seconds of CPU. More lanes would wait less, and throw more work away.
HUNG, GIVEN_UP = 5.0, 60.0  # seconds with no sign of life: until it is reported, and replaced
IDLE = 10.0  # seconds for which a worker waits for another job
# A job lets smaller ones pass for a second for each so many of its bytes. A young loop's refits are
# small, and it needs them most.
BYTES_PER_SECOND = 10_000


class Rank(IntEnum):
    """The lowest goes first."""

    COMMAND = 0  # an operator is waiting
    PLANT_TEST = 1  # it upsets the plant until it has a model, and fails at its deadline
    ROUTINE = 2


class Job(NamedTuple):
    rank: Rank
    turn: float  # within a rank, the lowest goes first
    number: int
    packed: bytes  # pickled and compressed, since thousands may be waiting
    future: Future[Outcome]


class Learner:
    """Make it before any socket, and while no other thread is busy, because it forks."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._pid = worker.fork(worker.fork_workers, theirs.fileno())
        self._replacement: Child | None = None
        self._heard, self._lock, self._numbers = (
            time.monotonic(),
            threading.Lock(),
            itertools.count(),
        )
        self._lanes: list[Lane] = []
        for limit in reversed(LIMITS):
            self._lanes.insert(0, Lane(self, limit, self._lanes[0] if self._lanes else None))
        self._reserved = Lane(self, LIMITS[-1], None)

    def submit(
        self, pickled: bytes, seconds: float = 0.0, rank: Rank = Rank.ROUTINE
    ) -> Future[Outcome]:
        """Call `run` on a pickled job, which is expected to take about `seconds` of CPU."""
        lane = next((lane for lane in self._lanes if seconds < lane.limit), self._lanes[-1])
        return lane.take(self._job(rank, pickled))

    def submit_reserved(self, pickled: bytes) -> Future[Outcome]:
        """For a job that a plant is waiting for: it has a lane to itself."""
        return self._reserved.take(self._job(Rank.COMMAND, pickled))

    def trouble(self) -> str | None:
        """Why jobs are not being done, if they are not. Call it at least once a second."""
        with self._lock:
            self._listen()
        lanes = [*self._lanes, self._reserved]
        if time.monotonic() - min(self._heard, *(lane.progressed for lane in lanes)) > HUNG:
            return f"the learner has shown no sign of life for over {HUNG:g} s"
        return None

    def new_worker(self) -> Connection:
        ours, theirs = Pipe()
        with theirs, self._lock:
            self._listen()
            socket.send_fds(self._socket, [b"."], [theirs.fileno()])
        return ours

    def _job(self, rank: Rank, pickled: bytes) -> Job:
        turn = time.monotonic() + len(pickled) / BYTES_PER_SECOND if rank != Rank.COMMAND else 0.0
        # A copy, because the library's result keeps the memory of its worst case.
        packed = bytes(memoryview(zstandard.compress(pickled, level=1)))
        return Job(rank, turn, next(self._numbers), packed, Future())

    def _listen(self) -> None:
        """Note the learner's heartbeats, and replace it if it has died."""
        try:
            while self._socket.recv(4096, socket.MSG_DONTWAIT):
                self._heard = time.monotonic()
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self._replacement.stop() if self._replacement else os.waitpid(self._pid, 0)
        self._socket.close()
        self._replacement = Child(worker.__name__)  # by now the engine is not fit to be forked
        with self._replacement.channel as channel:
            self._socket = socket.socket(fileno=os.dup(channel.fileno()))


class Lane:
    def __init__(self, learner: Learner, limit: float, slower: "Lane | None") -> None:
        self.limit, self._learner, self._slower = limit, learner, slower
        self.progressed = math.inf  # when the job in hand last used any CPU
        self._jobs = queue.PriorityQueue[Job]()
        self._channel: Connection | None = None
        self._worker: psutil.Process | None = None
        threading.Thread(target=self._work, daemon=True).start()

    def take(self, job: Job) -> Future[Outcome]:
        self._jobs.put(job)
        return job.future

    def _work(self) -> None:
        while True:
            try:
                self._do(self._jobs.get(timeout=IDLE if self._channel else None))
            except queue.Empty:
                self._dismiss()

    def _do(self, job: Job) -> None:
        if job.future.cancelled():
            return
        try:
            outcome = self._run(job.packed)
        except (EOFError, OSError, psutil.Error):
            self._dismiss()
            if self._slower:
                self._slower.take(job)
                return
            reason = f"the job took over {self.limit:g} s, or its process died or hung"
            outcome = Outcome(None, 0.0, reason, reason)
        finally:
            self.progressed = math.inf
        if job.future.set_running_or_notify_cancel():
            job.future.set_result(outcome)

    def _run(self, packed: bytes) -> Outcome:
        self.progressed = time.monotonic()
        if self._channel is None or self._channel.poll():  # an idle worker has nothing to say
            self._dismiss()
            self._channel = self._learner.new_worker()
            self._worker = psutil.Process(self._receive(self._channel))
        self._channel.send((self.limit, packed))
        return Outcome(*self._receive(self._channel))

    def _receive(self, channel: Connection) -> Any:
        used = None
        while not channel.poll(HEARTBEAT):
            if self._worker and used != (used := self._worker.cpu_times()):
                self.progressed = time.monotonic()
            if time.monotonic() - self.progressed > GIVEN_UP:
                raise TimeoutError
        return channel.recv()

    def _dismiss(self) -> None:
        if self._channel:
            self._channel.close()
        if self._worker:
            with contextlib.suppress(psutil.Error):
                self._worker.kill()
        self._channel = self._worker = None
