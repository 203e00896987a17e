"""The KPCA-NN law: a controller network, trained at every sample through a model of the plant.

When y(k) arrives, the model learns from it. Then, until the predicted error is within tolerance:

    u = clip(net(xc)),   e = target - yhat(k + H),   J = d yhat(k + H) / du
    du = step(J, e, damping),   weights += step(Gc, clip(u + du) - net(xc))

Each pass is a refinement. With `refinements = 0` there is none: the network's output is the move,
as in the paper, and one such pass corrects it a sample later, when the model has seen its outcome.

The published law has H = 1. Where that would make the input thrash (dead time, inverse response,
fast sampling), u is held over a longer H, the model takes a share of each error, and u a share of
each change.
"""

import math

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.laws.kpca_nn.horizon import choose_horizon
from kernloop.control.laws.kpca_nn.network import (
    ControlNetwork,
    anchor,
    make_network,
    present,
    teach,
)
from kernloop.models.model import Model, gather, predict
from kernloop.models.online import (
    Correction,
    Learner,
    correct,
    largest,
    learn,
    make_correction,
    make_learner,
    relax,
)
from kernloop.runtime.compiled import inlined, kernel
from kernloop.runtime.linalg import add_scaled, clip
from kernloop.runtime.state import Cube, Matrix, State, Vector

REFINEMENTS = 10  # by default. More would rarely be used, and would lengthen the slowest step.
MOVE_DAMPING = 1e-3  # of the mean squared gain
MAX_CHANGE = 0.5  # of u in one pass
MIN_GAIN_SHARE = 0.05  # of the adopted gain; under it, the model's slope is not believed
RESTART_ROWS = 8
LEAKAGE = 0.1  # per unit of error learned. Without it the weights drift until the loop oscillates
RIPPLE = 0.15  # with H = 1, smaller swings are the plant's: the law's own would outgrow this
SMOOTHING = 3.0  # u takes this many H-ths of each change
FINE_MOVE = 1e-3  # a change this small is taken whole, so that u reaches its limits


class KpcaNn(State):
    network: ControlNetwork
    refinements: int = REFINEMENTS
    tolerance: float
    importance: Vector  # (outputs,) square roots of the weights
    spare_inputs: bool  # more inputs than weighted outputs: with no error to hold them, they wander
    caution: float = 1.0  # above 1, learning and moves are slowed by this factor
    restarting: bool = True
    has_learned: bool = False  # from this sample
    surprise: float = 0.0  # the error that was last learned
    offset: Vector  # (outputs,) the model's error while it is not learning
    # Set by `adopt_model`.
    learner: Learner
    home: Vector  # the model's theta when it was adopted
    rate: float = 1.0  # the share of each error that is taken
    smoothing: float = SMOOTHING  # and of each change of u, if under 1
    gain: Matrix  # (outputs, inputs): J when the model was adopted
    damping: float = MOVE_DAMPING
    path: Matrix  # (H, outputs): yhat(k + 1) to yhat(k + H)
    slopes: Cube  # (H, outputs, inputs): their derivatives
    # Workspace.
    correction: Correction
    wanted: Vector  # (inputs,)


def make_kpca_nn(config: LoopConfig) -> KpcaNn:
    """The law, still without a model. Under another law it holds next to nothing."""
    in_use = config.controller.law == "kpca-nn"
    smallest = {"kpca": False, "hidden": 1}
    settings = config.controller.model_copy(update={} if in_use else smallest)
    outputs, inputs = (len(config.outputs), len(config.inputs)) if in_use else (0, 0)
    weights = np.array([output.weight for output in config.outputs])
    return KpcaNn(
        network=make_network(settings, outputs, inputs, np.random.default_rng([config.seed, 1])),
        refinements=REFINEMENTS if settings.refinements is None else settings.refinements,
        tolerance=settings.tolerance,
        importance=np.sqrt(weights / weights.max()),
        spare_inputs=bool(inputs > np.count_nonzero(weights)),
        offset=np.zeros(outputs),
        learner=make_learner(0, 0, 0),
        home=np.zeros(0),
        gain=np.zeros((0, 0)),
        path=np.zeros((0, 0)),
        slopes=np.zeros((0, 0, 0)),
        correction=make_correction(outputs, inputs),
        wanted=np.zeros(inputs),
    )


