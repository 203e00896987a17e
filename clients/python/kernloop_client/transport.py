"""The client's socket: one request, and its own reply or none by the deadline."""

import contextlib
import math
import os
import time
from pathlib import Path

import zmq

from kernloop_client import wire
from kernloop_client.wire import TAG

Keys = str | os.PathLike[str] | None

DEFAULT_TIMEOUT = 0.5
RELEASE_TIMEOUT = 0.5  # at most: an unreleased lease lapses by itself
_SHORTEST_REPLY = wire.REPLY.size
_DONTWAIT = int(zmq.DONTWAIT)
_send = zmq.backend.Socket.send  # without the wrapper for draft sockets, which costs 0.2 us


def read_key(path: Path) -> bytes:
    key = path.read_bytes().strip()
    if len(key) != 40:
        raise ValueError(f"{path} does not hold a CURVE key: `kernloop keys` makes them")
    return key


def connect(socket: zmq.Socket, address: str, keys: Keys) -> None:
    """Set up a DEALER. It connects, and reconnects, in the background."""
    try:
        socket.linger = 0
        socket.immediate = True  # a sample that cannot go now must never go later
        socket.reconnect_ivl = 25
        socket.tcp_maxrt = 5000  # ms without an acknowledgement: the path is dead, so redial
        socket.maxmsgsize = 4 * wire.MAX_MESSAGE
        socket.ipv6 = "[" in address
        if folder := keys or os.environ.get("KERNLOOP_PLANT_KEYS"):
            socket.curve_serverkey = read_key(Path(folder, "server.public"))
            socket.curve_publickey = read_key(Path(folder, "client.public"))
            socket.curve_secretkey = read_key(Path(folder, "client.secret"))
        socket.connect(address)
    except (ValueError, OSError):
        socket.close()
        raise
    except zmq.ZMQError as error:
        socket.close()
        raise ValueError(f"cannot use {address!r} (try tcp://HOST:PORT): {error}") from None


def answers(reply: bytes, request: bytes) -> bool:
    """A late reply carries an earlier tag."""
    return reply[TAG] == request[TAG] and len(reply) >= _SHORTEST_REPLY


class Transport:
    def __init__(self, address: str, timeout: float, keys: Keys) -> None:
        self._socket: zmq.Socket = zmq.Context.instance().socket(zmq.DEALER)
        connect(self._socket, address, keys)
        self.set_timeout(timeout)

    @property
    def closed(self) -> bool:
        return self._socket.closed

    def set_timeout(self, timeout: float) -> None:
        self._timeout = timeout
        self._socket.rcvtimeo = math.ceil(1000 * timeout)

    def exchange(self, request: bytes, asked: float) -> bytes | None:
        socket, sent = self._socket, False
        try:
            _send(socket, request, _DONTWAIT)
            sent = True
            if answers(reply := socket.recv(), request):
                return reply
        except zmq.Again:
            pass
        # Not connected, or a late reply came first: go on with what is left of the timeout.
        while not sent and self._wait(zmq.POLLOUT, asked):
            with contextlib.suppress(zmq.Again):
                _send(socket, request, _DONTWAIT)
                sent = True
        while self._wait(zmq.POLLIN, asked):
            if answers(reply := socket.recv(), request):
                return reply
        return None

    def close(self, release: bytes) -> None:
        """Hand back the leases first, so that the next plant is not refused."""
        if release and not self.closed and self._socket.poll(0, zmq.POLLOUT):
            self.set_timeout(min(self._timeout, RELEASE_TIMEOUT))
            self.exchange(release, time.monotonic())
        self._socket.close()

    def _wait(self, event: int, asked: float) -> bool:
        while (left := asked + self._timeout - time.monotonic()) > 0:
            if self._socket.poll(math.ceil(1000 * left), event):
                return True
        return False
