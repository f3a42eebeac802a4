"""`PLSClassifier`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cross_decomposition import PLSRegression
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcv.models.links import winners
from fastcv.models.pls.spec import indicators, scores_of
from fastcv.pickles.format import Picklable

__all__ = ["PLSClassifier", "indicators"]


class PLSClassifier(Picklable, ClassifierMixin, BaseEstimator):
    """PLS discriminant analysis: PLS regression on the class indicators, and the largest wins.

    Parameters
    ----------
    n_components, scale, max_iter, tol
        As for `sklearn.cross_decomposition.PLSRegression`.

    Attributes
    ----------
    classes_ : ndarray
    pls_ : PLSRegression
        Fitted on an indicator for each class or, of two classes, for the second.
    n_iter_ : int
        The most iterations that a component took.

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
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("PLSClassifier needs two classes or more, and y has one class")
        self.pls_ = PLSRegression(**self.get_params()).fit(X, indicators(codes, len(self.classes_)))
        self.n_iter_ = max(self.pls_.n_iter_, default=0)
        return self

    def decision_function(self, X: Any) -> Any:
        """Each class's predicted indicator or, of two classes, the second's less the first's."""
        check_is_fitted(self)
        return scores_of(self.pls_.predict(validate_data(self, X, dtype=np.float64, reset=False)))

    def predict(self, X: Any) -> Any:
        best = winners(self.decision_function(X))
        return self.classes_[best]
