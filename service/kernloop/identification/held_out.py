"""Scoring by free-run error on held-out data.

The run crosses the whole record, but the fit never sees the readings of some blocks. A short record
is fitted several times, with other blocks held out, so that the score rests on all of it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernloop.estimation.experiment import independent_errors, unforeseen
from kernloop.identification.report import STATE_ROWS
from kernloop.identification.simulation_error import (
    Fit,
    Window,
    depth_of,
    run,
    squared_error,
    state_from,
)
from kernloop.models.model import Kind, Model
from kernloop.runtime.state import Vector

FOLDS = 4
NETWORK_PARAMETERS = 8  # about what a ridge leaves free in a network of one input
LEAST_HANDICAP = 0.005
NEGLIGIBLE = 1e-6  # of the output's standard deviation: smaller errors count as equal
LEAST_GROWTH = 0.5  # e-folds over a record: less is an integrator that noise has tipped
WHITENING_ORDER = 20  # enough past errors to follow a drift through the sensor's noise


class Fold(NamedTuple):
    training: list[Window]
    held_out: list[Window]


class Scored(NamedTuple):
    error: float  # RMS, weighted
    fits: list[Fit]  # one for each fold
    restarted: float = 0.0  # the error of runs whose state is set by a few readings only

    @property
    def worse(self) -> float:
        return max(self.error, self.restarted)

    @property
    def model(self) -> Model:
        return self.fits[0].model


def make_folds(windows: Sequence[Window], count: int, blocks: int) -> list[Fold]:
    """Each fold holds out every fourth block."""
    candidates = [window.weight.max(axis=1) > 0 for window in windows]
    for rows in candidates:
        rows[: min(STATE_ROWS, len(rows) // 8)] = False
    joined = np.concatenate(candidates)
    block = (np.cumsum(joined) - 1) * blocks // max(joined.sum(), 1)
    ends = np.cumsum([len(rows) for rows in candidates])[:-1]
    folds = []
    for fold in (3, 1, 2, 0)[:count]:
        masks = np.split((joined & (block % FOLDS == fold))[:, None], ends)
        pairs = list(zip(windows, masks, strict=True))
        training = [window._replace(weight=window.weight * ~mask) for window, mask in pairs]
        held_out = [window._replace(weight=window.weight * mask) for window, mask in pairs]
        folds.append(Fold(training, held_out))
    return folds


def score(folds: Sequence[Fold], train: Callable[[int, list[Window]], Fit]) -> Scored:
    """train takes a fold's number and its training windows."""
    fits = [train(number, fold.training) for number, fold in enumerate(folds)]
    error = float(np.sqrt(np.mean(errors_by_output(fits, folds) ** 2)))
    return Scored(error, fits, restarted_error(fits[0].model, folds[0].training[0]))


def restarted_error(model: Model, window: Window) -> float:
    """Shows up a model that fits only from a state which no short look at the plant could find."""
    squares, readings = 0.0, 0
    read = np.flatnonzero(window.weight.max(axis=1))
    for start in read[[0, len(read) // 2]] if len(read) > 4 * STATE_ROWS else []:
        rest = window.after(start)
        first = rest.first(STATE_ROWS)._replace(weight=np.ones((STATE_ROWS, model.outputs)))
        squares += squared_error(state_from(model, first), [rest])
        readings += int(np.count_nonzero(rest.weight))
    return float(np.sqrt(squares / max(readings, 1)))


def errors_by_output(fits: Sequence[Fit], folds: Sequence[Fold]) -> Vector:
    """The weighted RMS error on the held-out readings. Infinite after a divergence."""
    squares, readings = np.zeros((2, fits[0].model.outputs))
    for fit, fold in zip(fits, folds, strict=True):
        for window, state in zip(fold.held_out, fit.states, strict=True):
            y = np.clip(run(fit.model, window, state), *window.limits.bounds.T)
            squares += ((window.weight * (y - window.measured)) ** 2).sum(axis=0)
            readings += np.count_nonzero(window.weight, axis=0)
    return np.sqrt(np.where(np.isnan(squares), np.inf, squares) / np.maximum(readings, 1))


def independent_readings(fit: Fit, windows: Sequence[Window]) -> float:
    """How many independent errors one output's run is worth: slow errors count as few."""
    pairs = zip(windows, fit.states, strict=True)
    errors = np.concatenate([(run(fit.model, w, state) - w.measured)[:, 0] for w, state in pairs])
    return independent_errors(np.nan_to_num(errors))


def whitened_error(model: Model, windows: Sequence[Window]) -> float:
    """The part of the free run's error that its own past does not foretell.

    Under feedback the input echoes the upsets, so a wrong model can run closer than the true one.
    It cannot foresee the next reading any better.
    """
    pairs = zip(windows, state_from(model, *windows).states, strict=True)
    errors = np.vstack([w.weight * (run(model, w, state) - w.measured) for w, state in pairs])
    if not np.isfinite(errors).all():
        return np.inf
    sizes = [np.std(unforeseen(each, WHITENING_ORDER)) for each in errors.T]
    return float(np.exp(np.mean(np.log(np.add(sizes, NEGLIGIBLE)))))


def handicapped(scored: Scored, independent: float, strictness: float = 1.0) -> float:
    """The error, raised for each parameter as by Akaike's criterion.

    Held-out blocks share slow disturbances with their neighbours, so a flexible model can gain on
    them without being any truer. The fewer the independent errors, the more it has to gain.
    """
    model = scored.model
    network = NETWORK_PARAMETERS * model.shift.size**0.25 if model.kind != Kind.LINEAR else 0
    parameters = model.row.size / model.outputs + network
    return (scored.worse + NEGLIGIBLE) * np.exp(
        parameters * (strictness / independent + LEAST_HANDICAP)
    )


def growth_handicap(model: Model, rows: int) -> float:
    """A linear model's growth over so many rows. A fitted state can hide an unstable mode."""
    p, own = model.outputs, model.signal < model.outputs
    companion = np.eye(p * depth_of(model), k=-p)
    companion[:p, p * model.lag[own] + model.signal[own]] = model.matrix[:, own]
    radius = np.abs(np.linalg.eigvals(companion)).max()
    return float(np.exp(np.clip((radius - 1) * rows - LEAST_GROWTH, 0, 50)))


def error_of_changes(fits: Sequence[Fit], folds: Sequence[Fold]) -> float:
    """The held-out error of the outputs' changes over a few rows, which a drift hardly touches."""
    squares = 0.0
    for fit, fold in zip(fits, folds, strict=True):
        for window, state in zip(fold.held_out, fit.states, strict=True):
            y = np.clip(run(fit.model, window, state), *window.limits.bounds.T)
            error, span = y - window.measured, max(len(y) // 128, 1)
            weight = np.minimum(window.weight[span:], window.weight[:-span])
            squares += float(((weight * (error[span:] - error[:-span])) ** 2).sum())
    return float(np.sqrt(squares))
