"""The choice between fits, on a lag whose equation is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from kernloop.control.learning.estimation import Data, start_fit
from kernloop.control.learning.foresight import BLIND, blindness, choose
from kernloop.control.learning.proposals import Entry, model_of
from kernloop.control.state_space import first_noise

NOISE = np.array([1e-3])


@pytest.fixture(scope="module")
def data():
    """y(k+1) = 0.9 y(k) + 0.1 u(k - 8)."""
    rng = np.random.default_rng(0)
    u = np.r_[np.zeros(40), rng.choice([-0.3, 0.3], 30).repeat(11)]
    y = lfilter([0] * 9 + [0.1], [1, -0.9], u) + NOISE * rng.normal(size=u.size)
    restarts = (np.arange(u.size - 30) < 4).astype(int)
    return Data(np.c_[y, u], 30, restarts, 1.0 - restarts, 40, NOISE**2)


def lag(data, gain=1.0, delay=8, spare=0):
    entries = {Entry(0, 1, delay + 1 + tap): 0.0 for tap in range(spare)}
    entries |= {Entry(0, 0, 0): 0.9, Entry(0, 1, delay): 0.1 * gain}
    model = model_of(entries, np.zeros(1), 1, 0)
    return start_fit(model, first_noise(model, NOISE**2), data)


def test_the_true_model_misses_nothing_and_a_wrong_delay_misses_much(data):
    assert blindness(lag(data), data) < BLIND / 2
    assert blindness(lag(data, delay=1), data) > 0.3


@pytest.mark.parametrize(("flaw", "stays"), [({"delay": 1}, False), ({"gain": 1.01}, True)])
def test_the_cheapest_fit_gives_way_only_if_it_forecasts_poorly(data, flaw, stays):
    cheap, true = lag(data, **flaw), lag(data)
    assert choose([true, cheap], lambda fit: fit is true, data) is (cheap if stays else true)


@pytest.mark.parametrize(("spare", "stays"), [(0, False), (20, True)])
def test_a_better_forecast_must_pay_for_its_extra_entries(data, spare, stays):
    cheap, better = lag(data, delay=5), lag(data, delay=6, spare=spare)
    assert choose([better, cheap], lambda fit: fit is better, data) is (cheap if stays else better)
