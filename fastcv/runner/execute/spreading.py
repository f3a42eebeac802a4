"""Spreads refits over the cores when `n_jobs` is not given, with the results of one core.

Calls are made here, in turn, until the rest are seen to repay workers. They are then cut into
batches, which this process and the workers attempt side by side, so nothing waits for a worker to
start. Attempts are accepted in order. From the first that can't be, calls are made in turn again.
"""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any

from fastcv.blocks.processes import WorkerProcess, worker_processes
from fastcv.runner.execute.attempts import Attempt, Settings, Stream, attempt, has_usual_stream
from fastcv.runner.plan.cores import count_cores, count_entries, estimate_fit_seconds
from fastcv.runner.plan.plan import Plan

# Work that repays the start of workers, each of which takes over a second to import scikit-learn.
_SECONDS_WORTH_STARTING = 3.0
# On a machine with many cores, one more worker is started for each so much work in sight.
_SECONDS_PER_WORKER = 0.5
# A batch should outlast its trip to a worker, which waits for the GIL a few times, 5 ms each.
_BATCH_SECONDS = 0.1
# And X travels with it: this is about five times the sending of one entry.
_BATCH_SECONDS_PER_ENTRY = 5e-8
# A search's later candidates may be far slower than those that sized the batch.
_MAX_BATCH_CALLS = 32
# Enough to keep workers busy while this process makes a slow call, and few enough to hold.
_BATCHES_PER_CORE = 4
# On Windows, Ctrl-C is noticed only between waits.
_WAIT_SECONDS = 0.2
# Importing this loads all that a refit needs of fastcv.
_WORKER_MODULE = "fastcv.runner.execute.jobs"


@dataclass(frozen=True)
class Calls:
    """One call of `function` for each item."""

    function: Callable[..., Any]
    items: Iterable[Any]
    count: int
    arguments_of: Callable[[Any], Sequence[Any]]
    """Gives an item's arguments. Any that a call changes must be new each time."""
    draws_of: Callable[[Sequence[Any]], int]
    """Forecasts, from a call's arguments, the words that it draws from the global random stream."""
    fits_each: int = 1
    """The fits of the whole estimator in one call, at least."""


class _Tally:
    """The seconds of calls that workers would have shared, had they been started."""

    seconds = 0.0


_tally = _Tally()


def spread(calls: Calls, plan: Plan) -> Generator[Any, None, None]:
    """Yield the result of each call, in order, from as many cores as are safe and worth using."""
    items = iter(calls.items)
    if calls.count > 1 and has_usual_stream():
        pace = _Pace(plan, calls)
        is_foreseeable = yield from _here_while_quick(calls, items, pace)
        n_cores = 1
        if is_foreseeable and pace.n_left > 1:
            n_cores = min(count_cores(plan), pace.n_left)
        if n_cores > 1:
            unaccepted = yield from _SideBySide(calls, items, pace, n_cores).results()
            items = chain(unaccepted, items)
    for item in items:
        yield calls.function(*calls.arguments_of(item))


