"""What a loop has learned, in an engineer's terms, about the present operating point."""

import math

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control import views
from kernloop.control.design import LOOK_AHEAD
from kernloop.control.loop_state import LoopState
from kernloop.control.response import summarise
from kernloop.control.supervisor.sensors import noise_band
from kernloop.estimation.kalman import next_state
from kernloop.estimation.linearised import step_responses
from kernloop.estimation.slew import NO_SLEW
from kernloop.models.model import Kind, jacobians
from kernloop.runtime.state import Matrix, Vector
from kernloop_client.codes import Mode

PLOTTED_POINTS = 120
LONGEST_LOOK = 2**21  # values of the step responses, over all paths
NEEDED_MOVE, NEEDED_STEP = 0.1, 0.06  # of an input's range, and of an output's half range
UNKNOWN = 0.4  # a steady gain whose standard deviation is a larger share of it is not reported


def values_of(vector: Vector) -> views.Values:
    return [value if math.isfinite(value) else None for value in vector.tolist()]


def still_needed(state: LoopState, config: LoopConfig) -> str | None:
    """What someone would have to do for a loop that only watches to have a model."""
    if state.has_model or state.probe.running or state.mode == Mode.AUTO:
        return None
    if state.frozen:
        return "learning is frozen"
    if state.schedule.calm < state.schedule.aftermath:
        return "time, to see the plant answer the last change"
    more = "another" if state.schedule.ticket else "a"
    if state.mode == Mode.MANUAL:
        moves = [f"{u.name} by {u.probe or NEEDED_MOVE * u.span:.2g}" for u in config.inputs]
        return f"{more} step of {', and of '.join(moves)}, held until the plant answers, and back"
    sizes = [max(NEEDED_STEP, 5 * noise_band(state.sensors, i)) for i in range(len(config.outputs))]
    pairs = zip(config.outputs, sizes, strict=True)
    steps = " and ".join(f"{size * y.span / 2:.2g} in {y.name}" for y, size in pairs if y.weight)
    told = ", which the steps must give as r" if state.supervisor.own_setpoint else ""
    return f"{more} setpoint change of at least {steps}, and back{told}"


def _table(values: Matrix, known: np.ndarray) -> list[views.Values]:
    return [values_of(row) for row in np.where(known, values, np.nan)]


def _local_jacobian(state: LoopState) -> Matrix:
    observer, record = state.design.observer.copy(), state.record
    space, estimate = observer.space, observer.estimate
    if not record.started:
        return state.design.d_x
    estimate[: space.loads] = record.signals[record.k, space.owner[: space.loads]]
    next_state(space, estimate, record.signals, record.k, observer.work)
    return jacobians(space.model, space.x[None])[0]


def learned(state: LoopState, config: LoopConfig) -> views.Learned:
    design, p, m = state.design, len(config.outputs), len(config.inputs)
    space, known, tick = (
        design.observer.space,
        design.provenance,
        design.stride * config.sample_time,
    )
    ticks = max(min(16 * design.response.settling, LONGEST_LOOK // known.signs.size), LOOK_AHEAD)
    steps = step_responses(space, _local_jacobian(state), ticks + 2 * int(space.model.lag.max()))
    steps[:, :, :m] *= 1 + design.observer.estimate[space.gains : space.biases]
    settling = summarise(steps, m, design.predictive.tuning.weight).settling
    steps *= state.half[:p, None] / state.half[p:]
    final = steps[-1]
    settles = np.abs(final - steps[3 * len(steps) // 4]) <= 0.1 * np.abs(steps).max(axis=0)
    settles &= ~(known.gain_errors > UNKNOWN) & (design.response.growth == 0)
    pulses = np.abs(np.diff(steps[: 2 * settling + 2], axis=0))
    onset = (pulses > 0.25 * pulses.max(axis=0)).argmax(axis=0)
    reached = (steps / np.where(final == 0, np.inf, final) >= 1 - np.exp(-1)).argmax(axis=0)
    last = min(1.5 * settling + 2, len(steps) - 1)
    shown = np.unique(np.linspace(0, last, PLOTTED_POINTS).astype(int))
    slew = known.slews(m)
    return {
        "kind": Kind(space.model.kind).name.lower(),
        "outputs": [signal.name for signal in config.outputs],
        "drivers": [signal.name for signal in config.signals[p:]],
        "sample_time": tick,
        "settling_time": settling * tick,
        "age": state.schedule.taught * tick,
        "gains": _table(final, settles),
        "gain_errors": _table(np.abs(final) * _relative_errors(state), settles),
        "time_constants": _table((reached - onset - 0.5) * tick, settles & (final != 0)),
        "dead_times": _table(onset * tick, final != 0),
        "slew_rates": values_of(
            np.where(slew < NO_SLEW, slew * state.half[p : p + m] / tick, np.nan)
        ),
        "step_responses": {
            "time": (shown * tick).tolist(),
            "values": [list(map(values_of, curves)) for curves in steps[shown].transpose(1, 2, 0)],
        },
        "prediction_error": {
            "time": (tick * np.arange(1, len(known.errors) + 1)).tolist(),
            "values": [values_of(curve) for curve in (known.errors * state.half[:p]).T],
        },
    }


def _relative_errors(state: LoopState) -> Matrix:
    """The fit's own, and how far the observer has since taken each input's gain from the fit's."""
    observer, errors = state.design.observer, state.design.provenance.gain_errors
    gains = 1 + observer.estimate[observer.space.gains : observer.space.biases]
    drift = np.pad(np.log(gains / observer.usual_gain), (0, errors.shape[1] - gains.size))
    return np.hypot(errors, drift)
