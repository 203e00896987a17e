"""The search for one output's order, taps and delays, by held-out free-run error."""

from collections.abc import Iterator, Sequence

import numpy as np

from kernloop.identification.budget import Budget, effort
from kernloop.identification.delays import Structure, one_step_fits
from kernloop.identification.held_out import Fold, Scored, handicapped, independent_readings, score
from kernloop.identification.simulation_error import Fit, Window, at_rest, squared_error
from kernloop.models.model import with_theta

MAX_ORDER = 8
STRICTNESS = 0.5  # of the handicap: these blocks are long, and share little
DELAY_PARAMETERS = 2  # what a guessed dead time counts for: it is the best of many
ITERATIONS = 25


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
        """With its handicaps. An unstable mode multiplies it by its growth over the record."""
        scored = self.scored(structure)
        radius = np.abs(np.roots([1, *-scored.model.theta[: structure.order]])).max(initial=0)
        growth = (radius - 1) * max(len(window.measured) for window in self.folds[0].training)
        return handicapped(scored, self.independent, STRICTNESS) * np.exp(
            np.clip(growth - 0.5, 0, 50)
        )

    def likeliest(self, guesses: list[tuple[int, ...]]) -> Structure:
        """The best of some guessed delays, without any delay that brings little."""
        # A guess is the strongest tap, and the response may begin just before it.
        best = self._least(
            [Structure(2, 3, tuple(max(d - 1, 0) for d in guess)) for guess in guesses]
        )
        for j in range(len(best.delays)):
            margin = np.exp(DELAY_PARAMETERS / self.independent + 0.01)
            if self.budget.left > 0 and self.error(best.delayed(j, 0)) < margin * self.error(best):
                best = best.delayed(j, 0)
        return best

    def best(self, delays: tuple[int, ...]) -> Structure:
        """Raise the order until three in a row bring nothing, then drop the idle taps."""
        rows = sum(len(window.measured) for window in self.folds[0].training)
        latest = best = self._move_delays(Structure(1, 2, delays))
        for order in range(2, MAX_ORDER + 1):
            too_many = (order + 1) * (len(delays) + 1) > rows / 8
            if order > best.order + 3 or too_many or (order > 2 and self.budget.left < 0):
                break
            guesses = [latest.delays, delays, (0,) * len(delays)]
            latest = self._move_delays(
                self._least([Structure(order, order + 1, d) for d in guesses])
            )
            best = self._least([best, self._drop_taps(latest)])
        return self._drop_taps(best)

    def plain(self, order: int, best: Structure) -> Structure:
        """A structure of this order, with the shortest delays that are about as good as any."""
        tried = [structure for structure in self.scores if structure.order == order] or [best]
        ceiling = 1.05 * min(map(self.error, tried))
        delays = min((s.delays for s in tried if self.error(s) <= ceiling), key=sum)
        return Structure(order, max(order, 2), delays)

    def _least(self, structures: list[Structure]) -> Structure:
        for structure in structures:  # first, because scoring one can change every handicap
            self.scored(structure)
        return min(structures, key=self.error)

    def _drop_taps(self, best: Structure) -> Structure:
        while best.taps > 1 and self.budget.left > 0:
            later = tuple(delay + 1 for delay in best.delays)
            fewer = [Structure(best.order, best.taps - 1, d) for d in (best.delays, later)]
            if (least := self._least([best, *fewer])) == best:
                break
            best = least
        return best

    def _move_delays(self, best: Structure) -> Structure:
        """A pattern search. A longer delay has to be clearly better, since it rules out more."""
        for j in range(len(best.delays)):
            step = max(best.delays[j] // 6, 1)
            while step and self.budget.left > 0:
                for change, share in ((-step, 0.999), (step, 0.99)):
                    moved = best.delayed(j, max(best.delays[j] + change, 0))
                    if self.error(moved) < share * self.error(best):
                        best = moved
                        break
                else:
                    step //= 2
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
        guesses = [at_rest(model, windows) for model in one_step_fits(structure, windows)]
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
