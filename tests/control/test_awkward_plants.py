"""Plants whose first answer misleads: slow actuators, inverse responses, and weak beginnings."""

import numpy as np
import pytest

from kernloop.models.model import linear_model
from tests.control.rig import Bench, Lags


class Motor:
    """A valve that travels so far in a sample."""

    def __init__(self, rate, position):
        self.rate, self.position = rate, np.array([position], float)

    def __call__(self, u):
        self.position = self.position + np.clip(u - self.position, -self.rate, self.rate)
        return self.position


@pytest.mark.parametrize("rate", [2, 5])
def test_a_slew_limit_that_nobody_stated_is_learned_and_kept_to(rate):
    plant, motor = Lags(lags=(4,), delay=5, start=0), Motor(rate, 0)
    bench = Bench(plant, input={"initial": 0}, settling_time=None)
    for r in (60, 35, 65, 40):
        run = bench.run(250, r, actuator=motor)
    assert bench.loop.learned()["slew_rates"] == [pytest.approx(rate, rel=0.15)]
    assert run.y.min() > 39 and run.y[-100:] == pytest.approx(40, abs=0.3)
    bench.config["inputs"][0]["max"] = 200
    bench.loop.reconfigure(bench.config)
    assert bench.loop.learned()["slew_rates"] == [pytest.approx(rate, rel=0.15)]


def test_an_actuator_that_can_jump_is_given_no_slew():
    bench = Bench(Lags(lags=(8, 5, 3), delay=2, start=0), input={"initial": 0})
    for r in (60, 35, 65, 40):
        bench.run(200, r)
    assert bench.loop.learned()["slew_rates"] == [None]


class Drum:
    """A level that integrates its feed, but first shrinks under it."""

    gain = np.ones((1, 1))

    def __init__(self):
        self.water = self.bubbles = 0.0

    @property
    def y(self):
        return np.array([50 + self.water - self.bubbles])

    def apply(self, u):
        self.water += 0.014 * (u[0] - 50)
        self.bubbles += (0.2 * (u[0] - 50) - self.bubbles) / 8


@pytest.mark.parametrize("seed", range(6))
def test_an_integrator_with_an_inverse_response_is_not_driven_the_wrong_way(seed):
    bench = Bench(Drum(), noise=0.3, input={"safe": 35}, settling_time=None, seed=seed)
    run = bench.run(900, load=1.0)
    assert np.abs(run.y - 50).max() < 25 and run.y[-1] == pytest.approx(50, abs=1.5)


def test_a_first_model_with_the_wrong_sign_is_overturned_before_anything_trips():
    bench = Bench(Lags(lags=(40,)), input={"safe": 50}, settling_time=None)
    bench.loop.load_model(linear_model([(0, 0), (1, 0)], np.array([[0.9, -0.08]]), [9.0], 1))
    bench.loop.state.design.provenance.signs[:] = 0  # as after a plant test, and not a file
    run = bench.run(700, 58)
    assert run.y[-1] == pytest.approx(58, abs=0.5) and run.status[-1] == "ok"


def test_a_model_that_gives_the_inputs_next_to_no_effect_is_replaced():
    plant = Lags([[0.8], [0.5]], lags=(20,))
    bench = Bench(plant, mode="manual")
    bench.config["outputs"][1]["weight"] = 0
    bench.loop.reconfigure(bench.config)
    feeble = np.array([[0, 0, 1e-3], [0, 0.95, 0.025]])
    bench.loop.load_model(linear_model([(0, 0), (1, 0), (2, 0)], feeble, [49.95, 1.25], 1))
    bench.loop.set_mode("auto")
    assert bench.run(1500, [60, np.nan]).y[-1, 0] == pytest.approx(60, abs=0.5)


def test_a_spare_input_takes_over_from_one_that_reports_itself_dead():
    bench = Bench(Lags([[0.8, 0.8]], lags=(20,)))
    bench.run(600, 40, report=True)
    dead = np.array([0.0, 1.0]) if bench.u[0] > bench.u[1] else np.array([1.0, 0.0])
    run = bench.run(600, 40, actuator=lambda u: u * dead, report=True)
    assert run.y[-1] == pytest.approx(40, abs=0.3)


def test_a_trim_valve_spares_a_staged_heater_its_switching():
    # 50 + 0.5 (stage - 50) + 0.3 (trim - 50) = 45 has one answer on a level: 50, and a third.
    bench = Bench(Lags([[0.5, 0.3]], lags=(30,)), mode="manual", settling_time=100)
    bench.config["inputs"][0] |= {"levels": 3, "dwell": 10}
    bench.loop.reconfigure(bench.config | {"mode": "auto"})
    bench.run(1500, 45)
    run = bench.run(300, 45)
    assert set(run.u[:, 0]) == {50} and run.u[:, 1].mean() == pytest.approx(100 / 3, abs=0.5)
