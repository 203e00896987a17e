from collections import Counter

import pytest

from kernloop_client.sharding import shard

NAMES = [f"loop-{i}" for i in range(4000)]


def test_daemons_get_about_equal_shares():
    shares = Counter(shard(name, 4) for name in NAMES)
    assert sorted(shares) == [0, 1, 2, 3]
    assert all(900 < share < 1100 for share in shares.values())


def test_a_new_daemon_takes_loops_and_no_other_loop_moves():
    assert all(shard(name, 4) in (shard(name, 3), 3) for name in NAMES)


def test_the_rule_is_the_documented_one():
    # printf 0:oven | sha256sum, and so on: the largest digest is that of 2:oven.
    assert shard("oven", 3) == 2


def test_no_daemons_is_refused():
    with pytest.raises(ValueError, match="at least one"):
        shard("oven", 0)
