"""Reads the arguments of every public function into a request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from sklearn.base import is_classifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastcv.arrays import IntArray, indices
from fastcv.compat.versions import routing_enabled
from fastcv.devices import on_host
from fastcv.errors import warn
from fastcv.folds.folds import Folds
from fastcv.folds.resamples import Bootstrap
from fastcv.folds.splitters import heeds_groups, make_folds
from fastcv.folds.strings import splitter_for
from fastcv.runner.plan.chunked import check_layout
from fastcv.runner.plan.request import Options, Request, check_engine
from fastcv.runner.plan.scorers import Measure, read_measures, require_scorer
from fastcv.runner.plan.searches import is_search, selectors_in, with_refitting_searches
from fastcv.runner.plan.target import read_target
from fastcv.tables import count_rows, in_memory

UNSCORED = object()
"""The `scoring` of a call that scores nothing. None means the estimator's own `score`."""


def read_request(
    caller: str | None,
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    scoring: Any = UNSCORED,
    candidates: Sequence[Mapping[str, Any]] = ({},),
    seed: Any = 0,
    **options: Any,
) -> Request:
    """Check the arguments of a public function, make its folds, and return its request.

    `caller` names the drop-in, whose arguments follow scikit-learn's rules, metadata routing
    included. It is None for `evaluate`. `seed` shuffles the folds of a `cv` string. `options` are
    fields of `Options`, and the other arguments are those of `cross_validate`.
    """
    is_drop_in = caller is not None
    uses_routing = is_drop_in and routing_enabled()
    engine = options.get("engine", "auto")
    check_engine(engine)
    _check_estimator(estimator)
    if engine == "refit":
        estimator = with_refitting_searches(estimator)
    if is_drop_in:
        _check_error_score(options.get("error_score", 0))
    if uses_routing and groups is not None:
        raise ValueError(
            "`groups` can only be passed if metadata routing is not enabled. When routing is "
            "enabled, pass `groups` alongside other metadata via the `params` argument instead."
        )
    check_layout(X)
    y = in_memory(y)
    groups = on_host(in_memory(groups))
    check_lengths(X, y=y, groups=groups)
    X, y, groups = indexable(X, y, groups)
    params = {name: in_memory(value) for name, value in (params or {}).items()}
    target = read_target(estimator, y)
    measures = {}
    if scoring is not UNSCORED:
        measures = read_measures(estimator, scoring, target)
    for measure in measures.values():
        require_scorer(measure)

    codes = None if target is None else target.codes
    if isinstance(cv, str):
        has_groups = groups is not None or (uses_routing and "groups" in params)
        cv = splitter_for(cv, stratified=codes is not None, grouped=has_groups, random_state=seed)
    elif is_drop_in and not hasattr(cv, "__iter__") and not isinstance(cv, Folds):
        cv = check_cv(cv, y, classifier=is_classifier(estimator))

    split_params = {"groups": groups}
    if caller and uses_routing:
        split_params, params, measures = _route_metadata(caller, estimator, cv, measures, params)
        check_lengths(X, groups=split_params.get("groups"))
    elif groups is not None and is_search(estimator) and heeds_groups(estimator.cv):
        params.setdefault("groups", groups)
    elif groups is not None and not routing_enabled():
        for prefix, selector in selectors_in(estimator):
            if heeds_groups(selector.cv):
                params.setdefault(f"{prefix}groups", groups)
            elif not is_drop_in:
                warn(
                    f"{type(selector).__name__}'s own folds ignore the groups, so it may choose "
                    "features that only tell groups apart. Give it cv='5' or a group splitter."
                )
    elif _is_bootstrap(cv) and not routing_enabled():
        params = _keeping_copies_together(estimator, count_rows(X)) | params

    return Request(
        estimator=estimator,
        candidates=candidates,
        X=X,
        y=y,
        target=target,
        fit_params=params,
        measures=measures,
        folds=make_folds(cv, X, y, count_rows(X), codes, split_params),
        splitter=cv,
        split_params=split_params,
        options=Options(**options, may_prefer_refits=is_drop_in),
    )


def _is_bootstrap(cv: object) -> bool:
    """Return whether a splitter, or the folds that it made, are those of `cv="bootstrap:200"`."""
    return isinstance(cv, Bootstrap) or (isinstance(cv, Folds) and cv.is_bootstrap)


def _keeping_copies_together(estimator: Any, n_rows: int) -> dict[str, IntArray]:
    """Return fit parameters that make each row a group, for a search's or a selector's own folds.

    A resample has several copies of a row. Were they on both sides of an inner fold, it would
    choose the candidate that memorises them.
    """
    choosers = [("", estimator)] if is_search(estimator) else selectors_in(estimator)
    return {
        f"{prefix}groups": indices(n_rows)
        for prefix, chooser in choosers
        if heeds_groups(chooser.cv)
    }


def _check_estimator(estimator: Any) -> None:
    if not hasattr(estimator, "fit") or isinstance(estimator, type):
        raise TypeError(f"model must be an estimator instance with a fit method, got {estimator!r}")


def _check_error_score(error_score: Any) -> None:
    if not (isinstance(error_score, Real) or error_score == "raise"):
        raise ValueError(f"error_score must be 'raise' or a number, got {error_score!r}")


def check_lengths(X: Any, **per_row: Any) -> None:
    """Raise `ValueError`, naming the argument, unless each is None or has as many rows as X."""
    for name, values in per_row.items():
        if isinstance(values, str):
            raise ValueError(
                f"{name} must have a value for each row, got the string {values!r}; pass the "
                f"column itself, such as table[{values!r}]"
            )
        if values is not None and count_rows(values) != count_rows(X):
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: X has "
                f"{count_rows(X)} rows, but {name} has length {count_rows(values)}"
            )


def _route_metadata(
    caller: str, estimator: Any, cv: Any, measures: Mapping[str, Measure], params: Mapping[str, Any]
) -> tuple[Any, Any, dict[str, Measure]]:
    """Share out `params` by scikit-learn's metadata routing.

    Returns the splitter's parameters, the estimator's, and the measures with theirs set.
    """
    router = MetadataRouter(owner=caller)
    parts = {"splitter": (cv, "split"), "estimator": (estimator, "fit")}
    parts |= {f"scorer {key}": (measure.scorer, "score") for key, measure in measures.items()}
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
    routed_measures = {
        key: replace(measure, params=routed[f"scorer {key}"].score)
        for key, measure in measures.items()
    }
    return routed.splitter.split, routed.estimator.fit, routed_measures
