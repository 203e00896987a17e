"""Every kind of model on arrays: fit, predict, simulate."""

from collections.abc import Sequence
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from kernloop.config import MAX_CHANNELS, Signal
from kernloop.identification.choice import Choice
from kernloop.identification.first_state import STILL, run_from_readings, with_inner_states
from kernloop.identification.model_file import ModelFile
from kernloop.identification.record import SHORTEST_SEGMENT, Record
from kernloop.identification.report import STATE_ROWS
from kernloop.identification.search import Finalist, Progress
from kernloop.identification.simulation_error import Limits, depth_of, regressors
from kernloop.models.inner import reading_inner_states
from kernloop.models.model import predictions, rescaled
from kernloop.models.rational_equation import equation
from kernloop.names import KindName
from kernloop.runtime.state import Matrix

FEWEST_ROWS = 60
CLEARLY = 0.6  # of the estimator's error: higher lets a network trace a drift
STRAY = 0.1  # of the output's range: higher trusts a network further from what it saw
RUNAWAY = 3.0  # ranges of the output outside its range


class PlantModel:
    """A model in the user's units. Row k of u and y holds y(k) and the u(k) that followed it.

    Arrays are (rows, signals), or flat for one signal. NaN marks a missing value.
    """

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.comparison: list[Finalist] = []  # after `fit`: the best of each kind, the chosen first
        self.is_unstable = False  # after `fit`: the plant was held by feedback, and has no free run
        signals = file.outputs + file.inputs
        self._offset = np.array([(signal.min + signal.max) / 2 for signal in signals])
        self._scale = np.array([signal.span / 2 for signal in signals])
        self._model = rescaled(file.to_model(), self._offset, self._scale)
        limits = np.array(file.sampling.saturation or [(None, None)] * len(file.outputs), float)
        bounds = np.where(np.isnan(limits), [-np.inf, np.inf], limits)
        self._limits = Limits(bounds, file.sampling.overflow)

    @classmethod
    def fit(
        cls,
        u: ArrayLike,
        y: ArrayLike,
        kind: KindName | None = None,
        sample_time: float | None = None,
        names: Sequence[str] | None = None,
        progress: Progress = lambda done, stage: None,
    ) -> Self:
        """Choose delays, orders and, unless given, the kind. names list outputs, then inputs."""
        record = _record(u, y)
        signals = _checked_signals(record, names)
        if kind not in (None, *get_args(KindName)):
            raise ValueError(f"the kind of model is one of {', '.join(get_args(KindName))}")

        # One thread, so that sums do not depend on the cores. Trials that overflow simply lose.
        with threadpool_limits(1), np.errstate(all="ignore"):
            choice, named = Choice(record, kind, progress), names is not None
            period = sample_time and sample_time * choice.sampling.stride
            progress(0.95, "final fit")
            chosen: Self | None = None
            # The estimator's model if it is sound, and then the first sound rival in its place.
            for finalists in choice.firsts(), choice.rivals():
                for finalist in finalists:
                    fitted = cls(
                        ModelFile.of(finalist.model, signals, period, named, choice.sampling)
                    )
                    others = [best for best in choice.comparison() if best.kind != finalist.kind]
                    fitted.comparison, fitted.is_unstable = [finalist, *others], choice.is_unstable
                    if choice.is_unstable or fitted._stays_near(record):
                        if not (chosen and choice.is_step_test) or fitted._beats(chosen, record):
                            chosen = fitted
                        break
        if chosen is None:
            raise ValueError(
                f"every {kind or 'kind of'} model diverged on this record: the plant may be "
                "unstable, or an input that drives it may be missing"
            )
        return chosen

    def predict(self, u: ArrayLike, y: ArrayLike) -> Matrix:
        """Each row of y from the readings before it. NaN where too few of those are known."""
        record = self._sampled(_record(u, y, self.file))
        flat = reading_inner_states(self._model)
        predicted, depth = np.full(record.y.shape, np.nan), depth_of(self._model)
        for segment in record.segments(depth + 1):
            window = record.window(segment, 0, segment.stop - segment.start, self._limits)
            x = regressors(flat, with_inner_states(self._model, window), record.y[segment])
            predicted[segment][depth:] = predictions(flat, x)
        return self._as_rows(predicted, len(np.asarray(u)))

    def simulate(self, u: ArrayLike, y: ArrayLike, state_rows: int = STATE_ROWS) -> Matrix:
        """The free run, NaN from where it diverges. y needs only its first rows, to set the state.

        It reads `state_rows` rows of y at the start, and again after each gap in u.
        """
        record = _record(u, y, self.file, pad=True)
        read = np.full(record.y.shape, np.nan)
        for segment in record.segments(1):
            read[segment][:state_rows] = record.y[segment][:state_rows]
        record = self._sampled(Record(read, record.u))
        limits = self._limits.rescaled(self._offset, self._scale)
        simulated = np.full(record.y.shape, np.nan)
        for segment in record.segments(depth_of(self._model) + 1):
            window = record.window(segment, 0, segment.stop - segment.start, limits)
            simulated[segment] = run_from_readings(self._model, window)
        return self._as_rows(simulated, len(read))

    def __str__(self) -> str:
        """A `linear` or `rational` model's equations."""
        if self.file.kind not in ("linear", "rational"):
            return f"{self.file.kind} model with {self._model.theta.size} parameters"
        names = [signal.name for signal in self.file.outputs + self.file.inputs]
        return equation(self.file.to_model(), names)

    def _sampled(self, record: Record) -> Record:
        """As the model reads it."""
        record = record.thinned(self.file.sampling.stride).rescaled(self._offset, self._scale)
        return record.led() if self.file.sampling.lead else record

    def _as_rows(self, y: Matrix, rows: int) -> Matrix:
        """From the model's samples and scale to the record's."""
        if (stride := self.file.sampling.stride) > 1:
            at = np.arange(rows) / stride
            y = np.column_stack([np.interp(at, np.arange(len(y)), column) for column in y.T])
        outputs = y.shape[1]
        return np.clip(y * self._scale[:outputs] + self._offset[:outputs], *self._limits.bounds.T)

    def _beats(self, other: "PlantModel", record: Record) -> bool:
        """On a step test: whether it fits better, and not by what the steps did not cause."""
        (rows,) = record.segments()
        y, u = record.y[rows], record.u[rows]
        span = np.nanmax(y, axis=0) - np.nanmin(y, axis=0)
        first = y[np.isfinite(y).argmax(axis=0), range(y.shape[1])]
        ours, theirs = (np.nanmean(((m.simulate(u, y) - y) / span) ** 2) for m in (self, other))

        def strays(moves: Matrix, seen: Matrix, share: float) -> bool:
            response, plausible = (m.simulate(moves, [first] * 2) for m in (self, other))
            low, high = np.nanquantile(np.vstack([seen, plausible]), [0, 1], axis=0)
            return not (np.abs(response - (low + high) / 2) < (high - low) / 2 + share * span).all()

        unmoved, reordered = np.broadcast_to(u[0], u.shape), np.vstack([u[:1], u[::-2], u[::3]])
        if self.file.kind == "linear":
            return ours < theirs and not strays(unmoved, first, STILL / 2)
        is_sane = not (strays(unmoved, first, STRAY) or strays(reordered, y, STRAY))
        return ours < CLEARLY**2 * theirs and is_sane

    def _stays_near(self, record: Record) -> bool:
        simulated = self.simulate(record.u, record.y)
        whole = np.zeros(len(simulated), bool)
        stride = self.file.sampling.stride
        for segment in record.segments(SHORTEST_SEGMENT * stride):
            whole[segment.start + 2 * stride : segment.stop - 2 * stride] = True
        outputs = record.y.shape[1]
        distance = np.abs(simulated[whole] - self._offset[:outputs]) / self._scale[:outputs]
        return bool((distance < 1 + 2 * RUNAWAY).all())


