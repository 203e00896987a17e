import csv
import random
import runpy
import subprocess
import time
import tomllib
from functools import partial
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import tclab

import kernloop_client
from kernloop import Loop
from kernloop_client import StepClient, StepResult, pacing
from kernloop_plants import catalogue, loop_test, runner
from kernloop_plants.external import ExternalPlant
from kernloop_plants.simulation import simulate
from tests.edge.test_pacing import Clock
from tests.edge.tools import ROOT, running, script, wait_until

EXAMPLES = ROOT / "clients/python/examples"
ROOM = """
temperature = 10.0

def advance(u, dt):
    global temperature
    outside = 5.0
    temperature += dt / 20 * (outside + 0.4 * u[0] - temperature)
    return temperature, outside
"""
ROOM_CONFIG = {
    "mode": "auto",
    "sample_time": 2,
    "settling_time": 80,
    "inputs": [{"name": "heater", "min": 0, "max": 100, "safe": 0, "initial": 12.5}],
    "outputs": [{"name": "temperature", "min": 0, "max": 50}],
    "disturbances": [{"name": "outside", "min": -20, "max": 40}],
}


@pytest.fixture
def command(daemon):
    return [script("kernloop-plant"), "--url", daemon.http, "--step", daemon.step]


@pytest.fixture
def plant(command, tmp_path):
    def run(*arguments):
        return subprocess.run(
            [*command, *arguments], capture_output=True, text=True, cwd=tmp_path, timeout=300
        )

    return run


def test_a_lock_step_run_creates_its_loop_and_equals_the_run_in_process(plant, tmp_path):
    done = plant("mimo", "--lock-step", "--out", "run.csv")
    assert done.returncode == 0, done.stderr

    mimo = catalogue.start("mimo")
    loop = Loop(mimo.config)
    ys, us = simulate(mimo.plant, mimo.scenario, lambda y, r: loop.step(y, r).u)
    with open(tmp_path / "run.csv") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["u:u2"]) for row in rows] == us[:, 1].tolist()
    assert [float(row["next_y:y1"]) for row in rows[:-1]] == ys[1:, 0].tolist()
    mae = np.mean([abs(float(row["next_y:y2"]) - float(row["r:y2"])) for row in rows])
    assert "mimo: 200 samples: 200 ok" in done.stdout
    assert f"MAE {mae:.3g}" in done.stdout


def test_a_users_function_is_brought_to_its_setpoint(plant, management, tmp_path):
    (tmp_path / "room.py").write_text(ROOM)
    management.put("room", ROOM_CONFIG)
    done = plant("room.py:advance", "--setpoint", "21", "--samples", "400", "--lock-step")
    assert done.returncode == 0, done.stderr
    loop = management.get("room")
    assert loop["y"] == pytest.approx([21], abs=0.05)
    assert loop["u"] == pytest.approx([(21 - 5) / 0.4], abs=1)


def test_a_loop_that_exists_keeps_its_settings_unless_a_law_is_named(plant, management):
    management.put("siso-a", catalogue.start("siso-a").config | {"hold_time": 77})
    assert plant("siso-a", "--lock-step", "--samples", "3", "--law", "pid").returncode == 0
    config = management.get("siso-a")["config"]
    assert (config["hold_time"], config["controller"]["law"]) == (77, "pid")


def test_a_paced_plant_tracks_passes_the_loop_test_and_sums_up_when_stopped(command, daemon):
    started = time.time()
    options = ["siso-a", "--speed", "400", "--forever"]
    with running(*command, *options, stdout=subprocess.PIPE) as process:
        wait_until(lambda: loop_test.judge(daemon.http, "siso-a", started)[0])
        process.terminate()
        assert "overruns" in process.communicate(timeout=60)[0]
    assert process.returncode == 0
    assert not loop_test.judge(daemon.http, "siso-a", since=time.time())[0]


def test_the_loop_test_fails_a_loop_that_is_missing_or_whose_output_stands_still(
    daemon, monkeypatch
):
    monkeypatch.setenv("KERNLOOP_URL", daemon.http)
    assert loop_test.watch(["missing"], shards=1, timeout=0) == 1
    history = {"outputs": [{"y": [1.0] * 400, "setpoint": [0.0] * 200 + [2.0] * 200}]}
    assert loop_test.relative_error(history) == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["oven"], "unknown plant 'oven'; choose from siso-a"),
        (["missing.fmu"], "missing.fmu: No such file"),
        (["room.py:advance"], "create it, or give --config"),
    ],
)
def test_a_mistake_gets_one_line_and_creates_no_loop(plant, management, tmp_path, arguments, cause):
    (tmp_path / "room.py").write_text(ROOM)
    done = plant(*arguments)
    assert (done.returncode, done.stderr.count("\n"), management.loops()) == (1, 1, [])
    assert cause in done.stderr


@pytest.mark.parametrize(("speed", "ks"), [(1, [0, 4, 8]), (2, [0, 1, 2])])
def test_only_a_real_time_plant_moves_on_while_its_process_is_stalled(speed, ks):
    clock, config = Clock(), ROOM_CONFIG | {"disturbances": []}
    seconds = []

    def step(y, r, d, applied, k):
        clock.now += 8
        return StepResult(np.ones(1), "auto", "ok")

    stopwatch = ExternalPlant(lambda u, dt: seconds.append(dt) or sum(seconds), config)
    pacer = pacing.Pacer(2 / speed, clock, clock.sleep)
    samples = list(
        islice(runner.run(stopwatch, config, SimpleNamespace(step=step), pacer, None), 3)
    )
    assert [(sample.k, sample.y[0]) for sample in samples] == [(k, 2 * k + 2) for k in ks]


def test_the_tclab_example_tracks_on_the_simulator(daemon, management, monkeypatch):
    management.put("heaters", tomllib.loads((EXAMPLES / "heaters.toml").read_text()))
    clock = Clock()

    def pacer(period):
        return islice(real_pacer(period, clock, clock.sleep), 1800)

    real_pacer = pacing.Pacer
    monkeypatch.setattr(pacing, "Pacer", pacer)
    monkeypatch.setattr(tclab.labtime, "time", lambda: clock.now * tclab.labtime.get_rate())
    connect = partial(StepClient, daemon.step, timeout=30)
    monkeypatch.setattr(kernloop_client, "StepClient", lambda _, loop, timeout: connect(loop))
    monkeypatch.setattr("sys.argv", ["heaters.py"])
    random.seed(0)  # the simulator's noise
    runpy.run_path(EXAMPLES / "heaters.py")

    history = management.history("heaters", 100)
    assert set(history["status"]) == {"ok"}
    assert [np.mean(o["y"]) for o in history["outputs"]] == pytest.approx([45, 35], abs=0.4)
