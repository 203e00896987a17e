"""`kernloop keys`, and the CURVE check on the step port."""

import shutil
import stat

import pytest
import zmq

from kernloop.cli.main import main
from kernloop.engine import keys
from kernloop.engine.handle import Engine
from kernloop_client import StepClient
from kernloop_client.transport import connect
from tests.engine.rig import paper_settings, put


def test_keys_are_private_never_printed_and_never_replaced(tmp_path, capsys):
    folder = tmp_path / "keys"
    assert main(["keys", str(folder)]) == 0
    made = {path: path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert main(["keys", str(folder)]) == 0
    assert len(made) == 6
    assert {path: path.read_text() for path in made} == made
    assert not any(
        stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.rglob("*")]
    )
    printed = capsys.readouterr().out
    assert not any(secret.strip() in printed for secret in made.values())


@pytest.mark.parametrize(
    "address", ["tcp://*:1", "tcp://0.0.0.0:1", "tcp://[::]:1", "tcp://eth0:1"]
)
def test_only_loopback_and_ipc_count_as_local(address):
    assert not keys.is_local(address)
    assert all(map(keys.is_local, ["tcp://127.0.0.1:*", "tcp://[::1]:5555", "ipc://steps"]))


def test_an_address_beyond_loopback_is_refused_without_keys(tmp_path):
    with pytest.raises(ValueError, match="needs CURVE keys"):
        Engine(tmp_path, "tcp://0.0.0.0:0")


def test_only_a_plant_with_an_allowed_key_is_answered(start, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    keys.make_keys(ours)
    keys.make_keys(theirs)
    shutil.copy(ours / "plant/server.public", theirs / "plant")
    engine = start(keys=ours)
    put(engine, "oven", paper_settings())

    def status(folder, timeout):
        with StepClient(engine.address, "oven", timeout, safe=[0], keys=folder) as client:
            return client.step([0.0], [0.5]).status

    assert status(None, 0.3) == status(theirs / "plant", 0.3) == "daemon_lost"
    assert engine.report("oven")["k"] is None
    assert status(ours / "plant", 30) == "ok"
    (ours / "allowed").unlink()
    assert status(ours / "plant", 0.3) == "daemon_lost"


def test_nobody_is_admitted_once_the_authenticator_has_stopped(tmp_path):
    keys.make_keys(tmp_path)
    with zmq.Context() as context, context.socket(zmq.ROUTER) as server:
        keys.require_curve(server, tmp_path).stop()
        server.bind("tcp://127.0.0.1:0")
        with context.socket(zmq.DEALER) as plant:
            connect(plant, server.last_endpoint.decode(), tmp_path / "plant")
            assert not plant.poll(500, zmq.POLLOUT)
