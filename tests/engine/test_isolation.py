"""One loop cannot hurt the others, and a daemon that hangs says so."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest

from kernloop import Loop
from kernloop.cli.launch import Daemon
from kernloop.engine.serving.answer import PAUSED, answer_paused, serve
from kernloop.engine.serving.served import Served
from kernloop.engine.serving.workspace import add_slot, make_workspace
from kernloop.engine.storage import records
from kernloop.engine.storage.appending import appender_of
from kernloop.engine.storage.journal import Journal
from kernloop.engine.storage.replay import replay
from kernloop.engine.storage.ring import Ring
from kernloop.identification.model_file import ModelFile
from kernloop_client import StepClient, wire
from tests.engine.rig import Lag, bare_socket, drive, eventually, paper_settings, put, settings

# The learner forks, so it is tried in a process of its own.
LANES = """
import pickle, time
from typing import NamedTuple
from kernloop.engine.learning.learner import Learner, Rank
from kernloop.engine.learning.worker import MAX_MEMORY

class Job(NamedTuple):
    seconds: float = 0.0
    memory: int = 0
    def run(self):
        began, held = time.process_time(), bytearray(self.memory)
        while time.process_time() < began + self.seconds:
            pass
        return self.seconds

learner = Learner()
endless, medium, small, greedy = (
    learner.submit(pickle.dumps(job), job.seconds * known)
    for job, known in [(Job(500), 1), (Job(0.6), 0), (Job(), 0), (Job(0, MAX_MEMORY), 0)]
)
assert pickle.loads(small.result().result) == 0
assert "MiB of memory" in greedy.result().refusal
assert pickle.loads(medium.result().result) == 0.6
assert not endless.done() and learner.trouble() is None

order, ranks = [], [Rank.COMMAND, Rank.ROUTINE, Rank.PLANT_TEST, Rank.COMMAND]
jobs = [learner.submit(pickle.dumps(Job(0.1)), rank=rank) for rank in ranks]
for place, job in enumerate(jobs):
    job.add_done_callback(lambda _, place=place: order.append(place))
