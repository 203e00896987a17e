"""Kills, damaged files and failing disks, with real engine processes."""

import os
import signal
import threading

import numpy as np
import psutil
import pytest
import zmq
from structlog.testing import capture_logs

from kernloop import Loop
from kernloop.engine.handle import Engine, EngineDownError
from kernloop.engine.storage import folder, ring, writer
from kernloop.engine.storage.journal import Journal
from kernloop.engine.storage.recovery import recover
from kernloop_client import StepClient, wire
from tests.engine.rig import (
    Insistent,
    Lag,
    ask,
    bare_socket,
    drive,
    eventually,
    has_ended,
    paper_settings,
    put,
    settings,
)


def kill(engine):
    os.kill(engine.pid, signal.SIGKILL)
    engine.wait()
    engine.close()


def test_a_killed_engine_returns_with_every_loop_as_it_was(start):
    engine = start()
    for name in ("learning", "alarmed", "deleted", "Idle", "idle"):
        put(engine, name, settings())
    engine.delete("deleted")
    engine.command("idle", "set_mode", "manual")
    engine.command("idle", "set_setpoint", [0.7])
    put(engine, "Idle", settings(hold_time=9))
    plant, client = Lag(), Insistent(engine.address, "learning")
    moves = [drive(client.step, plant, 333)]
    with StepClient(engine.address, "alarmed", timeout=60) as dead:
        eventually(lambda: dead.step([0.0], [0.5]).status not in ("ok", "commissioning"))
    before, learner = engine.reports(), psutil.Process(engine.pid).children()[0]
    kill(engine)
    eventually(lambda: has_ended(learner))
    with pytest.raises(EngineDownError):
        engine.names()

    engine = start()
    fleeting = {"step_time", "connected", "setpoint_from_steps"}
    assert engine.names() == ["Idle", "alarmed", "idle", "learning"]
    assert before["alarmed"]["alarm"]
    for name, report in engine.reports().items():
        assert all(report[key] == before[name][key] for key in report.keys() - fleeting)
    with bare_socket(engine.address) as socket:  # as if the last reply had been lost in the crash
        socket.send(wire.Requests("learning", 7, 0).step(1, 332, [9.0], [9.0], None, None))
        assert wire.read_move(socket.recv()).u == moves[0][-1]
    psutil.Process(engine.pid).children()[0].kill()  # a learner that dies is replaced
    moves.append(drive(client.step, plant, 400))
    assert np.array_equal(np.concatenate(moves), drive(Loop(settings()).step, Lag(), 733))


@pytest.mark.parametrize("settling_time", [50, None])
def test_a_refit_is_the_same_however_late_its_job_is_taken(settling_time):
    """After a restart, or beside a real plant, it is taken some samples after it was asked for."""
    prompt, plant = Loop(settings(settling_time=settling_time)), Lag()
    late = Loop(prompt.config)
    for _ in range(700):
        y, r, late = plant.measure(), plant.setpoint(), Loop.restore(late.snapshot())
        plant.apply(u := prompt.step(y, r).u)
        assert late.step(y, r).u == u, plant.k


def test_a_second_daemon_on_the_same_folder_or_port_is_refused(engine, tmp_path):
    with pytest.raises(OSError, match="in use by another daemon"):
        Engine(engine.data, "tcp://127.0.0.1:0")
    with Engine(tmp_path, engine.address) as other, pytest.raises(OSError, match="cannot listen"):
        other.wait_ready()


def test_an_ipc_path_is_not_taken_from_its_owner(tmp_path_factory):
    place = tmp_path_factory.mktemp("ipc")
    with zmq.Context() as context, context.socket(zmq.ROUTER) as owner:
        owner.bind(f"ipc://{place}/s")
        with Engine(place, f"ipc://{place}/s") as other, pytest.raises(OSError, match="in use"):
            other.wait_ready()


@pytest.fixture
def recorded(engine, loop, tmp_path):
    """A copy of a journal: 100 steps, then a change to manual, then 100 more."""
    with StepClient(engine.address, loop, timeout=30) as client:
        drive(client.step, plant := Lag(), 100)
        engine.command(loop, "set_mode", "manual")
        drive(client.step, plant, 100)
    live = Journal.open(engine.data, loop)
    folder.loop_folder(tmp_path, loop).mkdir(parents=True)
    for number in live.numbers:
        live.read(number).words.tofile(folder.segment_path(tmp_path, loop, number))
    return Journal(tmp_path, loop, [])


def test_a_torn_file_gives_every_sample_before_the_tear_and_says_so(recorded):
    assert recover(recorded).recovery is None
    newest = recorded.path(recorded.numbers[-1])
    os.truncate(newest, newest.stat().st_size - 13)
    served = recover(recorded)
    assert served.slot.k == 198
    assert "torn or corrupt" in served.recovery


