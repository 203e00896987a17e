"""From a record to the models worth handing back: the estimator's, and any that beat it."""

from collections.abc import Iterator

import numpy as np

from kernloop.estimation.experiment import count_steps
from kernloop.estimation.recorded import MOST_STEPS
from kernloop.identification.estimated import FIT_READINGS, Estimated
from kernloop.identification.held_out import FOLDS, make_folds
from kernloop.identification.linear_parts import FINE_BLOCKS
from kernloop.identification.model_file import Sampling
from kernloop.identification.record import Record, saturation
from kernloop.identification.search import Finalist, Progress, Search
from kernloop.identification.simulation_error import Limits
from kernloop.models.model import rescaled
from kernloop.names import KindName

STEP_TEST_ROWS = 3000  # a step test that is much longer is thinned, if that loses nothing


class Choice:
    """Its finalists are in the user's units."""

    def __init__(self, record: Record, kind: KindName | None, progress: Progress) -> None:
        limits = np.array([saturation(column) for column in record.y.T])
        is_whole = len(record.segments()) == 1 and not np.isfinite(limits).any()
        steps = max(map(count_steps, record.u[record.segments()[0]].T)) if is_whole else np.inf
        rows = STEP_TEST_ROWS if steps <= MOST_STEPS else FIT_READINGS // len(limits)
        record = record.thinned(stride := record.widest_stride(rows))
        self.offset = np.nanmean(np.hstack(record), axis=0)
        self.scale = np.nanstd(np.hstack(record), axis=0) + 1e-300
        units = self.offset, self.scale

        progress(0.05, "delays and orders")
        first = Estimated(record.rescaled(*units), Limits(limits).rescaled(*units))
        # Where several inputs step by turns, each response is seen from several states.
        is_plain = is_whole and (record.u.shape[1] == 1 or steps == 1)
        self.is_step_test = is_plain and first.estimate.is_step_test
        self.is_unstable = first.estimate.is_unstable()
        bounds = np.where(np.isfinite(limits), limits, None).tolist()  # type: ignore[call-overload]
        self.sampling = Sampling(stride=stride, saturation=bounds)
        # One response cannot be checked against another, and an unstable plant has no free run.
        if self.is_unstable or (is_whole and first.estimate.is_one_step):
            self.search, self.first, self.model = None, first, first.model
            self.errors = first.held_out_rmse(make_folds(first.windows, FOLDS, FINE_BLOCKS))
        else:
            self.search = search = Search(first, kind, units, progress)
            self.first, self.model = search.first, search.first_model
            self.errors = search.first_errors
            found = {"lead": search.lead, "overflow": search.parts.limits.overflow}
            self.sampling = self.sampling.model_copy(update=found)
        self.kind: KindName = kind or "linear"

    def firsts(self) -> Iterator[Finalist]:
        """The estimator's model, as the kind that was asked for."""
        for model in self.first.as_kind(self.model, self.kind):
            yield self._in_users_units(Finalist(self.kind, model, self.errors))

    def rivals(self) -> Iterator[Finalist]:
        return map(self._in_users_units, self.search.choices() if self.search else ())

    def comparison(self) -> list[Finalist]:
        """The best of each kind."""
        first = Finalist("linear", self.model, self.errors)
        return [*map(self._in_users_units, self.search.comparison() if self.search else [first])]

    def _in_users_units(self, finalist: Finalist) -> Finalist:
        kind, model, errors = finalist
        model = rescaled(model, -self.offset / self.scale, 1 / self.scale)
        return Finalist(kind, model, errors * self.scale[: len(errors)])
