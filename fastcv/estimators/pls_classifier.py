"""`PLSClassifier`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cross_decomposition import PLSRegression
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcv.arrays import Array, FloatArray
from fastcv.models.links import winners
from fastcv.models.pls.spec import indicators, scores_of
from fastcv.pickles.format import Picklable

__all__ = ["PLSClassifier", "indicators"]


class PLSClassifier(Picklable, ClassifierMixin, BaseEstimator):
    """PLS discriminant analysis: PLS regression on the class indicators, and the largest wins.

    Parameters
    ----------
    n_components : int, default 2
        The number of PLS components.
    scale : bool, default True
        Scale the columns of X, and the indicators, to unit variance.
    max_iter : int, default 500
        The most iterations of the power method for one component.
    tol : float, default 1e-6
        The power method's tolerance. All four are as in `PLSRegression`.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    pls_ : PLSRegression
        Fitted on an indicator for each class or, of two classes, for the second.
    n_iter_ : int
        The most iterations that a component took.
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
    >>> import fastcv
    >>> from sklearn.datasets import load_wine
    >>> result = fastcv.evaluate(fastcv.PLSClassifier(), *load_wine(return_X_y=True), cv="loo")
    >>> result.engine, int(result.fold_scores["accuracy"].sum())
    ('pls', 174)
    """

    _pickle_kind = "PLSClassifier"

    def __init__(
        self, n_components: int = 2, *, scale: bool = True, max_iter: int = 500, tol: float = 1e-6
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: Any, y: Any) -> PLSClassifier:
        """Fit a PLS regression of the class indicators on X.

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
            If a parameter is out of range, X is not finite, or y has under two classes.

        Examples
        --------
        >>> from fastcv import PLSClassifier
        >>> model = PLSClassifier(1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> model.classes_.tolist()
        ['a', 'b']
        """
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("PLSClassifier needs two classes or more, and y has one class")
        targets = indicators(codes, len(self.classes_))
        self.pls_ = PLSRegression(**self.get_params()).fit(X, targets)
        self.n_iter_ = max(self.pls_.n_iter_, default=0)
        return self

    def decision_function(self, X: Any) -> FloatArray:
        """Return each class's predicted indicator.

        Parameters
        ----------
        X : array-like of shape (rows, columns)

        Returns
        -------
        ndarray of shape (rows, classes), or (rows,)
            Of two classes, it is the second's indicator less the first's.

        Raises
        ------
        NotFittedError
            Before `fit`.
        ValueError
            If X is not finite, or has other columns than at `fit`.

        Examples
        --------
        >>> from fastcv import PLSClassifier
        >>> model = PLSClassifier(1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> model.decision_function([[0], [3]]).round(1).tolist()
        [-1.2, 1.2]
        """
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return scores_of(self.pls_.predict(X))

    def predict(self, X: Any) -> Array:
        """Return the class with the largest predicted indicator.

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
        >>> from fastcv import PLSClassifier
        >>> model = PLSClassifier(1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> model.predict([[0.5], [2.5]]).tolist()
        ['a', 'b']
        """
        codes = winners(self.decision_function(X))
        return self.classes_[codes]
