"""Compile or load every kernel of the daemon now, so that no step or restart waits for one."""

import contextlib
import gc
import os
from dataclasses import replace

import numpy as np

from kernloop.config import LoopConfig
from kernloop.control.learning.adoption import adopt, in_user_units
from kernloop.control.learning.known import Known
from kernloop.control.learning.refit import design_of
from kernloop.control.learning.warm_start import make_warm_start
from kernloop.control.loop_state import LoopState, make_loop_state
from kernloop.control.step import advance
from kernloop.control.supervisor.commands import set_setpoint
from kernloop.control.supervisor.notices import note_acquittal
from kernloop.engine.children import Child, join_parent
from kernloop.engine.serving.answer import answer_paused, frame_words, serve
from kernloop.engine.serving.port import answer_requests, make_port
from kernloop.engine.serving.slot import make_slot, rerun
from kernloop.engine.serving.workspace import (
    account,
    add_slot,
    find_broken,
    make_workspace,
    needs_checkpoint,
)
from kernloop.engine.storage import records
from kernloop.engine.storage.appending import append, appender_of
from kernloop.engine.storage.ring import Ring
from kernloop.estimation.observer import distrust_low_gains
from kernloop.estimation.paths import size_at
from kernloop.loop import Loop
from kernloop.names import LawName
from kernloop.runtime.compiled import CACHE_FOLDER, WARM_MARK, entry_point

_RANGE = {"min": -1, "max": 1}
_CONFIG = {
    "mode": "auto",
    "sample_time": 1,
    "inputs": [{"name": "u", "safe": 0} | _RANGE],
    "outputs": [{"name": "y"} | _RANGE],
}


def warm_up() -> None:
    """The engine runs no refit, but the learner is a copy of it and so has those kernels too."""
    _rehearse_steps()
    _rehearse_the_rest()
    with contextlib.suppress(OSError):
        WARM_MARK.touch()


def compile_elsewhere() -> None:
    """Fill the cache from two other processes, which use two cores and then free the compiler's
    half a gigabyte. With no writable cache, `warm_up` has to compile."""
    with contextlib.suppress(OSError):
        CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
    if WARM_MARK.exists() or not os.access(CACHE_FOLDER, os.W_OK):
        return
    halves = {"_compile_step": Child(__name__), "_rehearse_the_rest": Child(__name__)}
    with contextlib.suppress(EOFError, OSError):  # `warm_up` will meet the same fault, and name it
        for work, child in halves.items():
            child.channel.send(work)
        for child in halves.values():
            child.channel.recv()
    for child in halves.values():
        child.stop()


def _compile_step() -> None:
    advance.compile((LoopState._numba_type_,))  # type: ignore[attr-defined]


def _rehearse_the_rest() -> None:
    """Whatever does not need the step, which takes as long to compile as all of this."""
    _rehearse_serving()
    _rehearse_refit("predictive")
    _rehearse_refit("kpca-nn")
    size_at((0.5, 0.0, 0.0), 0.1)  # only some records call for it


def _rehearse_refit(law: LawName) -> None:
    """Fit a simple lag, refit it, and hand the model to a loop that is running."""
    config = LoopConfig.model_validate(_CONFIG | {"controller": {"law": law}})
    u = np.random.default_rng(0).uniform(-0.5, 0.5, 120)
    y = np.convolve(u, np.r_[0, 0.5 ** np.arange(1, 30)])[: u.size]
    start = make_warm_start(config, u, y, None)
    design, job = design_of(start.run()), start.job()
    assert design is not None
    job.record.setpoints.fill(0.0)
    replace(job, known=Known.of(design), tune=True).run()
    state = make_loop_state(config)
    state.record.started = True
    adopt(state, config, design, None)
    distrust_low_gains(design.observer)
    note_acquittal(state)
    in_user_units(state)
    set_setpoint(state, config, [0])


def _rehearse_steps() -> None:
    config = _CONFIG | {"controller": {"law": "kpca-nn", "nominal_gain": 1}}
    loop = Loop(config)
    loop.set_setpoint([0])
    loop.step([0])
    loop.reconfigure(config | {"hold_time": 1})  # adopts a design while running, as a refit does


def _rehearse_serving() -> None:
    words = np.zeros(64, np.int64)
    ring = appender_of(Ring(words.copy(), words))
    work, slot, record = (
        make_workspace(ring),
        make_slot("any"),
        records.record(records.COMMAND, None),
    )
    add_slot(work, slot)
    needs_checkpoint(work, slot)
    find_broken(work, words.copy())
    frame_words(words, 0)
    append(ring, slot.name, 0, 0, record)
    records.Segment(bytearray(record.data))
    entry_point(answer_requests, make_port(0, work), work, False)
    entry_point(serve, work, 0, 0.0)
    entry_point(answer_paused, work, 0.0)
    entry_point(account, work, 0.0)
    entry_point(rerun, slot, words, ring.floats, words, np.zeros((0, 0)), False)


if __name__ == "__main__":
    parent = join_parent()
    gc.disable()  # collecting takes a tenth of the time, and this process soon ends
    globals()[parent.recv()]()
    parent.send(None)
    os._exit(0)  # tidying up would take a second
