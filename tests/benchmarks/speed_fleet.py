"""Thousands of default loops in one daemon, paced at 10 Hz."""

import tempfile
import time
from pathlib import Path

import numpy as np

from kernloop.cli.launch import Daemon
from kernloop_client import BatchClient
from kernloop_client.pacing import Pacer
from tests.benchmarks.speed_start import time_to_ready
from tests.benchmarks.speed_wire import WAIT, create
from tests.benchmarks.timing import Row
from tests.engine.rig import Lag, memory, settings

PERIOD = 0.1
LONGEST_START = 2000  # samples. They are not paced, since every loop starts to learn at once.
CHANGE_OF_PACE = 10  # samples: until then the daemon takes it for a simulator, and lets it wait


def fleet(daemon, count, seconds):
    names = create(daemon, settings(sample_time=PERIOD, settling_time=5.0), count)
    plants, pacer, peak, faults, times = Lag((count, 1)), Pacer(PERIOD), 0, 0, []
    with BatchClient(daemon.step, names, WAIT) as client:
        for _ in range(LONGEST_START):
            result = client.step(plants.measure(), plants.setpoint())
            plants.apply(result.u)
            if "commissioning" not in result.status:
                break
        for _ in range(CHANGE_OF_PACE):
            time.sleep(PERIOD)
            plants.apply(client.step(plants.measure(), plants.setpoint()).u)
        first = plants.k
        for k in pacer:
            y, r, began = plants.measure(), plants.setpoint(), time.perf_counter()
            result = client.step(y, r, k=first + k)
            times.append(time.perf_counter() - began)
            plants.apply(result.u)
            faults += count - result.status.count("ok")
            peak = max(peak, memory(daemon)) if k % 50 == 0 else peak
            if k * PERIOD >= seconds:
                break
    what = f"{count:,} default loops at 10 Hz for {seconds} s"
    yield Row(f"{what}: missed samples", pacer.missed + pacer.overruns, limit=0, unit="")
    yield Row(f"{what}: steps not ok", faults, limit=0, unit="")
    yield Row(f"{what}: slowest batch", max(times), limit=PERIOD)
    yield Row(f"{what}: median batch", np.median(times))
    yield Row(f"{what}: memory of all processes", peak / 1e6, limit=1500, unit="MB")
    daemon.process.kill()
    daemon.stop()
    yield Row(f"{what}: ready again after SIGKILL", time_to_ready(daemon.data))


def run(quick):
    with (
        tempfile.TemporaryDirectory() as name,
        Daemon(Path(name, "data"), log=Path(name, "log")) as daemon,
    ):
        yield from fleet(daemon, *((100, 10) if quick else (3000, 600)))
