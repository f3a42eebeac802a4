"""`compare`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastcv.api.evaluate import check_coefficients, default_scoring, evaluate
from fastcv.api.inputs import read_inputs
from fastcv.results.comparison import Comparison, compare_scores
from fastcv.results.cv_result import CVResult
from fastcv.results.gaps import Entry, Gaps, of_squared_errors


def compare(
    models: Mapping[str, Any],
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
    folds and any metric but AUC and average precision. Both are approximate. Where no valid test
    exists, as for leave-one-out, a single split or a time series, the result says why and has no
    p-values. R² and RMSE are tested through the rows' squared errors.

    Parameters
    ----------
    models : dict of str to estimator
        Two or more, by name.
    X, y, cv, groups, random_state
        As in `evaluate`. The folds are made once.
    scoring : str, list of str, scorer or dict, optional
        As in `evaluate`. The first metric is the one compared.
    **options
        The other options of `evaluate`, such as `pos_label` and `n_jobs`.

    Returns
    -------
    Comparison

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
    first, *others = models.values()
    request = read_inputs(first, X, y, cv, groups, None, random_state)
    for model in others:  # so that a mistake shows before any fit
        target = read_inputs(model, X, y, request.folds, groups, None, None).target
        if (target and target.n_classes) != (request.target and request.target.n_classes):
            raise ValueError("the models must be all classifiers or all regressors")
    for model in models.values() if options.get("coefficients") else ():
        check_coefficients(model)
    if scoring is None:
        scoring = default_scoring(list(models.values()), request.target)
    results = {
        name: evaluate(
            model, X, y, cv=request.folds, scoring=scoring, groups=groups, **options
        )._named(name)
        for name, model in models.items()
    }
    leader = next(iter(results.values()))
    metric = next(iter(leader.fold_scores))
    gaps = Gaps(
        name=metric,
        metric=leader._details.metrics[metric],
        folds=request.folds,
        labels=request.target.codes if request.target else None,
        numbers=request.target.values if request.target else None,
        groups=groups,
    )
    entries = {name: _entry(result, gaps) for name, result in results.items()}
    return replace(compare_scores(entries, gaps), results=results)


def _entry(result: CVResult, gaps: Gaps) -> Entry:
    squares = result._squared_errors() if of_squared_errors(gaps.metric) else None
    return Entry(result.fold_scores[gaps.name], result._summary(gaps.name).pooled, squares)
