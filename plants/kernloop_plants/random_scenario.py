"""Duties drawn at random, with timing unlike the gauntlet's.

Every run has a learning period, a duty, and then a quiet end in which the loop must settle. Lengths
are in segments: a plant's settling time, or 30 samples if that is more.
"""

from typing import NamedTuple

import numpy as np

from kernloop_plants.gauntlet import EVENTS, draw_setpoint
from kernloop_plants.plant import Plant, settle
from kernloop_plants.random_plant import RandomPlant, draw_plant, log_uniform
from kernloop_plants.simulation import Scenario

DUTIES = ("steps", "drifting load", "load sinusoid", "setpoint sinusoid", "held", "out of reach")
LEARNING_SEGMENTS = 6
DUTY_SEGMENTS = 14
HELD_SEGMENTS = 100
QUIET_SEGMENTS = 10


class Draw(NamedTuple):
    plant: RandomPlant
    duty: str
    scenario: Scenario


def draw(seed: int) -> Draw:
    rng = np.random.default_rng(seed)
    duty = DUTIES[rng.integers(len(DUTIES))]
    plant = draw_plant(rng, f"draw-{seed}", weak=duty == "out of reach")
    return Draw(plant, duty, _draw_scenario(rng, plant, duty))


def _draw_scenario(rng: np.random.Generator, plant: Plant, duty: str) -> Scenario:
    n, (y_low, y_high) = plant.segment, np.array(plant.y_range).T
    start = LEARNING_SEGMENTS * n
    end = start + (HELD_SEGMENTS if duty == "held" else DUTY_SEGMENTS) * n
    samples, largest_load = end + QUIET_SEGMENTS * n, plant.load * np.ptp(plant.u_limits, axis=1)
    x0, y0 = settle(plant, plant.u0, 1)
    setpoint = np.tile(draw_setpoint(plant, rng), (samples, 1))
    load, gain = np.zeros((samples, len(largest_load))), np.ones(samples)
    event = np.full(samples, EVENTS.index("steps"))

    def waves(channels: int) -> np.ndarray:
        periods = [n * log_uniform(rng, 1, 8) for _ in range(channels)]
        return np.sin(2 * np.pi * np.arange(end - start)[:, None] / periods)

    if duty == "steps":
        k = start
        while k < end:
            kind = rng.choice(["steps", "loads"])
            event[k:] = EVENTS.index(kind)
            if kind == "steps":
                setpoint[k:] = draw_setpoint(plant, rng)
            else:
                load[k:] = rng.uniform(-1, 1, len(largest_load)) * largest_load
            k += round(n * log_uniform(rng, 0.4, 4))
        gain[rng.integers(start, end) :] = log_uniform(rng, 0.7, 1.5)
    elif duty == "drifting load":
        walk = rng.normal(size=(end - start, len(largest_load))).cumsum(axis=0)
        load[start:end] = 1.5 * largest_load * walk / np.abs(walk).max(axis=0)
        gain[start:] = np.interp(range(start, samples), [start, end], [1, rng.uniform(0.7, 1.5)])
    elif duty == "load sinusoid":
        load[start:end] = largest_load * waves(len(largest_load))
    elif duty == "setpoint sinusoid":
        low, high = np.array(plant.y_band).T
        setpoint[start:end] = low + (high - low) * (1 + waves(len(low))) / 2
        event[start:end] = EVENTS.index("ramps")
    elif duty == "out of reach":
        i = rng.integers(len(y0))
        far = y_high[i] if y_high[i] - y0[i] > y0[i] - y_low[i] else y_low[i]
        setpoint[start + n : end - rng.integers(5 * n), i] = y0[i] + 0.95 * (far - y0[i])
    if "load" in duty:
        event[start:end] = EVENTS.index("loads")
    load[end:], setpoint[end:] = load[end - 1], draw_setpoint(plant, rng)
    config = plant.config(settling_time=plant.settling_time * log_uniform(rng, 0.5, 2))
    noise = rng.normal(size=setpoint.shape) * plant.noise * (y_high - y_low)
    return Scenario(config, x0, y0, setpoint, load, gain, noise, event, start)
