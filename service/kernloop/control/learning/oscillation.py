"""Notices a loop that oscillates, and finds out whose doing that is. Scaled units, each tick.

An oscillation is a run of regular swings, of an error or of an input. Each one raises the level:
first the law is made more cautious, then the PID takes over, and last the loop trips.

Swings that grow, or that strain the inputs at a pace which no feedback could follow, are the loop's
own. For any others the detuning is an experiment. Where the loop excites itself, the output's swing
over the input's is the plant's gain at that period, whatever the tuning. If that ratio changes with
the tuning, the swings come from outside: the level goes back, and such swings are put up with.
"""

import math
from typing import Any, Self

import numpy as np

from kernloop.control.learning.restraint import Restraint, make_restraint
from kernloop.control.learning.swings import (
    GROWTHS,
    HALF_CYCLES,
    Swings,
    follow_swings,
    make_swings,
)
from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Matrix, State, Vector, copies

SMALLEST_SWING, SMALLEST_STRAIN = 0.008, 0.04  # of an error and of an input, peak to peak
STRAIN = 0.5  # swings that move the inputs less than this never call for the PID
LARGE_STRAIN, UNUSUAL = (
    0.3,
    3.0,
)  # of an input; and times its usual swing, which is its answer to noise and loads
SLOWEST = 5.0  # time scales in a half period: the loop cannot excite anything slower,
FUTILE = 1.2  # nor reject anything quicker
ANSWERING = 3.0  # time scales for which the inputs push and brake after a new setpoint
BETTER, WORSE = 0.7, 2.0  # swings after a detuning, over those before it, that show what it did
HARMFUL = 0.3  # smaller swings do less harm than stopping the plant would
SAME_PERIOD, SAME_RATIO = 0.2, 0.25  # as logarithms
LARGE_MOVE, THRASHING = 0.2, 10.0  # of an input: swings need not be regular to be too much
LATE_MEMORY = 20.0  # time scales. Two late answers in about that long are the loop's own swings.
PID_LEVEL, TRIP_LEVEL = 3, 5
PATIENCE = 3  # settling times of calm before the level falls by one

CALM, SUSPECTED, OWN, OUTSIDE = range(4)


class Oscillation(State):
    errors: Swings
    moves: Swings
    restraint: Restraint
    tolerated: Vector  # (outputs,) swings of this size come from outside
    bands: Vector  # errors within these are none; the caller fills them
    r: Vector  # the setpoints when they last did something new,
    slope: Vector  # how they were going then,
    steady: Vector  # and the ticks since
    u: Vector  # (inputs,)
    usual_strain: Vector
    u_low: Matrix  # (outputs, inputs) over the last cycle of this run
    u_high: Matrix
    rhythm: float = 0.0  # the period of a load that the model knows of, or 0
    level: int = 0
    strikes: int = 0  # the level that it last rose to; a better model lowers only the level
    last_swing: float = 0.0  # when the level last rose,
    last_strain: float = 0.0  # with the inputs' swing
    last_half_period: float = 0.0
    testing: int = 0  # ticks for which the swings may yet show that they outlast the detuning,
    untested: int = 0  # the level from before it,
    tested: int = 0  # the output,
    remains: float = 0.0  # and its largest swing at that period in the second half of those ticks
    thrashing: float = 0.0  # the inputs' recent travel, in large moves
    late_answers: float = 0.0  # lately: a guard was about to check an output, and then it came
    calm: int = 0
    patience: float = PATIENCE

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> Self:
        """Swings that were being followed in another layout are followed afresh."""
        new = make_oscillation(*fields["u_low"].shape).fields()
        return cls(**{name: fields.get(name, value) for name, value in new.items()})


def make_oscillation(outputs: int, inputs: int) -> Oscillation:
    return Oscillation(
        errors=make_swings(outputs),
        moves=make_swings(inputs, may_surge=True),
        restraint=make_restraint(inputs),
        **copies(np.zeros(outputs), ("tolerated", "bands", "r", "slope", "steady")),
        **copies(np.zeros(inputs), ("u", "usual_strain")),
        **copies(np.zeros((outputs, inputs)), ("u_low", "u_high")),
    )


