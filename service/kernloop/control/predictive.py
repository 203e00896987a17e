"""The predictive law: plan the inputs over a horizon, apply the first, and plan again.

    minimise  sum_t sum_i weight_i |y_i(t) - r_i(t)|  +  sum_j move_cost_j (travel of u_j)

The plan is piecewise linear between knots that spread out with time. Both absolute values are
rounded off near zero, |e| ~ sqrt(e^2 + softness^2), so that noise is met gently and real errors
firmly. The model is linearised along the last plan, and the cost is minimised by reweighted least
squares, each a box QP. A large step is checked on the model itself. Input limits and the first
move's rate are hard. Output ranges, and the rates between later knots, are stiff penalties.
"""

import math

import numpy as np

from kernloop.compiled import inlined, kernel
from kernloop.control.box_qp import BoxProblem, make_box_problem, solve_box
from kernloop.control.forecast import Forecast, make_forecast, run_forward
from kernloop.control.observer import Observer
from kernloop.control.state_space import StateSpace
from kernloop.linalg import add_scaled, clip, copy, dot
from kernloop.models.model import Kind
from kernloop.state import Cube, Indices, Matrix, State, Vector

MAX_LINEARISATIONS = 3
MAX_REWEIGHTINGS = 16
SETTLED_STEP = 0.004  # a smaller change of the plan ends the reweighting,
RELINEARISED_STEP = 0.05  # and a larger one calls for a new linearisation
TOLERANCE = 1.5  # a step that multiplies the cost by more is taken back,
BACKTRACK, MAX_BACKTRACKS = 0.6, 3  # by this share at a time
RUNAWAY_EFFECT = 10.0  # times the most that a move does on the mean model
MOVE_SOFTNESS = 0.005
RANGE_EDGE = 0.97  # where the penalty on leaving the output range starts
RANGE_STIFFNESS = 3000.0
RATE_STIFFNESS = 300.0
KNOT_GROWTH = 1.7
POINT_GROWTH = 0.12
TAIL = 0.3  # the last error stands for this share of the horizon more


class Tuning(State):
    weight: Vector  # (outputs,)
    error_softness: Vector
    move_cost: Vector  # (inputs,)
    rate: Vector  # largest change in a tick
    slowness: float  # ticks: the time constant that a speed under 1 asks for
    lookahead: int  # ticks for which a ramping setpoint is expected to go on


class Predictive(State):
    tuning: Tuning
    smoothing: Vector  # (inputs,) the weight of a squared move against a squared error
    least: Vector  # (inputs,) how far the model is trusted, which is at most to the limits
    most: Vector
    widening: float = 0.0  # of that range, each tick
    knots: Indices  # ticks from now
    knot_before: Indices  # (horizon,) the plan at tick t is between this knot and the next,
    blend: Vector  # and this far along
    points: Indices  # the ticks at which the error is counted,
    spans: Vector  # and how many ticks each stands for
    reference: Matrix  # (horizon, outputs)
    inputs: Matrix  # (horizon, inputs) the last plan
    forecast: Forecast
    sensitivity: Cube  # (horizon, outputs, knots * inputs): d y / d (inputs at the knots)
    problem: BoxProblem  # its x is the inputs at the knots
    start: Vector  # the x about which the model was linearised
    step: Vector
    counted: int = 0  # how many of the points the linearisation holds for
    planned: Matrix  # (points, outputs) the outputs under x


def make_predictive(space: StateSpace, tuning: Tuning, horizon: int, delay: int) -> Predictive:
    outputs, inputs = space.y.size, space.model.inputs
    knots, points = [0], [int(space.first_lag.min())]
    while (knot := max(knots[-1] + 1, round(knots[-1] * KNOT_GROWTH))) <= (horizon - delay) / 2:
        knots.append(knot)
    while points[-1] < horizon - 1:
        gap = 1 + int(POINT_GROWTH * max(points[-1] - delay, 0))
        points.append(min(points[-1] + gap, horizon - 1))
    spans = np.diff(points, prepend=points[0] - 1).astype(float)
    spans[-1] += TAIL * horizon
    blend, knot_before = np.modf(np.interp(range(horizon), knots, range(len(knots))))
    size = len(knots) * inputs
    return Predictive(
        tuning=tuning,
        smoothing=np.zeros(inputs),
        least=np.full(inputs, -1.0),
        most=np.full(inputs, 1.0),
        knots=np.array(knots),
        knot_before=knot_before.astype(int),
        blend=blend,
        points=np.array(points),
        spans=spans,
        reference=np.zeros((horizon, outputs)),
        inputs=np.zeros((horizon, inputs)),
        forecast=make_forecast(space, horizon),
        sensitivity=np.zeros((horizon, outputs, size)),
        problem=make_box_problem(size),
        start=np.zeros(size),
        step=np.zeros(size),
        planned=np.zeros((len(points), outputs)),
    )


