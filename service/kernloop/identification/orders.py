"""Whether one output's free run needs more poles than the estimator found.

The estimator stops at three, which is enough for a loop. A long run may need more, as for a second
resonance or a slow warming, and a network needs a plain difference equation to be added to.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from kernloop.identification.budget import Budget, effort
from kernloop.identification.held_out import (
    Fold,
    Scored,
    growth_handicap,
    handicapped,
    independent_readings,
    score,
)
from kernloop.identification.simulation_error import Fit, Window, at_rest, regressors, squared_error
from kernloop.models.model import Model, linear_model, with_theta

MAX_ORDER = 8
STRICTNESS = 0.5  # of the handicap: these blocks are long, and share little
DELAY_PARAMETERS = 2  # what a dead time counts for: it is the best of many
ITERATIONS = 25
TIME_CONSTANTS = (0, 1, 3, 10, 30, 100)  # in samples, of the filters for the first guesses


class Structure(NamedTuple):
    """y(k+1) from `order` past outputs, and `taps` values of each input from its delay back."""

    order: int
    taps: int
    delays: tuple[int, ...]

    def blank(self) -> Model:
        terms = [(0, lag) for lag in range(self.order)]
        for signal, delay in enumerate(self.delays, 1):
            terms += [(signal, delay + tap) for tap in range(self.taps)]
        return linear_model(terms, np.ones((1, len(terms))), np.zeros(1), len(self.delays))


class OrderSearch:
    """Remembers what it has scored, and stops exploring when its budget is spent."""

    def __init__(self, folds: Sequence[Fold], budget: Budget) -> None:
        self.folds, self.budget = folds, budget
        self.scores: dict[Structure, Scored] = {}
        self.independent = 0.0  # readings, judged by the best fit so far

    def scored(self, structure: Structure) -> Scored:
        if structure not in self.scores:
            self.scores[structure] = scored = self._score(structure)
            if scored.error <= min(s.error for s in self.scores.values()):
                self.independent = independent_readings(scored.fits[0], self.folds[0].training)
        return self.scores[structure]

    def error(self, structure: Structure) -> float:
        """With its handicaps."""
        scored = self.scored(structure)
        rows = max(len(window.measured) for window in self.folds[0].training)
        error = handicapped(scored, self.independent, STRICTNESS)
        return error * growth_handicap(scored.model, rows)

    def best(self, first: Structure) -> Structure:
        """Raise the order until three in a row bring nothing. Each drops its idle taps."""
        rows = sum(len(window.measured) for window in self.folds[0].training)
        best = self._drop_taps(first)
        for order in range(first.order + 1, MAX_ORDER + 1):
            too_many = (order + 1) * (len(first.delays) + 1) > rows / 8
            if order > best.order + 3 or too_many or (order > 2 and self.budget.left < 0):
                break
            # The new poles and taps may take their time from the dead times.
            sooner = tuple(max(delay - order + first.order, 0) for delay in first.delays)
            fuller = self._least([Structure(order, order + 1, d) for d in (first.delays, sooner)])
            best = self._least([best, self._drop_taps(fuller)])
        return best

    def _least(self, structures: list[Structure]) -> Structure:
        for structure in structures:  # first, because scoring one can change every handicap
            self.scored(structure)
        return min(structures, key=self.error)

    def drop_delays(self, best: Structure) -> Structure:
        """A dead time may have stood in for a lag that the estimator could not afford."""
        self.scored(best)  # first, because scoring one can change every handicap
        for j in np.flatnonzero(best.delays) if len(best.delays) > 1 else ():
            prompt = best._replace(delays=(*best.delays[:j], 0, *best.delays[j + 1 :]))
            if self.budget.left > 0:
                ratio = self.error(prompt) / self.error(best)
                best = prompt if np.log(ratio) < DELAY_PARAMETERS / self.independent else best
        return best

    def _drop_taps(self, best: Structure) -> Structure:
        while best.taps > 1 and self.budget.left > 0:
            later = tuple(delay + 1 for delay in best.delays)
            fewer = [Structure(best.order, best.taps - 1, d) for d in (best.delays, later)]
            if (least := self._least([best, *fewer])) == best:
                break
            best = least
        return best

    def _score(self, structure: Structure) -> Scored:
        training, minimise = self.folds[0].training, self.budget.minimise
        fits = [
            minimise(start, training, ITERATIONS) for start in self._starts(structure, training)
        ]
        first = min(fits, key=lambda fit: squared_error(fit, training))
        self.budget.spend(10 * effort(first.model, training))  # the one-step fits
        return score(self.folds, lambda n, windows: minimise(first, windows, 6) if n else first)

    def _starts(self, structure: Structure, windows: list[Window]) -> Iterator[Fit]:
        """The best one-step fit, and the best model so far of this order or lower."""
        guesses = [at_rest(model, windows) for model in _one_step_fits(structure, windows)]
        yield min(guesses, key=lambda fit: squared_error(fit, windows))
        if known := [other for other in self.scores if other.order <= structure.order]:
            source = min(known, key=lambda other: self.scores[other].error)
            theta = self.scores[source].model.theta
            poles = np.pad(theta[: source.order], (0, structure.order - source.order))
            # Each old tap goes to the nearest new one, which keeps the steady gain.
            taps = np.zeros((len(structure.delays), structure.taps))
            for j, old in enumerate(theta[source.order : -1].reshape(len(taps), -1)):
                nearest = np.arange(len(old)) + source.delays[j] - structure.delays[j]
                np.add.at(taps[j], np.clip(nearest, 0, structure.taps - 1), old)
            model = with_theta(structure.blank(), np.concatenate([poles, taps.ravel(), theta[-1:]]))
            yield at_rest(model, windows)


def _one_step_fits(structure: Structure, windows: Sequence[Window]) -> Iterator[Model]:
    """Least squares behind each low-pass filter, with unstable poles reflected inward.

    Noise biases a one-step fit, and the right filter removes most of that bias.
    """
    blank, order = structure.blank(), structure.order
    x = np.vstack([regressors(blank, window, window.measured) for window in windows])
    y = np.vstack([window.measured[order:] for window in windows])
    longest = max(len(window.measured) for window in windows)
    for constant in (each for each in TIME_CONSTANTS if each <= longest / 15):
        equations, pole = np.column_stack([x, np.ones(len(x)), y]), constant / (1 + constant)
        for _ in range(min(order + 1, 3)):
            equations = lfilter([1 - pole], [1, -pole], equations, axis=0)
        triangle = np.asarray(np.linalg.qr(equations, mode="r"))
        theta = np.linalg.lstsq(triangle[:, :-1], triangle[:, -1], rcond=1e-12)[0]
        poles = np.roots([1, *-theta[:order]])
        if (np.abs(poles) > 1).any():
            theta[:order] = -np.poly(poles / np.maximum(np.abs(poles), 1) ** 2)[1:].real
        yield with_theta(blank, theta)
