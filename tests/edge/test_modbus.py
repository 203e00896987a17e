import logging
import math
import struct
from contextlib import suppress

import pytest

from kernloop_client.bridges.cli import open_map
from tests.edge.bridging import CONFIG, LOOP, bridged, opened
from tests.edge.libmodbus import Instrument

LINKS = ["tcp", "serial", "rtu_over_tcp"]
MODBUS = 'protocol = "modbus"\n'
POINTS = """
    outputs = [{ table = "input", address = 0, scale = 0.1 }]
    inputs = [{ address = 10, scale = 0.1 }]
"""


class Oven(Instrument):
    """A temperature controller in manual, with both of its numbers in tenths."""

    @property
    def map(self):
        return MODBUS + self.link + POINTS

    def __getitem__(self, _):
        return self.tables.holding[10] / 10

    def __setitem__(self, _, temperature):
        self.tables.input[0] = round(10 * temperature)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("order", ["big", "little"])
def test_each_type_is_written_and_read_as_the_standard_lays_it_out(link, order):
    numbers = {"int16": -2, "uint16": 65000, "int32": -70000, "uint32": 2**31 + 5}
    numbers |= {"float32": 1.5e-3, "float64": math.pi}
    points = ",".join(f'{{ address = {4 * i}, type = "{t}" }}' for i, t in enumerate(numbers))
    keys = f'\nword_order = "{order}"\ninputs = [{points}]\noutputs = [{points}]'
    with Instrument(link) as plc, opened(LOOP + MODBUS + plc.link + keys) as (settings, device):
        device.write(settings.inputs, list(numbers.values()))
        assert device.read(settings.outputs) == pytest.approx(list(numbers.values()))
        for i, (code, number) in enumerate(zip("hHiIfd", numbers.values(), strict=True)):
            words = [w for (w,) in struct.iter_unpack(">H", struct.pack(f">{code}", number))]
            expected = words if order == "big" else words[::-1]
            assert plc.tables.holding[4 * i : 4 * i + len(words)] == expected


@pytest.mark.parametrize("link", ["tcp", "serial"])
def test_a_device_with_only_function_6_gets_its_moves_and_the_safe_input(link, daemon, management):
    management.put("oven", CONFIG | {"mode": "auto"})
    management.set_setpoint("oven", [60])
    with Oven(link, quirks={16: 1}) as plc:
        plc["temperature"] = 20
        with bridged(plc, daemon.step) as run:
            assert run(200, oven=True) == pytest.approx(60, abs=0.5)
        assert plc["heater"] == 10
        assert plc.functions.count(16) == 1


def test_function_6_writes_a_float_in_two_halves_and_a_coil_takes_a_relays_move():
    keys = """
        outputs = [{ address = 0 }]
        inputs = [{ address = 0, type = "float32" }, { table = "coil", address = 0 }]
    """
    with Instrument(quirks={16: 1}) as plc, opened(LOOP + MODBUS + plc.link + keys) as (m, device):
        for relay in (1, 0):
            device.write(m.inputs, [0.1, relay])
            assert (plc.tables.holding[:2], plc.tables.coil[0]) == ([0x3DCC, 0xCCCD], relay)


def test_a_long_integer_is_written_in_halves_only_if_the_map_says_so():
    keys = '\noutputs = [{ address = 0 }]\ninputs = [{ address = 0, type = "int32" }]'
    with Instrument(quirks={16: 1}) as plc:
        with opened(LOOP + MODBUS + plc.link + keys) as (m, device):
            with pytest.raises(ConnectionError, match="lacks function 16"):
                device.write(m.inputs, [-1])  # on its way from 0, it would be -65536
            assert plc.tables.holding[:2] == [0, 0]
        with opened(LOOP + "write_function = 6\n" + MODBUS + plc.link + keys) as (m, device):
            device.write(m.inputs, [-1])
            assert plc.tables.holding[:2] == [0xFFFF, 0xFFFF]


def test_a_device_that_ignores_function_16_gets_the_next_move_by_function_6():
    with Oven(quirks={16: None}) as plc, opened(LOOP + "timeout = 1\n" + plc.map) as (m, device):
        for _ in range(2):
            with suppress(ConnectionError):
                device.write(m.inputs, [400])
        assert plc["heater"] == 40


def test_a_function_that_the_map_names_is_the_only_one_used():
    with Oven() as plc, opened(LOOP + "write_function = 6\n" + plc.map) as (settings, device):
        device.write(settings.inputs, [400])
        assert (plc["heater"], plc.functions) == (40, [6])


def test_a_silent_device_spoils_nothing_for_another_on_its_line():
    keys = """
        timeout = 1
        outputs = [{ address = 0, device_id = 2 }, { address = 1, device_id = 2 }, { address = 0 }]
        inputs = [{ address = 5 }]
    """
    with Instrument("serial") as plc, opened(LOOP + MODBUS + plc.link + keys) as (m, device):
        plc.tables.holding[0] = 7
        assert device.read(m.outputs) == pytest.approx([math.nan, math.nan, 7], nan_ok=True)