@kernel
def _interpolate(law: Predictive) -> None:
    x, m = law.problem.x, law.inputs.shape[1]
    for t in range(law.blend.size):
        for j in range(m):
            a = law.knot_before[t] * m + j
            law.inputs[t, j] = x[a]
            if law.blend[t] > 0.0:
                law.inputs[t, j] += law.blend[t] * (x[a + m] - x[a])


@kernel
def _run_plan(law: Predictive, observer: Observer, signals: Matrix, k: int) -> None:
    p, m = observer.y.size, law.inputs.shape[1]
    _interpolate(law)
    for t in range(law.blend.size):
        for j in range(m):
            signals[k + t, p + j] = law.inputs[t, j]
        for column in range(p + m, signals.shape[1]):
            signals[k + t, column] = signals[k, column]
    run_forward(law.forecast, observer.space, observer.estimate, signals, k)


@inlined
def _linearise(law: Predictive, observer: Observer) -> None:
    """The derivatives of the plan that was just run, by the chain rule."""
    space, model = observer.space, observer.space.model
    horizon, p, m = law.blend.size, space.y.size, model.inputs
    copy(law.problem.x, law.start)
    law.sensitivity.fill(0.0)
    for t in range(horizon):
        for term in range(model.signal.size):
            signal, then = model.signal[term], t - model.lag[term]
            for i in range(p):
                slope, row = law.forecast.d_x[t, i, term], law.sensitivity[t, i]
                if signal < p:
                    if then > 0 and slope != 0.0:
                        add_scaled(slope, law.sensitivity[then - 1, signal], row)
                elif signal < p + m and then >= 0:
                    slope *= 1.0 + observer.estimate[space.gains + signal - p]
                    a = law.knot_before[then] * m + signal - p
                    row[a] += slope * (1.0 - law.blend[then])
                    if law.blend[then] > 0.0:
                        row[a + m] += slope * law.blend[then]


@kernel
def _steerable_points(law: Predictive, steepest: Vector) -> int:
    """Those before the model turns unstable. A plan has no feedback, so cannot steer the rest."""
    for point in range(1, law.points.size):
        for i in range(steepest.size):
            for j in range(law.inputs.shape[1]):
                if abs(law.sensitivity[law.points[point], i, j]) > RUNAWAY_EFFECT * steepest[i]:
                    return point
    return law.points.size


@kernel
def _weigh_errors(law: Predictive) -> None:
    problem = law.problem
    for a in range(law.step.size):
        law.step[a] = problem.x[a] - law.start[a]
    for point in range(law.counted):
        t = law.points[point]
        for i in range(law.tuning.weight.size):
            row = law.sensitivity[t, i]
            y = law.planned[point, i] = law.forecast.y[t, i] + dot(row, law.step)
            error = y - law.reference[t, i]
            weight = law.tuning.weight[i] / math.sqrt(
                error * error + law.tuning.error_softness[i] ** 2
            )
            pull = weight * error
            if abs(y) > RANGE_EDGE:
                weight += RANGE_STIFFNESS
                pull += RANGE_STIFFNESS * (y - math.copysign(RANGE_EDGE, y))
            add_scaled(law.spans[point] * pull, row, problem.slope)
            for a in range(row.size):
                if row[a] != 0.0:
                    add_scaled(law.spans[point] * weight * row[a], row, problem.hessian[a])


