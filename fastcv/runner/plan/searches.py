"""What a parameter search, used as a model, can be relied on to do."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.pipeline import Pipeline


def is_search(estimator: Any) -> bool:
    names = ("param_grid", "param_distributions")
    return hasattr(estimator, "cv") and any(hasattr(estimator, name) for name in names)


def candidates_of(search: Any) -> list[dict[str, Any]]:
    """What its next `fit` would try."""
    if hasattr(search, "param_grid"):
        return list(ParameterGrid(search.param_grid))
    draws = getattr(search, "n_iter", 1)
    seed = getattr(search, "random_state", None)
    return list(ParameterSampler(search.param_distributions, draws, random_state=seed))


def always_has(estimator: Any, method: str) -> bool:
    """Whether it has the method once it is fitted. A search must, whichever candidate wins."""
    if isinstance(estimator, Pipeline):
        return always_has(estimator.steps[-1][1], method)
    if not is_search(estimator):
        return hasattr(estimator, method) or _gains_by_fitting(estimator, method)
    search = clone(estimator)
    if getattr(search, "random_state", 0) is None:  # leave the global stream alone
        search.random_state = 0
    candidates = (
        clone(search.estimator).set_params(**clone(params, safe=False))
        for params in candidates_of(search)
    )
    return all(always_has(candidate, method) for candidate in candidates)


def _gains_by_fitting(estimator: Any, method: str) -> bool:
    """For a method that it takes from an inner model, which only `fit` makes.

    A stacking model with the default final estimator is one, and so is whatever wraps it.
    """
    if not (hasattr(type(estimator), method) and hasattr(estimator, "get_params")):
        return False
    if method == "predict":
        return is_classifier(estimator) or is_regressor(estimator)
    params = estimator.get_params()
    defaults = {}
    for name, value in params.items():
        owner, _, parameter = name.rpartition("__")
        if parameter == "final_estimator" and value is None:
            classifies = is_classifier(params.get(owner, estimator))
            defaults[name] = LogisticRegression() if classifies else RidgeCV()
    return bool(defaults) and hasattr(clone(estimator).set_params(**defaults), method)
