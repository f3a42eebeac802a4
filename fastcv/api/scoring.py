"""`pooled`."""

from __future__ import annotations

from typing import Any

from fastcv.runner.plan.scorers import PooledScoring


def pooled(metric: Any) -> Any:
    """A `scoring` that takes the metric over all the held-out rows of a repeat.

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
    return metric if isinstance(metric, PooledScoring) else PooledScoring(metric)
