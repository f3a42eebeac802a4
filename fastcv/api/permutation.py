"""The replacement for scikit-learn's `permutation_test_score`."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from fastcv.arrays import FloatArray
from fastcv.errors import warn
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.scorers import one_metric
from fastcv.runner.search.permutations import permutation_scores

# Mean scores closer than this, relative to their size, are a tie that rounding has split.
_TIE = 1e-12


def permutation_test_score(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
    engine: str = "auto",
) -> tuple[float, FloatArray, float]:
    """Test whether a cross-validated score is better than those of the same y in random orders.

    This is a drop-in for `sklearn.model_selection.permutation_test_score`, with the same
    permutations. On a fast engine the scores are those of converged fits.

    Parameters
    ----------
    estimator : estimator or pipeline
        Any scikit-learn model, or a search. It is never changed: copies are fitted.
    X : array-like of shape (n_rows, n_columns)
        Whatever the estimator's `fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The labels or numbers to predict.
    groups : array-like of shape (n_rows,), optional
        A group for each row. y is permuted within each group, and the splitter gets them too.
    cv : int, str, splitter or iterable of (train, test), optional
        As in scikit-learn, where the default is 5 unshuffled folds. It also takes the strings of
        `evaluate`, such as `"loo"` and `"10x10"`, with seed 0.
    n_permutations : int, default 100
        How many random orders of y are scored.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    random_state : int, RandomState or None, default 0
        Seeds the permutations.
    verbose : int, default 0
        From 1, joblib reports on refits.
    scoring : str or callable, optional
        One metric for which higher is better: a name, a scorer, or the result of `pooled`. The
        default is the estimator's `score`.
    params : dict, optional
        Keywords for the estimator's `fit`. With metadata routing, they go to whatever asks.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"auto"` takes the quickest way. `"fast"` insists on a fast engine. `"refit"` fits the
        estimator as given on each fold, which gives scikit-learn's own numbers at its own speed.

    Returns
    -------
    score : float
        The mean score over the folds, with y as it is.
    permutation_scores : ndarray of shape (n_permutations,)
        The mean score under each permutation.
    pvalue : float
        (C + 1) / (n_permutations + 1), where C permutations score at least as well as y. It is NaN
        if the score is, or if no label can move within its group.

    Raises
    ------
    ValueError
        If an argument is invalid, or if `scoring` has several metrics. The error of a fit that
        fails is raised as it is.
    NoFastPathError
        If no fast engine takes the work, and `engine="fast"` or a Dask X rules out refitting.
    TypeError
        If `estimator` is not an instance with a `fit` method.

    Examples
    --------
    >>> from fastcv import permutation_test_score
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> print(permutation_test_score(RidgeClassifier(), X, y, n_permutations=199)[2])
    0.005
    """
    if not isinstance(n_permutations, Integral) or n_permutations < 1:
        raise ValueError(f"n_permutations must be a whole number from 1, got {n_permutations!r}")
    request = read_request(
        "permutation_test_score",
        estimator,
        X,
        y,
        groups=groups,
        cv=cv,
        n_jobs=n_jobs,
        verbose=verbose,
        scoring=one_metric("permutation_test_score", scoring),
        params=params,
        error_score="raise",
        engine=engine,
    )
    no_label_moves = _is_constant_in_each_group(request.y, groups)
    if no_label_moves:
        warn(
            "Each group has a single value of `y`, so permuting within groups moves no label, and "
            "the p-value is NaN. To test between groups, pass one row for each, such as its mean."
        )
    score, permuted_scores = permutation_scores(
        request, n_permutations, groups, check_random_state(random_state)
    )
    if no_label_moves or np.isnan(score):
        p_value = np.nan
    else:
        n_as_good = np.count_nonzero(permuted_scores >= score - _TIE * abs(score))
        p_value = (int(n_as_good) + 1) / (n_permutations + 1)
    return np.float64(score), permuted_scores, np.float64(p_value)


def _is_constant_in_each_group(y: Any, groups: Any) -> bool:
    """Return whether there are groups, and all the rows of each have the same y."""
    if groups is None or y is None:
        return False
    y = np.asarray(y)
    _, first_rows, group_of_row = np.unique(
        np.asarray(groups), return_index=True, return_inverse=True
    )
    return np.array_equal(y, y[first_rows][group_of_row.ravel()])
