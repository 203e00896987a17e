"""Runs a simulated plant against a daemon, and sums up how it went."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from kernloop_client import StepClient
from kernloop_client.pacing import Pacer
from kernloop_plants.external import Array, initial_inputs


class SimulatedPlant(Protocol):
    y: Array  # the true outputs

    def measure(self) -> Array:
        """The outputs as the sensors read them, and then any disturbances."""

    def apply(self, u: ArrayLike) -> None:
        """Hold u for one sample."""


class Sample(NamedTuple):
    k: int
    u: Array  # held from k to k + 1
    y: Array  # the true outputs at k + 1
    r: Array | None  # what they should be; None where the setpoint is set over REST
    status: str


def run(
    plant: SimulatedPlant,
    config: dict,
    client: StepClient,
    pacer: Pacer,
    schedule: Callable[[], Array] | None,
) -> Iterator[Sample]:
    """Samples without end.

    In real time the plant moves on through the samples that the pacer misses, as a real one would.
    At any other pace it waits, so that its control does not depend on the machine's load, and a
    daemon that never answers is an error.
    """
    is_real_time = pacer.period == config["sample_time"]
    outputs, u, k = len(config["outputs"]), initial_inputs(config), 0
    for tick in pacer:
        while is_real_time and k < tick:
            plant.apply(u)
            k += 1
        readings, r = plant.measure(), schedule()[0] if schedule else None
        d = readings[outputs:] if config["disturbances"] else None
        result = client.step(readings[:outputs], r, d=d, applied=u, k=k)
        if not is_real_time and result.status in ("daemon_silent", "daemon_lost"):
            raise ConnectionError(f"the daemon stopped answering at sample {k}")
        if result.mode != "shadow":
            u = result.u
        plant.apply(u)
        yield Sample(k, u, plant.y.copy(), r, result.status)
        if result.status == "loop_deleted":
            raise ConnectionError("the loop was deleted")
        k += 1


class Summary:
    """Running totals, so that a run of any length takes the same memory."""

    def __init__(self, config: dict, scored_from: int = 0) -> None:
        self._names = [output["name"] for output in config["outputs"]]
        self._scored_from, self._scored = scored_from, 0
        self._squared, self._absolute = np.zeros((2, len(self._names)))
        self._statuses: Counter[str] = Counter()
        self._last: Sample | None = None

    def add(self, sample: Sample) -> None:
        self._last = sample
        self._statuses[sample.status] += 1
        if sample.r is not None and sample.k >= self._scored_from:
            self._scored += 1
            self._squared += (sample.y - sample.r) ** 2
            self._absolute += np.abs(sample.y - sample.r)

    def lines(self, pacer: Pacer) -> Iterator[str]:
        if self._last is None:
            return
        statuses = ", ".join(f"{count} {status}" for status, count in self._statuses.items())
        yield f"{self._statuses.total()} samples: {statuses}"
        if pacer.period:
            yield f"{pacer.overruns} overruns, {pacer.missed} missed ticks"
        for i, name in enumerate(self._names):
            line = f"{name}: ended at {self._last.y[i]:.5g}"
            if self._scored:
                mse, mae = self._squared[i] / self._scored, self._absolute[i] / self._scored
                line += f", MSE {mse:.3g}, MAE {mae:.3g} from sample {self._scored_from}"
            yield line
