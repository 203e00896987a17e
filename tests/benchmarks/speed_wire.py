"""Steps over the wire, through a real daemon with its journal and guards on.

Every loop is closed on a simulated plant, and only the call to the client is timed.
"""

import asyncio
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import httpx
import numpy as np
import zmq

from kernloop.cli.launch import Daemon
from kernloop_client import AsyncStepClient, BatchClient, ManagementClient, StepClient, StepResult
from kernloop_client.pacing import Pacer
from tests.benchmarks.echo import echo, empty_post, in_background
from tests.benchmarks.timing import Row, interleaved
from tests.engine.rig import Lag, ask, bare_socket, drive, memory, paper_settings, settings

ECHO = "pyzmq echo"
WAIT = 80  # seconds of timeout, so that untimed runs wait for their refits
_names = (f"loop-{i}" for i in itertools.count())


def create(daemon, config, count=1):
    names = [next(_names) for _ in range(count)]
    with ManagementClient(daemon.http) as operator:
        for name in names:
            operator.put(name, config)
    return names


def beside(step, plant, peer, rounds, pace=0.0):
    """The times of steps and of the peer's calls, which take turns in runs of 100.

    The plant is simulated between the peer's calls too, so both sides pause alike.
    """
    times, ticks, idle = ([], []), iter(Pacer(pace)), Lag(plant.x.shape)
    for _ in range(rounds):
        for taken, call, driven in zip(
            times, (step, lambda y, r: peer()), (plant, idle), strict=True
        ):
            for _ in range(100):
                y, r = driven.measure(), driven.setpoint()
                next(ticks)
                began = time.perf_counter()
                result = call(y, r)
                taken.append(time.perf_counter() - began)
                driven.apply(result.u if driven is plant else r)
    return times


def median_row(what, step, plant, rounds, peer, name=ECHO, limit=None):
    ours, theirs = np.median(beside(step, plant, peer, rounds), axis=1)
    return Row(f"{what}, round trip p50", ours, name, theirs, limit)


