"""Nested cross-validation: the choice that a grid search makes in each outer fold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import _safe_indexing

from fastcv.arrays import IntArray, chunks, indices
from fastcv.blocks.progress import Progress
from fastcv.engines.contract import Status
from fastcv.errors import NoFastPathError
from fastcv.recipes.recipe import kind_of
from fastcv.recipes.sklearn_private import cut_params
from fastcv.runner import search
from fastcv.runner.chunked import never_gather
from fastcv.runner.fast import DECLINED, Coverage
from fastcv.runner.joined import is_worth_joining, join
from fastcv.runner.refit import warn_if_slow
from fastcv.runner.request import Request
from fastcv.runner.scorers import named_metrics
from fastcv.runner.scores import Scores, score_folds

# Outer folds whose inner folds are solved together.
_JOINED = 25


def is_nested(request: Request) -> bool:
    """Whether the estimator is a grid search that can be run here in place of its own `fit`."""
    outer = request.estimator
    if kind_of(outer) not in ("sklearn.GridSearchCV", "fastcv.GridSearchCV"):
        return False
    pairwise = outer.__sklearn_tags__().input_tags.pairwise
    return (
        bool(outer.refit)
        and request.engine != "refit"
        and request.target is not None
        and not pairwise
    )


def score_nested_or_not(
    request: Request, scoring: Any, scorer: Any, *, train: bool = False, estimators: bool = False
) -> Scores:
    """`score_folds`, with the inner searches on the engines if the estimator is a search."""
    settled = None
    # A search's own `score`, a callable or the caller may need the fitted search itself.
    specs = (named_metrics(scoring) or {"": scoring}).values()
    if (
        is_nested(request)
        and not estimators
        and (all(isinstance(s, str) for s in specs) or scoring is request.estimator.scoring is None)
    ):
        settled = choose_in_each_fold(request, Progress(0))
    return score_folds(
        request, scoring, scorer, train=train, estimators=estimators, settled=settled
    )


def choose_in_each_fold(request: Request, progress: Progress) -> Coverage:
    """Run the inner searches. What is left is to refit each outer fold with its choice."""
    outer, n_folds = request.estimator, len(request.folds)
    outer._validate_params()
    never_gather(request.X, "a nested search refits each outer fold")
    coverage = Coverage(np.full((1, n_folds), DECLINED, np.int8), np.zeros(1), np.zeros(n_folds))
    candidates, journal = list(ParameterGrid(outer.param_grid)), request.journal
    found = {
        fold: known
        for fold in range(n_folds)
        if journal and (known := journal.get(f"search {fold}"))
    }
    progress.advance(len(found))
    for batch in chunks(np.setdiff1d(indices(n_folds), list(found)), _JOINED):
        for fold, (inner, scores) in zip(batch.tolist(), _searches(request, batch), strict=True):
            ran, best = (
                scores.coverage,
                int(search.Results(inner.candidates, scores).best_index(outer)),
            )
            if ran.reason and request.engine == "fast":
                raise NoFastPathError(ran.reason)
            converged = ran.recipes[best].converged if best in ran.recipes else None
            if ran.reason and not found:
                warn_if_slow(float(scores.fit_time.sum()) * (n_folds - 1), inner, ran.reason)
            found[fold] = [best, converged, ran.engine, ran.reason]
            if journal:
                journal.put(f"search {fold}", found[fold])
            progress.advance(1)
    for fold in range(n_folds):
        best, converged, coverage.engine, reason = found[fold]
        coverage.choices.append((candidates[best], converged or {}))
        coverage.status[0, fold] = DECLINED if converged is None else Status.RESCUE
        coverage.reason = coverage.reason or reason
    return coverage


def _inner(request: Request, train: IntArray) -> tuple[Request, Any]:
    outer = clone(request.estimator)
    params = cut_params(request.X, {**request.fit_params, **request.search_groups}, train)
    X, y = (_safe_indexing(values, train) for values in (request.X, request.y))
    inner, scorer = search.request_of(outer, X, y, params)
    n_jobs = outer.n_jobs if request.n_jobs is None else request.n_jobs
    return replace(inner, rtol=request.rtol, n_jobs=n_jobs, progress=False), scorer


def _searches(request: Request, batch: IntArray) -> Iterator[tuple[Request, Scores]]:
    scoring, train = request.estimator.scoring, request.estimator.return_train_score
    trains: Sequence[IntArray] = [request.folds.train(fold) for fold in batch]
    first, scorer = _inner(request, trains[0])
    inners = (_inner(request, rows)[0] if i else first for i, rows in enumerate(trains))
    if request.fit_params or not is_worth_joining(first):
        yield from ((inner, score_folds(inner, scoring, scorer, train=train)) for inner in inners)
        return
    parts = [inner.folds for inner in inners]
    folds = join(parts, trains, request.folds.n_rows)
    whole = replace(first, X=request.X, y=request.y, target=request.target, folds=folds)
    scores = score_folds(whole, scoring, scorer, train=train)
    stops = np.cumsum([len(part) for part in parts])
    yield from (
        (first, scores.of_folds(slice(stop - len(part), stop)))
        for part, stop in zip(parts, stops, strict=True)
    )
