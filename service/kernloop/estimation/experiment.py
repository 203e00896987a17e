"""What sort of experiment a log holds: a step test, or a plant under feedback."""

import numpy as np
from scipy import ndimage

from kernloop.estimation.dataset import Dataset
from kernloop.estimation.estimate import Linear
from kernloop.estimation.path_fit import PathFit
from kernloop.estimation.path_search import PathSearch
from kernloop.estimation.paths import path_cost
from kernloop.runtime.filters import correlate
from kernloop.runtime.state import Vector

STEP = 0.1  # of a signal's range, within a two-hundredth of the log. A smaller move is no step.
HELD = 0.05  # of that range: room for the noise on a measured input
ANSWERING = 0.3  # a correlation of signs. Lower takes a model's own error for feedback.
FEWEST_INDEPENDENT = 15.0


def count_steps(signal: Vector) -> float:
    """Infinite unless the signal stands still between them, on four rows in five."""
    span, size = len(signal) // 200 + 1, np.ptp(signal)
    is_moving = np.abs(signal[span:] - signal[:-span]) > STEP * size
    holds, count = ndimage.label(~is_moving)
    levels = np.r_[np.inf, ndimage.median(signal[span:], holds, np.arange(1, count + 1))]
    is_held = np.abs(signal[span:] - levels[holds]) <= HELD * size
    steps = ndimage.label(is_moving)[1]
    return steps if steps and is_held.mean() > 0.8 else np.inf


def innovations(search: PathSearch, fit: PathFit) -> Vector:
    """At the rows of the search's series. 0 where there was no reading."""
    path_cost(search.problem.series, fit.theta, fit.shapes)
    return search.problem.series.errors[0].copy()


def is_under_feedback(linear: Linear, data: Dataset) -> bool:
    """Whether an input pushes back at what no model could have foreseen, within a tick or two."""
    moves = np.diff(data.signals[:, data.outputs :], axis=0, prepend=np.nan)[data.first - 1 :]
    news = np.transpose([np.r_[0.0, unforeseen(column[1:], 4)] for column in moves.T])
    directions = np.sign(news) * (moves != 0)
    for (search, fit), gains in zip(linear.searches, linear.gain, strict=True):
        surprises, rows = np.sign(innovations(search, fit)), search.problem.series.rows
        for late in range(3):
            answers = directions[np.minimum(rows - data.first + 1 + late, len(moves) - 1)]
            against, count = -np.sign(gains) * (surprises @ answers), surprises**2 @ answers**2
            if (against > np.maximum(ANSWERING * count, 5 * np.sqrt(count))).any():
                return True
    return False


def unforeseen(signal: Vector, order: int) -> Vector:
    """What is left of each value after its best linear prediction from so many before it."""
    rows = np.lib.stride_tricks.sliding_window_view(np.pad(signal, (order, 0), "edge"), order + 1)
    return signal - rows[:, :-1] @ np.linalg.lstsq(rows[:, :-1], signal)[0]


def independent_errors(errors: Vector) -> float:
    """How many independent ones they are worth: errors that are alike from row to row are few."""
    covariance = correlate(errors, errors)
    first_negative = int(np.argmax(np.append(covariance, 0) <= 0))
    memory = 2 * covariance[:first_negative].sum() / (covariance[0] or 1) - 1
    return max(len(errors) / max(memory, 1), FEWEST_INDEPENDENT)
