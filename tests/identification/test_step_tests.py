"""Step tests, on processes from Åström and Hägglund's batch (J. Process Control 14, 2004)."""

import numpy as np
import pytest
from scipy.signal import lfilter, lsim

from kernloop.identification.plant_model import PlantModel

# Numerator, denominator, dead time, and the length of the test, in seconds.
PROCESSES = {
    "mostly dead time": ([1], [0.1, 1], 1.0, 5),
    "mostly lag": ([1], [100, 1], 1.0, 450),
    "two lags": ([1], [4, 4, 1], 1.0, 25),
    "eight lags": ([1], np.poly([-1] * 8), 0.0, 35),
    "integrating": ([1], [0.5, 1, 0], 0.5, 8),
    "inverse response": ([-1.1, 1], [1, 3, 3, 1], 0.0, 18),
    "oscillating": ([1], np.polymul([1, 1], [0.25, 0.7, 1]), 0.0, 9),
}


def lag(u, time_constant, dead_time=0):
    pole = np.exp(-1 / time_constant)
    return lfilter([0] * (dead_time + 1) + [1 - pole], [1, -pole], u)


def noise(rows, size):
    """Redrawn every fifth row, as from a slow sensor."""
    return np.repeat(np.random.default_rng(0).normal(0, size, rows), 5)[:rows]


@pytest.mark.parametrize("name", PROCESSES)
def test_one_step_up_tells_what_a_step_down_will_do(name):
    numerator, denominator, dead_time, length = PROCESSES[name]
    times = np.linspace(0, length, 401)[:400]
    rise = lsim((numerator, denominator), np.ones(400), times)[1]
    rise = np.r_[np.zeros(15 + round(400 * dead_time / length)), rise][:400]
    rise, stepped = rise / rise[-1], np.arange(400) >= 15
    model = PlantModel.fit(40 + 10 * stepped, 30 + 20 * rise + noise(400, 0.1))
    assert model.file.kind == "linear"
    fall = model.simulate(40 - 5 * stepped, [30] * 15)[:, 0]
    assert fall == pytest.approx(30 - 10 * rise, abs=0.3)


def test_a_lag_and_a_dead_time_come_out_as_just_that():
    u = 10.0 * (np.arange(600) >= 20)
    model = PlantModel.fit(u, 11 + 2 * lag(u, 100, 47)).file.to_model()
    assert model.lag.tolist() == [0, 47]
    assert model.matrix[0] == pytest.approx([np.exp(-0.01), 2 - 2 * np.exp(-0.01)], rel=1e-3)


def test_a_plant_that_was_still_cooling_keeps_its_gain():
    k = np.arange(600)
    u = 10.0 * (k >= 100)
    model = PlantModel.fit(u, 20 + 2 * lag(u, 80, 9) + 8 * np.exp(-k / 80) + noise(600, 0.1))
    assert model.simulate(u, [20] * 50)[-1, 0] == pytest.approx(40, abs=0.4)


def test_one_step_of_each_input_gives_every_path():
    def column(u):  # Wood and Berry (1973), sampled twice a minute
        top = 12.8 * lag(u[:, 0], 33, 2) - 18.9 * lag(u[:, 1], 42, 6)
        return np.c_[top, 6.6 * lag(u[:, 0], 22, 14) - 19.4 * lag(u[:, 1], 29, 6)]

    k = np.arange(500)
    u = 1.0 * np.c_[k > 20, k > 260]
    model = PlantModel.fit(u, column(u) + noise(500, 0.05)[:, None])
    swapped = u[:, ::-1]
    assert model.simulate(swapped, np.zeros((20, 2))) == pytest.approx(column(swapped), abs=0.6)


def test_a_network_that_is_asked_for_adds_nothing_to_one_step():
    u = 10.0 * (np.arange(400) >= 20)
    model = PlantModel.fit(u, 2 * lag(u, 50, 5) + noise(400, 0.1), "kpca")
    assert model.file.kind == "kpca"
    assert model.simulate(u / 2, [0] * 20)[:, 0] == pytest.approx(lag(u, 50, 5), abs=0.2)


def test_a_staircase_still_shows_a_nonlinearity():
    u = np.repeat([0, 3, 7, 10, 5, 0, 8], 100)[70:]
    y = lag(u**2 / 10, 15, 3)
    model = PlantModel.fit(u, y + noise(len(u), 0.02))
    assert model.simulate(u, y[:30])[:, 0] == pytest.approx(y, abs=0.3)


def test_a_log_that_is_mostly_dead_time_gives_that_dead_time():
    u = 10.0 * (np.arange(400) >= 10)
    model = PlantModel.fit(u, 2 * lag(u, 20, 220) + noise(400, 0.05))
    assert model.simulate(u, [0] * 10)[:, 0] == pytest.approx(2 * lag(u, 20, 220), abs=0.3)
