import json
import socket
import subprocess
import sys

import pytest

from kernloop.cli.main import main
from tests.api.support import MODEL, OVEN, Oven, log_text

FLAGS = "--sample-time 2 --input heater:0:100:0 --output temperature:15:85"


@pytest.fixture
def kernloop(daemon, tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder. Returns its output, or its one line of error."""
    monkeypatch.setenv("KERNLOOP_URL", daemon.http)
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        out, error = capsys.readouterr()
        assert bool(code) == fails, error
        assert error.count("\n") == fails
        return error if fails else out

    return run


def test_flags_alone_make_a_loop_that_reaches_its_setpoint(kernloop, daemon):
    kernloop(f"create oven {FLAGS} --settling-time 80 --mode auto --setpoint 50")
    with Oven(daemon) as oven:
        oven.temperature = 20.0
        oven.run(250)
        assert oven.temperature == pytest.approx(50, abs=0.5)
        assert kernloop("list").splitlines()[1].split()[:4] == ["oven", "auto", "ok", "connected"]
    source, target, gain, *_ = kernloop("show oven").splitlines()[-1].split()
    assert (source, target, float(gain)) == ("heater", "temperature", pytest.approx(0.6, rel=0.1))


def test_flags_override_a_toml_file(kernloop, management, tmp_path):
    (tmp_path / "oven.toml").write_text(
        'sample_time = 5\ninputs = [{name = "a", min = 0, max = 1, safe = 0}]\n'
        '[controller]\nlaw = "pid"'
    )
    kernloop("create oven oven.toml --output TT:101:-40:-5 --speed 2 --setpoint -10")
    loop = management.get("oven")
    (output,) = loop["config"]["outputs"]
    assert [output[key] for key in ("name", "min", "max", "weight")] == ["TT:101", -40, -5, 1]
    assert [loop["config"]["controller"][key] for key in ("law", "speed")] == ["pid", 2]
    assert loop["setpoint"] == [-10]


def test_set_changes_only_what_it_names(kernloop, management):
    kernloop(f"create oven {FLAGS} --input fan:-5:5:0 --output a=b:0:9 --setpoint 50 1")
    kernloop('set oven --patch {"inputs":{"heater":{"max":80}}} --setpoint a=b=2 --manual fan=-3')
    loop = management.get("oven")
    assert [signal["max"] for signal in loop["config"]["inputs"]] == [80, 5]
    assert (loop["setpoint"], loop["manual"]) == ([50, 2], [0, -3])
    for bad in ("--manual 1 fan=2", "--manual fan=1 fan=2", "--manual fan=on", "--patch {"):
        assert bad.split()[0] in kernloop(f"set oven --speed 3 {bad}", fails=True)
    assert management.get("oven") == loop


def test_one_command_goes_from_a_log_to_a_running_loop(kernloop, daemon, tmp_path):
    (tmp_path / "log.csv").write_text(log_text("Q1,T1"))
    (tmp_path / "linear.json").write_text('{"model": {"kind": "linear"}}')
    kernloop(
        f"create oven linear.json {FLAGS} --log log.csv --columns Q1,2 --mode auto --setpoint 50"
    )
    with Oven(daemon) as oven:
        assert oven.run(1).status == "ok"
        oven.run(60)
        assert oven.temperature == pytest.approx(50, abs=0.2)


def test_what_is_exported_creates_the_same_loop(kernloop, management):
    management.create("oven", OVEN, MODEL)
    kernloop("export oven config --out oven.json")
    kernloop("export oven model --out model.json")
    kernloop("create copy oven.json --model model.json")
    assert management.get("copy")["config"] == management.get("oven")["config"]
    assert management.learned("copy")["gains"][0] == pytest.approx([0.6], rel=0.01)
    kernloop("delete oven")
    assert [loop["name"] for loop in json.loads(kernloop("list --json"))] == ["copy"]


def test_set_applies_several_changes_and_zero_is_a_value(kernloop, management):
    management.create("oven", OVEN | {"mode": "shadow"}, MODEL)
    kernloop("set oven --manual 0 --mode manual --speed 2 --learning frozen --setpoint 40")
    loop = json.loads(kernloop("show oven --json"))
    assert (loop["mode"], loop["manual"], loop["setpoint"]) == ("manual", [0], [40])
    assert loop["frozen"] and loop["config"]["controller"]["speed"] == 2


def test_a_refused_setpoint_leaves_the_loop_out_of_auto(kernloop, management):
    management.put("oven", OVEN)
    error = kernloop("set oven --mode auto --setpoint 500 --speed 2", fails=True)
    assert "outside the range" in error and "already applied: --speed" in error
    assert management.get("oven")["mode"] == "manual"


def test_a_failed_export_keeps_the_file_that_was_there(kernloop, tmp_path):
    (tmp_path / "old.csv").write_text("precious")
    kernloop("export nothing --out old.csv", fails=True)
    assert (tmp_path / "old.csv").read_text() == "precious"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("show nothing", "no loop named 'nothing'"),
        ("show ..", "no loop name"),
        ("set nothing", "nothing to set"),
        ("set nothing --speed fast", "invalid float"),
        ("create oven", "--sample-time"),
        ("create oven missing.toml", "missing.toml: No such file"),
        ("create oven broken.toml", "broken.toml"),
        ("create oven --input heater:0:100", "NAME:MIN:MAX:SAFE"),
        (f"create oven {FLAGS} --speed nan", "controller.speed"),
        (f"create oven {FLAGS} --setpoint 500", "outside the range"),
        (f"create oven {FLAGS} --model broken.toml", "broken.toml"),
        (f"create a/b {FLAGS}", "no loop name"),
        ("list --url localhost", "http://"),
    ],
)
def test_an_error_is_one_line_that_names_its_cause(kernloop, management, tmp_path, line, cause):
    (tmp_path / "broken.toml").write_text("sample_time = ")
    assert cause in kernloop(line, fails=True)
    assert management.loops() == []


def test_an_absent_daemon_is_named(kernloop):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"no answer from a daemon at {url}" in kernloop(f"list --url {url}", fails=True)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kernloop", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "kernloop.cli.main" in loaded
    assert not loaded & {"numpy", "numba", "fastapi", "pydantic", "httpx", "zmq", "matplotlib"}
