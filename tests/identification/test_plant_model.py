import numpy as np
import pytest
from scipy.signal import lfilter

from kernloop.identification import choice
from kernloop.identification.plant_model import PlantModel
from kernloop.identification.record import Record, saturation
from kernloop.identification.simulation_error import Limits
from tests.benchmarks import rational_paper
from tests.identification.plants import KINDS, NOISE, lag, rmse, steps


def fresh_error(plant, kind=None):
    """Fit one run of a plant, and run free over another."""
    model, (u, y) = PlantModel.fit(*plant(0), kind), plant(1)
    return model, rmse(model.simulate(u, y[:50]), y)


def bent(seed):
    return lag(seed, valve=lambda u: u + 0.5 * u**2)


@pytest.fixture(scope="module")
def linear():
    return PlantModel.fit(*lag(0), "linear")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_fits_predicts_and_simulates(kind):
    model, error = fresh_error(bent, kind)
    u, y = bent(1)
    assert model.file.kind == kind
    assert (error < 1.5 * NOISE) == (kind != "linear")
    assert rmse(model.predict(u, y), y) < 5 * NOISE


def test_a_linear_plant_gets_a_linear_model_with_its_dead_time():
    model, error = fresh_error(lambda seed: lag(seed, 600, delay=45))
    assert (model.file.kind, model.file.terms) == ("linear", [(0, 0), (1, 45)])
    assert model.file.coefficients == pytest.approx([0.8, 0.2], abs=0.005)
    assert error < 1.2 * NOISE


def test_a_slow_disturbance_is_not_learned_as_a_nonlinearity():
    u, y = lag(0, 600)
    drift = np.cumsum(np.random.default_rng(1).normal(0, 0.01, 600))
    assert PlantModel.fit(u, y + drift).file.kind == "linear"


def test_the_rational_papers_plant_is_found_as_a_ratio():
    def plant(seed):
        return [part[:600] for part in rational_paper.experiment("random", seed, 0, NOISE**2)]

    model, error = fresh_error(plant, "rational")
    assert error < 1.1 * NOISE
    assert "y2(k)^3" in str(model)


@pytest.mark.parametrize(
    "poles",
    [[1, 0.8], [0.99, 0.95], [0.97 * np.exp(0.3j), 0.97 * np.exp(-0.3j), 0.9j, -0.9j]],
    ids=["integrator", "oversampled", "two resonances"],
)
def test_hard_linear_plants_run_free_near_their_noise(poles):
    def plant(seed):
        rng = np.random.default_rng(seed)
        u = steps(rng, 800)
        y = lfilter([0, 10 * abs(np.prod(1.01 - np.array(poles)))], np.poly(poles).real, u)
        return u, y + rng.normal(0, 10 * NOISE, 800)

    assert fresh_error(plant, "linear")[1] < 15 * NOISE


def test_a_saturated_sensor_does_not_bend_the_model():
    def plant(seed):
        u, y = lag(seed, 600)
        return u, np.minimum(y, 0.4)

    model, error = fresh_error(plant, "linear")
    assert model.file.sampling.saturation == [(None, 0.4)]
    assert error < 1.2 * NOISE


def test_an_output_that_settles_on_its_extremes_is_not_taken_to_saturate():
    y = lfilter([0.2], [1, -0.8], np.tile(np.repeat([0.0, 1.0], 60), 5)).round(3)
    assert saturation(y) == (-np.inf, np.inf)


def test_a_log_that_writes_each_input_beside_its_effect_is_recognised():
    model, error = fresh_error(lambda seed: (lag(seed)[0][:-1], lag(seed)[1][1:]), "linear")
    assert model.file.sampling.lead
    assert error < 1.2 * NOISE


def test_nothing_is_learned_across_a_gap():
    rng = np.random.default_rng(0)
    u = steps(rng, (600))
    states = [5, -5, 8, -3, 4, -8]
    y = np.concatenate(
        [
            lfilter([0, 0.2], [1, -0.8], part, zi=[s])[0]
            for part, s in zip(np.split(u, 6), states, strict=True)
        ]
    )
    u[99::100] = y[10::7] = np.nan
    assert PlantModel.fit(u, y, "linear").file.coefficients == pytest.approx([0.8, 0.2], abs=1e-6)


def test_a_long_oversampled_record_gets_a_slower_model(monkeypatch):
    def plant(seed):
        rng = np.random.default_rng(seed)
        u = steps(rng, 9000, hold=400)
        return u, lfilter([0, 0.003], [1, -0.997], u) + rng.normal(0, NOISE, 9000)

    monkeypatch.setattr(choice, "FIT_READINGS", 500)
    model, error = fresh_error(plant, "linear")
    assert model.file.sampling.stride == 9
    assert error < 1.2 * NOISE


def test_a_long_record_is_fitted_where_its_input_moves():
    u = np.zeros((100_000, 1))
    u[70_000:71_000, 0] = steps(np.random.default_rng(0), 1000)
    windows = Record(u, u).windows(4000, 0, Limits.none(1))
    assert sum(len(window.measured) for window in windows) <= 4000
    assert sum(np.count_nonzero(window.measured) for window in windows) == 1000


def test_a_free_run_reads_no_output_after_its_first_rows(linear):
    u, y = lag(1)
    assert (linear.simulate(u, y) == linear.simulate(u, y[:50])).all()


def test_a_prediction_uses_the_reading_before_it(linear):
    u, y = lag(1)
    assert linear.predict(u, y)[5:, 0] == pytest.approx(0.8 * y[4:-1] + 0.2 * u[4:-1], abs=0.005)


def test_a_fit_repeats_exactly_and_does_not_depend_on_units(linear):
    u, y = lag(0)
    assert PlantModel.fit(u, y, "linear").file == linear.file
    other = PlantModel.fit(1e-6 * u, 1e5 * y + 1e7, "linear").simulate(1e-6 * u, 1e5 * y + 1e7)
    assert (other - 1e7) / 1e5 == pytest.approx(linear.simulate(u, y), abs=1e-4)


def test_an_unstable_plant_under_feedback_is_not_passed_off_as_a_stable_one():
    rng = np.random.default_rng(0)
    u, y, r = np.zeros(400), np.zeros(400), steps(rng, 400)
    for k in range(399):
        u[k] = 0.6 * (r[k] - y[k])
        y[k + 1] = 1.3 * y[k] + u[k] + rng.normal(0, NOISE)
    model = PlantModel.fit(u, y)
    assert model.is_unstable
    assert model.file.coefficients == pytest.approx([1.3, 1.0], abs=0.02)
    assert rmse(model.predict(u, y), y) < 1.2 * NOISE


@pytest.mark.parametrize(
    ("u", "y", "cause"),
    [
        (np.ones(100), np.arange(100), "input 'u1' never moves"),
        (np.arange(100), np.ones(100), "output 'y1' never moves"),
        (np.arange(30), np.arange(30), "too few rows: 30 of 30"),
        (np.tile([1, 2, np.nan], 100), np.arange(300), "too few rows: 0 of 300"),
        (np.arange(100), np.arange(99), "100 rows but y has 99"),
    ],
)
def test_a_record_that_cannot_support_a_model_is_refused_with_the_cause(u, y, cause):
    with pytest.raises(ValueError, match=cause):
        PlantModel.fit(u, y)
