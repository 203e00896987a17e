"""A loop's state, and what it has learned, in an engineer's terms."""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control import views
from kernloop.control.indices import Errors
from kernloop.control.learned import still_needed, values_of
from kernloop.control.learning.oscillation import PID_LEVEL
from kernloop.control.learning.probe import progress_of
from kernloop.control.loop_state import LoopState
from kernloop.control.program import program_status
from kernloop.control.supervisor.diagnosis import diagnose, lost_signals
from kernloop.control.supervisor.sensors import AWAITED
from kernloop.models.model import Kind
from kernloop_client.codes import MODE_NAMES, STATUS_NAMES, Status


def _totals(errors: Errors) -> views.ErrorTotals:
    return {
        "count": errors.count,
        "absolute_sum": values_of(errors.absolute),
        "square_sum": values_of(errors.square),
        "recent_rms": values_of(np.sqrt(errors.recent_square)),
    }


def _tracking(errors: Errors, config: LoopConfig) -> views.ErrorTotals:
    """An output of weight 0 does not follow its setpoint, so its distance from it is no error."""
    totals = _totals(errors)
    recent = zip(totals["recent_rms"], config.outputs, strict=True)
    totals["recent_rms"] = [rms if output.weight else None for rms, output in recent]
    return totals


def _readings(state: LoopState) -> views.Values:
    """Between the readings of a slow sensor, the last one stands."""
    sensors, y = state.sensors, state.sample.y
    is_awaited = (sensors.verdict == AWAITED) & (sensors.silent <= sensors.hold)
    return values_of(np.where(is_awaited & np.isnan(y), state.reading, y))


def report(state: LoopState, config: LoopConfig, can_roll_back: bool) -> views.Report:
    sample, probe, totals = state.sample, state.probe, state.performance
    status, manual = state.alarm or sample.status, state.actuators.manual
    diagnosis = diagnose(state, config, Status(status))
    progress = progress_of(probe, state.record.stride) if probe.running else float(state.has_model)
    return {
        "mode": MODE_NAMES[state.mode],
        "status": STATUS_NAMES[status],
        "alarm": STATUS_NAMES[state.alarm] if state.alarm else None,
        "reason": diagnosis["evidence"] if diagnosis else None,
        "diagnosis": diagnosis,
        "enabled": sample.enabled,
        "lost": lost_signals(state, config),
        "frozen": state.frozen,
        "y": _readings(state),
        "setpoint": values_of(sample.setpoint),
        "predicted": values_of(sample.predicted),
        "u": values_of(sample.u),
        "manual": values_of(np.where(np.isnan(manual), sample.u, manual)),
        "samples": totals.samples,
        "commissioning": {"running": probe.running, "progress": progress},
        "program": program_status(state.program, config.sample_time),
        "model": {
            "kind": Kind(state.design.model.kind).name.lower() if state.has_model else None,
            "trusted": state.has_model and state.oscillation.level < PID_LEVEL,
            "refits": state.schedule.accepted,
            "on_trial": state.has_model and state.schedule.trial.left > 0,
            "withdrawn": state.schedule.trial.withdrawn,
            "needs": still_needed(state, config),
            "can_roll_back": can_roll_back,
        },
        "indices": {
            "samples": totals.samples,
            "auto_samples": totals.auto_samples,
            "missed_samples": totals.missed_samples,
            "bad_readings": totals.bad_readings,
            "tracking_error": _tracking(totals.tracking, config),
            "model_error": _totals(totals.model),
            "travel": values_of(totals.travel),
            "saturated_samples": values_of(totals.saturated_samples),
            "oscillation": state.oscillation.level,
        },
    }
