"""The engine's step thread. Kernels answer the usual request, and this sees to all the rest."""

import dataclasses
import math
import socket as sockets
import time
import traceback
from pathlib import Path
from typing import cast

import zmq

from kernloop.engine import keys
from kernloop.engine.learning.learner import Learner
from kernloop.engine.serving import json_steps
from kernloop.engine.serving.answer import (
    PAUSED,
    REFIT_DUE,
    RESUME,
    answer_paused,
    frame_words,
    serve,
)
from kernloop.engine.serving.loops import Loops
from kernloop.engine.serving.port import MANY_PARTS, answer_requests, envelope_of, make_port
from kernloop.engine.serving.refusals import WHOLE_MESSAGE, refuse_frame, refuse_message
from kernloop.engine.serving.tasks import Tasks
from kernloop.engine.serving.workspace import account, is_idle
from kernloop.runtime.compiled import entry_point
from kernloop_client import wire
from kernloop_client.wire import Cause

MAX_PARKED = 16 << 20  # bytes of requests that wait for the learner
_UNREAD_REQUESTS, _UNREAD_REPLIES = 32, 256  # for each peer
_SEND_MORE, _READABLE = int(zmq.SNDMORE), int(zmq.POLLIN)
_send = zmq.backend.Socket.send


@dataclasses.dataclass
class Call:
    """A request that the kernel could not finish alone."""

    envelope: list[bytes]
    is_json: bool = False
    replies: bytes = b""  # to the frames before those that wait
    frames: bytes = b""
    deadline: float = math.inf


