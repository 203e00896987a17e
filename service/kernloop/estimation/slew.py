"""Actuators that cannot jump, such as a motorised valve or a drive with a ramp.

    position(k) = position(k-1) + clip(u(k) - position(k-1), -slew, slew)

Large moves then look slower than small ones, and no linear model suits both. So the plant is
fitted to the positions, and the law keeps its moves within the slew, where the two are the same.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernloop.estimation.dataset import Dataset
from kernloop.estimation.estimate import Linear
from kernloop.estimation.path_fit import OutputProblem, PathFit
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import clip
from kernloop.runtime.state import Matrix, Vector

NO_SLEW = 4.0  # twice the range in a tick
STROKES = (8.0, 20.0, 50.0)  # ticks from limit to limit, that are tried first
REFINEMENTS = (1.5, 1.2, 1.1)  # factors
SLEW_PRICE = 25.0  # in -2 log-likelihood. A slew that is not there would slow the loop for good.
CHANGE_PRICE = 4.0  # that of changing one that is known


@dataclass(frozen=True)
class _Candidate:
    slew: Vector
    fits: list[PathFit]

    def cost(self) -> float:
        return sum(fit.cost for fit in self.fits)


@kernel
def _follow(signals: Matrix, first: int, slew: Vector) -> None:
    for k in range(1, signals.shape[0]):
        for j in range(slew.size):
            last = signals[k - 1, first + j]
            signals[k, first + j] = clip(signals[k, first + j], last - slew[j], last + slew[j])


def slewed(data: Dataset, slew: Vector) -> Dataset:
    """With the actuators' positions in place of the moves."""
    _follow(signals := data.signals.copy(), data.outputs, slew)
    return replace(data, signals=signals)


def likeliest_slew(data: Dataset, linear: Linear, slew: Vector) -> Vector:
    """`linear` was fitted under `slew`. Each input's is varied in turn, and the paths follow."""

    def tried(start: _Candidate, j: int | slice, rate: float) -> _Candidate:
        other = start.slew.copy()
        other[j] = rate
        view, problems = slewed(data, other), [search.problem for search, _ in linear.searches]
        fits = [
            OutputProblem(view, i, problem.signs, problem.known).descend(fit, 8)
            for i, (problem, fit) in enumerate(zip(problems, start.fits, strict=True))
        ]
        return _Candidate(other, fits)

    best = _Candidate(slew, [fit for _, fit in linear.searches])
    largest = np.abs(np.diff(data.signals[data.first :], axis=0)).max(axis=0)[data.outputs :]
    is_large = slew.size > 2 and (slew == NO_SLEW).all()  # then one trial of all must show a hint
    if is_large and tried(best, slice(None), 2 / STROKES[0]).cost() > best.cost():
        return slew
    for j in range(slew.size):
        is_new, found = slew[j] == NO_SLEW, best
        for rate in [2 / stroke for stroke in STROKES] if is_new else [NO_SLEW]:
            if min(rate, slew[j]) < largest[j] / 2:
                found = min(found, tried(found, j, rate), key=_Candidate.cost)
        if found.slew[j] < largest[j] / 2 and found.cost() <= best.cost() - is_new * SLEW_PRICE / 3:
            for factor in REFINEMENTS:
                near = [tried(found, j, found.slew[j] * factor**way) for way in (1, -1)]
                found = min(found, *near, key=_Candidate.cost)
        if found.cost() < best.cost() - (SLEW_PRICE if is_new else CHANGE_PRICE):
            best = found
    return best.slew
