"""Refits, run in processes of low priority so that they never delay a step."""

import contextlib
import os
import queue
import traceback
from concurrent.futures import Future, ThreadPoolExecutor

from kernloop.engine.children import Child, join_parent

NICENESS = 10  # at 19, any busy process on the machine would all but stop the learning
MAX_LEARNERS = 4
DEADLINE = 600.0  # seconds for one refit


class Learners:
    """One starts at once, and more only when jobs queue."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(max(min((os.cpu_count() or 1) - 1, MAX_LEARNERS), 1))
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        self._idle.put(Child(__name__))

    def submit(self, job: bytes) -> Future[bytes]:
        """Takes a pickled job, and gives its packed result."""
        return self._threads.submit(self._run, job)

    def _run(self, job: bytes) -> bytes:
        for _ in range(2):  # the first may have been killed while it was idle
            try:
                learner = self._idle.get_nowait()
            except queue.Empty:
                learner = Child(__name__)
            with contextlib.suppress(EOFError, OSError):
                learner.channel.send_bytes(job)
                if learner.channel.poll(DEADLINE):
                    refit, failure = learner.channel.recv()
                    self._idle.put(learner)
                    if failure:
                        raise RuntimeError(failure)
                    return bytes(refit)
            learner.stop()
        raise RuntimeError("the learner died or hung, twice")


def main() -> None:
    channel = join_parent()
    os.nice(NICENESS)
    from kernloop.loop import warm_up
    from kernloop.state import pack

    warm_up()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            job = channel.recv()
            try:
                refit, failure = pack(job.run()), None
            except Exception:
                refit, failure = None, traceback.format_exc()
            channel.send((refit, failure))


if __name__ == "__main__":
    main()
