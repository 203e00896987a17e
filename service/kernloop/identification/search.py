"""The last stage, which a loop has no time for: models that may beat the estimator's free run.

They are linear parts of more poles, and a race for each kind of network. All are fitted by their
free run. They work on signals with zero mean and unit variance.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from kernloop.identification.budget import Budget
from kernloop.identification.committee import imitate
from kernloop.identification.drift import with_any_drift
from kernloop.identification.estimated import Estimated
from kernloop.identification.final_fit import final_fit, mean_model
from kernloop.identification.held_out import (
    LEAST_HANDICAP,
    NEGLIGIBLE,
    Scored,
    error_of_changes,
    errors_by_output,
    growth_handicap,
    restarted_error,
    whitened_error,
)
from kernloop.identification.linear_parts import LinearParts
from kernloop.identification.networks import Race
from kernloop.identification.simulation_error import Fit, depth_of, regressors, run
from kernloop.identification.upsets import error_after_upsets
from kernloop.models.model import Kind, Model
from kernloop.names import KindName
from kernloop.runtime.state import Vector

Progress = Callable[[float, str], None]  # the share that is done, and the present stage

NETWORKS: tuple[KindName, ...] = ("mlp", "kpca", "rbf", "rational")
EFFORT_BY_ROWS = (1000, 10_000), (10.0, 55.0)
RIVALRY, MOST_RIVALS = 1.5, 9  # a rival's error is at most this many times the winner's
DRIFT_PARAMETERS, LEAST_DRIFT_SHARE = 6, 0.8  # what tracing a drift can gain on changes
LEAD_SHARE = 0.75  # of the error: higher takes feedback that went unseen for a logger's habit
MARGIN_PARAMETERS = 2  # the handicap of every rival. Less would replace the first model by chance.
# Shares of the first model's errors. Higher lets in more rivals that are no truer.
UNDER_FEEDBACK, BY_CHANCE = 0.93, 0.99  # of its whitened error
BEYOND_DRIFT = 0.8  # of its held-out error
MOST_CHOICES = 12  # each costs a final fit


class Entry(NamedTuple):
    kind: KindName
    scored: Scored
    ridge: float

    @property
    def mean(self) -> Model:
        return mean_model([fit.model for fit in self.scored.fits])


class Finalist(NamedTuple):
    kind: KindName
    model: Model
    held_out_rmse: Vector


class Search:
    def __init__(
        self,
        first: Estimated,
        kind: KindName | None,
        units: tuple[Vector, Vector],
        progress: Progress,
    ) -> None:
        """units are the offset and the scale that turn the signals back into the user's."""
        total = float(np.interp(len(first.record.y), *EFFORT_BY_ROWS))
        self.first, self.kind, self.budget = first, kind, Budget(total)

        def announce(stage: str) -> None:
            progress(min(0.05 + 0.95 * (1 - self.budget.left / total), 0.95), stage)

        kinds = [name for name in NETWORKS if kind in (None, name)]
        may_lead = not first.estimate.is_under_feedback  # there u(k) echoes the noise of y(k)
        for self.lead in (False, True):
            if self.lead:
                self.first = Estimated(first.record.led(), first.limits)
            self.parts = LinearParts(self.first, self.budget.part(0.2))
            self.races = [Race(name, self.parts, *units) for name in kinds]
            bases = list(range(len(self.parts.candidates)))
            for race in self.races[:1]:
                announce(race.kind)
                race.start(bases, self.budget.part(0.2))
                race.go_on(self.budget.part(0.12))
            best = min(self._entries(), key=lambda entry: entry.scored.error)
            if self.lead or not (may_lead and self._needs_lead(best.scored.fits[0])):
                break
        self._finish_races(announce)
        self.first_model, errors = with_any_drift(self.first, self.parts)
        self.first_errors = errors / self.parts.weight

    def comparison(self) -> list[Finalist]:
        """The best of each kind, as it stood in the race."""
        best: dict[KindName, Entry] = {}
        for entry in self._ranked():
            best.setdefault(entry.kind, entry)
        return [self._finalist(entry, entry.scored.model) for entry in best.values()]

    def choices(self) -> Iterator[Finalist]:
        """Those that clearly beat the estimator's model, best first."""
        parts, first = self.parts, self.first
        margin = np.exp(-MARGIN_PARAMETERS * (1 / parts.independent + LEAST_HANDICAP))
        to_beat = np.linalg.norm(parts.weight * self.first_errors)
        least_whitened = first.whitened_error(parts.windows)
        for choice in islice(self._choices(), MOST_CHOICES):
            error = np.linalg.norm(parts.weight * choice.held_out_rmse) + NEGLIGIBLE
            if not error < margin * to_beat:
                return
            # A free run can gain by echoing the feedback, or by tracing a drift with a slow pole.
            whitened = whitened_error(choice.model, parts.windows) / least_whitened
            if first.estimate.is_under_feedback and not whitened < UNDER_FEEDBACK:
                continue
            if choice.kind == "linear" and error > BEYOND_DRIFT * to_beat and whitened > BY_CHANCE:
                return
            yield choice

    def _choices(self) -> Iterator[Finalist]:
        """Best first, each fitted to all the data. Those that do not recover come last."""
        if (student := self._student()) and self._recovers(student[1]):
            yield self._finalist(*student)
        doubtful = []
        spares = [Entry("linear", scored, 0.0) for scored in self.parts.candidates[1:]]
        for entry in self._ranked() + spares:
            scored = entry.scored
            if self.kind not in (None, entry.kind) or not np.isfinite(scored.error):
                continue
            if not (self._recovers(entry.mean) or self._recovers(scored.model)):
                doubtful.append(self._finalist(entry, scored.model))
                continue
            model = final_fit(scored, entry.ridge, self.parts, self.budget.part(0.8))
            restarts_well = restarted_error(model, self.parts.windows[0]) < 2 * scored.worse
            for option in [model] * restarts_well + [scored.model]:
                if self._recovers(option):
                    yield self._finalist(entry, option)
        yield from doubtful

    def _recovers(self, model: Model) -> bool:
        """From upsets, about as well as the linear model does."""
        window = max(self.parts.windows, key=lambda window: len(window.measured))
        if model.kind == Kind.LINEAR:
            return growth_handicap(model, len(window.measured)) == 1
        linear = error_after_upsets(self.parts.candidates[0].model, window)
        return error_after_upsets(model, window) <= 1.5 * linear

    def _student(self) -> tuple[Entry, Model] | None:
        """An mlp that imitates the best networks, if several are in the running."""
        ranked = self._ranked()
        ceiling = RIVALRY * self.parts.handicapped(ranked[0].scored)
        rivals: dict[bytes, Entry] = {}  # the best round of each design
        for entry in ranked:
            if self.parts.handicapped(entry.scored) <= ceiling:
                rivals.setdefault(
                    entry.kind.encode() + entry.scored.model.projection.tobytes(), entry
                )
        if len(self.parts.folds) == 1 or ranked[0].kind == "linear" or len(rivals) < 3:
            return None
        members = [entry.mean for entry in rivals.values()][:MOST_RIVALS]
        for entry in ranked:
            reads_all = entry.scored.model.shift.size == entry.scored.model.lag.size
            if entry.kind == "mlp" and reads_all and self._recovers(entry.mean):
                model = imitate(
                    entry.mean, members, ranked[0].scored.error, self.parts, self.budget
                )
                return (entry, model) if model else None
        return None

    def _finish_races(self, announce: Callable[[str], None]) -> None:
        """The first race has tried every linear part. The others take the two that served best."""
        ranked = [trial.base for race in self.races[:1] for trial in race.ranked()]
        bases = list(dict.fromkeys([*ranked, 0]))[:2]
        for waiting, race in zip(range(len(self.races) - 1, 0, -1), self.races[1:], strict=True):
            announce(race.kind)
            budget = self.budget.part(1 / (waiting + 2.5))
            race.start(bases, budget.part(0.55))
            race.go_on(budget)
        running = [race for race in self.races if race.history]
        for race in sorted(running, key=lambda race: race.ranked()[0].scored.error):
            announce(f"refining {race.kind}")
            race.go_on(self.budget.part(0.5 if self.budget.left > 0.25 * self.budget.total else 0))

    def _entries(self) -> list[Entry]:
        entries = [Entry("linear", self.parts.candidates[0], 0.0)]
        for race in self.races:
            entries += [Entry(race.kind, trial.scored, trial.ridge) for trial in race.history]
        return entries

    def _ranked(self) -> list[Entry]:
        """Between short held-out blocks a network can trace a drift. Then the linear one leads."""
        entries = self._entries()
        ranked = sorted(entries, key=lambda entry: self.parts.handicapped(entry.scored))
        best, linear = (
            error_of_changes(entry.scored.fits, self.parts.folds)
            for entry in (ranked[0], entries[0])
        )
        share = max(np.exp(-DRIFT_PARAMETERS / self.parts.independent), LEAST_DRIFT_SHARE)
        if len(self.parts.folds) > 1 and best > share * linear:
            ranked.sort(key=lambda entry: entry.kind != "linear")
        return ranked

    def _finalist(self, entry: Entry, model: Model) -> Finalist:
        errors = errors_by_output(entry.scored.fits, self.parts.folds) / self.parts.weight
        return Finalist(entry.kind, model, errors)

    def _needs_lead(self, fit: Fit) -> bool:
        """Whether much of the error is explained by the input on the very same row."""
        depth, before, now, errors = depth_of(fit.model), [], [], []
        for window, state in zip(self.parts.windows, fit.states, strict=True):
            y = run(fit.model, window, state)
            u = window.u[window.start + depth - 1 : window.start + len(y)]
            before.append(np.column_stack([regressors(fit.model, window, y), u[:-1]]))
            now.append(u[1:])
            errors.append((window.weight * (window.measured - y))[depth:])
        x, error = np.vstack(before), np.vstack(errors)
        if not np.isfinite(error).all():
            return False
        left = [
            np.linalg.norm(error - known @ np.linalg.lstsq(known, error)[0])
            for known in (x, np.hstack([x, np.vstack(now)]))
        ]
        return bool(left[1] < LEAD_SHARE * left[0])
