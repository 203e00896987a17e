"""The secrets that guard both ports, and the check that the step port makes with them."""

import ipaddress
import os
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq

from kernloop_client.transport import read_key

_REFUSALS = {
    zmq.Event.HANDSHAKE_FAILED_AUTH: "its public key is not in the file `allowed`",
    zmq.Event.HANDSHAKE_FAILED_PROTOCOL: "it has another daemon's server.public, or none",
    zmq.Event.HANDSHAKE_FAILED_NO_DETAIL: "it hung up at once, as one with no CURVE keys does",
}
_LOG_PERIOD = 10.0  # seconds between two lines about one cause, since a refused plant keeps trying


def make_keys(folder: Path) -> list[Path]:
    """Make whatever is missing, and return those files. What exists is never replaced."""
    made = []

    def ensure(name: str, content: bytes) -> None:
        path = folder / name
        if not path.exists():
            draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
            with open(draft, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(content + b"\n")
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)  # a crash leaves a whole key or none
            made.append(path)

    def ensure_pair(secret: str, public: str) -> None:
        if (folder / public).exists() and not (folder / secret).exists():
            raise ValueError(f"{folder / secret} is missing: restore it, or delete {public} too")
        ensure(secret, zmq.curve_keypair()[1])
        ensure(public, zmq.curve_public(read_key(folder / secret)))

    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / "plant").mkdir(0o700, exist_ok=True)
    ensure("token", secrets.token_urlsafe(32).encode())
    ensure_pair("server.secret", "plant/server.public")
    ensure_pair("plant/client.secret", "plant/client.public")
    ensure("allowed", read_key(folder / "plant/client.public"))
    return made


def is_local(address: str) -> bool:
    """Whether only this machine can reach a ZeroMQ address."""
    transport, _, place = address.partition("://")
    try:
        host = ipaddress.ip_address(place.rpartition(":")[0].strip("[]"))
    except ValueError:
        return transport == "ipc"
    return transport == "tcp" and host.is_loopback


class _AllowedPlants:
    def __init__(self, path: Path) -> None:
        self._path = path

    def callback(self, domain: str, key: bytes) -> bool:
        try:
            return key in self._path.read_bytes().split()
        except OSError:
            return False


def require_curve(socket: zmq.Socket, folder: Path) -> Any:
    """Admit only the plants in `allowed`. Call it before binding; keep the returned checker."""
    from zmq.auth.thread import ThreadAuthenticator  # loads asyncio, which only this needs

    socket.curve_secretkey = read_key(folder / "server.secret")
    socket.curve_server = True
    # Without both of these, any key is admitted once the authenticator stops.
    socket.zap_domain = b"kernloop"
    socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)
    (folder / "allowed").read_bytes()  # better to fail now than to refuse every plant
    authenticator = ThreadAuthenticator(socket.context)
    authenticator.configure_curve_callback("kernloop", _AllowedPlants(folder / "allowed"))
    authenticator.start()
    return authenticator


def log_refusals(socket: zmq.Socket, log: Callable[..., None]) -> None:
    """A refused plant only sees silence, so the daemon says why."""
    from zmq.utils.monitor import recv_monitor_message  # this loads asyncio too

    socket.monitor("inproc://refusals", sum(_REFUSALS))
    monitor = socket.context.socket(zmq.PAIR)
    monitor.rcvhwm = 0  # a full queue would block the thread that carries every step
    monitor.connect("inproc://refusals")

    def watch() -> None:
        quiet_until = dict.fromkeys(_REFUSALS, 0.0)
        while True:
            cause = zmq.Event(recv_monitor_message(monitor)["event"])
            if time.monotonic() >= quiet_until[cause]:
                quiet_until[cause] = time.monotonic() + _LOG_PERIOD
                log("plant refused by CURVE", None, reason=_REFUSALS[cause])

    threading.Thread(target=watch, daemon=True).start()
