"""Each sample: read the device, ask the daemon, write the move."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kernloop_client import StepClient, StepError
from kernloop_client.bridges.device import Bad, Device, RefusedError
from kernloop_client.bridges.mapping import Map, Point
from kernloop_client.codes import ALARM_CODES
from kernloop_client.wire import STATUSES, Cause

HEARTBEAT_WRAPS_AT = 2**15  # fits a 16-bit integer, signed or not
PATIENCE = 3.0  # seconds for a link to come up, at the start and the end: more delays both
RETRY_PAUSE = 0.1
ALARMS = {STATUSES[code] for code in ALARM_CODES}

log = logging.getLogger(__name__)


class Bridge:
    """Writes nothing until the daemon has answered once, and no move while another has the plant.

    The heartbeat counts only once the move is written, and stops when the daemon is lost.
    """

    def __init__(self, settings: Map, device: Device, client: StepClient) -> None:
        self._map, self._device, self._client = settings, device, client
        self._is_driving = False
        self._is_enabled = self._is_remote = False
        self._mode = ""
        self._may_trip = False  # the loop was stopped with no alarm, so any alarm is a new runaway
        self._accepted = np.full(len(settings.inputs), np.nan)  # the last move that each one took
        self._is_refused = np.zeros(len(settings.inputs), bool)
        self._beats = 0
        self._conditions: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """However the bridge ends, it leaves the actuators that it drove at their safe inputs."""
        if not self._is_driving or (safe := self._client.safe) is None:
            return
        # The first try may only show that the connection died unnoticed.
        if not (self._write_move(safe) or _keep_trying(lambda: self._write_move(safe))):
            raise ConnectionError("the safe inputs could not be written: check the actuators")
        self._set_driving(False)

    def wait_for_readings(self) -> None:
        """Lets the link come up, so that the loop starts from where the actuators are."""
        _keep_trying(lambda: not np.isnan(np.concatenate(self._read(quietly=True))).any())

    def cycle(self, k: int) -> None:
        settings = self._map
        y, r, d, feedback, enabled, remote = self._read()
        self._is_enabled = _all_on(enabled, self._is_enabled)
        self._is_remote = _all_on(remote, self._is_remote)
        # In shadow the loop is there to learn from the PLC's moves.
        is_running = self._is_enabled and (self._is_remote or self._mode == "shadow")
        if is_running and np.isnan(enabled + remote).any():
            y = [math.nan] * len(y)  # the plant may have stopped unseen: hold, then go safe
        try:
            applied = self._applied(feedback)
            result = self._client.step(y, r or None, d or None, applied, k, enabled=is_running)
        except (TimeoutError, StepError) as error:
            # The daemon may not be up yet, or the lease of a bridge that died may still run.
            if isinstance(error, StepError) and (self._is_driving or error.cause != Cause.LEASED):
                raise
            self._report("loop", str(error))
            return
        self._report("loop", f"{result.mode}, {result.status}")
        if not math.isclose(self._client.sample_time or 0, settings.sample_time, rel_tol=1e-3):
            raise ValueError(
                f"sample_time is {settings.sample_time} s in the map, "
                f"but {self._client.sample_time} s in the loop"
            )
        self._mode = result.mode
        self._may_trip = not is_running and (self._may_trip or result.status == "disabled")
        # Without `remote`, a stop may mean that something else has the actuators. Only a runaway
        # then takes them back, and not an older alarm, which may be why they were handed over.
        has_tripped = self._may_trip and result.status in ALARMS
        is_ours = self._is_enabled or bool(settings.remote) or has_tripped
        self._set_driving(is_ours and self._is_remote and result.mode != "shadow")
        if result.status == "loop_deleted":
            raise ConnectionError("the loop was deleted")
        if self._is_driving and result.status != "disabled" and not self._write_move(result.u):
            return
        if settings.heartbeat and result.status != "daemon_lost":
            self._beats = (self._beats + 1) % HEARTBEAT_WRAPS_AT
            self._write([settings.heartbeat], [self._beats], "heartbeat")

    def _set_driving(self, is_driving: bool) -> None:
        self._is_driving = is_driving
        if is_driving and (safe := self._client.safe) is not None:
            self._device.set_will(self._map.inputs, _raws(self._map.inputs, safe))
        else:
            self._device.set_will([], [])
            self._accepted[:], self._is_refused[:] = np.nan, False

    def _applied(self, feedback: list[float]) -> ArrayLike:
        """What cannot be read back is at the last move that it took, so that a refusal shows."""
        # With no such move there is no true value to give. An impossible one shows in the status.
        held = np.where(self._is_refused & np.isnan(self._accepted), np.inf, self._accepted)
        if not feedback:
            return held
        is_sensor_fault = bool(self._map.applied) & ~self._is_refused
        return np.where(np.isnan(feedback) & ~is_sensor_fault, held, feedback)

    def _read(self, quietly: bool = False) -> list[list[float]]:
        """Each group's values in the user's units: NaN for a bad one, or if the link is down."""
        groups = self._map.read
        points = [point for group in groups for point in group]
        try:
            raws = self._device.read(points + [point.quality for point in points if point.quality])
        except ConnectionError as error:
            values, condition = [math.nan] * len(points), str(error)
        else:
            qualities = iter(raws[len(points) :])
            values = [
                _value(point, raw, next(qualities) if point.quality else None)
                for point, raw in zip(points, raws, strict=False)
            ]
            pairs = zip(points, values, strict=True)
            bad = [f"{point} ({value.cause})" for point, value in pairs if isinstance(value, Bad)]
            condition = f"no good value at {', '.join(bad)}" if bad else "ok"
        if not quietly:
            self._report("reading", condition)
        remaining = iter(values)
        return [[next(remaining) for _ in group] for group in groups]

    def _write_move(self, u: ArrayLike) -> bool:
        self._is_refused[:] = self._write(self._map.inputs, u, "writing")
        self._accepted = np.where(self._is_refused, self._accepted, u)
        return not self._is_refused.any()

    def _write(self, points: Sequence[Point], values: ArrayLike, topic: str) -> list[bool]:
        """For each point, whether it failed."""
        try:
            self._device.write(points, _raws(points, values))
        except ConnectionError as error:
            self._report(topic, str(error))
            if isinstance(error, RefusedError):
                return [bool(cause) for cause in error.causes]
            return [True] * len(points)
        self._report(topic, "ok")
        return [False] * len(points)

    def _report(self, topic: str, condition: str) -> None:
        """Logs changes only, so that a fault that lasts all night takes two lines."""
        if self._conditions.get(topic) != condition:
            self._conditions[topic] = condition
            log.info("%s: %s", topic, condition)


def _all_on(flags: list[float], before: bool) -> bool:
    """A flag that cannot be read changes nothing."""
    return 0 not in flags and (before or not np.isnan(flags).any())


def _value(point: Point, raw: float, quality: float | None) -> float:
    if isinstance(raw, Bad):
        return raw
    if isinstance(quality, Bad):
        return Bad(f"its quality flag: {quality.cause}")
    if point.quality and quality is not None and not abs(point.quality.to_value(quality)) > 0:
        return Bad("its quality flag says so")
    value = point.to_value(raw)
    return value if math.isfinite(value) else Bad(f"it reads {raw:g}")


def _raws(points: Sequence[Point], values: ArrayLike) -> list[float]:
    return [point.to_raw(value) for point, value in zip(points, np.ravel(values), strict=True)]


def _keep_trying(attempt: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(RETRY_PAUSE)
    return True
