"""The search for the best network of one kind, by held-out free-run error.

It is a race. Every candidate gets a few iterations under a strong ridge. In each later round the
worse half drops out and the ridge is relaxed, until that stops helping on the held-out data.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernloop.config import KindName, ModelSettings
from kernloop.identification.held_out import Scored, effort, score
from kernloop.identification.linear_parts import LinearParts
from kernloop.identification.simulation_error import (
    Fit,
    Window,
    at_rest,
    depth_of,
    minimise,
    regressors,
    simulated_regressors,
)
from kernloop.models.kinds import GROW
from kernloop.models.model import Model, rescaled, with_theta
from kernloop.models.rational_fit import candidate_terms, detect_ratio, ratio_model
from kernloop.state import Matrix, Vector

FIRST_RIDGE = 30.0  # divided by the number of rows
RELAXATION = 5.0
FIRST_ITERATIONS = 10
ROUND_ITERATIONS = 30
KNOCK_OUT_TERMS = 5  # with more, there are too many monomials to try
KNOCK_OUT_ROWS = 1500


class Trial(NamedTuple):
    """One network in training, on every fold."""

    base: int  # which linear part it grew from
    origins: list[Model]  # where each fold's weights started: the ridge pulls toward these
    scored: Scored
    ridge: float

    @property
    def error(self) -> float:
        return self.scored.error


class Race:
    def __init__(self, kind: KindName, parts: LinearParts, offset: Vector, scale: Vector) -> None:
        """offset and scale turn the windows' signals back into the user's units."""
        self.kind, self.parts, self.offset, self.scale = kind, parts, offset, scale
        self.rows = sum(len(window.measured) for window in parts.windows)
        self.runners: list[Trial] = []
        self.history: list[Trial] = []
        self.idle_rounds = 0

    @property
    def best(self) -> Trial:
        return min(self.history, key=lambda trial: trial.error)

    def start(self, bases: list[int], allowance: float) -> None:
        """Enter as many candidates as the allowance of effort covers, and at least one."""
        for trial in self._candidates(bases):
            iterations = min(int(allowance / self._effort(trial)), FIRST_ITERATIONS)
            if iterations == FIRST_ITERATIONS or not self.runners:
                self.runners.append(self._train(trial, max(iterations, 2)))
                allowance -= iterations * self._effort(trial)

    def go_on(self, allowance: float) -> None:
        while self.runners and self.idle_rounds < 2:
            self.runners.sort(key=lambda trial: trial.error)
            kept = self.runners[: -(-len(self.runners) // 2)]
            cost = sum(map(self._effort, kept))
            iterations = min(int(allowance / cost / min(len(kept), 2)), ROUND_ITERATIONS)
            if iterations < 3:
                return
            allowance -= iterations * cost
            before = min(trial.error for trial in kept)
            relaxed = [trial._replace(ridge=trial.ridge / RELAXATION) for trial in kept]
            self.runners = [self._train(trial, iterations) for trial in relaxed]
            gained = min(trial.error for trial in self.runners) < 0.99 * before
            self.idle_rounds = 0 if gained else self.idle_rounds + 1

    def _effort(self, trial: Trial) -> float:
        return len(self.parts.folds) * effort(trial.scored.model, self.rows)

    def _train(self, trial: Trial, iterations: int) -> Trial:
        def train(n: int, windows: list[Window]) -> Fit:
            start = trial.scored.fits[n]
            return minimise(start, windows, iterations, trial.ridge, trial.origins[n].theta)

        self.history.append(trial._replace(scored=score(self.parts.folds, train)))
        return self.history[-1]

    def _candidates(self, bases: list[int]) -> Iterator[Trial]:
        """Each base's fullest network comes before any base's second."""
        if self.kind == "rational":
            yield from self._bare_ratio()
        grown = [list(self._grown(base))[::-1] for base in bases]
        for rank in range(max(map(len, grown))):
            yield from (trials[rank] for trials in grown if rank < len(trials))

    def _grown(self, base: int) -> Iterator[Trial]:
        starts, windows = self.parts.candidates[base].fits, self.parts.windows
        linear = starts[0].model
        x = simulated_regressors(starts[0], windows)
        y = np.vstack([window.measured[depth_of(linear) :] for window in windows])
        if not np.isfinite(x).all():
            return
        settings = ModelSettings(kind=self.kind, hidden=int(np.clip(self.rows**0.5 / 6, 4, 16)))
        # Only an mlp starts at random, so only there does each fold get its own start.
        seeds = range(len(starts) if self.kind == "mlp" else 1)
        grown = [GROW[self.kind](linear, x, y, settings, np.random.default_rng(s)) for s in seeds]
        gain = _drive(linear, x)
        for networks in zip(*grown, strict=True):
            fits = []
            for n, start in enumerate(starts):
                network = networks[n % len(networks)].replace(gain=gain)
                theta = np.concatenate([start.model.theta, network.theta[linear.theta.size :]])
                fits.append(Fit(with_theta(network, theta), start.states))
            yield Trial(
                base, [fit.model for fit in fits], Scored(np.inf, fits), FIRST_RIDGE / self.rows
            )

    def _bare_ratio(self) -> Iterator[Trial]:
        """The paper's model: no linear part, and the few monomials that survive the knock-out."""
        sizes = [candidate.model.lag.size for candidate in self.parts.candidates]
        small = [base for base, size in enumerate(sizes) if size <= KNOCK_OUT_TERMS]
        if not small:
            return
        base = max(small, key=sizes.__getitem__)
        linear, windows = self.parts.candidates[base].model, self.parts.folds[0].training
        depth, outputs = depth_of(linear), linear.outputs
        x = np.vstack([regressors(linear, window, window.measured) for window in windows])
        y = np.vstack([window.measured[depth:] for window in windows])
        read = np.flatnonzero(
            np.concatenate([window.weight[depth:].all(axis=1) for window in windows])
        )
        rows = read[:: len(read) // KNOCK_OUT_ROWS + 1]
        if len(rows) < 200:
            return
        z = x[rows] * self.scale[linear.signal] + self.offset[linear.signal]
        y = y[rows] * self.scale[:outputs] + self.offset[:outputs]
        weights = detect_ratio(z, y, candidate_terms(z, outputs))
        lags = np.column_stack([linear.signal, linear.lag])
        model = rescaled(
            ratio_model(weights, lags, outputs, linear.inputs), self.offset, self.scale
        )
        fits = [at_rest(model, windows)] * len(self.parts.folds)
        yield Trial(base, [model] * len(fits), Scored(np.inf, fits), 0.0)


def _drive(linear: Model, x: Matrix) -> Vector:
    """How hard the inputs push each output in a sample: the natural size of a network's output."""
    matrix = np.zeros((linear.outputs, x.shape[1]))
    matrix[linear.row, linear.column] = linear.theta[: linear.row.size]
    matrix[:, linear.signal < linear.outputs] = 0
    return (x @ matrix.T).std(axis=0) + 1e-12
