"""Each sample: read the device, ask the daemon, write the move."""

import logging
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kernloop_client import StepClient, StepError
from kernloop_client.bridges.mapping import Device, Map, Point
from kernloop_client.wire import Cause

HEARTBEAT_WRAPS_AT = 2**15  # fits a 16-bit integer, signed or not

log = logging.getLogger(__name__)


class Bridge:
    """Writes nothing until the daemon has answered once, and no move while the loop is in shadow.

    The heartbeat counts only once the move is written, and stops when the daemon is lost.
    """

    def __init__(self, settings: Map, device: Device, client: StepClient) -> None:
        self._map, self._device, self._client = settings, device, client
        self._is_driving = False
        self._beats = 0
        self._conditions: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """However the bridge ends, it leaves the actuators that it drove at their safe inputs."""
        if not self._is_driving or (safe := self._client.safe) is None:
            return
        # The second try is on a new connection, in case the old one died unnoticed.
        if not any(self._write(self._map.inputs, safe) for _ in range(2)):
            raise ConnectionError("the safe inputs could not be written: check the actuators")

    def cycle(self, k: int) -> None:
        settings = self._map
        y, r, d, applied = self._read(
            settings.outputs,
            settings.setpoints,
            settings.disturbances,
            settings.applied or settings.inputs,
        )
        try:
            result = self._client.step(y, r or None, d=d or None, applied=applied, k=k)
        except (TimeoutError, StepError) as error:
            # The daemon may not be up yet, or the lease of a bridge that died may still run.
            if isinstance(error, StepError) and (self._is_driving or error.cause != Cause.LEASED):
                raise
            self._report("loop", str(error))
            return
        self._report("loop", f"{result.mode}, {result.status}")
        self._is_driving = result.mode != "shadow"
        if not math.isclose(self._client.sample_time or 0, settings.sample_time, rel_tol=1e-3):
            raise ValueError(
                f"sample_time is {settings.sample_time} s in the map, "
                f"but {self._client.sample_time} s in the loop"
            )
        if result.status == "loop_deleted":
            raise ConnectionError("the loop was deleted")
        if self._is_driving and not self._write(settings.inputs, result.u):
            return
        if settings.heartbeat and result.status != "daemon_lost":
            self._beats = (self._beats + 1) % HEARTBEAT_WRAPS_AT
            self._write([settings.heartbeat], [self._beats], "heartbeat")

    def _read(self, *groups: Sequence[Point]) -> list[list[float]]:
        """Each group's values in the user's units: NaN for a bad one, or if the link is down."""
        points = [point for group in groups for point in group]
        flags = [point.quality for point in points if point.quality]
        try:
            raws = self._device.read(points + flags)
        except ConnectionError as error:
            self._report("reading", str(error))
            return [[math.nan] * len(group) for group in groups]
        is_good = (abs(flag) > 0 for flag in raws[len(points) :])  # false for NaN too
        values = [
            point.to_value(raw) if not point.quality or next(is_good) else math.nan
            for point, raw in zip(points, raws, strict=False)
        ]
        bad = [str(p) for p, value in zip(points, values, strict=True) if math.isnan(value)]
        self._report("reading", f"no good value at {', '.join(bad)}" if bad else "ok")
        remaining = iter(values)
        return [[next(remaining) for _ in group] for group in groups]

    def _write(self, points: Sequence[Point], values: ArrayLike, topic: str = "writing") -> bool:
        raws = [point.to_raw(v) for point, v in zip(points, np.ravel(values), strict=True)]
        try:
            self._device.write(points, raws)
        except ConnectionError as error:
            self._report(topic, str(error))
            return False
        self._report(topic, "ok")
        return True

    def _report(self, topic: str, condition: str) -> None:
        """Logs changes only, so that a fault that lasts all night takes two lines."""
        if self._conditions.get(topic) != condition:
            self._conditions[topic] = condition
            log.info("%s: %s", topic, condition)
