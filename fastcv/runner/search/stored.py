"""Stores a fitted search's `scorer_` without naming a private function of fastcv.

Its scorers are scikit-learn's objects, and pickle as they are, unless fastcv supplied the function.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from fastcv.compat.private import metric_function
from fastcv.runner.plan.scorers import SINGLE, read_measures

# The metrics for which scikit-learn has no function.
_OWN_METRICS = ("specificity_macro",)


def scorers_to_plain(scorers: Any) -> Any:
    """Return a scorer or a dict of them, with each of fastcv's own replaced by its name."""
    if isinstance(scorers, dict):
        return {key: scorers_to_plain(scorer) for key, scorer in scorers.items()}
    function = metric_function(scorers)[0]
    for name in _OWN_METRICS:
        if function is score_function_named(name):
            return name
    return scorers


def scorers_from_plain(scorers: Any) -> Any:
    """Return the scorer or the dict of them that `scorers_to_plain` stored."""
    if isinstance(scorers, dict):
        return {key: scorers_from_plain(scorer) for key, scorer in scorers.items()}
    if isinstance(scorers, str):
        return _scorer_named(scorers)
    return scorers


@cache
def score_function_named(name: str) -> Callable[..., float]:
    """Return the function of the true and the predicted labels behind one of fastcv's scorers.

    Pickles refer to this by name, in place of the private function.
    """
    return metric_function(_scorer_named(name))[0]


def _scorer_named(name: str) -> Any:
    return read_measures(None, name, None)[SINGLE].scorer
