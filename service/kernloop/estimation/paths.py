"""One output as a sum of paths in an engineer's terms, and the likelihood of its readings.

    y = sum over its drivers of  gain (1 + lead s) e^(-delay s) / lags(s) u  +  disturbances

The lags are up to three poles. A path has the output's shared lags, or lags of its own. The
disturbances pass through the shared lags, and a Kalman filter of five states follows them:

    y(k+1) = a1 y(k) + a2 y(k-1) + a3 y(k-2) + forcing(k) + load(k)
    load(k+1) = load(k) + drift(k)

The shared lags are inside that filter, so they may integrate or be unstable. Gains and noises are
stated at the frequency `omega`, near the loop's bandwidth, where a short record already fixes them.
"""

import cmath
import math
from enum import IntEnum

from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import copy
from kernloop.runtime.state import IndexMatrix, Indices, Matrix, State, Vector

# theta has one row of noises, one of shared lags, and one for each path. Times are in ticks.
NOISE, SHARED, FIRST_PATH = range(3)
SENSOR, AT_INPUT, AT_SLOW_LAG, AT_OUTPUT, DRIFT, MODEL_ERROR, BURST = range(7)  # log variances
GAIN, DELAY, LEAD, LAG_1, LAG_2, LAG_3 = range(6)  # lags are logarithms of time constants
DRIVER, FORM, ORDER, HAS_LEAD = range(4)  # `shapes` has theta's rows. Order 0 is the shared lags.

TAILS = 5.0  # Student's degrees of freedom: fewer forgive outliers more, and learn more slowly
DRIFT_LASTS = 20.0  # in units of 1 / omega
BURST_FADING = 0.7  # a large innovation widens the filter for about three ticks
FIRST_SPREAD = 0.1  # of the output and its load, after a gap
NUDGE = 1e-5  # for forward differences

Five = tuple[float, float, float, float, float]
Covariance = tuple[Five, Five, Five, Five, Five]


class Form(IntEnum):
    REAL = 0
    UNSTABLE = 1  # the first lag grows
    RESONANT = 2  # the first two are a pair: 1 / natural frequency, and the damping as it is


class Series(State):
    """The rows that say something about one output's paths."""

    signals: Matrix
    rows: Indices  # of signals
    y: Vector  # at those rows; NaN where there was no reading
    restarts: Indices
    weights: Vector
    sensor_floor: float
    omega: float  # radians a tick
    first_loads: Vector  # their standard deviations after a gap: at the input, and at the slow lag
    forcing: Matrix  # workspace: (2, rows), as fitted and with one parameter nudged,
    errors: Matrix  # (1 + parameters, rows) innovations, and then their slopes,
    variances: Matrix  # and likewise their variances


@kernel
def lags_of(theta: Vector, shape: Indices) -> tuple[float, float, float]:
    """a1 to a3 of A(z) = 1 - a1 z^-1 - a2 z^-2 - a3 z^-3."""
    rate = math.exp(-theta[LAG_1])
    if shape[FORM] == Form.RESONANT:
        radius = math.exp(-theta[LAG_2] * rate)
        total = 2.0 * radius * math.cos(rate * math.sqrt(1.0 - theta[LAG_2] ** 2))
        product = radius * radius
    else:
        first = math.exp(rate if shape[FORM] == Form.UNSTABLE else -rate)
        second = math.exp(-math.exp(-theta[LAG_2])) if shape[ORDER] > 1 else 0.0
        total, product = first + second, first * second
    third = math.exp(-math.exp(-theta[LAG_3])) if shape[ORDER] > 2 else 0.0
    return total + third, -product - total * third, product * third


@kernel
def size_at(a: tuple[float, float, float], omega: float) -> float:
    """|A(z)| at that frequency."""
    back = cmath.exp(-1j * omega)
    return abs(1.0 - back * (a[0] + back * (a[1] + back * a[2])))


@kernel
def taps_of(theta: Vector, a: tuple[float, float, float], omega: float) -> tuple[float, ...]:
    """b0 to b2 of B(z), which starts at the delay's whole ticks. Its fraction is interpolated."""
    size, late, lead = theta[GAIN] * size_at(a, omega), theta[DELAY] % 1.0, theta[LEAD] / omega
    now, before = size * (1.0 + lead), -size * lead
    return now * (1.0 - late), now * late + before * (1.0 - late), before * late


