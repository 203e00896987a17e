import signal
import subprocess
import tomllib
from contextlib import closing, contextmanager

import pytest

from kernloop.cli.launch import Daemon
from kernloop_client import ManagementClient, StepClient
from kernloop_client.bridges.bridge import Bridge
from kernloop_client.bridges.cli import open_map
from kernloop_client.bridges.mapping import nearest
from tests.edge.plcs import ModbusPlc, OpcUaPlc, SecureOpcUaPlc
from tests.edge.tools import running, script, wait_until

LOOP = """
    loop = "oven"
    sample_time = 0.5
"""
MODBUS = """
    protocol = "modbus"
    host = "127.0.0.1"
    outputs = [{ address = 0, scale = 0.1, bad = [-32768] }]
"""
CONFIG = tomllib.loads("""
    sample_time = 0.5
    settling_time = 15
    inputs = [{ name = "heater", min = 0, max = 100, safe = 10 }]
    outputs = [{ name = "temperature", min = 0, max = 120 }]
""")


@pytest.fixture(scope="module", params=[ModbusPlc, OpcUaPlc])
def running_plc(request):
    with request.param() as plc:
        yield plc


@pytest.fixture
def plc(running_plc):
    running_plc["good"], running_plc["temperature"], running_plc["heater"] = True, 20, 0
    return running_plc


@contextmanager
def bridged(plc, address, timeout=30):
    """Gives a function that runs so many of the bridge's cycles, with an oven behind the PLC."""
    settings, device = open_map(LOOP + plc.map)
    ks, temperature = iter(range(10**6)), 20

    def run(cycles, oven=False):
        nonlocal temperature
        for _ in range(cycles):
            bridge.cycle(next(ks))
            if oven:
                temperature += (20 + 0.8 * plc["heater"] - temperature) / 8
                plc["temperature"] = temperature
        return temperature

    with (
        closing(device),
        StepClient(address, "oven", timeout) as client,
        Bridge(settings, device, client) as bridge,
    ):
        yield run


def test_the_loop_closes_through_the_plc_and_the_exit_is_safe(plc, daemon, management):
    management.put("oven", CONFIG | {"mode": "auto"})
    management.set_setpoint("oven", [60])
    with bridged(plc, daemon.step) as run:
        assert run(300, oven=True) == pytest.approx(60, abs=0.3)
        assert plc["heater"] == pytest.approx((60 - 20) / 0.8, abs=2)
        assert plc["heartbeat"] == 300
    assert plc["heater"] == pytest.approx(10)


def test_bad_quality_holds_the_move_then_goes_safe(plc, daemon, management):
    management.put("oven", CONFIG | {"mode": "auto"})
    management.set_setpoint("oven", [60])
    with bridged(plc, daemon.step) as run:
        run(120, oven=True)
        held, plc["good"] = plc["heater"], False
        run(2)
        assert management.get("oven")["status"] == "bad_reading"
        assert plc["heater"] == pytest.approx(held) != 10
        run(3)
        assert management.get("oven")["status"] == "readings_lost"
        assert plc["heater"] == pytest.approx(10)


def test_it_rides_through_a_restart_of_the_plc(plc, daemon, management):
    management.put("oven", CONFIG | {"hold_time": 1000})
    with bridged(plc, daemon.step) as run:
        run(1)
        management.set_manual("oven", [40])
        run(1)
        plc.stop()
        try:
            run(2)
            assert management.get("oven")["status"] == "bad_reading"
        finally:
            plc.start()
        run(2)
        assert (management.get("oven")["status"], plc["heater"]) == ("ok", pytest.approx(40))


def test_in_shadow_it_reports_what_drives_the_plant_and_writes_no_move(plc, daemon, management):
    management.put("oven", CONFIG | {"mode": "shadow"})
    plc["heater"] = 33
    with bridged(plc, daemon.step) as run:
        run(3)
    assert plc["heater"] == pytest.approx(33)
    assert management.history("oven")["inputs"][0]["applied"] == pytest.approx([33] * 3)


