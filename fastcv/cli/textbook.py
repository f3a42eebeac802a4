"""Works exercise 3.4 of Zhou Zhihua's *Machine Learning*: 10-fold against leave-one-out."""

from __future__ import annotations

import textwrap
import warnings

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import BaseCrossValidator, LeaveOneOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastcv.api.drop_ins import cross_val_predict
from fastcv.api.evaluate import evaluate
from fastcv.arrays import Array, FloatArray
from fastcv.estimators.gradient_descent import GradientDescentLogistic
from fastcv.results.table import TextTable

_REPEATS = 10
_DESCENT_NOTES = (
    "A published solution reports about 86% for 10-fold and 84% for leave-one-out. It counts a row "
    "as right whenever its own class's sigmoid is 0.5 or more, even if another class scores "
    "higher. Accuracy asks that its own class score highest.",
    "Where the path is unstable the steps are too large, and rounding error decides the result. "
    "Those figures are unreliable: they change with the machine and with the order of the rows.",
)


def error_estimates() -> TextTable:
    """Return the error of logistic regression on iris and wine, by each kind of folds."""
    rows = []
    for name, load in (("iris", load_iris), ("wine", load_wine)):
        X, y = load(return_X_y=True)
        repeated = _error_rates(X, y, cv=f"{_REPEATS}x10")
        [leave_one_out] = _error_rates(X, y, cv="loo")
        extremes = f"{repeated.min():.1%} to {repeated.max():.1%}"
        rows.append([name, _mean_and_spread(repeated), extremes, f"{leave_one_out:.1%}"])
    return TextTable(
        title="Textbook exercise: the error rate of StandardScaler + LogisticRegression",
        header=["data", f"{_REPEATS}x10-fold", "range of repeats", "leave-one-out"],
        rows=rows,
        notes=["+/- is the standard deviation between repeats, not a confidence interval."],
    )


def _error_rates(X: Array, y: Array, cv: str) -> FloatArray:
    """Return the pooled error rate of a scaler and logistic regression, (repeats,)."""
    model = make_pipeline(StandardScaler(), LogisticRegression())
    return evaluate(model, X, y, cv=cv, scoring="error_rate").pooled_scores["error_rate"]


def descent_on_iris() -> TextTable:
    """Return the published way of counting beside accuracy, for one-vs-rest gradient descent."""
    X, y = load_iris(return_X_y=True)
    descent = GradientDescentLogistic()
    models = {"raw": descent, "scaled": make_pipeline(StandardScaler(), descent)}
    shuffles = [
        StratifiedKFold(n_splits=10, shuffle=True, random_state=seed) for seed in range(_REPEATS)
    ]
    schemes = {f"{_REPEATS}x10-fold": shuffles, "leave-one-out": [LeaveOneOut()]}
    rows = []
    for scaling, model in models.items():
        for scheme, splitters in schemes.items():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                shares = np.array([_shares_right(model, X, y, cv) for cv in splitters])
            published, accuracy = shares.T
            is_unstable = any("unreliable" in str(warning.message) for warning in caught)
            path = "unstable" if is_unstable else "stable"
            rows.append(
                [scaling, scheme, _mean_and_spread(published), _mean_and_spread(accuracy), path]
            )
    return TextTable(
        title="Textbook gradient descent on iris, one-vs-rest, learning rate 0.01",
        header=["columns", "folds", "published count", "accuracy", "path"],
        rows=rows,
        notes=[textwrap.fill(note, width=96) for note in _DESCENT_NOTES],
    )


def _shares_right(
    model: BaseEstimator, X: Array, y: Array, cv: BaseCrossValidator
) -> tuple[float, float]:
    """Return the share of held-out rows that the published count takes for right, and accuracy."""
    logits = cross_val_predict(model, X, y, cv=cv, method="decision_function")
    true_class_logits = logits[np.arange(len(y)), y]
    published = np.mean(true_class_logits >= 0)
    accuracy = np.mean(logits.argmax(axis=1) == y)
    return published, accuracy


def _mean_and_spread(shares: FloatArray) -> str:
    """Return the repeats' mean as a percentage and, if there are several, their deviation."""
    if len(shares) == 1:
        return f"{shares.mean():.1%}"
    return f"{shares.mean():.1%} +/- {shares.std(ddof=1):.1%}"
