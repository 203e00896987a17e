import numpy as np
import pytest

from kernloop.models.model import predictions
from kernloop.models.ratio import DENOMINATOR_FLOOR
from kernloop.models.rational import Term
from kernloop.models.rational_equation import equation
from kernloop.models.rational_fit import (
    Regression,
    candidate_terms,
    detect_ratio,
    gradient_rule,
    levenberg_marquardt,
    ratio_model,
)
from tests.benchmarks import rational_paper as paper


@pytest.mark.parametrize("method", paper.METHODS)
def test_every_estimator_is_exact_without_noise(method):
    assert paper.median_mse(paper.METHODS[method], "random") < 1e-12


@pytest.mark.parametrize("method", ["Levenberg-Marquardt", "recursive"])
def test_noise_does_not_bias_the_better_estimators(method):
    assert paper.median_mse(paper.METHODS[method], "random", noise=paper.VARIANCE) <= 3e-3


def test_only_simulation_error_withstands_sensor_noise():
    u, y = paper.experiment("random", sensor_noise=paper.VARIANCE)
    assert paper.parameter_mse(paper.one_step(u, y)) > 0.03
    assert paper.parameter_mse(paper.simulation_error(u, y)) < 0.01


def test_the_gradient_rule_converges_where_its_published_rate_would_break_the_bound():
    x = np.random.default_rng(0).uniform(-30, 30, (200, 1))
    theta = gradient_rule(Regression(x, np.zeros((200, 0)), 2 * x[:, 0]))
    assert theta == pytest.approx([2.0])


def test_knock_out_keeps_the_true_ten_of_twenty_terms():
    assert paper.exact_structures("random") >= 19


def test_knock_out_finds_the_plant_among_all_generated_monomials():
    u, y = paper.experiment("random", noise=1e-4)
    z = np.hstack([y, u])[:-1]
    assert detect_ratio(z, y[1:], candidate_terms(z, 2)).keys() == paper.TRUE.keys()


def test_the_square_of_a_two_level_input_is_not_a_candidate():
    u, y = paper.experiment("square-square")
    factors = {term.factors for term in candidate_terms(np.hstack([y, u]), 2)}
    assert (paper.U1, paper.U1) not in factors
    assert (paper.U1, paper.U2) in factors


def test_a_fit_keeps_its_denominator_from_zero_even_if_the_data_have_a_pole():
    x = np.linspace(-2, 2, 200)[:, None]
    data = Regression(np.ones_like(x), x, 1 / (1 + x[:, 0]))
    assert data.evaluate(levenberg_marquardt(data))[1].min() > DENOMINATOR_FLOOR


def test_a_prediction_at_a_pole_is_finite():
    model = ratio_model({Term(0, False, ()): 1, Term(0, True, (0,)): 1}, [(1, 0)], 1, 1)
    assert predictions(model, np.array([[-1.0]])).item() == 1 / DENOMINATOR_FLOOR


def test_a_model_prints_as_its_equation():
    text = equation(ratio_model(paper.TRUE, paper.LAGS, 2, 2), ["a", "b", "u", "v"])
    assert text.splitlines() == [
        "a(k+1) = (0.5 a(k) + 0.8 b(k)^3 + u(k)) / (1 + a(k)^2 + b(k)^2)",
        "b(k+1) = (0.2 b(k) - 0.5 a(k)^2 + v(k)) / (1 + b(k)^2 + a(k)^2)",
    ]
