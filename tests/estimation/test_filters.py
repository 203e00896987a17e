"""The Kalman filters and the smoother, against filterpy and statsmodels."""

import numpy as np
import pytest
from filterpy.kalman import IMMEstimator, KalmanFilter
from scipy.linalg import block_diag
from scipy.signal import lfilter
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from kernloop.estimation import paths
from kernloop.estimation.innovations import filter_forward, make_pass, smooth_backward
from kernloop.estimation.kalman import restart
from kernloop.estimation.observer import SWITCHING, make_observer, observe, seed_observer
from kernloop.estimation.path_fit import OutputProblem
from kernloop.estimation.state_space import Noise, make_state_space, per_source
from kernloop.models.model import linear_model
from tests.estimation.known import PAST, dataset, steps

# y(k+1) = A y + B ((1 + gain) u + load) + bias + pulse, with a dead time on the second input.
A, B = np.array([[0.9, 0.05], [-0.1, 0.8]]), np.array([[0.1, 0.03], [-0.05, 0.2]])
DELAYS, ROWS = (0, 2), 120
MODEL = linear_model([(0, 0), (1, 0), (2, 0), (3, 2)], np.hstack([A, B]), np.zeros(2), 2)
_UPSETS = {"bias": 1e-6, "shift": 2e-6, "drift": 1e-9, "pulse": 1e-5}
NOISE = Noise(
    sensor=np.array([1e-4, 4e-4]),
    drift=per_source(MODEL, 1e-5, 1e-5, **_UPSETS),
    motion_noise=per_source(MODEL, 0, 0),
    jump=per_source(MODEL, 3e-3, 1e-3, bias=3e-5),
    drift_lasts=50.0,
    pulse_lasts=5.0,
)


@pytest.fixture(scope="module")
def data():
    """A load steps halfway, and a tenth of the readings are missing."""
    rng = np.random.default_rng(0)
    u, y = steps(rng, ROWS, 2, hold=12), np.zeros((ROWS, 2))
    for k in range(2, ROWS - 1):
        y[k + 1] = A @ y[k] + B @ [u[k, 0] + 0.4 * (k > 60), u[k - 2, 1]]
    y += rng.normal(0, np.sqrt(NOISE.sensor), y.shape)
    return dataset(y, u, seen=rng.random(y.shape) > 0.1)


def step_from(data, row, directions):
    """F, B u and the noise's way in, for the state (y, load, gain, bias, drift, pulse)."""
    u, before = (data.signals[PAST + row - age - np.array(DELAYS), [2, 3]] for age in (0, 1))
    one, zero = np.eye(2), np.zeros((2, 2))
    f = block_diag(A, one, one, one, np.exp(-1 / 50) * one, np.exp(-1 / 5) * one)
    f[:2, 2:] = np.hstack([B, B * u, one, zero, one])
    f[6:8, 8:10] = one
    directions = directions.copy()
    directions[2:4, 2:4] = -np.diag(before)  # a gain turns about the input's last value
    return f, np.pad(B @ u, (0, 10)), f @ directions.T


def smoother_for(y, design, sensor, start, **dynamics):
    states, sources = dynamics["selection"].shape[:2]
    smoother = KalmanSmoother(y.shape[1], states, sources, tolerance=0)
    smoother.bind(np.ascontiguousarray(y))
    for name, value in (dynamics | {"design": design, "obs_cov": np.diag(sensor)}).items():
        smoother[name] = value
    smoother.initialize_known(*start)
    return smoother


def test_the_observer_is_filterpys_interacting_multiple_model_filter(data):
    observer = make_observer(MODEL, NOISE, settling=30)
    seed_observer(observer, np.zeros(12), 1e-4 * np.eye(12))
    observer.reversion, observer.attentive, observer.attention = 0.0, ROWS + 1, ROWS + 1
    filters = [KalmanFilter(12, 2) for _ in SWITCHING]
    for each, covariance in zip(filters, observer.covariances, strict=True):
        each.x, each.P, each.B = np.zeros(12), covariance.copy(), np.eye(12)
    reference = IMMEstimator(filters, observer.probability.copy(), np.array(SWITCHING))
    quietest, doubted = 1.0, 0
    for row in range(1, ROWS):
        f, forcing, way_in = step_from(data, row - 1, observer.space.directions)
        observe(observer, data.signals, PAST + row, data.seen[row] @ [1, 2])
        doubted += (observer.doubts > NOISE.sensor).any()
        for each, variances in zip(filters, observer.steady, strict=True):
            each.F, each.Q = f, way_in * variances @ way_in.T
            each.H, each.R = np.eye(2, 12) * data.seen[row, :, None], np.diag(observer.doubts)
        reference.predict(forcing)
        reference.update(data.signals[PAST + row, :2] * data.seen[row])
        assert observer.estimate == pytest.approx(reference.x, abs=1e-6)
        assert observer.probability == pytest.approx(reference.mu, abs=1e-6)
        quietest = min(quietest, reference.mu[0])
    assert quietest < 0.5  # the load did bring the other filters in
    assert doubted < ROWS / 20  # all other readings have the sensor's own variance


