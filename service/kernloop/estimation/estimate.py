"""The estimator: from a dataset, and what was known before, to a model and how sure it is.

1. Each output's paths are fitted by themselves (`path_search`), and joined into a linear model.
2. The disturbances are fitted to the whole model (`likelihood`, `disturbances`).
3. A network is added where it earns its place (`networks`).
"""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from kernloop.config import ModelSettings
from kernloop.estimation.assembly import QUICK, assemble
from kernloop.estimation.dataset import Dataset
from kernloop.estimation.disturbances import with_jump_sizes, with_rhythm
from kernloop.estimation.likelihood import (
    Fit,
    first_noise,
    polish,
    run_filter,
    start_fit,
    with_jumps_found,
)
from kernloop.estimation.linearised import growth_of, step_responses
from kernloop.estimation.networks import with_network
from kernloop.estimation.path_fit import OutputProblem, PathFit, Paths, response_errors
from kernloop.estimation.path_search import PathSearch
from kernloop.estimation.paths import FIRST_PATH, FORM, GAIN, NOISE, SENSOR, SHARED
from kernloop.estimation.plausibility import is_plausible
from kernloop.estimation.state_space import Noise
from kernloop.models.model import Kind, Model, jacobians
from kernloop.names import KindName
from kernloop.runtime.state import Indices, Matrix, Vector

ENTRY_PRICE = 10.0  # in -2 log-likelihood; a weight of a network, held by its ridge, costs 1
NETWORK_PRICE = 0.05  # for each reading. A network is slower, and less sure beyond its data.
MOST_SEARCHED = 24  # paths in a routine refit. More find a change of structure sooner.
LATER = 64  # time scales, about the longest horizon. A step response must keep its sign that long.
RUNAWAY = 0.02  # e-folds in a time scale. Less may be an integrator.
REFUTED = 100.0  # in -2 log-likelihood
SLOWER = 0.3  # of the loop's own frequency: where a model must hold too
FEWEST_READINGS, FEWEST_SCALES = 50, 5  # for a network: in less, a transient passes for a bend


@dataclass(frozen=True)
class Linear:
    """Each output's paths, and tables (outputs, drivers) of what they say."""

    paths: list[Paths]
    plain: list[Paths]  # with few lags, all shared: more would only mimic a nonlinear plant's bend
    sensor: Vector
    gain: Matrix  # signed, at the loop's own pace
    error: Matrix  # its standard deviation, phase included
    steady_error: Matrix  # that of the steady gain, as a share of it
    responses: np.ndarray  # (frequencies, outputs, drivers) complex gains, at and below that pace,
    errors: np.ndarray  # and their standard deviations
    searches: list[tuple[PathSearch, PathFit]]

    @property
    def cost(self) -> float:
        return sum(fit.cost for _, fit in self.searches)

    def doubt(self, outputs: Indices, inputs: int) -> float:
        """The share by which a move that is worked out on this model may miss its aim."""
        gains, errors = (table[:, outputs, :inputs] for table in (self.responses, self.errors))
        errors = np.where(errors > 0, errors, 0.5 * errors.max(axis=2, keepdims=True))
        misses = errors @ np.abs(np.linalg.pinv(gains))
        if (np.linalg.matrix_rank(gains) < min(gains.shape[1:])).any():
            return np.inf
        return float(np.abs(np.linalg.eigvals(misses)).max())

    def evidence(self, output: int, inputs: int) -> float:
        """That the output's clearest input moves it, and in that direction."""
        search, fit = self.searches[output]
        clearness = np.abs(self.gain[output, :inputs]) / self.error[output, :inputs]
        if not clearness.any():
            return 0.0
        return search.evidence(fit, len(self.paths) + int(clearness.argmax()))


