"""A model as a state-space system with disturbances.

    y(k+1) = model(x(k)) + bias + pulse + rhythm

In x, past outputs and inner states are states, and each input u is replaced by
(1 + gain) u + load. The state holds, in order:

- the variables: the outputs and the inner states, and then their older values
- each input's load and its older values, which the longer paths feel, and its gain error
- for each output a bias, the drift that feeds that bias, a pulse that fades, and for each harmonic
  of a rhythm a pair that turns

The transition's Jacobian F is a list of entries. Process noise enters along `directions`: one row
for each input's load, one for each input's gain, and one for each output and `Upset`.
"""

from enum import IntEnum
from typing import Any, Self

import numpy as np

from kernloop.models.model import Kind, Model, centre_of, jacobians, rescaled
from kernloop.runtime.state import IndexMatrix, Indices, Matrix, State, Vector

LOAD_STATES = 24  # over all inputs. More follow a load further to the outputs that it reaches late.


class Upset(IntEnum):
    """The ways in which something unmeasured can move one output."""

    BIAS = 0  # a step through all of the output's lags
    SHIFT = 1  # a jump of the output, which then fades as the plant does
    SLOW = 2  # a step through its slowest lag alone
    STEP = 3  # a lasting jump
    DRIFT = 4  # a change in the bias's slope
    PULSE = 5  # as SLOW, but it fades
    RHYTHM = 6  # a change in the rhythm's size or phase


class Noise(State):
    """Each tick, a source adds a process variance of drift + motion_noise * (its motion)^2."""

    sensor: Vector  # (outputs,) variance
    drift: Vector  # (sources,)
    motion_noise: Vector  # (sources,): model error shows while signals move
    jump: Vector  # (sources,) the variance of a rare, sudden step
    drift_lasts: float  # ticks
    pulse_lasts: float = 1.0
    frequencies: Vector = np.zeros(0)  # of the rhythm's harmonics, in radians a tick

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> Self:
        renamed = {"agitation": "motion_noise"}
        return cls(**{renamed.get(name, name): value for name, value in fields.items()})


class StateSpace(State):
    model: Model
    slot: Indices  # (terms,) the variable's or the load's state behind each; -1 for a disturbance
    variable: Indices  # (terms,) the variable that each reads, or -1
    owner: Indices  # the signal that each state before the gains belongs to
    variables: int
    order: int  # how many past values of a variable the model reads
    loads: int  # where each group of states starts
    gains: int
    biases: int
    first_lag: Indices  # (inputs,) each input's shortest lag
    links: IndexMatrix  # (links, 4) variable, term, and its entries of F: for the slot, the gain
    slopes: Vector  # (links,) d variable / d term
    entries: IndexMatrix  # (entries, 2) rows and columns of F. The constant ones come first.
    values: Vector
    constant: int
    directions: Matrix  # (sources, states)
    x: Vector  # (terms,) the latest linearisation: its regressor,
    d_x: Matrix  # (outputs, terms)
    motion: Vector  # (sources,) and squared motions
    scratch: Matrix  # (states, states)


def per_source(model: Model, load: float, gain: float, **upsets: float) -> Vector:
    """One value for each source, from one for each kind. Kinds that are left out get 0."""
    values = [load, gain, *(upsets.get(upset.name.lower(), 0.0) for upset in Upset)]
    return np.repeat(values, [model.inputs] * 2 + [model.outputs] * len(Upset))


def sources_of(model: Model, upset: Upset) -> slice:
    first = 2 * model.inputs + upset * model.outputs
    return slice(first, first + model.outputs)


def input_reach(model: Model) -> Vector:
    """For each output, how far a unit change of the inputs moves one prediction."""
    taps = np.zeros((model.outputs, model.outputs + model.inputs + model.disturbances))
    sizes = taps.copy()
    where, entries = (model.row, model.signal[model.column]), model.theta[: model.row.size]
    np.add.at(taps, where, entries)
    np.add.at(sizes, where, 0.05 * np.abs(entries) * model.is_direct[model.column])
    reach = np.maximum(np.abs(taps), sizes)[:, model.outputs : model.outputs + model.inputs]
    norm = np.linalg.norm(reach, axis=1)
    return np.where(norm > 0, norm, 0.01)


