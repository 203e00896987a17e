"""Putting a design to work in a loop, between two samples."""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.design import MAX_FUTURE, Design, make_design
from kernloop.control.kpca_nn import adopt_model
from kernloop.control.learning.refit import mean_jacobian
from kernloop.control.loop_state import KPCA_NN, SHORTEST_SETTLING, LoopState, sizes_of
from kernloop.control.observer import LONGEST_COAST, observe_rows
from kernloop.control.record import MAX_SETTLING_TICKS, carry_over, make_record
from kernloop.control.state_space import Noise, first_noise
from kernloop.models.model import Model, rescaled
from kernloop.state import Matrix

MAX_LAG = 2000  # ticks
ASSUMED_NOISE = 2e-3  # of a sensor that has not been heard yet


def resize_record(state: LoopState, config: LoopConfig, stride: int, ticks: int, future: int) -> None:
    """Make room for lags of that many ticks. What was recorded stays, unless the ticks get finer."""
    old = state.record
    future = max(future, MAX_FUTURE)
    if stride != old.stride or ticks + 16 > old.memory or future >= len(old.signals) - old.capacity:
        state.record = make_record(sizes_of(config), stride, ticks, future)
        if stride % old.stride == 0:
            carry_over(old, state.record)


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
    d_x = mean_jacobian(model, x)
    if not np.isfinite(d_x).all():
        raise ValueError("the model has no finite gain within this loop's ranges")
    return make_design(model, noise, d_x, config, stride, MAX_SETTLING_TICKS)


def adopt(state: LoopState, config: LoopConfig, design: Design, behind: int | None) -> None:
    """The design's observer is `behind` rows behind the record, or None if it has seen none."""
    old, model, response = state.design, design.model, design.response
    settling = state.settling * state.record.stride // design.stride
    state.settling = int(np.clip(max(response.settling, settling), SHORTEST_SETTLING, MAX_SETTLING_TICKS))
    longest = max(state.settling, int(model.lag.max()))
    longest = longest if longest > state.record.memory - 16 else 0
    resize_record(state, config, design.stride, max(longest, state.settling), design.predictive.blend.size)

    record, observer = state.record, design.observer
    if behind is None or behind > record.k - record.memory:
        behind, observer.unseen = min(3 * state.settling, record.k - record.memory + 1), LONGEST_COAST
    if record.started:
        estimates = np.zeros((behind, observer.estimate.size))
        observe_rows(observer, record.signals, record.quality, record.k + 1 - behind, estimates)
    plan = old.predictive.inputs
    design.predictive.inputs[:] = plan[np.minimum(np.arange(len(design.predictive.inputs)), len(plan) - 1)]
    design.predictive.clock = old.predictive.clock
    design.pid.last[:], design.pid.running = old.pid.last, old.pid.running
    if state.law == KPCA_NN:
        adopt_model(state.kpca_nn, config, model)

    state.design, state.has_model, state.guards.armed = design, True, False
    state.sensors.steepest[:] = response.steepest
    state.sensors.fading = np.exp(-1 / (design.stride * (response.dead_time.max() + 5 + response.settling / 4)))
    state.actuators.easing = max(10, design.stride * response.settling // 10)
    state.schedule.delay = max(3, state.settling // 10)
    state.schedule.fresh = behind


def in_user_units(state: LoopState) -> Model:
    """The model in use, with the loads, gains and biases that the observer has found folded in."""
    observer, model = state.design.observer, state.design.model
    space, p, m = observer.space, model.outputs, model.inputs
    offset, scale = np.zeros(state.centre.size), np.ones(state.centre.size)
    newest = [space.loads + list(space.owner[space.loads :]).index(p + j) for j in range(m)]
    offset[p : p + m] = observer.estimate[newest]
    scale[p : p + m] += observer.estimate[space.gains : space.biases]
    model = rescaled(model, offset, scale)
    model.theta[model.row.size : model.first_weight] += observer.estimate[space.biases :]
    return rescaled(model, -state.centre / state.half, 1 / state.half)
