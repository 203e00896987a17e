"""The start, before there is any model: pulses that grow until the plant answers. Scaled units.

Nothing is known of the plant's pace, so the pulses lengthen with the time that has passed. They
grow with it too, until an output swings clearly. An input that starts at a limit, or whose
direction is hinted, pulses to one side only: strongly and mostly on while the setpoint is far.
Any other pulses about its start, as long above as below, so that an integrator stays put. A fit is
tried every few ticks, and the law takes over as soon as one is beyond doubt.
"""

from typing import Any

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.design import hinted_signs
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import clip
from kernloop.runtime.state import Matrix, State, Vector

FIRST_AMPLITUDE = 0.03  # safe on a running plant whose gain is three ranges
USUAL_LARGEST = 0.4  # about a running start, where the user gives no `probe`
BLIND_AMPLITUDE = 1.2  # until anything moves: more may already be on its way through a dead time
GROWTH = 1.3  # the amplitude goes as time to this power. More is quicker, but outruns a dead time.
FIRST_SWING, LAST_SWING = 0.04, 0.09  # of an output; a faint answer earns more room with time
LENGTHENING = 0.11, 0.2  # of the pulses, in ticks a tick: usually, and on a cold, faint plant
CLEAR_OF_NOISE = 12.0  # standard deviations, by which an output may pass its setpoint
FAR = 0.1  # an error above this is worth heading for
FIRST_FIT = 16  # ticks; half as many more for each further input
# A running plant is watched for its stated settling time, in case its answer turns round. With
# several inputs that is likelier, and it is watched for longer.
LONGEST_WAIT = 50, 300  # ticks


class Probe(State):
    running: bool = False
    elapsed: int = 0  # ticks
    length: int = FIRST_FIT  # when a fit is next asked for
    deadline: int = 0  # samples
    silent: int = -1  # the output that did not answer, if that is why it failed
    answered: int = 0  # when every output had first answered
    stated: float = 0.0  # the user's settling time in ticks, or 0
    pace: float = 0.0  # ticks in a pulse, on average
    request_pace: float = 0.0  # when a fit was last asked for
    is_cold: bool = False  # every input pulses to one side
    random: int
    amplitude: float = 0.0
    ceiling: float = 0.0  # what it would be if it had never shrunk
    swing: float = 0.0  # lately, as a share of what is allowed
    hints: Matrix  # (outputs, inputs) the directions that the user gave,
    ways: Matrix  # and the best guess at all of them
    weight: Vector  # (outputs,)
    given: Vector  # (inputs,) the user's `probe`, or infinity
    centre: Vector
    side: Vector  # the one way that it pulses, or 0 for both
    share: Vector  # of the amplitude
    offset: Vector  # of this pulse
    sign: Vector
    area: Vector  # time above, less time below
    mark: Vector  # the area at which it switches


def make_probe(config: LoopConfig) -> Probe:
    m, weight = len(config.inputs), np.array([float(y.weight > 0) for y in config.outputs])
    vectors: dict[str, Any] = {
        name: np.zeros(m) for name in ("centre", "side", "offset", "sign", "area", "mark")
    }
    return Probe(
        random=config.seed,
        hints=hinted_signs(config)[:, :m],
        ways=np.zeros((weight.size, m)),
        weight=weight,
        share=np.ones(m),
        given=np.array([2 * (u.probe or np.inf) / u.span for u in config.inputs]),
        **vectors,
    )


def start_probe(probe: Probe, stated: float, deadline: int) -> None:
    probe.running, probe.stated, probe.deadline, probe.silent = True, stated, deadline, -1
    probe.elapsed, probe.answered, probe.swing, probe.share[:] = 0, 0, 0.0, 1.0


def progress_of(probe: Probe, stride: int) -> float:
    """Nobody knows when the plant will have answered, so this only ever comes nearer to 1."""
    samples = probe.elapsed * stride
    usual = min(probe.deadline / 4, 3 * FIRST_FIT * probe.given.size + probe.stated * stride / 20)
    return min(max(samples / (samples + usual), samples / probe.deadline), 0.99)


@kernel
def uniform(probe: Probe) -> float:
    """Knuth's 64-bit linear congruential generator."""
    probe.random = probe.random * 6364136223846793005 + 1442695040888963407
    return ((probe.random >> 33) & 0x3FFFFFFF) / 2.0**30


@kernel
def _begin(probe: Probe, y: Vector, r: Vector, far: float, u: Vector) -> None:
    probe.is_cold = True
    for j in range(u.size):
        hint = 0.0
        for i in range(r.size):
            hint += probe.hints[i, j] * probe.weight[i] * (r[i] - y[i])
        probe.side[j] = np.sign(hint) if abs(hint) > FAR else 0.0
        if abs(u[j]) > 1.0 - FIRST_AMPLITUDE:
            probe.side[j] = -np.sign(u[j])
        probe.centre[j], probe.area[j], probe.mark[j] = u[j], 0.0, 0.0
        probe.sign[j] = -1.0 if probe.side[j] or u[j] <= 0.0 else 1.0
        probe.is_cold &= probe.side[j] != 0.0
        for i in range(r.size):  # a setpoint is meant to be reached, and most inputs raise
            guess = probe.side[j] * np.sign(r[i] - y[i]) if abs(r[i] - y[i]) > FAR else 1.0
            probe.ways[i, j] = probe.hints[i, j] if probe.hints[i].any() else guess
    probe.pace, probe.length = max(2.5, probe.stated / 600), FIRST_FIT * (u.size + 1) // 2
    if probe.is_cold:
        probe.amplitude = 2.0 * FIRST_AMPLITUDE + far
    else:
        wait = min(probe.stated * min(u.size, 2), LONGEST_WAIT[min(u.size, 2) - 1])
        wait = max(wait, 2.0 * probe.length)
        probe.amplitude, probe.length = FIRST_AMPLITUDE, int(wait)
    probe.ceiling = probe.amplitude


