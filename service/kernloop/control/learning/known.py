"""The model in use, as a refit is handed it."""

from dataclasses import dataclass

import numpy as np

from kernloop.control.design import Design, Provenance, Trim
from kernloop.control.response import Response
from kernloop.estimation.state_space import Noise
from kernloop.models.model import Model
from kernloop.runtime.state import Matrix, Vector


@dataclass(frozen=True)
class Known:
    model: Model
    noise: Noise
    provenance: Provenance
    trim: Trim
    response: Response

    @classmethod
    def of(cls, design: Design) -> "Known":
        provenance = design.provenance.copy()
        return cls(design.model.copy(), design.noise, provenance, design.trim, design.response)

    @property
    def slew(self) -> Vector:
        return self.provenance.slews(self.model.inputs)

    def signs_of_lost_inputs(self, gain: Matrix) -> Matrix:
        """For each input that these gains leave with no effect, the sign of its strongest before.

        The law would never move it again, and so would never find out that it does have one.
        """
        size = np.abs(was := self.response.gain)
        is_lost = ~gain.any(axis=0) & (np.arange(gain.shape[1]) < self.model.inputs)
        return np.sign(was) * (size == size.max(axis=0)) * is_lost