@kernel
def _weigh_moves(law: Predictive, previous: Vector) -> None:
    problem, m = law.problem, previous.size
    typical = 0.0  # the weight of the first error that the plan can change, as it now stands
    for i in range(law.tuning.weight.size):
        error = law.forecast.y[law.points[0], i] - law.reference[law.points[0], i]
        typical = max(
            typical, law.tuning.weight[i] * math.sqrt(error**2 + law.tuning.error_softness[i] ** 2)
        )
    for a in range(problem.x.size):
        j = a % m
        move = problem.x[a] - (previous[j] if a < m else problem.x[a - m])
        ticks = 1 if a < m else law.knots[a // m] - law.knots[a // m - 1]
        weight = law.tuning.move_cost[j] / math.sqrt(move**2 + MOVE_SOFTNESS**2)
        weight += law.smoothing[j] / (typical * ticks)
        pull = weight * move
        if a >= m:
            fastest = law.tuning.rate[j] * ticks
            if abs(move) > fastest:
                stiffness = RATE_STIFFNESS / fastest
                weight += stiffness
                pull += stiffness * (move - math.copysign(fastest, move))
            problem.hessian[a - m, a - m] += weight
            problem.hessian[a - m, a] -= weight
            problem.hessian[a, a - m] -= weight
            problem.slope[a - m] -= pull
        problem.hessian[a, a] += weight
        problem.slope[a] += pull


@kernel
def _share_before(edge: float, old: float, new: float) -> float:
    """How much of the way from old to new takes it only just past +-edge, if it was inside."""
    if abs(old) > edge or abs(new) < 1.01 * edge:
        return 1.0
    return (math.copysign(1.005 * edge, new) - old) / (new - old)


@kernel
def _step_length(law: Predictive, m: int) -> float:
    """The QP knew only the penalties that were already felt, so stop where the next one starts."""
    x, step, length = law.problem.x, law.step, 1.0
    for point in range(law.counted):
        for i in range(law.tuning.weight.size):
            y, row = law.planned[point, i], law.sensitivity[law.points[point], i]
            length = min(length, _share_before(RANGE_EDGE, y, y + dot(row, step)))
    for b in range(1, law.knots.size):
        for j in range(m):
            a, fastest = b * m + j, law.tuning.rate[j] * (law.knots[b] - law.knots[b - 1])
            new = x[a] - x[a - m]
            length = min(length, _share_before(fastest, new - step[a] + step[a - m], new))
    return length


@inlined
def _improve(law: Predictive, previous: Vector) -> None:
    """Minimise the cost on the linearised model."""
    problem, step, m = law.problem, law.step, previous.size
    for _ in range(MAX_REWEIGHTINGS):
        problem.hessian.fill(0.0)
        problem.slope.fill(0.0)
        _weigh_errors(law)
        _weigh_moves(law, previous)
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
        add_scaled(_step_length(law, m) - 1.0, step, problem.x)


@kernel
def _cost(law: Predictive, plan: Vector, previous: Vector) -> float:
    """Of the plan that was just run: its errors, its travel and its leaving the range."""
    cost, m = 0.0, previous.size
    for point in range(law.counted):
        for i in range(law.tuning.weight.size):
            y, r = law.forecast.y[law.points[point], i], law.reference[law.points[point], i]
            outside = 0.5 * RANGE_STIFFNESS * max(abs(y) - RANGE_EDGE, 0.0) ** 2
            cost += law.spans[point] * (law.tuning.weight[i] * abs(y - r) + outside)
    for a in range(plan.size):
        cost += law.tuning.move_cost[a % m] * abs(plan[a] - (previous[a] if a < m else plan[a - m]))
    return cost


@kernel
def _backtrack(law: Predictive, observer: Observer, signals: Matrix, k: int, u: Vector) -> bool:
    """Shorten the step until the model itself finds it no worse. False if it never does."""
    x, limit = law.problem.x, TOLERANCE * _cost(law, law.start, u)
    for _ in range(MAX_BACKTRACKS):
        _run_plan(law, observer, signals, k)
        if _cost(law, x, u) <= limit:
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
    steepest: Vector,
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
        problem.low[a] = clip(law.least[j], low[j] - law.tuning.rate[j] * t, high[j])
        problem.high[a] = clip(law.most[j], low[j], high[j] + law.tuning.rate[j] * t)
        planned = law.inputs[min(t + 1, law.blend.size - 1), j]
        problem.x[a] = clip(planned, problem.low[a], problem.high[a])
    _run_plan(law, observer, signals, k)
    for _ in range(MAX_LINEARISATIONS):
        _linearise(law, observer)
        law.counted = _steerable_points(law, steepest)
        _improve(law, u)
        farthest = 0.0
        for a in range(problem.x.size):
            farthest = max(farthest, abs(problem.x[a] - law.start[a]))
        is_exact = observer.space.model.kind == Kind.LINEAR or farthest < RELINEARISED_STEP
        if is_exact or not _backtrack(law, observer, signals, k, u):
            break
    _interpolate(law)
    copy(problem.x, u)
    for y in law.forecast.y[-1]:
        if math.isnan(y):
            u.fill(math.nan)
