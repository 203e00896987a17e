"""Work for the engine's thread other than steps. Each task is short, and a step goes first."""

import collections
import secrets
import threading
from collections.abc import Callable
from typing import Any

import zmq

Task = tuple[Callable[..., Any], tuple[Any, ...]]

_MAX_EVENTS = 1000


class Tasks:
    """Other threads wake the engine through its step socket: polling a second costs 10% a step."""

    def __init__(self, socket: zmq.Socket) -> None:
        self.light: collections.deque[Task] = collections.deque()
        self.heavy: collections.deque[Task] = collections.deque()  # best done when idle
        self.events: collections.deque[dict[str, Any]] = collections.deque(maxlen=_MAX_EVENTS)
        self.is_waking = False  # a wake-up message is on its way
        socket.bind("inproc://wake")
        self._waker, self._lock = socket.context.socket(zmq.DEALER), threading.Lock()
        self._waker.routing_id = self.waker_id = secrets.token_hex(16).encode()
        self._waker.connect("inproc://wake")

    def soon(self, function: Callable[..., Any], *arguments: Any) -> None:
        """From any thread."""
        self.light.append((function, arguments))
        self._wake()

    def when_idle(self, function: Callable[..., Any], *arguments: Any) -> None:
        """From any thread."""
        self.heavy.append((function, arguments))
        self._wake()

    def _wake(self) -> None:
        with self._lock:
            if not self.is_waking:
                self.is_waking = True
                self._waker.send(b"")

    def log(self, event: str, loop: str | None, **details: Any) -> None:
        """The parent collects these: a blocked stderr must not stall a step."""
        self.events.append({"event": event, "loop": loop, **details})
