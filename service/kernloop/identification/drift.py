"""A state for a level that creeps through the whole record, as while a plant warms up.

    A(q) (1 - p / q) y = B(q) (1 - p / q) u + bias

The inputs do not reach the new pole, so every gain, lag and dead time stays as it was. A free run
takes the creeping level from its first readings.
"""

from collections import defaultdict

import numpy as np

from kernloop.identification.estimated import Estimated
from kernloop.identification.held_out import errors_by_output, score
from kernloop.identification.linear_parts import LinearParts
from kernloop.identification.simulation_error import Fit, Window, at_rest, minimise
from kernloop.models.model import Model, linear_model
from kernloop.runtime.state import Vector

LASTS = 2.0  # lengths of the record. One record cannot tell this from any slower creep.
WORTHWHILE = 0.9  # of the held-out error. Higher adds the state for any slow noise.


def with_any_drift(first: Estimated, parts: LinearParts) -> tuple[Model, Vector]:
    """The estimator's model, with the state if that pays, and its weighted held-out errors."""
    model, errors = first.model, first.held_out_rmse(parts.folds)
    if model.inner.size or first.estimate.is_under_feedback or first.estimate.is_step_test:
        return model, errors
    creeping = _with_pole(model, np.exp(-1 / (LASTS * len(first.record.y))))

    def levelled(start: Model, windows: list[Window]) -> Fit:
        return minimise(at_rest(start, windows), windows, 6, free=slice(start.row.size, None))

    plain, better = (
        score(parts.folds, lambda _, windows, start=start: levelled(start, windows))  # type: ignore[misc]
        for start in (model, creeping)
    )
    if better.error < WORTHWHILE * plain.error and better.restarted < plain.restarted:
        return levelled(creeping, parts.windows).model, errors_by_output(better.fits, parts.folds)
    return model, errors


def _with_pole(model: Model, pole: float) -> Model:
    columns: dict[tuple[int, int], Vector] = defaultdict(lambda: np.zeros(model.outputs))
    for i, unit in enumerate(np.eye(model.outputs)):
        columns[i, 0] += pole * unit
    for signal, lag, column in zip(model.signal, model.lag, model.matrix.T, strict=True):
        columns[signal, lag] += column
        columns[signal, lag + 1] -= pole * column
    terms, bias = sorted(columns), (1 - pole) * model.theta[model.row.size :]
    return linear_model(terms, np.transpose([columns[term] for term in terms]), bias, model.inputs)