class Server:
    def __init__(
        self, learner: Learner, folder: Path, address: str, key_folder: Path | None, retention: int
    ) -> None:
        self._parked: list[Call] = []
        self._parked_bytes, self._first_deadline = 0, math.inf
        self._socket = socket = zmq.Context().socket(zmq.ROUTER)
        socket.rcvhwm, socket.sndhwm = _UNREAD_REQUESTS, _UNREAD_REPLIES
        socket.maxmsgsize, socket.ipv6 = 4 * wire.MAX_MESSAGE, "[" in address
        socket.backlog, socket.tcp_keepalive = 4096, 1
        self.tasks = Tasks(socket)
        if key_folder is not None:
            self._authenticator = keys.require_curve(socket, key_folder)
            keys.log_refusals(socket, self.tasks.log)

        self.loops = Loops(folder, retention, self.tasks, learner)
        self.loops.refits.on_change = self._unpark
        self._work = work = self.loops.work
        self._request, self._reply = work.request.data.cast("B"), work.reply.data.cast("B")
        self._serve = entry_point(serve, work, 0, 0.0)
        self._account = entry_point(account, work, 0.0)
        self._port = make_port(socket.underlying, work)
        self._answer = entry_point(answer_requests, self._port, work, False)
        self.address = _bind(socket, address)

    def run(self) -> None:
        while True:
            try:
                self._answer_requests()
            except Exception:  # a fault in one request or task must not end the other loops
                self.tasks.log("engine fault", None, traceback=traceback.format_exc())

    def _answer_requests(self) -> None:
        port, work, light, heavy = self._port, self._work, self.tasks.light, self.tasks.heavy
        while True:
            self._do_tasks()
            outcome = self._answer(port, work, bool(light or heavy or self._parked))
            if outcome < 0:
                self._take_over(envelope_of(port), port.size, outcome)
                port.answered = time.monotonic()
                outcome = self._account(work, port.answered)
            self._queue(outcome)

    def _has_request(self) -> bool:
        return bool(cast(int, self._socket.get(zmq.EVENTS)) & _READABLE)

    def _take_over(self, envelope: list[bytes], size: int, outcome: int) -> None:
        """The kernel stopped: at a wake-up, a spoilt message, JSON, a refusal or a wait."""
        if envelope[0] == self.tasks.waker_id:
            self.tasks.is_waking = False
        elif -outcome == MANY_PARTS:
            reason = "malformed message: a request is one part, with only routing before it"
            self._send(envelope, json_steps.error(ValueError(reason)))
        elif size and self._request[0] == wire.MAGIC and -outcome in WHOLE_MESSAGE:
            self._send(envelope, refuse_message(Cause(-outcome), self._request[:size]))
        elif -outcome in WHOLE_MESSAGE:
            try:
                frames = json_steps.to_frame(self._request[:size].tobytes())
            except ValueError as error:
                self._send(envelope, json_steps.error(error))
            else:
                call = Call(envelope, is_json=True)
                self._finish(call, self._load(frames, self._work.started))
        else:
            self._finish(Call(envelope), outcome)

    def _load(self, frames: bytes, now: float) -> int:
        self._request[: len(frames)] = frames
        return self._serve(self._work, len(frames), now)

    def _finish(self, call: Call, outcome: int) -> None:
        work = self._work
        while outcome < 0:
            served = self.loops.at.get(work.slot)
            if served is None or -outcome not in (PAUSED, REFIT_DUE):
                refusal = refuse_frame(Cause(-outcome), work, served)
                self._reply[8 * work.written :][: len(refusal)] = refusal
                work.written += len(refusal) // 8
                work.cursor += frame_words(work.request, work.cursor)
            elif -outcome == PAUSED or not self.loops.refits.land(served, served.slot.lead > 0):
                if served.slot.lead > 0 and self._park(call):
                    served.slot.seen = call.deadline  # waiting is not silence
                    return
                if -outcome == PAUSED:
                    answer_paused(work, time.monotonic())
                else:
                    served.slot.overdue = True
            outcome = self._serve(work, RESUME, time.monotonic())
        replies = call.replies + self._reply[:outcome]
        self._send(call.envelope, json_steps.from_frame(replies) if call.is_json else replies)

    def _park(self, call: Call) -> bool:
        """Put the rest of a request aside until the learner is done, if it can afford to wait."""
        work = self._work
        call.frames = self._request[8 * work.cursor : 8 * work.size].tobytes()
        wait_ms = wire.REQUEST.unpack_from(call.frames)[9]
        call.deadline = min(call.deadline, work.started + wait_ms / 1000)
        if time.monotonic() >= call.deadline or self._parked_bytes > MAX_PARKED:
            return False
        call.replies += self._reply[: 8 * work.written]
        self._parked.append(call)
        self._parked_bytes += len(call.frames) + len(call.replies) + 4096  # bounds their number too
        self._first_deadline = min(self._first_deadline, call.deadline)
        return True

    def _unpark(self) -> None:
        """Try every waiting request again, in the order they came."""
        parked, self._parked = self._parked, []
        self._parked_bytes, self._first_deadline = 0, math.inf
        for call in parked:
            self._finish(call, self._load(call.frames, time.monotonic()))
            self._queue(self._account(self._work, time.monotonic()))

    def _queue(self, flagged: int) -> None:
        for address in self._work.stepped[:flagged].tolist():
            self.loops.queue(address)

    def _do_tasks(self) -> None:
        """Returns once a request waits or nothing is left. Even under a flood, some get done."""
        light, heavy, socket = self.tasks.light, self.tasks.heavy, self._socket
        while light or heavy or self._parked:
            now = time.monotonic()
            if now >= self._first_deadline:
                self._unpark()
            ready = [heavy] if heavy and is_idle(self._work, now) else []
            ready += [light] if light else []
            for tasks in ready:
                function, arguments = tasks.popleft()
                function(*arguments)
            if ready or not (heavy or self._parked):
                if self._has_request():
                    return
            elif socket.poll(1 if heavy else math.ceil(1000 * (self._first_deadline - now))):
                return

    def _send(self, envelope: list[bytes], reply: bytes | memoryview) -> None:
        for part in envelope:
            _send(self._socket, part, _SEND_MORE)
        _send(self._socket, reply)


def _bind(socket: zmq.Socket, address: str) -> str:
    if address.startswith("ipc://"):  # ZeroMQ would silently take the path from its owner
        with sockets.socket(sockets.AF_UNIX) as probe:
            if probe.connect_ex(address.removeprefix("ipc://")) == 0:
                raise OSError(f"cannot listen for steps on {address}: it is in use")
    try:
        socket.bind(address)
    except zmq.ZMQError as error:
        raise OSError(f"cannot listen for steps on {address}: {error.strerror}") from None
    return socket.get_string(zmq.LAST_ENDPOINT)
