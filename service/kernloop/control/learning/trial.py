"""A new design is on trial until the closed loop has proved it.

The last one that was proved is kept. If the loop oscillates or stalls during a trial, or its error
grows far beyond any that it had before, that one comes back at once, without waiting for a fit.
Under all of them lies the robust PID.
"""

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.design import Design, make_design, trimmed
from kernloop.runtime.compiled import kernel
from kernloop.runtime.packing import pack, unpack
from kernloop.runtime.state import Bytes, State

TRIAL_SCALES = 15  # time scales of untroubled control that prove a design
WORSE = 2.5  # times the worst error before. A load may do that too, but going back costs little.
REMEMBERED = 300  # time scales
_NONE = np.zeros(0, np.uint8)


class Trial(State):
    left: int = 0  # ticks; 0 once the design in use is proved
    failed: bool = False  # the last proved design is wanted back
    error: float = 0.0  # lately, in units of what counts as none
    worst: float = 1.0  # that has been, under designs that were not on trial
    withdrawn: int = 0
    proved: Bytes = _NONE  # what it takes to build that design again, packed


def begin_trial(trial: Trial, old: Design | None, new: Design) -> None:
    """`old` is the design that `new` replaces, if that is still a way back."""
    if old is None:
        trial.proved = _NONE
    elif not trial.left:
        parts = [old.model, old.noise, old.d_x, old.stride, old.trim, old.provenance]
        trial.proved = np.frombuffer(pack(parts), np.uint8)
    trial.left, trial.failed = int(TRIAL_SCALES * new.response.scale), False


def rebuild(proved: Bytes, config: LoopConfig) -> Design:
    model, noise, d_x, stride, trim, provenance = unpack(proved.tobytes())
    design = make_design(model, noise, d_x, config, stride)
    return trimmed(design.replace(provenance=provenance), trim)


def note_withdrawal(trial: Trial) -> None:
    """If the design that came back fails too, it is the plant that has changed."""
    trial.proved, trial.withdrawn = _NONE, trial.withdrawn + 1


@kernel
def has_proved_any(trial: Trial) -> bool:
    return trial.proved.size > 0 or not trial.left


@kernel
def judge_trial(trial: Trial, error: float, scale: float, is_troubled: bool) -> None:
    """Each tick in control. An error on the way to a new setpoint should be given as 0."""
    trial.error += (error - trial.error) / scale
    trial.left = max(trial.left - (not is_troubled and trial.error <= trial.worst), 0)
    if trial.left and trial.proved.size:
        if trial.error > WORSE * trial.worst:
            trial.worst = trial.error
            fail_trial(trial)
    else:
        trial.worst = max(
            trial.error, 1.0 + (trial.worst - 1.0) * (1.0 - 1.0 / (REMEMBERED * scale))
        )


@kernel
def fail_trial(trial: Trial) -> None:
    trial.failed = trial.left > 0 and trial.proved.size > 0
    trial.left = 1 << 30  # whatever it had shown, it is no way back now
