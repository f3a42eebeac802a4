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
    STABILITY_LIMIT,
    Problems,
    class_signs,
    descend,
    largest_eigenvalue,
    probabilities,
    warn_unstable,
)
from fastcv.models.gradient_descent.spec import Schedule
from fastcv.models.links import winners
from fastcv.pickles.format import Picklable

# The kernel counts steps in a 64-bit integer.
_MAX_ITER_LIMIT = 2**63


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

    Raises
    ------
    ValueError
        From `fit`, if a parameter is out of range.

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
        """Take the steps of gradient descent.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
        y : array-like of shape (rows,)
            The class labels.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is out of range, X is not finite, y has under two classes, or the
            descent overflows.

        Examples
        --------
        >>> from fastcv import GradientDescentLogistic
        >>> model = GradientDescentLogistic(0.1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> model.coef_.shape
        (1, 1)
        """
        require_compiler(type(self).__name__)
        schedule = self._checked_schedule()
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class, and logistic regression needs two or more")
        n_columns = X.shape[1]
        design = linear.design(X, np.zeros(n_columns), n_columns + 1)  # with a column of ones
        signs = class_signs(codes, len(classes))
        # There is one problem for each class against the rest, with no column shifted or scaled.
        shifts = np.zeros((len(signs), design.shape[1]))
        scales = np.ones_like(shifts)
        with start_workers(1) as workers:
            safe_rate = STABILITY_LIMIT / largest_eigenvalue(design)
            paths = descend(Problems(design, signs, shifts, scales), schedule, safe_rate, workers)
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
        """Return the logits.

        Parameters
        ----------
        X : array-like of shape (rows, columns)

        Returns
        -------
        ndarray of shape (rows, classes), or (rows,)
            Of two classes, only the second has a logit.

        Raises
        ------
        NotFittedError
            Before `fit`.
        ValueError
            If X is not finite, or has other columns than at `fit`.

        Examples
        --------
        >>> from fastcv import GradientDescentLogistic
        >>> model = GradientDescentLogistic(0.1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> (model.decision_function([[0], [3]]) > 0).tolist()
        [False, True]
        """
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        logits = X @ self.coef_.T
        logits += self.intercept_
        if len(self.coef_) == 1:
            return logits[:, 0]
        return logits

    def predict_proba(self, X: Any) -> FloatArray:
        """Return each class's sigmoid, divided by the sum of them all.

        Parameters
        ----------
        X : array-like of shape (rows, columns)

        Returns
        -------
        ndarray of shape (rows, classes)

        Raises
        ------
        NotFittedError
            Before `fit`.
        ValueError
            If X is not finite, or has other columns than at `fit`.

        Examples
        --------
        >>> from fastcv import GradientDescentLogistic
        >>> model = GradientDescentLogistic(0.1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> model.predict_proba([[-9], [9]]).round(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return probabilities(self.decision_function(X))

    def predict(self, X: Any) -> Array:
        """Return the class with the largest probability.

        Parameters
        ----------
        X : array-like of shape (rows, columns)

        Returns
        -------
        ndarray of shape (rows,)

        Raises
        ------
        NotFittedError
            Before `fit`.
        ValueError
            If X is not finite, or has other columns than at `fit`.

        Examples
        --------
        >>> from fastcv import GradientDescentLogistic
        >>> model = GradientDescentLogistic(0.1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> model.predict([[3]]).tolist()
        ['b']
        """
        codes = winners(self.decision_function(X))
        return self.classes_[codes]

    def _checked_schedule(self) -> Schedule:
        """Return the parameters as plain numbers, or raise `ValueError` for one out of range."""
        rate: Any = self.learning_rate
        max_iter: Any = self.max_iter
        tol: Any = self.tol
        init: Any = self.init
        if not (isinstance(rate, Real) and 0 < float(rate) < np.inf):
            raise ValueError(f"learning_rate must be a positive, finite number, not {rate!r}")
        if not (isinstance(max_iter, Integral) and 0 < int(max_iter) < _MAX_ITER_LIMIT):
            raise ValueError(f"max_iter must be a positive integer, not {max_iter!r}")
        if not (isinstance(tol, Real) and 0 <= float(tol) < np.inf):
            raise ValueError(f"tol must be a finite number, 0 or more, not {tol!r}")
        if not (isinstance(init, Real) and abs(float(init)) < np.inf):
            raise ValueError(f"init must be a finite number, not {init!r}")
        return Schedule(
            learning_rate=float(rate), max_iter=int(max_iter), tol=float(tol), init=float(init)
        )
