"""One control loop: `step(y, r) -> u`. It knows no socket, clock or disk."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from numpy.typing import ArrayLike

from kernloop import migration
from kernloop.config import LoopConfig, Segment
from kernloop.control import report, views
from kernloop.control.design import Design, design_for, retuned
from kernloop.control.intake import Intake
from kernloop.control.laws.kpca_nn.start import nominal_model
from kernloop.control.learned import learned
from kernloop.control.learning.adoption import adopt, in_user_units
from kernloop.control.learning.refit import Refit, RefitJob, design_of, refit_of
from kernloop.control.learning.refitting import begin_test, cancel_refit, land_refit, pending_job
from kernloop.control.learning.warm_start import WarmStartJob, make_warm_start, ticket_of
from kernloop.control.loop_state import LoopState, make_loop_state, sizes_of
from kernloop.control.program import segments_of
from kernloop.control.reconfiguration import converted, reconfigured, whole_multiple
from kernloop.control.step import advance
from kernloop.control.supervisor import commands
from kernloop.models.model import Model, rescaled
from kernloop.names import ModeName
from kernloop.runtime.compiled import entry_point
from kernloop.runtime.packing import compressed, pack, unpack
from kernloop_client.codes import MODE_NAMES, STATUS_NAMES, Mode, StepResult

SNAPSHOT_VERSION = 2
_LEARNER = ThreadPoolExecutor(1, "kernloop-learner")


class Loop:
    """Not thread-safe: call it from one thread at a time.

    A method that raises ValueError has changed nothing.
    """

    def __init__(
        self,
        config: LoopConfig | Mapping[str, Any],
        model: Model | None = None,
        model_sample_time: float | None = None,
    ) -> None:
        config = LoopConfig.model_validate(config)
        self._bind(config, make_loop_state(config))
        if model is not None:
            self.load_model(model, model_sample_time)
        self._begin()

    def _bind(self, config: LoopConfig, state: LoopState) -> None:
        self.config, self.state = config, state
        self._arrived = self._previous = b""  # packed: this design as it arrived, and the last
        self._taken = 0  # the ticket of the last job handed out
        self._running: Future[Refit] | None = None
        self._k = -1
        self._fill, self._advance = Intake(state.sample).fill, entry_point(advance, state)
        self._skipped, self._due = state.sample.cell("skipped"), state.cell("refit_due")
        self._answer = state.sample.u, state.sample.cell("mode"), state.sample.cell("status")

    def _begin(self) -> None:
        """In auto with no model: start from the nominal gain, or else test the plant."""
        state, config, p = self.state, self.config, len(self.config.outputs)
        if state.has_model or state.probe.running:
            return
        if (gain := config.controller.nominal_gain) is not None:
            scaled = gain * state.half[p : p + len(config.inputs)] / state.half[:p, None]
            self._adopt(design_for(nominal_model(config, scaled), config, 1))
        elif state.mode == Mode.AUTO and not state.alarm:
            begin_test(state, config)

    # Stepping

    def step(
        self,
        y: ArrayLike,
        r: ArrayLike | None = None,
        d: ArrayLike | None = None,
        applied: ArrayLike | None = None,
        k: int | None = None,
        enabled: bool = True,
    ) -> StepResult:
        """The move for this sample. Refits run in a thread; one that is due is waited for."""
        last = self._k
        if k is None:
            k = last + 1
        elif not max(last, 0) <= k < 2**62:
            raise ValueError(f"sample {k} is late or out of range: the last one was {last}")
        if k > last:
            self._fill(y, r, d, applied, enabled)
            self._skipped[0], self._k = k - last - 1 if last >= 0 else 0, k
            if self._due[0]:
                self._wait_for_refit()
            if self._advance(self.state):
                self._start_refit()
        u, mode, status = self._answer
        answer = u.copy(), MODE_NAMES[mode[0]], STATUS_NAMES[status[0]]
        return tuple.__new__(StepResult, answer)  # half the cost of calling the class

    # Refits, for a caller that runs `advance` itself

    def _start_refit(self) -> None:
        if job := self.take_refit():
            self._running = _LEARNER.submit(job.run)

    def _wait_for_refit(self) -> None:
        self._start_refit()
        try:
            refit = self._running.result() if self._running else None
        except Exception:  # the plant still needs its move
            logging.getLogger(__name__).exception("a refit failed, so the old model goes on")
            refit = None
        self.land(refit)

    def take_refit(self) -> RefitJob | None:
        """The job that the loop has asked for, once."""
        schedule = self.state.schedule
        if not schedule.pending or schedule.ticket == self._taken:
            return None
        self._taken = schedule.ticket
        return pending_job(self.state, self.config)

    @property
    def refit_due(self) -> bool:
        return self.state.refit_due

    def land(self, refit: Refit | None) -> None:
        """Take a job's result, or None if it failed. A stale result is ignored."""
        schedule = self.state.schedule
        if refit is None:
            refit = refit_of(schedule.ticket)
        if refit.ticket < 0:
            self._land_warm_start(refit)
        elif schedule.pending and refit.ticket == schedule.ticket:
            was_used = land_refit(self.state, self.config, refit)
            if was_used:
                self._remember(refit.design.tobytes())

    # Models

    def _remember(self, packed_design: bytes) -> None:
        packed_design = compressed(packed_design)
        # For a law that learns in place, the way back is the model as it arrived.
        self._previous = packed_design if self.config.controller.learns_in_place else self._arrived
        self._arrived = packed_design

    def _forget_a_failed_model(self) -> None:
        if not self.state.has_model:  # the one that arrived last was dropped, so it is no way back
            self._arrived = self._previous

    def _adopt(self, design: Design) -> None:
        state = self.state
        if state.probe.running:
            state.probe.running, state.supervisor.interrupted = False, True
        cancel_refit(state)
        self._forget_a_failed_model()
        self._remember(pack(design))
        adopt(state, self.config, design, None)

    def warm_start(self, u: ArrayLike, y: ArrayLike, d: ArrayLike | None = None) -> None:
        """Learn from recorded samples. Row k holds y(k), and the u(k) that followed it."""
        self.land(self.warm_start_job(u, y, d).run())

    def warm_start_job(
        self, u: ArrayLike, y: ArrayLike, d: ArrayLike | None = None
    ) -> WarmStartJob:
        return make_warm_start(self.config, u, y, d)

    def _land_warm_start(self, refit: Refit) -> None:
        if refit.ticket != ticket_of(self.config):
            raise ValueError("the loop's ranges or sample time changed during the warm start")
        if (design := design_of(refit)) is None:
            silent = [self.config.outputs[i].name for i in refit.silent]
            raise ValueError(f"in these samples {', '.join(silent) or 'y'} does not answer u")
        self._adopt(retuned(design, self.config))

    def load_model(self, model: Model, sample_time: float | None = None) -> None:
        """Use a model in the user's units. Its sample time may be a multiple of the loop's."""
        config, state = self.config, self.state
        if (sizes := (model.outputs, model.inputs, model.disturbances)) != sizes_of(config):
            raise ValueError(
                f"the model has {sizes} outputs, inputs and disturbances; "
                f"the loop has {sizes_of(config)}"
            )
        stride = whole_multiple(sample_time or config.sample_time, config.sample_time)
        if not stride:
            raise ValueError(
                f"the model's sample time ({sample_time} s) is not a whole multiple of the "
                f"loop's ({config.sample_time} s)"
            )
        self._adopt(design_for(rescaled(model, state.centre, state.half), config, stride))

    def export_model(self) -> tuple[Model, float]:
        """The model in the user's units, and its sample time."""
        self._needs_model()
        return in_user_units(self.state), self.state.design.stride * self.config.sample_time

    def rollback(self) -> None:
        """Go back to the model before this one."""
        if not self._previous:
            raise ValueError("there is no earlier model to go back to")
        self._adopt(retuned(unpack(self._previous), self.config))
        if not self.config.controller.learns_in_place:
            self._previous = b""

    def freeze(self, frozen: bool = True) -> None:
        """Stop or resume learning. Loads are still rejected while frozen."""
        commands.freeze(self.state, frozen)

    def _needs_model(self) -> None:
        if not self.state.has_model:
            raise ValueError("the loop has no model yet")

    # The operator's commands

    def set_mode(self, mode: ModeName) -> None:
        if (checked := commands.check_mode(self.state, mode)) != self.state.mode:
            commands.hand_over(self.state, checked)
            self._begin()

    def set_setpoint(self, values: ArrayLike) -> None:
        """The setpoint for steps that carry none. It ends any program."""
        commands.set_setpoint(self.state, self.config, values)

    def set_program(self, segments: commands.Segments | None) -> None:
        """Ramps and soaks for steps that carry no setpoint. None clears them."""
        commands.set_program(self.state, self.config, segments)

    def pause_program(self) -> None:
        commands.pause_program(self.state, True)

    def resume_program(self) -> None:
        commands.pause_program(self.state, False)

    @property
    def program(self) -> list[Segment] | None:
        return segments_of(self.state.program) or None

    def set_manual(self, values: ArrayLike) -> None:
        commands.set_manual(self.state, self.config, values)

    def acknowledge(self) -> None:
        """Clear the alarm. The loop resumes in its mode, from the safe input."""
        self._forget_a_failed_model()
        commands.acknowledge(self.state)
        self._begin()

    def commission(self) -> None:
        """Test the plant and learn it afresh. The loop then goes on in its mode."""
        commands.commission(self.state, self.config)

    def abort_commissioning(self) -> None:
        """Stop the plant test, and go to manual at the inputs from which it started."""
        commands.abort_commissioning(self.state)

    def reconfigure(self, config: LoopConfig | Mapping[str, Any]) -> None:
        config = LoopConfig.model_validate(config)
        if config == self.config:
            return
        before, old, k, designs = self.config, self.state, self._k, (self._arrived, self._previous)
        if config.mode != before.mode:
            commands.check_mode(old, config.mode)
        state = reconfigured(old, before, config)
        if not state.has_model:
            designs = b"", b""
        elif ticket_of(config) != ticket_of(before):
            previous = designs[1] and converted(unpack(designs[1]), before, config)
            designs = pack(state.design), pack(previous) if previous else b""
        self._bind(config, state)
        self._k, (self._arrived, self._previous) = k, designs
        if config.mode != before.mode:
            self.set_mode(config.mode)
        self._begin()

    # Describing and storing

    def report(self) -> views.Report:
        return report.report(self.state, self.config, bool(self._previous))

    def learned(self) -> views.Learned:
        self._needs_model()
        return learned(self.state, self.config)

    def snapshot(self) -> bytes:
        config = self.config.model_dump_json()
        body = pack([config, self.state, self._arrived, self._previous, self._k])
        return pack([SNAPSHOT_VERSION, body])

    @classmethod
    def restore(cls, snapshot: bytes) -> Self:
        version, body = unpack(snapshot)
        if version == 1:
            return migration.restore(cls, body)
        if version != SNAPSHOT_VERSION:
            raise ValueError(f"snapshot version {version} is not known to this release")
        config, state, arrived, previous, k = unpack(body)
        loop = cls.__new__(cls)
        loop._bind(LoopConfig.model_validate_json(config), state)
        loop._arrived, loop._previous, loop._k = arrived, previous, k
        return loop
