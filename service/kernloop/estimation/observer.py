"""The observer: Kalman filters that expect different amounts of change, mixed by likelihood.

This is the interacting multiple model filter (Blom and Bar-Shalom, 1988). The first filter expects
only the drift that was learned, so it is quiet under noise. The others expect loads and gains to
step, so they are quick after a jump. All share one linearisation.
"""

import math

import numpy as np

from kernloop.estimation.kalman import correct, linearise, propagate, restart, set_gain
from kernloop.estimation.state_space import Noise, StateSpace, make_state_space, per_source
from kernloop.models.model import Model
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import add_scaled, clip, copy
from kernloop.runtime.state import Cube, Indices, Matrix, State, Vector

JUMP_SHARES = (0.0, 1 / 150, 1.0)  # of a sudden step's variance, in each filter's process noise
SWITCHING = ((0.998, 0.001, 0.001), (0.09, 0.9, 0.01), (0.2, 0.3, 0.5))  # per tick, row to column
GAIN_DRIFT = 0.03**2  # per settling time. More follows fouling sooner, and noise too.
LOAD_DRIFT = 0.001**2  # the least that keeps the loop free of offset
LOWEST_GAIN, HIGHEST_GAIN = 0.6, 2.5  # of the usual gain
USUAL_GAINS = 0.7, 1.7  # beyond these it is the model that has to change
GAIN_MEMORY = 10  # settling times
STIRRING_MOVE = 0.1  # a move of the loop's own from which the gain to a lone output is learned
USUAL_NOISE, RAREST_NOISE = 3.0, 6.0  # standard deviations; between them, it waits for a second
LOST_SPREAD = 0.2  # of the loads after a gap
WIDEST = 0.3**2  # the variance of a load or a gain that the data do not show


class Observer(State):
    space: StateSpace
    noise: Noise
    steady: Matrix  # (filters, sources) the process variances that do not depend on motion
    switching: Matrix  # (from, to)
    probability: Vector  # (filters,)
    states: Matrix  # (filters, states)
    covariances: Cube
    estimate: Vector  # (states,) their mixture,
    predicted: Vector  # and what that was expected to be
    sensor_floor: Vector  # (outputs,) least sensor variance, from the readings themselves
    timing: float = 0.0  # ticks by which the model may be early or late,
    pace: Vector  # (outputs,) and the envelope of its squared change in a tick
    scores: Vector  # the last innovations, in standard deviations
    doubts: Vector  # the variance of each reading in this tick
    usual_gain: Vector  # (inputs,)
    reversion: float  # the share of its way back there that a gain goes each tick
    attention: int  # ticks for which the gains are learned after the plant is stirred,
    attentive: int  # and how many of them are left
    ceiling: Vector  # (sources,) the most process noise; a low one detunes the loop
    is_lost: bool = True  # it starts afresh at the next reading
    mixed_states: Matrix  # workspace
    mixed_covariances: Cube
    weights: Vector
    variances: Vector
    work: Vector


def make_observer(model: Model, noise: Noise, settling: int) -> Observer:
    space = make_state_space(model, noise)
    filters, (sources, states) = len(JUMP_SHARES), space.directions.shape
    least_drift = per_source(model, LOAD_DRIFT, GAIN_DRIFT, bias=0.1 * LOAD_DRIFT) / settling
    start = space.directions.T * per_source(model, 0.0, 0.1)
    return Observer(
        space=space,
        noise=noise,
        steady=np.outer(JUMP_SHARES, noise.jump) + noise.drift + least_drift,
        switching=np.array(SWITCHING),
        probability=np.full(filters, 1 / filters),
        states=np.zeros((filters, states)),
        covariances=np.tile(start @ start.T, (filters, 1, 1)),
        estimate=np.zeros(states),
        predicted=np.zeros(states),
        sensor_floor=np.zeros(model.outputs),
        pace=np.zeros(model.outputs),
        scores=np.zeros(model.outputs),
        doubts=np.zeros(model.outputs),
        usual_gain=np.ones(model.inputs),
        reversion=1 / (GAIN_MEMORY * max(settling, 20)),
        attention=max(settling, 10),
        attentive=max(settling, 10),
        ceiling=np.ones(sources),
        mixed_states=np.zeros((filters, states)),
        mixed_covariances=np.zeros((filters, states, states)),
        weights=np.zeros(filters),
        variances=np.zeros(sources),
        work=np.zeros(states),
    )


