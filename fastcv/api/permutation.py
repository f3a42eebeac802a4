"""The replacement for scikit-learn's `permutation_test_score`."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import get_routing_for_object

from fastcv.arrays import FloatArray, IntArray
from fastcv.compat.versions import routing_enabled
from fastcv.errors import warn
from fastcv.runner.plan.arguments import check_lengths, read_request
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import one_metric
from fastcv.runner.plan.target import read_target
from fastcv.runner.search.orders import groups_with_several_labels, orders_of_groups, orders_of_rows
from fastcv.runner.search.permutations import permutation_scores
from fastcv.tables import in_memory

# Mean scores closer than this, relative to their size, are a tie that rounding has split.
_TIE = 1e-12
# As in scikit-learn.
_DEFAULT_N_FOLDS = 5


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
    permute: str = "rows",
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
        A group for each row. `permute` says how they constrain the permutations, and the splitter
        gets them too. With metadata routing, pass them as `params={"groups": groups}`.
    cv : int, str, splitter or iterable of (train, test), optional
        As in scikit-learn, where the default is 5 unshuffled folds. It also takes the strings of
        `evaluate`, such as `"loo"` and `"10x10"`, with seed 0. With `permute="groups"`, a number
        or the default means `StratifiedGroupKFold` for classes, and otherwise `GroupKFold`.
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
    permute : {"rows", "groups"}, default "rows"
        `"rows"` permutes the labels of single rows, within each group if there are `groups`, as
        scikit-learn does. `"groups"` is for studies with one label per subject. It permutes the
        labels among whole groups, so that all the rows of a group still share one label. The groups
        may differ in size.

    Returns
    -------
    score : float
        The mean score over the folds, with y as it is.
    permutation_scores : ndarray of shape (n_permutations,)
        The mean score under each permutation.
    pvalue : float
        (C + 1) / (n_permutations + 1), where C permutations score at least as well as y. It is NaN
        if the score is, or if no label can move within its group. With `permute="groups"`,
        permutations whose score is NaN are left out of both counts. That happens to an AUC if a
        fold's held-out groups all get the same label.

    Raises
    ------
    ValueError
        If an argument is invalid, or if `scoring` has several metrics. With `permute="groups"`, if
        there are no groups, or if a group has more than one label. The error of a fit that fails is
        raised as it is.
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

    If each plant had been measured five times, its five rows would have to move together:

    >>> plants = [row // 5 for row in range(150)]
    >>> score, scores, p_value = permutation_test_score(
    ...     RidgeClassifier(), X, y, groups=plants, permute="groups", n_permutations=99
    ... )
    >>> print(p_value)
    0.01
    """
    if not isinstance(n_permutations, Integral) or n_permutations < 1:
        raise ValueError(f"n_permutations must be a whole number from 1, got {n_permutations!r}")
    if permute not in ("rows", "groups"):
        raise ValueError(f"permute must be 'rows' or 'groups', got {permute!r}")
    if permute == "groups":
        cv = _with_whole_groups(cv, estimator, y)
        groups_to_permute = _find_groups(groups, params, cv)
        params = _without_unrequested_groups(params, estimator, cv)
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
    rng = check_random_state(random_state)
    if permute == "groups":
        orders = _checked_orders_of_groups(request, groups_to_permute, rng)
        score, permuted_scores = permutation_scores(request, n_permutations, orders)
        # To count a permutation without a score as worse than y would make the p-value too small.
        p_value = _p_value(score, permuted_scores[~np.isnan(permuted_scores)])
    else:
        no_label_moves = has_one_label_per_group(request.y, groups)
        if no_label_moves:
            warn(
                "Each group has a single value of `y`, so permuting within groups moves no label, "
                'and the p-value is NaN. Pass permute="groups" to permute the labels of whole '
                "groups."
            )
        orders = orders_of_rows(request.folds.n_rows, groups, rng)
        score, permuted_scores = permutation_scores(request, n_permutations, orders)
        p_value = np.nan if no_label_moves else _p_value(score, permuted_scores)
    return np.float64(score), permuted_scores, np.float64(p_value)


def has_one_label_per_group(y: Any, groups: Any) -> bool:
    """Return whether there are groups, and all the rows of each have the same y."""
    if groups is None or y is None:
        return False
    return not groups_with_several_labels(y, groups)


def _p_value(score: float, permuted_scores: FloatArray) -> float:
    """Return the share of the scores, y's own included, that are at least as good as y's."""
    if np.isnan(score):
        return np.nan
    n_as_good = np.count_nonzero(permuted_scores >= score - _TIE * abs(score))
    return (int(n_as_good) + 1) / (len(permuted_scores) + 1)


def _with_whole_groups(cv: Any, estimator: Any, y: Any) -> Any:
    """Return a group splitter in place of None or a number of folds, and any other `cv` as it is.

    scikit-learn's default folds would put rows of one group on both sides of a split.
    """
    if cv is not None and not isinstance(cv, Integral):
        return cv
    n_folds = _DEFAULT_N_FOLDS if cv is None else cv
    target = read_target(estimator, in_memory(y))
    if target is not None and target.n_classes:
        return StratifiedGroupKFold(n_folds)
    return GroupKFold(n_folds)


def _find_groups(groups: Any, params: dict[str, Any] | None, cv: Any) -> Any:
    """Return each row's group. With metadata routing, the groups are among the `params`."""
    if groups is None and routing_enabled() and params:
        aliases = get_routing_for_object(cv).consumes("split", params)
        name = aliases.pop() if len(aliases) == 1 and "groups" not in params else "groups"
        groups = params.get(name)
    if groups is None:
        argument = "params={'groups': groups}" if routing_enabled() else "groups=groups"
        raise ValueError(f"permute='groups' needs a group for each row. Pass {argument}.")
    return in_memory(groups)


def _without_unrequested_groups(
    params: dict[str, Any] | None, estimator: Any, cv: Any
) -> dict[str, Any] | None:
    """Drop the groups from routed `params` if only the permutations use them.

    Metadata routing refuses what nothing asks for, and a list of splits asks for nothing.
    """
    if not routing_enabled() or not params or isinstance(cv, str):
        return params
    for part, method in ((cv, "split"), (estimator, "fit")):
        if get_routing_for_object(part).consumes(method, ["groups"]):
            return params
    return {name: value for name, value in params.items() if name != "groups"}


def _checked_orders_of_groups(
    request: Request, groups: Any, rng: np.random.RandomState
) -> Iterator[IntArray]:
    """Return the permutations of whole groups, or raise `ValueError` unless each has one label."""
    if request.y is None:
        raise ValueError("permute='groups' needs labels to permute, but y is None")
    check_lengths(request.X, groups=groups)
    mixed_groups = groups_with_several_labels(request.y, groups)
    if mixed_groups:
        raise ValueError(
            f"permute='groups' needs one value of y in each group, but the group "
            f"{mixed_groups[0]!r} has several. The default, permute='rows', permutes y within "
            "each group."
        )
    return orders_of_groups(groups, rng)
