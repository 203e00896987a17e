"""When the engine may do a heavy task, such as a checkpoint. Times are passed in."""

import numpy as np
import pytest

from kernloop.engine.serving.workspace import account, expect, is_idle, make_workspace
from kernloop.engine.storage.appending import appender_of
from kernloop.engine.storage.ring import Ring


def answered(asked, period, taken):
    """The workspace of an engine that has just answered a paced plant."""
    words = np.zeros(64, np.int64)
    work = make_workspace(appender_of(Ring(words, words)))
    work.slot, work.started = 1, asked
    expect(work, asked, period)
    account(work, asked + taken)
    return work


def test_a_task_waits_while_a_paced_plant_is_about_to_ask():
    work = answered(100.0, period=0.01, taken=1e-5)
    assert [is_idle(work, 100 + ms / 1000) for ms in (0.1, 5, 9.5, 12)] == [True, True, False, True]


@pytest.mark.parametrize("taken", [1e-5, 5e-4, 1.2e-3])
def test_a_plant_that_leaves_no_gap_cannot_put_tasks_off_for_ever(taken):
    assert is_idle(answered(100.0, period=taken + 6e-4, taken=taken), 100 + taken + 1e-5)
