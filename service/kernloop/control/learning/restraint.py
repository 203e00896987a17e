"""Keeps the inputs of a loop that has begun to swing near their mean, until it has been detuned.

A swing then cannot grow, whatever the model says. An input that leans on its bound for longer
than a swing would is answering a load, and is soon let go. Scaled units, each tick.
"""

import numpy as np

from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import clip
from kernloop.runtime.state import State, Vector

ROOM = 0.1  # to each side. Less stops a swing sooner, and leaves less for a load.
FREE = 2.0  # the whole range
EASING = 8.0  # half periods in which the room doubles,
LEANING = 1.5  # or for which an input must lean on its bound for that


class Restraint(State):
    mean: Vector  # (inputs,)
    leant: Vector  # ticks for which each has stood at its upper bound, or minus that at its lower
    room: float = FREE
    half_period: float = 1.0  # ticks


def make_restraint(inputs: int) -> Restraint:
    return Restraint(mean=np.zeros(inputs), leant=np.zeros(inputs))


@kernel
def begin_restraint(restraint: Restraint, half_period: float) -> None:
    restraint.room, restraint.half_period = ROOM, half_period


@kernel
def end_restraint(restraint: Restraint) -> None:
    restraint.room = FREE


@kernel
def restrain(
    restraint: Restraint, u: Vector, halves: Vector, scale: float, low: Vector, high: Vector
) -> None:
    """Narrows the bounds of the move after u. `halves` holds the half periods of its swings."""
    is_load, mean, leant, room = False, restraint.mean, restraint.leant, restraint.room
    for j in range(u.size):
        side = np.sign(u[j] - mean[j]) * (abs(u[j] - mean[j]) > 0.9 * room)
        leant[j] = leant[j] + side if leant[j] * side > 0.0 else side
        is_load |= abs(leant[j]) > LEANING * restraint.half_period
        mean[j] += (u[j] - mean[j]) / clip(2.0 * halves[j], scale, 4.0 * scale)
    if room >= FREE:
        return
    restraint.room = room = room * 2.0 ** (
        1.0 / (restraint.half_period * (0.5 if is_load else EASING))
    )
    for j in range(u.size):
        least, most = low[j], high[j]
        low[j], high[j] = clip(mean[j] - room, least, most), clip(mean[j] + room, least, most)
