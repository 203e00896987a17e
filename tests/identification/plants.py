"""Small plants with known equations, and models of every kind with random weights."""

import numpy as np
from scipy.signal import lfilter

from kernloop.config import ModelSettings
from kernloop.models.kinds import GROW
from kernloop.models.model import linear_model, with_theta

KINDS = list(GROW)
NOISE = 0.01


def steps(rng, rows, hold=8):
    return np.repeat(rng.uniform(-1, 1, rows), rng.integers(1, 2 * hold, rows))[:rows]


def lag(seed, rows=400, delay=0, valve=lambda u: u):
    """y(k+1) = 0.8 y(k) + 0.2 valve(u(k - delay)), from rest, read with noise."""
    rng = np.random.default_rng(seed)
    u = steps(rng, rows)
    u[0] = 0
    return u, lfilter([0] * (delay + 1) + [0.2], [1, -0.8], valve(u)) + rng.normal(0, NOISE, rows)


def rmse(simulated, measured):
    return np.sqrt(np.mean((np.reshape(simulated, np.shape(measured)) - measured)[50:] ** 2))


def random_model(kind, seed=0):
    """Two outputs and two inputs, stable, with a network that matters."""
    rng = np.random.default_rng(seed)
    terms = [(0, 0), (0, 1), (1, 0), (2, 0), (2, 1), (3, 2)]
    model = linear_model(terms, rng.uniform(-0.3, 0.3, (2, 6)), rng.normal(0, 0.1, 2), inputs=2)
    x, y = rng.normal(size=(200, 6)), rng.normal(size=(200, 2))
    model = [model, *GROW[kind](model, x, y, ModelSettings(hidden=3), rng)][-1]
    model = model.replace(gain=np.array([0.5, 0.8]))
    return with_theta(model, model.theta + rng.normal(0, 0.02, model.theta.size))
