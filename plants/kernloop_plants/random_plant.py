"""Plants drawn at random, to check that a controller holds beyond the plants it was made on.

    u -> stiction -> bend -> each path's delay and dynamics -> (integrator) -> bend -> y

Inside, signals are deviations in half ranges. The parameters travel in the state vector, so that
one compiled function serves every draw.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import scipy.linalg
import scipy.signal
from numba import njit

from kernloop_plants.plant import Array, Plant

ORDER = 4
MAX_CHANNELS = 3
# The state vector: a header, a block for each input, output and path, then each input's history.
_LINE, _CLOCK, _HEADER = range(3)
_REST, _HALF_SPAN, _BEND, _SQUASH, _RATE, _HELD, _CHANNEL = range(7)
_STICTION = _RATE  # of an input; an output has its integrator's rate there
_A, _B, _C, _STATE, _DELAY, _PATH = accumulate([0, ORDER * ORDER, ORDER, ORDER, ORDER, 1])
_OUTPUTS = _HEADER + MAX_CHANNELS * _CHANNEL
_PATHS = _OUTPUTS + MAX_CHANNELS * _CHANNEL
_LINES = _PATHS + MAX_CHANNELS**2 * _PATH


@dataclass(frozen=True)
class RandomPlant(Plant):
    traits: tuple[str, ...] = ()
    stiction_error: float = 0.0  # what a sticking actuator can cost, as a share of the output range


@njit
def _bent(value: float, channel: Array) -> float:
    """A rising curve through zero with slope one: exponential, then flattening at both ends."""
    bend, squash = channel[_BEND], channel[_SQUASH]
    value = np.expm1(bend * value) / bend if bend else value
    return np.arcsinh(squash * value) / squash if squash else value


@njit
def _advance(x: Array, u: Array, k: int, y: Array) -> None:
    length, now = int(x[_LINE]), int(x[_CLOCK])
    x[_CLOCK] = (now + 1) % length
    for j in range(len(u)):
        valve = x[_HEADER + j * _CHANNEL :]
        pull = (u[j] - valve[_REST]) / valve[_HALF_SPAN] - valve[_HELD]
        if abs(pull) > valve[_STICTION]:  # it breaks free, and slips half way
            valve[_HELD] += pull - 0.5 * np.sign(pull) * valve[_STICTION]
        x[_LINES + j * length + now] = _bent(valve[_HELD], valve)
    for i in range(len(y)):
        total, sensor = 0.0, x[_OUTPUTS + i * _CHANNEL :]
        for j in range(len(u)):
            path = x[_PATHS + (i * MAX_CHANNELS + j) * _PATH :]
            drive = x[_LINES + j * length + (now - int(path[_DELAY])) % length]
            s0, s1, s2, s3 = path[_STATE], path[_STATE + 1], path[_STATE + 2], path[_STATE + 3]
            for n in range(ORDER):
                a = _A + n * ORDER
                free = path[a] * s0 + path[a + 1] * s1 + path[a + 2] * s2 + path[a + 3] * s3
                path[_STATE + n] = free + path[_B + n] * drive
                total += path[_C + n] * path[_STATE + n]
        sensor[_HELD] = sensor[_HELD] + sensor[_RATE] * total if sensor[_RATE] else total
        y[i] = sensor[_REST] + sensor[_HALF_SPAN] * _bent(sensor[_HELD], sensor)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_path(
    rng: np.random.Generator, samples: float, gain: float, highest_order: int
) -> tuple[Array, set[str]]:
    """One path's block, which settles to 2% in about so many samples, and its traits."""
    delay = round(rng.uniform(0.03, 0.45) * samples) if rng.random() < 0.5 else 0
    samples -= delay
    order = int(rng.integers(1, highest_order + 1))
    traits = {f"order {order}"} | ({"delay"} if delay else set())
    poles: list[complex] = [-1.0, *(-log_uniform(rng, 1, 15) for _ in range(order - 1))]
    lightest = max(0.08, 4 / samples)  # keeps six samples in a period
    if order > 1 and lightest < 0.6 and rng.random() < 0.3:
        damping = log_uniform(rng, lightest, 0.6)
        poles[:2] = [complex(-1, sign * np.sqrt(damping**-2 - 1)) for sign in (1, -1)]
        poles[2:] = [pole / damping for pole in poles[2:]]
        traits.add("resonance")
    below = np.poly(poles).real
    above = below[-1:]
    if order > 1 and rng.random() < 0.4:
        inverse = rng.random() < 0.5
        lead = -rng.uniform(0.1, 0.7) if inverse else rng.uniform(0.2, 1.6)
        above = above * [lead / abs(poles[0]), 1]
        traits.add("inverse response" if inverse else "zero")
    a, b, c, _ = scipy.signal.tf2ss(above, below)
    times, response = scipy.signal.step((a, b, c, 0), T=np.linspace(0, 15, 1500))
    tick = times[np.flatnonzero(np.abs(response - 1) > 0.02)[-1]] / samples
    held = scipy.linalg.expm(tick * np.block([[a, b], [np.zeros((1, order + 1))]]))
    block = np.zeros(_PATH)
    block[_A:_B].reshape(ORDER, ORDER)[:order, :order] = held[:order, :order]
    block[_B : _B + order], block[_C : _C + order] = held[:order, order], gain * c[0]
    block[_DELAY] = delay
    return block, traits


