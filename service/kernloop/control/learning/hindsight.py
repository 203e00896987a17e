"""Tuning in hindsight: run the newest rows again under other settings, and keep what did best.

What the model cannot explain of each reading is the disturbance and the noise, as they really came.
The replay adds that to the model, closes the loop with the observer and the law, and counts the
error and the travel. Its plant is stronger and later than the model, so that no setting wins by
trusting the model too far. It also meets one step of load and one of setpoint that did not happen,
so that a calm does not teach the loop to be idle. Where an input rests near a limit, and so could
hardly undo an overshoot, it meets a pulse of load too.
"""

from collections.abc import Callable

import numpy as np

from kernloop.control.design import Design, Trim
from kernloop.control.laws.predictive.law import predictive_move, predictive_restart
from kernloop.control.laws.predictive.plan import Predictive
from kernloop.control.laws.predictive.tuning import TRAVEL_COST, slow_down
from kernloop.control.response import Response
from kernloop.control.setpoint import Setpoint, fill_reference, make_setpoint, watch_for_ramps
from kernloop.estimation.dataset import Dataset
from kernloop.estimation.kalman import next_state
from kernloop.estimation.observer import Observer, observe
from kernloop.estimation.state_space import Upset
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import add_scaled, clip, copy
from kernloop.runtime.state import IndexMatrix, Matrix, State, Vector

STRONGER = 1.15  # more buys margin with performance
LATER = 0.15  # of the dead time
LOAD = 0.05  # the step of each input, half way
STEP = 0.3  # the step of each setpoint, later, is what this move does in a time scale
PULSE, NEAR_A_LIMIT = 1.2, 0.75  # as an input, for a time scale; and where that input rests
WORTH_IT = 0.025  # the share of the cost that a step away from the usual tuning must save
MOST_WORK = 8e7  # rows times the work of a step, in one replay: about 25 ms
CALM = 4.0  # standard deviations of the sensor, within which no error is an upset
FEWEST_SCALES = 15  # a shorter replay says too little
STEPS = {
    "move": 2.0,
    "drift": 8.0,
    "trend": 16.0,
    "jump": 5.0,
    "softness": 2.5,
    "timing": 2.0,
    "ramp": 1.6,
}  # factors
PULSE_STEPS = 8  # from the usual, which is to take steps for pulses only near a limit
PULSES = 0.0, 0.15, 0.4, 1.5  # how long they may last, in time scales
FARTHEST = 2  # steps from 1


class Replay(State):
    first: int  # the row at which it starts
    lead: int  # rows for which the observer only watches
    recorded: Matrix
    setpoints: Matrix  # (rows, outputs)
    seen: IndexMatrix
    smooth: Matrix  # the outputs without their noise
    late: float  # ticks
    pulse: Vector  # (rows,) changes of a load at the slowest lag
    loaded: int  # the row from which there is a load
    unexplained: Matrix
    told: Matrix  # workspace: the signals as the controller has them,
    felt: Matrix  # and as the plant does
    states: Matrix  # (2, states) of the plant
    u: Vector
    low: Vector
    high: Vector
    setpoint: Setpoint


@kernel
def _advance_plant(replay: Replay, observer: Observer, signals: Matrix, n: int) -> None:
    """Fills states[n % 2] with its state at row n, before the disturbance."""
    space, state, k = observer.space, replay.states[n % 2], replay.first + n
    if n:
        next_state(space, replay.states[1 - n % 2], signals, k - 1, state)
        return
    for a in range(state.size):
        state[a] = signals[k, space.owner[a]] if a < space.loads else 0.0


@kernel
def _find_disturbances(replay: Replay, observer: Observer) -> None:
    for n in range(replay.smooth.shape[0]):
        _advance_plant(replay, observer, replay.recorded, n)
        state = replay.states[n % 2]
        for i in range(replay.smooth.shape[1]):
            replay.unexplained[n, i], state[i] = replay.smooth[n, i] - state[i], replay.smooth[n, i]


@kernel
def _replay(replay: Replay, observer: Observer, law: Predictive, response: Response) -> tuple:
    """The weighted error, and the travel."""
    (rows, p), told, felt, u = replay.smooth.shape, replay.told, replay.felt, replay.u
    error = travel = 0.0
    slow_down(law, observer, response, 0.0)
    for n in range(rows):
        _advance_plant(replay, observer, felt, n)
        k, state, fresh = replay.first + n, replay.states[n % 2], 0
        add_scaled(
            replay.pulse[n], observer.space.directions[2 * u.size + Upset.SLOW.value * p], state
        )
        for column in range(p, told.shape[1]):
            told[k, column] = felt[k, column] = replay.recorded[k, column]
        for i in range(p):
            state[i] = clip(state[i] + replay.unexplained[n, i], -5.0, 5.0)
            told[k, i] = state[i] + replay.recorded[k, i] - replay.smooth[n, i]
            fresh |= replay.seen[n, i] << i
            miss = abs(state[i] - replay.setpoints[n - 1, i]) if n > replay.lead else 0.0
            error += law.weight[i] * max(miss - law.tuning.band[i], 0.0)
        observe(observer, told, k, fresh)
        copy(replay.setpoints[n], replay.setpoint.targets[0])
        watch_for_ramps(replay.setpoint)
        if n < replay.lead:
            copy(told[k, p:], u)
            predictive_restart(law, u)
            continue
        for j in range(u.size):
            replay.low[j] = max(u[j] - law.tuning.rate[j], -1.0)
            replay.high[j] = min(u[j] + law.tuning.rate[j], 1.0)
        fill_reference(replay.setpoint, 1, law.tuning.lookahead, law.reference)
        predictive_move(law, observer, told, k, replay.low, replay.high, u)
        for j in range(u.size):
            travel += abs(u[j] - told[k - 1, p + j])
            told[k, p + j], whole, part = u[j], k - int(replay.late), replay.late % 1.0
            late = (1.0 - part) * told[whole, p + j] + part * told[whole - 1, p + j]
            felt[k, p + j] = late + (STRONGER - 1.0) * (
                late - told[replay.first + replay.lead, p + j]
            )
            felt[k, p + j] += LOAD * (n >= replay.loaded)
    return error, travel