@kernel
def forget_swings(watch: Oscillation) -> None:
    """Something else explains those so far."""
    for swings in watch.errors, watch.moves:
        swings.count.fill(0)
        swings.growths.fill(0)
        swings.surges.fill(0)


@kernel
def is_building_up(watch: Oscillation) -> bool:
    """Whether some swings have begun to grow. A tuning would take them for loads."""
    for swings in watch.errors, watch.moves:
        for i in range(swings.count.size):
            if swings.count[i] > 2 and swings.growths[i] > 0:
                return True
    return False


@kernel
def _strain(watch: Oscillation, i: int, u: Vector) -> float:
    """The largest swing of an input, late in this output's run."""
    strain, is_late = 0.0, watch.errors.count[i] >= HALF_CYCLES - 3 or watch.errors.growths[i] > 0
    for j in range(watch.u_low.shape[1]):
        watch.u_low[i, j] = min(watch.u_low[i, j], u[j]) if is_late else u[j]
        watch.u_high[i, j] = max(watch.u_high[i, j], u[j]) if is_late else u[j]
        strain = max(strain, watch.u_high[i, j] - watch.u_low[i, j])
    return strain + 1e-9


@kernel
def _is_candidate(watch: Oscillation, swings: Swings, i: int, scale: float) -> bool:
    """Whether this run is neither too slow to be the loop's, nor the rhythm of a known load."""
    half_period = swings.half_period[i]
    harmonic = watch.rhythm / (2.0 * half_period)
    is_rhythm = abs(harmonic - max(round(harmonic), 1)) <= 0.15 * harmonic
    is_slow = half_period > 3 + (SLOWEST + 2 * watch.level) * scale
    return not is_slow and (not is_rhythm or swings.growths[i] >= GROWTHS)


@kernel
def _raise_level(watch: Oscillation, swing: float, strain: float, half_period: float) -> None:
    watch.untested = watch.untested if watch.testing else watch.level
    may_trip = watch.level >= PID_LEVEL and swing > HARMFUL
    watch.level = min(max(watch.level, watch.strikes) + 1, TRIP_LEVEL - (not may_trip))
    watch.last_swing, watch.last_strain, watch.last_half_period = swing, strain, half_period
    watch.testing, watch.calm, watch.thrashing = int(2 * HALF_CYCLES * half_period), 0, 0.0
    watch.remains = watch.late_answers = 0.0
    forget_swings(watch)


@kernel
def _convict(watch: Oscillation) -> int:
    watch.strikes, watch.testing = min(max(watch.untested, watch.strikes) + 1, watch.level), 0
    watch.patience = min(2.0 * watch.patience, 1000.0)
    return OWN


@kernel
def fall_back(watch: Oscillation) -> None:
    """Straight to the PID, which stands more change in the plant than a detuned model does."""
    watch.level = max(watch.level, PID_LEVEL)


@kernel
def _acquit(watch: Oscillation, i: int, swing: float) -> int:
    watch.tolerated[i] = 1.3 * max(swing, watch.last_swing)
    watch.level, watch.testing = watch.untested, 0
    return OUTSIDE


@kernel
def _judge(watch: Oscillation, i: int, swing: float, strain: float, is_futile: bool) -> int:
    """After a run of swings of an error."""
    half_period = watch.errors.half_period[i]
    is_own = is_futile or watch.errors.growths[i] >= GROWTHS
    is_last = watch.level >= PID_LEVEL - 1 and strain < STRAIN  # not worth the PID
    forget_swings(watch)
    watch.calm = 0
    if watch.testing and not is_own and swing > BETTER * watch.last_swing:
        is_same = abs(math.log(half_period / watch.last_half_period)) < SAME_PERIOD
        ratio = swing / strain * watch.last_strain / watch.last_swing
        is_worse = swing > WORSE * watch.last_swing
        if is_last or (abs(math.log(ratio)) > SAME_RATIO if is_same else is_worse):
            return _acquit(watch, i, swing)
    if is_last and not is_own:
        return CALM
    _raise_level(watch, swing, strain, half_period)
    watch.tested = i
    return _convict(watch) if is_own else SUSPECTED


