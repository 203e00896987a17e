"""A loop's state under a new configuration, keeping whatever is still valid."""

import numpy as np

from kernloop.config import Input, LoopConfig
from kernloop.control.design import Design, retuned
from kernloop.control.learning.adoption import adopt
from kernloop.control.learning.refitting import begin_test
from kernloop.control.loop_state import LoopState, make_loop_state
from kernloop.control.program import rescheduled
from kernloop.control.setpoint import take_setpoint
from kernloop.control.supervisor.alarms import SAFE
from kernloop.estimation.observer import make_observer
from kernloop.estimation.slew import NO_SLEW
from kernloop.estimation.state_space import with_offsets
from kernloop.models.model import rescaled
from kernloop.runtime.state import Vector


def _corresponds(old: list, new: list) -> bool:
    """The same channels in the same places, although some may have new names."""
    names = [signal.name for signal in old]
    return len(old) == len(new) and all(
        signal.name == name or signal.name not in names
        for signal, name in zip(new, names, strict=True)
    )


def same_signals(before: LoopConfig, config: LoopConfig) -> bool:
    """Whether a plant that is wired for one configuration fits the other."""
    roles = ("inputs", "outputs", "disturbances")
    return all(_corresponds(getattr(before, role), getattr(config, role)) for role in roles)


def whole_multiple(seconds: float, sample_time: float) -> int:
    """How many samples make up that time, or 0 if no whole number does."""
    samples = round(seconds / sample_time)
    return samples if abs(samples * sample_time - seconds) <= 0.02 * seconds else 0


def reconfigured(old: LoopState, before: LoopConfig, config: LoopConfig) -> LoopState:
    """Builds a new state and leaves the old one as it was."""
    state, old = make_loop_state(config), old.copy()
    same_inputs = _corresponds(before.inputs, config.inputs)
    same_outputs = _corresponds(before.outputs, config.outputs)
    state.mode, state.frozen, state.probe.silent = old.mode, old.frozen, old.probe.silent
    state.schedule.ticket = old.schedule.ticket
    for name in ("needs_applied", "has_applied", "enabled"):
        setattr(state.sample, name, getattr(old.sample, name))
    if old.performance.samples:
        _keep_actuators(state, old, before.inputs, config.inputs, same_inputs)
    elif same_inputs and before.inputs == config.inputs:
        state.actuators.manual[:] = old.actuators.manual
    if same_outputs:
        _keep_setpoint(state, old, before, config)
    if same_inputs and same_outputs:
        state.performance = old.performance
        state.alarms = old.alarms.replace(actions=state.alarms.actions, hinted=state.alarms.hinted)
        kept = len(before.disturbances)
        if _corresponds(before.disturbances, config.disturbances[:kept]):
            _keep_learning(state, old, before, config)
    state.alarm = old.alarm
    if state.alarm and not (same_inputs and same_outputs and state.has_model == old.has_model):
        state.alarms.stops.fill(SAFE)
    if old.probe.running and not state.probe.running:  # in other units, it has to start again
        begin_test(state, config)
    return state


def _keep_setpoint(
    state: LoopState, old: LoopState, before: LoopConfig, config: LoopConfig
) -> None:
    state.program = rescheduled(old.program, before, config)
    state.supervisor.own_setpoint = old.supervisor.own_setpoint
    state.sample.setpoint[:], state.sample.y[:] = old.sample.setpoint, old.sample.y
    if old.setpoint.rows:
        take_setpoint(state.setpoint, state.sample.setpoint[None], 1, state.centre, state.half)


def _keep_actuators(
    state: LoopState, old: LoopState, before: list[Input], inputs: list[Input], in_place: bool
) -> None:
    new, names = state.actuators, [signal.name for signal in before]
    for j, signal in enumerate(inputs):
        if in_place or signal.name in names:
            was = j if in_place else names.index(signal.name)
            for name in ("command", "sent", "actual", "manual", "since_switch", "owed"):
                getattr(new, name)[j] = getattr(old.actuators, name)[was]
    for values in (new.command, new.sent, new.manual):
        np.clip(values, new.min, new.max, out=values)
    state.sample.u[:], state.wanted[:] = new.sent, new.command
    state.supervisor.phase = old.supervisor.phase


