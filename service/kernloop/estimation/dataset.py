"""The samples that a model is fitted to, in scaled units."""

from dataclasses import dataclass
from enum import Enum

from kernloop.runtime.state import IndexMatrix, Indices, Matrix, Vector


class Upsets(Enum):
    """What moves the outputs besides their drivers. With no new upset, a fit is a free run."""

    ANY = 0
    FADING = 1  # only what was left, at the first row, of an earlier one
    NONE = 2


@dataclass(frozen=True)
class Dataset:
    """Row k of `signals` holds y(k), d(k) and the u(k) that answered them.

    The rows from `first` on are fitted, and the other arrays have one entry for each of those.
    The rows before it only give the inputs' past, so `first` also bounds the dead times.
    """

    signals: Matrix  # (rows, outputs + inputs + disturbances); a missing y repeats the last one
    inputs: int
    first: int
    seen: IndexMatrix  # (fitted rows, outputs) 1 where there was a reading
    restarts: Indices  # 1 after a gap: nothing is learned across it
    weights: Vector  # what a row says about the plant: 0 where only feedback moved the inputs
    recency: Vector  # what it says about the disturbances
    scale: float  # ticks: about the time in which the loop can answer an error
    sensor_floor: Vector  # (outputs,) least sensor variance
    upsets: Upsets = Upsets.ANY  # only the paths heed it
    is_offline: bool = False  # no loop waits for the paths, so their search is more thorough

    @property
    def outputs(self) -> int:
        return self.seen.shape[1]

    @property
    def disturbances(self) -> int:
        return self.signals.shape[1] - self.outputs - self.inputs