def test_a_lost_daemon_means_the_safe_input_and_no_heartbeat(tmp_path):
    with (
        ModbusPlc() as plc,
        Daemon(tmp_path / "data", log=tmp_path / "log") as daemon,
        ManagementClient(daemon.http) as management,
        bridged(plc, daemon.step, timeout=0.4) as run,
    ):
        management.put("oven", CONFIG)
        wait_until(lambda: run(1) and plc["heartbeat"])
        management.set_manual("oven", [40])
        wait_until(lambda: run(1) and plc["heater"] == 40)
        daemon.stop()
        run(4)
        beats = plc["heartbeat"]
        run(1)
        assert (plc["heater"], plc["heartbeat"]) == (10, beats)


def test_a_second_bridge_writes_nothing_until_the_first_has_left(daemon, management):
    management.put("oven", CONFIG | {"hold_time": 1000})
    with ModbusPlc() as plc, bridged(plc, daemon.step) as run:
        plc["heater"] = 33
        with StepClient(daemon.step, "oven", 30) as first:
            first.step([20])
            run(2)
            assert (plc["heater"], plc["heartbeat"]) == (33, 0)
        run(1)
        assert plc["heartbeat"] == 1


def test_a_map_with_another_sample_time_is_refused(daemon, management):
    management.put("oven", CONFIG | {"sample_time": 5})
    with (
        ModbusPlc() as plc,
        pytest.raises(ValueError, match=r"0\.5 s in the map, but 5\.0 s in the loop"),
        bridged(plc, daemon.step) as run,
    ):
        run(1)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_the_command_leaves_the_safe_input_when_it_is_stopped(
    plc, daemon, management, tmp_path, stop
):
    management.put("oven", CONFIG)
    management.set_manual("oven", [40])
    (tmp_path / "map.toml").write_text(f'daemon = "{daemon.step}"' + LOOP + plc.map)
    ignored_by_nohup = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with running(script("kernloop-bridge"), tmp_path / "map.toml") as process:
        signal.signal(signal.SIGHUP, ignored_by_nohup)
        wait_until(lambda: plc["heater"] == pytest.approx(40))
        process.send_signal(stop)
        assert process.wait(60) == 0
    assert plc["heater"] == pytest.approx(10)


def test_opc_ua_signs_encrypts_and_logs_in(tmp_path):
    with SecureOpcUaPlc(tmp_path) as plc:
        settings, device = open_map(LOOP + plc.map)
        with closing(device):
            assert device.read(settings.outputs) == [20]
        settings.password_file.write_text("wrong")
        settings, device = open_map(LOOP + plc.map)
        with closing(device), pytest.raises(ConnectionError, match="BadUserAccessDenied"):
            device.read(settings.outputs)


def test_a_point_that_the_device_lacks_spoils_no_other(plc):
    settings, device = open_map(LOOP + plc.map)
    heater = settings.inputs[0]
    missing = heater.model_copy(update={"address": 999, "node": "ns=2;s=missing"})
    with closing(device):
        with pytest.raises(ConnectionError, match=r"999|missing"):
            device.write([missing, heater], [1, heater.to_raw(25)])
        nothing, raw = device.read([missing, heater])
    assert (nothing, heater.to_value(raw)) == pytest.approx((float("nan"), 25), nan_ok=True)


def test_a_devices_fault_code_is_a_bad_reading():
    settings, _ = open_map(LOOP + MODBUS + "inputs = [{ address = 1 }]")
    assert settings.outputs[0].to_value(215) == pytest.approx(21.5)
    assert settings.outputs[0].to_value(-32768) == pytest.approx(float("nan"), nan_ok=True)


def test_a_value_too_large_for_its_register_saturates_and_never_wraps():
    assert [nearest(raw, "int16") for raw in (40_000, -40_000, 1.6)] == [32767, -32768, 2]
    assert nearest(-1, "uint16") == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("inputs = [{ address = 1, scale = 0 }]", "inputs.0: scale must not be 0"),
        ("inputs = [{ adress = 1 }]", "inputs.0.adress"),
        ("inputs = [{ address = 1, table = 'input' }]", "its table is 'holding'"),
        ("inputs = [{ address = 1, type = 'float32' }, { address = 2 }]", "overlaps"),
        ("inputs = [", "Invalid"),
    ],
)
def test_a_bad_map_gets_one_line_that_names_the_cause(tmp_path, text, cause):
    (tmp_path / "map.toml").write_text(LOOP + MODBUS + text)
    command = [script("kernloop-bridge"), tmp_path / "map.toml"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr
