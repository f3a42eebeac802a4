"""A thread pool that lives for one call, with BLAS held to one thread meanwhile."""

from __future__ import annotations

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from fastcv.forks import across_forks

Item = TypeVar("Item")
Result = TypeVar("Result")

# A smaller matrix is factored in about a millisecond, which threads don't shorten.
_LEAST_THREADED_ORDER = 500


class Workers:
    """Maps functions over items on threads. A map inside a map runs on its caller's thread."""

    def __init__(self, pool: ThreadPoolExecutor, n_threads: int) -> None:
        self._pool = pool
        self._n_threads = n_threads
        self._local = threading.local()
        self.cancelled = False

    @property
    def n_threads(self) -> int:
        """How many threads a map from the calling thread would use."""
        return 1 if getattr(self._local, "busy", False) else self._n_threads

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Results in order. Only a few are held at a time."""
        if self.n_threads == 1 or len(items) == 1:
            for item in items:
                if self.cancelled:
                    raise CancelledError
                yield function(item)
            return
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(self._pool.submit(self._run, function, item))
            if len(running) > 3 * self._n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def threaded_blas(self, order: int) -> AbstractContextManager[Any]:
        """Lends the threads to BLAS, for a block that factors a matrix with `order` rows."""
        if self.n_threads == 1 or order < _LEAST_THREADED_ORDER:
            return nullcontext()
        return _blas_libraries().limit(limits=self.n_threads)

    def spread(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """`map`, but with fewer items than threads, the maps inside `function` get the threads."""
        return self.map(function, items) if len(items) >= self.n_threads else map(function, items)

    def _run(self, function: Callable[[Item], Result], item: Item) -> Result:
        self._local.busy = True
        with np.errstate(all="ignore"):
            return function(item)


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Workers for one call. `n_jobs` is read as joblib reads it, but None means every core.

    The pool is never kept, as one that has been used hangs in a forked child.
    """
    n_threads = _thread_count(n_jobs)
    pool = ThreadPoolExecutor(n_threads, "fastcv", initializer=_serial_blas.adopt_thread)
    workers = Workers(pool, n_threads)
    # Engines test their results for NaN and infinity, so NumPy need not warn of them.
    with _serial_blas.held(), np.errstate(all="ignore"):
        try:
            yield workers
        finally:
            workers.cancelled = True
            pool.shutdown(cancel_futures=True)


def own_thread() -> Workers:
    """For passes over a few rows, within work that is already on a thread or a Dask worker."""
    return Workers(ThreadPoolExecutor(1), 1)


def _thread_count(n_jobs: int | None) -> int:
    from joblib import cpu_count

    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning: use a number of threads, or -1 for all cores")
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = cpu_count()  # within the CPU affinity and a container's quota
    if n_jobs is None and (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, min(cores, int(limit)))  # joblib sets it in its workers
    return max(1, cores + 1 + (n_jobs or -1))


class _SerialBlas:
    """Limits BLAS while any call is running.

    A limit may hold for the process or for one thread, and threadpoolctl may ignore all threads
    but the one that set it. So each call sets and lifts it on its own thread, and lifts it to what
    the first of the overlapping calls found.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._found: Any = None
        self._local = threading.local()
        across_forks(self._lock, self._forget_other_threads)

    def _forget_other_threads(self) -> None:
        """Their calls don't go on in a forked child, and would never lift the limit."""
        if self._calls:
            self._calls = 0
            self._lift()

    def adopt_thread(self) -> None:
        """For a thread that ends before the call that started it."""
        self._local.held = True
        with self._lock:
            _limit_blas()

    @contextmanager
    def held(self) -> Iterator[None]:
        if getattr(self._local, "held", False):
            yield
            return
        with self._lock:
            found = _limit_blas()
            self._found = self._found if self._calls else found
            self._calls += 1
        try:
            self._local.held = True
            yield
        finally:
            self._local.held = False
            with self._lock:
                self._calls = max(0, self._calls - 1)
                self._lift()
                if self._calls:  # from a thread of its own, only a process-wide limit returns
                    (other := threading.Thread(target=_limit_blas)).start()
                    other.join()

    def _lift(self) -> None:
        with self._found:
            pass


def _limit_blas() -> Any:
    """Sets one thread, and gives a context manager whose exit undoes that."""
    found = _blas_libraries().limit(limits=1)
    with _blas_libraries().limit():  # only the end of a block lets other threads set limits again
        return found


@functools.cache
def _blas_libraries() -> Any:
    """NumPy's BLAS and SciPy's, which Numba calls. Finding them takes milliseconds."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_serial_blas = _SerialBlas()
