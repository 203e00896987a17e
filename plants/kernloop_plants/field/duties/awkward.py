"""Duties with a known vice: stiction, resonance, or a dead time or gain that moves far."""

import numpy as np
from numba import njit
from numpy.random import Generator

from kernloop_plants.field.duty import Duty
from kernloop_plants.plant import Array, delayed
from kernloop_plants.upsets import DAY, HOUR, MINUTE, daily, spells, wander


@njit
def exchanger(x: Array, p: Array, u: Array, w: Array) -> float:
    """Sensor, tube and equal-percentage steam valve. The lag and the dead time follow the flow."""
    x[2] += (40 ** (u[0] / 100 - 1) * (u[0] > 1) - x[2]) / (3 * p[0])
    x[1] += (w[1] + 130 * p[1] * x[2] / w[0] - x[1]) * w[0] / (18 * p[2])
    delayed(x[3:], x[1])
    x[0] += (x[3 + min(int(6 * p[3] / w[0]), 39)] - x[0]) / 4
    return x[0]


def demand(t: Array, rng: Generator) -> tuple:
    flow = np.interp(t / t[-1], [0, 0.2, 0.45, 0.6, 0.8, 1], [1, 1, 0.35, 0.35, 1.1, 0.8])
    return 65, flow * (1 + 0.02 * wander(t, rng, 200)), 15 + wander(t, rng, 900)


@njit
def sticky(x: Array, p: Array, u: Array, w: Array) -> float:
    """Pressure, valve and its stem, which sticks and then slips."""
    if abs(u[0] - x[2]) > 1.2 * p[0]:
        x[2] = u[0] - 0.3 * np.sign(u[0] - x[2])
    x[1] += (x[2] - x[1]) / (2 * p[1])
    x[0] += (x[1] / 100 * np.sqrt(max(10 - x[0], 0.0)) - w[0] * np.sqrt(max(x[0], 0.0))) / (
        12 * p[2]
    )
    return x[0]


def users(t: Array, rng: Generator) -> tuple:
    return 5, 0.4 + 0.04 * wander(t, rng, 400) + 0.12 * spells(t, rng, 900, 300)


@njit
def sous_vide(x: Array, p: Array, u: Array, w: Array) -> float:
    """Probe, water and element of an 8 litre bath. Cold bags take heat."""
    x[2] += (8 * u[0] - x[2]) / (12 * p[0])
    x[1] += (x[2] - 3 * p[1] * (x[1] - 21) - w[0]) / (33000 * p[2])
    x[0] += (x[1] - x[0]) / (15 * p[3])
    return x[0]


def bags(t: Array, rng: Generator) -> tuple:
    return 57, 500 * spells(t, rng, HOUR, 150) * (t > HOUR)


@njit
def chiller(x: Array, p: Array, u: Array, w: Array) -> float:
    """Chilled water, with a compressor that does nothing under a fifth, and too small at noon."""
    x[1] += (p[0] * u[0] * (u[0] > 20) - x[1]) / (4 * p[1])
    x[0] += (w[0] - delayed(x[2:], x[1]) * (1 + 0.03 * (x[0] - 7))) / (250 * p[2])
    return x[0]


def summer(t: Array, rng: Generator) -> tuple:
    return 7, 58 + 24 * daily(t, 15) + 5 * wander(t, rng, HOUR) + 14 * np.exp(
        -(((t / DAY - 2.6) / 0.6) ** 2)
    )


@njit
def axis(x: Array, p: Array, u: Array, w: Array) -> float:
    """Position and speed of a slide with dry friction."""
    for _ in range(5):
        x[1] += (
            0.002 * (8 * p[0] * (u[0] - 5 * p[2] * np.tanh(x[1] / 3) - w[0]) - x[1]) / (0.08 * p[1])
        )
        x[0] += 0.002 * x[1]
    return x[0]


