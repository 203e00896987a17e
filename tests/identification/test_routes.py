"""One log gives one model, by `identify`, by `warm_start` and by the `kpca-nn` start."""

import numpy as np
import pytest
from scipy.signal import lfilter

from kernloop import Loop
from kernloop.config import LoopConfig
from kernloop.estimation.recorded import dataset_of, fit_log
from kernloop.identification.plant_model import PlantModel
from tests.estimation.known import COUPLED, respond, steps
from tests.identification.processes import (
    PROCESSES,
    Process,
    error_of,
    lags,
    log_of,
    rise_of,
    warm_started,
)

CONFIG = LoopConfig(
    mode="auto",
    sample_time=1.0,
    inputs=[{"name": "u", "min": -1, "max": 1, "safe": 0}],
    outputs=[{"name": "y", "min": -1, "max": 1}],
)


def lag(u, time_constant, dead_time=0):
    pole = np.exp(-1 / time_constant)
    return lfilter([0] * (dead_time + 1) + [1 - pole], [1, -pole], u)


def noise(rows, size, seed=0):
    return np.random.default_rng(seed).normal(0, size, rows)


def estimate_of(u, y):
    return fit_log(dataset_of(np.c_[y, u], 1, 1), np.zeros((1, 1)))


@pytest.mark.parametrize(
    ("name", "experiment", "allowed"),
    [
        ("mostly dead time", "step", 0.005),
        ("four lags", "step", 0.005),
        ("integrating", "step", 0.005),
        ("mostly lag", "rough step", 0.02),
        ("two lags", "random steps", 0.01),
        ("ringing", "random steps", 0.01),
        ("mostly lag", "feedback", 0.06),
        ("oscillating", "feedback", 0.1),  # the load leaves its gain unsure by about this
    ],
)
def test_both_routes_give_the_same_model_and_it_is_the_plant(name, experiment, allowed):
    log = log_of(PROCESSES[name], experiment)
    identified, warm = PlantModel.fit(*log, "linear"), warm_started(*log)
    assert rise_of(warm, 300) == pytest.approx(rise_of(identified, 300), abs=1e-3)
    assert error_of(identified, PROCESSES[name], experiment) < allowed


def test_both_routes_put_the_plant_at_rest_where_it_was():
    u, y = log_of(PROCESSES["two lags"], "step")
    for model in PlantModel.fit(u, y), warm_started(u, y):
        assert model.simulate(np.full(2000, u[0]), y[:20])[-1] == pytest.approx(40, abs=0.1)


def test_a_loop_that_takes_longer_ticks_gets_the_same_response():
    process = PROCESSES["eight lags"]
    warm = warm_started(*log_of(process, "step"))
    assert warm.file.sample_time > 1
    assert error_of(warm, process, "step") < 0.01


def test_a_coupled_plant_gets_the_same_paths_by_both_routes():
    u = steps(np.random.default_rng(0), 600, 2)
    plant = [row[:2] for row in COUPLED]
    y = respond(plant, u) + noise((600, 2), 0.005)
    other = steps(np.random.default_rng(1), 400, 2)
    identified, warm = PlantModel.fit(u, y, "linear"), warm_started(u, y, -1, 1)
    assert warm.file.terms == identified.file.terms
    assert warm.file.coefficients == pytest.approx(identified.file.coefficients, rel=1e-4)
    run = identified.simulate(other, np.zeros((10, 2)))
    assert run == pytest.approx(respond(plant, other), abs=0.01)


def test_the_kpca_nn_start_finds_the_same_lag_and_dead_time():
    u = steps(np.random.default_rng(0), 500)[:, 0]
    y = lag(u, 12, 7) + noise(500, 0.002)
    model = warm_started(u, y, -1, 1, controller={"law": "kpca-nn"}).file.to_model()
    file, found = PlantModel.fit(u, y, "linear").file, np.abs(model.matrix[0]) > 0.01
    assert np.c_[model.signal, model.lag][found].tolist() == [[0, 0], [1, 7]]
    assert model.matrix[0, found] == pytest.approx(file.coefficients, abs=0.005)


def test_an_overshoot_from_a_lead_is_not_taken_for_a_single_lag():
    process = Process([3, 1], lags(1, 2), 0.5, 11)
    model = warm_started(*log_of(process, "random steps"))
    assert error_of(model, process, "random steps") < 0.01


def test_the_ranges_of_a_loop_do_not_change_its_model():
    log = log_of(PROCESSES["inverse response"], "random steps")
    narrow, wide = warm_started(*log, 20, 60), warm_started(*log, -1000, 3000)
    assert narrow.file.coefficients == pytest.approx(wide.file.coefficients, rel=1e-3)


def test_a_network_does_not_learn_the_controller_in_place_of_the_plant():
    process = PROCESSES["mostly dead time"]
    model = PlantModel.fit(*log_of(process, "feedback"))
    assert model.file.kind == "linear"
    assert error_of(model, process, "feedback") < 0.06


@pytest.mark.parametrize("experiment", ["step", "random steps", "feedback"])
def test_the_sort_of_experiment_is_recognised(experiment):
    estimate = estimate_of(*log_of(PROCESSES["unequal lags"], experiment))
    assert estimate.is_step_test == (experiment == "step")
    assert estimate.is_under_feedback == (experiment == "feedback")


def test_a_load_that_strikes_during_a_few_steps_does_not_spoil_the_gain():
    k = np.arange(620)
    u = np.r_[np.zeros(20), np.repeat([1.0, 0, 1, 0], 150)]
    y = lag(u, 20, 5) + lag(0.9 * (k > 240), 20) + noise(620, 0.01)
    pole, tap = estimate_of(u, y).model().theta[:2]
    assert tap / (1 - pole) == pytest.approx(1, abs=0.05)


def test_a_step_that_nothing_answers_starts_no_loop():
    u, y = 1.0 * (np.arange(400) > 40), lag(noise(400, 0.3), 4)
    with pytest.raises(ValueError, match="does not answer"):
        warm_started(u, y)
    with pytest.raises(ValueError, match="none of the loop's inputs moves"):
        PlantModel.fit(u, y, sample_time=1.0).file.for_loop(CONFIG)


def test_a_plant_that_warms_up_keeps_its_lag_and_a_run_follows_its_level():
    def plant(seed, warmth):
        u = steps(np.random.default_rng(seed), 500, hold=8)[:, 0]
        return u, lag(u, 4, 2) + warmth + noise(500, 0.01, seed)

    model = PlantModel.fit(*plant(0, np.linspace(0, 0.1, 500)), "linear", 1.0)
    u, y = plant(1, np.linspace(0.1, 0.2, 500))
    assert np.abs(model.simulate(u, y)[:, 0] - y).mean() < 0.02
    loop, moves = Loop(CONFIG, *model.file.for_loop(CONFIG)), np.zeros(81)
    for k in range(80):
        moves[k] = loop.step([0.2 + lag(moves, 4, 2)[k]], [0.5]).u[0]
    assert 0.2 + lag(moves, 4, 2)[30:80] == pytest.approx(0.5, abs=0.01)
