"""The engine process. `handle.Engine` starts it and is the only one to talk to it.

On the channel, a call is (number, method of Loops, arguments) and its answer is (number, result,
exception). Calls may overlap. The first two messages tell how the start is going.
"""

import contextlib
import gc
import inspect
import os
import queue
import resource
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from kernloop.engine.children import join_parent
from kernloop.engine.errors import UnknownLoopError
from kernloop.engine.memory import release_unused
from kernloop.engine.scheduling import SHORTEST_SLICE, ask_for_slice

if TYPE_CHECKING:
    from kernloop.engine.learning.changes import Waiting
    from kernloop.engine.serving.server import Server


def take_calls(channel: Connection, server: "Server") -> None:
    """On threads of their own, so that a slow parent never blocks a step."""
    answers: queue.SimpleQueue[tuple[int, Any, Exception | None]] = queue.SimpleQueue()

    def work(method: str, arguments: tuple[Any, ...]) -> "Waiting[Any]":
        result = getattr(server.loops, method)(*arguments)
        return (yield from result) if inspect.isgenerator(result) else result

    def advance(number: int, call: "Waiting[Any]") -> None:
        # Each error is made afresh. Not all can be pickled, and a traceback would form a cycle.
        try:
            awaited = next(call)
        except StopIteration as done:
            answers.put((number, done.value, None))
        except (UnknownLoopError, OSError, ValueError) as error:
            kind = next(k for k in (UnknownLoopError, OSError, ValueError) if isinstance(error, k))
            answers.put((number, None, kind(str(error))))
        except Exception:
            answers.put((number, None, RuntimeError(traceback.format_exc())))
        else:
            if awaited is None:
                server.tasks.soon(advance, number, call)
            else:
                awaited.add_done_callback(lambda _: server.tasks.soon(advance, number, call))

    def give_answers() -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                channel.send(answers.get())

    threading.Thread(target=give_answers, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            number, method, arguments = channel.recv()
            server.tasks.soon(advance, number, work(method, arguments))


def main() -> None:
    channel = join_parent()
    settings = channel.recv()
    with contextlib.suppress(ValueError, OSError):  # each plant's connection takes a descriptor
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.disable()  # `Loops.tick` collects
    from kernloop.engine.learning.learner import Learner
    from kernloop.engine.serving.server import Server
    from kernloop.engine.warm_up import compile_elsewhere, warm_up
    from kernloop.runtime.compiled import WARM_MARK

    channel.send((WARM_MARK.exists(), None))
    try:
        compile_elsewhere()
        warm_up()
        release_unused()
        learner = Learner()
        ask_for_slice(SHORTEST_SLICE)
        server = Server(learner, *settings)
    except (ValueError, OSError) as error:
        channel.send((None, error))
        os._exit(1)
    gc.freeze()
    sys.setswitchinterval(1e-4)
    channel.send((server.address, None))
    threading.Thread(target=take_calls, args=(channel, server), daemon=True).start()
    server.run()


if __name__ == "__main__":
    main()