def moves(t: Array, rng: Generator) -> tuple:
    return np.r_[0, rng.uniform(-150, 150, 40)][(t // 2.5).astype(int)], 2 * wander(t, rng, 5)


@njit
def web(x: Array, p: Array, u: Array, w: Array) -> float:
    """Tension of a web, which rings against the roll."""
    for _ in range(10):
        x[2] += 0.002 * (u[0] - x[2]) / (0.03 * p[0])
        x[1] += 0.002 * (90 * p[1] * w[1] * (4 * p[2] * x[2] + w[0] - x[0]) - 2.2 * x[1])
        x[0] += 0.002 * x[1]
    return x[0]


def roll(t: Array, rng: Generator) -> tuple:
    return (
        150,
        5 * np.sin(2 * np.pi * t / rng.uniform(1.6, 2.4)) + 8 * wander(t, rng, 6),
        np.interp(t, [0, t[-1]], [1, 1.8]),
    )


@njit
def cone(x: Array, p: Array, u: Array, w: Array) -> float:
    """Level in a conical tank that drains by gravity."""
    x[1] += (u[0] - x[1]) / (2 * p[0])
    x[0] = max(x[0] + (p[1] * x[1] - w[0] * np.sqrt(x[0])) / (p[2] * (15 + 0.04 * x[0] ** 2)), 0.0)
    return x[0]


def levels(t: Array, rng: Generator) -> tuple:
    return np.array([40, 65, 20, 45, 15, 55])[(6 * t // (t[-1] + 1)).astype(int)], 6 + 0.2 * wander(
        t, rng, 500
    )


@njit
def feeder(x: Array, p: Array, u: Array, w: Array) -> float:
    """A belt scale far from the gate: nearly pure dead time, and noisy."""
    x[0] += (delayed(x[1:], 1.6 * p[0] * u[0] * w[0]) - x[0]) / (1.5 * p[1])
    return x[0]


def ore(t: Array, rng: Generator) -> tuple:
    return np.where(t < t[-1] * 0.6, 70, 90), 1 + 0.04 * wander(t, rng, 300) + 0.1 * spells(
        t, rng, 1200, 500
    )


@njit
def aquarium(x: Array, p: Array, u: Array, w: Array) -> float:
    """Water and heater of a 120 litre tank, under lamps that run by the clock."""
    x[1] += 30 * (2 * u[0] - x[1]) / (90 * p[0])
    x[0] += 30 * (x[1] + w[1] - 14 * p[1] * (x[0] - w[0])) / (5e5 * p[2])
    return x[0]


def lamps(t: Array, rng: Generator) -> tuple:
    return (
        26,
        20 + 1.5 * daily(t, 17) + wander(t, rng, 12 * HOUR),
        35 * ((t % DAY > 9 * HOUR) & (t % DAY < 19 * HOUR)),
    )


@njit
def draught(x: Array, p: Array, u: Array, w: Array) -> float:
    """Furnace pressure: a quick, noisy plant with a gain of several ranges, and a slow damper."""
    x[1] += min(max(u[0] - x[1], -1.5), 1.5)
    x[0] += (12 * p[0] * (w[0] - x[1]) - x[0]) / (3 * p[1])
    return x[0]


def burners(t: Array, rng: Generator) -> tuple:
    return -20, 45 + 2 * wander(t, rng, 120) + np.convolve(
        5 * spells(t, rng, 400, 200), np.ones(12) / 12
    )[: len(t)]


@njit
def co2(x: Array, p: Array, u: Array, w: Array) -> float:
    """Ventilation lowers the CO2 of a classroom. It is empty at night."""
    x[2] += (u[0] - x[2]) / (1.5 * p[0])
    x[1] += w[0] * p[1] - (0.004 + 0.0011 * p[2] * x[2]) * (x[1] - 420)
    x[0] += (x[1] - x[0]) / (3 * p[3])
    return x[0]


def lessons(t: Array, rng: Generator) -> tuple:
    hour = (t / HOUR + 8) % 24
    return 900, 26 * (hour > 8) * (hour < 17) * (hour % 1 < 0.8) * rng.uniform(0.6, 1.1, 200)[
        (t // HOUR).astype(int)
    ]


@njit
def exotherm(x: Array, p: Array, u: Array, w: Array) -> float:
    """A reactor that its own heat nearly makes unstable, cooled through a jacket."""
    x[2] += (u[0] - x[2]) / (3 * p[0])
    x[1] += (0.04 * (x[0] - x[1]) - 0.0012 * x[2] * (x[1] - 15)) / p[1]
    x[0] += (
        0.9 * w[0] * np.exp(0.02 * min(x[0] - 70, 40)) - 0.04 * (x[0] - x[1]) - 0.004 * (x[0] - 70)
    ) / (6 * p[2])
    return x[0]


def feeds(t: Array, rng: Generator) -> tuple:
    return 70, 1 + 0.04 * wander(t, rng, 30 * MINUTE) + 0.12 * spells(t, rng, 2 * HOUR, HOUR)


@njit
def smoker(x: Array, p: Array, u: Array, w: Array) -> float:
    """A fan feeds a charcoal fire, which grows quickly and dies slowly. The lid opens."""
    want = 12 + 160 * p[0] * w[1] * np.sqrt(u[0] / 100)
    x[2] += (want - x[2]) / ((15 if want > x[2] else 45) * p[1])
    x[1] += (2 * x[2] - (1 + 5 * w[0]) * (x[1] - 15)) / (50 * p[2])
    x[0] += (x[1] - x[0]) / (4 * p[3])
    return x[0]


def brisket(t: Array, rng: Generator) -> tuple:
    return (
        120,
        spells(t, rng, 1.5 * HOUR, 40),
        np.interp(t, [0, t[-1]], [1, 0.65]) + 0.04 * wander(t, rng, 20 * MINUTE),
    )


@njit
def bar(x: Array, p: Array, u: Array, w: Array) -> float:
    """Heat soaks along a bar to a far sensor."""
    for i in range(1, 7):
        left = x[i - 1] if i > 1 else x[1]
        right = x[i + 1] if i < 6 else x[6] + 0.6 * p[0] * u[0]
        x[i] += (0.25 * (left + right - 2 * x[i]) - 0.012 * (1 + w[1]) * (x[i] - w[0])) / (2 * p[1])
    x[0] += (x[1] - x[0]) / (3 * p[2])
    return x[0]


def shop(t: Array, rng: Generator) -> tuple:
    return (
        np.where(t < 0.55 * t[-1], 110, 130),
        22 + wander(t, rng, HOUR),
        0.15 * spells(t, rng, HOUR, 20 * MINUTE),
    )


# fmt: off
DUTIES = [
    Duty("exchanger", exchanger, demand, x0=(15, 15, 0) + (15,) * 40, sample_time=1,
         duration=2 * HOUR, start=12 * MINUTE, settling_time=120, y_range=(5, 110), noise=0.08,
         quantum=0.1),
    Duty("sticky", sticky, users, x0=(4.6, 38, 38), sample_time=1, duration=90 * MINUTE,
         start=10 * MINUTE, settling_time=150, y_range=(0, 10), noise=0.01, quantum=0.01,
         initial=38),
    Duty("sous-vide", sous_vide, bags, x0=(18, 18, 0), sample_time=1, duration=4 * HOUR, start=HOUR,
         settling_time=2 * HOUR, y_range=(0, 100), noise=0.02, quantum=1 / 16, glitch=(-127, 1),
         ambient=21),
    Duty("chiller", chiller, summer, x0=(16, 0, 0, 0), sample_time=60, duration=4 * DAY,
         start=8 * HOUR, settling_time=2 * HOUR, y_range=(0, 35), noise=0.03, quantum=0.1,
         signs=(-1,)),
    Duty("axis", axis, moves, x0=(0, 0), sample_time=0.01, duration=50, start=7.5,
         settling_time=0.5, y_range=(-300, 300), noise=0.03, quantum=0.05, u_limits=(-100, 100)),
    Duty("web", web, roll, x0=(120, 0, 30), sample_time=0.02, duration=100, start=12,
         settling_time=3, y_range=(0, 400), noise=0.8, initial=30),
    Duty("cone", cone, levels, x0=(1, 0), sample_time=2, duration=3 * HOUR, start=25 * MINUTE,
         settling_time=15 * MINUTE, y_range=(-1, 90), noise=0.08, quantum=0.1),
    Duty("feeder", feeder, ore, x0=(0,) * 36, sample_time=1, duration=90 * MINUTE,
         start=12 * MINUTE, settling_time=90, y_range=(-5, 200), noise=1.2, quantum=0.1),
    Duty("aquarium", aquarium, lamps, x0=(22, 0), sample_time=30, duration=3 * DAY, start=12 * HOUR,
         settling_time=20 * HOUR, y_range=(15, 33), noise=0.01, quantum=1 / 16, glitch=(85, 1),
         ambient=20),
    Duty("draught", draught, burners, x0=(-20, 46.5), sample_time=0.5, duration=45 * MINUTE,
         start=4 * MINUTE, settling_time=10, y_range=(-200, 150), noise=2, safe=55, initial=46.5,
         signs=(-1,)),
    Duty("co2", co2, lessons, x0=(500, 500, 0), sample_time=60, duration=5 * DAY, start=DAY,
         settling_time=HOUR, y_range=(350, 3000), noise=8, quantum=1, initial=20, signs=(-1,)),
    Duty("exotherm", exotherm, feeds, x0=(68, 46, 24), sample_time=5, duration=8 * HOUR, start=HOUR,
         settling_time=HOUR, y_range=(30, 110), noise=0.04, quantum=0.1, safe=100, initial=24,
         signs=(-1,)),
    Duty("smoker", smoker, brisket, x0=(40, 40, 20), sample_time=5, duration=9 * HOUR,
         start=1.2 * HOUR, settling_time=40 * MINUTE, y_range=(0, 260), noise=0.15, quantum=0.25,
         ambient=15),
    Duty("bar", bar, shop, x0=(22,) * 7, sample_time=5, duration=8 * HOUR, start=1.3 * HOUR,
         settling_time=40 * MINUTE, y_range=(0, 220), noise=0.05, quantum=0.1, ambient=22),
]
# fmt: on
