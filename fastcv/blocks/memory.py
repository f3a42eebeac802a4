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
# Any machine has 64 MB, and reading the limits would slow small problems down.
_ALWAYS_AVAILABLE_BYTES = 2**26


class _MemoryStatus(ctypes.Structure):
    """Windows' MEMORYSTATUSEX."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("total_physical", ctypes.c_uint64),
        ("other_sizes", ctypes.c_uint64 * 6),
    )


def memory_limit() -> float:
    """Return the bytes that the machine, container or cluster job has, or infinity if unknown."""
    limits = [_physical_memory()]
    for path in _cgroup_limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such group, or the limit is "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _physical_memory() -> float:
    """Return the bytes of the machine's RAM, or infinity if the system doesn't tell."""
    if sys.platform == "win32":
        status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
        ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.pointer(status))
        return status.total_physical or float("inf")
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        return float("inf")


def _cgroup_limit_files() -> Iterator[Path]:
    """Yield the path of the memory limit of this process's cgroup, and of each one above it."""
    group_by_controller = dict.fromkeys(_LIMIT_FILES, "/")
    with contextlib.suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            group_by_controller |= dict.fromkeys(controllers.split(","), group)
    for controller, file_name in _LIMIT_FILES.items():
        innermost = PurePosixPath(group_by_controller[controller].lstrip("/"))
        for level in (innermost, *innermost.parents):
            yield _CGROUP_ROOT / controller / level / file_name


def peak_memory() -> int:
    """Return the most bytes that this process has held at one time, or 0 if that is unknown."""
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def fits_in_memory(n_bytes: float) -> bool:
    """Return whether the machine, container or cluster job has this many bytes."""
    return n_bytes <= _ALWAYS_AVAILABLE_BYTES or n_bytes <= memory_limit()


def require_memory(n_bytes: float, what: str) -> None:
    """Raise `MemoryError`, naming `what`, if that many bytes can't fit."""
    if not fits_in_memory(n_bytes):
        needed = f"{n_bytes / 1e9:,.1f} GB"
        available = f"{memory_limit() / 1e9:,.1f} GB"
        raise MemoryError(f"{what} would need {needed} of memory, and there is {available}")
