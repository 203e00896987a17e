"""Gives back the memory that only the start needed."""

import ctypes
import mmap
import sys

import psutil


def release_unused() -> None:
    """Call once every kernel is loaded. Linux reads a page in again if it is ever wanted."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    for part in psutil.Process().memory_maps(grouped=False):
        # The compiler's 70 MB of code. A part that was written to has no copy in the file.
        if (
            "libllvmlite" in part.path
            and "w" not in part.perms
            and not (part.anonymous or part.swap)
        ):
            start, end = (int(address, 16) for address in part.addr.split("-"))
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
    if hasattr(libc, "malloc_trim"):  # only glibc has it
        libc.malloc_trim(0)
