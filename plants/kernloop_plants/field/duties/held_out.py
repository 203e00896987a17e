"""Eight more ordinary jobs, written apart from the controller's first design."""

import numpy as np
from numba import njit
from numpy.random import Generator

from kernloop_plants.field.duty import Duty
from kernloop_plants.plant import Array, delayed
from kernloop_plants.upsets import DAY, HOUR, MINUTE, daily, spells, wander


@njit
def shower(x: Array, p: Array, u: Array, w: Array) -> float:
    """Sensor, motorised mixer and hose. The hot pipe starts cold, and a flush starves the cold."""
    x[1] += min(max((u[0] - x[1]) / (3 * p[0]), -4), 4)
    x[2] += 0.25 * (w[0] - x[2]) * (0.1 + x[1] / 100) / (5 * p[1])
    hot, cold = x[1] * p[2], (100 - x[1]) * w[1]
    x[0] += 0.25 * (delayed(x[3:], (hot * x[2] + cold * 12) / (hot + cold)) - x[0]) / (1.2 * p[3])
    return x[0]


def bathroom(t: Array, rng: Generator) -> tuple:
    cylinder = np.interp(t, [0, t[-1]], [58, 48]) + 0.4 * wander(t, rng, 40)
    return np.where(t < 9 * MINUTE, 38, 40), cylinder, 1 - 0.25 * spells(t, rng, 150, 30)


@njit
def pool(x: Array, p: Array, u: Array, w: Array) -> float:
    """Return sensor, water and heat exchanger of a 60 cubic metre pool, uncovered by day."""
    x[2] += 600 * (450 * p[0] * u[0] - x[2]) / (900 * p[1])
    x[1] += 600 * (x[2] + w[2] - w[1] * p[2] * (x[1] - w[0])) / (2.5e8 * p[3])
    x[0] += (delayed(x[3:], x[1]) - x[0]) / 2
    return x[0]


