"""Adding a network to a linear fit, where it predicts rows that it was not fitted to."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernloop.config import ModelSettings
from kernloop.estimation.dataset import Dataset
from kernloop.estimation.innovations import Pass
from kernloop.estimation.likelihood import Fit, gram_of, polish, regression, run_filter, solve_step
from kernloop.estimation.plausibility import is_plausible
from kernloop.estimation.state_space import input_reach, make_state_space
from kernloop.models.kinds import GROW
from kernloop.models.model import Kind, Model
from kernloop.models.rational_fit import knocked_out
from kernloop.names import KindName
from kernloop.runtime.state import Matrix

FOLDS = 6
SPREADS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # ridges tried, in units of the inputs' effect
NETWORK_MARGIN = 0.07  # the share of the held-out error that a network must remove
CHANCE = 16.0  # and the rows' worth of it that the best of many may remove by luck
LOOSENESS_MARGIN = 0.005  # and that each looser ridge must
# To save time on a large model, the ridge is loosened only until it adds this share to that error.
OVERFITTED, MANY_WEIGHTS = 0.01, 150
ROUNDS = 7
MOST_WEIGHTS = 400  # more would take seconds, and a record of this length could not fix them


def with_network(
    fit: Fit, data: Dataset, kind: KindName, settings: ModelSettings, rng: np.random.Generator
) -> Fit | None:
    """A new network on the fit's linear part, if one earns its place.

    Through the filter of the fit's own pass, fitting any model near it is a linear regression.
    """
    old, run = fit.model, run_filter(fit, data)
    linear = old.replace(kind=Kind.LINEAR, theta=old.theta[: old.first_weight].copy())
    least = next(_cross_validated(replace(fit, anchor=np.zeros(0)), linear, run, data, (1.0,)))[0]
    learned = (data.restarts == 0) & (data.weights > 0)
    x, y = run.x[learned], data.signals[data.first :, : old.outputs][learned]
    margin = NETWORK_MARGIN + CHANCE / (data.weights.sum() * old.outputs)
    networks = [
        grown.replace(gain=input_reach(linear))
        for grown in GROW[kind](linear, x, y, settings, rng)
        if grown.theta.size - grown.first_weight <= MOST_WEIGHTS
    ]
    if kind == "rational":  # few terms, unless it takes them all to stay plausible beyond the data
        shown = np.sqrt(data.weights[learned])[:, None, None]
        fewer = [knocked_out(grown, regression(run, grown)[learned] * shown) for grown in networks]
        if best := _best_of(fewer, fit, run, data, x, (1 - margin) * least):
            return best
    return _best_of(networks, fit, run, data, x, (1 - margin) * least)


def _best_of(
    networks: list[Model], fit: Fit, run: Pass, data: Dataset, x: Matrix, to_beat: float
) -> Fit | None:
    """The plausible one with the least held-out error, polished."""
    candidates: list[tuple[float, Fit, Matrix]] = []
    for grown in networks:
        start = replace(fit, anchor=grown.theta[grown.first_weight :].copy())
        candidates += _cross_validated(start, grown, run, data, SPREADS)
    for error, candidate, gram in sorted(candidates, key=lambda scored: scored[0]):
        if not error < to_beat:
            break
        if is_plausible(model := candidate.stepped(solve_step(gram, candidate)).model, x):
            start = replace(candidate, space=make_state_space(model, fit.noise))
            polished = polish(start, data, ROUNDS)
            return polished if is_plausible(polished.model, x) else None
    return None


def _cross_validated(
    fit: Fit, model: Model, run: Pass, data: Dataset, spreads: tuple[float, ...]
) -> Iterator[tuple[float, Fit, Matrix]]:
    """Under each ridge: the error on blocks left out in turn, and the Gram matrix of them all."""
    fit = replace(fit, space=fit.space.replace(model=model))
    columns, place = regression(run, model), np.cumsum(data.weights > 0)
    fold = place // max(min(int(4 * data.scale), place[-1] // FOLDS), 1) % FOLDS
    folds = [(fold == f) & (data.weights > 0) for f in range(FOLDS)]
    grams = np.array([gram_of(columns[rows], data.weights[rows]) for rows in folds])
    total = grams.sum(axis=0)
    others, least = total - grams, np.inf
    for looseness, spread in enumerate(spreads):
        ridged = replace(fit, spread=spread)
        ends = np.c_[-solve_step(others, ridged), np.ones(FOLDS)]
        error = (ends[:, None] @ grams @ ends[..., None]).sum()
        least = min(least, error)
        if error > (1 + OVERFITTED) * least and len(total) > MANY_WEIGHTS:
            return
        yield error * (1 + LOOSENESS_MARGIN * looseness), ridged, total
