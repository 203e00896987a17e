"""A simple plant, and ways to watch a daemon, for the tests of the operator's side."""

import json
import math
import time

import numpy as np

from kernloop_client import StepClient

GAIN, TIME_CONSTANT, AMBIENT, SAMPLE_TIME = 0.6, 20.0, 20.0, 2.0
POLE = math.exp(-SAMPLE_TIME / TIME_CONSTANT)

OVEN = {
    "sample_time": SAMPLE_TIME,
    "settling_time": 80,
    "inputs": [{"name": "heater", "min": 0, "max": 100, "safe": 0, "initial": 30}],
    "outputs": [{"name": "temperature", "min": 15, "max": 85}],
}
AUTO = OVEN | {"mode": "auto"}

# The oven's exact model.
MODEL = {
    "format": "kernloop-model",
    "version": 1,
    "kind": "linear",
    "sample_time": SAMPLE_TIME,
    "named": True,
    "outputs": OVEN["outputs"],
    "inputs": [{"name": "heater", "min": 0, "max": 100}],
    "terms": [[0, 0], [1, 0]],
    "entries": [[0, 0], [0, 1]],
    "coefficients": [POLE, GAIN * (1 - POLE)],
    "bias": [AMBIENT * (1 - POLE)],
}


def warm(temperature, heater):
    return POLE * temperature + (1 - POLE) * (AMBIENT + GAIN * heater)


class Oven(StepClient):
    """A first-order lag, at rest with its heater at 30."""

    def __init__(self, daemon, name="oven", **options):
        super().__init__(daemon.step, name, timeout=60, **options)
        self.temperature = AMBIENT + GAIN * 30

    def run(self, samples, r=None):
        for _ in range(samples):
            result = self.step([self.temperature], r)
            self.temperature = warm(self.temperature, result.u[0])
        return result

    def unplug_sensor_until_alarm(self):
        for _ in range(1000):
            if (result := self.step([self.temperature], [70])).status == "frozen_sensor":
                return result
        raise AssertionError(f"no alarm, but {result.status}")


def record(samples=300):
    """The oven under random steps: u and y."""
    u = np.repeat(np.random.default_rng(0).uniform(10, 90, samples // 10), 10)
    y = [AMBIENT + GAIN * u[0]]
    for heater in u[:-1]:
        y.append(warm(y[-1], heater))
    return u, np.array(y)


def log_text(header="heater,temperature"):
    return "\n".join([header, *(f"{u:.4f},{y:.4f}" for u, y in zip(*record(), strict=True))])


def events(daemon):
    """The daemon's log. Every line of it must be JSON."""
    return [json.loads(line) for line in daemon.log.read_text().splitlines()]


def eventually(check, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