def _record(u: ArrayLike, y: ArrayLike, file: ModelFile | None = None, pad: bool = False) -> Record:
    arrays = [np.array(values, float, ndmin=1) for values in (y, u)]
    if any(array.ndim > 2 or not array.size for array in arrays):
        raise ValueError("u and y must be (rows, signals), or flat for one signal, and not empty")
    ys, us = (np.where(np.isfinite(a), a, np.nan).reshape(len(a), -1) for a in arrays)
    if pad and len(ys) < len(us):
        ys = np.pad(ys, [(0, len(us) - len(ys)), (0, 0)], constant_values=np.nan)
    if len(ys) != len(us):
        raise ValueError(f"u has {len(us)} rows but y has {len(ys)}")
    if file and (us.shape[1], ys.shape[1]) != (len(file.inputs), len(file.outputs)):
        raise ValueError(
            f"the model has {len(file.inputs)} input(s) and {len(file.outputs)} output(s)"
        )
    return Record(ys, us)


def _checked_signals(record: Record, names: Sequence[str] | None) -> list[Signal]:
    """Their ranges, if the record can support a model."""
    outputs, inputs = record.y.shape[1], record.u.shape[1]
    if not (outputs <= MAX_CHANNELS and inputs <= 2 * MAX_CHANNELS):
        limits = f"{MAX_CHANNELS} outputs and {2 * MAX_CHANNELS} inputs"
        raise ValueError(f"a model has at most {limits}, each in a column")
    if names is None:
        names = [f"y{i + 1}" for i in range(outputs)] + [f"u{i + 1}" for i in range(inputs)]
    if len(set(names)) != outputs + inputs or len(names) != outputs + inputs:
        raise ValueError("each output and each input needs its own name")
    parts = [np.hstack([record.y[segment], record.u[segment]]) for segment in record.segments()]
    usable = np.vstack(parts) if parts else np.zeros((0, outputs + inputs))
    rows, needed = np.isfinite(usable).sum(axis=0).min(), max(FEWEST_ROWS, 15 * inputs)
    if rows < needed:
        raise ValueError(
            f"too few rows: {rows} of {len(record.y)} are usable, and a fit needs {needed}, "
            f"in stretches of at least {SHORTEST_SEGMENT} with no gap in time or in an input"
        )
    signals = []
    for i, (name, column) in enumerate(zip(names, usable.T, strict=True)):
        low, high = np.nanmin(column), np.nanmax(column)
        if high - low < max(1e-9 * abs(high), 1e-15):
            role, advice = (
                ("output", "") if i < outputs else ("input", ": leave it out, or record it moving")
            )
            raise ValueError(
                f"the {role} {name!r} never moves (it is always {high:g}), "
                f"so nothing can be learned about it{advice}"
            )
        signals.append(Signal(name=name, min=low, max=high))
    return signals
