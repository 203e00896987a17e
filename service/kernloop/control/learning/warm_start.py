"""The offline phase: a first model from recorded samples, in place of the plant test."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from kernloop.config import LoopConfig
from kernloop.control.design import Design, design_for, hinted_signs
from kernloop.control.laws.kpca_nn.start import warm_model
from kernloop.control.learning.refit import Refit, RefitJob, refit_of
from kernloop.control.loop_state import sizes_of
from kernloop.control.record import Quality, Record, carry_over, make_record, stride_for
from kernloop.control.supervisor.sensors import FAR_OUT, FARTHEST_DISTURBANCE
from kernloop.estimation.dataset import Dataset
from kernloop.estimation.estimate import Linear
from kernloop.estimation.likelihood import Fit, start_fit
from kernloop.estimation.recorded import LEAST_NOISE, LONGEST_DELAY, Estimate, first_scale, fit_log
from kernloop.runtime.state import Indices, Matrix, Vector

FEWEST_SAMPLES, MOST_SAMPLES = 40, 1_000_000
MOST_ROWS = 12_000  # the newest ticks, that are fitted


def ticket_of(config: LoopConfig) -> int:
    """Negative, unlike a refit's, and the same for any loop that the result is valid for."""
    ranges = tuple((signal.min, signal.max) for signal in config.signals)
    return -1 - hash((config.sample_time, len(config.outputs), len(config.inputs), ranges)) % 2**62


class LogRefit(RefitJob):
    """A first refit whose linear model is that of `fit_log`, and so that of `identify`."""

    @cached_property
    def _estimate(self) -> Estimate:
        may_own = not self.config.controller.learns_in_place
        return fit_log(self._dataset(), hinted_signs(self.config), may_own)

    def _fit_paths(self, data: Dataset, signs: Matrix, wanted: Indices) -> Linear:
        return self._estimate.tables()

    def _design(self, fit: Fit, data: Dataset, slew: Vector) -> Design:
        """The rest of the refit adds the noise, and a network unless a lone step is all it has."""
        if not fit.anchor.size or self._estimate.is_one_step:
            fit = start_fit(self._estimate.model(), fit.noise, data)
        return super()._design(fit, data, slew)


@dataclass(frozen=True)
class WarmStartJob:
    config: LoopConfig
    signals: Matrix  # scaled; NaN where a sample is missing

    def run(self) -> Refit:
        config, ticket = self.config, ticket_of(self.config)
        if config.controller.learns_in_place and config.model_kind == "mlp":
            model = warm_model(config, self.signals)
            return refit_of(ticket, design_for(model, config, 1))
        return LogRefit(**vars(self.job())).run()

    def job(self) -> RefitJob:
        record, floor = self._record(), np.full(len(self.config.outputs), LEAST_NOISE**2)
        rows, ticket = record.k - record.memory, ticket_of(self.config)
        return RefitJob(
            ticket,
            self.config,
            record,
            first_scale(rows),
            rows,
            floor,
            search=False,
            passive=True,
            patient=False,
            whole=False,
        )

    def _record(self) -> Record:
        """A missing reading is bridged. A missing input or disturbance is a gap."""
        config, p, is_known = self.config, len(self.config.outputs), np.isfinite(self.signals)
        rows = np.arange(len(is_known))[:, None]
        last_known = np.maximum.accumulate(np.where(is_known, rows, is_known.argmax(axis=0)))
        samples = make_record(sizes_of(config), 1).replace(
            signals=np.take_along_axis(self.signals, last_known, axis=0),
            quality=np.where(is_known[:, p:].all(axis=1), Quality.EXCITED, Quality.SEEN),
            fresh=is_known[:, :p] @ (1 << np.arange(p)),
            setpoints=np.full((len(rows), p), np.nan),
            k=len(rows) - 1,
            started=True,
        )
        stride = stride_for((config.settling_time or 0.0) / config.sample_time)
        record = make_record(
            sizes_of(config), stride, LONGEST_DELAY, rows=min(len(rows) + 1, MOST_ROWS)
        )
        carry_over(samples, record)
        return record


def make_warm_start(
    config: LoopConfig, u: ArrayLike, y: ArrayLike, d: ArrayLike | None
) -> WarmStartJob:
    """Row k holds y(k), d(k) and the u(k) that followed them."""
    columns = []
    for name, values, channels, farthest in (
        ("y", y, config.outputs, FAR_OUT),
        ("u", u, config.inputs, FAR_OUT),
        ("d", d, config.disturbances, FARTHEST_DISTURBANCE),
    ):
        if values is None and not channels:
            continue
        table = np.array(values, float)
        table = table[:, None] if table.ndim == 1 else table
        if table.ndim != 2 or table.shape[1] != len(channels):
            raise ValueError(f"{name} needs rows of {len(channels)} value(s); got {table.shape}")
        low, span = np.transpose([(channel.min, channel.span) for channel in channels])
        scaled = 2 * (table - low) / span - 1
        columns.append(np.where(np.abs(scaled) <= farthest, scaled, np.nan))
    if len({len(table) for table in columns}) > 1:
        raise ValueError("u, y and d need the same number of rows")
    signals = np.hstack(columns)
    good = signals[np.isfinite(signals).all(axis=1)]
    stride = stride_for((config.settling_time or 0.0) / config.sample_time)
    if len(good) < FEWEST_SAMPLES * stride or len(signals) > MOST_SAMPLES:
        raise ValueError(
            f"a warm start needs {FEWEST_SAMPLES * stride} to {MOST_SAMPLES} samples within the "
            f"ranges; got {len(good)}"
        )
    for signal, moved in zip(config.outputs + config.inputs, np.ptp(good, axis=0), strict=False):
        if not moved:
            raise ValueError(f"{signal.name} never moves in these samples")
    return WarmStartJob(config, signals)