def _draw_channel(rng: np.random.Generator, bend: float) -> tuple[Array, tuple[float, float]]:
    """A signal's block and its range, in units of any size. It rests in the middle 30%."""
    half_span, block = log_uniform(rng, 0.01, 1000), np.zeros(_CHANNEL)
    low = half_span * rng.choice([0.0, -1.0, rng.uniform(-5, 20)])
    block[_REST], block[_HALF_SPAN] = low + half_span * rng.uniform(0.7, 1.3), half_span
    if (shape := rng.random()) < 0.25:
        block[_BEND] = rng.choice([-1, 1]) * rng.uniform(0.3, 1) * bend
    elif shape < 0.35:
        block[_SQUASH] = rng.uniform(1, 4) * bend
    return block, (float(low), float(low + 2 * half_span))


def _draw_gains(rng: np.random.Generator, channels: int, weak: bool) -> Array:
    """Coupled, of either sign, and invertible by inputs of a sensible size."""
    while True:
        gains = rng.uniform(-0.7, 0.7, (channels,) * 2) * (rng.random((channels,) * 2) < 0.8)
        np.fill_diagonal(gains, rng.choice([-1, 1], channels))
        if np.linalg.cond(gains) < 6:
            break
    strengths = [log_uniform(rng, *((0.15, 0.25) if weak else (0.4, 2.5))) for _ in gains]
    return gains * (strengths / np.abs(gains).sum(axis=1))[:, None]


def draw_plant(rng: np.random.Generator, name: str, weak: bool = False) -> RandomPlant:
    """A weak plant's inputs cannot take its outputs to the ends of their ranges."""
    channels = int(rng.choice([1, 2, 3], p=[0.55, 0.3, 0.15]))
    samples = log_uniform(rng, 5, 1000)
    gains, length = _draw_gains(rng, channels, weak), int(samples) + 1
    x, traits = np.zeros(_LINES + channels * length), set()
    x[_LINE] = length
    valves, u_limits = zip(*(_draw_channel(rng, 1.2) for _ in gains), strict=True)
    sensors, y_range = zip(*(_draw_channel(rng, 0.6) for _ in gains), strict=True)
    for i, (valve, sensor) in enumerate(zip(valves, sensors, strict=True)):
        if rng.random() < 0.12:
            valve[_STICTION] = 2 * log_uniform(rng, 0.002, 0.015)
            traits.add("stiction")
        if not weak and rng.random() < 0.15:
            sensor[_RATE] = rng.uniform(1, 2) / samples
            traits.add("integrator")
        if valve[[_BEND, _SQUASH]].any() or sensor[[_BEND, _SQUASH]].any():
            traits.add("nonlinear")
        for j in range(channels):
            # An integrator has no settling time: its lags take a share of the stated one.
            share = (1.0 if i == j == 0 else rng.uniform(0.4, 1)) * (0.3 if sensor[_RATE] else 1)
            order = ORDER - bool(sensor[_RATE])
            path, own = _draw_path(rng, max(2.0, share * samples), gains[i, j], order)
            x[_PATHS + (i * MAX_CHANNELS + j) * _PATH :][:_PATH] = path
            traits |= own if i == j else set()
        x[_HEADER + i * _CHANNEL :][:_CHANNEL] = valve
        x[_OUTPUTS + i * _CHANNEL :][:_CHANNEL] = sensor
    # Setpoints that a quarter of each half range reaches, which leaves room for loads and bends.
    strengths = np.abs(gains).sum(axis=1)
    reach = np.minimum(0.35, 0.25 * strengths / (np.abs(np.linalg.inv(gains)) @ strengths).max())
    sample_time = log_uniform(rng, 0.001, 60)
    finest = min(high - low for low, high in y_range)
    return RandomPlant(
        name,
        _advance,
        tuple(x),
        sample_time,
        samples * sample_time,
        u_limits,
        tuple(float(valve[_REST]) for valve in valves),
        y_range,
        noise=log_uniform(rng, 1e-4, 5e-3) if rng.random() < 0.9 else 0.0,
        quantum=finest * log_uniform(rng, 5e-4, 5e-3) if rng.random() < 0.2 else 0.0,
        load=min(0.04, 0.04 / strengths.max()),
        y_band=tuple(
            (_bent(-r, s) * s[_HALF_SPAN] + s[_REST], _bent(r, s) * s[_HALF_SPAN] + s[_REST])
            for r, s in zip(reach, sensors, strict=True)
        ),
        traits=tuple(sorted(traits)),
        stiction_error=float((np.abs(gains) @ [valve[_STICTION] for valve in valves]).max() / 2),
    )
