"""The linear models worth adding a network to: one search for each output, then joined."""

import numpy as np

from kernloop.identification.budget import Budget
from kernloop.identification.delays import Structure, likely_delays
from kernloop.identification.held_out import Scored, handicapped, make_folds, score
from kernloop.identification.orders import OrderSearch
from kernloop.identification.record import Record
from kernloop.identification.simulation_error import Limits, Window, at_rest
from kernloop.models.model import Model, linear_model

FIT_READINGS = 20_000  # from a longer record, windows that hold this many are fitted
LEAST_ERROR = 0.02  # an output that is easier than this gets no extra weight
MOST_COUPLED_STATES = 12
LINEAR_BLOCKS = 8
FINE_BLOCKS = 32


class LinearParts:
    """The candidates, best first, and the windows and folds on which every model is scored."""

    def __init__(self, record: Record, limits: Limits, budget: Budget) -> None:
        self.record, self.limits = record, limits
        outputs = record.y.shape[1]
        rows = FIT_READINGS // outputs
        self.weight = np.ones(
            outputs
        )  # of each output, so that a noisy one does not drown the rest
        self.lead_in = 0
        uncut = self.cut(rows)
        count = int(np.clip(rows // sum(len(window.measured) for window in uncut), 1, 4))

        def search(i: int, lead_in: int, share: float) -> OrderSearch:
            windows = [
                _one_output(window, i) for window in record.windows(rows, lead_in, self.limits)
            ]
            return OrderSearch(make_folds(windows, count, LINEAR_BLOCKS), budget.part(share))

        delays = []
        for i in range(outputs):
            guesses = likely_delays([_one_output(window, i) for window in uncut])
            delays.append(search(i, max(map(max, guesses)), 0.4 / outputs).likeliest(guesses))
            guess = Structure(2, 3, delays[i])
            # A record that starts at rest needs no lead-in, and its first rows are often its best.
            whole, cut = (search(i, n, 0).scored(guess).error for n in (0, max(delays[i])))
            self.lead_in = max(self.lead_in, max(delays[i]) if whole > 1.2 * cut else 0)
        if np.isfinite(limits.bounds).any():
            misfits = []
            for overflow in (False, True):
                self.limits = limits._replace(overflow=overflow)
                misfits.append(
                    sum(
                        search(i, self.lead_in, 0).scored(Structure(2, 3, delays[i])).error
                        for i in range(outputs)
                    )
                )
            # In doubt the plant overflows: then no run can wander off where nothing is measured.
            self.limits = limits._replace(overflow=misfits[0] > 0.9 * misfits[1])
        searches, best = [], []
        for i in range(outputs):
            searches.append(search(i, self.lead_in, 0.7 / (outputs - i)))
            best.append(searches[i].best(delays[i]))
        errors = [searches[i].scored(best[i]).error for i in range(outputs)]
        self.weight = 1 / np.clip(errors, LEAST_ERROR, 1)
        self.independent = float(np.mean([search.independent for search in searches]))
        self.windows = self.cut(rows)
        self.folds = make_folds(self.windows, count, FINE_BLOCKS if count > 1 else LINEAR_BLOCKS)

        self.candidates: list[Scored] = []
        for choice in _alternatives(searches, best):
            if len(self.candidates) >= 2 and budget.left < 0:
                break
            parts = [searches[i].scored(choice[i]).model for i in range(outputs)]
            can_couple = outputs > 1 and sum(part.order for part in choice) <= MOST_COUPLED_STATES
            joined = [_joined(parts, coupled) for coupled in (False, True)[: 1 + can_couple]]
            scores = [self._assess(model, budget) for model in joined]
            self.candidates.append(min(scores, key=self.handicapped))

    def cut(self, rows: int) -> list[Window]:
        windows = self.record.windows(rows, self.lead_in, self.limits)
        return [window._replace(weight=window.weight * self.weight) for window in windows]

    def handicapped(self, scored: Scored) -> float:
        return handicapped(scored, self.independent)

    def _assess(self, model: Model, budget: Budget) -> Scored:
        training = self.folds[0].training
        first = budget.minimise(at_rest(model, training), training, 10)
        return score(
            self.folds, lambda n, windows: budget.minimise(first, windows, 5) if n else first
        )


def _one_output(window: Window, i: int) -> Window:
    keep = {name: getattr(window, name)[:, [i]].copy() for name in ("measured", "weight")}
    return window._replace(**keep, limits=window.limits._replace(bounds=window.limits.bounds[[i]]))


def _alternatives(
    searches: list[OrderSearch], best: list[Structure]
) -> list[tuple[Structure, ...]]:
    """What suits a linear model need not suit a nonlinear one, so other orders stay in the race."""
    undelayed = (0,) * len(best[0].delays)
    choices = [tuple(best), *((Structure(n, n, undelayed),) * len(best) for n in (2, 1))]
    for order in (2, 1, 3, min(max(structure.order for structure in best) + 1, 6)):
        pairs = zip(searches, best, strict=True)
        choices.append(tuple(search.plain(order, structure) for search, structure in pairs))
    return list(dict.fromkeys(choices))


def _joined(parts: list[Model], coupled: bool) -> Model:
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
