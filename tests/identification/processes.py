"""Åström and Hägglund's test processes (J. Process Control 14, 2004), and logs of them."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter, lsim

from kernloop import Loop
from kernloop.config import LoopConfig
from kernloop.identification.model_file import ModelFile, Sampling
from kernloop.identification.plant_model import PlantModel

REST_U, REST_Y, STEP, RISE = 50.0, 40.0, 5.0, 10.0
# The rows in which a process settles, in each experiment.
EXPERIMENTS = {"step": 300, "rough step": 900, "random steps": 60, "feedback": 80}


class Process(NamedTuple):
    numerator: list[float]
    denominator: np.ndarray
    dead_time: float
    settling: float  # seconds; for an integrator, the length of a step test

    def rise(self, rows, length):
        """Its step response, which reaches 1 within `rows` rows."""
        period = self.settling / rows
        rise = lsim(self[:2], np.ones(length), period * np.arange(length))[1]
        rise = np.r_[np.zeros(round(self.dead_time / period)), rise][:length]
        return rise / np.abs(rise[:rows]).max()


def lags(*time_constants):
    return np.poly(-1 / np.array(time_constants)) * np.prod(time_constants)


PROCESSES = {
    "mostly dead time": Process([1], lags(0.1), 1, 3),
    "lag and dead time": Process([1], lags(2), 1, 12),
    "mostly lag": Process([1], lags(50), 1, 220),
    "two lags": Process([1], lags(2, 2), 1, 18),
    "small lags": Process([1], lags(1, 0.1, 0.1), 0, 6),
    "four lags": Process([1], lags(1, 1, 1, 1), 0, 13),
    "eight lags": Process([1], lags(*[1] * 8), 0, 20),
    "halving lags": Process([1], lags(1, 0.5, 0.25, 0.125), 0, 7),
    "integrating": Process([1], np.r_[lags(0.5), 0], 0.5, 8),
    "unequal lags": Process([1], lags(5, 0.7), 0.3, 26),
    "inverse response": Process([-1.1, 1], lags(1, 1, 1), 0, 12),
    "oscillating": Process([1], np.polymul([1, 1], [0.25, 0.7, 1]), 0, 7),
    "ringing": Process([1], np.array([1, 0.4, 1]), 0.5, 25),
}


def log_of(process, experiment, seed=0):
    """u and y. A rough step is read by a slow, drifting sensor. Feedback fights a random load."""
    rng, settling = np.random.default_rng(seed), EXPERIMENTS[experiment]
    rows = {"random steps": 800, "feedback": 900}.get(experiment, 13 * settling // 10)
    pulse = np.diff(process.rise(settling, rows), prepend=0)
    noise, drift = rng.normal(0, 0.01, rows), rng.normal(0, 0.01 / rows**0.5, rows).cumsum()
    if experiment == "feedback":
        load = lfilter([0.03], [1, -0.98], rng.normal(size=rows))
        u, y = _under_pi(pulse, load, noise)
        return REST_U + STEP * u, REST_Y + RISE * y
    u = 1.0 * (np.arange(rows) >= settling // 10)
    if experiment == "random steps":
        u = np.r_[np.zeros(10), np.repeat(rng.uniform(-1, 1, rows), rng.integers(3, 40, rows))]
        noise = 2 * noise + 3 * drift
    if experiment == "rough step":
        noise = lfilter([1.2], [1, -0.8], noise) + drift
    return REST_U + STEP * u[:rows], REST_Y + RISE * (np.convolve(pulse, u)[:rows] + noise)


def _under_pi(pulse, load, noise):
    """The PI with the most integral gain for a sensitivity of at most 1.6."""
    back = np.exp(-1j * np.geomspace(1e-3, 3, 400))
    plant = np.polyval(np.diff(pulse, prepend=0)[::-1], back) / (1 - back)
    gains, times = (each.ravel() for each in np.meshgrid(*np.geomspace([0.03, 1], [30, 500], 40).T))
    loops = 1 + plant * gains[:, None] * (1 + 1 / times[:, None] / (1 - back))
    phases = np.unwrap(np.angle(loops))
    robust = (np.abs(loops).min(axis=1) > 1 / 1.6) & (phases[:, 0] < 0) & (abs(phases[:, -1]) < 1.5)
    best = np.argmax(robust * gains / times)
    u, y, integral = np.zeros(len(load)), noise.copy(), 0.0
    for k, setpoint in enumerate(
        np.repeat([0, 1, -0.5, 0.7, -1, 0], [30, 170, 180, 170, 180, 170])
    ):
        y[k] += pulse[1 : k + 1] @ (u + load)[:k][::-1]
        integral += (setpoint - y[k]) / times[best]
        u[k] = gains[best] * (setpoint - y[k] + integral)
    return u, y


def warm_started(u, y, low=-200.0, high=300.0, **settings):
    """The model of a loop with those ranges, as it is exported."""
    u, y = (np.reshape(each, (len(each), -1)) for each in (u, y))
    span = {"min": low, "max": high}
    config = LoopConfig(
        sample_time=1.0,
        inputs=[{"name": f"u{j + 1}", "safe": low} | span for j in range(u.shape[1])],
        outputs=[{"name": f"y{i + 1}"} | span for i in range(y.shape[1])],
        **settings,
    )
    loop = Loop(config)
    loop.warm_start(u, y)
    model, period = loop.export_model()
    sampling = Sampling(stride=round(period))
    return PlantModel(ModelFile.of(model, config.signals, period, sampling=sampling))


def rise_of(model, rows):
    """A model's step response, on the scale of `Process.rise`."""
    before = 60 * model.file.sampling.stride
    steps = STEP * np.outer([0, 1], np.arange(before + rows) >= before)
    still, stepped = (model.simulate(REST_U + step, [REST_Y] * 50) for step in steps)
    return (stepped - still)[before:, 0] / RISE


def error_of(model, process, experiment):
    """The RMS error of its step response, as a share of the true rise."""
    rows = EXPERIMENTS[experiment]
    return np.sqrt(np.mean((rise_of(model, rows) - process.rise(rows, rows)) ** 2))
