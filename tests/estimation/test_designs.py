"""What the laws work out from a model, against scipy and python-control."""

import control
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.signal import freqz

from kernloop.config import LoopConfig
from kernloop.control.laws.pid import LARGEST_SENSITIVITY, robust_gains, unit_circle
from kernloop.control.laws.predictive.economy import make_economy, revise_prices
from kernloop.estimation.likelihood import first_noise
from kernloop.estimation.linearised import frequency_responses, growth_of, step_responses
from kernloop.estimation.state_space import make_state_space
from tests.estimation.known import COUPLED, model_of, respond, transfer

UNSTABLE = [[(-1.0, 2, (-30.0, 2.0)), (0.5, 0, (6.0, 3.0, 1.0))]]


def space_of(plant):
    model = model_of(plant, 2)
    return make_state_space(model, first_noise(model, np.ones(len(plant)), 10.0)), model.matrix


def as_stated(plant):
    """`model_of` gives an unstable path the sign of its first movement."""
    return [[(gain * np.sign(lags[0]), delay, lags) for gain, delay, lags in row] for row in plant]


@pytest.mark.parametrize("plant", [COUPLED, UNSTABLE])
def test_an_assembled_model_has_the_step_and_frequency_responses_of_its_paths(plant):
    (space, d_x), paths = space_of(plant), as_stated(plant)
    units = np.eye(len(plant[0]))
    expected = np.stack([respond(paths, np.tile(unit, (101, 1))) for unit in units], axis=-1)
    assert step_responses(space, d_x, 100) == pytest.approx(expected, abs=1e-8)
    angles = np.geomspace(1e-3, np.pi, 30)
    expected = [[freqz(*transfer(*path), angles)[1] for path in row] for row in paths]
    found = frequency_responses(space, d_x, np.exp(1j * angles))
    assert found == pytest.approx(np.moveaxis(expected, -1, 0), abs=1e-8)
    assert growth_of(space, d_x) == pytest.approx(1 / 30 if plant is UNSTABLE else 0)


@pytest.mark.parametrize(
    ("b", "a", "settling"),
    [
        pytest.param(*transfer(1.0, 0, (10.0,)), 30, id="lag"),
        pytest.param(*transfer(3.0, 4, (30.0, 8.0, 3.0)), 110, id="three lags"),
        pytest.param(*transfer(0.5, 30, (3.0,)), 40, id="dead time"),
        pytest.param(*transfer(1.0, 60, (0.5,)), 62, id="dead time alone"),
        pytest.param(*transfer(1.0, 1, 1 / np.array([0.03 + 0.3j, 0.03 - 0.3j])), 100, id="rings"),
        pytest.param(*transfer(1.0, 0, 1 / np.array([0.01 + 0.5j, 0.01 - 0.5j])), 300, id="sharp"),
        pytest.param([0, -0.08, 0.1], np.poly([0.9, 0.8]), 40, id="inverse response"),
        pytest.param([0, 0, 0, 0.02], [1, -1], 150, id="integrator"),
        pytest.param(*transfer(-1.0, 1, (-30.0,)), 45, id="unstable"),
        pytest.param(*transfer(-2.0, 2, (-60.0, 3.0)), 60, id="unstable with a lag"),
    ],
)
def test_the_pid_is_stable_and_uses_its_margin_by_python_control(b, a, settling):
    z = unit_circle(settling)
    kp, ki, kd, share = robust_gains(freqz(b, a, np.angle(z))[1], 1 / z, settling, 1e-4)
    z, size = control.tf("z"), max(len(a), len(b))
    plant = control.ss(control.tf(*(np.pad(p, (0, size - len(p))) for p in (b, a)), True))
    pid = control.ss(kp + ki * z / (z - 1) + kd * share * (z - 1) / (z - 1 + share))
    sensitivity = control.feedback(1, pid * plant)
    assert np.abs(sensitivity.poles()).max() < 1
    peak = np.abs(sensitivity(np.exp(1j * np.geomspace(1e-4, np.pi, 4000)))).max()
    assert 1.3 < peak < 1.03 * LARGEST_SENSITIVITY  # the search sees fewer frequencies


@pytest.mark.parametrize("seed", range(6))
def test_the_cheapest_mix_and_its_prices_are_those_of_a_linear_program(seed):
    rng, outputs, inputs = np.random.default_rng(seed), 1 + seed % 2, 4
    ranges = {"min": -1, "max": 1}
    config = LoopConfig(
        sample_time=1.0,
        outputs=[{"name": f"y{i}"} | ranges for i in range(outputs)],
        inputs=[
            {"name": f"u{j}", "safe": 0, "cost": rng.uniform(0.5, 3), "rest": -(j % 2)} | ranges
            for j in range(inputs)
        ],
    )
    economy = make_economy(config, rng.normal(size=(outputs, inputs)), 1.0, 10)
    plan, ones, one = rng.uniform(-0.8, 0.8, inputs), np.ones(inputs), np.eye(inputs)
    for _ in range(500):
        revise_prices(economy, np.ones(outputs), plan, -ones, ones)
    best = linprog(  # over u and |u - rest|
        np.r_[0 * ones, economy.cost],
        A_ub=np.block([[one, -one], [-one, -one]]),
        b_ub=np.r_[economy.rest, -economy.rest],
        A_eq=np.hstack([economy.gain, 0 * economy.gain]),
        b_eq=economy.gain @ plan,
        bounds=[(-1, 1)] * inputs + [(0, None)] * inputs,
    )
    assert economy.mix.x == pytest.approx(best.x[:inputs], abs=0.05)  # the corner is rounded off
    assert economy.price == pytest.approx(best.eqlin.marginals @ economy.gain, abs=0.05)
