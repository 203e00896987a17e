"""The step socket as kernels see it: they receive, answer and send, with no Python in between.

They call the libzmq that pyzmq has loaded, on pyzmq's socket. That takes the interpreter out of a
round trip, and discards a message of many parts ten times as fast as Python could.
"""

import ctypes
import sys
import time

import llvmlite.binding
import numpy as np
import zmq
from numba import types

from kernloop.engine.serving.answer import serve
from kernloop.engine.serving.workspace import Workspace, account
from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Indices, State, address_of

MAX_ENVELOPE, MAX_ENVELOPE_PART = 8, 255  # parts before the request, and bytes in each
MANY_PARTS = 200  # beside the outcomes of `serve`: the message was not a request
_PART_WORDS = (MAX_ENVELOPE_PART + 1) // 8
_BACK_TO_BACK = 2.5e-4  # seconds from a reply to the same peer's next request
_MORE, _SEND_MORE = int(zmq.RCVMORE), int(zmq.SNDMORE)
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_MONOTONIC = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)  # as in time.monotonic
_LIBRARY = ctypes.CDLL(sys.modules[zmq.backend.Socket.__module__].__file__)


def _c_function(name: str, *arguments: types.Type) -> types.ExternalFunction:
    """Found by its name, so that a cached kernel holds no address. It returns an int."""
    llvmlite.binding.add_symbol(name, ctypes.cast(_LIBRARY[name], ctypes.c_void_p).value)
    return types.ExternalFunction(name, types.intc(*arguments))


_POINTER = _SIZE = types.intp
_zmq_recv = _c_function("zmq_recv", _POINTER, _POINTER, _SIZE, types.intc)
_zmq_send = _c_function("zmq_send", _POINTER, _POINTER, _SIZE, types.intc)
_zmq_getsockopt = _c_function("zmq_getsockopt", _POINTER, types.intc, _POINTER, _POINTER)
_clock_gettime = _c_function("clock_gettime", types.intc, _POINTER)
_sched_yield = _c_function("sched_yield")


class Port(State):
    socket: int
    envelope: Indices  # the peer's id, then each routing part, _PART_WORDS apart
    sizes: Indices  # of those, in bytes
    scratch: Indices  # for what C functions give back
    envelope_at: int  # the addresses of those arrays, and of the workspace's
    scratch_at: int
    request_at: int
    reply_at: int
    parts: int = 0  # in the envelope
    size: int = 0  # of the request, in bytes
    peer: int = 0  # the start of the last request's id
    answered: float = 0.0
    is_back_to_back: bool = False


def make_port(socket: int, work: Workspace) -> Port:
    envelope, scratch = np.zeros((MAX_ENVELOPE + 1) * _PART_WORDS, np.int64), np.zeros(2, np.int64)
    return Port(
        socket=socket,
        envelope=envelope,
        sizes=np.zeros(MAX_ENVELOPE + 1, np.int64),
        scratch=scratch,
        envelope_at=address_of(envelope),
        scratch_at=address_of(scratch),
        request_at=address_of(work.request),
        reply_at=address_of(work.reply),
    )


def envelope_of(port: Port) -> list[bytes]:
    parts, sizes = port.envelope.data.cast("B"), port.sizes[: port.parts].tolist()
    return [parts[8 * _PART_WORDS * i :][:size].tobytes() for i, size in enumerate(sizes)]


@kernel
def answer_requests(port: Port, work: Workspace, only_one: bool) -> int:
    """Until Python is needed. Returns minus the outcome that stopped a request, or else how many
    slots need to be seen to."""
    while True:
        if port.is_back_to_back:
            _stay_awake(port, port.answered + _BACK_TO_BACK)
        if not _receive(port, work):
            return -MANY_PARTS
        asked = _now(port)
        is_same_peer, port.peer = port.envelope[0] == port.peer, port.envelope[0]
        port.is_back_to_back = is_same_peer and asked - port.answered < _BACK_TO_BACK
        outcome = serve(work, port.size, asked)
        if outcome < 0:
            return outcome
        for i in range(port.parts):
            _send(port, port.envelope_at + 8 * _PART_WORDS * i, port.sizes[i], _SEND_MORE)
        _send(port, port.reply_at, outcome, 0)
        port.answered = _now(port)
        flagged = account(work, port.answered)
        if flagged or only_one:
            return flagged


@kernel
def _stay_awake(port: Port, until: float) -> None:
    """Waking an idle core can take longer than a whole round trip, so a client that asks again
    at once, as a simulator does, is watched for. Paced plants cost no such spinning."""
    while not _option(port, _EVENTS) & _READABLE and _now(port) < until:
        _sched_yield()


@kernel
def _receive(port: Port, work: Workspace) -> bool:
    """Read a message. True if it is a request alone, or routing that ends in an empty part and
    then a request."""
    sizes, room = port.sizes, 8 * work.request.size
    port.envelope[0], port.parts = 0, 1
    sizes[0] = _receive_part(port, port.envelope_at, MAX_ENVELOPE_PART)
    port.size = _receive_part(port, port.request_at, room)
    while _option(port, _MORE):
        is_closed = sizes[port.parts - 1] == 0
        if is_closed or port.parts > MAX_ENVELOPE or port.size > MAX_ENVELOPE_PART:
            while _option(port, _MORE):
                _receive_part(port, port.scratch_at, 0)
            port.parts = port.parts if is_closed else 1
            return False
        for i in range((port.size + 7) // 8):
            port.envelope[port.parts * _PART_WORDS + i] = work.request[i]
        sizes[port.parts] = port.size
        port.parts += 1
        port.size = _receive_part(port, port.request_at, room)
    if port.parts > 1 and sizes[port.parts - 1] > 0:
        port.parts = 1
        return False
    return True


@kernel
def _receive_part(port: Port, address: int, room: int) -> int:
    """Returns the part's whole size, although only `room` bytes are kept."""
    size = -1
    while size < 0:  # only a signal can make it fail
        size = _zmq_recv(port.socket, address, room, 0)
    return size


@kernel
def _send(port: Port, address: int, size: int, flags: int) -> None:
    while _zmq_send(port.socket, address, size, flags) < 0:  # a ROUTER drops, and never blocks
        pass


@kernel
def _option(port: Port, option: int) -> int:
    port.scratch[0], port.scratch[1] = 0, 4  # the int, and its size
    _zmq_getsockopt(port.socket, option, port.scratch_at, port.scratch_at + 8)
    return port.scratch[0]


@kernel
def _now(port: Port) -> float:
    _clock_gettime(_MONOTONIC, port.scratch_at)
    return port.scratch[0] + 1e-9 * port.scratch[1]
