"""The KPCA-NN law's part in a loop's tick."""

from kernloop.config import LoopConfig
from kernloop.control.design import Design, make_design, trimmed
from kernloop.control.laws.kpca_nn.law import kpca_nn_detune, kpca_nn_learn, kpca_nn_move
from kernloop.control.loop_state import LoopState
from kernloop.control.record import Quality
from kernloop.estimation.state_space import with_offsets
from kernloop.models.inner import without_inner_states
from kernloop.models.model import centre_of, gather, jacobians, predict
from kernloop.runtime.compiled import inlined
from kernloop.runtime.linalg import add_scaled


@inlined
def follow_by_learning(state: LoopState) -> None:
    record, observer = state.record, state.design.observer
    space, k, p = observer.space, record.k, record.outputs
    gather(space.model, record.signals, k - 1, space.x)
    predict(space.model, space.x, observer.predicted[:p], space.d_x)
    add_scaled(1.0, state.kpca_nn.offset, observer.predicted[:p])
    is_whole = record.quality[k] >= Quality.GOOD and record.fresh[k] == (1 << p) - 1
    state.learnable = state.learnable + 1 if is_whole else 0
    if state.learnable > space.order:
        kpca_nn_learn(state.kpca_nn, space.model, record.signals, k)


@inlined
def move_by_network(state: LoopState, level: int) -> None:
    law, model, record = state.kpca_nn, state.design.observer.space.model, state.record
    targets, rows = state.setpoint.targets, state.setpoint.rows if record.stride == 1 else 1
    kpca_nn_detune(law, level, state.oscillation.last_swing)
    kpca_nn_move(
        law, model, record.signals, record.k, targets, rows, state.low, state.high, state.move
    )


def on_signals_alone(design: Design, config: LoopConfig) -> Design:
    """This law runs no observer, and so has no inner states to read."""
    model = without_inner_states(with_offsets(design.observer.space, design.observer.estimate))
    (d_x,) = jacobians(model, centre_of(model)[None])
    plain = make_design(model, design.noise, d_x, config, design.stride)
    return trimmed(plain.replace(provenance=design.provenance), design.trim)
