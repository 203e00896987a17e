"""Checks on a network that its fit to the data cannot make."""

import numpy as np

from kernloop.models.model import Kind, Model, jacobians
from kernloop.runtime.state import Matrix

PROBES = 100
WEAK = 0.15  # the quantile of a gain, over the data, that counts as its weak end
BEYOND = 0.5  # of the data's extent, on each side
STEEPEST = 2.0  # times the steepest slope on the data, anywhere
FAINTEST = 0.1  # of that, anywhere


def is_plausible(model: Model, x: Matrix) -> bool:
    """x holds the regressors that it was fitted to."""
    rng = np.random.default_rng(0)
    seen = x[rng.integers(len(x), size=PROBES)]
    d_x = jacobians(model, seen)
    if not np.isfinite(d_x).all():
        return False

    # A controller soon pairs outputs with inputs that the record never held together.
    # A gain that has one sign on the data must keep it there. Each output's strongest input, and
    # each input's strongest effect, must have one.
    belongs = model.signal[:, None] == np.arange(model.outputs + model.inputs)
    levels = belongs.argmax(axis=0)
    low, high = x[:, levels].min(axis=0), x[:, levels].max(axis=0)
    if model.kind != Kind.KPCA:  # only that kind goes on safely beyond its data
        margin = BEYOND * (high - low) + 0.2
        low, high = (
            np.maximum(low - margin, np.minimum(low, -1)),
            np.minimum(high + margin, np.maximum(high, 1)),
        )
    elsewhere = low + (high - low) * rng.uniform(-0.2, 1.2, (PROBES, len(low))).clip(0, 1)
    unseen = seen + (elsewhere - seen[:, levels]) @ belongs.T
    slopes = np.r_[d_x, jacobians(model, unseen)] @ belongs
    steepest = np.abs(slopes).sum(axis=2)
    if (steepest > STEEPEST * steepest[:PROBES].max(axis=0)).any():
        return False
    gains = slopes[:, :, model.outputs :]
    typical = np.median(gains[:PROBES], axis=0)
    gains *= np.sign(typical)
    weak = np.quantile(gains[:PROBES], WEAK, axis=0)
    size = np.abs(typical)
    is_main = (size == size.max(axis=1)[:, None]) | (size == size.max(axis=0))
    if (weak < 0)[is_main].any():
        return False
    matters = (weak > 0) & (is_main | (size > 0.3 * size.max(axis=1)[:, None]))
    return bool((gains > FAINTEST * weak)[:, matters].all())