def seed_observer(observer: Observer, state: Vector, covariance: Matrix) -> None:
    """Go on from where a fit ended. The gains that it found become the usual ones."""
    space, m = observer.space, observer.space.model.inputs
    gains = space.directions[m : 2 * m]
    observer.states[:] = observer.estimate[:] = state
    observer.covariances[:] = covariance + GAIN_DRIFT * gains.T @ gains
    observer.usual_gain[:] = (1 + state[space.gains : space.biases]).clip(*USUAL_GAINS)
    observer.probability[:], observer.is_lost = observer.switching[0], False


@kernel
def distrust_low_gains(observer: Observer) -> None:
    """An answer that comes late passes for a weak one, and the law would push all the harder."""
    space = observer.space
    for j in range(observer.usual_gain.size):
        observer.usual_gain[j] = max(observer.usual_gain[j], 1.0)
        gain = max(1.0 + observer.estimate[space.gains + j], 1.0)
        set_gain(space, j, gain, observer.estimate)
        for which in range(observer.probability.size):
            set_gain(space, j, gain, observer.states[which])


@kernel
def _mix(observer: Observer) -> None:
    """Start each of the three filters from the blend of all that could have led to it."""
    p, own, apart = observer.probability, observer.covariances, observer.space.scratch
    for to in range(p.size):
        state, covariance = observer.mixed_states[to], observer.mixed_covariances[to]
        switching, states = observer.switching[:, to], observer.states
        w0, w1, w2 = p[0] * switching[0], p[1] * switching[1], p[2] * switching[2]
        observer.weights[to] = prior = w0 + w1 + w2
        w0, w1, w2 = w0 / prior, w1 / prior, w2 / prior
        d0, d1, d2 = apart[0], apart[1], apart[2]
        for a in range(state.size):
            state[a] = w0 * states[0, a] + w1 * states[1, a] + w2 * states[2, a]
            d0[a], d1[a], d2[a] = (
                states[0, a] - state[a],
                states[1, a] - state[a],
                states[2, a] - state[a],
            )
        for a in range(state.size):
            e0, e1, e2 = w0 * d0[a], w1 * d1[a], w2 * d2[a]
            for b in range(state.size):
                blend = w0 * own[0, a, b] + w1 * own[1, a, b] + w2 * own[2, a, b]
                covariance[a, b] = blend + e0 * d0[b] + e1 * d1[b] + e2 * d2[b]


@kernel
def _predict(observer: Observer, which: int) -> None:
    space, state, apart = observer.space, observer.mixed_states[which], observer.work
    for a in range(state.size):
        apart[a], state[a] = state[a] - observer.estimate[a], observer.predicted[a]
    for n in range(space.values.size):
        state[space.entries[n, 0]] += space.values[n] * apart[space.entries[n, 1]]
    for source in range(observer.variances.size):
        moving = observer.noise.motion_noise[source] * space.motion[source]
        variance = observer.steady[which, source] + moving
        observer.variances[source] = min(variance, observer.ceiling[source])
    propagate(space, observer.variances, observer.mixed_covariances[which])


@kernel
def _bound(observer: Observer, which: int) -> None:
    """Keep what the data cannot show, such as a gain while nothing moves, from growing."""
    space = observer.space
    state, covariance = observer.mixed_states[which], observer.mixed_covariances[which]
    for a in range(space.loads, space.biases):
        if covariance[a, a] > WIDEST:
            correct(a, 0.0, 4.0 * WIDEST, state, covariance, observer.work)
    for j in range(space.model.inputs):
        usual = observer.usual_gain[j]
        # At rest the loop's moves follow the noise, which would bias the gain.
        believed = state if observer.attentive > 0 else observer.estimate
        gain = clip(1.0 + believed[space.gains + j], LOWEST_GAIN * usual, HIGHEST_GAIN * usual)
        set_gain(space, j, gain + observer.reversion * (usual - gain), state)