def fit_paths(
    data: Dataset,
    signs: Matrix,
    known: list[Paths],
    search: bool,
    may_own: bool,
    may_grow: bool,
    turn: int | None = None,
) -> Linear:
    """signs (outputs, drivers) holds the directions that are beyond doubt, and else 0.

    It starts from the paths that are known and, with `search`, from nothing as well. A large
    plant's refits take turns: each searches the structure of only a few outputs.
    """
    p, shape = data.outputs, signs.shape
    frequencies = np.array([1.0, SLOWER, 0.0]) / data.scale
    tables = np.zeros(shape), np.ones(shape), np.full(shape, np.nan)
    found = Linear(
        [], [], np.zeros(p), *tables, np.zeros((2, *shape), complex), np.zeros((2, *shape)), []
    )
    searched = max(MOST_SEARCHED // shape[1], 1)
    for i in range(p):
        omega = frequencies[0]
        last = known[i].at(omega) if known else None
        problem = OutputProblem(data, i, np.pad(signs[i], (p, 0)), last)
        searcher = PathSearch(problem, may_own, may_grow)
        has_turn = turn is None or (i + turn * searched) % p < searched
        starts = searcher.from_nothing() if (search and has_turn) or not known else []
        fits = [searcher.improve(min(starts, key=searcher.priced), 3)] if starts else []
        if starts and may_grow and not fits[0].shapes[SHARED, FORM]:
            fits.append(searcher.improve(min(starts[-2:], key=searcher.priced), 2))
        if last:
            fits.append(searcher.improve(last, int(has_turn)))
        fit = min(fits, key=searcher.priced)
        plain = min(starts[:2], key=searcher.priced) if starts else fit
        plain = plain if set(plain.drivers) >= set(fit.drivers) else fit
        for kept, each in (found.paths, fit), (found.plain, plain):
            kept.append(Paths(shapes=each.shapes, theta=each.theta, omega=omega))
        found.searches.append((searcher, fit))
        found.sensor[i] = data.sensor_floor[i] + np.exp(fit.theta[NOISE, SENSOR])
        if fit.drivers and fit.cost < np.inf:
            gains, errors = response_errors(fit, omega, frequencies)
            columns = np.array(fit.drivers) - p
            found.gain[i, columns] = np.abs(gains[:, 0]) * np.sign(fit.theta[FIRST_PATH:, GAIN])
            found.error[i, columns] = errors[:, 0]
            found.steady_error[i, columns] = errors[:, 2] / np.abs(gains[:, 2])
            found.responses[:, i, columns], found.errors[:, i, columns] = gains.T[:2], errors.T[:2]
    return found


def fit_whole(
    linear: Linear,
    data: Dataset,
    kind: KindName,
    settings: ModelSettings,
    rng: np.random.Generator,
    known: Fit | None,
    knows_less: bool = False,
) -> Fit:
    """The likeliest of the linear model, new networks on it, and the known network refitted.

    If these rows say less than the known model knew, that model stays unless they refute it.
    """

    def with_noise(model: Model, noise: Noise | None, jumps: Matrix | None = None) -> Fit:
        fit = start_fit(model, noise or first_noise(model, linear.sensor, data.scale), data)
        fit = with_jumps_found(fit, data) if jumps is None else replace(fit, jumps=jumps)
        return polish(fit, data, 3, hold_model=True)

    best = with_noise(assemble(linear.paths, data), known.noise if known else None)
    fits = [best := with_rhythm(best, data)]
    if known and knows_less:
        kept = replace(
            with_noise(known.model, best.noise), anchor=known.anchor, spread=known.spread
        )
        if kept.plant_cost < best.plant_cost + REFUTED:
            return replace(kept, noise=with_jump_sizes(kept, data))
    if not best.model.inner.size and best.cost < np.inf:  # now with the gains free to change
        freed = polish(best, data, 3)
        fits += [freed] * (freed.plant_cost < best.plant_cost - ENTRY_PRICE)
    if (
        kind != "linear"
        and (data.weights @ data.seen).min() >= FEWEST_READINGS
        and len(data.weights) >= FEWEST_SCALES * data.scale
        and best.cost < np.inf
    ):
        bases = [best]
        is_plain = all(a.theta is b.theta for a, b in zip(linear.plain, linear.paths, strict=True))
        if not is_plain or data.outputs > 1 or data.scale < QUICK:
            bases.append(with_noise(assemble(linear.plain, data, True), best.noise, best.jumps))
        if known and known.model.kind == Kind[kind.upper()]:
            again = start_fit(known.model, best.noise, data)
            again = replace(again, anchor=known.anchor, spread=known.spread)
            resumed = polish(with_jumps_found(again, data), data, 4)
            x = run_filter(resumed, data).x[data.restarts == 0]
            fits += [resumed] * is_plausible(resumed.model, x)
            bases = [resumed, *bases[1:]] if _priced(resumed, data) < _priced(best, data) else bases
        starts = [[base, _with_usual_motion_noise(base, data)] for base in bases]
        if linear.gain.size > MOST_SEARCHED:  # one, by turns
            starts = [[starts[rng.integers(len(starts))][rng.integers(2)]]]
        for tries in starts:
            grown = (with_network(start, data, kind, settings, rng) for start in tries)
            fits += islice(filter(None, grown), 1)
    fits.sort(key=lambda each: _priced(each, data))
    fit = next(fit for fit in fits if fit is best or _agrees(fit, best, linear, data))
    return replace(fit, noise=with_jump_sizes(fit, data))


def _agrees(fit: Fit, paths: Fit, linear: Linear, data: Dataset) -> bool:
    """Whether its inputs act the way that the paths say, and it is as stable as they are."""
    m, ticks = data.inputs, int(LATER * data.scale) + int(paths.model.lag.max())
    clearness = (np.abs(linear.gain) / linear.error)[:, :m]
    ways, steps, growths = [], [], []
    for each in fit, paths:
        d_x = each.model.matrix
        if each.anchor.size:
            d_x = jacobians(each.model, run_filter(each, data).x[data.restarts == 0]).mean(axis=0)
        is_clearest = each.model.signal == data.outputs + clearness.argmax(axis=1)[:, None]
        ways.append((d_x * is_clearest).sum(axis=1))
        steps.append(step_responses(each.space, d_x, ticks)[[ticks // 4, ticks], :, :m])
        growths.append(growth_of(each.space, d_x, RUNAWAY / data.scale) > 0)
    # With several outputs, a network can also turn a path round by way of another output.
    is_strong = np.abs(steps[1]) > 0.3 * np.abs(steps[1]).max(axis=2, keepdims=True)
    is_turned = data.outputs > 1 and (steps[0] * steps[1] < 0)[is_strong].any()
    return bool((ways[0] * ways[1] >= 0).all() and not is_turned and growths[0] == growths[1])


def _with_usual_motion_noise(fit: Fit, data: Dataset) -> Fit:
    """A linear fit takes a bend for motion noise, which would then hide the bend from a network."""
    usual = first_noise(fit.model, fit.noise.sensor, data.scale).motion_noise
    return replace(
        fit, noise=fit.noise.replace(motion_noise=np.minimum(fit.noise.motion_noise, usual))
    )


def _priced(fit: Fit, data: Dataset) -> float:
    network = NETWORK_PRICE * (data.weights @ data.seen).sum() if fit.anchor.size else 0.0
    return fit.plant_cost + ENTRY_PRICE * fit.model.row.size + fit.anchor.size + network