@kernel
def _add_path(
    series: Series, theta: Matrix, shapes: IndexMatrix, path: int, sign: float, forcing: Vector
) -> None:
    shared, signals = lags_of(theta[SHARED], shapes[SHARED]), series.signals
    is_own, j = shapes[path, ORDER] > 0, shapes[path, DRIVER]
    a = lags_of(theta[path], shapes[path]) if is_own else shared
    b, delay = taps_of(theta[path], a, series.omega), int(theta[path, DELAY])
    w1 = w2 = w3 = origin = 0.0
    for n in range(forcing.size):
        k = series.rows[n] - 1 - delay
        if series.restarts[n]:  # at rest, and any constant belongs to the load
            w1, w2, w3, origin = 0.0, 0.0, 0.0, signals[k, j]
        w = b[0] * (signals[k, j] - origin) + b[1] * (signals[k - 1, j] - origin)
        w += b[2] * (signals[k - 2, j] - origin)
        if is_own:
            w += a[0] * w1 + a[1] * w2 + a[2] * w3
            forcing[n] -= sign * (shared[0] * w1 + shared[1] * w2 + shared[2] * w3)
            w1, w2, w3 = w, w1, w2
        forcing[n] += sign * w


@kernel
def _fill_forcing(series: Series, theta: Matrix, shapes: IndexMatrix, forcing: Vector) -> None:
    """A(z) times the sum of the paths, so that row n drives the prediction of y[n]."""
    forcing.fill(0.0)
    for path in range(FIRST_PATH, shapes.shape[0]):
        _add_path(series, theta, shapes, path, 1.0, forcing)


# The filter's algebra is on tuples, which stay in registers: five times as fast as arrays.


@kernel
def _plus(v: Five, factor: float, w: Five) -> Five:
    return (
        v[0] + factor * w[0],
        v[1] + factor * w[1],
        v[2] + factor * w[2],
        v[3] + factor * w[3],
        v[4] + factor * w[4],
    )


@kernel
def _plus_outer(p: Covariance, factor: float, v: Five) -> Covariance:
    return (
        _plus(p[0], factor * v[0], v),
        _plus(p[1], factor * v[1], v),
        _plus(p[2], factor * v[2], v),
        _plus(p[3], factor * v[3], v),
        _plus(p[4], factor * v[4], v),
    )


@kernel
def _next(a: tuple[float, float, float], fading: float, v: Five) -> Five:
    """F v, for the state (y(k), y(k-1), y(k-2), load, drift)."""
    return a[0] * v[0] + a[1] * v[1] + a[2] * v[2] + v[3], v[0], v[1], v[3] + v[4], fading * v[4]


@kernel
def _propagated(a: tuple[float, float, float], fading: float, p: Covariance) -> Covariance:
    """F P F'. Only the upper triangle is worked out."""
    zero = (0.0, 0.0, 0.0, 0.0, 0.0)
    first = _plus(_plus(_plus(p[3], a[0], p[0]), a[1], p[1]), a[2], p[2])
    r0, r1, r2 = _next(a, fading, first), _next(a, fading, p[0]), _next(a, fading, p[1])
    r3 = _next(a, fading, _plus(p[3], 1.0, p[4]))
    r4 = _next(a, fading, _plus(zero, fading, p[4]))
    return (
        r0,
        (r0[1], r1[1], r1[2], r1[3], r1[4]),
        (r0[2], r1[2], r2[2], r2[3], r2[4]),
        (r0[3], r1[3], r2[3], r3[3], r3[4]),
        (r0[4], r1[4], r2[4], r3[4], r4[4]),
    )


