import json
import os
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from kernloop.cli.launch import Daemon
from kernloop.cli.main import build_parser
from kernloop.engine.keys import make_keys
from kernloop_client.management import ManagementClient
from tests.api.support import MODEL, Oven, eventually

LOOPS = """
[loops.oven]
sample_time = 2
mode = "auto"
model_file = "oven.json"
inputs = [{ name = "heater", min = 0, max = 100, safe = 0, initial = 30 }]
outputs = [{ name = "temperature", min = 15, max = 85 }]
"""


def are_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


def refusal(tmp_path, *options):
    """The one line with which `kernloop serve` gives up."""
    command = [sys.executable, "-m", "kernloop", "serve", "--data", tmp_path / "data"]
    free_ports = ["--http", "127.0.0.1:0", "--step", "tcp://127.0.0.1:0"]
    result = subprocess.run(
        [*command, *free_ports, *options], capture_output=True, text=True, timeout=300
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result
    return result.stderr


def test_both_ports_default_to_loopback(monkeypatch):
    for name in ("KERNLOOP_HTTP", "KERNLOOP_STEP"):
        monkeypatch.delenv(name, raising=False)
    arguments = build_parser().parse_args(["serve"])
    assert (arguments.http, arguments.step) == ("127.0.0.1:8000", "tcp://127.0.0.1:5555")


def test_beyond_loopback_the_daemon_does_not_start_without_keys(tmp_path):
    assert "needs a token" in refusal(tmp_path, "--http", "0.0.0.0:0")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda token: token.unlink(), "No such file"),
        (lambda token: token.write_text("\n"), "at least 16"),
        (lambda token: token.chmod(0o644), "open to every user"),
    ],
)
def test_a_missing_empty_or_public_token_stops_the_start(tmp_path, damage, cause):
    make_keys(tmp_path / "keys")
    damage(tmp_path / "keys/token")
    assert cause in refusal(tmp_path, "--keys", tmp_path / "keys")


def test_a_taken_port_or_folder_is_named(tmp_path, daemon):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        assert f"{address}: Address already in use" in refusal(tmp_path, "--http", address)
    assert "in use by another daemon" in refusal(tmp_path, "--data", daemon.data)


def test_a_bad_loop_file_is_named_with_its_key(tmp_path):
    (tmp_path / "loops.toml").write_text(LOOPS.replace("sample_time = 2", "sample_time = -2"))
    assert "loops.toml: loops.oven.sample_time" in refusal(tmp_path, tmp_path / "loops.toml")


def test_a_restart_keeps_the_operators_changes_until_the_loop_file_changes(tmp_path):
    file = tmp_path / "loops.toml"
    file.write_text(LOOPS)
    (tmp_path / "oven.json").write_text(json.dumps(MODEL))
    with Daemon(tmp_path / "data", file) as daemon, ManagementClient(daemon.http) as client:
        with Oven(daemon) as oven:
            assert oven.run(1).status == "ok"
        client.set_speed("oven", 3)
        family = psutil.Process(daemon.process.pid).children(recursive=True)
        daemon.process.kill()
        eventually(lambda: are_gone(family))
    with Daemon(tmp_path / "data", file) as daemon, ManagementClient(daemon.http) as client:
        assert client.get("oven")["config"]["controller"]["speed"] == 3
    file.write_text(LOOPS + "controller.speed = 0.5")
    with Daemon(tmp_path / "data", file) as daemon, ManagementClient(daemon.http) as client:
        loop = client.get("oven")
        assert loop["config"]["controller"]["speed"] == 0.5
        assert not loop["model"]["can_roll_back"]  # the model file was not loaded again


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_every_process_cleanly(tmp_path, number):
    with Daemon(tmp_path / "data", log=tmp_path / "log") as daemon:
        assert httpx.get(f"{daemon.http}/health").status_code == 200
        family = psutil.Process(daemon.process.pid).children(recursive=True)
        daemon.process.send_signal(number)
        assert daemon.process.wait(60) == 0
        eventually(lambda: are_gone(family))
    assert "Traceback" not in daemon.log.read_text()


def test_the_daemon_exits_with_an_error_when_its_engine_dies(tmp_path):
    with Daemon(tmp_path / "data", log=tmp_path / "log") as daemon:
        family = psutil.Process(daemon.process.pid).children(recursive=True)
        os.kill(family[0].pid, signal.SIGKILL)
        assert daemon.process.wait(60) == 1
        eventually(lambda: are_gone(family))
    assert "the engine stopped" in daemon.log.read_text()


def test_a_launched_daemon_stops_when_its_launcher_is_gone(tmp_path):
    with Daemon(tmp_path / "data") as daemon:
        daemon.process.stdin.close()
        assert daemon.process.wait(60) == 0