@kernel
def _watch_errors(watch: Oscillation, y: Vector, r: Vector, u: Vector, scale: float) -> int:
    errors = watch.errors
    for i in range(r.size):
        smallest = max(SMALLEST_SWING, 2.0 * watch.bands[i])
        watch.steady[i] += 1
        change = r[i] - watch.r[i]  # a steady ramp explains no swings, and anything else may
        if abs(change - watch.slope[i] * watch.steady[i]) > max(smallest, 0.2 * errors.second[i]):
            watch.r[i], watch.slope[i], watch.steady[i] = r[i], change / watch.steady[i], 0
            watch.thrashing = 0.0
            forget_swings(watch)
        strain = _strain(watch, i, u)
        swing = follow_swings(errors, i, y[i] - r[i], smallest, 4.0 * smallest, FUTILE * scale)
        is_futile = strain > STRAIN and errors.half_period[i] < FUTILE * scale
        tolerated = 0.0 if is_futile else watch.tolerated[i]
        if swing > tolerated and _is_candidate(watch, errors, i, scale):
            return _judge(watch, i, swing, strain, is_futile)
    return CALM


@kernel
def _watch_moves(watch: Oscillation, u: Vector, scale: float) -> int:
    """A plant with a long lag hardly shows quick swings, so they are looked for in its inputs."""
    moves, largest = watch.moves, 0.0
    for ticks in watch.steady:
        if ticks < ANSWERING * scale:
            moves.count.fill(0)
            moves.surges.fill(0)
    for j in range(u.size):
        largest, watch.u[j] = max(largest, abs(u[j] - watch.u[j]) - LARGE_MOVE), u[j]
        usual = watch.usual_strain[j]
        large = max(LARGE_STRAIN, UNUSUAL * usual)
        swing = follow_swings(moves, j, u[j], SMALLEST_STRAIN, large, FUTILE * scale)
        watch.usual_strain[j] += 0.02 * (moves.latest[j] - usual) * (moves.age[j] == 0)
        is_own = moves.half_period[j] < FUTILE * scale or moves.growths[j] >= GROWTHS
        if swing > large and is_own and _is_candidate(watch, moves, j, scale):
            _raise_level(watch, min(swing, 1.0) * HARMFUL, swing, moves.half_period[j])
            return _convict(watch)
    watch.thrashing += largest - watch.thrashing / max(4.0 * scale, 20.0)
    watch.late_answers *= 1.0 - 1.0 / (LATE_MEMORY * scale)
    if watch.thrashing > THRASHING or watch.late_answers > 1.3:
        _raise_level(watch, 1.0, 1.0, 2.0 + scale / 2)
        return _convict(watch)
    return CALM


@kernel
def _go_on_testing(watch: Oscillation, y: Vector, k: int) -> int:
    """If no regular run comes back under the detuning, have the swings died away?"""
    watch.testing -= 1
    if watch.testing < HALF_CYCLES * watch.last_half_period:
        back = min(round(watch.last_half_period), k // 2)  # a second difference leaves out drift
        watch.remains = max(watch.remains, abs(y[k] - 2.0 * y[k - back] + y[k - 2 * back]) / 2.0)
    if watch.testing:
        return CALM
    limit = WORSE if watch.last_strain > 2 * STRAIN and watch.last_swing > HARMFUL else BETTER
    is_own = watch.remains < limit * watch.last_swing
    return _convict(watch) if is_own else _acquit(watch, watch.tested, watch.remains)


@kernel
def watch_oscillation(
    watch: Oscillation, signals: Matrix, k: int, r: Vector, u: Vector, scale: float
) -> int:
    """Revise the level, and give a verdict. u is as the law chose it, before any pulsing."""
    watch.calm += not watch.testing  # the detuning must last as long as its test
    if watch.calm > watch.patience * max(4.0 * scale, 15.0):
        watch.strikes, watch.calm = max(watch.strikes - 1, 0), 0
        watch.level = min(watch.level, watch.strikes)
        for i in range(r.size):
            watch.tolerated[i] *= 0.95
    verdict = _watch_errors(watch, signals[k], r, u, scale) or _watch_moves(watch, u, scale)
    if verdict == CALM and watch.testing:
        return _go_on_testing(watch, signals[:, watch.tested], k)
    return verdict
