"""Modbus devices, over TCP or a serial line, through pymodbus."""

import logging
from collections.abc import Callable, Sequence
from typing import Literal, Self, TypeVar, cast

import numpy as np
from pydantic import Field, model_validator
from pymodbus import FramerType, ModbusException
from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException
from pymodbus.pdu import ModbusPdu, PDUexception

from kernloop_client.bridges.device import Bad, Device, RefusedError
from kernloop_client.bridges.mapping import Map, Point, nearest

logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # the bridge reports each fault once
log = logging.getLogger(__name__)

WRITE_ONE, WRITE_MANY = 6, 16  # function codes
ILLEGAL_FUNCTION = 1
EXCEPTIONS = {  # Modbus Application Protocol 1.1b3, section 7
    ILLEGAL_FUNCTION: "illegal function",
    2: "illegal data address",
    3: "illegal data value",
    4: "server device failure",
    5: "acknowledge",
    6: "server device busy",
    8: "memory parity error",
    10: "gateway path unavailable",
    11: "gateway target device failed to respond",
}
SERIAL_KEYS = {"baudrate", "parity", "stop_bits"}

T = TypeVar("T")


class Register(Point):
    address: int = Field(ge=0, le=65535, description="From 0, as on the wire: 40001 is 0.")
    table: Literal["holding", "input", "coil", "discrete"] = "holding"
    type: Literal["int16", "uint16", "int32", "uint32", "float32", "float64"] = "int16"
    bit: int | None = Field(None, ge=0, description="Read only this bit. 0 is the lowest.")
    device_id: int | None = Field(None, ge=0, le=255, description="Default: the map's.")

    def __str__(self) -> str:
        device = "" if self.device_id is None else f" of device {self.device_id}"
        return f"{self.table} {self.address}{device}"

    @property
    def is_bit(self) -> bool:
        return self.table in ("coil", "discrete")

    @property
    def size(self) -> int:
        """How many addresses it takes."""
        return 1 if self.is_bit else int(self.type[-2:]) // 16

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        is_whole, bits = "int" in self.type and not self.is_bit, 16 * self.size
        if self.address + self.size > 65536:
            raise ValueError(f"a {self.type} at address {self.address} runs past the table's end")
        if self.bit is not None and not (is_whole and self.bit < bits):
            raise ValueError(f"bit needs a whole-number register, and must be under {bits}")
        for i, code in enumerate(self.bad if is_whole else []):
            if code % 1 or not -(2 ** (bits - 1)) <= code < 2**bits:
                raise ValueError(f"bad takes raw values, and no {self.type} reads {code:g}")
            # Manuals give fault codes in hexadecimal: 0x8000 in an int16 reads as -32768.
            self.bad[i] = float(np.int64(code).astype(self.type))
        return self


class ModbusMap(Map[Register]):
    host: str | None = Field(None, min_length=1)
    port: int = Field(502, ge=1, le=65535)
    rtu_over_tcp: bool = Field(False, description="For a gateway that passes bytes unchanged.")
    serial: str | None = Field(None, min_length=1, description="Such as /dev/ttyUSB0 or COM3.")
    baudrate: int = Field(9600, gt=0)
    parity: Literal["none", "even", "odd"] = "none"
    stop_bits: Literal[1, 2] = 1
    device_id: int = Field(1, ge=0, le=255)
    word_order: Literal["big", "little"] = Field("big", description="big: high word first.")
    write_function: Literal[6, 16] | None = Field(None, description="Default: whichever works.")

    @property
    def answer_time(self) -> float:
        """Frames do get lost, and the wait for one must not cost the samples that follow."""
        return min(super().answer_time, self.sample_time / 2)

    def device_of(self, point: Register) -> int:
        return self.device_id if point.device_id is None else point.device_id

    @model_validator(mode="after")
    def _has_one_link(self) -> Self:
        if bool(self.host) == bool(self.serial):
            raise ValueError("give either host, for TCP, or serial, for RTU")
        link, others = ("host", SERIAL_KEYS) if self.host else ("serial", {"port", "rtu_over_tcp"})
        if stray := sorted(self.model_fields_set & others):
            raise ValueError(f"{stray[0]} does not go with {link}")
        if (self.serial or self.rtu_over_tcp) and 0 in map(self.device_of, self.written):
            raise ValueError("device_id 0 would write to every device on the line")
        return self

    @model_validator(mode="after")
    def _writes_whole_and_separate_points(self) -> Self:
        taken: set[tuple[int, str, int]] = set()
        for point in self.written:
            if point.table not in ("holding", "coil") or point.bit is not None:
                raise ValueError(
                    f"address {point.address} is written, so its table is 'holding' or 'coil', "
                    "and it has no bit"
                )
            device = self.device_of(point)
            cells = {(device, point.table, point.address + i) for i in range(point.size)}
            if taken & cells:
                raise ValueError(f"address {point.address} overlaps another that is written")
            taken |= cells
        if self.heartbeat and self.heartbeat.is_bit:
            raise ValueError("the heartbeat counts, so its table is 'holding'")
        return self


