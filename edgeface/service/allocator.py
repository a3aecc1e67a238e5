"""Tuning of glibc's allocator, to limit heap growth in the long-running service."""

import ctypes
import sys

_M_MXFAST, _M_MMAP_THRESHOLD, _M_ARENA_MAX = 1, -3, -8


def tune_allocator() -> None:
    """Set the mallopt(3) parameters. Call before any thread starts, to avoid per-thread arenas."""
    _call_libc("mallopt", _M_ARENA_MAX, 1)
    # Allocate frames with mmap, so that freeing one does not fragment the heap.
    _call_libc("mallopt", _M_MMAP_THRESHOLD, 2**16)
    # Disable fastbins: unless the remainders of aligned allocations coalesce, the heap grows with
    # every presentation.
    _call_libc("mallopt", _M_MXFAST, 0)


def trim_heap() -> None:
    """Return free heap memory to the kernel, for example after loading a bundle."""
    _call_libc("malloc_trim", 0)


def _call_libc(function_name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), function_name, None)):
        function(*arguments)
