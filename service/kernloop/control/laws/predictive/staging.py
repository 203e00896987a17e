"""A staged input stays on one level where continuous inputs can make up the rest. Scaled units.

Otherwise it would switch between two levels for ever, beside a trim valve that stands idle. Only
inputs that act the same way count, so a cooler never trims a heater.
"""

import math

import numpy as np

from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Matrix, Vector

RESERVE = 0.05  # that the continuous inputs must have left. Less switches back and forth sooner.


@kernel
def _can_make_up(
    gain: Matrix, spacing: Vector, u: Vector, errors: Vector, j: int, level: float
) -> bool:
    """Whether they have room for what input j would lack at that level, and for the errors."""
    for i in range(gain.shape[0]):
        way = math.copysign(1.0, u[j] - level if u[j] != level else errors[i] * gain[i, j])
        room = 0.0
        for other in range(u.size):
            if not spacing[other] and gain[i, other] * gain[i, j] > 0.0:
                room += abs(gain[i, other]) * max(1.0 - way * u[other] - RESERVE, 0.0)
        if gain[i, j] and room <= abs(gain[i, j] * (u[j] - level)):
            return False
    return True


@kernel
def hold_stages(
    gain: Matrix, spacing: Vector, u: Vector, errors: Vector, low: Vector, high: Vector
) -> None:
    """Pin each input that has a `spacing` to a level beside its last move u, where that will do."""
    for j in range(u.size):
        if not (spacing[j] and gain[:, j].any()):
            continue
        nearest = spacing[j] * round((u[j] + 1.0) / spacing[j]) - 1.0
        u[j] = nearest if abs(u[j] - nearest) < 1e-9 else u[j]
        other = nearest + spacing[j] * np.sign(u[j] - nearest)
        for level in nearest, other:
            if low[j] <= level <= high[j] and _can_make_up(gain, spacing, u, errors, j, level):
                low[j] = high[j] = level
                break