def test_each_exception_code_is_logged_once(daemon, management, caplog):
    management.put("oven", CONFIG)
    caplog.set_level(logging.INFO)
    with Oven(quirks={4: 4, 16: 3}) as plc, bridged(plc, daemon.step) as run:
        run(3)
        plc.quirks.clear()
    assert caplog.text.count("input 0 (exception 4, server device failure)") == 1
    assert caplog.text.count("holding 10 (exception 3, illegal data value)") == 1


@pytest.mark.parametrize("quirks", [{}, {3: 2}], ids=["read back", "write-only"])
def test_refused_writes_reach_the_loops_status(daemon, management, quirks):
    management.put("oven", CONFIG)
    with Oven(quirks=dict(quirks)) as plc, bridged(plc, daemon.step) as run:
        plc["temperature"] = 20
        management.set_manual("oven", [40])
        run(40, oven=True)
        assert management.get("oven")["status"] == "ok"
        plc.quirks[16] = 6
        management.set_manual("oven", [70])
        run(40, oven=True)
        assert management.history("oven")["inputs"][0]["applied"][-1] == pytest.approx(40)
        assert management.get("oven")["status"] == "not_following"
        del plc.quirks[16]
        run(40, oven=True)
        assert (management.get("oven")["status"], plc["heater"]) == ("ok", 70)


def test_an_actuator_that_never_took_a_move_and_cannot_be_read_shows_too(daemon, management):
    management.put("oven", CONFIG)
    with Oven(quirks={3: 2, 16: 2}) as plc, bridged(plc, daemon.step) as run:
        run(3)
        assert management.get("oven")["status"] == "bad_applied"
        assert len(management.history("oven")["k"]) == 3
        del plc.quirks[16]
        run(2)
        assert management.get("oven")["status"] == "ok"


@pytest.mark.parametrize(
    ("point", "fault", "good"),
    [
        ('type = "float32", bad = [-999.9]', struct.pack(">f", -999.9), struct.pack(">f", -999.8)),
        ("bad = [0x8000]", b"\x80\x00", b"\x80\x01"),
        ('type = "uint16", bad = [-1]', b"\xff\xff", b"\xff\xfe"),
    ],
)
def test_a_devices_fault_code_is_a_bad_reading(point, fault, good):
    keys = f"\noutputs = [{{ address = 0, {point} }}]\ninputs = [{{ address = 5 }}]"
    with Instrument() as plc, opened(LOOP + MODBUS + plc.link + keys) as (m, device):
        for data in (fault, good):
            for address, (word,) in enumerate(struct.iter_unpack(">H", data)):
                plc.tables.holding[address] = word
            assert math.isnan(m.outputs[0].to_value(*device.read(m.outputs))) == (data == fault)


@pytest.mark.parametrize(("timeout", "waited"), [("", "0.1 s"), ("timeout = 60\n", "0.15 s")])
def test_the_wait_for_a_silent_device_fits_the_sample_time(timeout, waited):
    with (
        Oven(quirks={4: None}) as plc,
        opened(LOOP.replace("30", "0.3") + timeout + plc.map) as (settings, device),
        pytest.raises(ConnectionError, match=f"no answer .* within {waited}"),
    ):
        device.read(settings.outputs)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("inputs = [{ address = 1, scale = 0 }]", "scale must not be 0"),
        ("inputs = [{ address = 1, table = 'input' }]", "its table is 'holding' or 'coil'"),
        ("inputs = [{ address = 1, bit = 2 }]", "it has no bit"),
        ("inputs = [{ address = 1, type = 'float32' }, { address = 2 }]", "overlaps"),
        ("inputs = [{ address = 65535, type = 'int32' }]", "past the table's end"),
        ("inputs = [{ address = 1, scale = 0.1, bad = [-999.9] }]", "no int16 reads -999.9"),
        ("inputs = [{ address = 1 }]\nserial = 'COM3'", "either host"),
        ("inputs = [{ address = 1 }]\nbaudrate = 9600", "baudrate does not go with host"),
        ("inputs = [{ address = 1, device_id = 0 }]\nrtu_over_tcp = true", "every device"),
    ],
)
def test_a_bad_map_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        open_map(f"{LOOP}{MODBUS}host = '127.0.0.1'\noutputs = [{{ address = 0 }}]\n{text}")


def test_a_switch_that_can_no_longer_be_read_makes_the_readings_bad(daemon, management):
    management.put("oven", CONFIG)
    switch = 'enabled = { table = "discrete", address = 0 }\n'
    with Oven() as plc, bridged(plc, daemon.step, keys=switch) as run:
        plc.tables.discrete[0] = 1
        run(2)
        assert management.get("oven")["status"] == "ok"
        plc.quirks[2] = 4
        run(1)
        assert management.get("oven")["status"] == "bad_reading"
