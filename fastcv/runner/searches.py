"""What a parameter search, used as a model, can be relied on to do."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.pipeline import Pipeline

from fastcv.runner.request import with_params


def is_search(estimator: Any) -> bool:
    names = ("param_grid", "param_distributions")
    return hasattr(estimator, "cv") and any(hasattr(estimator, name) for name in names)


def candidates_of(search: Any) -> list[dict[str, Any]]:
    """What its next `fit` would try."""
    if hasattr(search, "param_grid"):
        return list(ParameterGrid(search.param_grid))
    draws, seed = getattr(search, "n_iter", 1), getattr(search, "random_state", None)
    return list(ParameterSampler(search.param_distributions, draws, random_state=seed))


def always_has(estimator: Any, method: str) -> bool:
    """`hasattr`, but a search has a method only if it has it whichever candidate wins."""
    if isinstance(estimator, Pipeline):
        return always_has(estimator.steps[-1][1], method)
    if not is_search(estimator):
        return hasattr(estimator, method)
    search = clone(estimator)
    if getattr(search, "random_state", 0) is None:  # leave the global stream alone
        search.random_state = 0
    return all(always_has(with_params(search.estimator, p), method) for p in candidates_of(search))
