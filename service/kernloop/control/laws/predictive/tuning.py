"""How the predictive law is tuned from a model's step responses, and detuned when it oscillates."""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.laws.predictive.economy import make_economy
from kernloop.control.laws.predictive.plan import Predictive, Tuning, make_predictive
from kernloop.control.record import MAX_SETTLING_TICKS
from kernloop.control.response import Response, effect_after
from kernloop.estimation.observer import Observer
from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import Cube, Vector

SHORTEST_HORIZON = 6
SCALES_AHEAD = 8  # with one setpoint, a longer horizon only costs time
GROWTH_AHEAD = 5.0  # e-folds of an unstable plant: more would drown the plan in its own errors
TRAVEL_COST = 0.12  # what a move costs, in samples of an error of its size
UNSTABLE_TRAVEL_COST = 0.06
RISK = 0.03  # the share of a move's effect that is taken to be wrong until feedback can see it
ERROR_SOFTNESS = 3.0  # in standard deviations of the sensor's noise
LEAST_ERROR_SOFTNESS = 0.003


def output_weights(config: LoopConfig) -> Vector:
    weights = np.array([output.weight for output in config.outputs])
    return weights / weights.max()


def tune_predictive(
    observer: Observer, steps: Cube, response: Response, config: LoopConfig, stride: int
) -> Predictive:
    m, speed, weight = len(config.inputs), config.controller.speed, output_weights(config)
    sizes, dead_times = np.abs(steps[:, :, :m]), response.dead_time[:, :m]
    strength = np.abs(response.gain[:, :m])
    matters = strength >= 0.2 * strength.max(axis=1, keepdims=True)
    delay = int(observer.space.first_lag.max())
    dead_time = max(int((dead_times * matters).max()), delay)  # with any inverse response
    rates = np.array(
        [(u.rate or np.inf) * config.sample_time / (u.span / 2) for u in config.inputs]
    )
    band = np.array([2 * y.band / y.span for y in config.outputs])

    active: float = max(response.settling - delay, 3 * (dead_time - delay))
    if response.integrates:
        active = max(active, SCALES_AHEAD * response.scale)
    if np.count_nonzero(weight) == 1 and not band.any():
        stroke = 2 / (stride * rates.min())
        active = min(active, SCALES_AHEAD * response.scale / min(speed, 1) + stroke)
    if response.growth:
        active = min(GROWTH_AHEAD / response.growth, SCALES_AHEAD * response.scale)
    horizon = delay + int(np.clip(active, SHORTEST_HORIZON, MAX_SETTLING_TICKS))

    blind = np.minimum(2 * dead_times + 2, len(steps) - 1)
    risk = RISK * weight @ (np.take_along_axis(sizes, blind[None], axis=0)[0] * blind / 2)
    travel = TRAVEL_COST / stride + risk
    if response.growth:  # a timid move now costs a larger one later
        travel = np.full(m, UNSTABLE_TRAVEL_COST / stride)
    # A move that cost more than the error it could remove would never be made.
    worthwhile = 0.25 * weight @ sizes[: horizon + 1].sum(axis=0) + 1e-6
    noise = np.sqrt(observer.noise.sensor * stride)
    tuning = Tuning(
        weight=weight,
        band=band,
        move_cost=np.minimum(travel / speed**2, worthwhile),
        error_softness=np.maximum(ERROR_SOFTNESS * noise, LEAST_ERROR_SOFTNESS),
        rate=np.minimum(rates, 4.0) * stride,
        slowness=(1 + dead_time / 2 + min(response.settling, horizon) / 32) * max(1 / speed - 1, 0),
        lookahead=int(dead_time + 0.1 * min(response.settling, horizon) + 2),
        steepest=np.abs(np.diff(steps[: 2 * horizon], axis=0)).max(axis=0).sum(axis=1),
    )
    economy = make_economy(config, response.gain[:, :m], tuning.move_cost.max(), horizon)
    return make_predictive(observer.space, tuning, economy, horizon, delay)


@kernel
def slow_down(law: Predictive, observer: Observer, response: Response, ticks: float) -> None:
    """Detune the loop to about that time constant. With 0 it runs as it was tuned."""
    m, p = law.smoothing.size, law.weight.size
    planning, noise, strongest = law.tuning.slowness + 0.25 * ticks, 0.0, 1e-6
    for j in range(m):
        law.smoothing[j] = (planning * effect_after(response, j, planning)) ** 2 if planning else 0
    observer.ceiling.fill(1.0)
    if ticks:
        for i in range(p):
            noise = max(noise, observer.noise.sensor[i], observer.sensor_floor[i])
        for j in range(m):
            strongest = max(strongest, effect_after(response, j, ticks))
        # A Kalman filter's time constant is about sqrt(sensor noise / process noise as y sees it).
        observer.ceiling.fill(noise / (ticks * strongest) ** 2)
        observer.ceiling[2 * m + p :].fill(0.1 * noise / (ticks * max(strongest, 1.0)) ** 2)
        observer.ceiling[2 * m + 4 * p :].fill(0.0)
