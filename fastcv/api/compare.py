"""`compare`: cross-validates several models on the same folds, and tests their differences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.api.evaluate import check_coefficients, default_scoring, evaluate
from fastcv.api.inputs import read_inputs
from fastcv.results.comparison import Comparison, compare_scores
from fastcv.results.cv_result import CVResult
from fastcv.results.diebold_mariano import row_losses
from fastcv.results.gaps import Entry, Gaps, of_squared_errors
from fastcv.runner.plan.request import Request


def compare(
    models: Mapping[str, BaseEstimator],
    X: Any,
    y: Any = None,
    *,
    cv: Any = "10x10",
    scoring: Any = None,
    groups: Any = None,
    random_state: Any = 0,
    **options: Any,
) -> Comparison:
    """Cross-validate several models on the same folds, and test each pair's difference.

    The test is Nadeau and Bengio's corrected t-test, or the 5x2cv F-test for 5 repeats of 2
    folds and any metric but AUC and average precision. Folds in time order get the Diebold–Mariano
    test of the rows' losses. All three are approximate. Where no valid test exists, as for
    leave-one-out, a single split or the AUC of a backtest, the result says why and has no p-values.
    R² and RMSE are tested through the rows' squared errors.

    Parameters
    ----------
    models : dict of str to estimator
        Two or more, by name.
    X : array-like of shape (n_rows, n_columns)
        Whatever the models' `fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), optional
        The labels or numbers to predict.
    cv : str, int, splitter or iterable of (train, test), default "10x10"
        As in `evaluate`. The folds are made once, and all models share them.
    scoring : str, list of str, scorer or dict, optional
        As in `evaluate`. The first metric is the one compared.
    groups : array-like of shape (n_rows,), optional
        A group for each row. A `cv` string or number then keeps each group on one side.
    random_state : int, RandomState or None, default 0
        Seeds the folds of a `cv` string or number.
    **options
        The other options of `evaluate`, such as `pos_label` and `n_jobs`.

    Returns
    -------
    Comparison
        Each model's result, and each pair's difference with its test.

    Raises
    ------
    TypeError
        If `models` is not a dict of estimators.
    ValueError
        If there are fewer than two models, if classifiers are mixed with regressors, or if
        `evaluate` refuses an argument.
    NoFastPathError
        If no fast engine takes a model, and `engine="fast"` or a Dask X rules out refitting.

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> comparison = fastcv.compare({"light": Ridge(0.1), "heavy": Ridge(10)}, X, y)
    >>> comparison.metric, bool(comparison.differences["p_value"][0] < 0.05)
    ('rmse', True)
    """
    if not isinstance(models, Mapping):
        raise TypeError("models must be a dict of names to estimators, such as {'a': a, 'b': b}")
    if len(models) < 2:
        raise ValueError(f"compare needs at least two models, got {len(models)}")
    request = _read_shared_request(
        list(models.values()), X, y, cv=cv, groups=groups, seed=random_state
    )
    if options.get("coefficients"):
        for model in models.values():
            check_coefficients(model)
    target = request.target
    if scoring is None:
        scoring = default_scoring(list(models.values()), target)
    results = {}
    for name, model in models.items():
        result = evaluate(model, X, y, cv=request.folds, scoring=scoring, groups=groups, **options)
        results[name] = result._named(name)

    first_result = next(iter(results.values()))
    leading_key = next(iter(first_result.fold_scores))
    gaps = Gaps(
        name=leading_key,
        metric=first_result._details.metrics[leading_key],
        folds=request.folds,
        labels=None if target is None else target.codes,
        numbers=None if target is None else target.values,
        groups=groups,
    )
    entries = {name: _entry(result, gaps) for name, result in results.items()}
    return replace(compare_scores(entries, gaps), results=results)


def _read_shared_request(
    models: Sequence[BaseEstimator], X: Any, y: Any, *, cv: Any, groups: Any, seed: Any
) -> Request:
    """Return the first model's request, whose folds all share.

    The other models' are read too, so that a mistake shows before any fit.
    """
    first_model, *other_models = models
    request = read_inputs(first_model, X, y, cv=cv, groups=groups, sample_weight=None, seed=seed)
    for model in other_models:
        other = read_inputs(
            model, X, y, cv=request.folds, groups=groups, sample_weight=None, seed=None
        )
        if _n_classes(other) != _n_classes(request):
            raise ValueError("the models must be all classifiers or all regressors")
    return request


def _n_classes(request: Request) -> int | None:
    """Return the number of classes: 0 for numbers, and None if y is neither labels nor numbers."""
    return None if request.target is None else request.target.n_classes


def _entry(result: CVResult, gaps: Gaps) -> Entry:
    """Return what the tests need of one model."""
    details = result._details
    return Entry(
        fold_scores=result.fold_scores[gaps.name],
        pooled=result._summary(gaps.name).pooled,
        squared_errors=result._squared_errors() if of_squared_errors(gaps.metric) else None,
        row_losses=row_losses(details.held, details.kept, gaps.folds, gaps.metric),
    )
