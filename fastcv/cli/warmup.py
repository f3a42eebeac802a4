"""`fastcv warmup`."""

from __future__ import annotations

import time

from fastcv.kernels.compiler import all_kernels, require_compiler
from fastcv.results.table import duration


def command(_: object) -> None:
    require_compiler("fastcv warmup")
    started = time.perf_counter()
    folders = [kernel.compiled().stats.cache_path for kernel in all_kernels()]
    if None in folders:
        raise OSError(
            "the compiled code could not be saved; set NUMBA_CACHE_DIR to a writable folder"
        )
    seconds = duration(time.perf_counter() - started)
    print(f"{len(folders)} kernels are ready in {folders[0]} ({seconds})")
