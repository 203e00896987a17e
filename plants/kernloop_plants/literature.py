"""Benchmark plants from the control literature, each hard in its own way."""

import numpy as np
from numba import njit

from kernloop_plants.plant import Array, Plant, delayed, lag


@njit
def paper_siso(x: Array, u: Array, k: int, y: Array) -> None:
    """The KPCA-NN paper's time-varying plant."""
    y0, y1, y2, u1 = x[0], x[1], x[2], x[3]
    den = 1 + (1 + 0.2 * np.cos(k)) * y1**2 + (1 + 0.2 * np.sin(k)) * y2**2
    y[0] = (y0 * y1 * y2 * u1 * (y2 - 1) + u[0]) / den
    x[0], x[1], x[2], x[3] = y[0], y0, y1, u[0]


@njit
def paper_mimo(x: Array, u: Array, k: int, y: Array) -> None:
    """The KPCA-NN paper's two-by-two plant: not open-loop stable everywhere."""
    y[0] = x[0] / (1 + x[1] ** 2) + u[0]
    y[1] = x[0] * x[1] / (1 + x[1] ** 2) + u[1]
    x[0], x[1] = y[0], y[1]


@njit
def two_heaters(x: Array, u: Array, k: int, y: Array) -> None:
    """The TCLab rig: slow, heavily oversampled, coarse sensors, starts cold and cannot cool."""
    for _ in range(10):
        exchange = (x[0] - x[1]) / 100
        x[0] += 0.2 * (200 * u[0] / 5720 + (21 - x[0]) / 20 - exchange)
        x[1] += 0.2 * (100 * u[1] / 5720 + (21 - x[1]) / 20 + exchange)
        x[2] += 0.2 * (x[0] - x[2]) / 140
        x[3] += 0.2 * (x[1] - x[3]) / 140
    y[0], y[1] = x[2], x[3]


@njit
def reactor(x: Array, u: Array, k: int, y: Array) -> None:
    """Exothermic stirred tank with PC-Gym's constants: negative gain that steepens when hot."""
    for _ in range(20):
        rate = 7.2e10 * np.exp(-8750 / x[1]) * x[0]
        x[0] += 0.005 * (1 - x[0] - rate)
        x[1] += 0.005 * (350 - x[1] + 5e4 / 239 * rate + 500 / 239 * (u[0] - x[1]))
    y[0] = x[0]


@njit
def four_tanks(x: Array, u: Array, k: int, y: Array) -> None:
    """Johansson's quadruple tank in its non-minimum-phase setting."""
    for _ in range(5):
        q1, q2 = 0.071 * np.sqrt(1962 * max(x[0], 0)), 0.057 * np.sqrt(1962 * max(x[1], 0))
        q3, q4 = 0.071 * np.sqrt(1962 * max(x[2], 0)), 0.057 * np.sqrt(1962 * max(x[3], 0))
        x[0] += (q3 - q1 + 0.43 * 3.14 * u[0]) / 28
        x[1] += (q4 - q2 + 0.34 * 3.29 * u[1]) / 32
        x[2] += (0.66 * 3.29 * u[1] - q3) / 28
        x[3] += (0.57 * 3.14 * u[0] - q4) / 32
    y[0], y[1] = x[0], x[1]


@njit
def ph_tank(x: Array, u: Array, k: int, y: Array) -> None:
    """Henson and Seborg's neutralisation tank: the gain varies tenfold over the setpoints."""
    base = delayed(x[2:], u[0])
    flow = 17.15 + base
    x[0] = lag(x[0], (16.6 * 3e-3 - 0.55 * 3e-2 - base * 3.05e-3) / flow, 290 / flow)
    x[1] = lag(x[1], (0.55 * 3e-2 + base * 5e-5) / flow, 290 / flow)
    lo, hi = 0.0, 14.0
    for _ in range(24):
        ph = (lo + hi) / 2
        second = 10 ** (ph - 10.25)
        carbonate = (1 + 2 * second) / (1 + 10 ** (6.35 - ph) + second)
        if x[0] + 10 ** (ph - 14) - 10**-ph + x[1] * carbonate > 0:
            hi = ph
        else:
            lo = ph
    y[0] = lo


