from itertools import islice

import pytest

from kernloop_client.pacing import Pacer


class Clock:
    """Time that passes only when asked to. Every sleep lasts `oversleep` too long."""

    def __init__(self, oversleep=0.0):
        self.now, self.oversleep = 1000.0, oversleep

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + self.oversleep


def run(period, work, oversleep=0.0):
    clock = Clock(oversleep)
    pacer = Pacer(period, clock, clock.sleep)
    ticks = []
    for seconds, k in zip(work, pacer, strict=False):
        ticks.append((k, clock.now - 1000))
        clock.now += seconds
    return pacer, ticks


def test_work_and_late_wakeups_do_not_add_up_to_drift():
    pacer, ticks = run(0.1, [0.03] * 100_000, oversleep=0.002)
    assert ticks[-1] == (99_999, pytest.approx(9999.902, abs=1e-6))
    assert (pacer.overruns, pacer.missed) == (0, 0)


def test_a_slight_overrun_is_counted_and_loses_no_sample():
    pacer, ticks = run(1, [1.25, 0, 0])
    assert ticks == [(0, 0), (1, 1.25), (2, 2)]
    assert (pacer.overruns, pacer.missed) == (1, 0)


def test_a_long_stall_shows_as_a_gap_and_is_not_caught_up_in_a_burst():
    pacer, ticks = run(1, [0, 3.75, 0, 0])
    assert ticks == [(0, 0), (1, 1), (5, 5), (6, 6)]
    assert (pacer.overruns, pacer.missed) == (1, 3)


def test_a_process_that_is_paused_in_its_sleep_misses_those_samples():
    pacer, ticks = run(1, [0, 0], oversleep=10.25)
    assert ticks == [(0, 0), (11, 11.25)]
    assert pacer.missed == 10


def test_lock_step_never_sleeps_or_skips():
    assert list(islice(Pacer(0, sleep=pytest.fail), 4)) == [0, 1, 2, 3]


@pytest.mark.parametrize("period", [-1, float("nan"), float("inf")])
def test_an_impossible_period_is_refused(period):
    with pytest.raises(ValueError, match="period"):
        Pacer(period)
