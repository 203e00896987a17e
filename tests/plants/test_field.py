import numpy as np
import pytest

from kernloop_plants import catalogue
from kernloop_plants.field import pid
from kernloop_plants.field.duties import DUTIES, SETS
from kernloop_plants.field.duty import sense, unsent
from kernloop_plants.simulation import close_loop
from tests.benchmarks import field

AWKWARD = [duty.name for duty in SETS["awkward"]]


def test_each_built_in_plant_has_a_name_of_its_own():
    assert len(set(catalogue.NAMES)) == len(catalogue.NAMES)
    assert len(DUTIES) == sum(map(len, SETS.values()))


@pytest.mark.parametrize("name", AWKWARD)
def test_a_pid_can_do_each_awkward_duty_within_its_range(name):
    duty = DUTIES[name]
    ys, _ = pid.best_run(catalogue.start(name, seed=0))
    assert duty.y_range[0] <= ys.min() <= ys.max() <= duty.y_range[1]


@pytest.mark.parametrize("name", [name for name in DUTIES if name not in AWKWARD])
def test_the_relay_tuner_does_every_ordinary_duty_and_the_best_pid_does_it_better(name):
    outcome = field.healthy(field.run_relay, name, seed=0)
    assert not outcome.trouble
    assert 1 < outcome.service < 40


@pytest.mark.parametrize("name", ["radiator-valve", "mash-tun", "fermenter"])
def test_the_pid_meets_the_same_plant_and_sensor_as_any_other_controller(name):
    trial, readings = catalogue.start(name, seed=1), []
    ys, us = pid.best_run(trial)
    moves = iter(us)
    replayed, _ = close_loop(trial, lambda y, r: readings.append(y[0]) or next(moves))
    assert replayed == pytest.approx(ys)
    wrong = np.abs(readings[1:] - ys[:-1, 0]) > 1
    assert wrong.sum() == trial.duty.glitch[1]


def test_a_kettle_at_a_fixed_power_settles_where_its_loss_equals_that_power():
    duty = DUTIES["mash-tun"]
    x = np.array(duty.x0, float)
    for _ in range(30_000):
        y = duty.advance(x, np.ones(4), np.array([10.0]), np.zeros(1))
    assert y == pytest.approx(18 + 350 / 12, abs=1e-3)


def test_an_on_change_sensor_speaks_on_a_large_change_or_after_its_longest_silence():
    sent, sensor = unsent(), np.array([0.1, 0.3, 4])
    ys = [20.04, 20.1, 20.52, 20.6, 20.6, 20.6, 20.6]
    readings = [sense(sent, sensor, y, 0.0, np.nan) for y in ys]
    assert readings == pytest.approx([20, 20, 20.5, 20.5, 20.5, 20.5, 20.6])


def test_a_heater_and_a_cooler_that_run_together_are_unsafe():
    def both_on(trial):
        ys, us = pid.best_run(trial)
        return ys, us + 5, ""

    assert field.healthy(both_on, "fermenter", seed=0).trouble == "inputs fight"