class ModbusDevice(Device[Register]):
    def __init__(self, settings: ModbusMap) -> None:
        self._settings = settings
        self._functions: dict[str, int] = {}  # the one to write each point with
        self._proven: set[str] = set()  # points whose function has worked
        self._client: ModbusSerialClient | ModbusTcpClient
        timeout = settings.answer_time
        if timeout < (settings.timeout or 0):
            log.warning("timeout is cut to %g s, which is half the sample time", timeout)
        if settings.serial:
            self._where = settings.serial
            self._client = ModbusSerialClient(
                settings.serial,
                baudrate=settings.baudrate,
                parity=settings.parity[0].upper(),
                stopbits=settings.stop_bits,
                timeout=timeout,
                retries=0,
            )
        else:
            self._where = f"{settings.host}:{settings.port}"
            framer = FramerType.RTU if settings.rtu_over_tcp else FramerType.SOCKET
            self._client = ModbusTcpClient(
                str(settings.host), port=settings.port, framer=framer, timeout=timeout, retries=0
            )

    def read(self, points: Sequence[Register]) -> list[float]:
        return self._ask_each(points, lambda i: self._read(points[i]), Bad("no answer"))

    def write(self, points: Sequence[Register], raws: Sequence[float]) -> None:
        causes = self._ask_each(points, lambda i: self._write(points[i], raws[i]), "no answer")
        if any(causes):
            raise RefusedError(points, causes)

    def close(self) -> None:
        self._client.close()

    def _ask_each(self, points: Sequence[Register], ask: Callable[[int], T], silence: T) -> list[T]:
        """A silent device costs one timeout, and spoils nothing for the others on its line."""
        answers: dict[int, T] = {}
        silent: set[int] = set()
        for i, device in enumerate(map(self._settings.device_of, points)):
            if device in silent:
                continue
            try:
                answers[i] = ask(i)  # pymodbus connects when a request needs it
            except (ConnectionException, OSError) as error:
                self.close()
                raise ConnectionError(f"no connection to {self._where}") from error
            except ModbusException:
                self.close()  # or a late answer could pass for the next one
                silent.add(device)
        if not answers:
            timeout = self._settings.answer_time
            raise ConnectionError(f"no answer from {self._where} within {timeout:.3g} s")
        return [answers.get(i, silence) for i in range(len(points))]

    def _read(self, point: Register) -> float:
        client = self._client
        request = {
            "holding": client.read_holding_registers,
            "input": client.read_input_registers,
            "coil": client.read_coils,
            "discrete": client.read_discrete_inputs,
        }[point.table]
        reply = request(point.address, count=point.size, device_id=self._settings.device_of(point))
        if reply.isError():
            return Bad(_refusal(reply))
        if point.is_bit and reply.bits:
            return float(reply.bits[0])
        if len(reply.registers) != point.size:
            return Bad("an answer of the wrong length")
        kind, order = client.DATATYPE[point.type.upper()], self._settings.word_order
        raw = cast(float, client.convert_from_registers(reply.registers, kind, order))
        return raw if point.bit is None else int(raw) >> point.bit & 1

    def _write(self, point: Register, raw: float) -> str:
        """Why the device refused, or "" if it did not."""
        client, settings, name = self._client, self._settings, str(point)
        if point.is_bit:
            is_on, device = bool(nearest(raw, "bool")), settings.device_of(point)
            return _refusal(client.write_coil(point.address, is_on, device_id=device))
        if settings.write_function:
            return _refusal(self._write_registers(point, raw, settings.write_function))

        function = self._functions.get(name, WRITE_MANY)
        other = WRITE_ONE if function == WRITE_MANY else WRITE_MANY
        try:
            reply = self._write_registers(point, raw, function)
        except ModbusException:
            # Some devices ignore a function that they lack. But silence is too weak a reason to
            # write a long number in halves.
            if name not in self._proven and point.size == 1:
                self._functions[name] = other
            raise
        if isinstance(reply, PDUexception) and reply.exception_code == ILLEGAL_FUNCTION:
            # Half of a new float is near the old one or the new. Half of an integer may be far off.
            if other == WRITE_ONE and point.size > 1 and "int" in point.type:
                return f"it lacks function 16, which {point.type} needs to be written whole"
            function, reply = other, self._write_registers(point, raw, other)
        if not reply.isError():
            self._functions[name] = function
            self._proven.add(name)
        return _refusal(reply)

    def _write_registers(self, point: Register, raw: float, function: int) -> ModbusPdu:
        client, device = self._client, self._settings.device_of(point)
        kind, order = client.DATATYPE[point.type.upper()], self._settings.word_order
        words = client.convert_to_registers(nearest(raw, point.type), kind, order)
        if function == WRITE_MANY:
            return client.write_registers(point.address, words, device_id=device)
        for address, word in enumerate(words, point.address):
            if (reply := client.write_register(address, word, device_id=device)).isError():
                break
        return reply


def _refusal(reply: ModbusPdu) -> str:
    if not isinstance(reply, PDUexception):
        return ""
    code = reply.exception_code
    return f"exception {code}, {EXCEPTIONS.get(code, 'not in the standard')}"
