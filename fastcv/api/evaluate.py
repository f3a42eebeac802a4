"""`evaluate`."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastcv.api.inputs import read_inputs
from fastcv.arrays import FloatArray
from fastcv.engines.contract import Status
from fastcv.recipes.searches import always_has
from fastcv.results.cv_result import CVResult
from fastcv.results.details import Details
from fastcv.runner.chunked import never_gather
from fastcv.runner.measures import (
    Measure,
    check_takes_pos_label,
    kept_responses,
    pool,
    read_measures,
)
from fastcv.runner.request import DEFAULT_RTOL, Request, Target
from fastcv.runner.responses import Collected, collect
from fastcv.runner.scorers import default_positive
from fastcv.runner.verify import verify as verify_folds


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = "10x10",
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    rtol: float = DEFAULT_RTOL,
    engine: str = "auto",
    verify: int = 0,
) -> CVResult:
    """Cross-validate a model, and keep its held-out predictions and its scores.

    Parameters
    ----------
    model : estimator or pipeline
        Any scikit-learn model. It is never fitted or changed.
    X, y : array-like
        Whatever the model's `fit` takes.
    cv : str, int, splitter or iterable of (train, test), default "10x10"
        `"loo"`; `10` or `"10x10"` (repeats × folds), shuffled and, for a classifier, stratified;
        `"holdout:0.4"` or `"holdout:60"`. A splitter or index pairs are used as given.
    scoring : str, list of str, scorer or dict, optional
        scikit-learn's names and scorers, `"sensitivity"` and `"specificity"`, and losses with
        their natural sign, such as `"error_rate"` and `"log_loss"`. The default is accuracy for
        a classifier, and RMSE and R² for a regressor.
    groups : array-like, optional
        A group for each row. A `cv` string or number then keeps each group on one side.
    sample_weight : array-like, optional
        Weights for the fit of the model's final step. The scores are not weighted.
    pos_label : optional
        The positive class of two. The default is 1 if that is a label, or else the greater one.
    random_state : int, RandomState or None, default 0
        Seeds the folds of a `cv` string or number.
    n_jobs : int, optional
        Threads for a fast engine (default: all cores), or joblib workers for refits (default: 1).
    progress : bool, default True
        Show a bar after a second, on a terminal or in a notebook.
    rtol : float, default 1e-6
        Each held-out logit is within `rtol * max(1, abs(logit))` of a converged refit's.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"fast"` raises `NoFastPathError` instead of refitting. `"refit"` uses the model as given.
    verify : int, default 0
        Refit this many folds to convergence, and report the largest gap.

    Returns
    -------
    CVResult

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> result = fastcv.evaluate(LogisticRegression(), X, y, cv="loo", scoring="error_rate")
    >>> result.engine, int(result.fold_scores["error_rate"].sum())
    ('logistic', 26)
    """
    started = time.perf_counter()
    _check_options(engine, rtol, verify)
    if verify:
        never_gather(X, "verify refits folds")
    request = read_inputs(model, X, y, cv, groups, sample_weight, random_state)
    options: dict[str, Any] = {
        "engine": engine,
        "rtol": rtol,
        "n_jobs": n_jobs,
        "progress": progress,
    }
    return evaluate_request(replace(request, **options), scoring, pos_label, verify, started)


def evaluate_request(
    request: Request, scoring: Any, pos_label: Any, verify: int, started: float
) -> CVResult:
    request, model, target = (
        replace(request, wants_leverage=True, wants_influence=verify > 0),
        request.estimator,
        request.target,
    )
    groups = request.split_params.get("groups")
    measures = read_measures(model, scoring, target)
    positive = _positive(target, pos_label)
    if positive != default_positive(target):
        check_takes_pos_label(scoring)

    wanted = [] if target is None else ["predict"]
    if target and target.n_classes and always_has(model, "predict_proba"):
        wanted.append("predict_proba")
    wanted += [measure.method for measure in measures.values() if measure.method]
    scorers = {name: measure.scorer for name, measure in measures.items() if not measure.method}
    collected = collect(request, wanted, scorers)
    fold_scores, pooled_scores, details = _score(request, collected, measures, positive)
    seconds = time.perf_counter() - started
    n_verified, gap = verify_folds(request, collected, verify)
    coverage = collected.coverage
    all_refitted = coverage.reason or coverage.choices
    rescued = 0 if all_refitted else np.count_nonzero(coverage.status != Status.SOLVED)
    return CVResult(
        engine=coverage.engine,
        reason=coverage.reason,
        fold_scores=fold_scores,
        pooled_scores=pooled_scores,
        n_rescued=int(rescued),
        n_verified=n_verified,
        verify_gap=gap,
        best_params=collected.best_params,
        seconds=seconds,
        _details=replace(details, groups=None if groups is None else np.array(groups)),
    )


def _check_options(engine: Any, rtol: Any, verify: Any) -> None:
    if engine not in ("auto", "fast", "refit"):
        raise ValueError(f"engine must be 'auto', 'fast' or 'refit', got {engine!r}")
    if not (isinstance(rtol, Real) and 1e-10 <= float(rtol) <= 0.1):
        raise ValueError(f"rtol must be a number from 1e-10 to 0.1, got {rtol!r}")
    if not isinstance(verify, Integral) or isinstance(verify, bool) or int(verify) < 0:
        raise ValueError(f"verify must be a number of folds, such as 20, got {verify!r}")


def _positive(target: Target | None, pos_label: Any) -> int:
    if pos_label is None:
        return default_positive(target)
    if target is None or target.classes is None or target.n_classes != 2:
        raise ValueError("pos_label needs a classifier and exactly two classes")
    position = target.position_of(pos_label)
    if position is None:
        raise ValueError(f"pos_label={pos_label!r} is not a label in y: {target.classes.tolist()}")
    return position


def _score(
    request: Request, collected: Collected, measures: dict[str, Measure], positive: int
) -> tuple[dict[str, FloatArray], dict[str, FloatArray], Details]:
    folds, target = request.folds, request.target
    fold_scores = dict.fromkeys(measures, np.empty(0)) | collected.scores
    pooled_scores = {name: np.full(len(folds.repeats), np.nan) for name in measures}
    kept = np.flatnonzero(collected.fitted)
    metrics = {name: measure.metric for name, measure in measures.items()}
    if target is None:
        return fold_scores, pooled_scores, Details(folds, kept, metrics, None, None, None)
    responses = kept_responses(collected.responses, folds.tests, kept)
    held = target.held_out(folds.tests.select(kept), responses, positive=positive)
    pooled, repeats = pool(held, np.searchsorted(kept, folds.repeat_starts))
    for name, measure in measures.items():
        if measure.method:
            pooled_scores[name][repeats] = measure.of_repeats(target, pooled)
            fold_scores[name] = values = measure.of(target, held)
            if len(kept) < len(folds):
                fold_scores[name] = np.full(len(folds), np.nan)
                fold_scores[name][kept] = values
    scorers = {name: partial(m.of, target) for name, m in measures.items() if m.method}
    leverage = collected.coverage.leverage
    details = Details(folds, kept, metrics, held, target.classes, leverage, scorers=scorers)
    return fold_scores, pooled_scores, details
