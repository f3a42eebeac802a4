"""`permutation_test_score`."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastcv.arrays import FloatArray
from fastcv.errors import warn
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.scorers import one_metric
from fastcv.runner.search.permutations import permutation_scores

# Mean scores closer than this, relative to their size, are a tie that rounding has split.
_TIE = 1e-12


def permutation_test_score(
    estimator: Any,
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
) -> tuple[float, FloatArray, float]:
    """Drop-in for `sklearn.model_selection.permutation_test_score`, with the same permutations.

    Returns the score, the scores of the permutations and the p-value. With `groups`, labels are
    permuted within each group. The p-value is NaN if the score is, or if no label can move.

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
    given = {"groups": groups, "cv": cv, "params": params, "error_score": "raise"}
    given |= {"scoring": one_metric("permutation_test_score", scoring)}
    options: dict[str, Any] = {"n_jobs": n_jobs, "verbose": verbose}
    request = read_request("permutation_test_score", estimator, X, y, **given, **options)
    stuck = groups is not None and y is not None and _nothing_moves(np.asarray(request.y), groups)
    if stuck:
        warn(
            "Each group has a single value of `y`, so permuting within groups moves no label, and "
            "the p-value is NaN. To test between groups, pass one row for each, such as its mean."
        )
    score, scores = permutation_scores(
        request, n_permutations, groups, check_random_state(random_state)
    )
    as_good: float = np.count_nonzero(scores >= score - _TIE * abs(score))
    as_good = np.nan if stuck or np.isnan(score) else as_good
    return np.float64(score), scores, np.float64(as_good + 1) / (n_permutations + 1)


def _nothing_moves(y: Any, groups: Any) -> bool:
    _, first, group = np.unique(np.asarray(groups), return_index=True, return_inverse=True)
    return np.array_equal(y, y[first][group.ravel()])