def adopt_model(law: KpcaNn, config: LoopConfig, model: Model) -> None:
    """Call whenever the model is replaced."""
    speed = config.controller.speed
    horizon, law.gain = choose_horizon(model, law.importance, speed, law.network.alone)
    squares = ((law.importance[:, None] * law.gain) ** 2).sum() / np.count_nonzero(law.importance)
    law.damping = MOVE_DAMPING * squares
    law.rate, law.smoothing = 1 / (2 * horizon - 1), SMOOTHING / horizon
    law.learner = make_learner(model.outputs, model.signal.size, model.theta.size)
    law.path = np.zeros((horizon, model.outputs))
    law.slopes = np.zeros((horizon, model.outputs, model.inputs))
    law.home, law.surprise, law.restarting = model.theta.copy(), 0.0, True


@kernel
def kpca_nn_restart(law: KpcaNn) -> None:
    """The next move starts from the applied input and from the model's present error."""
    law.restarting = True


@kernel
def kpca_nn_detune(law: KpcaNn, level: int, swing: float) -> None:
    """Slow down for this level of oscillation, whose latest swing was so large."""
    law.caution = 3.0**level if level and (law.rate < 1.0 or swing > RIPPLE) else 1.0


@kernel
def _fits(law: KpcaNn, model: Model) -> bool:
    return law.learner.x.size == model.signal.size and law.home.size == model.theta.size


@kernel
def kpca_nn_learn(law: KpcaNn, model: Model, signals: Matrix, k: int) -> None:
    """Learn from the outputs in row k."""
    if not _fits(law, model):
        return
    outputs, work, rate = law.offset.size, law.learner, law.rate / law.caution
    for i in range(outputs):
        model.theta[model.row.size + i] += law.offset[i]
        law.offset[i] = 0.0
    gather(model, signals, k - 1, work.x)
    if law.surprise > law.tolerance:
        relax(model, law.home, LEAKAGE * min(law.surprise, 1.0))
    tolerance = law.tolerance * rate * rate
    law.surprise = rate * learn(work, model, work.x, signals[k, :outputs], rate, tolerance)
    law.has_learned = True


@kernel
def _follow_error(law: KpcaNn, model: Model, signals: Matrix, k: int, share: float) -> None:
    """Move the offset toward the model's error in row k."""
    work = law.learner
    gather(model, signals, k - 1, work.x)
    predict(model, work.x, work.predicted, work.d_x)
    for i in range(law.offset.size):
        law.offset[i] += share * (signals[k, i] - work.predicted[i] - law.offset[i])


@inlined
def _look_ahead(law: KpcaNn, model: Model, signals: Matrix, k: int, u: Vector) -> None:
    """Fills the path and its slopes, with u and the disturbances held from row k on."""
    x, d_x, path, slopes = law.learner.x, law.learner.d_x, law.path, law.slopes
    horizon, outputs = path.shape
    slopes.fill(0.0)
    for h in range(horizon):
        for t in range(x.size):
            signal, ahead = model.signal[t], h - model.lag[t]
            if signal < outputs and ahead > 0:
                x[t] = path[ahead - 1, signal]
            elif outputs <= signal < outputs + u.size and ahead >= 0:
                x[t] = u[signal - outputs]
            else:
                x[t] = signals[k + min(ahead, 0), signal]
        predict(model, x, path[h], d_x)
        for i in range(outputs):
            path[h, i] += law.offset[i]
            for t in range(x.size):
                signal, ahead = model.signal[t], h - model.lag[t]
                if signal < outputs and ahead > 0:
                    add_scaled(d_x[i, t], slopes[ahead - 1, signal], slopes[h, i])
                elif outputs <= signal < outputs + u.size and ahead >= 0:
                    slopes[h, i, signal - outputs] += d_x[i, t]


@kernel
def _believes(law: KpcaNn, slopes: Matrix) -> bool:
    """Whether each output still answers the inputs in the direction that it did."""
    for i in range(slopes.shape[0]):
        margin = 0.0
        for j in range(slopes.shape[1]):
            margin += (slopes[i, j] - MIN_GAIN_SHARE * law.gain[i, j]) * law.gain[i, j]
        if law.importance[i] * margin < 0.0:
            return False
    return True


