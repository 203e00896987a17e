"""The KPCA-NN law's first model: cold, from the nominal gain, or warm, from recorded samples.

    yhat(k+1) = B0 u(k) + net(x)

Everything is in the loop's scaled units.
"""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.estimation.recorded import dataset_of, fit_log
from kernloop.models.kinds import GROW
from kernloop.models.model import Kind, Model, linear_model, with_network
from kernloop.models.online import learn_record, make_learner
from kernloop.models.perceptron import Perceptron, random_weights
from kernloop.runtime.state import IndexMatrix, Indices, Matrix, Vector

SLOW_SETTLING_SAMPLES = 20
IMAGINED_ROWS = 200  # spread over the ranges, to place a network that has no data yet
NETWORK_SHARE = 0.2
MIN_ROWS_PER_TERM = 4
PATH_ROWS = 12_000  # the newest, to which the linear part is fitted
PASSES = 400
ROWS_PER_PASS = 500
INPUT_SPREAD = 0.7  # the standard deviation of the network's inputs over the record
MIN_SPREAD = 0.005


def nominal_model(config: LoopConfig, gain_scaled: Matrix) -> Model:
    """B0 and an untrained network. A plant that is stated to be slow also gets its lag."""
    terms = _terms(config, np.zeros(len(config.inputs), int))
    outputs, matrix = len(gain_scaled), _prior(config, gain_scaled, len(terms))
    model = linear_model(terms, matrix, np.zeros(outputs), *_counts(config))
    # The network's slopes must stay small beside B0, or its first lessons would swamp the gain.
    size = min(np.linalg.norm(gain_scaled, axis=1).min(), 1.0)
    if config.model_kind == "mlp":
        return _with_perceptron(config, model, np.zeros(len(terms)), np.full(len(terms), 1 / size))
    rng = np.random.default_rng([config.seed, 2])
    x = rng.uniform(-1, 1, (IMAGINED_ROWS, len(terms)))
    y = x @ matrix.T + np.sin(2 * x @ rng.normal(size=matrix.T.shape) / np.sqrt(len(terms)))
    model = next(GROW[config.model_kind](model, x, y, config.model, rng), model)
    model.gain[:] = NETWORK_SHARE * size
    return model


def warm_model(config: LoopConfig, signals: Matrix) -> Model:
    """The offline phase: the estimator's linear part, then shuffled passes for the network.

    Nothing is learned across a row that holds NaN.
    """
    outputs, inputs = len(config.outputs), len(config.inputs)
    rows = len(_regressors(signals, terms := _terms(config, np.zeros(inputs, int)), outputs)[0])
    read = len(terms)  # by the network
    if rows < (needed := MIN_ROWS_PER_TERM * read):
        raise ValueError(f"a warm start needs {needed} usable rows; the record has {rows}")
    terms, matrix = _linear_part(config, signals[-PATH_ROWS:])
    x, y = _regressors(signals, terms, outputs)
    linear = linear_model(terms, matrix, (y - x @ matrix.T).mean(axis=0), *_counts(config))
    spread = np.maximum(x[:, :read].std(axis=0), MIN_SPREAD) / INPUT_SPREAD
    model = _with_perceptron(config, linear, x[:, :read].mean(axis=0), spread)
    model.gain[:] = 2 * (y - x[:, :outputs]).std(axis=0)
    rng = np.random.default_rng([config.seed, 3])
    learner = make_learner(outputs, len(terms), model.theta.size)
    for rate in np.linspace(1, 0, PASSES + 2)[1:-1]:
        order = rng.choice(len(x), min(len(x), ROWS_PER_PASS), replace=False)
        learn_record(learner, model, x, y, order, rate)
    return model


def _linear_part(config: LoopConfig, signals: Matrix) -> tuple[IndexMatrix, Matrix]:
    """Its terms and its matrix. The terms of a cold start come first, for the network."""
    outputs, (inputs, disturbances) = len(config.outputs), _counts(config)
    signs = np.zeros((outputs, inputs + disturbances))
    estimate = fit_log(dataset_of(signals, outputs, inputs), signs, may_own=False)
    for output, gains in zip(config.outputs, estimate.linear.gain[:, :inputs], strict=True):
        if output.weight > 0 and not gains.any():
            raise ValueError(f"in these samples {output.name} does not answer u")
    fitted = estimate.model()
    delays = [min(fitted.lag[fitted.signal == outputs + j], default=0) for j in range(inputs)]
    own = list(zip(fitted.signal.tolist(), fitted.lag.tolist(), strict=True))
    terms = list(dict.fromkeys([*map(tuple, _terms(config, np.array(delays)).tolist()), *own]))
    matrix = np.full((outputs, len(terms)), 1e-12)  # only non-zero entries learn
    matrix[:, [terms.index(term) for term in own]] += fitted.matrix
    return np.array(terms), matrix


def _counts(config: LoopConfig) -> tuple[int, int]:
    return len(config.inputs), len(config.disturbances)


def _terms(config: LoopConfig, delays: Indices) -> IndexMatrix:
    """(signal, lag) for each entry of x: one of every signal, and for one output, older ones."""
    outputs = len(config.outputs)
    terms = list(enumerate([0] * outputs + list(delays) + [0] * len(config.disturbances)))
    if outputs == 1:
        terms += [(0, 1), (0, 2), *((1 + j, delay + 1) for j, delay in enumerate(delays))]
    return np.array(terms)


def _prior(config: LoopConfig, gain: Matrix, terms: int) -> Matrix:
    outputs, inputs = gain.shape
    matrix = np.zeros((outputs, terms))
    matrix[:, outputs : outputs + inputs] = gain
    settling = (config.settling_time or 0) / config.sample_time
    if settling >= SLOW_SETTLING_SAMPLES:
        matrix[:, :outputs] = np.exp(-4 / settling) * np.eye(outputs)
    return matrix


def _with_perceptron(config: LoopConfig, linear: Model, centre: Vector, spread: Vector) -> Model:
    hidden, rng = config.model.hidden, np.random.default_rng([config.seed, 2])
    weights = random_weights(len(centre), hidden, linear.outputs, rng)
    network = Perceptron(activation=np.zeros(hidden))
    projection = np.eye(len(centre), linear.signal.size) / spread[:, None]
    return with_network(linear, Kind.MLP, network, weights, projection, -centre / spread)


def _regressors(signals: Matrix, terms: IndexMatrix, outputs: int) -> tuple[Matrix, Matrix]:
    """x and the next y, at each row that has no NaN as far back as x reaches."""
    signal, lag = terms.T
    past = lag.max()
    rows = np.arange(past, len(signals) - 1)
    bad_so_far = np.concatenate([[0], np.cumsum(~np.isfinite(signals).all(axis=1))])
    rows = rows[bad_so_far[rows + 2] == bad_so_far[rows - past]]
    return signals[rows[:, None] - lag, signal], signals[rows + 1, :outputs]
