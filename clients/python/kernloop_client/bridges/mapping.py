"""A bridge's TOML map: where each signal lives on the device, and how it is scaled."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Point(Settings):
    """A number on the device: value = raw * scale + offset. Each protocol adds its address."""

    scale: float = 1.0
    offset: float = 0.0
    bad: list[float] = Field([], description="Raw values by which the device reports a fault.")
    quality: Self | None = Field(None, description="A flag that is 0 while this point is bad.")

    @model_validator(mode="after")
    def _can_be_inverted(self) -> Self:
        if self.scale == 0:
            raise ValueError("scale must not be 0")
        return self

    def to_value(self, raw: float) -> float:
        return math.nan if raw in self.bad else raw * self.scale + self.offset

    def to_raw(self, value: float) -> float:
        return (value - self.offset) / self.scale


P = TypeVar("P", bound=Point)


class Device(Protocol[P]):  # type: ignore[misc]
    """Connects when first used and after any failure, which it raises as ConnectionError."""

    def read(self, points: Sequence[P]) -> list[float]:
        """Raw values; NaN where the device refuses a point or marks it bad."""

    def write(self, points: Sequence[P], raws: Sequence[float]) -> None:
        """Tries every point, then raises if any was refused."""

    def close(self) -> None: ...


class Map(Settings, Generic[P]):
    """Each list is in the order of the loop's configuration."""

    protocol: str
    loop: str
    sample_time: float = Field(gt=0, description="The loop's, in seconds.")
    daemon: str = "tcp://127.0.0.1:5555"
    keys: Path | None = Field(None, description="The folder of CURVE keys, if the daemon has any.")
    timeout: float = Field(1.0, gt=0, description="Seconds to wait for the device.")
    outputs: list[P] = Field(min_length=1, description="Measurements, read.")
    inputs: list[P] = Field(min_length=1, description="Actuator commands, written.")
    applied: list[P] = Field([], description="Actuator feedback. Default: `inputs`, read back.")
    disturbances: list[P] = []
    setpoints: list[P] = Field([], description="Default: the setpoint that was set over REST.")
    heartbeat: P | None = Field(None, description="Counts up while the loop is in control.")

    @model_validator(mode="after")
    def _lists_pair_up(self) -> Self:
        for key, partner in (("applied", "inputs"), ("setpoints", "outputs")):
            if len(getattr(self, key)) not in (0, len(getattr(self, partner))):
                raise ValueError(f"{key} needs one entry for each of the {partner}, or none")
        return self

    @property
    def written(self) -> list[P]:
        return [*self.inputs, *([self.heartbeat] if self.heartbeat else [])]


def nearest(raw: float, kind: str) -> float:
    """The nearest number that a type such as "int16" holds: saturated, never wrapped."""
    if kind.startswith("float"):
        return float(raw)
    limits = np.iinfo(kind)
    return min(max(round(raw), limits.min), limits.max)
