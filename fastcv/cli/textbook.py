"""Exercise 3.4 of Zhou Zhihua's *Machine Learning*: 10-fold against leave-one-out."""

from __future__ import annotations

import textwrap
import warnings
from typing import Any

import numpy as np
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastcv.api.drop_ins import cross_val_predict
from fastcv.api.evaluate import evaluate
from fastcv.arrays import Array, FloatArray
from fastcv.estimators.gradient_descent import GradientDescentLogistic
from fastcv.results.table import Table

_REPEATS = 10
_DESCENT_NOTES = (
    "A published solution reports about 86% for 10-fold and 84% for leave-one-out. It counts a row "
    "as right whenever its own class's sigmoid is 0.5 or more, even if another class scores "
    "higher. Accuracy asks that its own class score highest.",
    "Where the path is unstable the steps are too large, and rounding error decides the result. "
    "Those figures are unreliable: they change with the machine and with the order of the rows.",
)


def error_estimates() -> Table:
    """The error of logistic regression on iris and wine, as each kind of folds estimates it."""
    model = make_pipeline(StandardScaler(), LogisticRegression())
    rows = []
    for name, load in (("iris", load_iris), ("wine", load_wine)):
        X, y = load(return_X_y=True)
        repeated, loo = (
            evaluate(model, X, y, cv=cv, scoring="error_rate").pooled_scores["error_rate"]
            for cv in (f"{_REPEATS}x10", "loo")
        )
        extremes = f"{repeated.min():.1%} to {repeated.max():.1%}"
        rows.append([name, _mean_and_spread(repeated), extremes, f"{loo[0]:.1%}"])
    return Table(
        "Textbook exercise: the error rate of StandardScaler + LogisticRegression",
        ["data", f"{_REPEATS}x10-fold", "range of repeats", "leave-one-out"],
        rows,
        ["+/- is the standard deviation between repeats, not a confidence interval."],
    )


def descent_on_iris() -> Table:
    """The published way of counting beside accuracy, for one-vs-rest gradient descent."""
    X, y = load_iris(return_X_y=True)
    descent = GradientDescentLogistic()
    models = {"raw": descent, "scaled": make_pipeline(StandardScaler(), descent)}
    shuffles = [StratifiedKFold(10, shuffle=True, random_state=seed) for seed in range(_REPEATS)]
    schemes = {f"{_REPEATS}x10-fold": shuffles, "leave-one-out": [LeaveOneOut()]}
    rows = []
    for columns, model in models.items():
        for scheme, splitters in schemes.items():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                counts = np.array([_both_counts(model, X, y, cv) for cv in splitters])
            unstable = any("unreliable" in str(warning.message) for warning in caught)
            path = "unstable" if unstable else "stable"
            rows.append([columns, scheme, *map(_mean_and_spread, counts.T), path])
    return Table(
        "Textbook gradient descent on iris, one-vs-rest, learning rate 0.01",
        ["columns", "folds", "published count", "accuracy", "path"],
        rows,
        [textwrap.fill(note, 96) for note in _DESCENT_NOTES],
    )


def _both_counts(model: Any, X: Array, y: Array, cv: Any) -> tuple[float, float]:
    logits = cross_val_predict(model, X, y, cv=cv, method="decision_function")
    return np.mean(logits[np.arange(len(y)), y] >= 0), np.mean(logits.argmax(axis=1) == y)


def _mean_and_spread(shares: FloatArray) -> str:
    spread = f" +/- {shares.std(ddof=1):.1%}" if len(shares) > 1 else ""
    return f"{shares.mean():.1%}{spread}"
