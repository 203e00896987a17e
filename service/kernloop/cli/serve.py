"""`kernloop serve`: run the daemon."""

import argparse
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

READY = "kernloop is ready: dashboard and REST at {http}  steps at {step}"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "serve",
        help="run the daemon",
        description="Run the daemon. Port 0 picks a free port. Each option's default can be set "
        "in the environment, as KERNLOOP_DATA, KERNLOOP_HTTP and so on.",
    )
    parser.add_argument("config", nargs="?", type=Path, help="a TOML file of [loops.NAME] tables")
    for option, metavar, kind, default, meaning in (
        ("data", "DIR", Path, "kernloop-data", "where loops and their history are kept"),
        ("http", "HOST:PORT", str, "127.0.0.1:8000", "the address of REST and the dashboard"),
        ("step", "ADDRESS", str, "tcp://127.0.0.1:5555", "the ZeroMQ address for plants"),
        ("keys", "DIR", Path, None, "from `kernloop keys`; needed beyond loopback"),
        ("retention-mb", "MB", int, "2048", "the disk space for history, over all loops"),
    ):
        parser.add_argument(
            f"--{option}",
            metavar=metavar,
            type=kind,
            default=os.environ.get(f"KERNLOOP_{option.upper().replace('-', '_')}") or default,
            help=f"{meaning} (default: %(default)s)",
        )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    # The matrices are small, and BLAS's idle threads would spin on the engine's core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from kernloop.api.server import serve

    if os.environ.pop("KERNLOOP_STOP_WITH_STDIN", None):  # set by `launch.Daemon`
        threading.Thread(target=_stop_with_stdin, daemon=True).start()
    serve(
        arguments.config,
        arguments.data,
        arguments.http,
        arguments.step,
        arguments.keys,
        arguments.retention_mb * 2**20,
        announce=lambda http, step: print(READY.format(http=http, step=step), flush=True),
    )
    return 0


def _stop_with_stdin() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
