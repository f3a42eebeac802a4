"""Holds BLAS to one thread while fastcv's own threads run, so that they don't compete for cores."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from fastcv.forks import hold_across_forks

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


class SerialBlas:
    """Limits BLAS to one thread while any call of fastcv is running.

    A limit may hold for the process or for one thread, and threadpoolctl may ignore all threads
    but the one that set it. So each call sets and lifts the limit on its own thread, and restores
    the thread counts that the first of the overlapping calls found.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_running_calls = 0
        # Leaving this context restores the thread counts from before the first running call.
        self._first_limit: AbstractContextManager[object] = nullcontext()
        self._this_thread = threading.local()
        hold_across_forks(self._lock, in_child=self._forget_other_threads)

    def adopt_thread(self) -> None:
        """Limit BLAS for the rest of this thread's life, which must end within a `held` block."""
        self._this_thread.is_limited = True
        with self._lock:
            _limit_to_one_thread()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Limit BLAS until the block ends. Blocks may nest, or overlap on several threads."""
        if getattr(self._this_thread, "is_limited", False):
            yield
            return
        self._begin_call()
        try:
            self._this_thread.is_limited = True
            yield
        finally:
            self._this_thread.is_limited = False
            self._end_call()

    def _begin_call(self) -> None:
        """Set the limit, and remember how to undo it if no other call is running."""
        with self._lock:
            limit = _limit_to_one_thread()
            if self._n_running_calls == 0:
                self._first_limit = limit
            self._n_running_calls += 1

    def _end_call(self) -> None:
        """Lift the limit from this thread, and keep it for the calls that are still running."""
        with self._lock:
            self._n_running_calls = max(0, self._n_running_calls - 1)
            self._restore_thread_counts()
            if self._n_running_calls:
                # Set from a throwaway thread, the limit comes back only if it is process-wide.
                throwaway = threading.Thread(target=_limit_to_one_thread)
                throwaway.start()
                throwaway.join()

    def _forget_other_threads(self) -> None:
        """Lift the limit in a forked child, where the other threads' calls will never end."""
        if self._n_running_calls:
            self._n_running_calls = 0
            self._restore_thread_counts()

    def _restore_thread_counts(self) -> None:
        with self._first_limit:
            pass


def _limit_to_one_thread() -> AbstractContextManager[object]:
    """Give BLAS one thread from now on, and return a context manager whose exit undoes that."""
    limit = blas_libraries().limit(limits=1)
    # Only the end of a block lets other threads set limits again. This one changes no count.
    with blas_libraries().limit():
        return limit


@functools.cache
def blas_libraries() -> ThreadpoolController:
    """Return the controller of NumPy's BLAS and of SciPy's, which Numba calls.

    It is cached, as finding the libraries takes milliseconds.
    """
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def is_blas_serial() -> bool:
    """Return whether BLAS is known to be on one thread, as in a worker process."""
    libraries = blas_libraries().lib_controllers
    return bool(libraries) and all(library.num_threads == 1 for library in libraries)


serial_blas = SerialBlas()
