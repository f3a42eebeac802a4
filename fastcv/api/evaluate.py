"""`evaluate`."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastcv.api.inputs import read_inputs
from fastcv.api.search import as_fastcvs
from fastcv.errors import warn
from fastcv.folds.undersampled import Undersampled
from fastcv.metrics.catalogue import METRICS
from fastcv.preprocessing.linear import require_coefficients, steps_of
from fastcv.results.cv_result import CVResult
from fastcv.runner.execute.coefficients import features_of
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.plan import Needs, Plan
from fastcv.runner.plan.request import DEFAULT_RTOL, Request, with_params
from fastcv.runner.plan.scorers import PooledScoring, read_measures, usual_positive, with_positive
from fastcv.runner.plan.searches import always_has, candidates_of, is_search
from fastcv.runner.plan.target import Target
from fastcv.runner.score.final import fit_final, fit_on, with_whole_fit
from fastcv.runner.score.pooled import pooled_form, score_collected
from fastcv.runner.score.predictions import Collected, collect
from fastcv.runner.score.ranking import before_second_run
from fastcv.runner.score.verify import Verdict, rawest_method
from fastcv.runner.score.verify import verify as verify_folds
from fastcv.runner.search.nested import plan_nested_or_not

# A class is rare with under this part of an even share of the rows: 20% for two classes.
_RARE = 0.4
# Solvers whose steps ignore the columns' scales, and the size of a column that stalls them.
_FIRST_ORDER = ("lbfgs", "sag", "saga")
_UNSCALED = 100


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
    refit: bool = False,
    coefficients: bool = False,
) -> CVResult:
    """Cross-validate a model, and keep its held-out predictions and its scores.

    Parameters
    ----------
    model : estimator or pipeline
        Any scikit-learn model. It is never changed: copies are fitted.
    X, y : array-like
        Whatever the model's `fit` takes.
    cv : str, int, splitter or iterable of (train, test), default "10x10"
        `"loo"`; `10` or `"10x10"` (repeats × folds), shuffled and, for a classifier, stratified;
        `"holdout:0.4"` or `"holdout:60"`. A splitter or index pairs are used as given.
    scoring : str, list of str, scorer or dict, optional
        scikit-learn's names and scorers, `"sensitivity"`, `"specificity"`, `"auc"`, `"mcc"`,
        `"calibration_slope"`, `"calibration_intercept"`, and losses with their natural sign, such
        as `"log_loss"`. The default is RMSE and R² for a regressor, and accuracy for a classifier.
        Where a class is rare, AUC comes before accuracy.
    groups : array-like, optional
        A group for each row. A `cv` string or number then keeps each group on one side.
    sample_weight : array-like, optional
        Weights for the fit of the model's final step. The scores are not weighted.
    pos_label : optional
        The positive class of two. The default is the label that says yes, such as 1 against 0 or
        "Y" against "N", or else the rarer one.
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
        Refit this many folds, and report the largest gap: to convergence, and as given.
    refit : bool, default False
        Fit the model on all rows too, as `result.model`. If it falls short of the optimum that was
        scored, the converged fit is delivered, with a `ConvergenceWarning`.
    coefficients : bool, default False
        Keep each fold's coefficients of a linear model, as `result.coefficients`.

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
    if verify or refit:
        never_gather(X, "verify refits folds" if verify else "refit=True fits all of it")
    options = {"engine": engine, "rtol": rtol, "n_jobs": n_jobs, "progress": progress}
    request = read_inputs(model, X, y, cv, groups, sample_weight, random_state, **options)
    if coefficients:
        check_coefficients(model)
    return evaluate_request(request, scoring, pos_label, verify, started, refit, coefficients)


def check_coefficients(model: Any) -> None:
    """Of a search, every candidate must have them."""
    if not is_search(last := steps_of(model)[-1]):
        require_coefficients(last)
        return
    for params in candidates_of(copy.deepcopy(last)):
        check_coefficients(with_params(last.estimator, params))


