"""Follows a signal from turn to turn, and tells when its swings keep time and do not die away."""

import math

import numpy as np

from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Indices, Matrix, State, Vector, copies

HALF_CYCLES = 6  # in a run. Fewer act sooner, and take more loads for oscillations.
GROWING, GROWTHS = 1.15, 3  # a run also ends after so many swings in a row, each this much larger
SURGING, SURGE_LASTS = 1.5, 3.0  # a factor, and times `quick`. Loads seldom swing like that.
TURN = 0.3  # of a swing: less is a ripple on it
DYING = 0.75  # the last swing of a run over its second, under which it is dying away
JITTER = 0.4  # the logarithm by which the swings of a loop may differ in length


class Swings(State):
    """Each array has a row for each signal."""

    heading: Vector  # +1 while it rises, -1 while it falls
    extreme: Vector  # the farthest that it has gone that way
    turn: Vector  # where it last turned
    age: Indices  # ticks since then
    half_period: Vector
    halves: Matrix  # (signals, 2) the ticks that the last fall and the last rise took
    second: Vector  # the size of the second swing of this run,
    latest: Vector  # and of the latest
    count: Indices  # regular swings in a row,
    growths: Indices  # and growing ones
    may_surge: bool = False  # not for errors, which do that under a run of loads
    surges: Indices  # large swings in a row that each surge beyond the last, however irregular


def make_swings(signals: int, may_surge: bool = False) -> Swings:
    names = "extreme", "turn", "age", "half_period", "second", "latest"
    zeros = copies(np.zeros(signals), (*names, "count", "growths", "surges"))
    return Swings(
        may_surge=may_surge, heading=np.ones(signals), halves=np.zeros((signals, 2)), **zeros
    )


@kernel
def follow_swings(
    swings: Swings, i: int, value: float, smallest: float, large: float, quick: float
) -> float:
    """Each tick. When signal i ends a run of lasting swings, returns their size, and else 0.

    Growth ends a run only once the swings are `large`. Swings that take under `quick` ticks are too
    coarsely timed to be compared closely.
    """
    swings.age[i] += 1
    if (value - swings.extreme[i]) * swings.heading[i] > 0.0:
        swings.extreme[i] = value
    swing, age, usual = (
        abs(swings.extreme[i] - swings.turn[i]),
        swings.age[i],
        swings.half_period[i],
    )
    swings.surges[i] *= swings.may_surge and age < SURGE_LASTS * quick
    is_surge = swings.surges[i] > 0 and swing > SURGING * swings.latest[i]
    if is_surge and swings.surges[i] == GROWTHS - 1:
        swings.count[i], swings.surges[i], swings.growths[i] = 0, 0, GROWTHS
        return swing  # at once: its end could be far off
    if abs(value - swings.extreme[i]) < max(smallest, TURN * swing * (swings.count[i] > 1)):
        if age > 3 * usual + 2:
            swings.count[i] = 0
        return 0.0
    is_regular, way = 0.4 * usual - 1 < age < 2.5 * usual + 1, int(swings.heading[i] > 0.0)
    if swings.count[i] > 2 and age > quick:  # a loop keeps time, and random loads do not
        is_regular &= abs(math.log(age / swings.halves[i, way])) < JITTER
    swings.halves[i, way] = age
    swings.count[i] = swings.count[i] + 1 if is_regular else 1
    swings.half_period[i] += (age - usual) / swings.count[i]
    swings.surges[i] = swings.surges[i] + 1 if is_surge else swing > large / 2
    grows = swings.count[i] > 1 and swing > GROWING * swings.latest[i]
    swings.growths[i], swings.latest[i] = swings.growths[i] + 1 if grows else 0, swing
    if swings.count[i] == 2:
        swings.second[i] = swing
    swings.turn[i], swings.extreme[i] = swings.extreme[i], value
    swings.heading[i], swings.age[i] = -swings.heading[i], 0
    if swings.count[i] < HALF_CYCLES and (swings.growths[i] < GROWTHS or swing < large):
        return 0.0
    swings.count[i] = 0
    return swing if swing > DYING * swings.second[i] else 0.0