def best_trim(
    build: Callable[[Trim], Design],
    trim: Trim,
    data: Dataset,
    setpoints: Matrix,
    smooth: Matrix,
    speed: float,
) -> Trim:
    """One sweep over the settings, from these. `build` makes a design for any."""
    design = build(trim)
    if (replay := _make_replay(design, data, setpoints, _bridged(smooth, data.seen))) is None:
        return trim

    def cost_of(design: Design) -> float:
        design.observer.attentive = 0
        error, travel = _replay(replay, design.observer, design.predictive, design.response)
        return float(
            np.nan_to_num(error + TRAVEL_COST / design.stride / speed**2 * travel, nan=1e9)
        )

    def price_of(trim: Trim) -> float:
        steps = sum(abs(np.log(getattr(trim, name)) / np.log(step)) for name, step in STEPS.items())
        is_unusual = (trim.pulse > 0) != replay.pulse.any()
        return (1 + WORTH_IT) ** (steps + PULSE_STEPS * is_unusual)

    least = cost_of(design) * price_of(trim)

    def is_better(**change: float) -> bool:
        nonlocal trim, least
        other = trim.replace(**change)
        if (cost := cost_of(build(other)) * price_of(other)) >= least:
            return False
        trim, least = other, cost
        return True

    stores = data.outputs == 1 and design.response.lag.max() > 4 * design.response.scale
    for scales in PULSES if stores else [0.0]:  # only a plant that stores can overshoot a pulse
        if scales != trim.pulse:
            is_better(pulse=scales)
    for name, step in STEPS.items():
        for factor in step, 1 / step:
            start = getattr(trim, name)
            while abs(np.log(value := getattr(trim, name) * factor)) < (FARTHEST + 0.5) * np.log(
                step
            ):
                if not is_better(**{name: value}):
                    break
            if getattr(trim, name) != start:
                break
    return trim


def _bridged(estimates: Matrix, seen: IndexMatrix) -> Matrix:
    """Between slow readings, the correction that the next one brings is spread over the gap."""
    smooth, rows = estimates.copy(), np.arange(len(estimates))
    for column, is_read in zip(smooth.T, seen.T, strict=True):
        after_gap = np.r_[False, False, (is_read[2:] > 0) & (is_read[1:-1] == 0)]
        total = np.cumsum(np.r_[0.0, 0.0, np.diff(column, 2)] * after_gap)
        if is_read.any():
            column += np.interp(rows, rows[is_read > 0], total[is_read > 0]) - total
    return smooth


def _make_replay(design: Design, data: Dataset, setpoints: Matrix, smooth: Matrix) -> Replay | None:
    """Of the newest rows without a gap in which the loop had a setpoint, if there are enough."""
    law, space, scale = design.predictive, design.observer.space, design.response.scale
    states, is_linear = len(space.scratch), not law.slopes.size
    work = 30 * states**2 + law.sensitivity.size * law.step.size
    work += law.blend.size * (100 if is_linear else 1000) * data.outputs
    broken = (data.restarts > 0) | np.isnan(setpoints).any(axis=1)
    start = max(np.flatnonzero(broken)[-1] + 1, len(broken) - int(MOST_WORK / work))
    is_calm = (np.abs(smooth - setpoints)[start:] < CALM * np.sqrt(design.noise.sensor)).all()
    if is_calm:  # more of it would only drown the two steps
        start = max(start, len(broken) - int(2 * FEWEST_SCALES * scale))
    periods = 4 * np.pi / design.observer.noise.frequencies[:1]
    lead, m = int(max([3 * scale, *periods])), data.inputs
    if len(broken) - start - lead < FEWEST_SCALES * scale:
        return None
    signals = np.pad(data.signals, ((0, law.blend.size + 1), (0, 0)))
    aims, loaded = setpoints[start:].copy(), (len(broken) - start + lead) // 2
    response = design.response
    effect = np.abs(response.gain * scale / (scale + response.lag))[:, :m].max(axis=1)
    aims[(loaded + len(aims)) // 2 :] -= np.copysign(np.minimum(STEP * effect, 0.1), aims[-1])
    pulse, rest = np.zeros(len(aims)), np.median(data.signals[-len(aims) :, data.outputs :][:, 0])
    if data.outputs == m == 1 and abs(rest) > NEAR_A_LIMIT and response.lag[0, 0] > 10 * scale:
        pulse[[lead, lead + int(scale)]] = (
            np.array([1, -1]) * PULSE * np.sign(rest * response.gain[0, 0])
        )
    replay = Replay(
        first=data.first + start,
        lead=lead,
        recorded=signals,
        setpoints=aims,
        pulse=pulse,
        loaded=loaded,
        seen=data.seen[start:],
        smooth=smooth[start:],
        late=max(LATER * (1 + space.first_lag.max()), design.trim.wander),
        unexplained=np.zeros(smooth[start:].shape),
        told=signals.copy(),
        felt=signals.copy(),
        states=np.zeros((2, states)),
        u=np.zeros(m),
        low=np.zeros(m),
        high=np.zeros(m),
        setpoint=make_setpoint(data.outputs),
    )
    replay.setpoint.rows = 1
    _find_disturbances(replay, design.observer)
    return replay
