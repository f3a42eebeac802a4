"""`evaluate`: cross-validates one model, and reports on its scores and predictions."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.api.inputs import read_inputs
from fastcv.api.search import as_fastcv_search
from fastcv.errors import warn
from fastcv.folds.undersampled import Undersampled
from fastcv.metrics.catalogue import METRICS
from fastcv.preprocessing.coefficients import require_coefficients
from fastcv.preprocessing.in_place import copy_of
from fastcv.preprocessing.pipelines import steps_of
from fastcv.results.backtest import trains_on_later_dates
from fastcv.results.cv_result import CVResult
from fastcv.runner.execute.coefficients import features_of
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import DEFAULT_RTOL, Request, check_engine, with_params
from fastcv.runner.plan.scorers import (
    Measure,
    PooledScoring,
    read_measures,
    usual_positive,
    with_positive,
)
from fastcv.runner.plan.searches import always_has, candidates_of, is_search
from fastcv.runner.plan.target import Target
from fastcv.runner.score.collect import Collected, collect
from fastcv.runner.score.evaluation import ResponseMetric, response_metric, score_collected
from fastcv.runner.score.final import fit_final, fit_on, with_full_fit
from fastcv.runner.score.fold_models import fold_models
from fastcv.runner.score.optimism import measure_optimism, out_of_bag, tested_on_every_row
from fastcv.runner.score.ranking import before_second_run
from fastcv.runner.score.verify import Verdict, rawest_method, verify_folds
from fastcv.runner.search.nested import plan_nested_or_not

# A class is rare with under this part of an even share of the rows: 20% for two classes.
_RARE_SHARE = 0.4
# Solvers whose steps ignore the columns' scales, and the size of a column that stalls them.
_FIRST_ORDER_SOLVERS = ("lbfgs", "sag", "saga")
_STALLING_COLUMN_SIZE = 100


def evaluate(
    model: BaseEstimator,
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
    models: bool = False,
) -> CVResult:
    """Cross-validate a model, and keep its held-out predictions and its scores.

    Parameters
    ----------
    model : estimator or pipeline
        Any scikit-learn model. It is never changed: copies are fitted.
    X : array-like of shape (n_rows, n_columns)
        Whatever the model's `fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), optional
        The labels or numbers to predict. No value may be missing.
    cv : str, int, splitter or iterable of (train, test), default "10x10"
        `"loo"`; `10` or `"10x10"` (repeats × folds), shuffled and, for a classifier, stratified;
        `"holdout:0.4"` or `"holdout:60"`; `"bootstrap:200"`, which also gives `result.optimism`.
        A splitter or index pairs are used as given.
    scoring : str, list of str, scorer or dict, optional
        scikit-learn's names and scorers, `"sensitivity"`, `"specificity"`, `"auc"`, `"mcc"`,
        `"calibration_slope"`, `"calibration_intercept"`, and losses with their natural sign, such
        as `"log_loss"`. The default is RMSE and R² for a regressor, and accuracy for a classifier.
        Where a class is rare, AUC comes before accuracy.
    groups : array-like, optional
        A group for each row. A `cv` string or number then keeps each group on one side.
    sample_weight : array-like, optional
        Weights for the fit of the model's final step. The scores are not weighted.
    pos_label : label, optional
        The positive class of two. The default is the label that says yes, such as 1 against 0 or
        "Y" against "N", or else the rarer one.
    random_state : int, RandomState or None, default 0
        Seeds the folds of a `cv` string or number.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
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
    models : bool, default False
        Give each fold's fitted estimator in `result.models`, and allow `result.predict_interval`.
        The result then holds a copy of X and y.

    Returns
    -------
    CVResult
        The scores of each fold and repeat, and the held-out predictions, with tables and plots.

    Raises
    ------
    ValueError
        If an argument is invalid, if a metric does not suit y or the model, or if
        `coefficients=True` and the model has none. If every fold's fit fails, its error is raised.
    NoFastPathError
        If no fast engine takes the work, and `engine="fast"` or a Dask X rules out refitting.
    TypeError
        If `model` is not an instance with a `fit` method.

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
    if refit:
        never_gather(X, "refit=True fits all of it")
    if models:
        never_gather(X, "models=True fits each fold's steps")
        # The estimators are made later, by when the caller may have changed these.
        model = copy_of(model)
        X = copy_of(X)
        y = copy_of(y)
        sample_weight = copy_of(sample_weight)
    request = read_inputs(
        model,
        X,
        y,
        cv=cv,
        groups=groups,
        sample_weight=sample_weight,
        seed=random_state,
        engine=engine,
        rtol=rtol,
        n_jobs=n_jobs,
        progress=progress,
    )
    if coefficients:
        check_coefficients(model)
    if trains_on_later_dates(X, request.folds):
        warn(
            "The rows are not sorted by X's time index, so this backtest trains on dates after "
            "those that it forecasts. Sort X and y by time, with sort_index()."
        )
    return evaluate_request(
        request,
        scoring=scoring,
        pos_label=pos_label,
        verify=verify,
        started=started,
        refit=refit,
        coefficients=coefficients,
        models=models,
    )


