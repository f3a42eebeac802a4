"""What a parameter search, used as a model, can be relied on to do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.pipeline import Pipeline


def is_search(estimator: object) -> bool:
    """Return whether the estimator searches a grid or distributions of parameters."""
    has_candidates = hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")
    return has_candidates and hasattr(estimator, "cv")


def candidates_of(search: BaseEstimator) -> list[dict[str, Any]]:
    """Return the settings of the parameters that the search's next `fit` would try."""
    if hasattr(search, "param_grid"):
        return list(ParameterGrid(search.param_grid))
    sampler = ParameterSampler(
        search.param_distributions,
        n_iter=getattr(search, "n_iter", 1),
        random_state=getattr(search, "random_state", None),
    )
    return list(sampler)


def engine_of(search: BaseEstimator) -> str:
    """Return the `engine` of one of fastcv's searches, and "auto" for any other search."""
    if not _is_fastcv_search(search):
        return "auto"
    return getattr(search, "engine", "auto")


def with_refitting_searches(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator with `engine="refit"` in each search of fastcv's that has "auto".

    That may be the estimator itself or a part of it, and a selector counts as a search. If there is
    one, the result is a copy. It passes an outer call's `engine="refit"` on to those inside.
    """
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        return estimator
    parts = {f"{name}__": part for name, part in estimator.get_params().items()}
    parts[""] = estimator
    changes = {
        f"{prefix}engine": "refit"
        for prefix, part in parts.items()
        if (_is_fastcv_search(part) or is_selector(part)) and getattr(part, "engine", "") == "auto"
    }
    if not changes:
        return estimator
    return clone(estimator).set_params(**changes)


def _is_fastcv_search(estimator: object) -> bool:
    """Return whether the estimator is one of fastcv's searches, or of a subclass of one."""
    bases = type(estimator).__mro__
    return is_search(estimator) and any(base.__module__.startswith("fastcv.") for base in bases)


def is_selector(estimator: object) -> bool:
    """Return whether the estimator is one of fastcv's feature selectors, or of a subclass."""
    return any(base.__module__ == "fastcv.api.selectors" for base in type(estimator).__mro__)


def selectors_in(estimator: Any, prefix: str = "") -> Iterator[tuple[str, BaseEstimator]]:
    """Yield fastcv's selectors among a pipeline's steps, each with its fit parameters' prefix."""
    if is_selector(estimator):
        yield prefix, estimator
    elif isinstance(estimator, Pipeline):
        for name, step in estimator.steps:
            yield from selectors_in(step, f"{prefix}{name}__")


def always_has(estimator: BaseEstimator, method: str) -> bool:
    """Return whether the estimator will have the method once it is fitted.

    Metrics choose their method by this before any fit. A search must have it whichever candidate
    wins.
    """
    if isinstance(estimator, Pipeline):
        _, final_step = estimator.steps[-1]
        return always_has(final_step, method)
    if not is_search(estimator):
        return hasattr(estimator, method) or _gains_by_fitting(estimator, method)
    search = clone(estimator)
    if getattr(search, "random_state", 0) is None:  # leave the global stream alone
        search.random_state = 0
    for params in candidates_of(search):
        candidate = clone(search.estimator).set_params(**clone(params, safe=False))
        if not always_has(candidate, method):
            return False
    return True


def _gains_by_fitting(estimator: BaseEstimator, method: str) -> bool:
    """Return whether the estimator takes the method from an inner model that only `fit` makes.

    A stacking model with the default final estimator does, and so does whatever wraps it. To find
    out, a copy is given that default explicitly.
    """
    if not (hasattr(type(estimator), method) and hasattr(estimator, "get_params")):
        return False
    if method == "predict":
        return is_classifier(estimator) or is_regressor(estimator)
    params = estimator.get_params()
    defaults = {}
    for name, value in params.items():
        owner_name, _, parameter = name.rpartition("__")
        if parameter == "final_estimator" and value is None:
            stacking_model = params.get(owner_name, estimator)
            defaults[name] = LogisticRegression() if is_classifier(stacking_model) else RidgeCV()
    if not defaults:
        return False
    return hasattr(clone(estimator).set_params(**defaults), method)
