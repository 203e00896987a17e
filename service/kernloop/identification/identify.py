"""From a log file to a model file and a report: what `kernloop identify` and its route run."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from kernloop.identification.model_file import ModelFile
from kernloop.identification.plant_model import PlantModel
from kernloop.identification.record import SHORTEST_SEGMENT, Record
from kernloop.identification.report import STATE_ROWS, Centre, Comparison, Report
from kernloop.identification.run import Run, scored_readings
from kernloop.identification.search import Progress
from kernloop.identification.simulation_error import Limits, regressors
from kernloop.logfiles.log import Log, read_log
from kernloop.models.model import Kind, Model
from kernloop.models.rbf import rank_centres
from kernloop.names import KindName
from kernloop.runtime.state import Indices, Vector

POOR_FIT = 0.7  # of an output's standard deviation
RANKING_ROWS = 5000


class Identification(NamedTuple):
    file: ModelFile
    report: Report
    runs: list[Run]

    def plot(self, target: Path | BinaryIO) -> None:
        """Measured against simulated, as a PNG."""
        from kernloop.identification.plot import draw  # matplotlib is slow to load

        draw(self.runs, self.file.kind).savefig(target, format="png")


def identify(
    log: Path,
    inputs: Sequence[str],
    outputs: Sequence[str],
    *,
    sample_time: float | None = None,
    kind: KindName | None = None,
    test: Path | None = None,
    time: str | None = None,
    progress: Progress = lambda done, stage: None,
) -> Identification:
    """Columns are names or 1-based numbers. The test log is scored, and decides nothing."""
    progress(0.0, "reading")
    with _about("the log"):
        logs = {"log": (training := read_log(log, inputs, outputs, sample_time, time))}
    if test is not None:
        with _about("the test log"):
            logs["test log"] = _read_test(test, training, inputs, outputs, sample_time, time)
    names = training.outputs + training.inputs
    try:
        model = PlantModel.fit(training.u, training.y, kind, training.sample_time, names, progress)
    except ValueError as error:  # what was left out of the log is often the cause
        raise ValueError(". Note: ".join([str(error), *training.notes])) from None
    runs = [Run(title, each, model.simulate(each.u, each.y)) for title, each in logs.items()]
    progress(1.0, "done")
    file = model.file.model_copy(update={"named": training.named})
    return Identification(file, _report(model, runs), runs)


@contextlib.contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from None


def _read_test(
    path: Path,
    training: Log,
    inputs: Sequence[str],
    outputs: Sequence[str],
    sample_time: float | None,
    time: str | None,
) -> Log:
    test = read_log(path, inputs, outputs, sample_time, time)
    if test.sample_time and training.sample_time and test.sample_time != training.sample_time:
        test = read_log(path, inputs, outputs, training.sample_time, time)
        if test.sample_time != training.sample_time:
            raise ValueError(
                f"its rows are further apart than the log's {training.sample_time:g} s: "
                f"pass --sample-time {test.sample_time:g}"
            )
    if not scored_readings(test).any(axis=0).all():
        raise ValueError(f"too few rows: the first {STATE_ROWS} only set the model's state")
    return test


def _report(fitted: PlantModel, runs: list[Run]) -> Report:
    log, file, model = runs[0].log, fitted.file, fitted.file.to_model()
    stride = file.sampling.stride

    def by_output(values: Vector) -> dict[str, float | None]:
        pairs = zip(log.outputs, values.tolist(), strict=True)
        return {name: value if np.isfinite(value) else None for name, value in pairs}

    return Report(
        kind=file.kind,
        outputs=log.outputs,
        inputs=log.inputs,
        rows=len(log.y),
        sample_time=log.sample_time,
        model_sample_time=file.sample_time,
        orders={name: _lags(model, i, i).size for i, name in enumerate(log.outputs)},
        delays={
            output: {
                name: _dead_time(model, i, j) * stride
                for j, name in enumerate(log.inputs, model.outputs)
            }
            for i, output in enumerate(log.outputs)
        },
        parameters=model.theta.size,
        comparison=[
            Comparison(kind=kind, parameters=best.theta.size, held_out_rmse=by_output(errors))
            for kind, best, errors in fitted.comparison
        ],
        held_out_rmse=by_output(fitted.comparison[0].held_out_rmse),
        train_rmse=by_output(runs[0].rmse()),
        test_rmse=by_output(runs[1].rmse()) if len(runs) > 1 else None,
        equation=str(fitted) if file.kind in ("linear", "rational") else None,
        centres=_centres(model, Record(log.y, log.u).thinned(stride))
        if file.kind == "rbf"
        else None,
        notes=[
            *log.notes,
            *(f"test log: {n}" for r in runs[1:] for n in r.log.notes),
            *_remarks(fitted, log),
        ],
    )


def _lags(model: Model, output: int, signal: int) -> Indices:
    """In the output's linear part, or anywhere if it has none."""
    terms = model.column[model.row == output] if model.row.size else np.arange(model.lag.size)
    return model.lag[terms][(model.signal[terms] == signal) & model.is_direct[terms]]


def _dead_time(model: Model, output: int, signal: int) -> int:
    """0 if the signal does not reach the output."""
    return min(_lags(model, output, signal).tolist(), default=0)


def _centres(model: Model, record: Record) -> list[Centre]:
    segment = max(record.segments(), key=lambda segment: segment.stop - segment.start)
    window = record.window(segment, 0, segment.stop - segment.start, Limits.none(model.outputs))
    x = regressors(model, window, window.measured)  # a network reads no inner state
    chosen, shares = rank_centres(model, x[:: len(x) // RANKING_ROWS + 1])
    positions = model.gaussians.centres.T
    share = np.bincount(chosen, shares, len(positions))
    return [
        Centre(position=positions[i].tolist(), contribution=share[i]) for i in np.argsort(-share)
    ]


def _remarks(fitted: PlantModel, log: Log) -> Iterator[str]:
    sampling = fitted.file.sampling
    if log.sample_time is None:
        yield "the log has no time column: pass --sample-time for a model that a loop can use"
    stretches, every = (len(Record(log.y, log.u).segments(n)) for n in (SHORTEST_SEGMENT, 2))
    if stretches > 1:
        yield f"gaps split the log into {stretches} stretches; nothing is learned across them"
    if every > stretches:
        yield f"{every - stretches} stretch(es) of under {SHORTEST_SEGMENT} rows were left out"
    if sampling.stride > 1:
        yield f"the log is oversampled, so the model takes one step every {sampling.stride} rows"
    if sampling.lead:
        yield "each row's outputs answer the same row's inputs; a loop sees them a sample later"
    for name, limits in zip(log.outputs, sampling.saturation, strict=False):
        yield from (f"{name!r} saturates at {limit:g}" for limit in limits if limit is not None)
    model = fitted.file.to_model()
    for (i, output), (j, name) in product(enumerate(log.outputs), enumerate(log.inputs)):
        if model.kind == Kind.LINEAR and not _lags(model, i, model.outputs + j).size:
            yield f"the log shows no effect of {name!r} on {output!r}"
    if fitted.is_unstable:
        yield "the plant is unstable in open loop, so the free run diverges and says nothing"
        return
    shares = fitted.comparison[0].held_out_rmse / np.nanstd(log.y, axis=0)
    for name in np.array(log.outputs)[shares > POOR_FIT]:
        yield f"the inputs explain little of {str(name)!r}: do not start a loop from this model"
