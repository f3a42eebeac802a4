"""`one_standard_error`: a rule by which a search chooses its candidate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.pickles.format import pickled_by_public_name
from fastcv.runner.search.search import errors_of_repeats

# For each parameter that sets a model's complexity, the sign that makes larger mean more complex.
_COMPLEXITY_SIGNS = {
    **dict.fromkeys(("n_components", "degree", "k", "max_depth", "C", "gamma"), 1),
    **dict.fromkeys(("alpha", "bandwidth", "n_neighbors", "min_samples_leaf", "ccp_alpha"), -1),
}


@pickled_by_public_name
def one_standard_error(cv_results: Mapping[str, Any], *, n_repeats: int | None = None) -> int:
    """Choose the simplest candidate within one standard error of the best, as a search's `refit`.

    The standard error is that of the best candidate's mean over the folds of one repeat, averaged
    over the repeats. Of several metrics, the first decides. Simpler means, in this order: a smaller
    `n_components`, `degree`, `k`, `max_depth`, `C` or `gamma`; a larger `alpha`, `bandwidth`,
    `n_neighbors`, `min_samples_leaf` or `ccp_alpha`. Among equally simple candidates the best score
    wins.

    Parameters
    ----------
    cv_results : dict
        A search's `cv_results_`.
    n_repeats : int, optional
        How many times the folds are repeated. The results of fastcv's searches know that. With
        scikit-learn's and repeated folds, use `refit=partial(one_standard_error, n_repeats=10)`.

    Returns
    -------
    int
        The candidate's position in `cv_results`.

    Raises
    ------
    ValueError
        If every score is NaN, the grid has none of the parameters above, or `n_repeats` does not
        divide the number of splits.

    Examples
    --------
    >>> from fastcv import GridSearchCV, one_standard_error
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> grid = {"alpha": [1e-3, 1e-2, 1e-1, 1, 10]}
    >>> search = GridSearchCV(Ridge(), grid, cv=10, refit=one_standard_error)
    >>> search.fit(*load_diabetes(return_X_y=True)).best_params_
    {'alpha': 0.1}
    """
    first_mean = next(key for key in cv_results if key.startswith("mean_test_"))
    metric = first_mean.removeprefix("mean_")
    means = np.asarray(cv_results[first_mean])
    candidates = cv_results["params"]
    if np.isnan(means).all():
        raise ValueError(
            "every candidate's score is NaN; under leave-one-out, use a mean over rows or pooled()"
        )
    signs = _complexity_parameters(candidates)
    best = int(np.nanargmax(means))
    standard_error = _standard_errors(cv_results, metric, n_repeats)[best]
    close_to_best = np.flatnonzero(means >= means[best] - standard_error).tolist()

    def simplest_then_best(candidate: int) -> list[float]:
        return [*_complexity(candidates[candidate], signs), -means[candidate]]

    return min(close_to_best, key=simplest_then_best)


__test__ = {"one_standard_error": one_standard_error}


def _complexity_parameters(candidates: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """Return the grid's parameters that set complexity, with their signs, most decisive first."""
    names = sorted({name for params in candidates for name in params})
    signs = {}
    for parameter, sign in _COMPLEXITY_SIGNS.items():
        for name in names:
            if name.split("__")[-1] == parameter:
                signs[name] = sign
    if not signs:
        raise ValueError(
            f"one_standard_error needs one of these in the grid: {list(_COMPLEXITY_SIGNS)}"
        )
    return signs


def _complexity(params: Mapping[str, Any], signs: Mapping[str, int]) -> list[float]:
    """Return a candidate's complexity in each parameter of `signs`.

    A value that is missing or no number, such as `max_depth=None`, counts as the most complex.
    """
    complexity = []
    for name, sign in signs.items():
        value = params.get(name)
        if isinstance(value, Real):
            complexity.append(sign * float(value))
        else:
            complexity.append(np.inf)
    return complexity


def _standard_errors(
    cv_results: Mapping[str, Any], metric: str, n_repeats: int | None
) -> FloatArray:
    """Return the standard error of each candidate's mean score, (candidates,).

    It is that of one repeat, as splitting the same rows again makes them no more certain.
    """
    n_splits = sum(key.startswith("split") and key.endswith(f"_{metric}") for key in cv_results)
    if n_repeats is None:
        errors = getattr(cv_results, "errors", {})
    elif isinstance(n_repeats, int | np.integer) and n_repeats > 0 and n_splits % n_repeats == 0:
        errors = errors_of_repeats(cv_results, n_repeats)
    else:
        raise ValueError(f"n_repeats must divide the {n_splits} splits, got {n_repeats!r}")
    if metric in errors:
        return errors[metric]
    return np.asarray(cv_results[f"std_{metric}"]) / np.sqrt(max(1, n_splits - 1))
