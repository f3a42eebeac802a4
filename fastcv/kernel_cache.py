"""Tells, without importing Numba, whether it is loaded and which engines have been compiled.

Only Numba can read its cache, so a folder of *notes* beside that has a small file for each fact. A
*kind* names an engine and the sort of job that decides which of its kernels run.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent
EVERY_KIND = "all"
# No loss counts for less than this, so a note of losses never grows beyond some thousand lines.
_MIN_SECONDS_LOST = 0.001

# This process's own copy of the notes, which also serves where none can be written.
_compiled_kinds: set[str] = set()
_seconds_lost: dict[str, float] = {}


def is_numba_loaded() -> bool:
    """Return whether this process has already paid for importing Numba."""
    return "fastcv.kernels.compiler" in sys.modules


def kernel_files() -> list[Path]:
    """Return the shared kernels' files and each family's, which are in or called `kernels`."""
    return sorted([*PACKAGE.rglob("kernels/*.py"), *PACKAGE.rglob("kernels.py")])


@functools.cache
def source_digest() -> str:
    """Return a hash of all kernels' source, which is part of the name of each cached file.

    Numba's cache alone would miss an edit to the file of a function that a kernel calls.
    """
    sources = b"".join(path.read_bytes() for path in kernel_files())
    return hashlib.sha256(sources).hexdigest()[:12]


def is_compiled(kind: str) -> bool:
    """Return whether this kind has run before, or everything was compiled ahead of time."""
    if kind not in _compiled_kinds:
        notes = (
            folder / f"{name}.compiled" for folder in _note_folders() for name in (kind, EVERY_KIND)
        )
        # Unlike `Path.exists`, this never raises where a folder may not be read.
        if any(map(os.path.exists, notes)):
            _compiled_kinds.add(kind)
    return kind in _compiled_kinds


def mark_compiled(kind: str) -> None:
    """Note that this kind's kernels are in Numba's cache."""
    if not is_compiled(kind):
        _compiled_kinds.add(kind)
        _append(f"{kind}.compiled", "")


def seconds_lost(kind: str) -> float:
    """Return the estimated time that all processes have lost so far by not compiling this kind."""
    if kind not in _seconds_lost:
        _seconds_lost[kind] = 0.0
        with contextlib.suppress(OSError, ValueError):
            lines = (_note_folders()[-1] / f"{kind}.lost").read_text(encoding="ascii").split()
            _seconds_lost[kind] = sum(map(float, lines))
    return _seconds_lost[kind]


def add_seconds_lost(kind: str, seconds: float) -> None:
    """Add to `seconds_lost`, for this process and later ones."""
    seconds = max(seconds, _MIN_SECONDS_LOST)
    _seconds_lost[kind] = seconds_lost(kind) + seconds
    _append(f"{kind}.lost", f"{seconds:.6f}\n")


def _append(name: str, text: str) -> None:
    """Add to a note if that is possible. Appending lets processes write at the same time."""
    folder = _note_folders()[-1]
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("a", encoding="ascii") as note:
            note.write(text)


@functools.cache
def _note_folders() -> list[Path]:
    """Return the folders to read, in Numba's order, up to the first that can be written."""
    caches = [PACKAGE / "kernels" / "__pycache__"]
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        caches.insert(0, Path(chosen).absolute())
    with contextlib.suppress(RuntimeError):  # there is no home folder
        caches.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "numba")

    name = f"fastcv-{source_digest()}-{sys.implementation.cache_tag}"
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        name += f"-{importlib.metadata.version('numba')}"
    folders = []
    for cache in caches:
        folder = cache / name
        folders.append(folder)
        existing = next(filter(os.path.exists, [folder, *folder.parents]), folder)
        if os.access(existing, os.W_OK):
            break
    return folders
