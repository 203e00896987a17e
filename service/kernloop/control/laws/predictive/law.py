"""The predictive law: plan the inputs over a horizon, apply the first, and plan again.

The model is linearised along the last plan, and the cost is minimised by reweighted least squares,
each a box QP. A large step is then checked on the model itself. Input limits and the first move's
rate are hard.
"""

import math

from kernloop.control.laws.predictive.box_qp import solve_box
from kernloop.control.laws.predictive.cost import cost_of, step_length, weigh_errors, weigh_moves
from kernloop.control.laws.predictive.economy import revise_prices
from kernloop.control.laws.predictive.plan import (
    Predictive,
    differentiate,
    interpolate,
    run_plan,
    steerable_points,
)
from kernloop.estimation.observer import Observer
from kernloop.models.model import Kind
from kernloop.runtime.compiled import inlined, kernel
from kernloop.runtime.linalg import add_scaled, clip, copy, dot
from kernloop.runtime.state import Matrix, Vector

MAX_LINEARISATIONS = 3
MAX_REWEIGHTINGS = 16
SETTLED_STEP = 0.004  # a smaller change of the plan ends the reweighting,
RELINEARISED_STEP = 0.05  # and a larger one calls for a new linearisation
TOLERANCE = 1.5  # a step that multiplies the cost by more is taken back,
BACKTRACK, MAX_BACKTRACKS = 0.6, 3  # by this share at a time


@inlined
def _improve(law: Predictive, previous: Vector) -> None:
    """Minimise the cost on the linearised model."""
    problem, step, m = law.problem, law.step, previous.size
    for _ in range(MAX_REWEIGHTINGS):
        problem.hessian.fill(0.0)
        problem.slope.fill(0.0)
        weigh_errors(law)
        weigh_moves(law, previous)
        for a in range(step.size):
            problem.slope[a] -= dot(problem.hessian[a], problem.x)  # from about x to about 0
        copy(problem.x, step)
        solve_box(problem)
        settled = True
        for a in range(step.size):
            step[a] = problem.x[a] - step[a]
            settled &= abs(step[a]) < 0.02 * abs(problem.x[a] - previous[a % m]) + SETTLED_STEP
        if settled:
            return
        add_scaled(step_length(law, m) - 1.0, step, problem.x)


@kernel
def _backtrack(law: Predictive, observer: Observer, signals: Matrix, k: int, u: Vector) -> bool:
    """Shorten the step until the model itself finds it not much worse. False if it never does."""
    x, limit = law.problem.x, TOLERANCE * cost_of(law, law.start, u)
    for _ in range(MAX_BACKTRACKS):
        run_plan(law, observer, signals, k)
        if cost_of(law, x, u) <= limit:
            return True
        for a in range(x.size):
            x[a] += BACKTRACK * (law.start[a] - x[a])
    return False


@kernel
def widen_trust(law: Predictive) -> None:
    for j in range(law.least.size):
        law.least[j] = max(law.least[j] - law.widening, -1.0)
        law.most[j] = min(law.most[j] + law.widening, 1.0)


@kernel
def predictive_restart(law: Predictive, u: Vector) -> None:
    for t in range(law.inputs.shape[0]):
        copy(u, law.inputs[t])


@kernel
def predictive_move(
    law: Predictive,
    observer: Observer,
    signals: Matrix,
    k: int,
    low: Vector,
    high: Vector,
    u: Vector,
) -> None:
    """Replace u, the last move, by the next one in [low, high], or by NaN if the forecast is NaN.

    Rows from k on are overwritten.
    """
    problem, m = law.problem, u.size
    for a in range(problem.x.size):
        j, t = a % m, law.knots[a // m]
        reach = law.tuning.rate[j] * t * (low[j] < high[j])  # a pinned input stays pinned
        problem.low[a] = clip(law.least[j], low[j] - reach, high[j])
        problem.high[a] = clip(law.most[j], low[j], high[j] + reach)
        planned = law.inputs[min(t + 1, law.blend.size - 1), j]
        problem.x[a] = clip(planned, problem.low[a], problem.high[a])
    if law.economy.worth:
        last = problem.x.size - m
        revise_prices(
            law.economy, law.weight, problem.x[last:], problem.low[last:], problem.high[last:]
        )
    run_plan(law, observer, signals, k)
    for _ in range(MAX_LINEARISATIONS):
        differentiate(law, observer)
        law.counted = steerable_points(law) if law.slopes.shape[0] else law.points.size
        _improve(law, u)
        farthest = 0.0
        for a in range(problem.x.size):
            farthest = max(farthest, abs(problem.x[a] - law.start[a]))
        is_exact = observer.space.model.kind == Kind.LINEAR or farthest < RELINEARISED_STEP
        if is_exact or not _backtrack(law, observer, signals, k, u):
            break
    interpolate(law)
    copy(problem.x, u)
    for y in law.y[-1]:
        if math.isnan(y):
            u.fill(math.nan)
