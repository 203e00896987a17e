"""The Kalman filter's passes over a record, from which a model's network and noise are estimated.

Forward gives the innovations. `whiten` carries any regressor through the same filter, which turns
a Gauss-Newton step into ordinary least squares. Backward is the disturbance smoother of Durbin and
Koopman (2012, section 4.5), which tells where the process noise was larger or smaller than assumed.
"""

import math

import numpy as np

from kernloop.estimation.dataset import Dataset
from kernloop.estimation.kalman import (
    correct,
    linearise,
    pivot_gains,
    propagate,
    restart,
    sandwich,
    set_gain,
    transition,
)
from kernloop.estimation.state_space import Noise, StateSpace
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import add_scaled, clip, copy, dot
from kernloop.runtime.state import Cube, IndexMatrix, Indices, Matrix, State, Vector

WIDEST_GAIN_CHANGE = 3.0  # within one record


class Pass(State):
    """Entry n describes the step that predicts row `first + n` of the signals."""

    space: StateSpace
    signals: Matrix
    first: int
    seen: IndexMatrix  # (rows, outputs)
    restarts: Indices  # (rows,) 1 where the outputs start afresh: nothing is learned across it
    shown: Vector  # (rows,) above 0 where the gains may be learned
    estimates: Matrix  # (rows, states) once the row has been seen
    x: Matrix  # (rows, terms)
    values: Matrix  # (rows, entries of F)
    gains: Cube  # (rows, outputs, states); 0 where there was no reading
    errors: Matrix  # (rows, outputs) innovations, over their standard deviations
    spreads: Matrix  # (rows, outputs) those standard deviations
    motions: Matrix  # (rows, sources)
    state: Vector  # workspace
    covariance: Matrix
    variances: Vector


def make_pass(space: StateSpace, data: Dataset) -> Pass:
    (rows, outputs), (sources, states) = data.seen.shape, space.directions.shape
    return Pass(
        space=space,
        signals=data.signals,
        first=data.first,
        seen=data.seen,
        restarts=data.restarts,
        shown=data.weights,
        estimates=np.zeros((rows, states)),
        x=np.zeros((rows, space.x.size)),
        values=np.zeros((rows, space.values.size)),
        gains=np.zeros((rows, outputs, states)),
        errors=np.zeros((rows, outputs)),
        spreads=np.ones((rows, outputs)),
        motions=np.zeros((rows, sources)),
        state=np.zeros(states),
        covariance=np.zeros((states, states)),
        variances=np.zeros(sources),
    )


@kernel
def filter_forward(run: Pass, noise: Noise, jumps: Matrix) -> None:
    """jumps (rows, sources) is process variance on top of what `noise` gives."""
    space, covariance, signals = run.space, run.covariance, run.signals
    for n in range(run.restarts.size):
        k, state = run.first + n, run.estimates[n]
        if run.restarts[n]:
            copy(run.state, state)
            restart(space, signals, k, 1.0, state, covariance)
            copy(state, run.state)
            continue
        linearise(space, run.state, signals, k - 1, state)
        copy(space.x, run.x[n])
        copy(space.values, run.values[n])
        copy(space.motion, run.motions[n])
        for source in range(run.variances.size):
            moving = noise.motion_noise[source] * space.motion[source]
            run.variances[source] = noise.drift[source] + moving + jumps[n, source]
        propagate(space, run.variances, covariance)
        for i in range(noise.sensor.size):
            if run.seen[n, i]:
                error = signals[k, i] - state[i]
                variance = correct(i, error, noise.sensor[i], state, covariance, run.gains[n, i])
                run.spreads[n, i] = math.sqrt(variance)
                run.errors[n, i] = error / run.spreads[n, i]
        for j in range(space.model.inputs):
            believed = state if run.shown[n] else run.state
            gain = clip(1.0 + believed[space.gains + j], 1 / WIDEST_GAIN_CHANGE, WIDEST_GAIN_CHANGE)
            set_gain(space, j, gain, state)
        copy(state, run.state)


@kernel
def whiten(run: Pass, regressors: Cube, before: Matrix, after: Matrix) -> None:
    """Replace each column of regressors (rows, outputs, columns) by what it does to `errors`.

    A column is a change to the model's predictions. The workspaces are (states, columns), zeroed.
    """
    space = run.space
    for n in range(run.restarts.size):
        if run.restarts[n]:
            regressors[n].fill(0.0)
            before[: space.loads].fill(0.0)
            continue
        transition(space.entries, run.values[n], 0, before, after)
        for i in range(regressors.shape[1]):
            add_scaled(1.0, regressors[n, i], after[i])
        for i in range(regressors.shape[1]):
            effect = regressors[n, i]
            copy(after[i], effect)
            for a in range(run.state.size):
                add_scaled(-run.gains[n, i, a], effect, after[a])
            for column in range(effect.size):
                effect[column] *= run.seen[n, i] / run.spreads[n, i]
        before, after = after, before


@kernel
def smooth_backward(run: Pass, errors: Matrix, scores: Matrix, precisions: Matrix) -> None:
    """Fills, for each source and then each sensor, the score r and its variance N.

    Both are (rows, sources + outputs). Noise of variance q has posterior mean q r, and the
    log-likelihood's slope in q is (r^2 - N) / 2.
    """
    space, r, information = run.space, run.state, run.covariance
    states, sources, work = r.size, run.variances.size, run.space.scratch[0]
    r.fill(0.0)
    information.fill(0.0)
    for n in range(run.restarts.size - 1, -1, -1):
        if run.restarts[n]:
            r.fill(0.0)
            information.fill(0.0)
            continue
        for i in range(errors.shape[1] - 1, -1, -1):
            if not run.seen[n, i]:
                continue
            gain = run.gains[n, i]
            for a in range(states):
                work[a] = dot(information[a], gain)
            score = errors[n, i] / run.spreads[n, i] - dot(gain, r)
            precision = 1.0 / run.spreads[n, i] ** 2 + dot(gain, work)
            scores[n, sources + i], precisions[n, sources + i] = score, precision
            r[i] += score
            for a in range(states):
                information[i, a] -= work[a]
                information[a, i] -= work[a]
            information[i, i] += precision

        copy(r, work)
        r.fill(0.0)
        for entry in range(space.values.size):
            r[space.entries[entry, 1]] += run.values[n, entry] * work[space.entries[entry, 0]]
        sandwich(space, run.values[n], 1, information)

        pivot_gains(space, run.signals, run.first + n - 1)
        for source in range(sources):
            direction = space.directions[source]
            for a in range(states):
                if direction[a] != 0.0:
                    scores[n, source] += direction[a] * r[a]
                    precisions[n, source] += direction[a] * dot(information[a], direction)
