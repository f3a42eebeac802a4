"""Calls a kernel that can run for seconds, so that Ctrl-C need not wait for it."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from fastcv.blocks.blas import serial_blas
from fastcv.blocks.workers import Workers
from fastcv.kernels.compiler import Kernel

Result = TypeVar("Result")

# With fewer entries a call ends within half a second even if it passes over them a thousand times,
# and a thread of its own would add to it noticeably.
_MIN_ENTRIES = 500_000
# The time between two looks at whether the work has been cancelled.
_POLL_SECONDS = 0.05


def interruptibly(
    workers: Workers, kernel: Callable[..., Result], *args: object, entries: int
) -> Result:
    """Return `kernel(*args, stop)`, and set `stop` if the caller is interrupted or cancelled.

    `stop` is an array of one flag, which the kernel polls so that it can return early. Python
    handles a signal only between the main thread's own statements, so a long kernel gets another
    thread while this one waits. `entries` tells whether it is long: it is the size of the kernel's
    matrix, times the number of problems that are solved on it.

    Raises `CancelledError` if the `workers` are cancelled.
    """
    stop = np.zeros(1, dtype=np.int64)
    workers.check_cancelled()
    if entries < _MIN_ENTRIES:
        return kernel(*args, stop)
    if isinstance(kernel, Kernel):
        kernel.compiled()  # on this thread, where most of a compilation can be interrupted
    with ThreadPoolExecutor(
        max_workers=1, thread_name_prefix="fastcv", initializer=serial_blas.adopt_thread
    ) as pool:
        try:
            running = pool.submit(kernel, *args, stop)
            while not wait([running], timeout=_POLL_SECONDS).done:
                workers.check_cancelled()
            return running.result()
        finally:
            stop[0] = 1
