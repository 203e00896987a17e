"""What an operator can ask of a loop, between samples. A refusal changes nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernloop.config import LoopConfig, Program, Segment, Signal
from kernloop.control.intake import vector
from kernloop.control.learning.oscillation import PID_LEVEL
from kernloop.control.learning.refitting import begin_test, cancel_refit
from kernloop.control.loop_state import LoopState
from kernloop.control.program import make_programmer
from kernloop.control.record import Quality
from kernloop.control.setpoint import take_setpoint
from kernloop.estimation.kalman import set_gain
from kernloop.runtime.state import Vector
from kernloop_client.codes import MODE_NAMES, STATUS_NAMES, Mode, Status

Segments = Sequence[Segment | Mapping[str, Any]]


def _within(name: str, values: ArrayLike, signals: Sequence[Signal]) -> Vector:
    checked = vector(name, values, len(signals))
    for value, signal in zip(checked, signals, strict=True):
        if not signal.min <= value <= signal.max:
            limits = f"{signal.min} to {signal.max}"
            raise ValueError(f"{name} {value} is outside the range of {signal.name}, {limits}")
    return checked


def check_mode(state: LoopState, mode: str) -> Mode:
    if mode not in MODE_NAMES.values():
        raise ValueError(f"mode must be one of {list(MODE_NAMES.values())}; got {mode!r}")
    is_unheard = state.performance.samples and not state.sample.has_applied
    if mode == "shadow" and state.mode != Mode.SHADOW and is_unheard:
        raise ValueError("shadow mode needs `applied`, and this plant's steps do not give it")
    return Mode[mode.upper()]


def hand_over(state: LoopState, mode: Mode) -> None:
    """Whoever drives next starts from where the actuators are."""
    actuators = state.actuators
    if state.mode == Mode.SHADOW:
        np.clip(actuators.actual, actuators.min, actuators.max, out=actuators.command)
    if state.probe.running:
        state.probe.running = False
        cancel_refit(state)
    state.mode, state.driving, state.supervisor.interrupted = mode, False, True
    state.sample.needs_applied = mode == Mode.SHADOW
    actuators.manual.fill(np.nan)


def set_setpoint(state: LoopState, config: LoopConfig, values: ArrayLike) -> None:
    state.sample.setpoint[:] = r = _within("setpoint", values, config.outputs)
    take_setpoint(state.setpoint, r[None].copy(), 1, state.centre, state.half)
    state.program, state.supervisor.own_setpoint = make_programmer(config, []), False


def set_program(state: LoopState, config: LoopConfig, segments: Segments | None) -> None:
    checked = [] if segments is None else Program.model_validate({"segments": segments}).segments
    for number, segment in enumerate(checked, 1):
        _within(f"segment {number}: to", segment.to, config.outputs)
        if segment.within is not None:
            vector(f"segment {number}: within", np.array(segment.within, float), len(segment.to))
    state.program = make_programmer(config, checked)


def pause_program(state: LoopState, paused: bool) -> None:
    if not state.program.ends.size:
        raise ValueError("the loop has no program")
    state.program.paused = paused


def set_manual(state: LoopState, config: LoopConfig, values: ArrayLike) -> None:
    u = _within("manual value", values, config.inputs)
    if state.alarms.stops.any():
        raise ValueError(f"acknowledge the {STATUS_NAMES[state.alarm]} alarm first")
    if state.mode != Mode.MANUAL or state.probe.running:
        raise ValueError("a manual value needs manual mode, with no plant test running")
    state.actuators.manual[:] = u


def freeze(state: LoopState, frozen: bool) -> None:
    state.frozen = frozen
    if frozen and not state.probe.running:
        cancel_refit(state)


def acknowledge(state: LoopState) -> None:
    """The next reading latches an alarm again if it shows that the cause is still there."""
    if not state.alarm:
        return
    alarms = state.alarms
    state.alarm = state.sample.status = Status.OK
    alarms.acknowledged[:] = alarms.faults
    for cleared in (alarms.faults, alarms.stops, alarms.given_up, state.lost, state.ranges.outside):
        cleared.fill(0)
    _forget_the_fault(state)
    hand_over(state, Mode(state.mode))


def _forget_the_fault(state: LoopState) -> None:
    observer = state.design.observer  # the gains that it found during the fault are not the plant's
    for estimate in (observer.estimate, *observer.states):
        for j, usual in enumerate(observer.usual_gain):
            set_gain(observer.space, j, usual, estimate)
    watch = state.oscillation
    watch.level = watch.strikes = min(watch.level, PID_LEVEL - 1)


def commission(state: LoopState, config: LoopConfig) -> None:
    if state.alarm or state.mode == Mode.SHADOW:
        raise ValueError("the plant test needs manual or auto mode, with no alarm")
    if not state.probe.running:
        np.minimum(state.record.quality, Quality.SEEN.value, out=state.record.quality)
        begin_test(state, config)


def abort_commissioning(state: LoopState) -> None:
    if not state.probe.running:
        raise ValueError("no plant test is running")
    hand_over(state, Mode.MANUAL)
    if state.probe.elapsed:
        actuators = state.actuators
        share = (state.probe.centre + 1) / 2
        actuators.manual[:] = actuators.min + share * (actuators.max - actuators.min)