@kernel
def _improve(law: KpcaNn, slopes: Matrix, low: Vector, high: Vector, u: Vector) -> float:
    """wanted = clip(u + du). Returns the most that this changes a weighted output."""
    work, wanted = law.correction, law.wanted
    for j in range(u.size):
        pull = 0.0
        for i in range(work.error.size):
            pull += law.importance[i] * slopes[i, j] * work.error[i]
        # An input that is pressed against its limit leaves the work to the others.
        room = high[j] - u[j] if pull > 0.0 else u[j] - low[j]
        for i in range(work.error.size):
            work.jacobian[i, j] = law.importance[i] * slopes[i, j] if room > law.tolerance else 0.0
        wanted[j] = 0.0
    correct(work, law.damping, 1.0, wanted)
    shrink = MAX_CHANGE / max(largest(wanted), MAX_CHANGE)
    work.error.fill(0.0)
    for j in range(u.size):
        wanted[j] = clip(u[j] + shrink * wanted[j], low[j], high[j])
        for i in range(work.error.size):
            work.error[i] += work.jacobian[i, j] * (wanted[j] - u[j])
    return largest(work.error)


@kernel
def _refine(
    law: KpcaNn,
    model: Model,
    signals: Matrix,
    k: int,
    target: Vector,
    low: Vector,
    high: Vector,
    passes_left: int,
    u: Vector,
) -> None:
    """Train the network until its output, u, meets the target on the model, or passes run out."""
    net, error, (horizon, outputs) = law.network, law.correction.error, law.path.shape
    while True:
        for j in range(u.size):
            u[j] = clip(net.output[j], low[j], high[j])
        if passes_left == 0:
            return
        _look_ahead(law, model, signals, k, u)
        for i in range(outputs):
            error[i] = law.importance[i] * (target[i] - law.path[horizon - 1, i])
        if not largest(error) < math.inf:
            u.fill(math.nan)
            return
        if largest(error) < law.tolerance:
            return
        believed = _believes(law, law.slopes[horizon - 1])
        progress = _improve(law, law.slopes[horizon - 1] if believed else law.gain, low, high, u)
        teach(net, law.wanted)
        passes_left = passes_left - 1 if believed and progress > 0.5 * law.tolerance else 0


@kernel
def kpca_nn_move(
    law: KpcaNn,
    model: Model,
    signals: Matrix,
    k: int,
    targets: Matrix,
    rows: int,
    low: Vector,
    high: Vector,
    u: Vector,
) -> None:
    """Fills u, within low and high, or with NaN if the model gives no finite prediction.

    Row k of signals holds y(k), d(k) and the previous u. Row 0 of targets is for sample k + 1.
    """
    if not _fits(law, model):
        u.fill(math.nan)
        return
    net, (horizon, outputs) = law.network, law.path.shape
    target, previous = targets[min(horizon, rows) - 1], signals[k, outputs : outputs + u.size]
    if law.restarting:
        law.offset.fill(0.0)
        for age in range(min(horizon, RESTART_ROWS)):
            _follow_error(law, model, signals, k - age, 1.0 / (age + 1))
    elif not law.has_learned:
        _follow_error(law, model, signals, k, law.rate / law.caution)
    if net.alone and not law.restarting:  # the network still holds the last sample's xc and target
        if law.spare_inputs:
            anchor(net, previous)
        _refine(law, model, signals, k - 1, net.targets, low, high, max(law.refinements, 1), u)
        if math.isnan(u[0]):
            return
    present(net, target, law.restarting)
    if law.restarting or (law.spare_inputs and not net.alone):
        anchor(net, previous)
    law.restarting = law.has_learned = False
    _refine(law, model, signals, k, target, low, high, law.refinements, u)
    share = law.smoothing / law.caution
    for j in range(u.size):
        change = u[j] - previous[j]
        if share < 1.0 and abs(change) > FINE_MOVE:
            u[j] = clip(previous[j] + share * change, low[j], high[j])
