"""What a parameter search, used as a model, can be relied on to do."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.pipeline import Pipeline


def is_search(estimator: Any) -> bool:
    names = ("param_grid", "param_distributions")
    return hasattr(estimator, "cv") and any(hasattr(estimator, name) for name in names)


def always_has(estimator: Any, method: str) -> bool:
    """`hasattr`, but a search has a method only if it has it whichever candidate wins."""
    if isinstance(estimator, Pipeline):
        return always_has(estimator.steps[-1][1], method)
    if not is_search(estimator):
        return hasattr(estimator, method)
    if hasattr(estimator, "param_grid"):
        candidates = ParameterGrid(estimator.param_grid)
    else:
        draws = getattr(estimator, "n_iter", 1)
        candidates = ParameterSampler(estimator.param_distributions, draws, random_state=0)
    return all(
        always_has(clone(estimator.estimator).set_params(**clone(params, safe=False)), method)
        for params in candidates
    )