def _check_options(engine: object, rtol: object, verify: object) -> None:
    """Raise `ValueError` for a value that one of these options of `evaluate` does not take."""
    check_engine(engine)
    if not (isinstance(rtol, Real) and 1e-10 <= float(rtol) <= 0.1):
        raise ValueError(f"rtol must be a number from 1e-10 to 0.1, got {rtol!r}")
    if not isinstance(verify, Integral) or isinstance(verify, bool) or int(verify) < 0:
        raise ValueError(f"verify must be a number of folds, such as 20, got {verify!r}")


def check_coefficients(model: BaseEstimator) -> None:
    """Raise `ValueError` unless the model has coefficients. In a search, every candidate must."""
    final_step = steps_of(model)[-1]
    if not is_search(final_step):
        require_coefficients(final_step)
        return
    # Listing a randomized search's candidates draws from its random state, so a copy is asked.
    for params in candidates_of(copy.deepcopy(final_step)):
        check_coefficients(with_params(final_step.estimator, params))


def evaluate_request(
    request: Request,
    scoring: Any,
    pos_label: Any,
    verify: int,
    started: float,
    refit: bool = False,
    coefficients: bool = False,
    models: bool = False,
) -> CVResult:
    """Do the work of `evaluate`, once its data and folds have been read into a request.

    `started` is the `time.perf_counter()` from which the result's `seconds` are counted. The other
    parameters are those of `evaluate`.
    """
    model = request.estimator
    measures = _read_scoring(request, scoring)
    positive = _positive_class(request.target, pos_label)
    metrics = {}
    for name, measure in measures.items():
        if request.target is not None:
            measures[name] = with_positive(measure, request.target, positive)
        metrics[name] = response_metric(model, measures[name], request.target)

    extras = Needs(risk=verify > 0, coefficients=coefficients, models=models)
    plan, collected, everywhere = _run_folds(request, measures, metrics, extras)
    evaluation = score_collected(plan, collected, metrics, positive, replan=plan_nested_or_not)
    optimism = None
    if everywhere is not None:
        optimism = measure_optimism(
            plan,
            everywhere,
            metrics,
            out_of_bag_scores=evaluation.pooled_scores,
            positive=positive,
            replan=plan_nested_or_not,
        )
    seconds = time.perf_counter() - started

    verdict = verify_folds(plan, collected, count=verify)
    details = replace(
        evaluation.details,
        name=type(steps_of(model)[-1]).__name__,
        notes=_notes(plan, collected, verdict) + (optimism.notes if optimism else ()),
    )
    return CVResult(
        engine=collected.coverage.engine,
        reason=collected.coverage.reason,
        fold_scores=evaluation.fold_scores,
        pooled_scores=evaluation.pooled_scores,
        n_rescued=int(collected.coverage.rescued.sum()),
        n_verified=verdict.n_folds,
        verify_gap=verdict.gap,
        best_params=collected.best_params,
        seconds=seconds,
        model=_final_model(plan, collected) if refit else None,
        coefficients=collected.coefficients,
        models=fold_models(plan, collected) if models else None,
        optimism=optimism.table if optimism else None,
        _details=details,
    )


def _run_folds(
    request: Request,
    measures: Mapping[str, Measure],
    metrics: Mapping[str, ResponseMetric | None],
    extras: Needs,
) -> tuple[Plan, Collected, Collected | None]:
    """Return the plan, what its folds gave and, for the bootstrap, their responses on every row.

    A resample's model is fitted once for both, unless a scorer needs the fitted estimator.
    """
    if not request.folds.is_bootstrap or request.target is None:
        plan = _plan(request, measures, metrics, extras)
        return plan, with_full_fit(plan, collect(plan)), None
    on_every_row = tested_on_every_row(request)
    if None in metrics.values():
        plan = _plan(request, measures, metrics, extras)
        of_responses = Needs(methods=plan.needs.methods)
        return plan, collect(plan), collect(plan_nested_or_not(on_every_row, of_responses))
    plan = _plan(on_every_row, measures, metrics, extras)
    everywhere = collect(plan)
    return replace(plan, request=request), out_of_bag(request, everywhere), everywhere


def _read_scoring(request: Request, scoring: Any) -> dict[str, Measure]:
    """Return the measures of `scoring`, or the default ones. A lone name is its own key."""
    if scoring is None:
        scoring = default_scoring([request.estimator], request.target)
    if isinstance(scoring, PooledScoring):  # every metric is pooled here anyway
        scoring = scoring.metric
    if isinstance(scoring, str):
        scoring = [scoring]
    return read_measures(request.estimator, scoring, request.target)


