"""Plants simple enough to work out by hand, and a bench that closes a Loop around one."""

from collections import deque

import numpy as np

from kernloop import Loop


class Lags:
    """y = rest + gain (u - 50), through a dead time and first-order lags. Times are in samples."""

    def __init__(self, gain=0.8, lags=(10.0,), delay=0, rest=50.0, start=50.0):
        self.gain, self.lags, self.rest = np.atleast_2d(gain).astype(float), lags, rest
        first = np.full(self.gain.shape[1], float(start))
        self.line = deque([first] * delay)
        self.states = np.tile(self.gain @ (first - 50), (len(lags), 1))

    @property
    def y(self):
        return self.rest + self.states[-1]

    def apply(self, u):
        self.line.append(np.array(u))
        drive = self.gain @ (self.line.popleft() - 50)
        for state, lag in zip(self.states, self.lags, strict=True):
            state += (drive - state) * (1 - np.exp(-1 / lag))
            drive = state


class Level:
    """A tank that fills while its inflow is above the outflow."""

    gain = np.ones((1, 1))

    def __init__(self, outflow=50.0):
        self.y, self.outflow = np.array([50.0]), outflow

    def apply(self, u):
        self.y = self.y + 0.02 * (u - self.outflow)


class Heaters:
    """The TCLab's two heaters, sampled every 2 s, with their 0.32 C sensors."""

    gain = np.ones((2, 2))

    def __init__(self):
        self.heaters, self.y = np.full(2, 21.0), np.full(2, 21.0)

    def apply(self, u):
        exchange = (self.heaters[::-1] - self.heaters) / 100
        self.heaters += 2 * ([200, 100] * u / 5720 + (21 - self.heaters) / 20 + exchange)
        self.y = self.y + 2 * (self.heaters - self.y) / 140


def config_for(plant, input=None, output=None, **overrides):
    outputs, inputs = plant.gain.shape
    valve = {"min": 0, "max": 100, "safe": 0, "initial": 50} | (input or {})
    return {
        "mode": "auto",
        "sample_time": 1.0,
        "settling_time": 40,
        "inputs": [{"name": f"u{j}"} | valve for j in range(inputs)],
        "outputs": [
            {"name": f"y{i}", "min": 0, "max": 100} | (output or {}) for i in range(outputs)
        ],
    } | overrides


class Run:
    def __init__(self, rows):
        self.y, self.u, self.status = (np.array(column) for column in zip(*rows, strict=True))

    def error(self, r):
        return np.abs(self.y - r).sum()


class Bench:
    def __init__(self, plant=None, noise=0.05, quantum=0.0, **config):
        self.plant, self.noise, self.quantum = plant or Lags(), noise, quantum
        self.config = config_for(self.plant, **config)
        self.loop, self.rng, self.k = Loop(self.config), np.random.default_rng(0), 0
        self.u = np.array([i.initial for i in self.loop.config.inputs])

    def read(self):
        y = self.plant.y + self.noise * self.rng.normal(size=len(self.plant.y))
        return np.round(y / self.quantum) * self.quantum if self.quantum else y

    def run(self, samples, r=50.0, load=0.0, sensor=None, actuator=None, report=False, d=None):
        """`sensor` and `actuator` distort what passes them. `report` gives the loop `applied`."""
        rows = []
        r = r if r is None or np.ndim(r) else np.full(len(self.plant.y), r)
        for _ in range(samples):
            y = self.read() if sensor is None else sensor(self.read())
            result = self.loop.step(y, r, d, self.u if report else None, self.k)
            rows.append((self.plant.y.copy(), result.u, result.status))
            self.u = result.u if actuator is None else actuator(result.u)
            self.plant.apply(self.u + load)
            self.k += 1
        return Run(rows)

    def miss(self, samples, u):
        self.u = np.array(u, float)
        for _ in range(samples):
            self.plant.apply(self.u)
        self.k += samples

    def settled(self, r=50.0):
        """Commissioned, and at rest at r."""
        settling = round((self.config["settling_time"] or 100) / self.config["sample_time"])
        assert self.run(7 * max(settling, 20), r).status[-1] == "ok"
        return self


def load_error(measured):
    """A feed that steps at random reaches the output two samples after a move could."""
    feed = [{"name": "feed", "min": -20, "max": 20}] * measured
    bench, path = Bench(Lags(delay=4), disturbances=feed), Lags(0.5, (6,), delay=6, rest=0)
    total = 0.0
    for n, level in enumerate(np.r_[[0] * 4, np.random.default_rng(2).uniform(-15, 15, 16)]):
        for _ in range(50):
            run = bench.run(1, sensor=lambda y: y + path.y, d=[level] if measured else None)
            total += abs(run.y[0, 0] + path.y[0] - 50) * (n >= 12)
            path.apply([50 + level])
    return total
