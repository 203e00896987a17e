"""The extended Kalman filter's steps on a `StateSpace`."""

from kernloop.estimation.state_space import StateSpace, Upset
from kernloop.models.model import Kind, predict
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import add_scaled, copy
from kernloop.runtime.state import IndexMatrix, Matrix, Vector

FIRST_SPREAD = 0.05  # of a load or an output that nothing is known of


@kernel
def next_state(space: StateSpace, state: Vector, signals: Matrix, k: int, out: Vector) -> None:
    """Fills out with the state at row k + 1, and space.x and space.slopes on the way."""
    model, outputs, x, links = space.model, space.d_x.shape[0], space.x, space.links
    for t in range(x.size):
        slot, signal = space.slot[t], model.signal[t]
        if space.variable[t] >= 0:
            x[t] = state[slot]
        else:
            x[t] = signals[k - model.lag[t], signal]
            if slot >= 0:
                x[t] += state[space.gains + signal - outputs] * x[t] + state[slot]
    is_linear = model.kind == Kind.LINEAR
    for a in range(out.size):
        out[a] = model.theta[model.row.size + a] if a < outputs else 0.0
    if not is_linear:
        predict(model, x, out[:outputs], space.d_x)
    for link in range(space.slopes.size):
        row, t = links[link, 0], links[link, 1]
        if is_linear or row >= outputs:
            out[row] += space.slopes[link] * x[t]
        else:
            space.slopes[link] = space.d_x[row, t]
    for n in range(space.constant):
        out[space.entries[n, 0]] += space.values[n] * state[space.entries[n, 1]]


@kernel
def linearise(space: StateSpace, state: Vector, signals: Matrix, k: int, out: Vector) -> None:
    """`next_state`, and also F, the motions, and the directions in which the gains change."""
    model, p, m = space.model, space.d_x.shape[0], space.model.inputs
    next_state(space, state, signals, k, out)
    space.values[space.constant :].fill(0.0)
    for link in range(space.slopes.size):
        t, for_slot, for_gain = space.links[link, 1], space.links[link, 2], space.links[link, 3]
        if for_slot >= 0:
            space.values[for_slot] += space.slopes[link]
        if for_gain >= 0:
            u = signals[k - model.lag[t], model.signal[t]]
            space.values[for_gain] += space.slopes[link] * u
    for i in range(p):
        space.motion[2 * m + i] = space.motion[2 * m + p + i] = (out[i] - state[i]) ** 2
    for j in range(m):
        row = k - space.first_lag[j]
        space.motion[j] = (signals[row, p + j] - signals[row - 1, p + j]) ** 2
    pivot_gains(space, signals, k)


@kernel
def pivot_gains(space: StateSpace, signals: Matrix, k: int) -> None:
    """A gain changes about the input's present value; any offset that comes with it is a load."""
    for a in range(space.loads, space.gains):
        j = space.owner[a] - space.d_x.shape[0]
        u = signals[k - space.first_lag[j] - 1, space.owner[a]]
        space.directions[space.model.inputs + j, a] = -u


@kernel
def transition(entries: IndexMatrix, values: Vector, to: int, rows: Matrix, out: Matrix) -> None:
    """out = F rows with to = 0, and F' rows with to = 1."""
    out.fill(0.0)
    for n in range(values.size):
        target, source, value = entries[n, to], entries[n, 1 - to], values[n]
        for column in range(out.shape[1]):
            out[target, column] += value * rows[source, column]


@kernel
def sandwich(space: StateSpace, values: Vector, to: int, matrix: Matrix) -> None:
    """A symmetric matrix becomes F matrix F', or with to = 1, F' matrix F."""
    half = space.scratch
    transition(space.entries, values, to, matrix, half)
    for a in range(half.shape[0]):
        for b in range(a):
            half[a, b], half[b, a] = half[b, a], half[a, b]
    transition(space.entries, values, to, half, matrix)
    for a in range(half.shape[0]):
        for b in range(a):
            matrix[b, a] = matrix[a, b]


@kernel
def add_outer(weight: float, vector: Vector, matrix: Matrix) -> None:
    """matrix += weight vector vector'."""
    for a in range(vector.size if weight != 0.0 else 0):
        if vector[a] != 0.0:
            factor = weight * vector[a]
            for b in range(vector.size):
                matrix[a, b] += factor * vector[b]


@kernel
def propagate(space: StateSpace, variances: Vector, covariance: Matrix) -> None:
    """P = F (P + sum of variance direction direction') F'."""
    for source in range(variances.size):
        add_outer(variances[source], space.directions[source], covariance)
    sandwich(space, space.values, 0, covariance)


@kernel
def correct(
    slot: int, error: float, noise: float, state: Vector, covariance: Matrix, gain: Vector
) -> float:
    """Kalman update by a measurement of one state. Fills the gain; returns the error's variance."""
    variance = max(covariance[slot, slot], 0.0) + noise
    copy(covariance[slot], gain)
    for a in range(state.size):
        gain[a] /= variance
    add_scaled(error, gain, state)
    add_outer(-variance, gain, covariance)
    return variance


@kernel
def set_gain(space: StateSpace, j: int, gain: float, state: Vector) -> None:
    """Change input j's gain factor without changing what reaches the plant now."""
    change = gain - 1.0 - state[space.gains + j]
    add_scaled(change, space.directions[space.model.inputs + j], state)


@kernel
def restart(
    space: StateSpace, signals: Matrix, k: int, spread: float, state: Vector, covariance: Matrix
) -> None:
    """After a gap: the variables are at rest at row k, and each bias is unsure by `spread`."""
    p, m = space.d_x.shape[0], space.model.inputs
    for a in range(space.loads):
        state[a] = signals[k if space.owner[a] < p else k - 1, space.owner[a]]
        for b in range(state.size):
            covariance[a, b] = covariance[b, a] = 0.0
    for source in range(2 * m + Upset.DRIFT.value * p):
        if not m <= source < 2 * m:
            add_outer(
                (spread if 0 <= source - 2 * m < p else FIRST_SPREAD) ** 2,
                space.directions[source],
                covariance,
            )
    for a in range(space.biases + 3 * p, state.size):  # the rhythms, at any phase
        i = (a - space.biases) % p
        covariance[a, a] += (
            3.0 * FIRST_SPREAD * space.directions[2 * m + i, space.biases + i]
        ) ** 2
