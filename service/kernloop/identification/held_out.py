"""Scoring by free-run error on held-out data.

The run crosses the whole record, but the fit never sees the readings of some blocks. A short record
is fitted several times, with other blocks held out, so that the score rests on all of it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernloop.identification.simulation_error import Fit, Window, run
from kernloop.models.model import Model
from kernloop.state import Vector

FOLDS = 4
BLOCKS = 32
SETTLING_ROWS = 50  # never held out: they set a window's state


class Fold(NamedTuple):
    training: list[Window]
    held_out: list[Window]


class Scored(NamedTuple):
    error: float  # RMS, weighted
    fits: list[Fit]  # one for each fold

    @property
    def model(self) -> Model:
        return self.fits[0].model


def make_folds(windows: Sequence[Window], count: int) -> list[Fold]:
    """Each fold holds out every fourth block."""
    candidates = [window.weight.max(axis=1) > 0 for window in windows]
    for rows in candidates:
        rows[: min(SETTLING_ROWS, len(rows) // 8)] = False
    joined = np.concatenate(candidates)
    block = (np.cumsum(joined) - 1) * BLOCKS // max(joined.sum(), 1)
    ends = np.cumsum([len(rows) for rows in candidates])[:-1]
    folds = []
    for fold in (2, 0, 3, 1)[:count]:
        masks = np.split((joined & (block % FOLDS == fold))[:, None], ends)
        pairs = list(zip(windows, masks, strict=True))
        training = [window._replace(weight=window.weight * ~mask) for window, mask in pairs]
        held_out = [window._replace(weight=window.weight * mask) for window, mask in pairs]
        folds.append(Fold(training, held_out))
    return folds


def score(folds: Sequence[Fold], train: Callable[[int, list[Window]], Fit]) -> Scored:
    """train takes a fold's number and its training windows."""
    fits = [train(number, fold.training) for number, fold in enumerate(folds)]
    return Scored(float(np.sqrt(np.mean(errors_by_output(fits, folds) ** 2))), fits)


def errors_by_output(fits: Sequence[Fit], folds: Sequence[Fold]) -> Vector:
    """The weighted RMS error on the held-out readings. Infinite after a divergence."""
    squares, readings = np.zeros((2, fits[0].model.outputs))
    for fit, fold in zip(fits, folds, strict=True):
        for window, state in zip(fold.held_out, fit.states, strict=True):
            y = np.clip(run(fit.model, window, state), *window.limits.T)
            squares += ((window.weight * (y - window.measured)) ** 2).sum(axis=0)
            readings += np.count_nonzero(window.weight, axis=0)
    return np.sqrt(np.where(np.isnan(squares), np.inf, squares) / np.maximum(readings, 1))


def effort(model: Model, rows: int) -> float:
    """Roughly the seconds of one iteration. Counted rather than timed, so that a fit repeats."""
    columns = model.theta.size + 10
    per_row = 100 + 4 * model.projection.size + model.outputs * columns * (8 + 0.05 * columns)
    return 1e-9 * rows * per_row + 2e-4
