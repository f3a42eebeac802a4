"""A thread pool that lives for one call, with BLAS held to one thread meanwhile."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import numpy as np

from fastcv.blocks.blas import blas_libraries, serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

# A smaller matrix is factored in about a millisecond, which threads don't shorten.
_MIN_THREADED_ORDER = 500
# Enough submitted items to keep each thread busy, and few enough that their results stay small.
_PENDING_ITEMS_PER_THREAD = 3


class Workers:
    """The threads of one call of fastcv. Get them from `start_workers`.

    Only one level of work is parallel: a `map` that starts on one of these threads runs its items
    there, one after another.

    Attributes
    ----------
    cancelled : bool
        Whether the call has ended, as after Ctrl-C. Long work checks it, and gives up.
    """

    def __init__(self, pool: ThreadPoolExecutor, n_threads: int) -> None:
        self._pool = pool
        self._n_threads = n_threads
        self._this_thread = threading.local()
        self.cancelled: bool = False

    @property
    def n_threads(self) -> int:
        """How many threads a `map` from the calling thread would use: 1 inside another `map`."""
        if getattr(self._this_thread, "is_in_pool", False):
            return 1
        return self._n_threads

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield `function(item)` for each item, in order, computing them on the threads.

        Nothing runs until the iterator is read, and only a few results are held at a time. It
        raises what `function` raises, or `CancelledError` if the call has ended meanwhile.
        """
        if self.n_threads == 1 or len(items) == 1:
            for item in items:
                self.check_cancelled()
                yield function(item)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._pool.submit(self._run_in_pool, function, item))
            if len(pending) > _PENDING_ITEMS_PER_THREAD * self._n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def check_cancelled(self) -> None:
        """Raise `CancelledError` if the call has ended, so that long work on a thread gives up."""
        if self.cancelled:
            raise CancelledError

    def map_nested(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield what `map` would, for a `function` that can use the threads itself.

        With fewer items than threads, the items run one after another on the calling thread, so
        that each `map` inside `function` gets all the threads.
        """
        if len(items) >= self.n_threads:
            return self.map(function, items)
        return map(function, items)

    def threaded_blas(self, order: int) -> AbstractContextManager[object]:
        """Return a context in which BLAS has the threads, to factor a matrix of `order` rows.

        It does nothing for a small matrix, or inside a `map`.
        """
        if self.n_threads == 1 or order < _MIN_THREADED_ORDER:
            return nullcontext()
        return blas_libraries().limit(limits=self.n_threads)

    def _run_in_pool(self, function: Callable[[Item], Result], item: Item) -> Result:
        """Call `function` on a thread of the pool, which doesn't inherit NumPy's error state."""
        self._this_thread.is_in_pool = True
        with np.errstate(all="ignore"):
            return function(item)


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide `Workers` until the block ends, with BLAS on one thread and NumPy's warnings off.

    `n_jobs` is read as joblib reads it, except that None means every core. The pool is never kept
    for a later call, as one that has been used hangs in a forked child.
    """
    n_threads = thread_count(n_jobs)
    pool = ThreadPoolExecutor(
        max_workers=n_threads, thread_name_prefix="fastcv", initializer=serial_blas.adopt_thread
    )
    workers = Workers(pool, n_threads)
    # Engines test their results for NaN and infinity, so NumPy need not warn of them.
    with serial_blas.held(), np.errstate(all="ignore"):
        try:
            yield workers
        finally:
            workers.cancelled = True
            pool.shutdown(cancel_futures=True)


def serial_workers() -> Workers:
    """Return `Workers` that run everything on the calling thread, and need no shutting down.

    They serve passes over a few rows, within work that is already on a thread or a Dask worker.
    """
    return Workers(ThreadPoolExecutor(max_workers=1), n_threads=1)


def thread_count(n_jobs: int | None) -> int:
    """Return the number of threads that `n_jobs` asks for."""
    from joblib import cpu_count

    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning: use a number of threads, or -1 for all cores")
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    n_cores = cpu_count()  # within the CPU affinity and a container's quota
    if n_jobs is not None:  # -1 is all cores, -2 is all but one, and so on
        return max(1, n_cores + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib sets it in its workers
    if limit.isdecimal():
        return max(1, min(n_cores, int(limit)))
    return max(1, n_cores)