jobs[1].result()
assert order[:3] == [0, 3, 2], order
"""


def echoing(lag, config):
    """A model of `Lag` that also reads its output from `lag` samples ago."""
    signals = {"outputs": config.outputs, "inputs": config.inputs}
    file = ModelFile(
        format="kernloop-model",
        version=1,
        kind="linear",
        sample_time=config.sample_time,
        named=True,
        terms=[(0, 0), (0, lag), (1, 0)],
        entries=[(0, 0), (0, 1), (0, 2)],
        coefficients=[0.919, 0.001, 0.08],
        bias=[0.0],
        **{
            key: [s.model_dump(include={"name", "min", "max"}) for s in signals[key]]
            for key in signals
        },
    )
    return file.for_loop(config)


def test_small_jobs_pass_large_ones_and_none_can_take_all_the_memory():
    subprocess.run([sys.executable, "-c", LANES], check=True, timeout=300)


@pytest.mark.parametrize("sample_time", [1.0, 1e-4], ids=["simulator", "real time"])
def test_a_heavy_model_is_loaded_beside_a_running_plant_and_replays(engine, name, sample_time):
    put(engine, name, settings(mode="manual", sample_time=sample_time, settling_time=None))
    engine.command(name, "freeze", True)
    plant, model = Lag(), echoing(200, engine.config(name))
    with StepClient(engine.address, name, timeout=80) as client, ThreadPoolExecutor() as pool:
        drive(client.step, plant, 20)
        loading = pool.submit(engine.command, name, "load_model", *model)
        while not loading.done():
            assert client.step(plant.measure()).u[0] in (0, -0.5)  # held, or safe
            threading.Event().wait(0.001)
        loading.result()
        engine.command(name, "set_mode", "auto")
        drive(client.step, plant, 50)
    assert engine.copy(name).export_model()[0].lag.max() == 200
    moves = np.concatenate([stretch.moves for stretch in replay(engine.data, name)])
    assert np.array_equal(moves, engine.history(name).rows().u)


def test_a_model_that_would_slow_every_step_is_refused_and_changes_nothing(engine, name):
    put(engine, name, settings())
    config, before = engine.config(name), engine.copy(name).snapshot()
    with pytest.raises(ValueError, match="shorter lags"):
        engine.command(name, "load_model", *echoing(450, config))
    assert engine.copy(name).snapshot() == before


def test_a_warm_start_in_the_learner_equals_one_in_process(engine, name):
    plant, u = Lag(), np.repeat(np.random.default_rng(0).uniform(-1, 1, 20), 20)
    y = [(plant.measure(), plant.apply(move))[0] for move in u]
    put(engine, name, settings())
    engine.warm_start(name, u, y)
    (twin := Loop(settings())).warm_start(u, y)
    assert engine.copy(name).learned() == twin.learned()
    with pytest.raises(ValueError, match="never moves"):
        engine.warm_start(name, 0 * u, y)


def test_a_message_of_very_many_parts_is_refused_and_the_next_is_answered(engine, loop):
    with bare_socket(engine.address) as socket:
        socket.send_multipart([b"x"] * 100_000)
        assert b"one part" in socket.recv()
        socket.send_json({"loop": loop, "y": [0.0]})
        assert socket.recv_json()["status"] == "ok"


def test_samples_and_not_checkpoints_fill_the_history_of_many_loops(start):
    engine = start()
    for i in range(50):
        put(engine, f"loop-{i}", paper_settings(8 if i == 0 else 1))
    with StepClient(engine.address, "loop-0", timeout=30) as client:
        drive(client.step, Lag(8), 5000)
    journal = Journal.open(engine.data, "loop-0")
    segments = [journal.read(number) for number in journal.numbers[2:]]  # after its creation
    samples = sum(np.sum(segment.kinds == records.STEP) for segment in segments)
    assert sum(segment.words.nbytes for segment in segments[:-1]) <= 1.5 * samples * 8 * (6 + 6 * 8)


def test_health_fails_while_the_engine_or_the_learner_hangs(tmp_path):
    with Daemon(tmp_path) as daemon, httpx.Client(base_url=daemon.http, trust_env=False) as http:
        (engine,) = psutil.Process(daemon.process.pid).children()
        for process, word in ((engine, "engine"), (engine.children()[0], "learner")):
            process.suspend()
            try:
                eventually(lambda: http.get("/health").status_code == 503, pause=0.2)
                assert word in http.get("/health").json()["detail"]
            finally:
                process.resume()
            eventually(lambda: http.get("/health").status_code == 200, pause=0.2)
        assert "kernloop_healthy 1" in http.get("/metrics").text


def test_a_paused_loop_holds_its_move_then_goes_safe_and_is_told_of_the_gap():
    words = np.zeros(64, np.int64)
    work, served = (
        make_workspace(appender_of(Ring(words, words))),
        Served("a", Loop(paper_settings())),
    )
    add_slot(work, served.slot)
    frame = wire.Requests("a", 1, 0).step(1, wire.NEXT, [0.0], [0.5], None, None)
    work.request.view(np.uint8)[: len(frame)] = list(frame)

    def answer(now):
        if serve(work, len(frame), now) == -PAUSED:
            answer_paused(work, now)
        u, _, status = wire.read_move(work.reply.tobytes())
        return u[0], status

    last, _ = answer(0.0)
    served.slot.paused = True  # hold_time is three samples of 1 s
    replies = [answer(now) for now in (1.0, 2.0, 3.0, 4.5)]
    assert replies == 3 * [(last, "daemon_silent")] + [(-0.5, "daemon_lost")]
    served.slot.paused = False
    assert not answer(4.6)[1].startswith("daemon")
    assert served.loop.report()["indices"]["missed_samples"] == 4
