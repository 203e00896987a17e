"""Loops are independent, so several daemons can share them by name with no coordination."""

import hashlib


def shard(loop: str, daemons: int) -> int:
    """The daemon, from 0, that owns a loop: the one whose SHA-256 of "index:loop" is largest.

    This is rendezvous hashing: a daemon that is added takes its share, and no other loop moves.
    """
    if daemons < 1:
        raise ValueError(f"there must be at least one daemon, not {daemons}")
    return max(range(daemons), key=lambda i: hashlib.sha256(f"{i}:{loop}".encode()).digest())
