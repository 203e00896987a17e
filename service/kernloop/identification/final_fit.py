"""From the folds' fits to the one model that is handed back."""

from collections.abc import Sequence

import numpy as np

from kernloop.identification.budget import Budget, effort
from kernloop.identification.held_out import Scored
from kernloop.identification.linear_parts import LinearParts
from kernloop.identification.simulation_error import (
    Fit,
    Window,
    squared_error,
    state_from,
)
from kernloop.models.model import Kind, Model, with_theta
from kernloop.models.perceptron import Perceptron

MOST_READINGS = 100_000


def final_fit(scored: Scored, ridge: float, parts: LinearParts, budget: Budget) -> Model:
    """The mean of the folds' networks, which is steadier than any one. Else a fit to all data."""
    fits, windows = scored.fits, parts.windows
    if len(fits) > 1 and scored.model.kind != Kind.LINEAR:
        mean = Fit(
            mean_model([fit.model for fit in fits]), np.mean([fit.states for fit in fits], axis=0)
        )
        readings = sum(np.count_nonzero(window.weight) for window in windows)
        if squared_error(mean, windows) < readings * scored.error**2:
            return mean.model
    start = min(fits, key=lambda fit: squared_error(fit, windows))
    start = budget.minimise(start, windows, _affordable(start, windows, budget.part(0.3)), ridge)
    rows = sum(len(window.measured) for window in windows)
    more = min(
        rows * budget.left / 10 / effort(start.model, windows), MOST_READINGS / start.model.outputs
    )
    if min(more, len(parts.record.y)) < 1.1 * rows + parts.lead_in:
        return start.model
    windows = parts.cut(int(more))
    start = state_from(start.model, *(window.first(200) for window in windows))
    return budget.minimise(start, windows, _affordable(start, windows, budget), ridge).model


def _affordable(start: Fit, windows: Sequence[Window], budget: Budget) -> int:
    return int(np.clip(budget.left / effort(start.model, windows), 1, 40))


def mean_model(models: Sequence[Model]) -> Model:
    """The mean of their one-step predictions. For mlps that takes all of their hidden units."""
    first, outputs = models[0], models[0].outputs
    if first.kind != Kind.MLP:
        return with_theta(first, np.mean([model.theta for model in models], axis=0))
    hidden = first.perceptron.activation.size
    cuts = np.cumsum([first.first_weight, hidden * first.shift.size, hidden, outputs * hidden])
    linear, w, b, v, c = zip(*(np.split(model.theta, cuts) for model in models), strict=True)
    joined = np.hstack([part.reshape(outputs, hidden) for part in v]).ravel() / len(models)
    theta = np.concatenate([np.mean(linear, axis=0), *w, *b, joined, np.mean(c, axis=0)])
    layer = Perceptron(activation=np.zeros(hidden * len(models)))
    return first.copy().replace(theta=theta, perceptron=layer)