def _keep_guards(state: LoopState, old: LoopState) -> None:
    """What they have seen, under the new settings. The ranges are the same."""
    new = state.sensors
    state.sensors = old.sensors.replace(hold=new.hold, slow=new.slow)
    state.watch = old.watch.replace(
        safe=state.watch.safe, band=state.watch.band, dwell=state.watch.dwell
    )
    state.check, state.start, state.ranges = old.check, old.start, old.ranges
    state.reading, state.supervisor.tested = old.reading, old.supervisor.tested


def _keep_learning(
    state: LoopState, old: LoopState, before: LoopConfig, config: LoopConfig
) -> None:
    stride = whole_multiple(old.record.stride * before.sample_time, config.sample_time)
    if not stride or (not old.has_model and config.settling_time != before.settling_time):
        return
    shared, p = old.centre.size, len(config.outputs)
    offset = (state.centre[:shared] - old.centre) / old.half
    scale = state.half[:shared] / old.half
    same_record = shared == state.centre.size and stride == old.record.stride
    unchanged = same_record and not offset.any() and (scale == 1).all()
    state.settling = old.settling * old.record.stride // state.record.stride
    if same_record:
        state.record, state.settling = old.record, old.settling
        state.record.signals[:] = (old.record.signals - offset) / scale
        state.record.setpoints[:] = (old.record.setpoints - offset[:p]) / scale[:p]
        state.record.sums[:] = (old.record.sums - old.record.counts * offset) / scale
        state.now[:] = (old.now - offset) / scale
        state.schedule = old.schedule.replace(mark=(old.schedule.mark - offset) / scale)
        state.schedule.fresh += old.schedule.pending * old.schedule.request_fresh
        state.schedule.pending = False
    state.schedule.accepted = old.schedule.accepted
    if unchanged:
        _keep_guards(state, old)
        state.oscillation = old.oscillation
        state.probe = old.probe.replace(given=state.probe.given, hints=state.probe.hints)
    gain = config.controller.nominal_gain
    if not old.has_model or (gain is not None and gain != before.controller.nominal_gain):
        return

    same_law = unchanged and state.law == old.law
    was = old.design if unchanged else _in_new_units(old.design, offset, scale, config)
    design = retuned(was.replace(stride=stride), config)
    if same_law:
        design.observer, design.provenance = was.observer, was.provenance
        state.design, state.driving, state.wanted[:] = was, old.driving, old.wanted
        state.actuators.since_takeover = old.actuators.since_takeover
        state.supervisor.interrupted = old.supervisor.interrupted
    adopt(state, config, design, 0 if same_law else None)
    if config.model_kind != before.model_kind:
        state.schedule.search = state.schedule.forced = True


def converted(design: Design, before: LoopConfig, config: LoopConfig) -> Design | None:
    """A design that is not in use, under the new ranges. None if its tick no longer fits."""
    stride = whole_multiple(design.stride * before.sample_time, config.sample_time)
    pairs = list(zip(before.signals, config.signals, strict=False))
    offset = np.array([(new.min + new.max - old.min - old.max) / old.span for old, new in pairs])
    scale = np.array([new.span / old.span for old, new in pairs])
    return _in_new_units(design, offset, scale, config).replace(stride=stride) if stride else None


def _in_new_units(design: Design, offset: Vector, scale: Vector, config: LoopConfig) -> Design:
    """Its model, noise and Jacobian, which is all that retuning reads."""
    old, y_scale = design.observer, scale[: len(config.outputs)]
    model = rescaled(with_offsets(old.space, old.estimate), offset, scale)
    known, added = design.provenance, ((0, 0), (0, len(config.disturbances) - model.disturbances))
    model.disturbances = len(config.disturbances)
    noise = design.noise.replace(sensor=design.noise.sensor / y_scale**2)
    slew = known.slews(model.inputs)
    slew = np.where(slew < NO_SLEW, slew / scale[model.outputs :][: model.inputs], NO_SLEW)
    return design.replace(
        observer=make_observer(model, noise, design.response.settling),
        noise=noise,
        d_x=design.d_x * scale[model.signal] / y_scale[:, None],
        provenance=known.replace(
            paths=np.zeros(0, np.uint8),
            signs=np.pad(known.signs, added),
            gain_errors=np.pad(known.gain_errors, added, constant_values=np.nan),
            errors=known.errors / y_scale,
            slew=slew,
        ),
    )