@kernel
def _measure_swing(probe: Probe, signals: Matrix, k: int, r: Vector, noise: Vector) -> None:
    """As a second difference, so that a drift does not count."""
    span = min(int(1.5 * probe.pace), k // 2)
    usual = min(
        FIRST_SWING * (1.0 + probe.elapsed / 100), LAST_SWING if probe.answered else 3 * LAST_SWING
    )
    probe.swing *= 1.0 - 0.3 / probe.pace
    for i in range(r.size):
        y = signals[k, i]
        allowed = max(usual, 0.2 * probe.weight[i] * abs(r[i] - y))
        if abs(y) < 1.0 and (abs(r[i] - y) < FAR or y * (r[i] - y) > 0.0 or not probe.is_cold):
            allowed = min(allowed, 0.01 + (1.0 - abs(y)) / 3)
        bend = abs(y - 2.0 * signals[k - span, i] + signals[k - 2 * span, i]) / 2.5
        probe.swing = max(probe.swing, (bend - 2.0 * noise[i]) / max(allowed, 4.0 * noise[i]))


@kernel
def _has_moved(signals: Matrix, k: int, ticks: int, noise: Vector) -> bool:
    for i in range(noise.size):
        if abs(signals[k, i] - signals[max(k - ticks, 0), i]) > max(5.0 * noise[i], 1e-3):
            return True
    return False


@kernel
def _is_past(probe: Probe, j: int, signals: Matrix, k: int, r: Vector, noise: Vector) -> bool:
    """One-sided pulses add up. Whether they are taking an output past its setpoint or its range."""
    for i in range(r.size):
        ahead, push = (
            2.0 * signals[k, i] - signals[k - int(probe.pace), i],
            probe.ways[i, j] * probe.side[j],
        )
        is_leaving = (
            abs(ahead) > 0.9 and ahead * (ahead - signals[k, i]) > 0.0 and abs(signals[k, i]) < 1.0
        )
        room = clip(CLEAR_OF_NOISE * noise[i], 0.1 * FIRST_SWING, FIRST_SWING)
        if probe.weight[i] * push * (ahead - r[i]) > room or (is_leaving and push * ahead >= 0.0):
            return True
    return False


@kernel
def probe_move(probe: Probe, signals: Matrix, k: int, r: Vector, noise: Vector, u: Vector) -> bool:
    """Replace u, the last move, by the next one. True when a fit should be asked for."""
    far = 0.0
    for i in range(r.size):
        far = max(far, probe.weight[i] * abs(r[i] - signals[k, i]))
    if probe.elapsed == 0:
        _begin(probe, signals[k], r, far, u)
    probe.elapsed += 1
    probe.pace += LENGTHENING[1] if probe.is_cold and probe.swing < 0.5 else LENGTHENING[0]
    if probe.stated:
        probe.pace = min(probe.pace, max(probe.stated / (1 + u.size), 4.0))
    _measure_swing(probe, signals, k, r, noise)
    if probe.swing > 1.0:
        probe.amplitude *= 1.0 - min(probe.swing - 1.0, 1.0) * 0.5 / probe.pace
    # A running plant's dead time may be half of its settling time.
    growth = 1.0 + GROWTH / (
        max(10.0, probe.stated / (200 if probe.is_cold else 20)) + probe.elapsed
    )
    probe.ceiling = min(growth * probe.ceiling, 2.0)
    if probe.swing < 0.7:  # after a load has shrunk it, it comes back sooner than it first grew
        growth = max(growth, 1.0 + 0.3 / probe.pace) if probe.swing < 0.3 else growth
        probe.amplitude = min(growth * probe.amplitude, probe.ceiling)

    is_blind = probe.swing > 1.0 or not _has_moved(signals, k, probe.elapsed, noise)
    amplitude = probe.amplitude
    if is_blind and probe.elapsed < LONGEST_WAIT[0]:
        amplitude = min(amplitude, BLIND_AMPLITUDE)

    largest = 0.0
    for j in range(u.size):
        side, most = probe.side[j], min(probe.given[j], 2.0 if probe.side[j] else USUAL_LARGEST)
        is_past = side != 0.0 and _is_past(probe, j, signals, k, r, noise)
        if probe.sign[j] * probe.area[j] >= probe.mark[j]:
            probe.sign[j] = -probe.sign[j]
            probe.mark[j] = probe.pace * (0.1 + 1.8 * uniform(probe) ** 3)
            size = min(amplitude, most) * probe.share[j] * (0.3 if is_past else 1.0)
            probe.offset[j] = side * size * (probe.sign[j] > 0) if side else size * probe.sign[j]
        # Mostly on while the setpoint is far, and mostly off once it is passed.
        hurry = 1.0 + 2.0 * min(far / FAR, 1.0) * (side != 0.0 and (probe.sign[j] > 0.0) == is_past)
        probe.area[j] += probe.sign[j] * hurry
        target = clip(probe.centre[j] + probe.offset[j], -1.0, 1.0)
        u[j] = clip(target, u[j] - probe.given[j], u[j] + probe.given[j])
        largest = max(largest, most)
    probe.amplitude = min(probe.amplitude, largest)
    if probe.elapsed <= probe.length:
        probe.request_pace = probe.pace
    return probe.elapsed >= probe.length