def make_state_space(model: Model, noise: Noise) -> StateSpace:
    p, m, variables = model.outputs, model.inputs, model.outputs + len(model.inner)
    signal, lag, direct = model.signal, model.lag, model.is_direct
    variable = np.where(signal < p, signal, p + model.via if model.via.size else -1)
    variable[(signal >= p) & direct] = -1
    is_input = (variable < 0) & (signal < p + m)
    rows = np.vstack([model.matrix, model.inner.reshape(-1, signal.size)])
    used = rows != 0
    used[model.row, model.column] = True
    used[:p] |= model.projection.any(axis=0)

    # A chain is one variable's, or one load's, values from the newest back.
    chain, is_live = (
        np.where(is_input, variables + signal - p, variable),
        is_input & used.any(axis=0),
    )
    first_lag = np.array(
        [min(lag[is_live & (signal == p + j)].tolist(), default=0) for j in range(m)]
    )
    later = lag - np.r_[np.zeros(p, int), first_lag, np.zeros(model.disturbances, int)][signal]
    depth = np.where(is_input, later.clip(0, max(LOAD_STATES // m, 2) if p > 1 else 2), lag)
    deepest = [depth[chain == c].max(initial=0) for c in range(variables + m)]
    places = [(c, 0) for c in range(variables)]
    places += [(c, n + 1) for c in range(variables) for n in range(deepest[c])]
    loads = len(places)
    places += [(c, n) for c in range(variables, variables + m) for n in range(deepest[c] + 1)]
    place, gains = {key: a for a, key in enumerate(places)}, len(places)
    slot = np.array(
        [place.get(key, -1) for key in zip(chain.tolist(), depth.tolist(), strict=True)]
    )
    owners = [*range(p), *(signal[variable == v][0] for v in range(p, variables)), *range(p, p + m)]

    matrix = {(a, place[c, max(n - 1, 0)]): 1.0 for (c, n), a in place.items() if a >= variables}
    matrix |= {(a, a): 1.0 for a in range(gains, gains + m)}
    fed, states = _add_upsets(matrix, noise, p, gains + m)
    constant, links = len(matrix), []
    position = dict(zip(matrix, range(constant), strict=True))
    for row, t in np.argwhere(used).tolist():
        columns = slot[t], gains + signal[t] - p if is_input[t] else -1
        at = [position.setdefault((row, a), len(position)) if a >= 0 else -1 for a in columns]
        links.append([row, t, *at])

    directions = np.zeros((2 * m + len(Upset) * p, states))
    directions[range(m), [place[variables + j, 0] for j in range(m)]] = 1.0
    directions[range(m, 2 * m), range(gains, gains + m)] = 1.0
    pasts = [[place[i, n] for n in range(deepest[i] + 1)] for i in range(p)]
    _aim_upsets(directions, model, pasts, fed)
    return StateSpace(
        model=model,
        slot=slot,
        variable=variable,
        owner=np.array([owners[c] for c, _ in places]),
        variables=variables,
        order=max(deepest[:variables]) + 1,
        loads=loads,
        gains=gains,
        biases=gains + m,
        first_lag=first_lag,
        links=np.array(links, int).reshape(-1, 4),
        slopes=rows[used],
        entries=np.array(list(position)),
        values=np.pad(list(matrix.values()), (0, len(position) - constant)),
        constant=constant,
        directions=directions,
        x=np.zeros(signal.size),
        d_x=np.zeros((p, signal.size)),
        motion=np.zeros(len(directions)),
        scratch=np.zeros((states, states)),
    )


def _add_upsets(
    matrix: dict[tuple[int, int], float], noise: Noise, outputs: int, first: int
) -> tuple[dict[Upset, IndexMatrix], int]:
    """Enter their dynamics in F. Returns each kind's states by output, and where they all end."""
    counts = [1, 1, 1, 2 * noise.frequencies.size]
    states = first + np.arange(sum(counts) * outputs).reshape(-1, outputs).T
    biases, drifts, pulses, pairs = np.split(states, np.cumsum(counts[:-1]), axis=1)
    for i, (bias, drift, pulse) in enumerate(states[:, :3].tolist()):
        matrix |= {(i, bias): 1.0, (bias, bias): 1.0, (bias, drift): 1.0}
        matrix[drift, drift] = np.exp(-1 / noise.drift_lasts)
        matrix |= {(i, pulse): 1.0, (pulse, pulse): np.exp(-1 / noise.pulse_lasts)}
        for (a, b), angle in zip(pairs[i].reshape(-1, 2).tolist(), noise.frequencies, strict=True):
            cos, sin = np.cos(angle), np.sin(angle)
            matrix |= {(i, a): 1.0, (a, a): cos, (a, b): -sin, (b, a): sin, (b, b): cos}
    fed = {
        Upset.BIAS: biases,
        Upset.DRIFT: drifts,
        Upset.PULSE: pulses,
        Upset.RHYTHM: pairs[:, ::2],
    }
    return fed, first + states.size


def _aim_upsets(
    directions: Matrix, model: Model, pasts: list[list[int]], fed: dict[Upset, IndexMatrix]
) -> None:
    """How the state jumps in each upset. All but SHIFT and STEP are sized as a unit of input."""
    is_linear = model.kind == Kind.LINEAR
    d_x = model.matrix if is_linear else jacobians(model, centre_of(model)[None])[0]
    d_x, reach, biases = np.nan_to_num(d_x), input_reach(model), fed[Upset.BIAS][:, 0]
    for i, past in enumerate(pasts):
        aim, own = directions[2 * model.inputs + i :: model.outputs], model.signal == i
        for upset in Upset.BIAS, Upset.DRIFT, Upset.RHYTHM:
            aim[upset, fed[upset][i]] = reach[i]
        aim[Upset.SHIFT, past] = aim[Upset.STEP, past] = aim[Upset.STEP, biases[i]] = 1.0
        aim[Upset.STEP, biases] -= d_x[:, own].sum(axis=1)
        poles = np.roots(np.r_[1.0, -np.bincount(model.lag[own], d_x[i, own])[:8]])
        poles = poles[np.argsort(-np.abs(poles))]
        bypass = np.zeros(len(past))
        if len(poles) > 1 and not poles[0].imag and poles[0].real > 0.3:
            # The past of a first-order step response, continued backwards from its start.
            bypass = 1.0 - np.r_[0.0, np.cumsum(poles[0].real ** -np.arange(len(past) - 1.0))]
            bypass /= max(abs(np.prod(1.0 - poles[1:])), 1e-4)
        for upset, state in (Upset.SLOW, biases[i]), (Upset.PULSE, fed[Upset.PULSE][i]):
            aim[upset, past], aim[upset, state] = reach[i] * bypass, reach[i]


def with_model(space: StateSpace, model: Model) -> StateSpace:
    """For a model that differs from the space's own only in theta."""
    rows = np.vstack([model.matrix, model.inner.reshape(-1, model.signal.size)])
    return space.replace(model=model, slopes=rows[space.links[:, 0], space.links[:, 1]])


def with_offsets(space: StateSpace, state: Vector) -> Model:
    """The model that needs no loads, gain errors or biases to predict what this one does."""
    model, around = space.model, (space.model.outputs, space.model.disturbances)
    load, gain_error = space.directions[: model.inputs] @ state, state[space.gains : space.biases]
    model = rescaled(model, np.pad(load, around), 1 + np.pad(gain_error, around))
    model.theta[model.row.size : model.first_weight] += state[space.biases :][: model.outputs]
    return model
