"""Runs calls through joblib, under the caller's scikit-learn configuration and warning filters.

scikit-learn's own `Parallel` resets the filters around each call, which reaches every thread.
"""

from __future__ import annotations

import math
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import Any, NamedTuple

from joblib import Parallel, delayed
from sklearn import config_context, get_config

from fastcv.warning_filters import Rule, current_rules, following

# Work that repays the start of worker processes, each of which imports scikit-learn.
_SECONDS_WORTH_WORKERS = 3.0
# No call is taken to be quicker than this, which limits how many are made ready ahead.
_MIN_CALL_SECONDS = 1e-3

_is_on_demand = ContextVar("workers_on_demand", default=False)


class _Caller(NamedTuple):
    """The settings of the calling thread, which a worker takes on."""

    process: int
    config: dict[str, Any]
    filters: list[Any]
    rules: tuple[Rule, ...]


@contextmanager
def workers_on_demand() -> Iterator[None]:
    """Within the block, make calls in this process for as long as workers would not repay.

    The first call runs alone, so this suits data on which no single fit is long.
    """
    token = _is_on_demand.set(True)
    try:
        yield
    finally:
        _is_on_demand.reset(token)


def in_parallel(
    function: Callable[..., Any], calls: Iterable[Sequence[Any]], **options: Any
) -> Iterable[Any]:
    """Return the function's result for each list of arguments, in order. `options` are joblib's.

    Dask sends an array to its workers once if it is itself an argument, and else with every call.
    """
    if _is_on_demand.get():
        return _here_while_quick(function, iter(calls), options)
    return _on_workers(function, calls, options)


def _here_while_quick(
    function: Callable[..., Any], calls: Iterator[Sequence[Any]], options: dict[str, Any]
) -> Iterator[Any]:
    """Yield results from this process, until the calls so far show the rest to be worth workers."""
    ahead = deque(islice(calls, 1))
    seconds = 0.0
    n_done = 0
    while ahead:
        started = time.perf_counter()
        result = function(*ahead.popleft())
        seconds += time.perf_counter() - started
        n_done += 1
        yield result
        per_call = max(seconds / n_done, _MIN_CALL_SECONDS)
        n_worth_workers = max(2, math.ceil(_SECONDS_WORTH_WORKERS / per_call))
        ahead.extend(islice(calls, max(0, n_worth_workers - len(ahead))))
        if len(ahead) >= n_worth_workers:
            yield from _on_workers(function, chain(ahead, calls), options)
            return


def _on_workers(
    function: Callable[..., Any], calls: Iterable[Sequence[Any]], options: dict[str, Any]
) -> Iterable[Any]:
    """Hand all of the calls to joblib."""
    caller = _Caller(os.getpid(), get_config(), list(_filters()), current_rules())
    try:
        parallel = Parallel(return_as="generator", **options)
    except ValueError:  # joblib's "multiprocessing" backend gives its results only at the end
        parallel = Parallel(**options)
    return parallel(delayed(_call_as)(caller, function, *arguments) for arguments in calls)


def _call_as(caller: _Caller, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function in a worker, with the caller's configuration and warning filters."""
    with config_context(**caller.config), ExitStack() as stack:
        if os.getpid() != caller.process:
            stack.enter_context(warnings.catch_warnings())
            _filters()[:] = caller.filters
        if caller.rules != current_rules():
            stack.enter_context(following(*caller.rules))
        return function(*arguments)


def _filters() -> Any:
    """Return the live list of warning filters. From Python 3.14, a context may have its own."""
    return getattr(warnings, "_get_filters", lambda: warnings.filters)()
