"""From a record to one model: the linear parts, a race for each kind of network, and the choice."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from kernloop.config import KindName
from kernloop.identification.held_out import Scored, effort, errors_by_output
from kernloop.identification.linear_parts import FIT_READINGS, LinearParts, find_linear_parts
from kernloop.identification.model_file import Sampling
from kernloop.identification.networks import Race
from kernloop.identification.orders import NEGLIGIBLE
from kernloop.identification.record import Record, saturation
from kernloop.identification.simulation_error import Fit, at_rest, minimise, squared_error
from kernloop.models.model import Kind, Model, rescaled, with_theta
from kernloop.models.perceptron import Perceptron
from kernloop.state import Matrix, Vector

Progress = Callable[[float, str], None]  # the share that is done, and the present stage

NETWORKS: tuple[KindName, ...] = ("mlp", "kpca", "rbf", "rational")
SHORT_EFFORT, LONG_EFFORT = 9.0, 45.0  # in all, on 1,000 readings and on FIT_READINGS or more
NONLINEAR_SHARE = 0.9  # a network has to cut the linear model's error to this share
FINAL_READINGS = 100_000


class Finalist(NamedTuple):
    kind: KindName
    model: Model  # in the user's units
    held_out_rmse: Vector


class Outcome(NamedTuple):
    sampling: Sampling
    comparison: list[Finalist]  # the best of each kind, as it stood in the race
    choices: Iterator[Finalist]  # best first, each refitted to all the data when it is asked for


def search(record: Record, kind: KindName | None, progress: Progress) -> Outcome:
    outputs = record.y.shape[1]
    limits = np.array([saturation(column) for column in record.y.T])
    stride = record.widest_stride(FIT_READINGS // outputs)
    record = record.thinned(stride)
    offset, scale = np.nanmean(np.hstack(record), axis=0), np.nanstd(np.hstack(record), axis=0)
    record = record.rescaled(offset, scale)
    scaled_limits = (limits - offset[:outputs, None]) / scale[:outputs, None]
    total = float(np.interp(len(record.y), [1000, 10_000], [SHORT_EFFORT, LONG_EFFORT]))

    with threadpool_limits(1):  # the matrices are small, and sums must not depend on the cores
        parts = find_linear_parts(
            record,
            scaled_limits,
            0.25 * total,
            lambda done: progress(0.25 * done, "delays and orders"),
        )
        kinds = NETWORKS if kind is None else [name for name in NETWORKS if name == kind]
        races = _run_races(
            [Race(name, parts, offset, scale) for name in kinds], 0.65 * total, progress
        )

    def finalist(name: KindName, model: Model, scored: Scored) -> Finalist:
        errors = errors_by_output(scored.fits, parts.folds) / parts.weight * scale[:outputs]
        return Finalist(name, rescaled(model, -offset / scale, 1 / scale), errors)

    def choices() -> Iterator[Finalist]:
        entries: list[tuple[KindName, Scored, float]] = [
            (race.kind, trial.scored, trial.ridge) for race in races for trial in race.history
        ]
        if kind in (None, "linear"):
            entries += [("linear", scored, 0.0) for scored in parts.candidates]

        def handicapped(entry: tuple[KindName, Scored, float]) -> float:
            is_first = entry[1] is parts.candidates[0]
            return (entry[1].error + NEGLIGIBLE) * (
                NONLINEAR_SHARE if is_first else 1 - 0.05 * (entry[0] == "linear")
            )

        whole = record.led() if parts.lead else record
        for name, scored, ridge in sorted(entries, key=handicapped):
            if np.isfinite(scored.error):
                with threadpool_limits(1):
                    models = _refitted(scored, ridge, parts, whole, scaled_limits, 0.1 * total)
                yield from (finalist(name, model, scored) for model in models)

    best = [("linear", parts.candidates[0]), *((race.kind, race.best.scored) for race in races)]
    bounds = [[value if np.isfinite(value) else None for value in pair] for pair in limits.tolist()]
    sampling = Sampling.model_validate({"stride": stride, "lead": parts.lead, "saturation": bounds})
    return Outcome(sampling, [finalist(name, s.model, s) for name, s in best], choices())


def _run_races(races: list[Race], allowance: float, progress: Progress) -> list[Race]:
    """The first race tries every linear part, and the others take the two that served it best."""
    bases = list(range(len(races[0].parts.candidates))) if races else []
    for done, race in enumerate(races):
        progress(0.25 + 0.5 * done / len(races), race.kind)
        share = 0.7 * allowance * (2 if done == 0 else 1) / (len(races) + 1)
        race.start(bases, 0.55 * share)
        race.go_on(0.45 * share)
        ranked = [trial.base for trial in sorted(race.history, key=lambda trial: trial.error)]
        bases = list(dict.fromkeys(ranked + bases))[:2]
    races = [race for race in races if race.history]
    for done, race in enumerate(sorted(races, key=lambda race: race.best.error)[:2]):
        progress(0.75 + 0.1 * done, f"refining {race.kind}")
        race.go_on(allowance * (0.1 if done else 0.2))
    return races


def _refitted(
    scored: Scored,
    ridge: float,
    parts: LinearParts,
    record: Record,
    limits: Matrix,
    allowance: float,
) -> list[Model]:
    """The folds' fits made into one model that has seen all the data, then the first fold's own.

    Their mean is steadier than any one network, where it fits at all.
    """
    fits, windows = scored.fits, parts.windows
    mean = Fit(_mean([fit.model for fit in fits]), np.mean([fit.states for fit in fits], axis=0))
    readings = sum(np.count_nonzero(window.weight) for window in windows)
    fits_well = squared_error(mean, windows) < readings * scored.error**2
    if len(fits) > 1 and mean.model.kind != Kind.LINEAR and fits_well:
        return [mean.model, fits[0].model]
    start = min(fits, key=lambda fit: squared_error(fit, windows))
    rows = min(
        int(allowance / 8 / effort(start.model, 10_000) * 10_000),
        FINAL_READINGS // start.model.outputs,
    )
    if min(rows, len(record.y)) > 1.1 * sum(len(window.measured) for window in windows):
        more = record.windows(rows, parts.lead_in, limits)
        windows = [window._replace(weight=window.weight * parts.weight) for window in more]
        firsts = [window.first(200) for window in windows]
        start = minimise(at_rest(start.model, firsts), firsts, 5, free=slice(0))
    iterations = allowance / effort(start.model, sum(len(window.measured) for window in windows))
    return [minimise(start, windows, int(np.clip(iterations, 2, 20)), ridge).model, fits[0].model]


def _mean(models: Sequence[Model]) -> Model:
    """The mean of their one-step predictions. For mlps that takes all of their hidden units."""
    first = models[0]
    if first.kind != Kind.MLP:
        return with_theta(first, np.mean([model.theta for model in models], axis=0))
    hidden = first.perceptron.activation.size
    cuts = np.cumsum(
        [first.first_weight, hidden * first.shift.size, hidden, first.outputs * hidden]
    )
    linear, w, b, v, c = zip(*(np.split(model.theta, cuts) for model in models), strict=True)
    joined = np.hstack([part.reshape(first.outputs, hidden) for part in v]).ravel() / len(models)
    theta = np.concatenate([np.mean(linear, axis=0), *w, *b, joined, np.mean(c, axis=0)])
    layer = Perceptron(activation=np.zeros(hidden * len(models)))
    return first.copy().replace(theta=theta, perceptron=layer)
