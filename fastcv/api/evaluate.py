"""`evaluate`."""

from __future__ import annotations

import time
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from fastcv.api.inputs import read_inputs
from fastcv.results.cv_result import CVResult
from fastcv.runner.chunked import never_gather
from fastcv.runner.nested import plan_nested_or_not
from fastcv.runner.plan import Needs
from fastcv.runner.pooled import pooled_form, score_collected
from fastcv.runner.predictions import collect
from fastcv.runner.request import DEFAULT_RTOL, Request
from fastcv.runner.scorers import read_measures
from fastcv.runner.searches import always_has
from fastcv.runner.target import Target
from fastcv.runner.verify import verify as verify_folds

# scikit-learn's named scorers that have a positive class of their own, and no twin of fastcv's.
_FIXED_POSITIVE = ("jaccard", "positive_likelihood_ratio", "neg_negative_likelihood_ratio")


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
    options = {"engine": engine, "rtol": rtol, "n_jobs": n_jobs, "progress": progress}
    request = read_inputs(model, X, y, cv, groups, sample_weight, random_state, **options)
    return evaluate_request(request, scoring, pos_label, verify, started)


def evaluate_request(
    request: Request, scoring: Any, pos_label: Any, verify: int, started: float
) -> CVResult:
    model, target = request.estimator, request.target
    if scoring is None and target is not None:
        scoring = ["accuracy"] if target.n_classes else ["rmse", "r2"]
    given = read_measures(model, [scoring] if isinstance(scoring, str) else scoring, target)
    measures = {name: pooled_form(model, measure, target) for name, measure in given.items()}
    positive = _positive(target, pos_label, [measure.name for measure in given.values()])

    methods = [] if target is None else ["predict"]
    if target and target.n_classes and always_has(model, "predict_proba"):
        methods.append("predict_proba")
    methods += [measure.method for measure in measures.values() if measure.method]
    of_estimators = {
        name: replace(given[name], methods=None, may_expand=False)
        for name, measure in measures.items()
        if not measure.method
    }
    needs = Needs([*dict.fromkeys(methods)], of_estimators, leverage=True, influence=verify > 0)
    plan = plan_nested_or_not(request, needs)
    if plan.groups:  # an engine's rawest response is kept too, and is what `verify` compares
        rawest = [name for name in ("decision_function", "predict_proba") if hasattr(model, name)]
        plan = replace(plan, needs=replace(needs, methods=[*dict.fromkeys(rawest[:1] + methods)]))
    collected = collect(plan)
    fold_scores, pooled_scores, details = score_collected(request, collected, measures, positive)
    seconds = time.perf_counter() - started
    n_verified, gap = verify_folds(plan, collected, verify)
    return CVResult(
        engine=collected.coverage.engine,
        reason=collected.coverage.reason,
        fold_scores=fold_scores,
        pooled_scores=pooled_scores,
        n_rescued=int(collected.coverage.rescued.sum()),
        n_verified=n_verified,
        verify_gap=gap,
        best_params=collected.best_params,
        seconds=seconds,
        _details=details,
    )


def _check_options(engine: Any, rtol: Any, verify: Any) -> None:
    if engine not in ("auto", "fast", "refit"):
        raise ValueError(f"engine must be 'auto', 'fast' or 'refit', got {engine!r}")
    if not (isinstance(rtol, Real) and 1e-10 <= float(rtol) <= 0.1):
        raise ValueError(f"rtol must be a number from 1e-10 to 0.1, got {rtol!r}")
    if not isinstance(verify, Integral) or isinstance(verify, bool) or int(verify) < 0:
        raise ValueError(f"verify must be a number of folds, such as 20, got {verify!r}")


def _positive(target: Target | None, pos_label: Any, metrics: list[str | None]) -> int:
    if pos_label is None:
        return 1 if target is None else target.positive
    if target is None or target.classes is None or target.n_classes != 2:
        raise ValueError("pos_label needs a classifier and exactly two classes")
    position = target.position_of(pos_label)
    if position is None:
        raise ValueError(f"pos_label={pos_label!r} is not a label in y: {target.classes.tolist()}")
    for name in metrics:
        if name in _FIXED_POSITIVE and position != target.positive:
            raise ValueError(
                f"pos_label does not reach the metric {name!r}; build it with make_scorer, and "
                "name the positive class there"
            )
    return position
