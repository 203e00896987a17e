"""A design: one model, with the observer and the laws tuned for it. Refits swap it in whole."""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.laws.pid import Pid, tune_pid
from kernloop.control.laws.predictive.plan import Predictive
from kernloop.control.laws.predictive.tuning import output_weights, tune_predictive
from kernloop.control.record import MAX_SETTLING_TICKS
from kernloop.control.response import Response, summarise
from kernloop.estimation.likelihood import first_noise
from kernloop.estimation.linearised import growth_of, step_responses
from kernloop.estimation.observer import Observer, make_observer
from kernloop.estimation.slew import NO_SLEW
from kernloop.estimation.state_space import Noise, Upset, make_state_space, per_source, sources_of
from kernloop.models.model import Model, centre_of, jacobians, linear_model
from kernloop.runtime.state import Bytes, Matrix, State, Vector

MAX_LAG = 2000  # ticks
ASSUMED_NOISE = 6e-3  # of a sensor, until a refit has measured it. Less would chase a noisy one.
ASSUMED_SPREAD = 0.03  # how far the network of a model from elsewhere may be refitted
TIMING = 0.1  # of the dead time: by how much the observer takes the model to be early or late
LASTING_SHARE = 1e-3  # of the variance of steps that are taken for pulses
LOOK_AHEAD = 4 * MAX_SETTLING_TICKS  # a plant that is slower than this is as good as an integrator


class Trim(State):
    """Factors on the tuning that follows from the model, as `hindsight` finds them."""

    move: float = 1.0  # on the cost of a move
    drift: float = 1.0  # on the variance of the disturbances' drift,
    jump: float = 1.0  # and of their sudden steps
    trend: float = 1.0  # on the variance of a change in the drift's slope
    softness: float = 1.0  # on the size of error that is met gently
    timing: float = 1.0  # on the observer's distrust of the model's timing
    ramp: float = 1.0  # on how long a ramp of the setpoint is expected to go on
    pulse: float = 0.0  # not a factor: the time scales for which a step lasts, or 0 for good
    skew: float = 0.0  # not a factor: ticks by which the record may have made the model late
    wander: float = 0.0  # not a factor: ticks by which the dead time has been seen to change


class Provenance(State):
    """What the fit found besides the model, for the next refit and for reports."""

    anchor: Vector  # the centre of the ridge on the network's weights,
    spread: float = ASSUMED_SPREAD  # and its width
    paths: Bytes = np.zeros(0, np.uint8)  # each output's `Paths`, packed; empty if from elsewhere
    signs: Matrix  # (outputs, drivers) the directions that are beyond doubt, and else 0
    gain_errors: Matrix  # standard deviations of the steady gains, as shares; NaN if unknown
    doubt: float = 0.0  # the share by which a move may miss its aim, for all that is known
    slew: Vector = np.zeros(0)  # (inputs,) the most that each can move in a tick; empty if unknown
    errors: Matrix  # (ticks ahead, outputs) RMS error of its forecasts; empty if never measured

    def slews(self, inputs: int) -> Vector:
        return self.slew if self.slew.size else np.full(inputs, NO_SLEW)


class Design(State):
    observer: Observer  # holds the model
    predictive: Predictive
    pid: Pid
    response: Response
    provenance: Provenance
    noise: Noise  # as it was fitted
    trim: Trim
    d_x: Matrix  # the model's mean Jacobian, from which the laws are tuned
    stride: int  # samples in the model's tick

    @property
    def model(self) -> Model:
        return self.observer.space.model


def make_design(model: Model, noise: Noise, d_x: Matrix, config: LoopConfig, stride: int) -> Design:
    weights, space = output_weights(config), make_state_space(model, noise)
    steps = step_responses(space, d_x, LOOK_AHEAD + 2 * int(model.lag.max()))
    response = summarise(steps, model.inputs, weights, growth_of(space, d_x))
    observer = _observer_for(model, noise, response, Trim())
    provenance = Provenance(
        anchor=model.theta[model.first_weight :].copy(),
        signs=np.zeros(response.gain.shape),
        gain_errors=np.full(response.gain.shape, np.nan),
        errors=np.zeros((0, model.outputs)),
    )
    return Design(
        observer=observer,
        predictive=tune_predictive(observer, steps, response, config, stride),
        pid=tune_pid(observer, d_x, response, weights, config),
        response=response,
        provenance=provenance,
        noise=noise,
        trim=Trim(),
        d_x=d_x,
        stride=stride,
    )