def _positive_class(target: Target | None, pos_label: Any) -> int:
    """Return the position of `pos_label` among the sorted labels, or that of the default."""
    if pos_label is None:
        return 1 if target is None else usual_positive(target)
    if target is None or target.classes is None or target.n_classes != 2:
        raise ValueError("pos_label needs a classifier and exactly two classes")
    position = target.position_of(pos_label)
    if position is None:
        raise ValueError(f"pos_label={pos_label!r} is not a label in y: {target.classes.tolist()}")
    return position


def default_scoring(models: Sequence[BaseEstimator], target: Target | None) -> list[str] | None:
    """Return the names of the metrics for these models where none is named. The first one leads.

    Returns None, for a model's own `score`, if y is neither labels nor numbers.
    """
    if target is None:
        return None
    if not target.n_classes:
        return ["rmse", "r2"]
    leading = leading_metric(models, np.bincount(target.values).tolist())
    if leading == "accuracy":
        return ["accuracy"]
    return [leading, "accuracy"]


def leading_metric(models: Sequence[BaseEstimator], class_counts: Sequence[int]) -> str:
    """Return the name of the first default metric for classifiers, from the rows in each class.

    It is accuracy, unless a class is rare: a model that never finds it would then look good.
    """
    if min(class_counts) * len(class_counts) >= _RARE_SHARE * sum(class_counts):
        return "accuracy"
    auc = "roc_auc" if len(class_counts) == 2 else "roc_auc_ovr"
    for model in models:
        if not any(always_has(model, method) for method in METRICS[auc].methods):
            return "balanced_accuracy"
    # No model is both trained and tested on a class of one row, so that class has no AUC.
    if min(class_counts) <= 1:
        return "balanced_accuracy"
    return auc


def _plan(
    request: Request,
    measures: Mapping[str, Measure],
    metrics: Mapping[str, ResponseMetric | None],
    extras: Needs,
) -> Plan:
    """Return the plan that gives all that these metrics and the result's tables need, and `extras`.

    Where a metric is None, the measure of that key is given each fold's fitted estimator.
    """
    methods = _methods_for_result(request.estimator, request.target)
    scored_by_refits = {}
    for name, metric in metrics.items():
        if metric is None:
            scored_by_refits[name] = replace(measures[name], methods=None, may_expand=False)
        elif metric.method not in methods:
            methods.append(metric.method)
    needs = replace(extras, methods=methods, measures=scored_by_refits, leverage=True)
    plan = plan_nested_or_not(request, needs)
    if plan.groups:
        # An engine's rawest response is kept too. It comes first, and is what `verify` compares.
        rawest = rawest_method(request.estimator)
        methods = [rawest, *(method for method in methods if method != rawest)]
        features = features_of(plan) if needs.coefficients else ()
        plan = replace(plan, needs=replace(needs, methods=methods, features=features))
    if any(metric is not None and metric.ranks for metric in metrics.values()):
        plan = before_second_run(plan)
    return plan


def _methods_for_result(model: BaseEstimator, target: Target | None) -> list[str]:
    """Return the methods whose outputs a result keeps, whatever the metrics are.

    Beside the predictions, its curves and thresholds need probabilities, or else the decision
    values of two classes.
    """
    if target is None:
        return []
    if target.n_classes and always_has(model, "predict_proba"):
        return ["predict", "predict_proba"]
    if target.n_classes == 2 and always_has(model, "decision_function"):
        return ["predict", "decision_function"]
    return ["predict"]


def _final_model(plan: Plan, collected: Collected) -> BaseEstimator:
    """Return the model fitted on all rows, for `refit=True`."""
    request = plan.request
    if isinstance(request.splitter, Undersampled):
        warn("result.model is fitted on all rows, unthinned. To thin those too, use a sampler.")
    if plan.choices:  # it is a search, which runs on the engines here as it did in each fold
        return fit_on(as_fastcv_search(request.estimator), request.X, request)
    return fit_final(plan, 0, was_converged=bool(collected.coverage.to_convergence.all()))


def _notes(plan: Plan, collected: Collected, verdict: Verdict) -> tuple[str, ...]:
    """Return sentences on why folds were rescued, and how the model as given would differ."""
    coverage = collected.coverage
    notes = []
    if coverage.why_rescued and not coverage.reason:
        notes.append(f"Folds were refitted alone because {coverage.why_rescued}.")
    if verdict.gap_as_given is not None:
        notes.append(f"Largest gap to refits of the model as given: {verdict.gap_as_given:.1e}.")
    solver = getattr(steps_of(plan.request.estimator)[-1], "solver", None)
    if solver == "auto" and plan.groups and "newton-" in str(plan.recipe_of(0).converged):
        solver = "lbfgs"  # what scikit-learn 1.10 picks for the models that Newton's method solves
    if solver in _FIRST_ORDER_SOLVERS and collected.column_size > _STALLING_COLUMN_SIZE:
        notes.append(
            f"A column's values reach about {collected.column_size:,.0f}. On such scales "
            f"scikit-learn's {solver} solver stops short of these scores, so put a scaler in front."
        )
    return tuple(notes)