def test_any_corrupt_byte_is_noticed_and_later_orders_still_hold(recorded):
    newest = recorded.path(recorded.numbers[-1])
    whole, segment = newest.read_bytes(), recorded.read(recorded.numbers[-1])
    first_step, order = 8 * segment.starts[[1, 101]]
    rng = np.random.default_rng(0)
    for place in [0, 8, *rng.integers(0, first_step, 5), *rng.integers(first_step, order, 20)]:
        spoilt = bytearray(whole)
        spoilt[place] ^= 1 << rng.integers(8)
        newest.write_bytes(spoilt)
        served = recover(recorded)
        assert "fell back to the last good checkpoint" in served.recovery
        assert served.slot.k == np.sum(8 * segment.starts[2:102] <= place) - 1
        assert served.loop.report()["mode"] == "manual"


def test_damage_stays_in_its_loop_and_is_logged_and_reported(start):
    engine = start()
    for name in ("torn", "ruined", "whole"):
        put(engine, name, paper_settings())
        with StepClient(engine.address, name, timeout=30) as client:
            drive(client.step, Lag(), 20)
    engine.close()
    os.truncate(max(folder.loop_folder(engine.data, "torn").iterdir()), 1000)
    for path in folder.loop_folder(engine.data, "ruined").iterdir():
        path.write_bytes(b"\xff" * 4096)
    os.truncate(engine.data / ring.FILE_NAME, 100)

    with capture_logs() as logs:
        engine = start()
    assert {entry.get("loop") for entry in logs} == {None, "torn", "ruined"}
    assert engine.names() == ["torn", "whole"]
    assert engine.report("torn")["k"] == engine.report("whole")["k"] == 19
    assert "checkpoint is damaged" in engine.report("torn")["recovery"]
    assert ring.FILE_NAME in engine.report("whole")["recovery"]


def test_a_stalled_disk_raises_an_alarm_and_control_and_commands_go_on(start, monkeypatch):
    engine, disk_works, write = start(), threading.Event(), writer.Writer._write
    put(engine, "oven", paper_settings())
    monkeypatch.setattr(writer, "SLOW", 0.2)
    monkeypatch.setattr(writer.Writer, "_write", lambda *a: disk_works.wait() and write(*a))
    twin, preview = Loop(paper_settings()), np.full((256, 1), 0.5)
    plant, samples = Lag(), ring.SIZE // preview.nbytes  # more than the ring holds
    with StepClient(engine.address, "oven", timeout=30) as client:
        for _ in range(samples):
            y = plant.measure()
            result = client.step(y, preview)
            assert result.u == twin.step(y, preview).u
            plant.apply(result.u)
        assert result.status == "storage_failed"
        eventually(lambda: "has not answered" in (engine.storage_alarm or ""))
        engine.command("oven", "set_mode", "manual")
        assert recover(Journal.open(engine.data, "oven")).loop.report()["mode"] == "manual"
        disk_works.set()
        eventually(lambda: engine.storage_alarm is None and client.step(y).status == "ok")
    restored = recover(Journal.open(engine.data, "oven"))
    assert restored.loop.snapshot() == engine.copy("oven").snapshot()


def test_the_journal_stays_within_its_retention_and_keeps_the_newest_samples(start):
    engine = start(retention=2 << 20)
    put(engine, "oven", paper_settings())
    frame = wire.Requests("oven", 1, 0).step(1, wire.NEXT, [0.5], [0.5], None, None)
    with bare_socket(engine.address) as socket:
        for _ in range(200):
            socket.send(500 * frame)
            socket.recv()
        assert ask(socket, loop="oven", y=[0.5])["error"]  # the engine is idle again
    engine.command("oven", "freeze", True)
    sizes = [path.stat().st_size for path in folder.loop_folder(engine.data, "oven").iterdir()]
    assert 1 << 19 < sum(sizes) <= 2 << 20
    k = engine.history("oven").rows().k
    assert np.array_equal(k, np.arange(k[0], 100_000))


def test_a_real_time_plant_never_waits_for_a_refit_and_a_simulator_only_so_long(start):
    engine = start()
    psutil.Process(engine.pid).children()[0].suspend()
    put(engine, "real", settings(sample_time=1e-6, settling_time=5e-5))  # any plant is slower
    put(engine, "simulated", settings())
    try:
        for name, timeout in (("real", 1000), ("simulated", 2)):
            with StepClient(engine.address, name, timeout=timeout) as client:
                drive(client.step, Lag(), 140)
            assert engine.report(name)["model"]["refits"] == 0
            assert not np.isfinite(engine.history(name).rows().applied).any()  # no fallback
    finally:
        psutil.Process(engine.pid).children()[0].resume()
    # The real plant's fit is swapped in as soon as it is there, and not during a step.
    eventually(lambda: engine.report("real")["model"]["refits"] == 1)
