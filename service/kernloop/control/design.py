"""A design: one model, with the observer and the laws tuned for it. Refits swap it in whole."""

import numpy as np

from kernloop.compiled import kernel
from kernloop.config import LoopConfig
from kernloop.control.observer import Observer, make_observer
from kernloop.control.pid import Pid, tune_pid
from kernloop.control.predictive import Predictive, make_predictive
from kernloop.control.record import MAX_SETTLING_TICKS
from kernloop.control.response import Response, effect_after, step_responses, summarise
from kernloop.control.state_space import Noise, first_noise
from kernloop.linalg import copy
from kernloop.models.model import Model, jacobians, linear_model
from kernloop.state import Matrix, State, Vector

SHORTEST_HORIZON = 6
HORIZON = 1.0
SMOOTHING = 0.0
INTEGRATING = 2.0
TRAVEL_COST = 0.12  # what a move costs, in samples of an error of its size
RISK = 0.03  # the share of a move's early effect that is taken to be wrong
ERROR_SOFTNESS = 3.0  # in standard deviations of the sensor's noise
LEAST_ERROR_SOFTNESS = 0.003
MOVE_SOFTNESS = 0.005
LOOKAHEAD = (1.0, 0.1, 2)
MAX_LAG = 2000  # ticks
ASSUMED_NOISE = 2e-3  # of a sensor that has not been heard yet
MAX_FUTURE = 2 * MAX_SETTLING_TICKS


class Design(State):
    observer: Observer  # holds the model and its noise
    predictive: Predictive
    pid: Pid
    response: Response
    d_x: Matrix  # the model's Jacobian where the plant has mostly been
    stride: int  # samples in the model's tick
    looked_ahead: int  # the settling time, in ticks, that bounded its step responses
    anchor: Vector  # the ridge under which its network was fitted: its centre,
    spread: float  # and its width
    errors: Matrix  # (ticks ahead, outputs) RMS error of its forecasts; empty if never measured

    @property
    def model(self) -> Model:
        return self.observer.space.model


def blank_design(config: LoopConfig) -> Design:
    """Stands in until there is a model."""
    p, m = len(config.outputs), len(config.inputs)
    model = linear_model([(p, 0)], np.ones((p, 1)), np.zeros(p), m, len(config.disturbances))
    return make_design(model, first_noise(model, np.ones(p)), np.zeros((p, 1)), config, 1, 1)


def input_rates(config: LoopConfig) -> Vector:
    """Each input's largest scaled change in one sample."""
    rates = [(i.rate or np.inf) * config.sample_time / (i.span / 2) for i in config.inputs]
    return np.minimum(rates, 4.0)


