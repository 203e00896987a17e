"""What a loop asks of its law. This is the only place that chooses between them.

A law follows the plant at each tick, and makes a move when it is asked. It either runs the
design's observer and leaves learning to the refits, or it `learns_in_place` at every sample.
"""

from kernloop.config import LoopConfig
from kernloop.control.design import Design
from kernloop.control.laws.kpca_nn.in_loop import (
    follow_by_learning,
    move_by_network,
    on_signals_alone,
)
from kernloop.control.laws.kpca_nn.law import adopt_model, kpca_nn_restart
from kernloop.control.laws.pid import pid_move
from kernloop.control.laws.predictive.in_loop import follow_by_observer, move_by_plan
from kernloop.control.laws.predictive.law import predictive_restart
from kernloop.control.learning.oscillation import PID_LEVEL
from kernloop.control.loop_state import KPCA_NN, PID, LoopState
from kernloop.runtime.compiled import inlined, kernel
from kernloop.runtime.state import Vector


@kernel
def learns_in_place(state: LoopState) -> bool:
    return state.law == KPCA_NN


@inlined
def law_follow(state: LoopState) -> None:
    """A tick has ended. Fills in what the model had predicted for it."""
    if learns_in_place(state):
        follow_by_learning(state)
    else:
        follow_by_observer(state)


@kernel
def law_restart(state: LoopState) -> None:
    """The next move starts from `state.move`, with no memory of earlier ones."""
    predictive_restart(state.design.predictive, state.move)
    kpca_nn_restart(state.kpca_nn)


@kernel
def uses_pid(state: LoopState) -> bool:
    """By choice, or as the fallback. An unstable plant cannot be held gently, so it has none."""
    has_fallen_back = state.oscillation.level >= PID_LEVEL and not state.design.response.growth
    return state.law == PID or has_fallen_back


@inlined
def law_move(state: LoopState, aim: Vector) -> None:
    """Replace `state.move` by the next move within its bounds, detuned by the oscillation level."""
    pid, level = state.design.pid, state.oscillation.level
    pid.running &= state.driving and uses_pid(state)
    if uses_pid(state):
        pid.caution = 1 << (level if state.law == PID else 2 * (level - PID_LEVEL))
        pid_move(pid, state.record.signals[state.record.k], aim, state.low, state.high, state.move)
    elif state.law == KPCA_NN:
        move_by_network(state, 0 if state.design.response.growth else level)
    else:
        move_by_plan(state, aim, 0 if state.design.response.growth else level)


def law_adopt(state: LoopState, config: LoopConfig, design: Design) -> Design:
    """Make ready for this design. Returns it, or the form of it that the law can use."""
    if state.law != KPCA_NN:
        return design
    design = on_signals_alone(design, config) if design.model.inner.size else design
    adopt_model(state.kpca_nn, config, design.model)
    return design


def law_offsets(state: LoopState) -> Vector | float:
    """Biases of the outputs that the law keeps outside the observer."""
    return state.kpca_nn.offset if state.law == KPCA_NN else 0.0