def single_steps(daemon, floor, rounds):
    cases = [("kpca-nn", paper_settings(n), Lag(n), 1.2 if n == 1 else None) for n in (1, 8)]
    for n, horizon in ((1, 20), (2, 20), (2, 40), (4, 20), (8, 20)):
        config = settings(n, settling_time=1.4 * horizon)
        plant = Lag(n, rate=1 - np.exp(-3 / horizon))  # the horizon is its 5% settling time
        cases.append(("predictive", config, plant, 1.5 if (n, horizon) == (2, 20) else None))
    for law, config, plant, limit in cases:
        (name,), what = create(daemon, config), f"{law} {plant.x.size}x{plant.x.size}, binary"
        with (
            StepClient(daemon.step, name, WAIT) as client,
            ManagementClient(daemon.http) as operator,
        ):
            drive(client.step, plant, 1200)
            if law == "predictive":
                operator.freeze(name)  # back to back, refits would be most of the run
                what += f", horizon {operator.learned(name)['settling_time']:.0f}"
            yield median_row(what, client.step, plant, rounds, floor, limit=limit)
            assert client.step(plant.measure(), plant.setpoint()).status == "ok", what
            if limit == 1.5:
                with empty_post() as post:
                    peer = "empty FastAPI POST"
                    yield median_row(what, client.step, plant, rounds // 4, post, peer, 1 / 3)


def other_interfaces(daemon, floor, rounds):
    by_json, by_asyncio = create(daemon, paper_settings(), 2)
    with bare_socket(daemon.step, zmq.REQ) as socket:

        def step(y, r):
            reply = ask(socket, loop=by_json, y=y.tolist(), r=r.tolist())
            return StepResult(np.array(reply["u"]), reply["mode"], reply["status"])

        yield median_row("kpca-nn 1x1, JSON", step, Lag(), rounds, floor)

    async def with_asyncio():
        plant, ours, theirs = Lag(), [], []
        async with AsyncStepClient(daemon.step, by_asyncio, WAIT) as client:
            for _ in range(rounds):
                for _ in range(100):
                    y, r, began = plant.measure(), plant.setpoint(), time.perf_counter()
                    result = await client.step(y, r)
                    ours.append(time.perf_counter() - began)
                    plant.apply(result.u)
                theirs.extend(*interleaved(floor, rounds=100))
        return Row("kpca-nn 1x1, asyncio, round trip p50", np.median(ours), ECHO, np.median(theirs))

    yield asyncio.run(with_asyncio())


def batches(daemon, floor, rounds):
    names = create(daemon, paper_settings(), 1000)
    for count in (10, 100, 1000):
        with BatchClient(daemon.step, names[:count], WAIT) as client:
            ours, theirs = np.mean(beside(client.step, Lag((count, 1)), floor, rounds // 4), axis=1)
        what = f"kpca-nn 1x1 in batches of {count}, mean for each step"
        yield Row(what, ours / count, ECHO, theirs, 0.1 if count >= 100 else None)
    with StepClient(daemon.step, names[0], WAIT) as client:
        yield median_row("kpca-nn 1x1 among 1,000 loops", client.step, Lag(), rounds, floor)


def _refit(channel, address, names):
    """Loops that run ahead of real time, and so keep the learner busy."""
    with BatchClient(address, names, WAIT) as client:
        channel.send(None)
        plants = Lag((len(names), 1))
        for _ in Pacer(0.01):
            plants.apply(client.step(plants.measure(), plants.setpoint()).u)


def _poll(channel, url, name):
    """A dashboard that is ten times as eager as the real one, and Prometheus."""
    with httpx.Client(base_url=url, trust_env=False) as client:
        channel.send(None)
        for _ in Pacer(0.1):
            for path in ("/v1/loops", f"/v1/loops/{name}/history?last=2000", "/metrics"):
                client.get(path).raise_for_status()


def under_load(daemon, floor, rounds):
    (name,), plant = create(daemon, settings(2, sample_time=1e-3, settling_time=0.05)), Lag(2)
    with StepClient(daemon.step, name, WAIT) as client:
        drive(client.step, plant, 2000)
    with (
        in_background(_refit, daemon.step, create(daemon, settings(), 10)),
        in_background(_poll, daemon.http, name),
        StepClient(daemon.step, name, WAIT) as client,
    ):
        ours, theirs = np.percentile(
            beside(client.step, plant, floor, 2 * rounds, 1e-3), 99, axis=1
        )
    yield Row("predictive 2x2 at 1 kHz under refits and REST, p99", ours, ECHO, theirs, 2)


def thousand_loops(daemon, count, seconds):
    names = create(daemon, settings(sample_time=0.1, settling_time=5.0), count)
    plants, pacer, peak, faults, times = Lag((count, 1)), Pacer(0.1), 0, 0, []
    with BatchClient(daemon.step, names, WAIT) as client:
        while (
            "commissioning" in (result := client.step(plants.measure(), plants.setpoint())).status
        ):
            plants.apply(result.u)
        first = plants.k + 1
        for k in pacer:
            plants.apply(result.u)
            y, r, began = plants.measure(), plants.setpoint(), time.perf_counter()
            result = client.step(y, r, k=first + k)
            times.append(time.perf_counter() - began)
            faults += count - result.status.count("ok")
            peak = max(peak, memory(daemon)) if k % 50 == 0 else peak
            if k >= 10 * seconds:
                break
    what = f"{count:,} default loops at 10 Hz for {seconds} s"
    yield Row(f"{what}: missed samples", pacer.missed + pacer.overruns, limit=0, unit="")
    yield Row(f"{what}: steps not ok", faults, limit=0, unit="")
    yield Row(f"{what}: slowest batch", max(times), limit=0.1)
    yield Row(f"{what}: median batch", np.median(times))
    yield Row(f"{what}: memory of all processes", peak / 1e9, limit=1, unit="GB")
    daemon.process.kill()
    daemon.stop()
    yield Row(f"{what}: ready again after SIGKILL", time_to_ready(daemon.data))


def time_to_ready(data, **options):
    began = time.perf_counter()
    with Daemon(data, log=data.with_suffix(".log"), **options):
        return time.perf_counter() - began


def start_up(folder, quick):
    command = [sys.executable, "-c", "from kernloop_client import StepClient"]
    (times,) = interleaved(lambda: subprocess.run(command, check=True), rounds=5)
    yield Row("Start Python and import StepClient", np.median(times), limit=0.3)
    warm = np.median([time_to_ready(folder / f"warm-{i}") for i in range(3)])
    yield Row("Daemon ready, warm cache", warm, limit=2)
    if not quick:
        cold = time_to_ready(folder / "cold", env={"KERNLOOP_CACHE": str(folder / "cache")})
        yield Row("Daemon ready, first ever start", cold, limit=60)


def run(quick: bool) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as name, echo() as floor:
        folder = Path(name)
        for part in (single_steps, other_interfaces, batches, under_load):
            with Daemon(folder / part.__name__, log=folder / "log") as daemon:
                yield from part(daemon, floor, 20 if quick else 100)
        with Daemon(folder / "thousand", log=folder / "log") as daemon:
            yield from thousand_loops(daemon, *((100, 10) if quick else (1000, 600)))
        yield from start_up(folder, quick)