def make_design(
    model: Model, noise: Noise, d_x: Matrix, config: LoopConfig, stride: int, settling: int
) -> Design:
    """`settling`, in ticks, only bounds how far ahead to look: the scales come from the model."""
    m, speed = model.inputs, config.controller.speed
    steps = step_responses(model, d_x, 4 * settling + 2 * int(model.lag.max()))
    response = summarise(steps, m)
    observer = make_observer(model, noise, min(response.settling, 2 * settling))

    strength = np.abs(response.gain[:, :m])
    matters = strength >= 0.2 * strength.max(axis=1, keepdims=True)
    delay = int(observer.space.first_lag.max())
    dead_time = max(int((response.dead_time[:, :m] * matters).max()), delay)
    if response.integrates:
        response.settling = min(response.settling, int(INTEGRATING * settling))
    active = np.clip(HORIZON * (response.settling - delay), SHORTEST_HORIZON, MAX_SETTLING_TICKS)
    horizon = delay + int(max(active, 3 * (dead_time - delay)))

    blind = np.minimum(2 * response.dead_time[:, :m] + 2, len(steps) - 1)
    early = np.take_along_axis(np.abs(steps[:, :, :m]), blind[None], axis=0)[0]
    weight = np.array([output.weight for output in config.outputs])
    weight = weight / weight.max()
    risk = RISK * weight @ (early * blind / 2)
    # A move that costs more than the error it could remove would never be made.
    worthwhile = 0.25 * weight @ np.abs(steps[: horizon + 1, :, :m]).sum(axis=0) + 1e-6
    ticks = (
        SMOOTHING * response.settling / speed
        + (2 + dead_time + response.settling / 16) * max(1 / speed - 1, 0) / 2
    )
    smoothing = np.array([(ticks * effect_after(response, j, ticks + 1e-9)) ** 2 for j in range(m)])
    pid = tune_pid(steps, response, weight, noise.sensor, m)
    pid.gains[:, :3] *= min(speed, 1 + 0.3 * np.log(max(speed, 1.0)))
    predictive = make_predictive(
        observer.space,
        horizon,
        delay,
        weight=weight,
        move_cost=np.minimum((TRAVEL_COST / stride + risk) / speed**2, worthwhile),
        smoothing=smoothing.copy(),
        least_smoothing=smoothing,
        error_softness=np.maximum(
            ERROR_SOFTNESS * np.sqrt(noise.sensor * stride), LEAST_ERROR_SOFTNESS
        ),
        move_softness=np.full(m, MOVE_SOFTNESS),
        rate=input_rates(config) * stride,
        lookahead=int(LOOKAHEAD[0] * dead_time + LOOKAHEAD[1] * response.settling + LOOKAHEAD[2]),
    )
    return Design(
        observer=observer,
        predictive=predictive,
        pid=pid,
        response=response,
        d_x=d_x,
        stride=stride,
        looked_ahead=settling,
        anchor=model.theta[model.first_weight :].copy(),
        spread=0.03,
        errors=np.zeros((0, model.outputs)),
    )


def design_for(
    model: Model,
    config: LoopConfig,
    stride: int,
    x: Matrix | None = None,
    noise: Noise | None = None,
) -> Design:
    """For a scaled model that was not fitted here. x holds regressors where it is known to hold."""
    if model.lag.max() > MAX_LAG:
        raise ValueError(f"the model looks back {model.lag.max()} steps; the most is {MAX_LAG}")
    if x is None:  # the centre of the network's data, or else of the ranges
        x = -np.linalg.lstsq(model.projection, model.shift)[0][None]
    noise = noise or first_noise(model, np.full(model.outputs, ASSUMED_NOISE**2 / stride))
    d_x = jacobians(model, x).mean(axis=0)
    if not np.isfinite(d_x).all():
        raise ValueError("the model has no finite gain within this loop's ranges")
    return make_design(model, noise, d_x, config, stride, MAX_SETTLING_TICKS)


def retuned(design: Design, config: LoopConfig) -> Design:
    """The same model and noise, tuned for this configuration, with an observer that starts afresh."""
    model, noise = design.model.copy(), design.observer.noise
    fresh = make_design(model, noise, design.d_x, config, design.stride, design.looked_ahead)
    fresh.observer.usual_gain[:] = design.observer.usual_gain
    fresh.observer.states[:] = fresh.observer.estimate[:] = design.observer.estimate
    return fresh.replace(anchor=design.anchor, spread=design.spread, errors=design.errors)


@kernel
def detune(design: Design, ticks: float) -> None:
    """Slow the observer and the predictive law to about that time constant. 0 is as designed."""
    observer, law, m = design.observer, design.predictive, design.predictive.rate.size
    observer.ceiling.fill(1.0)
    copy(law.least_smoothing, law.smoothing)
    if ticks == 0.0:
        return
    noise, strongest = 0.0, 1e-6
    for i in range(observer.y.size):
        noise = max(noise, observer.noise.sensor[i], observer.sensor_floor[i])
    for j in range(m):
        strongest = max(strongest, effect_after(design.response, j, ticks))
        law.smoothing[j] += (0.25 * ticks * effect_after(design.response, j, 0.25 * ticks)) ** 2
    # A Kalman filter's time constant is about sqrt(sensor noise / process noise, as y sees it).
    observer.ceiling.fill(noise / (ticks * strongest) ** 2)
    observer.ceiling[2 * m + observer.y.size :].fill(0.1 * noise / ticks**2)
