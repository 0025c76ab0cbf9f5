"""Tunes the collector and the allocator for a process that works through large, short-lived batches."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_memory() -> None:
    """Call it before any thread starts."""
    # Batches hold no cycles, so searching them often is time thrown away.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    if platform.libc_ver()[0] == "glibc":
        # After one 5 MB event glibc would put such blocks on the heap, which then never shrinks.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        mallopt(_M_TRIM_THRESHOLD, 8 << 20)
        mallopt(_M_ARENA_MAX, 1)  # What one thread frees, another can then use.
