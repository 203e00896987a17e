"""A Modbus TCP device, through pymodbus."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, Self, cast

from pydantic import Field, model_validator
from pymodbus import ModbusException
from pymodbus.client import ModbusTcpClient

from kernloop_client.bridges.mapping import Map, Point, nearest

logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # the bridge reports each fault once


class Register(Point):
    address: int = Field(ge=0, le=65535, description="From 0, as on the wire: 40001 is 0.")
    table: Literal["holding", "input", "coil", "discrete"] = "holding"
    type: Literal["int16", "uint16", "int32", "uint32", "float32", "float64"] = "int16"

    def __str__(self) -> str:
        return f"{self.table} {self.address}"

    @property
    def words(self) -> int:
        return int(self.type[-2:]) // 16


class ModbusMap(Map[Register]):
    host: str
    port: int = Field(502, ge=1, le=65535)
    device_id: int = Field(1, ge=0, le=255)
    word_order: Literal["big", "little"] = Field("big", description="big: high word first.")

    @model_validator(mode="after")
    def _writes_separate_holding_registers(self) -> Self:
        taken: set[int] = set()
        for point in self.written:
            addresses = range(point.address, point.address + point.words)
            if point.table != "holding":
                raise ValueError(f"address {point.address} is written, so its table is 'holding'")
            if taken.intersection(addresses):
                raise ValueError(f"address {point.address} overlaps another that is written")
            taken.update(addresses)
        return self


class ModbusDevice:
    def __init__(self, settings: ModbusMap) -> None:
        self._settings = settings
        self._client = ModbusTcpClient(
            settings.host, port=settings.port, timeout=settings.timeout, retries=0
        )

    def read(self, points: Sequence[Register]) -> list[float]:
        with self._link():
            return [self._read(point) for point in points]

    def write(self, points: Sequence[Register], raws: Sequence[float]) -> None:
        with self._link():
            pairs = zip(points, raws, strict=True)
            refused = [point.address for point, raw in pairs if not self._write(point, raw)]
        if refused:
            raise ConnectionError(f"the device refused to write addresses {refused}")

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _link(self) -> Iterator[None]:
        try:
            yield  # pymodbus connects when a request needs it
        except ModbusException as error:
            self.close()
            where = f"{self._settings.host}:{self._settings.port}"
            raise ConnectionError(f"no answer from {where}: {error}") from error

    def _read(self, point: Register) -> float:
        client, is_bit = self._client, point.table in ("coil", "discrete")
        request = {
            "holding": client.read_holding_registers,
            "input": client.read_input_registers,
            "coil": client.read_coils,
            "discrete": client.read_discrete_inputs,
        }[point.table]
        count = 1 if is_bit else point.words
        reply = request(point.address, count=count, device_id=self._settings.device_id)
        if reply.isError() or len(reply.bits if is_bit else reply.registers) < count:
            return math.nan
        if is_bit:
            return float(reply.bits[0])
        kind, order = client.DATATYPE[point.type.upper()], self._settings.word_order
        return cast(float, client.convert_from_registers(reply.registers, kind, order))

    def _write(self, point: Register, raw: float) -> bool:
        client = self._client
        kind, order = client.DATATYPE[point.type.upper()], self._settings.word_order
        words = client.convert_to_registers(nearest(raw, point.type), kind, order)
        reply = client.write_registers(point.address, words, device_id=self._settings.device_id)
        return not reply.isError()
