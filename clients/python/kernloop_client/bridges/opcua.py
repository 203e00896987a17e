"""An OPC UA server, through asyncua."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from asyncua import ua
from asyncua.sync import Client, ThreadLoop
from pydantic import Field, field_validator

from kernloop_client.bridges.mapping import Map, Point, nearest

logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # the bridge reports each fault once

NUMBER_TYPES = {
    ua.VariantType.SByte: "int8",
    ua.VariantType.Byte: "uint8",
    ua.VariantType.Int16: "int16",
    ua.VariantType.UInt16: "uint16",
    ua.VariantType.Int32: "int32",
    ua.VariantType.UInt32: "uint32",
    ua.VariantType.Int64: "int64",
    ua.VariantType.UInt64: "uint64",
    ua.VariantType.Float: "float32",
    ua.VariantType.Double: "float64",
}
LINK_ERRORS = (OSError, ua.UaError)  # OSError includes TimeoutError


class Node(Point):
    node: str = Field(description="A node id, such as ns=2;s=Oven.Temperature.")

    def __str__(self) -> str:
        return self.node

    @field_validator("node")
    @classmethod
    def _is_a_node_id(cls, text: str) -> str:
        try:
            ua.NodeId.from_string(text)
        except ua.UaError as error:
            raise ValueError(f"{text!r} is not a node id, such as ns=2;s=Name") from error
        return text


class OpcUaMap(Map[Node]):
    url: str = Field(pattern=r"^opc\.tcp://")
    security: str = Field("", description="Policy,Mode,certificate,key,server certificate")
    application_uri: str = Field("urn:kernloop:bridge", description="As in the certificate.")
    user: str | None = None
    password_file: Path | None = None


class OpcUaDevice:
    def __init__(self, settings: OpcUaMap) -> None:
        self._settings = settings
        self._password = settings.password_file and settings.password_file.read_text().strip("\r\n")
        self._thread = ThreadLoop()
        self._thread.daemon = True
        self._thread.start()
        self._client: Client | None = None
        self._types: dict[str, ua.VariantType] = {}

    def read(self, points: Sequence[Node]) -> list[float]:
        with self._link() as client:
            readings = client.read_attributes([client.get_node(point.node) for point in points])
        return [_number(reading) for reading in readings]

    def write(self, points: Sequence[Node], raws: Sequence[float]) -> None:
        with self._link() as client:
            pairs = zip(points, raws, strict=True)
            refused = [point.node for point, raw in pairs if not self._write(client, point, raw)]
        if refused:
            raise ConnectionError(f"the server refused to write a number to {refused}")

    def close(self) -> None:
        self._disconnect()
        self._thread.stop()

    @contextmanager
    def _link(self) -> Iterator[Client]:
        try:
            yield self._client or self._connect()
        except LINK_ERRORS as error:
            self._disconnect()
            raise ConnectionError(f"no session with the OPC UA server: {error!r}") from error

    def _connect(self) -> Client:
        settings = self._settings
        client = Client(settings.url, timeout=settings.timeout, tloop=self._thread)
        client.application_uri = settings.application_uri
        # Servers allow few sessions, so one left behind by a broken link must soon expire.
        client.aio_obj.session_timeout = round(1000 * max(30, 3 * settings.sample_time))
        client.set_security_string(settings.security)
        if settings.user:
            client.set_user(settings.user)
        if self._password:
            client.set_password(self._password)
        client.connect()
        self._client = client
        return client

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        self._types.clear()
        if client:
            with suppress(*LINK_ERRORS):
                client.disconnect()

    def _write(self, client: Client, point: Node, raw: float) -> bool:
        node = client.get_node(point.node)
        try:
            if point.node not in self._types:
                self._types[point.node] = node.read_data_type_as_variant_type()
            if (kind := self._types[point.node]) not in NUMBER_TYPES:
                return False
            # PLCs refuse a value of another type, and one that carries a timestamp.
            node.write_value(ua.DataValue(ua.Variant(nearest(raw, NUMBER_TYPES[kind]), kind)))
        except ua.UaStatusCodeError:
            return False
        return True


def _number(reading: ua.DataValue) -> float:
    """Uncertain quality counts as bad: it is what a server reports with a stale last value."""
    value = reading.Value and reading.Value.Value
    is_good = reading.StatusCode is None or reading.StatusCode.is_good()
    return float(value) if is_good and isinstance(value, int | float) else math.nan
