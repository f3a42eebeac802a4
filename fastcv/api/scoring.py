"""`pooled`."""

from __future__ import annotations

import copyreg
from typing import Any

from fastcv.pickles.format import pickled_as
from fastcv.runner.plan.scorers import PooledScoring


def pooled(metric: Any) -> Any:
    """Return a `scoring` that takes the metric over all the held-out rows of a repeat.

    So AUC, R², RMSE and MCC work under leave-one-out, where a fold has one row. Each fold is given
    its repeat's score, which is that of `evaluate`'s `pooled_scores`. AUC and average precision
    compare only scores that are on one scale, which under leave-one-out takes a second run.
    Training scores stay those of each fold. It works in fastcv's searches and functions, and not in
    scikit-learn's.

    Parameters
    ----------
    metric : str or scorer
        A name as in `evaluate`, or the result of `make_scorer`. Higher is better, so a loss such
        as `"rmse"` is negated, and `"error_rate"` is scored as accuracy.

    Returns
    -------
    scoring
        A value for the `scoring` parameter, alone or in a dict.

    Raises
    ------
    TypeError
        If `metric` is neither a name nor callable. An unknown name is reported where it is used.

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> grid = {"alpha": [1e-3, 1e-2, 1e-1, 1]}
    >>> search = fastcv.GridSearchCV(Ridge(), grid, cv="loo", scoring=fastcv.pooled("r2"))
    >>> print(search.fit(*load_diabetes(return_X_y=True)).best_score_.round(3))
    0.494
    """
    if not (isinstance(metric, str) or callable(metric)):
        raise TypeError(f"pooled takes one metric's name, or a scorer, got {metric!r}")
    if isinstance(metric, PooledScoring):
        return metric
    return PooledScoring(metric)


def _reduce_pooled(scoring: PooledScoring) -> tuple[Any, ...]:
    """Return how to pickle what `pooled` gave: as a new call of `pooled`."""
    return pickled_as("pooled", scoring.metric)


copyreg.pickle(PooledScoring, _reduce_pooled)
