"""The estimator's model of a record, as `warm_start` also finds it. It is the one to beat."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernloop.config import ModelSettings
from kernloop.estimation.dataset import Dataset
from kernloop.estimation.paths import DELAY, DRIVER, FIRST_PATH, ORDER, SHARED
from kernloop.estimation.recorded import LONGEST_DELAY, dataset_of, fit_log
from kernloop.identification.first_state import with_inner_states
from kernloop.identification.held_out import Fold, errors_by_output, whitened_error
from kernloop.identification.orders import Structure
from kernloop.identification.record import Record
from kernloop.identification.simulation_error import (
    Limits,
    Window,
    depth_of,
    regressors,
    state_from,
)
from kernloop.models.inner import reading_inner_states
from kernloop.models.kinds import GROW
from kernloop.models.model import Model
from kernloop.names import KindName
from kernloop.runtime.state import Vector

FIT_READINGS = 20_000  # from a longer record, windows that hold this many are fitted
MOST_WORK = 4_000_000  # readings times inputs squared: about a minute of the estimator
FEWEST_ROWS = 1000  # that it is given, however many the signals


class Estimated:
    def __init__(self, record: Record, limits: Limits) -> None:
        self.record, self.limits, self.outputs = record, limits, record.y.shape[1]
        readings = min(FIT_READINGS, MOST_WORK // record.u.shape[1] ** 2)
        self.windows = record.windows(max(readings // self.outputs, FEWEST_ROWS), 0, limits)
        signs = np.zeros((self.outputs, record.u.shape[1]))
        self.estimate = fit_log(self._dataset(self.windows), signs)
        self.model = self.estimate.model()

    def structures(self) -> list[Structure]:
        """Each output's poles and dead times. An input with no path gets no dead time."""
        found = []
        for paths in self.estimate.linear.paths:
            delays = np.zeros(self.record.u.shape[1], int)
            delays[paths.shapes[FIRST_PATH:, DRIVER] - self.outputs] = paths.theta[
                FIRST_PATH:, DELAY
            ]
            order = int(paths.shapes[SHARED:, ORDER].max())
            found.append(Structure(order, order + 1, tuple(delays.tolist())))
        return found

    def held_out_rmse(self, folds: Sequence[Fold]) -> Vector:
        """Of the free run, weighted. Each fold fits the same structure afresh."""
        errors = []
        for fold in folds:
            model = self.estimate.refitted(self._dataset(fold.training))
            training, held_out = ([with_inner_states(model, w) for w in part] for part in fold)
            fit = state_from(reading_inner_states(model), *training)
            errors.append(errors_by_output([fit], [Fold(training, held_out)]))
        return np.sqrt(np.mean(np.square(errors), axis=0))

    def whitened_error(self, windows: Sequence[Window]) -> float:
        windows = [with_inner_states(self.model, window) for window in windows]
        return whitened_error(reading_inner_states(self.model), windows)

    def as_kind(self, model: Model, kind: KindName) -> Iterator[Model]:
        """A network that was asked for starts at zero, for a loop to train."""
        if kind == "linear":
            yield model
            return
        flat = reading_inner_states(model)
        windows = [with_inner_states(model, window) for window in self.windows]
        x = np.vstack([regressors(flat, window, window.measured) for window in windows])
        y = np.vstack([window.measured[depth_of(flat) :] for window in windows])
        yield from GROW[kind](model, x, y, ModelSettings(kind=kind), np.random.default_rng(0))

    def _dataset(self, windows: Sequence[Window]) -> Dataset:
        """The windows' readings, but for saturated ones, and the inputs that they may answer."""
        y = np.full(self.record.y.shape, np.nan)
        is_fitted, is_kept = np.zeros((2, len(y)), bool)
        for window in windows:
            (low, high), stop = window.limits.bounds.T, window.row + len(window.measured)
            counts = (window.weight > 0) & (low < window.measured) & (window.measured < high)
            y[window.row : stop] = np.where(counts, window.measured, np.nan)
            is_fitted[window.row : stop] = is_kept[max(window.row - LONGEST_DELAY, 0) : stop] = True
        signals = np.hstack([y, self.record.u])
        signals[1:][is_kept[1:] & ~is_kept[:-1]] = np.nan  # a splice is a gap
        data = dataset_of(signals[is_kept], self.outputs, self.record.u.shape[1])
        return replace(data, weights=data.weights * is_fitted[is_kept])
