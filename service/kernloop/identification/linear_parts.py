"""The linear models worth adding a network to: one search for each output, then joined."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernloop.identification.delays import Structure, likely_delays
from kernloop.identification.held_out import Fold, Scored, make_folds, score
from kernloop.identification.orders import WORTHWHILE, OrderSearch
from kernloop.identification.record import Record
from kernloop.identification.simulation_error import Window, at_rest, minimise
from kernloop.models.model import Model, linear_model
from kernloop.state import Matrix, Vector

FIT_READINGS = 20_000  # from a longer record, windows that hold this many are fitted
LEAD_SHARE = 0.7  # under feedback u(k) echoes y(k)'s noise, so reading it must pay off clearly
LEAST_ERROR = 0.02  # an output that is easier than this gets no extra weight


class LinearParts(NamedTuple):
    lead: bool
    lead_in: int
    windows: list[Window]
    folds: list[Fold]
    weight: Vector  # of each output, so that a noisy one does not drown the rest
    candidates: list[Scored]  # the best first


def find_linear_parts(
    record: Record, limits: Matrix, allowance: float, advance: Callable[[float], None]
) -> LinearParts:
    outputs = record.y.shape[1]
    rows = FIT_READINGS // outputs

    def folds_of(windows: Sequence[Window]) -> list[Fold]:
        return make_folds(
            windows, int(np.clip(rows // sum(len(w.measured) for w in windows), 1, 4))
        )

    def search(record: Record, lead_in: int, i: int) -> OrderSearch:
        windows = [_one_output(window, i) for window in record.windows(rows, lead_in, limits)]
        return OrderSearch(folds_of(windows), allowance / outputs)

    def first_delays(i: int) -> tuple[int, ...]:
        guesses = likely_delays([_one_output(w, i) for w in record.windows(rows, 0, limits)])
        return search(record, max(map(max, guesses)), i).likeliest(guesses)

    delays = [first_delays(i) for i in range(outputs)]
    lead_in = max(map(max, delays))
    searches, structures = [], []
    for i in range(outputs):
        searches.append(search(record, lead_in, i))
        structures.append(searches[i].best(delays[i]))
        advance((i + 1) / outputs)

    lead = False
    if any(0 in structure.delays for structure in structures):
        led = [search(record.led(), lead_in, i) for i in range(outputs)]
        wider = [structure._replace(taps=structure.taps + 1) for structure in structures]
        ratios = [led[i].error(wider[i]) / searches[i].error(structures[i]) for i in range(outputs)]
        if lead := bool(np.mean(ratios) < LEAD_SHARE):
            record, searches = record.led(), led
            structures = [led[i].best(delays[i]) for i in range(outputs)]

    errors = [s.error(structure) for s, structure in zip(searches, structures, strict=True)]
    weight = 1 / np.clip(errors, LEAST_ERROR, 1)
    windows = [w._replace(weight=w.weight * weight) for w in record.windows(rows, lead_in, limits)]
    folds = folds_of(windows)
    models = []
    for choice in _alternatives(searches, structures):
        parts = [s.scored(structure).model for s, structure in zip(searches, choice, strict=True)]
        models.append(_joined(parts, coupled=False))
        if outputs > 1 and max(part.lag[part.signal == 0].size for part in parts) * outputs <= 12:
            models.append(_joined(parts, coupled=True))
    return LinearParts(lead, lead_in, windows, folds, weight, _ranked(models, folds))


def _one_output(window: Window, i: int) -> Window:
    keep = {name: getattr(window, name)[:, [i]].copy() for name in ("measured", "weight")}
    return window._replace(**keep, limits=window.limits[[i]])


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


def _ranked(models: list[Model], folds: list[Fold]) -> list[Scored]:
    def assess(model: Model) -> Scored:
        first = minimise(at_rest(model, folds[0].training), folds[0].training, 8)
        return score(folds, lambda n, windows: minimise(first, windows, 4) if n else first)

    first, *others = map(assess, models)
    return sorted([first, *others], key=lambda s: s.error * (WORTHWHILE if s is first else 1))
