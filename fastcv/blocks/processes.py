"""Worker processes that fastcv starts by itself, and keeps for a minute after their last work.

They are loky's, which never import `__main__`, so a script needs no guard. They are not joblib's
shared pool: resizing or killing that would disturb whatever else the program runs on it.
"""

from __future__ import annotations

import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend import get_context
from joblib.parallel import LokyBackend, get_active_backend

# Long enough for the next cell of a notebook, and short enough to give the memory back soon.
_IDLE_SECONDS = 60.0
# A worker is not used so shortly before it ends, as loky warns if work arrives just then.
_LAST_SECONDS = 5.0
# loky picks a call up within milliseconds. This only bounds the wait.
_PICK_UP_SECONDS = 0.5
_ONE_THREAD = dict.fromkeys(
    [
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "POLARS_MAX_THREADS",
    ],
    "1",
)
_IMPORTING_PROCESS = os.getpid()


class WorkerProcess:
    """One process, which starts in the background and then makes one call at a time."""

    def __init__(self, module: str) -> None:
        """Start the process, and have it import `module`."""
        self._executor = ProcessPoolExecutor(
            max_workers=1,
            timeout=_IDLE_SECONDS,
            context=get_context("loky"),
            initializer=signal.signal,  # Ctrl-C reaches all of a terminal's processes
            initargs=(signal.SIGINT, signal.SIG_IGN),
            env=_ONE_THREAD,
        )
        self._start = self._executor.submit(_import, module)
        self._latest = self._start
        self._lock = threading.Lock()
        self._last_used = time.monotonic()
        self._is_killed = False

    @property
    def is_usable(self) -> bool:
        """Whether it is starting or running, and will be for some seconds."""
        idle_seconds = time.monotonic() - self._last_used
        return not self._is_killed and idle_seconds < _IDLE_SECONDS - _LAST_SECONDS

    def wait_until_ready(self) -> bool:
        """Wait for the end of its start, and return whether that went well."""
        return self._start.exception() is None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the function's result from the process, or raise whatever prevents that."""
        try:
            with self._lock:
                future = self._executor.submit(function, *arguments)
                self._latest = future
            result = future.result()
        except BrokenExecutor:
            self._is_killed = True
            raise
        finally:
            self._latest = self._start  # a future holds its result
        self._last_used = time.monotonic()
        return result

    def kill(self) -> None:
        """End the process now, whatever it is doing."""
        self._is_killed = True
        with self._lock:
            # loky's own thread fails if it is shut down before it has picked the latest call up.
            deadline = time.monotonic() + _PICK_UP_SECONDS
            while not (self._latest.running() or self._latest.done()):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.001)
            self._executor.shutdown(kill_workers=True)


def _import(module: str) -> None:
    importlib.import_module(module)


class WorkerProcesses:
    """The workers that are kept between calls. Only the main thread may use this."""

    def __init__(self) -> None:
        self._workers: list[WorkerProcess] = []
        self._ends_at_exit = False

    @property
    def n_started(self) -> int:
        """The number of workers whose start has been paid for."""
        return sum(worker.is_usable for worker in self._workers)

    def get(self, count: int, module: str) -> list[WorkerProcess]:
        """Return `count` workers, or as many as the system allows. New ones import `module`."""
        self._workers = [worker for worker in self._workers if worker.is_usable]
        # A sandbox may have no semaphores, and a user a limit on processes or open files.
        with suppress(OSError, NotImplementedError, RuntimeError):
            while len(self._workers) < count:
                self._workers.append(WorkerProcess(module))
        if self._workers and not self._ends_at_exit:
            # loky's own hook waits for a worker to finish its imports and to wind down, which adds
            # a second to a script. It runs before those of `atexit`, and after this later one.
            threading._register_atexit(self._kill_all)  # type: ignore[attr-defined]
            self._ends_at_exit = True
        return self._workers[:count]

    def _kill_all(self) -> None:
        """End the workers now, unless this is a forked child, which does not own them."""
        if os.getpid() == _IMPORTING_PROCESS:
            for worker in self._workers:
                worker.kill()


worker_processes = WorkerProcesses()


def is_left_to_joblib() -> bool:
    """Return whether a `parallel_config`, or a pool of joblib's around this call, has a say."""
    backend, n_jobs = get_active_backend()
    return n_jobs is not None or type(backend) is not LokyBackend or bool(backend.nesting_level)


def may_start_processes() -> bool:
    """Return whether this is the main thread of a program that is no worker of another.

    Any other thread or process may belong to a pool that already fills the cores.
    """
    if threading.current_thread() is not threading.main_thread():
        return False
    if multiprocessing.parent_process() is not None or os.getpid() != _IMPORTING_PROCESS:
        return False
    if multiprocessing.current_process().daemon:
        return False
    # A frozen or embedding application is its own `sys.executable`, and would be started again.
    executable = os.path.basename(sys.executable or "").lower()
    return executable.startswith(("python", "pypy")) and not getattr(sys, "frozen", False)
