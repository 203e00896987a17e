"""The daemon: starts the engine, serves HTTP beside it, and stops when either is told or dies."""

import ipaddress
import os
import re
import signal
import socket
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kernloop.engine.handle import Engine

if TYPE_CHECKING:
    import uvicorn

MIN_TOKEN_LENGTH = 16
NICENESS = 5  # where cores are short, a step goes before a page
GRACE_SECONDS = 2


def serve(
    loop_file: Path | None,
    data: Path,
    http: str,
    step: str,
    keys: Path | None,
    retention: int,
    announce: Callable[[str, str], None],
) -> None:
    """Returns after SIGTERM or SIGINT. `announce` gets both real addresses once they answer."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit)
    token = _read_token(keys / "token") if keys else None
    with _bind(http, token) as listener, Engine(data, step, keys, retention) as engine:
        # Imported only now, so that they load while the engine starts on another core.
        import uvicorn

        from kernloop.api.app import create_app
        from kernloop.api.loop_file import apply_loop_file, read_loop_file
        from kernloop.logs import configure_logging

        configure_logging(token)
        entries = read_loop_file(loop_file) if loop_file else None
        server = uvicorn.Server(
            uvicorn.Config(
                create_app(engine, token),
                log_config=None,
                access_log=False,  # a query string could hold a secret
                server_header=False,
                proxy_headers=False,  # or a client could choose the address that is logged
                ws="none",
                timeout_graceful_shutdown=GRACE_SECONDS,
            )
        )
        server.config.load()
        engine.wait_ready()
        if entries is not None:
            apply_loop_file(entries, engine, data)
        os.nice(NICENESS)
        listener.listen()
        host, port = listener.getsockname()[:2]
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}", engine.address)
        _run(server, listener, engine)


def _run(server: "uvicorn.Server", listener: socket.socket, engine: Engine) -> None:
    told_to_stop = threading.Event()

    def stop(*_: object) -> None:
        told_to_stop.set()
        server.should_exit = True

    def watch_engine() -> None:
        engine.wait()
        server.should_exit = True

    # uvicorn takes these over while it runs, then hands on the signal that stopped it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    threading.Thread(target=watch_engine, daemon=True).start()
    server.run([listener])
    if not told_to_stop.is_set():
        raise RuntimeError(f"the engine stopped with exit code {engine.wait()}")


def _exit(*_: object) -> None:
    raise SystemExit(0)


def _read_token(path: Path) -> str:
    token = path.read_bytes().strip()
    if not re.fullmatch(rb"[!-~]{%d,}" % MIN_TOKEN_LENGTH, token):
        raise ValueError(f"{path} must hold one word of at least {MIN_TOKEN_LENGTH} characters")
    if path.stat().st_mode & stat.S_IRWXO:
        raise ValueError(f"{path} is open to every user: run chmod o= {path}")
    return token.decode()


def _bind(address: str, token: str | None) -> socket.socket:
    """Bound, but refusing connections until the daemon is ready."""
    host, _, port = address.removeprefix("http://").rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError(f"--http takes HOST:PORT, such as 127.0.0.1:8000, not {address!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, place = min(found)  # IPv4 first
        if token is None and not ipaddress.ip_address(place[0]).is_loopback:
            raise ValueError(
                f"{address} is beyond loopback, so it needs a token: "
                "run `kernloop keys DIR`, then serve with --keys DIR"
            )
        listener = socket.socket(family, kind, protocol)  # asyncio sets TCP_NODELAY by protocol
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(place)
    except OSError as error:
        raise OSError(f"cannot serve HTTP at {address}: {error.strerror}") from None
    return listener
