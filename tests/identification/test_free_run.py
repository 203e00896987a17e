import numpy as np
import pytest
from scipy.signal import lfilter

from kernloop.config import ModelSettings
from kernloop.identification.record import Record
from kernloop.identification.simulation_error import Limits, at_rest, minimise, run
from kernloop.models.kinds import GROW
from kernloop.models.model import linear_model, predictions, with_theta
from tests.identification.plants import KINDS, random_model


def window_of(u, y):
    return Record(y, u).window(slice(None), 0, len(y), Limits.none(y.shape[1]))


def second_order(theta):
    return linear_model([(0, 0), (0, 1), (1, 3)], np.array([theta]), np.zeros(1), inputs=1)


def test_a_linear_free_run_equals_scipys_filter():
    u = np.random.default_rng(0).normal(size=(200, 1)) * (np.arange(200) > 0)[:, None]
    y = run(second_order([1.5, -0.7, 0.3]), window_of(u, u), np.zeros((2, 1)))
    assert y == pytest.approx(lfilter([0, 0, 0, 0, 0.3], [1, -1.5, 0.7], u, axis=0), abs=1e-12)


def test_a_run_is_nan_from_where_it_diverges():
    ones = np.ones((500, 1))
    y = run(second_order([2.0, 0.1, 1.0]), window_of(ones, ones), ones[:2])
    assert np.isfinite(y[:50]).all()
    assert np.isnan(y[200:]).all()


def test_an_overflowing_tank_falls_as_soon_as_its_inflow_stops():
    tank = linear_model([(0, 0), (1, 0)], np.array([[0.9, 1.0]]), np.zeros(1), inputs=1)
    u = np.repeat([[1.0], [0.0]], 20, axis=0)
    window = window_of(u, u)._replace(limits=Limits(np.array([[0.0, 2.0]]), overflow=True))
    assert run(tank, window, np.zeros((1, 1)))[21:24, 0] == pytest.approx([1.8, 1.62, 1.458])


@pytest.mark.parametrize("overflow", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_sensitivities_equal_finite_differences(kind, overflow):
    rng = np.random.default_rng(0)
    model, window = random_model(kind), window_of(*rng.normal(0, 0.5, (2, 30, 2)))
    window = window._replace(limits=Limits(np.array([[-0.2, 0.2]] * 2), overflow))
    point = np.concatenate([model.theta, rng.normal(0, 0.3, 4)])
    s = np.empty((30, 2, point.size))
    run(model, window, point[-4:].reshape(2, 2), s)

    def at(point):
        return run(with_theta(model, point[:-4]), window, point[-4:].reshape(2, 2))

    differences = [(at(point + h) - at(point - h)) / 2e-6 for h in 1e-6 * np.eye(point.size)]
    assert s == pytest.approx(np.moveaxis(differences, 0, 2), abs=1e-6)


def test_a_fit_recovers_a_plant_from_windows_with_unknown_states():
    rng = np.random.default_rng(0)
    plant, windows = second_order([1.5, -0.7, 0.3]), []
    for u in rng.normal(size=(3, 80, 1)):
        windows.append(window_of(u, run(plant, window_of(u, u), rng.normal(0, 5, (2, 1)))))
    fit = minimise(at_rest(second_order([0.5, 0.1, 1.0]), windows), windows, 50)
    assert fit.model.theta == pytest.approx(plant.theta, abs=1e-8)


@pytest.mark.parametrize("kind", ["rbf", "rational"])
def test_a_new_network_predicts_what_its_linear_part_does(kind):
    rng = np.random.default_rng(0)
    linear, x = random_model("linear"), rng.normal(size=(100, 6))
    grown = list(GROW[kind](linear, x, np.tanh(x[:, :2]), ModelSettings(), rng))
    assert len(grown) == 2
    for model in grown:
        assert predictions(model, x) == pytest.approx(predictions(linear, x))