def evaluate_request(
    request: Request,
    scoring: Any,
    pos_label: Any,
    verify: int,
    started: float,
    refit: bool = False,
    coefficients: bool = False,
) -> CVResult:
    model = request.estimator
    target = request.target
    if scoring is None:
        scoring = default_scoring([model], target)
    scoring = scoring.metric if isinstance(scoring, PooledScoring) else scoring
    given = read_measures(model, [scoring] if isinstance(scoring, str) else scoring, target)
    positive = _positive(target, pos_label)
    if target is not None:
        given = {name: with_positive(one, target, positive) for name, one in given.items()}
    measures = {name: pooled_form(model, measure, target) for name, measure in given.items()}
    of_estimators = {
        name: replace(given[name], methods=None, may_expand=False)
        for name, measure in measures.items()
        if not measure.method
    }
    methods = [*_kept_methods(model, target), *(m.method for m in measures.values() if m.method)]
    wants: dict[str, Any] = {"leverage": True, "risk": verify > 0, "coefficients": coefficients}
    needs = Needs([*dict.fromkeys(methods)], of_estimators, **wants)
    plan = plan_nested_or_not(request, needs)
    if plan.groups:  # an engine's rawest response is kept too, and is what `verify` compares
        methods = [*dict.fromkeys([rawest_method(model), *methods])]
        features = features_of(plan) if coefficients else ()
        plan = replace(plan, needs=replace(needs, methods=methods, features=features))
    if any(measure.ranks for measure in measures.values()):
        plan = before_second_run(plan)
    collected = with_whole_fit(plan, collect(plan))
    fold_scores, pooled_scores, details = score_collected(plan, collected, measures, positive)
    seconds = time.perf_counter() - started
    verdict = verify_folds(plan, collected, verify)
    name = type(steps_of(model)[-1]).__name__
    notes = _notes(plan, collected, verdict)
    return CVResult(
        engine=collected.coverage.engine,
        reason=collected.coverage.reason,
        fold_scores=fold_scores,
        pooled_scores=pooled_scores,
        n_rescued=int(collected.coverage.rescued.sum()),
        n_verified=verdict.n_folds,
        verify_gap=verdict.gap,
        best_params=collected.best_params,
        seconds=seconds,
        model=_final_model(plan, collected) if refit else None,
        coefficients=collected.coefficients,
        _details=replace(details, name=name, notes=notes),
    )


def default_scoring(models: Sequence[Any], target: Target | None) -> list[str] | None:
    """The metrics for these models where none is named. The first one leads."""
    if target is None:
        return None
    if not target.n_classes:
        return ["rmse", "r2"]
    leading = leading_metric(models, np.bincount(target.values).tolist())
    return list(dict.fromkeys([leading, "accuracy"]))


def leading_metric(models: Sequence[Any], class_counts: Sequence[int]) -> str:
    """Accuracy, unless a class is rare: then a model that never finds it would look good."""
    if min(class_counts) * len(class_counts) >= _RARE * sum(class_counts):
        return "accuracy"
    area = "roc_auc" if len(class_counts) == 2 else "roc_auc_ovr"
    methods = METRICS[area].methods
    ranks = all(any(always_has(model, method) for method in methods) for model in models)
    # No model is both trained and tested on a class of one row, so that class has no AUC.
    return area if ranks and min(class_counts) > 1 else "balanced_accuracy"


def _kept_methods(model: Any, target: Target | None) -> list[str]:
    """Labels and, for curves and thresholds, probabilities or else the scores of two classes."""
    if target is None or not target.n_classes:
        return ["predict"] * (target is not None)
    scores = ["predict_proba", *["decision_function"] * (target.n_classes == 2)]
    return ["predict", *[name for name in scores if always_has(model, name)][:1]]


def _final_model(plan: Plan, collected: Collected) -> Any:
    request = plan.request
    if isinstance(request.splitter, Undersampled):
        warn("result.model is fitted on all rows, unthinned. To thin those too, use a sampler.")
    if plan.choices:
        return fit_on(as_fastcvs(request.estimator), request.X, request)
    return fit_final(plan, collected.coverage, 0)


def _notes(plan: Plan, collected: Collected, verdict: Verdict) -> tuple[str, ...]:
    """On why folds were rescued, and how far the model as given is from the scored one."""
    notes = []
    solver = getattr(steps_of(plan.request.estimator)[-1], "solver", None)
    if collected.coverage.why_rescued and not collected.coverage.reason:
        notes.append(f"Folds were refitted alone because {collected.coverage.why_rescued}.")
    if verdict.gap_as_given is not None:
        notes.append(f"Largest gap to refits of the model as given: {verdict.gap_as_given:.1e}.")
    if solver == "auto" and plan.groups and "newton-" in str(plan.recipe_of(0).converged):
        solver = "lbfgs"  # what scikit-learn 1.10 picks for the models that Newton's method solves
    if solver in _FIRST_ORDER and collected.column_size > _UNSCALED:
        notes.append(
            f"A column's values reach about {collected.column_size:,.0f}. On such scales "
            f"scikit-learn's {solver} solver stops short of these scores, so put a scaler in front."
        )
    return tuple(notes)


def _check_options(engine: Any, rtol: Any, verify: Any) -> None:
    if engine not in ("auto", "fast", "refit"):
        raise ValueError(f"engine must be 'auto', 'fast' or 'refit', got {engine!r}")
    if not (isinstance(rtol, Real) and 1e-10 <= float(rtol) <= 0.1):
        raise ValueError(f"rtol must be a number from 1e-10 to 0.1, got {rtol!r}")
    if not isinstance(verify, Integral) or isinstance(verify, bool) or int(verify) < 0:
        raise ValueError(f"verify must be a number of folds, such as 20, got {verify!r}")


def _positive(target: Target | None, pos_label: Any) -> int:
    if pos_label is None:
        return 1 if target is None else usual_positive(target)
    if target is None or target.classes is None or target.n_classes != 2:
        raise ValueError("pos_label needs a classifier and exactly two classes")
    position = target.position_of(pos_label)
    if position is None:
        raise ValueError(f"pos_label={pos_label!r} is not a label in y: {target.classes.tolist()}")
    return position
