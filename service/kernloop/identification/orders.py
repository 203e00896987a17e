"""The search for one output's order, taps and delays, by held-out free-run error."""

from collections.abc import Iterator, Sequence

import numpy as np

from kernloop.identification.delays import Structure, one_step_fits
from kernloop.identification.held_out import Fold, Scored, effort, score
from kernloop.identification.simulation_error import Fit, Window, at_rest, minimise, squared_error
from kernloop.models.model import with_theta

MAX_ORDER = 8
WORTHWHILE = 0.97  # a larger model must cut the error to this share
NEGLIGIBLE = 1e-6  # of the output's standard deviation: smaller errors count as equal
ITERATIONS = 25


class OrderSearch:
    """Remembers what it has scored, and stops exploring when its allowance of effort is spent."""

    def __init__(self, folds: Sequence[Fold], allowance: float) -> None:
        self.folds, self.allowance = folds, allowance
        self.scores: dict[Structure, Scored] = {}

    def scored(self, structure: Structure) -> Scored:
        if structure not in self.scores:
            self.scores[structure] = self._score(structure)
        return self.scores[structure]

    def error(self, structure: Structure) -> float:
        return self.scored(structure).error + NEGLIGIBLE

    def likeliest(self, guesses: list[tuple[int, ...]]) -> tuple[int, ...]:
        """The best of some guessed delays, without any delay that brings little."""

        def error(delays: tuple[int, ...]) -> float:
            return self.error(Structure(2, 3, delays))

        # A guess is the strongest tap, and the response may begin just before it.
        best = min((tuple(max(delay - 1, 0) for delay in guess) for guess in guesses), key=error)
        for j in range(len(best)):
            undelayed = (*best[:j], 0, *best[j + 1 :])
            if self.allowance > 0 and WORTHWHILE * error(undelayed) < error(best):
                best = undelayed
        return best

    def best(self, delays: tuple[int, ...]) -> Structure:
        """Raise the order until three in a row bring nothing, then drop the idle taps."""
        rows = sum(len(window.measured) for window in self.folds[0].training)
        latest = best = self._move_delays(Structure(1, 2, delays))
        for order in range(2, MAX_ORDER + 1):
            too_many = (order + 1) * (len(delays) + 1) > rows / 8
            if order > best.order + 3 or too_many or (order > 2 and self.allowance < 0):
                break
            guesses = [Structure(order, order + 1, guess) for guess in (latest.delays, delays)]
            latest = self._move_delays(min(guesses, key=self.error))
            if self.error(latest) < WORTHWHILE * self.error(best):
                best = latest
        ceiling = self.error(best) * 1.005
        while best.taps > 1 and self.allowance > 0:
            later = tuple(delay + 1 for delay in best.delays)
            fewer = [Structure(best.order, best.taps - 1, d) for d in (best.delays, later)]
            if self.error(min(fewer, key=self.error)) > ceiling:
                break
            best = min(fewer, key=self.error)
        return best

    def plain(self, order: int, best: Structure) -> Structure:
        """A structure of this order, with the shortest delays that are about as good as any."""
        tried = [structure for structure in self.scores if structure.order == order] or [best]
        ceiling = 1.05 * min(map(self.error, tried))
        delays = min((s.delays for s in tried if self.error(s) <= ceiling), key=sum)
        return Structure(order, max(order, 2), delays)

    def _move_delays(self, best: Structure) -> Structure:
        """A pattern search. A longer delay has to be clearly better, since it rules out more."""
        for j in range(len(best.delays)):
            step = max(best.delays[j] // 6, 1)
            while step and self.allowance > 0:
                for change, share in ((-step, 0.999), (step, 0.99)):
                    delays = (
                        *best.delays[:j],
                        max(best.delays[j] + change, 0),
                        *best.delays[j + 1 :],
                    )
                    moved = best._replace(delays=delays)
                    if self.error(moved) < share * self.error(best):
                        best = moved
                        break
                else:
                    step //= 2
        return best

    def _score(self, structure: Structure) -> Scored:
        training = self.folds[0].training
        fits = [
            minimise(start, training, ITERATIONS) for start in self._starts(structure, training)
        ]
        first = min(fits, key=lambda fit: squared_error(fit, training))
        rows = sum(len(window.measured) for window in training)
        self.allowance -= (ITERATIONS + 4 * len(self.folds)) * effort(first.model, rows)
        return score(self.folds, lambda n, windows: minimise(first, windows, 5) if n else first)

    def _starts(self, structure: Structure, windows: list[Window]) -> Iterator[Fit]:
        """The best one-step fit, and the best model so far of this order or lower."""
        guesses = [at_rest(model, windows) for model in one_step_fits(structure, windows)]
        yield min(guesses, key=lambda fit: squared_error(fit, windows))
        if known := [other for other in self.scores if other.order <= structure.order]:
            source = min(known, key=self.error)
            theta = self.scores[source].model.theta
            poles = np.pad(theta[: source.order], (0, structure.order - source.order))
            # Each old tap goes to the nearest new one, which keeps the steady gain.
            taps = np.zeros((len(structure.delays), structure.taps))
            for j, old in enumerate(theta[source.order : -1].reshape(len(taps), -1)):
                nearest = np.arange(len(old)) + source.delays[j] - structure.delays[j]
                np.add.at(taps[j], np.clip(nearest, 0, structure.taps - 1), old)
            model = with_theta(structure.blank(), np.concatenate([poles, taps.ravel(), theta[-1:]]))
            yield at_rest(model, windows)
