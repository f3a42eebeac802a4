"""`fastcv warmup`: compiles every kernel ahead of time."""

from __future__ import annotations

import time
from argparse import Namespace

from fastcv import kernel_cache
from fastcv.kernels.compiler import all_kernels, require_compiler
from fastcv.results.table import duration


def command(_: Namespace) -> None:
    """Compile the kernels, or load them from the cache, and say where that cache is."""
    require_compiler("fastcv warmup")
    started = time.perf_counter()
    cache_folders = [kernel.compiled().stats.cache_path for kernel in all_kernels()]
    if None in cache_folders:
        raise OSError(
            "the compiled code could not be saved; set NUMBA_CACHE_DIR to a writable folder"
        )
    kernel_cache.mark_compiled(kernel_cache.EVERY_KIND)
    elapsed = duration(time.perf_counter() - started)
    print(f"{len(cache_folders)} kernels are ready in {cache_folders[0]} ({elapsed})")
