"""Refuses work that can't fit in memory, before any of it is done."""

import contextlib
import os
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """Bytes of the machine's memory, or of the container's. Infinite where that is unknown."""
    limits = [float("inf")]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(n_bytes: float, what: str) -> None:
    # Reading the limits would be felt by small problems.
    if n_bytes > 2**26 and n_bytes > (limit := memory_limit()):
        needed, there = (f"{size / 1e9:,.1f} GB" for size in (n_bytes, limit))
        raise MemoryError(f"{what} would need {needed} of memory, and there is {there}")
