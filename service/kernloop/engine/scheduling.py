"""Asks Linux to run the engine as soon as a request wakes it. This needs no privilege.

From Linux 6.12 a thread with a shorter time slice preempts one with a longer, and gets no more of
the processor for it. Otherwise a step can wait out a busy neighbour's slice of about 3 ms. Older
kernels ignore the request. See sched_setattr(2), which Python does not wrap.
"""

import ctypes
import os
import platform
import struct

SHORTEST_SLICE, USUAL_SLICE = 100_000, 0  # nanoseconds; 0 leaves it to Linux
_SCHED_SETATTR = {("Linux", "x86_64"): 314, ("Linux", "aarch64"): 274}
# size, policy, flags, nice, priority, runtime, deadline, period
_ATTRIBUTES = struct.Struct("=IIQiIQQQ")


def ask_for_slice(nanoseconds: int) -> None:
    """For this thread and all that it starts. A real-time policy, as from chrt, is left alone."""
    number = _SCHED_SETATTR.get((platform.system(), platform.machine()))
    if number and os.sched_getscheduler(0) == os.SCHED_OTHER:
        wanted = _ATTRIBUTES.pack(
            _ATTRIBUTES.size, os.SCHED_OTHER, 0, os.nice(0), 0, nanoseconds, 0, 0
        )
        ctypes.CDLL(None).syscall(ctypes.c_long(number), ctypes.c_long(0), wanted, ctypes.c_long(0))
