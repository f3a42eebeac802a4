"""Tells, without importing Numba, whether the kernels are loaded or have ever been compiled."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent
_SHARED_KERNELS = PACKAGE / "kernels"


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


@functools.cache
def is_empty() -> bool:
    """Return whether none of the shared kernels, which every engine uses, is in Numba's cache.

    Where the package can't be written, Numba uses a folder of the user's that only it can name.
    The cache is then taken to be filled.
    """
    index_files = f"*_{source_digest()}-*.nbi"
    if chosen_folder := os.environ.get("NUMBA_CACHE_DIR"):
        return not any(Path(chosen_folder).glob(f"kernels_*/{index_files}"))
    if not os.access(_SHARED_KERNELS, os.W_OK):
        return False
    return not any((_SHARED_KERNELS / "__pycache__").glob(index_files))
