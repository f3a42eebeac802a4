"""Reads the arguments that the drop-ins share, as scikit-learn reads them."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

from sklearn.base import is_classifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastcv.folds.folds import Folds
from fastcv.folds.splitters import make_folds
from fastcv.folds.strings import splitter_for
from fastcv.recipes.sklearn_private import count_rows
from fastcv.recipes.steps import routing_enabled
from fastcv.runner.chunked import check_layout, in_memory
from fastcv.runner.request import Request, Target


def make_request(
    caller: str,
    estimator: Any,
    X: Any,
    y: Any,
    target: Target | None,
    *,
    groups: Any,
    cv: Any,
    scorer: Any,
    params: Mapping[str, Any] | None,
    **options: Any,
) -> Request:
    """`options` are fields of the request."""
    error_score = options.get("error_score", "raise")
    if not (isinstance(error_score, Real) or error_score == "raise"):
        raise ValueError(f"error_score must be 'raise' or a number, got {error_score!r}")
    if groups is not None and routing_enabled():
        raise ValueError(
            "`groups` can only be passed if metadata routing is not enabled. When routing is "
            "enabled, pass `groups` alongside other metadata via the `params` argument instead."
        )
    check_layout(X)
    X, y, groups = indexable(X, in_memory(y), in_memory(groups))
    params = {name: in_memory(value) for name, value in (params or {}).items()}
    codes = target.values if target is not None and target.n_classes else None
    if isinstance(cv, str):
        grouped = groups is not None or (routing_enabled() and "groups" in params)
        cv = splitter_for(cv, stratified=codes is not None, grouped=grouped, random_state=0)
    elif not hasattr(cv, "__iter__") and not isinstance(cv, Folds):
        cv = check_cv(cv, y, classifier=is_classifier(estimator))
    score_params: Mapping[str, Any] = {}
    split_params, fit_params = {"groups": groups}, params
    if routing_enabled():
        split_params, fit_params, score_params = _route(caller, estimator, cv, scorer, params)
    folds = make_folds(cv, X, y, count_rows(X), codes, dict(split_params))
    options |= {"splitter": cv, "split_params": split_params}
    return Request(estimator, X, y, target, folds, fit_params, score_params, **options)


def _route(
    caller: str, estimator: Any, cv: Any, scorer: Any, params: Mapping[str, Any]
) -> tuple[Any, Any, Any]:
    router = MetadataRouter(owner=caller)
    parts = {
        "splitter": (cv, "split"),
        "estimator": (estimator, "fit"),
        "scorer": (scorer, "score"),
    }
    for name, (part, method) in parts.items():
        router.add(method_mapping=MethodMapping().add(caller="fit", callee=method), **{name: part})
    try:
        routed = process_routing(router, "fit", **params)
    except UnsetMetadataPassedError as error:
        raise UnsetMetadataPassedError(
            message=str(error).replace(f"{caller}.fit", caller),
            unrequested_params=error.unrequested_params,
            routed_params=error.routed_params,
        ) from None
    return routed.splitter.split, routed.estimator.fit, routed.scorer.score
