"""A design: one model, with the observer and the laws tuned for it. Refits swap it in whole."""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.observer import Observer, make_observer
from kernloop.control.pid import Pid, tune_pid
from kernloop.control.predictive import Predictive, make_predictive
from kernloop.control.record import MAX_SETTLING_TICKS
from kernloop.control.response import Response, step_responses, summarise
from kernloop.control.state_space import Noise, first_noise
from kernloop.models.model import Model, linear_model
from kernloop.state import Matrix, State, Vector

SHORTEST_HORIZON = 6
HORIZON = 1.0
TRAVEL_COST = 0.15  # what a move costs, in samples of an error of its size
RISK = 0.1  # the share of a move's early effect that is taken to be wrong
ERROR_SOFTNESS = 5.0  # in standard deviations of the sensor's noise
LEAST_ERROR_SOFTNESS = 0.004
MOVE_SOFTNESS = 0.005
LOOKAHEAD = (1.0, 0.1, 2)
MAX_FUTURE = 2 * MAX_SETTLING_TICKS


class Design(State):
    observer: Observer  # holds the model and its noise
    predictive: Predictive
    pid: Pid
    response: Response
    d_x: Matrix  # the model's Jacobian where the plant has mostly been
    stride: int  # samples in the model's tick
    spread: float  # the ridge under which its network was fitted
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
    observer = make_observer(model, noise, response.settling)

    strength = np.abs(response.gain[:, :m])
    matters = strength >= 0.2 * strength.max(axis=1, keepdims=True)
    delay = int(observer.space.first_lag.max())
    dead_time = max(int((response.dead_time[:, :m] * matters).max()), delay)
    active = np.clip(HORIZON * (response.settling - delay), SHORTEST_HORIZON, MAX_SETTLING_TICKS)
    horizon = delay + int(max(active, 3 * (dead_time - delay)))

    blind = np.minimum(2 * response.dead_time[:, :m] + 2, len(steps) - 1)
    early = np.take_along_axis(np.abs(steps[:, :, :m]), blind[None], axis=0)[0]
    weight = np.array([output.weight for output in config.outputs])
    weight = weight / weight.max()
    risk = RISK * weight @ (early * blind / 2)
    pid = tune_pid(steps, response, weight, noise.sensor, m)
    pid.gains[:, :3] *= min(speed, 1 + 0.3 * np.log(max(speed, 1.0)))
    predictive = make_predictive(
        observer.space,
        horizon,
        delay,
        weight=weight,
        move_cost=(TRAVEL_COST / stride + risk) / speed**2,
        error_softness=np.maximum(ERROR_SOFTNESS * np.sqrt(noise.sensor * stride), LEAST_ERROR_SOFTNESS),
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
        spread=0.01,
        errors=np.zeros((0, model.outputs)),
    )
