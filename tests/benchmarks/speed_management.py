"""REST beside an empty FastAPI route, the command line, and the daemon's start."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np

from kernloop.cli.launch import Daemon
from kernloop_client import BatchClient, ManagementClient
from tests.api.support import AUTO, MODEL, OVEN, Oven
from tests.benchmarks.timing import Row, interleaved

EMPTY_APP = """
import socket, sys, fastapi, uvicorn
app = fastapi.FastAPI()
app.get("/")(lambda: {})
config = uvicorn.Config(app, log_level="error")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""


@contextlib.contextmanager
def empty_route() -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", EMPTY_APP, str(listener.fileno())]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(command, pass_fds=[listener.fileno()]) as process,
            httpx.Client(base_url=url, timeout=60) as client,
        ):
            try:
                yield client
            finally:
                process.terminate()


def command(what, *arguments, rounds, limit=None):
    (times,) = interleaved(
        lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True),
        rounds=rounds,
    )
    return Row(what, float(np.median(times)), limit=limit)


def start(folder):
    began = time.perf_counter()
    with Daemon(folder / "start", log=folder / "log") as daemon:
        httpx.get(f"{daemon.http}/health", timeout=60).raise_for_status()
        return time.perf_counter() - began


def run(quick: bool) -> Iterator[Row]:
    rounds, loops, samples = (2, 50, 5000) if quick else (15, 1000, 1_000_000)
    yield command("kernloop --help", "-m", "kernloop", "--help", rounds=rounds, limit=0.3)
    for client in ("StepClient", "ManagementClient"):
        line = f"from kernloop_client import {client}"
        yield command(f"import {client}", "-c", line, rounds=rounds, limit=0.3)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        starts = [start(folder) for _ in range(2 if quick else 6)]
        yield Row("daemon ready, warm cache", float(np.median(starts[1:])), limit=2.0)
        with Daemon(folder / "data", log=folder / "log") as daemon:
            yield from rest(daemon, rounds, loops, samples)


def rest(daemon, rounds, loops, samples):
    with (
        empty_route() as floor,
        httpx.Client(base_url=daemon.http, timeout=120) as http,
        ManagementClient(daemon.http) as management,
    ):

        def call(what, path, body=None, repeats=1, before=lambda: None, rounds=rounds):
            def ours():
                http.request("PUT" if body else "GET", path, json=body).raise_for_status()

            _, *times = interleaved(
                before, ours, lambda: floor.get("/"), rounds=rounds, repeats=repeats
            )
            ours, theirs = (float(np.median(taken)) for taken in times)
            return Row(f"REST {what}", ours, "empty FastAPI route", theirs)

        management.create("oven", AUTO, MODEL)
        with Oven(daemon) as oven:
            oven.run(1000)
            yield call("state of a loop", "/v1/loops/oven", repeats=20)
            yield call("setpoint, on disk", "/v1/loops/oven/setpoint", {"values": [50]}, repeats=5)
            yield call("what was learned", "/v1/loops/oven/learned", repeats=5)
            yield call("/metrics, 1 loop", "/metrics", repeats=5)
            yield call("history, 1,000 rows", "/v1/loops/oven/history", repeats=5)
            management.freeze("oven")
            for setpoint in np.random.default_rng(0).uniform(30, 70, samples // 1000):
                oven.run(1000, r=[setpoint])
        newest = min(samples, 100_000)
        yield call(f"history, {newest:,} rows", f"/v1/loops/oven/history?last={newest}")
        yield call(f"trend of {samples:,} rows", "/v1/loops/oven/trend?points=2000")
        yield call(f"CSV of {samples:,} rows", "/v1/loops/oven/history.csv", rounds=2)
        yield command(
            "kernloop list, 1 loop", "-m", "kernloop", "list", "--url", daemon.http, rounds=rounds
        )

        management.delete("oven")
        names = [f"zone-{n}" for n in range(loops)]
        for name in names:
            management.put(name, OVEN)
        with BatchClient(daemon.step, names, timeout=60) as plants:
            # The engine keeps an idle loop's report, so every loop steps before every call.
            def step():
                plants.step(np.full((loops, 1), 38.0))

            yield call(f"list, {loops:,} loops", "/v1/loops", before=step)
            yield call(f"/metrics, {loops:,} loops", "/metrics", before=step)
            yield call(f"state of one of {loops:,} loops", "/v1/loops/zone-7", repeats=20)