def season(t: Array, rng: Generator) -> tuple:
    uncovered = (t % DAY > 9 * HOUR) & (t % DAY < 19 * HOUR)
    loss = 600 + uncovered * (900 + 200 * wander(t, rng, 5 * HOUR))
    sun = np.maximum(daily(t, 13), 0) * rng.uniform(2e3, 12e3, 31)[(t // DAY).astype(int)]
    return 28, 13 + 4 * daily(t, 15) + 2 * wander(t, rng, DAY), loss, sun


@njit
def peltier(x: Array, p: Array, u: Array, w: Array) -> float:
    """Thermistor, plate and heat sink. Current pumps heat either way, and always makes some."""
    amps = 0.03 * u[0]
    pumped, joule = 0.04 * p[0] * amps * (x[1] + 273), 0.9 * amps**2
    leak = 0.4 * (x[2] - x[1])
    x[1] += 0.5 * (joule + leak + w[0] - pumped) / (45 * p[1])
    x[2] += 0.5 * (joule - leak + pumped - 3 * (x[2] - w[1])) / (300 * p[2])
    x[0] += 0.5 * (x[1] - x[0]) / (2.5 * p[3])
    return x[0]


def samples(t: Array, rng: Generator) -> tuple:
    setpoint = np.array([10, 10, 37, 20, 50, 4, 25, 10])[(t // 300).astype(int)]
    return setpoint, 2.5 * spells(t, rng, 4 * MINUTE, MINUTE), 23 + 0.5 * wander(t, rng, 600)


@njit
def booster_pump(x: Array, p: Array, u: Array, w: Array) -> float:
    """Pressure in bar, and pump speed. No water passes the check valve until the head is beaten."""
    for _ in range(5):
        x[1] += 0.1 * (u[0] - x[1]) / (1.5 * p[0])
        head = w[1] + 5.5 * p[1] * (x[1] / 100) ** 2 - x[0]
        delivered = 2.2 * max(head, 0) / np.sqrt(abs(head) + 0.2)
        x[0] += 0.1 * (delivered - w[0] * np.sqrt(x[0] / 4)) / (7 * p[2])
    return x[0]


def taps(t: Array, rng: Generator) -> tuple:
    drawn = 0.7 + 0.15 * wander(t, rng, MINUTE) + 0.8 * spells(t, rng, 3 * MINUTE, 50)
    return 4, drawn + 0.4 * spells(t, rng, 70, 15), 1.5 + 0.1 * wander(t, rng, 4 * MINUTE)


@njit
def coffee_roaster(x: Array, p: Array, u: Array, w: Array) -> float:
    """Probe, air, drum and beans. The burner lights at 8%, and each batch goes in cold."""
    x[3] = 25 if w[1] else x[3]
    drum, beans = 25 * (x[1] - x[2]), 9 * w[0] * (x[1] - x[3])
    burner = 90 * p[0] * max(u[0] - 8, 0)
    x[1] += 2 * (burner - drum - beans - 14 * w[2] * (x[1] - 25)) / (1500 * p[1])
    x[2] += 2 * drum / (6000 * p[2])
    x[3] += 2 * beans / 3500
    x[0] += 2 * (delayed(x[4:], x[1]) - x[0]) / (9 * p[3])
    return x[0]


def batches(t: Array, rng: Generator) -> tuple:
    into = np.where(t > 25 * MINUTE, (t - 25 * MINUTE) % (16 * MINUTE) / MINUTE, 15.9)
    setpoint = np.interp(into, [0, 3, 11, 12, 14], [200, 200, 240, 240, 200])
    airflow = 1 + 0.25 * ((into > 8) & (into < 12)) + 0.02 * wander(t, rng, 3 * MINUTE)
    return setpoint, into < 12, into > 12, airflow


@njit
def extruder(x: Array, p: Array, u: Array, w: Array) -> float:
    """Thermocouple, barrel, its outer steel and the band, with a blower. The screw adds heat."""
    banded, inward = 30 * (x[3] - x[2]), 60 * (x[2] - x[1])
    x[3] += 5 * (25 * u[0] - banded - (2.5 + 0.1 * p[0] * u[1]) * (x[3] - 25)) / (1800 * p[1])
    x[2] += 5 * (banded - inward) / (5000 * p[2])
    x[1] += 5 * (inward + w[0] - 0.8 * (x[1] - 25)) / 5000
    x[0] += 5 * (x[1] - x[0]) / (25 * p[3])
    return x[0]


def production(t: Array, rng: Generator) -> tuple:
    screw = (t > 1.5 * HOUR) * (
        350 + 40 * wander(t, rng, 600) + 1000 * spells(t, rng, 1.5 * HOUR, 45 * MINUTE)
    )
    return np.where(t < 4.5 * HOUR, 190, 175), screw


@njit
def humidifier(x: Array, p: Array, u: Array, w: Array) -> float:
    """Sensor, room air, furnishings and steam, in % of humidity. The boiler needs 10% to steam."""
    x[3] += 30 * (max(u[0] - 10, 0) - x[3]) / (150 * p[0])
    absorbed = 1.5 * (x[1] - x[2])
    x[1] += 30 * (1.3 * p[1] * x[3] - w[1] * (x[1] - w[0]) - absorbed) / (HOUR * p[2])
    x[2] += 30 * absorbed / (6 * HOUR)
    x[0] += 30 * (x[1] - x[0]) / (90 * p[3])
    return x[0]


def dry_air(t: Array, rng: Generator) -> tuple:
    air_changes = np.where((t % DAY > 7 * HOUR) & (t % DAY < 18 * HOUR), 2, 1)
    doors = 3 * spells(t, rng, 4 * HOUR, 6 * MINUTE)
    return 50, 22 + 2.5 * wander(t, rng, 5 * HOUR), air_changes + doors


@njit
def ph_dosing(x: Array, p: Array, u: Array, w: Array) -> float:
    """Electrode and tank. Acid trims alkaline water, along an S-shaped titration curve."""
    excess = w[0] - 0.02 * p[0] * delayed(x[2:], u[0]) / w[1]
    x[1] += 5 * w[1] * (excess - x[1]) / (240 * p[1])
    x[0] += 5 * (7 + 0.9 * np.arcsinh(x[1] / (0.12 * p[2])) - x[0]) / (20 * p[3])
    return x[0]


def effluent(t: Array, rng: Generator) -> tuple:
    alkali = (
        0.8 + 0.04 * wander(t, rng, 20 * MINUTE) + 0.2 * spells(t, rng, 70 * MINUTE, 20 * MINUTE)
    )
    return 7.2, alkali, 1 + 0.08 * wander(t, rng, 40 * MINUTE)


# fmt: off
DUTIES = [
    Duty("shower", shower, bathroom, x0=(18, 0, 18) + (18,) * 7, sample_time=0.25,
         duration=18 * MINUTE, start=90, settling_time=8, y_range=(5, 62), noise=0.05, quantum=0.1),
    Duty("pool", pool, season, x0=(17, 17, 0, 17, 17), sample_time=600, duration=28 * DAY,
         start=4 * DAY, settling_time=6 * DAY, y_range=(5, 36), noise=0.015, quantum=1 / 16,
         glitch=(85, 2), ambient=13),
    Duty("peltier", peltier, samples, x0=(23, 23, 23), sample_time=0.5, duration=40 * MINUTE,
         start=7 * MINUTE, settling_time=5 * MINUTE, y_range=(-10, 80), noise=0.01, quantum=0.01,
         u_limits=(-100, 100), signs=(-1,)),
    Duty("booster-pump", booster_pump, taps, x0=(1.5, 0), sample_time=0.5, duration=40 * MINUTE,
         start=4 * MINUTE, settling_time=20, y_range=(0, 8), noise=0.015, quantum=0.01),
    Duty("coffee-roaster", coffee_roaster, batches, x0=(25,) * 6, sample_time=2,
         duration=153 * MINUTE, start=25 * MINUTE, settling_time=20 * MINUTE, y_range=(0, 320),
         noise=0.25, quantum=0.1, ambient=25),
    Duty("extruder", extruder, production, x0=(25,) * 4, sample_time=5, duration=6.5 * HOUR,
         start=1.3 * HOUR, settling_time=2 * HOUR, y_range=(0, 300), noise=0.08, quantum=0.1,
         signs=(1, -1), ambient=25),
    Duty("humidifier", humidifier, dry_air, x0=(25, 25, 25, 0), sample_time=30, duration=40 * HOUR,
         start=5 * HOUR, settling_time=2 * HOUR, y_range=(10, 85), noise=0.15, quantum=0.1,
         report=(1, 20)),
    Duty("ph-dosing", ph_dosing, effluent, x0=(7.6, 0.09) + (35,) * 5, sample_time=5,
         duration=6.5 * HOUR, start=50 * MINUTE, settling_time=12 * MINUTE, y_range=(3, 11),
         noise=0.015, quantum=0.01, initial=35, signs=(-1,)),
]
# fmt: on
