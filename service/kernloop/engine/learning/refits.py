"""A refit's way: from the loop that asks, to the learner, and back to land between two samples."""

import pickle
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from kernloop.engine.learning.learner import Learner, Rank
from kernloop.engine.learning.worker import Outcome
from kernloop.engine.serving.served import Served
from kernloop.engine.serving.tasks import Tasks
from kernloop.engine.storage.recorder import Recorder


class Refits:
    def __init__(self, tasks: Tasks, recorder: Recorder, learner: Learner) -> None:
        self._tasks, self._recorder, self._learner = tasks, recorder, learner
        self.on_change: Callable[[], None] = lambda: None  # a waiting plant may be able to go on

    def start(self, served: Served) -> None:
        """Hand the loop's job to the learner, if it has a new one."""
        served.slot.asked = served.slot.overdue = False
        try:
            job = served.loop.take_refit()
            # Here and not in the learner's thread, which would take turns with the steps.
            pickled = job and pickle.dumps(job)
        except Exception:
            self._tasks.log("refit failed", served.name, traceback=traceback.format_exc())
            self.cancel(served)  # with no job, it lands as a failure
            return
        if pickled:
            self.cancel(served)
            rank = Rank.PLANT_TEST if served.loop.state.probe.running else Rank.ROUTINE
            served.running = self._learner.submit(pickled, served.refit_time, rank)
            served.slot.fitting = True
            served.running.add_done_callback(partial(self._tasks.when_idle, self._finish, served))

    def cancel(self, served: Served) -> None:
        running, served.running, served.refit = served.running, None, None
        served.slot.fitting = served.slot.overdue = False
        if running is not None:
            running.cancel()

    def land(self, served: Served, is_ahead: bool) -> bool:
        """Before a step: land the refit if it is due. False if it is due and not ready."""
        if is_ahead:  # a real plant's step does not wait even for the job to be made
            self.start(served)
        if not served.loop.refit_due:
            return True
        if served.running is not None or served.slot.asked:
            return False
        before = served.loop.report()["model"]
        try:
            self._recorder.run(served, "land", [served.refit])
        except Exception:
            self._tasks.log("refit failed", served.name, traceback=traceback.format_exc())
            self._recorder.run(served, "land", [None])
        after = served.loop.report()["model"]
        if after["refits"] > before["refits"]:
            self._recorder.note(
                served, "model", "adopted", f"a new {after['kind']} model is in use"
            )
        elif before["can_roll_back"] and not after["can_roll_back"]:
            self._recorder.note(served, "model", "withdrawn", "the previous model is back in use")
        self.cancel(served)
        self.start(served)
        return True

    def land_early(self, served: Served) -> bool:
        """Between two of a real plant's samples, so that the second does not pay for it."""
        is_free = served.slot.lead <= 0 and not served.slot.paused
        return is_free and served.loop.refit_due and self.land(served, is_ahead=False)

    def _finish(self, served: Served, running: Future[Outcome]) -> None:
        if served.running is not running:
            return
        self.cancel(served)
        result, served.refit_time, _, trace = running.result()
        if result is None:
            self._tasks.log("refit failed", served.name, traceback=trace)
        else:
            served.refit = pickle.loads(result)
        self.land_early(served)
        self.on_change()