class _Pace:
    """How long a call takes, and how many have not been begun or put in a batch."""

    def __init__(self, plan: Plan, calls: Calls) -> None:
        self.n_left = calls.count
        self.seconds_each = estimate_fit_seconds(plan) * calls.fits_each
        sending_seconds = _BATCH_SECONDS_PER_ENTRY * count_entries(plan.request)
        self._batch_seconds = max(_BATCH_SECONDS, sending_seconds)

    @property
    def repays_sending(self) -> bool:
        """Whether the calls that are left would fill two batches."""
        return self.seconds_each * self.n_left >= 2 * self._batch_seconds

    @property
    def repays_workers(self) -> bool:
        """Whether workers should share them. Short runs, as a selector's, add up to a start."""
        if not self.repays_sending:
            return False
        seconds = self.seconds_each * self.n_left + _tally.seconds
        return seconds >= _SECONDS_WORTH_STARTING or worker_processes.n_started > 0

    def batch_size(self, n_cores: int) -> int:
        """Return the number of calls in the next batch. The last are small, to end together."""
        n_worth_sending = math.ceil(self._batch_seconds / max(self.seconds_each, 1e-6))
        return max(1, min(n_worth_sending, _MAX_BATCH_CALLS, self.n_left // (2 * n_cores)))


def _here_while_quick(
    calls: Calls, items: Iterator[Any], pace: _Pace
) -> Generator[Any, None, bool]:
    """Yield results from this process until the rest repay workers, or one call is left.

    Returns False if the last call was seen to draw from the random stream other than as forecast.
    """
    if pace.repays_workers:
        return True
    while pace.n_left > 1:
        arguments = calls.arguments_of(next(items))
        is_first = pace.n_left == calls.count
        # Reading the stream would be a few per cent of the quickest calls.
        start = Stream.now() if is_first or pace.repays_sending else None
        started = time.perf_counter()
        result = calls.function(*arguments)
        seconds = time.perf_counter() - started
        # A process's first fit is slowed by imports, so a short one says little of the next.
        if not is_first or seconds > _BATCH_SECONDS:
            pace.seconds_each = seconds
        pace.n_left -= 1
        yield result
        if pace.repays_workers:
            return start is None or Stream.now() == start.after(calls.draws_of(arguments))
        if pace.repays_sending:
            _tally.seconds += seconds
    return True


class _Batch:
    """Consecutive calls, which the first to `take` them attempts."""

    def __init__(self, items: list[Any], arguments: list[Sequence[Any]], start: Stream) -> None:
        self.items = items
        self.arguments = arguments
        self.settings = Settings.with_stream(start)
        self.worker: WorkerProcess | None = None
        self.attempt: Attempt | None = None
        self.is_finished = threading.Event()
        self._is_taken = threading.Lock()

    def take(self, worker: WorkerProcess | None = None) -> bool:
        """Claim the batch for a worker or for this process, and return whether it was free."""
        was_free = self._is_taken.acquire(blocking=False)
        if was_free:
            self.worker = worker
        return was_free

    def finish(self, attempted: Attempt | None) -> None:
        """Keep the attempt, or None if it failed, and let go of the estimators that it fitted."""
        self.attempt = attempted
        self.arguments = []
        self.is_finished.set()


class _SideBySide:
    """Has this process and up to `n_cores` − 1 workers attempt the calls that are left."""

    def __init__(self, calls: Calls, items: Iterator[Any], pace: _Pace, n_cores: int) -> None:
        self._calls = calls
        self._items = items
        self._pace = pace
        self._n_cores = n_cores
        self._workers: list[WorkerProcess] = []
        self._pending: deque[_Batch] = deque()
        self._for_workers: SimpleQueue[_Batch | None] = SimpleQueue()
        self._next_start = Stream.now()

    def results(self) -> Generator[Any, None, list[Any]]:
        """Yield the results in order. Return the items that were taken and have no result."""
        _tally.seconds = 0.0
        try:
            self._add_workers()
            if not self._workers:
                return []
            while self._fill_pending():
                first = self._pending[0]
                if first.settings.stream != Stream.now():
                    break
                if not first.is_finished.is_set():
                    self._attempt_one_or_wait()
                    continue
                attempted = first.attempt
                if attempted is None or not attempted.accept():
                    break
                self._pending.popleft()
                self._pace.seconds_each = attempted.seconds / len(first.items)
                self._add_workers()
                yield from attempted.results
            return [item for batch in self._pending for item in batch.items]
        finally:
            self._stop()

    def _add_workers(self) -> None:
        """Take on the workers that are started, and as many more as the work in sight repays."""
        n_calls = self._pace.n_left + sum(len(batch.items) for batch in self._pending)
        n_repaid = int(self._pace.seconds_each * n_calls / _SECONDS_PER_WORKER)
        n_wanted = min(self._n_cores - 1, max(1, n_repaid, worker_processes.n_started))
        if n_wanted <= len(self._workers):
            return
        for worker in worker_processes.get(n_wanted, _WORKER_MODULE):
            if worker not in self._workers and len(self._workers) < n_wanted:
                self._workers.append(worker)
                threading.Thread(target=self._feed, args=[worker], daemon=True).start()

    def _fill_pending(self) -> bool:
        """Make batches ready for whoever is free, and return whether any are pending."""
        while self._pace.n_left and len(self._pending) < _BATCHES_PER_CORE * self._n_cores:
            items = list(islice(self._items, self._pace.batch_size(self._n_cores)))
            self._pace.n_left -= len(items)
            arguments = [self._calls.arguments_of(item) for item in items]
            batch = _Batch(items, arguments, self._next_start)
            self._next_start = self._next_start.after(sum(map(self._calls.draws_of, arguments)))
            self._pending.append(batch)
            self._for_workers.put(batch)
        return bool(self._pending)

    def _attempt_one_or_wait(self) -> None:
        """Attempt the earliest batch that nobody has taken, or else wait a while for the first."""
        for batch in self._pending:
            if batch.take():
                batch.finish(attempt(self._calls.function, batch.arguments, batch.settings))
                return
        self._pending[0].is_finished.wait(_WAIT_SECONDS)

    def _feed(self, worker: WorkerProcess) -> None:
        """Hand batches to one worker until there are no more. This runs on a thread of its own."""
        if not worker.wait_until_ready():
            return
        while batch := self._for_workers.get():
            if not batch.take(worker):
                continue
            try:
                function = self._calls.function
                batch.finish(worker.call(attempt, function, batch.arguments, batch.settings))
            except Exception:  # the worker was killed, or something can't be pickled
                batch.finish(None)

    def _stop(self) -> None:
        """End the threads, and kill the workers whose attempts are no longer wanted."""
        taken = [batch for batch in self._pending if not batch.take()]
        for _ in self._workers:
            self._for_workers.put(None)
        for batch in taken:
            if batch.worker and not batch.is_finished.is_set():
                batch.worker.kill()
