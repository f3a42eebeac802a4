"""Refuses work that can't fit in memory, before any of it is done."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# The file that holds the limit, by controller. Version 2 of cgroups names no controller.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


class _MemoryStatus(ctypes.Structure):
    """Windows' MEMORYSTATUSEX."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("total_physical", ctypes.c_uint64),
        ("other_sizes", ctypes.c_uint64 * 6),
    )


def memory_limit() -> float:
    """Bytes of memory that the machine, container or cluster job has. Infinite if unknown."""
    limits = [_physical_memory()]
    for path in _cgroup_limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such group, or the limit is "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _physical_memory() -> float:
    if sys.platform == "win32":
        status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
        ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.pointer(status))
        return status.total_physical or float("inf")
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        return float("inf")


def _cgroup_limit_files() -> Iterator[Path]:
    """Yield the limit's file for this process's cgroup and for each one above it."""
    groups = dict.fromkeys(_LIMIT_FILES, "/")
    with contextlib.suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), group)
    for controller, name in _LIMIT_FILES.items():
        own = PurePosixPath(groups[controller].lstrip("/"))
        for level in (own, *own.parents):
            yield _CGROUP_ROOT / controller / level / name


def fits_in_memory(n_bytes: float) -> bool:
    """Return whether the machine, container or cluster job has this many bytes."""
    # Reading the limits would be felt by small problems.
    return n_bytes <= 2**26 or n_bytes <= memory_limit()


def require_memory(n_bytes: float, what: str) -> None:
    """Raise `MemoryError`, naming `what`, if that many bytes can't fit."""
    if not fits_in_memory(n_bytes):
        needed, there = (f"{size / 1e9:,.1f} GB" for size in (n_bytes, memory_limit()))
        raise MemoryError(f"{what} would need {needed} of memory, and there is {there}")