def test_the_forward_filter_and_the_disturbance_smoother_are_those_of_statsmodels(data):
    run, jumps = make_pass(make_state_space(MODEL, NOISE), data), np.zeros((ROWS, NOISE.jump.size))
    jumps[62, 0] = 0.1
    start = np.zeros(12), np.zeros((12, 12))
    restart(run.space, data.signals, PAST, 1.0, *start)
    f, forcing, way_in = zip(
        *(step_from(data, row, run.space.directions) for row in range(ROWS)), strict=True
    )
    y, q = np.where(data.seen, data.signals[PAST:, :2], np.nan), NOISE.drift + jumps
    y[0], live = np.nan, np.flatnonzero(NOISE.drift)  # the start has used the first reading
    q = q[:, live]
    reference = smoother_for(
        y,
        np.eye(2, 12),
        NOISE.sensor,
        start,
        transition=np.stack(f, -1),
        state_intercept=np.stack(forcing, -1),
        selection=np.stack(way_in, -1)[:, live],
        state_cov=np.stack([np.diag(row) for row in np.roll(q, -1, axis=0)], -1),
    ).smooth()

    filter_forward(run, NOISE, jumps)
    assert run.estimates == pytest.approx(reference.filtered_state.T, abs=1e-8)
    cost = (run.errors**2 + np.log(run.spreads**2)).sum() + np.log(2 * np.pi) * data.seen[1:].sum()
    assert cost == pytest.approx(-2 * reference.llf_obs.sum())

    scores, precisions = np.zeros((2, ROWS, NOISE.drift.size + 2))
    smooth_backward(run, run.errors, scores, precisions)
    r, n, q = scores[1:, live], precisions[1:, live], q[1:]
    variances = np.diagonal(reference.smoothed_state_disturbance_cov)[:-1]
    assert q * r == pytest.approx(reference.smoothed_state_disturbance.T[:-1], abs=1e-8)
    assert q * n * q == pytest.approx(q - variances, rel=1e-4, abs=1e-16)
    seen = np.isfinite(y)
    misread = (y - reference.smoothed_state[:2].T)[seen]
    unsure = np.diagonal(reference.smoothed_state_cov)[:, :2][seen]
    assert (NOISE.sensor * scores[:, -2:])[seen] == pytest.approx(misread, abs=1e-8)
    assert (NOISE.sensor - NOISE.sensor**2 * precisions[:, -2:])[seen] == pytest.approx(unsure)


@pytest.mark.parametrize("lags", [(12.0,), (20.0, 4.0, 1.5), (-40.0, 3.0)])
def test_the_five_state_filter_is_that_of_three_separate_loads_in_statsmodels(lags):
    rng, omega, poles = np.random.default_rng(1), 0.1, np.exp(-1 / np.array(lags))
    a, back = np.pad(np.poly(poles), (0, 3 - len(lags))), np.exp(-1j * omega)
    size, slow_size = abs(np.polyval(a[::-1], back)), abs(1 - poles[0] * back)
    u, seen = steps(rng, ROWS)[:, 0], np.r_[True, rng.random(ROWS - 1) > 0.1]
    response = lfilter([0, 0, 0, 0.7 * size], a, u)
    y = response + rng.normal(0, 0.01, ROWS) + rng.normal(0, 0.003, ROWS).cumsum()
    sensor, q = 1e-4, np.array([1e-5, 2e-5, 3e-6, 1e-6])

    shapes, theta = np.zeros((3, 4), int), np.zeros((3, 7))
    shapes[paths.SHARED], shapes[paths.FIRST_PATH, 0] = (0, lags[0] < 0, len(lags), 0), 1
    theta[paths.NOISE], theta[paths.FIRST_PATH, :2] = np.log([sensor, *q, 1e-99, 1e-99]), (0.7, 2)
    theta[paths.SHARED, paths.LAG_1 : paths.LAG_1 + len(lags)] = np.log(np.abs(lags))
    series = OutputProblem(dataset(y, u, seen=seen), 0, np.zeros(2), None).series
    paths.path_cost(series, theta, shapes)

    # A drifting load through all the lags, a load through the slowest, and one at the output.
    all_lags = np.eye(5, k=-1)
    all_lags[0, :4], all_lags[3:] = [*-a[1:], 1], 0.0
    all_lags[3:, 3:] = [[1, 1], [0, 1 - omega / paths.DRIFT_LASTS]]
    f, jumps = block_diag(all_lags, [[poles[0], 1], [0, 1]], 1), np.zeros((8, 4))
    jumps[3, 0], jumps[5:7, 1], jumps[7, 2], jumps[4, 3] = size, slow_size, 1, size * omega
    rest = np.where(seen, y - y[0] - response, np.nan)[:, None]
    rest[0] = np.nan
    reference = smoother_for(
        rest,
        np.array([[1.0, 0, 0, 0, 0, 1, 0, 1]]),
        [sensor + series.sensor_floor],
        (np.zeros(8), paths.FIRST_SPREAD**2 * jumps[:, :3] @ jumps[:, :3].T),
        transition=f,
        selection=f @ jumps,
        state_cov=np.diag(q),
    ).filter()
    read = np.isfinite(rest[:, 0])
    assert series.errors[0, read] == pytest.approx(reference.forecasts_error[0, read], abs=1e-7)
    variances = reference.forecasts_error_cov[0, 0, read]
    assert series.variances[0, read] == pytest.approx(variances, rel=1e-5)