def trimmed(design: Design, trim: Trim) -> Design:
    """An untrimmed design under those factors, with an observer that has seen nothing."""
    law = design.predictive.copy()
    law.tuning.move_cost[:] *= trim.move
    law.tuning.error_softness[:] *= trim.softness
    law.tuning.lookahead = round(trim.ramp * law.tuning.lookahead)
    law.economy.worth *= trim.move
    if design.provenance.slew.size:
        law.tuning.rate = np.minimum(law.tuning.rate, design.provenance.slew)
    observer = _observer_for(design.model, design.noise, design.response, trim)
    return design.replace(observer=observer, predictive=law, trim=trim)


def _observer_for(model: Model, noise: Noise, response: Response, trim: Trim) -> Observer:
    noise = noise.replace(drift=trim.drift * noise.drift, jump=noise.jump.copy())
    is_load = per_source(model, 1, 0, bias=1, slow=1, step=1, shift=1) > 0
    noise.jump[is_load] *= trim.jump
    drifts = noise.drift[sources_of(model, Upset.DRIFT)]
    if trim.trend != 1:
        drifts[:] = trim.trend * np.maximum(
            drifts, noise.drift[is_load].sum() / noise.drift_lasts**2
        )
        noise.drift_lasts *= trim.trend**0.25
    if trim.pulse:
        noise.pulse_lasts = trim.pulse * response.scale
        for variances in noise.jump, noise.drift:
            lasting = sum(variances[sources_of(model, upset)] for upset in (Upset.BIAS, Upset.SLOW))
            variances[sources_of(model, Upset.PULSE)] = lasting + variances[: model.inputs].mean()
            variances[is_load] *= LASTING_SHARE
            variances[sources_of(model, Upset.DRIFT)] *= LASTING_SHARE
    observer = make_observer(model, noise, min(response.settling, MAX_SETTLING_TICKS))
    # A model with no dead time cannot be late, and an unstable plant cannot wait for its readings.
    skew = 0.0 if response.growth else min(trim.skew, response.dead_time[:, : model.inputs].max())
    observer.timing = trim.timing * max(TIMING * observer.space.first_lag.max(), skew)
    return observer


def blank_design(config: LoopConfig) -> Design:
    """Stands in until there is a model."""
    p, m = len(config.outputs), len(config.inputs)
    model = linear_model([(p, 0)], np.ones((p, 1)), np.zeros(p), m, len(config.disturbances))
    return make_design(model, first_noise(model, np.ones(p), 1.0), np.zeros((p, 1)), config, 1)


def design_for(model: Model, config: LoopConfig, stride: int) -> Design:
    """For a scaled model that was not fitted here. It is tuned at the centre of its data."""
    if model.lag.max() > MAX_LAG:
        raise ValueError(f"the model looks back {model.lag.max()} steps; the most is {MAX_LAG}")
    (d_x,) = jacobians(model, centre_of(model)[None])
    if not np.isfinite(d_x).all():
        raise ValueError("the model has no finite gain within this loop's ranges")
    noise = first_noise(model, np.full(model.outputs, ASSUMED_NOISE**2 / stride), 30.0)
    design = make_design(model, noise, d_x, config, stride)
    gain = design.response.gain
    for i, j in np.argwhere(gain * hinted_signs(config) < 0):
        moved, output = config.inputs[j].name, config.outputs[i].name
        way = "raises" if gain[i, j] > 0 else "lowers"
        raise ValueError(f"in this model {moved} {way} {output}, against the configuration's hint")
    design.provenance.signs[:] = np.sign(gain) * (abs(gain) >= 0.5 * abs(gain).max(axis=1)[:, None])
    return design


def hinted_signs(config: LoopConfig) -> Matrix:
    """(outputs, drivers): 1 where an input raises an output, -1 where it lowers it, and else 0."""
    hints = [
        [(y.name in u.raises) - (y.name in u.lowers) for u in config.inputs] for y in config.outputs
    ]
    return np.pad(np.array(hints, float), ((0, 0), (0, len(config.disturbances))))


def retuned(design: Design, config: LoopConfig) -> Design:
    """The same model, tuned for this configuration. Its observer keeps only its estimate."""
    old = design.observer
    new = make_design(design.model.copy(), design.noise, design.d_x, config, design.stride)
    new = trimmed(new.replace(provenance=design.provenance), design.trim)
    new.observer.usual_gain[:] = old.usual_gain
    new.observer.states[:] = new.observer.estimate[:] = old.estimate
    return new