@njit
def column(x: Array, u: Array, k: int, y: Array) -> None:
    """Wood and Berry's distillation column: strong coupling, four different dead times."""
    x[0] = lag(x[0], 12.8 * delayed(x[4:5], u[0]), 16.7)
    x[1] = lag(x[1], -18.9 * delayed(x[5:8], u[1]), 21.0)
    x[2] = lag(x[2], 6.6 * delayed(x[8:15], u[0]), 10.9)
    x[3] = lag(x[3], -19.4 * delayed(x[15:18], u[1]), 14.4)
    y[0], y[1] = x[0] + x[1], x[2] + x[3]


@njit
def long_pipe(x: Array, u: Array, k: int, y: Array) -> None:
    """An equal-percentage steam valve far upstream of its sensor: dead time dominates."""
    x[0] = lag(x[0], 90 * 20 ** (delayed(x[2:], u[0]) / 100 - 1), 3.0)
    x[1] = lag(x[1], x[0], 8.0)
    y[0] = 15 + x[1]


@njit
def surge_tank(x: Array, u: Array, k: int, y: Array) -> None:
    """A pumped tank: an integrator behind a lag and a delay."""
    x[0] = lag(x[0], delayed(x[2:], u[0]), 4.0)
    x[1] += 0.02 * (50 - x[0])
    y[0] = x[1]


@njit
def flexible_arm(x: Array, u: Array, k: int, y: Array) -> None:
    """A lightly damped resonance with a hardening spring."""
    force = delayed(x[2:], u[0]) / 10
    for _ in range(20):
        x[1] += 0.001 * (158 * (force - x[0] - 0.8 * x[0] ** 3) - 2.0 * x[1])
        x[0] += 0.001 * x[1]
    y[0] = x[0]


@njit
def van_de_vusse(x: Array, u: Array, k: int, y: Array) -> None:
    """The Van de Vusse reactor: inverse response, and a gain that fades at high flow."""
    for _ in range(10):
        a, b = x[0], x[1]
        x[0] += 2e-4 * (u[0] * (10 - a) - 50 * a - 10 * a * a)
        x[1] += 2e-4 * (50 * a - (100 + u[0]) * b)
    y[0] = x[1]


# fmt: off
PLANTS = [
    Plant("paper-siso", paper_siso, (0,) * 4, 1, 5, ((-1, 1),), (0,), ((-1, 1),),
          y_band=((-0.2, 0.45),)),
    Plant("paper-mimo", paper_mimo, (0, 0), 1, 10, ((-1.5, 1.5),) * 2, (0, 0), ((-2, 2),) * 2,
          y_band=((-0.8, 0.8), (0.3, 0.8)), load=0.03),
    Plant("two-heaters", two_heaters, (21,) * 4, 2, 600, ((0, 100),) * 2, (0, 0), ((15, 85),) * 2,
          noise=0.0006, quantum=0.3223, u_band=((30, 55), (30, 55))),
    Plant("reactor", reactor, (0.88, 324), 6, 300, ((295, 302),), (299,), ((0.7, 1),),
          u_band=((297.5, 300.7),), load=0.07),
    Plant("four-tanks", four_tanks, (12.6, 13, 4.8, 4.9), 5, 600, ((0, 6),) * 2, (3.15, 3.15),
          ((2, 25),) * 2, u_band=((2.6, 3.7),) * 2),
    Plant("ph-tank", ph_tank, (-4.32e-4, 5.28e-4, 15.6), 10, 400, ((5, 25),), (15.6,), ((2, 12),),
          y_band=((5.5, 9.5),), load=0.03),
    Plant("column", column, (0,) * 18, 60, 4800, ((-1, 1),) * 2, (0, 0), ((-6, 6),) * 2,
          y_band=((-1, 1),) * 2, load=0.03),
    Plant("long-pipe", long_pipe, (20, 20) + (50,) * 20, 1, 70, ((0, 100),), (50,), ((10, 110),),
          y_band=((28, 62),), noise=0.002, load=0.03),
    Plant("surge-tank", surge_tank, (50,) * 6, 1, 100, ((0, 100),), (50,), ((0, 100),),
          y_band=((40, 60),), noise=0.003, load=0.1),
    Plant("flexible-arm", flexible_arm, (0,) * 4, 0.02, 2.5, ((-10, 10),), (0,), ((-1.2, 1.2),),
          y_band=((-0.45, 0.45),)),
    Plant("van-de-vusse", van_de_vusse, (3, 1.1), 7.2, 288, ((5, 60),), (25,), ((0.3, 1.5),),
          u_band=((14, 38),)),
]
# fmt: on
