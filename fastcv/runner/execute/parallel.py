"""Runs calls through joblib, under the caller's scikit-learn configuration and warning filters.

scikit-learn's own `Parallel` resets the filters around each call, which reaches every thread.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from joblib import Parallel, delayed
from sklearn import config_context, get_config

from fastcv.warning_filters import Rule, current_rules, following


class _Caller(NamedTuple):
    """The settings of the calling thread, which a worker takes on."""

    process: int
    config: dict[str, Any]
    filters: list[Any]
    rules: tuple[Rule, ...]


def in_parallel(
    function: Callable[..., Any], calls: Iterable[Sequence[Any]], **options: Any
) -> Iterable[Any]:
    """Return the function's result for each list of arguments, in order. `options` are joblib's.

    Dask sends an array to its workers once if it is itself an argument, and else with every call.
    """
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
