"""The linear models worth adding a network to: a few orders for each output, joined."""

import numpy as np

from kernloop.identification.budget import Budget
from kernloop.identification.estimated import FIT_READINGS, Estimated
from kernloop.identification.held_out import (
    FOLDS,
    Scored,
    growth_handicap,
    handicapped,
    make_folds,
    score,
)
from kernloop.identification.orders import OrderSearch, Structure
from kernloop.identification.simulation_error import Window, at_rest
from kernloop.models.model import Model, linear_model

LEAST_ERROR = 0.02  # an output that is easier than this gets no extra weight
MOST_COUPLED_STATES = 12
COARSE_BLOCKS = 8
FINE_BLOCKS = 32  # for networks on a short record, where a long block can hide its only large move


class LinearParts:
    """The candidates, best first, and the windows and folds on which every model is scored."""

    def __init__(self, first: Estimated, budget: Budget) -> None:
        self.record, self.limits, outputs = first.record, first.limits, first.outputs
        self.rows = FIT_READINGS // outputs
        self.weight = np.ones(outputs)  # so that a noisy output does not drown the rest
        self.lead_in = 0
        rows_used = sum(len(window.measured) for window in self.cut(self.rows))
        self.fold_count = int(np.clip(self.rows // rows_used, 1, FOLDS))

        guesses = first.structures()
        self.lead_in = max(self._lead_in(i, guess, budget) for i, guess in enumerate(guesses))
        if np.isfinite(self.limits.bounds).any():
            self._choose_overflow(guesses, budget)
        searches, best = [], []
        for i, guess in enumerate(guesses):
            searches.append(self._search(i, self.lead_in, budget.part(0.7 / (outputs - i))))
            guesses[i] = searches[i].drop_delays(guess)
            best.append(searches[i].best(guesses[i]))
        errors = [searches[i].scored(best[i]).error for i in range(outputs)]
        self.weight = 1 / np.clip(errors, LEAST_ERROR, 1)
        self.independent = float(np.mean([search.independent for search in searches]))
        self.windows = self.cut(self.rows)
        blocks = FINE_BLOCKS if self.fold_count > 1 else COARSE_BLOCKS
        self.folds = make_folds(self.windows, self.fold_count, blocks)

        self.candidates: list[Scored] = []
        for choice in _alternatives(guesses, best):
            if len(self.candidates) >= 2 and budget.left < 0:
                break
            parts = [searches[i].scored(choice[i]).model for i in range(outputs)]
            can_couple = outputs > 1 and sum(part.order for part in choice) <= MOST_COUPLED_STATES
            models = [joined(parts, coupled) for coupled in (False, True)[: 1 + can_couple]]
            scores = [self._assess(model, budget) for model in models]
            self.candidates.append(min(scores, key=self._linear_error))
        best_one = min(self.candidates, key=self._linear_error)
        self.candidates.sort(key=lambda candidate: candidate is not best_one)

    def cut(self, rows: int) -> list[Window]:
        windows = self.record.windows(rows, self.lead_in, self.limits)
        return [window._replace(weight=window.weight * self.weight) for window in windows]

    def handicapped(self, scored: Scored) -> float:
        return handicapped(scored, self.independent)

    def _linear_error(self, scored: Scored) -> float:
        rows = max(len(window.measured) for window in self.windows)
        return self.handicapped(scored) * growth_handicap(scored.model, rows)

    def _windows(self, i: int, lead_in: int) -> list[Window]:
        return [_one_output(w, i) for w in self.record.windows(self.rows, lead_in, self.limits)]

    def _search(self, i: int, lead_in: int, budget: Budget) -> OrderSearch:
        folds = make_folds(self._windows(i, lead_in), self.fold_count, COARSE_BLOCKS)
        return OrderSearch(folds, budget)

    def _lead_in(self, i: int, guess: Structure, budget: Budget) -> int:
        """A record that starts at rest needs none, and its first rows are often its best."""
        delay = max(guess.delays)
        whole, cut = (self._search(i, rows, budget).scored(guess).error for rows in (0, delay))
        return delay if whole > 1.2 * cut else 0

    def _choose_overflow(self, guesses: list[Structure], budget: Budget) -> None:
        """In doubt the plant overflows: then no run can wander off where nothing is measured."""
        errors = []
        for overflow in (False, True):
            self.limits = self.limits._replace(overflow=overflow)
            searches = [self._search(i, self.lead_in, budget) for i in range(len(guesses))]
            errors.append(sum(s.scored(g).error for s, g in zip(searches, guesses, strict=True)))
        self.limits = self.limits._replace(overflow=errors[0] > 0.9 * errors[1])

    def _assess(self, model: Model, budget: Budget) -> Scored:
        training = self.folds[0].training
        first = budget.minimise(at_rest(model, training), training, 10)
        return score(
            self.folds, lambda n, windows: budget.minimise(first, windows, 5) if n else first
        )


def _one_output(window: Window, i: int) -> Window:
    keep = {name: getattr(window, name)[:, [i]].copy() for name in ("measured", "weight")}
    return window._replace(**keep, limits=window.limits._replace(bounds=window.limits.bounds[[i]]))


def _alternatives(guesses: list[Structure], best: list[Structure]) -> list[tuple[Structure, ...]]:
    """What suits a linear model need not suit a nonlinear one, so other orders stay in the race.

    So do no dead times at all, since a bend can pass for one.
    """
    undelayed = (0,) * len(best[0].delays)
    choices = [tuple(best), *((Structure(n, n, undelayed),) * len(best) for n in (2, 1))]
    for order in (2, 1, 3, min(max(structure.order for structure in best) + 1, 6)):
        choices.append(tuple(Structure(order, max(order, 2), guess.delays) for guess in guesses))
    return list(dict.fromkeys(choices))


def joined(parts: list[Model], coupled: bool) -> Model:
    """One model from a model of each output. If coupled, every output may read the others too."""
    outputs = len(parts)
    own = [
        [
            (i if signal == 0 else signal + outputs - 1, lag)
            for signal, lag in zip(part.signal, part.lag, strict=True)
        ]
        for i, part in enumerate(parts)
    ]
    terms = sorted({term for listed in own for term in listed})
    matrix = np.zeros((outputs, len(terms)))
    if coupled:
        matrix[:, [signal < outputs for signal, _ in terms]] = 1e-12  # only non-zero entries learn
    for i, part in enumerate(parts):
        matrix[i, [terms.index(term) for term in own[i]]] = part.theta[:-1] + 1e-300
    return linear_model(
        terms, matrix, np.array([part.theta[-1] for part in parts]), parts[0].inputs
    )
