"""Maximum-likelihood fit of a whole model's network, its noise, and the times of sudden steps.

Each round takes one Gauss-Newton step on the filter's innovations, rescales each variance by
sum r^2 / sum N (MacKay's rule), and gives a step its own variance wherever r^2 / N stands out.
So a load step is explained as a step, and is not learned as dynamics.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from kernloop.estimation.dataset import Dataset
from kernloop.estimation.innovations import Pass, filter_forward, make_pass, smooth_backward, whiten
from kernloop.estimation.state_space import (
    Noise,
    StateSpace,
    input_reach,
    make_state_space,
    per_source,
    with_model,
)
from kernloop.models.model import Model, gradients, predictions, with_theta
from kernloop.runtime.state import Matrix, Vector

LARGEST_JUMP = 0.3**2
MOST_DRIFT = 0.05**2  # over the loop's time scale; more would let the noise excuse a poor model
MOST_MOTION_NOISE = 0.3**2
DRIFT_LASTS = 10.0  # time scales


@dataclass(frozen=True)
class Fit:
    space: StateSpace
    noise: Noise
    jumps: Matrix  # (rows, sources) variances
    anchor: Vector  # where the ridge pulls the network's weights,
    spread: float  # and the standard deviation that it allows them
    cost: float = np.inf  # -2 log-likelihood, with the price of the jumps and the ridge
    plant_cost: float = np.inf  # the same, of the rows that show the plant

    @property
    def model(self) -> Model:
        return self.space.model

    def stepped(self, step: Vector) -> "Fit":
        model = with_theta(self.model, self.model.theta + step)
        return replace(self, space=with_model(self.space, model))


def first_noise(model: Model, sensor: Vector, scale: float) -> Noise:
    """Where the estimates start, and what a model that came without a record is given."""
    drift = 1e-7 / scale**2
    own = 3e-5 if model.outputs == 1 else 1e-3  # with one output, the inputs' loads stand for it
    return Noise(
        sensor=sensor,
        drift=per_source(model, 1e-6, 0, bias=1e-7, shift=1e-9, slow=1e-7, step=1e-10, drift=drift),
        motion_noise=per_source(model, 1e-3, 0, bias=1e-3, shift=1e-3),
        jump=per_source(model, 3e-3, 1.5e-2, bias=own, shift=1e-6, slow=3e-5),
        drift_lasts=DRIFT_LASTS * scale,
    )


def start_fit(model: Model, noise: Noise, data: Dataset) -> Fit:
    jumps, anchor = (
        np.zeros((len(data.restarts), noise.drift.size)),
        model.theta[model.first_weight :],
    )
    return Fit(make_state_space(model, noise), noise, jumps, anchor.copy(), 1.0)


def run_filter(fit: Fit, data: Dataset) -> Pass:
    run = make_pass(fit.space, data)
    filter_forward(run, fit.noise, fit.jumps)
    return run


def regression(run: Pass, model: Model) -> np.ndarray:
    """[A, e], as (rows, outputs, parameters + 1): after a step s, the innovations are e - A s.

    The model may be any that has the terms of the one that made the pass.
    """
    base = run.space.model
    columns = np.zeros((len(run.x), model.outputs, model.theta.size + 1))
    gradients(model, run.x, columns)
    if model is not base:
        columns[:, :, -1] = predictions(base, run.x) - predictions(model, run.x)
    whiten(run, columns, *np.zeros((2, run.state.size, columns.shape[2])))
    columns[:, :, -1] += run.errors
    return columns


def gram_of(columns: np.ndarray, weights: Vector) -> Matrix:
    rows = (columns * np.sqrt(weights)[:, None, None]).reshape(-1, columns.shape[2])
    return rows.T @ rows


def solve_step(gram: Matrix, fit: Fit) -> Vector:
    """From the normal equations of the data, the ridge, and a loose hold on the linear part."""
    model = fit.model
    on_output = model.signal[model.column] < model.outputs
    reach = np.maximum(input_reach(model)[model.row], 0.01)
    precision = np.concatenate(
        [
            np.where(on_output, 1.0, reach**-2.0),
            np.full(model.outputs, 0.1),
            np.full(fit.anchor.size, fit.spread**-2.0),
        ]
    )
    pull = np.zeros(model.theta.size)
    pull[model.first_weight :] = fit.anchor - model.theta[model.first_weight :]
    matrix, diagonal = gram[..., :-1, :-1].copy(), np.arange(pull.size)
    matrix[..., diagonal, diagonal] = (1 + 1e-13) * matrix[..., diagonal, diagonal] + precision
    return np.linalg.solve(matrix, (gram[..., :-1, -1] + precision * pull)[..., None])[..., 0]


def with_jumps_found(fit: Fit, data: Dataset) -> Fit:
    """Under a generous drift each step shows only nearby, so they can all be found at once.

    Under little motion noise a step of a gain does not pass for the model's error.
    """
    usual = first_noise(fit.model, fit.noise.sensor, data.scale)
    drift, motion_noise = np.maximum(fit.noise.drift, usual.drift), fit.noise.motion_noise.copy()
    of_inputs = slice(2 * fit.model.inputs + fit.model.outputs)
    motion_noise[of_inputs] = np.minimum(motion_noise[of_inputs], 3 * usual.motion_noise[of_inputs])
    probing = replace(fit, noise=fit.noise.replace(drift=drift, motion_noise=motion_noise))
    for _ in range(3):
        run = run_filter(probing, data)
        probing = replace(probing, jumps=_revise_noise(probing, run, run.errors, data).jumps)
    between = fit.noise.replace(drift=np.sqrt(drift * fit.noise.drift))
    return replace(fit, jumps=probing.jumps, noise=between)


def polish(fit: Fit, data: Dataset, rounds: int, hold_model: bool = False) -> Fit:
    """The best of up to `rounds` rounds. A round that makes things worse is retried, shorter."""
    best = last = replace(fit, cost=np.inf)
    total = data.recency.sum()
    for remaining in range(rounds, -1, -1):
        run = run_filter(fit, data)
        fit = _with_costs(fit, run, data)
        if not fit.cost < last.cost + 0.05 * total:
            if last.cost == np.inf or hold_model:
                break
            fit = last.stepped(0.3 * (fit.model.theta - last.model.theta))
            continue
        converged = abs(fit.cost - last.cost) < 2.0 + 0.003 * total
        best, last = min(best, fit, key=lambda candidate: candidate.cost), fit
        if converged or not remaining:
            break
        if hold_model:
            fit = _revise_noise(fit, run, run.errors, data)
            continue
        columns = regression(run, fit.model)
        step = solve_step(gram_of(columns, data.weights), fit)
        fit = _revise_noise(fit, run, columns @ np.append(-step, 1.0), data).stepped(step)
    return best


def _jump_scores(model: Model) -> Vector:
    """The r^2 / N that a step needs. The lower, the likelier that kind is held to be."""
    rare = dict.fromkeys(["bias", "shift", "step"], 50.0)
    return per_source(model, 25.0, 40.0, slow=30.0, drift=1e9, pulse=1e9, rhythm=1e9, **rare)


def _with_costs(fit: Fit, run: Pass, data: Dataset) -> Fit:
    rows = (run.errors**2 + 2 * np.log(run.spreads)).sum(axis=1)
    rows += (fit.jumps > 0) @ (0.7 * _jump_scores(fit.model))
    weights = fit.model.theta[fit.model.first_weight :]
    ridge = (((weights - fit.anchor) / fit.spread) ** 2).sum()
    costs = np.array([data.recency, data.weights]) @ rows + ridge
    cost, plant_cost = np.where(np.isfinite(costs), costs, np.inf).tolist()
    return replace(fit, cost=cost, plant_cost=plant_cost)


def _revise_noise(fit: Fit, run: Pass, errors: Matrix, data: Dataset) -> Fit:
    sources = fit.noise.drift.size
    scores, precisions = np.zeros((2, len(errors), sources + fit.model.outputs))
    smooth_backward(run, errors, scores, precisions)
    precisions = np.maximum(precisions, 1e-9)
    misfit = max(1.0, float((errors**2).sum() / data.seen.sum()))
    # Clipped, so that a step which is about to get its own variance does not inflate the rest.
    energy = np.minimum(scores**2, 16 * misfit * precisions)

    def factor(share: Matrix | float, part: slice) -> Vector:
        seen, expected = (data.recency @ (share * a[:, part]) + 1e-12 for a in (energy, precisions))
        return np.clip(seen / expected, 0.03, 100.0)

    process, sensors = slice(sources), slice(sources, None)
    drift = fit.noise.drift * factor(1.0, process) ** 1.5
    motion_noise = fit.noise.motion_noise * factor(run.motions, process) ** 1.5
    noise = fit.noise.replace(
        sensor=np.maximum(fit.noise.sensor * factor(1.0, sensors), data.sensor_floor),
        drift=_within(drift, 1e-14, MOST_DRIFT / data.scale),
        motion_noise=_within(motion_noise, 1e-6, MOST_MOTION_NOISE),
    )
    jumps = _revise_jumps(fit, scores[:, process], precisions[:, process], misfit, data)
    return replace(fit, noise=noise, jumps=jumps)


def _within(variances: Vector, low: float, high: float) -> Vector:
    """A source that is off stays off."""
    return np.where(variances > 0, np.clip(variances, low, high), 0.0)


def _revise_jumps(
    fit: Fit, scores: Matrix, precisions: Matrix, misfit: float, data: Dataset
) -> Matrix:
    """Keep each jump that still pays its way, and add the strongest new one of each stretch."""
    without = np.maximum(1 - fit.jumps * precisions, 1e-9)  # takes a jump's own variance out
    scores, precisions = scores / without, precisions / without
    strength = scores**2 / precisions / (_jump_scores(fit.model) * misfit)
    strength[data.weights == 0, fit.model.inputs : 2 * fit.model.inputs] = 0.0  # a load would do
    variance = np.minimum((scores / precisions) ** 2, LARGEST_JUMP)
    kept = (fit.jumps > 0) & (strength > 0.7)
    fresh = np.where(fit.jumps > 0, 0.0, strength)
    strongest = maximum_filter1d(fresh.max(axis=1), max(int(3 * data.scale), 10))
    return np.where(kept | ((fresh > 1) & (fresh == strongest[:, None])), variance, 0.0)
