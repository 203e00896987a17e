"""The fault campaign, short. `python -m tests.benchmarks.faults` runs it in full."""

import psutil
import pytest

from kernloop.cli.launch import Daemon
from tests.benchmarks import faults


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("faults")) as started:
        yield started


def test_kills_of_either_process_or_both_lose_nothing_and_leave_no_orphan(tmp_path):
    assert "nothing lost" in faults.kills(tmp_path, 3)


def test_dropped_repeated_and_delayed_messages_cause_no_wrong_move(daemon):
    assert "none went wrong" in faults.lossy(daemon, 300)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux can limit a running process")
def test_a_full_disk_raises_an_alarm_and_never_stops_control(daemon):
    assert "every move right" in faults.full_disk(daemon, 300)
