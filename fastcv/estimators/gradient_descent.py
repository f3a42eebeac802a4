"""Logistic regression by fixed steps, where the path taken is the model."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcv.arrays import Array, FloatArray
from fastcv.blocks.workers import start_workers
from fastcv.fold_stats import linear
from fastcv.kernels.compiler import require_compiler
from fastcv.models.gradient_descent.descent import (
    Problems,
    Schedule,
    class_signs,
    descend,
    largest_eigenvalue,
    probabilities,
    warn_unstable,
)
from fastcv.models.links import winners
from fastcv.pickles.format import Picklable


class GradientDescentLogistic(Picklable, ClassifierMixin, BaseEstimator):
    """The textbook's logistic regression: fixed steps down the summed, unpenalised log loss.

    More than two classes go one-vs-rest, and each class stops on its own. `fit` warns, and names
    a stable rate, if the steps are so large that the path is chaotic or ends up oscillating.

    Parameters
    ----------
    learning_rate : float, default 0.01
        A step is this times the gradient. The loss is a sum, so more rows need a smaller rate.
    max_iter : int, default 1000
        The most steps. Reaching it is part of the model, and gives no warning.
    tol : float, default 0.01
        Stop after a step that moves no coefficient, nor the intercept, by more than this.
    init : float, default 1.0
        Where every coefficient and the intercept start.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    coef_ : ndarray of shape (classes, columns)
        With two classes it has one row, for the second.
    intercept_, n_iter_ : ndarray
        The intercept, and the number of steps, for each row of `coef_`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X had any.

    Examples
    --------
    >>> from fastcv import GradientDescentLogistic
    >>> model = GradientDescentLogistic(0.1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['a', 'b']
    """

    _pickle_kind = "GradientDescentLogistic"

    def __init__(
        self,
        learning_rate: float = 0.01,
        max_iter: int = 1000,
        tol: float = 0.01,
        init: float = 1.0,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.init = init

    def fit(self, X: Any, y: Any) -> GradientDescentLogistic:
        """Descend on X (rows, columns) and labels y (rows,)."""
        require_compiler(type(self).__name__)
        schedule = self._checked_schedule()
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class, and logistic regression needs two or more")
        design = linear.design(X, np.zeros(X.shape[1]), X.shape[1] + 1)
        counts = class_signs(codes, len(classes))
        shape = len(counts), design.shape[1]
        with start_workers(1) as workers:
            safe_rate = 8 / largest_eigenvalue(design)
            problems = Problems(design, counts, np.zeros(shape), np.ones(shape))
            paths = descend(problems, schedule, safe_rate, workers)
        if not (safe_rate > 0 and np.isfinite(paths.coef).all()):
            raise ValueError("the descent overflows: rescale X, or lower learning_rate")
        if paths.unstable.any():
            warn_unstable(schedule.learning_rate, safe_rate, "on this data")
        self.classes_ = classes
        self.n_iter_ = paths.n_iter
        self.coef_ = paths.coef[:, :-1]
        self.intercept_ = paths.coef[:, -1]
        return self

    def decision_function(self, X: Any) -> FloatArray:
        """Logits: (rows,) for two classes, or (rows, classes)."""
        check_is_fitted(self)
        logits = validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_.T
        logits += self.intercept_
        return logits[:, 0] if len(self.coef_) == 1 else logits

    def predict_proba(self, X: Any) -> FloatArray:
        """Each class's sigmoid, divided by the sum of them all."""
        return probabilities(self.decision_function(X))

    def predict(self, X: Any) -> Array:
        """The class with the largest probability."""
        codes = winners(self.decision_function(X))
        return self.classes_[codes]

    def _checked_schedule(self) -> Schedule:
        values: dict[str, Any] = {name: getattr(self, name) for name in Schedule._fields}
        for name, kind, allows, wanted in (
            ("learning_rate", Real, lambda v: 0 < v < np.inf, "a positive, finite number"),
            ("max_iter", Integral, lambda v: 0 < v < 2**63, "a positive integer"),
            ("tol", Real, lambda v: 0 <= v < np.inf, "a finite number, 0 or more"),
            ("init", Real, lambda v: abs(v) < np.inf, "a finite number"),
        ):
            if not (isinstance(values[name], kind) and allows(values[name])):
                raise ValueError(f"{name} must be {wanted}, not {values[name]!r}")
        rate, max_iter, tol, init = values.values()
        return Schedule(float(rate), int(max_iter), float(tol), float(init))
