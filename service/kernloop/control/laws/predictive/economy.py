"""Where spare inputs settle: at the cheapest mix that does to the outputs what the plan does.

    minimise  sum_j cost_j |u_j - rest_j|   subject to  K u = K u_plan,  and the limits

The multipliers of that constraint put a price on each input's effect. The plan pays each input's
cost less that price. For an input that is needed the two cancel, so there is no offset. An
output with a band is left out of K, so the plan may use the band to save.
"""

import math

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.laws.predictive.box_qp import BoxProblem, make_box_problem, solve_box
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import clip, copy, dot
from kernloop.runtime.state import Matrix, State, Vector

STIFFNESS = 1e4  # of the constraint
SOFTNESS = 0.01  # rounds off |u - rest|
URGE = 12.0  # what a unit of cost, paid over the whole horizon, is worth in moves of that size


class Economy(State):
    cost: Vector  # (inputs,) all 0 unless there are spare inputs
    rest: Vector
    price: Vector
    gain: Matrix  # (outputs, inputs) K, each row of unit length or 0
    worth: float  # of a unit of cost in each tick, beside the errors
    mix: BoxProblem
    spacing: Vector = np.zeros(0)  # (inputs,) between levels; empty unless a trim could spare them


def make_economy(config: LoopConfig, gain: Matrix, move_cost: float, horizon: int) -> Economy:
    wanted = np.array([output.weight > 0 for output in config.outputs])
    cost = np.array([u.cost for u in config.inputs]) * (len(config.inputs) > wanted.sum())
    rest = np.array([2 * (u.resting - u.min) / u.span - 1 for u in config.inputs])
    length = np.linalg.norm(gain, axis=1, keepdims=True) + 1e-12
    spacing = np.array([2 * u.spacing / u.span for u in config.inputs])
    gain = (wanted & [not output.band for output in config.outputs])[:, None] * gain / length
    has_trim = spacing.any() and sum(not u.spacing for u in config.inputs) >= wanted.sum()
    return Economy(
        cost=cost / (cost.mean() or 1.0),
        rest=np.where(np.abs(rest) == 1, 1.05 * rest, rest),  # so that a limit is met exactly
        price=np.zeros(len(cost)),
        gain=gain,
        worth=URGE * move_cost / horizon * cost.any(),
        mix=make_box_problem(len(cost)),
        spacing=spacing if has_trim else np.zeros(0),
    )


@kernel
def cost_slope(economy: Economy, j: int, u: float) -> tuple[float, float]:
    """The slope of input j's cost at u, and the curvature of a parabola that stays above it."""
    curvature = economy.cost[j] / math.sqrt((u - economy.rest[j]) ** 2 + SOFTNESS**2)
    return curvature * (u - economy.rest[j]), curvature


@kernel
def revise_prices(
    economy: Economy, weight: Vector, plan: Vector, low: Vector, high: Vector
) -> None:
    """One step towards the cheapest mix. `plan` holds the inputs at which the plan ends."""
    mix, gain, price = economy.mix, economy.gain, economy.price
    copy(low, mix.low)
    copy(high, mix.high)
    mix.hessian.fill(0.0)
    for j in range(plan.size):
        for i in range(weight.size):
            for other in range(plan.size if weight[i] else 0):
                mix.hessian[j, other] += STIFFNESS * gain[i, j] * gain[i, other]
        mix.x[j] = clip(mix.x[j], low[j], high[j])
        slope, price[j] = cost_slope(economy, j, mix.x[j])
        price[j] += 1e-2
        mix.slope[j] = slope - price[j] * mix.x[j] - dot(mix.hessian[j], plan)
        mix.hessian[j, j] += price[j]
    solve_box(mix)
    for j in range(plan.size):
        mix.hessian[j, j] -= price[j]
        price[j] = dot(mix.hessian[j], plan) - dot(mix.hessian[j], mix.x)