@kernel
def _filter(series: Series, theta: Matrix, shapes: IndexMatrix, forcing: Vector, out: int) -> None:
    """Fills row `out` of the errors and the variances."""
    a, omega, noise = lags_of(theta[SHARED], shapes[SHARED]), series.omega, theta[NOISE]
    size, at_rest, fading = size_at(a, omega), 1.0 - a[0] - a[1] - a[2], 1.0 - omega / DRIFT_LASTS
    # The jump of the state when a load steps at the input, at the slow lag, or at the output.
    at_input = at_slow_lag = (0.0, 0.0, 0.0, size, 0.0)
    if shapes[SHARED, FORM] != Form.RESONANT:
        rate = math.exp(-theta[SHARED, LAG_1])
        pole = math.exp(rate if shapes[SHARED, FORM] == Form.UNSTABLE else -rate)
        slope = size_at((pole, 0.0, 0.0), omega)
        at_slow_lag = (slope, 0.0, -slope / max(pole, 0.3), slope * at_rest / (1.0 - pole), 0.0)
    at_output, drift = (1.0, 1.0, 1.0, at_rest, 0.0), (0.0, 0.0, 0.0, 0.0, size * omega)
    q_input, q_slow = math.exp(noise[AT_INPUT]), math.exp(noise[AT_SLOW_LAG])
    q_output, q_drift = math.exp(noise[AT_OUTPUT]), math.exp(noise[DRIFT])
    q_error, q_burst = math.exp(noise[MODEL_ERROR]) / size**2, math.exp(noise[BURST])
    sensor = series.sensor_floor + math.exp(noise[SENSOR])

    x = zero = (0.0, 0.0, 0.0, 0.0, 0.0)
    p, burst, is_lost = (zero, zero, zero, zero, zero), 0.0, True
    for n in range(forcing.size):
        y, is_lost = series.y[n], is_lost or series.restarts[n] > 0
        series.errors[out, n], series.variances[out, n] = 0.0, 1.0
        if is_lost:
            if not math.isnan(y):
                x, burst, is_lost = (y, y, y, at_rest * y - forcing[n], 0.0), 0.0, False
                p = _plus_outer((zero, zero, zero, zero, zero), FIRST_SPREAD**2, at_output)
                p = _plus_outer(p, series.first_loads[0] ** 2, at_input)
                p = _plus_outer(p, series.first_loads[1] ** 2, at_slow_lag)
            continue
        moved = (forcing[n] - forcing[n - 1]) ** 2
        p = _plus_outer(p, q_input + q_error * moved + q_burst * burst, at_input)
        p = _plus_outer(p, q_slow + q_burst * burst, at_slow_lag)
        p = _plus_outer(_plus_outer(p, q_output, at_output), q_drift, drift)
        p, x = _propagated(a, fading, p), _next(a, fading, x)
        x = (x[0] + forcing[n], x[1], x[2], x[3], x[4])
        burst *= BURST_FADING
        if not math.isnan(y):
            error, variance = y - x[0], p[0][0] + sensor
            x, p = _plus(x, error / variance, p[0]), _plus_outer(p, -1.0 / variance, p[0])
            burst += (1.0 - BURST_FADING) * error**4 / (error**2 + 9.0 * variance)
            series.errors[out, n], series.variances[out, n] = error, variance


@kernel
def path_cost(series: Series, theta: Matrix, shapes: IndexMatrix) -> float:
    """-2 log-likelihood. It also fills the first row of the errors and the variances."""
    _fill_forcing(series, theta, shapes, series.forcing[0])
    _filter(series, theta, shapes, series.forcing[0], 0)
    cost = 0.0
    for n in range(series.y.size):
        error, variance = series.errors[0, n], series.variances[0, n]
        misfit = (TAILS + 1.0) * math.log1p(error * error / (TAILS * variance))
        cost += series.weights[n] * (math.log(variance) + misfit)
    return cost


@kernel
def path_slopes(series: Series, theta: Matrix, shapes: IndexMatrix, free: IndexMatrix) -> None:
    """After `path_cost`: fills the slopes in the entries of theta that `free` lists."""
    for out in range(1, free.shape[0] + 1):
        row, column = free[out - 1, 0], free[out - 1, 1]
        value, forcing = theta[row, column], series.forcing[0 if row == NOISE else 1]
        is_one_of_many = row >= FIRST_PATH and shapes.shape[0] > FIRST_PATH + 2
        if is_one_of_many:
            copy(series.forcing[0], forcing)
            _add_path(series, theta, shapes, row, -1.0, forcing)
        theta[row, column] += NUDGE
        if is_one_of_many:
            _add_path(series, theta, shapes, row, 1.0, forcing)
        elif row != NOISE:
            _fill_forcing(series, theta, shapes, forcing)
        _filter(series, theta, shapes, forcing, out)
        theta[row, column] = value
        for n in range(series.y.size):
            series.errors[out, n] = (series.errors[out, n] - series.errors[0, n]) / NUDGE
            series.variances[out, n] = (series.variances[out, n] - series.variances[0, n]) / NUDGE


@kernel
def delay_slopes(
    series: Series, theta: Matrix, shapes: IndexMatrix, delays: Vector, slopes: Matrix
) -> None:
    """After `path_cost`: the errors' slope in the last path's gain, at each of these delays."""
    last = shapes.shape[0] - 1
    theta[last, GAIN] = NUDGE
    for which in range(delays.size):
        theta[last, DELAY] = delays[which]
        copy(series.forcing[0], series.forcing[1])
        _add_path(series, theta, shapes, last, 1.0, series.forcing[1])
        _filter(series, theta, shapes, series.forcing[1], 1)
        for n in range(series.y.size):
            slopes[which, n] = (series.errors[1, n] - series.errors[0, n]) / NUDGE