@kernel
def _judge_readings(observer: Observer, y: Vector, fresh: int) -> None:
    """Fills each reading's variance.

    An error of timing passes, so it counts as the sensor's: as a load it would be fed back. So
    does a lone error that noise could just have made, until the next reading bears it out.
    """
    motion, fading = observer.space.motion, observer.timing / (1.0 + observer.timing)
    for i in range(observer.pace.size):
        pace = max(fading * observer.pace[i], motion[2 * observer.usual_gain.size + i])
        noise = max(observer.noise.sensor[i], observer.sensor_floor[i]) + observer.timing**2 * pace
        if fresh >> i & 1:
            score = (y[i] - observer.predicted[i]) / math.sqrt(
                noise + observer.covariances[0, i, i]
            )
            is_lone = observer.scores[i] * math.copysign(1.0, score) < USUAL_NOISE - 1.0
            if is_lone and USUAL_NOISE < abs(score) < RAREST_NOISE:
                noise *= (score / USUAL_NOISE) ** 4
            observer.scores[i] = score
        observer.pace[i], observer.doubts[i] = pace, noise


@kernel
def observe(observer: Observer, signals: Matrix, k: int, fresh: int) -> None:
    """Move the estimate from row k - 1 to row k. Bit i of `fresh` says that y[i] is a reading."""
    space, filters = observer.space, observer.probability.size
    if observer.is_lost:
        for which in range(filters if fresh else 0):
            state, covariance = observer.states[which], observer.covariances[which]
            restart(space, signals, k, LOST_SPREAD, state, covariance)
            copy(observer.states[which], observer.estimate)
            copy(observer.estimate, observer.predicted)
            observer.is_lost = False
        return
    linearise(space, observer.estimate, signals, k - 1, observer.predicted)
    observer.attentive = max(observer.attentive - 1, 0)
    for j in range(space.model.inputs if observer.pace.size == 1 else 0):
        if space.motion[j] > STIRRING_MOVE**2:
            observer.attentive = observer.attention
    _judge_readings(observer, signals[k], fresh)
    _mix(observer)
    likeliest = -math.inf
    for which in range(filters):
        _predict(observer, which)
        state, covariance = observer.mixed_states[which], observer.mixed_covariances[which]
        surprise, spread = 0.0, 1.0
        for i in range(observer.sensor_floor.size):
            if fresh >> i & 1:
                error = signals[k, i] - state[i]
                noise = observer.doubts[i]
                variance = correct(i, error, noise, state, covariance, observer.work)
                surprise += error * error / variance
                spread *= variance
        _bound(observer, which)
        log_weight = math.log(observer.weights[which] / math.sqrt(spread)) - 0.5 * surprise
        observer.weights[which], likeliest = log_weight, max(likeliest, log_weight)

    total = 0.0
    for which in range(filters):
        observer.probability[which] = math.exp(observer.weights[which] - likeliest) + 1e-12
        total += observer.probability[which]
    observer.estimate.fill(0.0)
    for which in range(filters):
        observer.probability[which] /= total
        add_scaled(observer.probability[which], observer.mixed_states[which], observer.estimate)
        copy(observer.mixed_states[which], observer.states[which])
        for a in range(observer.estimate.size):
            copy(observer.mixed_covariances[which, a], observer.covariances[which, a])


@kernel
def observe_rows(
    observer: Observer,
    signals: Matrix,
    first: int,
    fresh: Indices,
    gaps: Indices,
    estimates: Matrix,
) -> None:
    """Run over the rows from `first` on, and fill their estimates. It restarts at each gap."""
    for row in range(estimates.shape[0]):
        observer.is_lost |= gaps[row] > 0
        observe(observer, signals, first + row, fresh[row])
        copy(observer.estimate, estimates[row])
