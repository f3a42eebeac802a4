"""Nadaraya–Watson regression."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fastcv.arrays import FloatArray
from fastcv.blocks.workers import start_workers
from fastcv.kernels.compiler import require_compiler
from fastcv.models.kernel_regression.solver import smooth
from fastcv.pickles.format import Picklable


class KernelRegression(Picklable, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Nadaraya–Watson regression: a mean of y in which nearer rows count for more.

    Row j has the weight ``sample_weight[j] * exp(-|x - X[j]|² / (2 * bandwidth²))`` at x. Far
    from all rows, or with a tiny bandwidth, the prediction is that of the nearest rows.

    Parameters
    ----------
    bandwidth : float, default 1.0
        The Gaussian's standard deviation, in the units of X. All columns share it.

    Attributes
    ----------
    X_fit_, y_fit_, sample_weight_ : ndarray
        Copies of the training data.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X had any.

    Examples
    --------
    >>> from fastcv import KernelRegression
    >>> model = KernelRegression(bandwidth=0.5).fit([[0], [1], [2]], [0, 1, 4])
    >>> model.predict([[1], [1000]]).round(3).tolist()
    [1.213, 4.0]
    """

    _pickle_kind = "KernelRegression"

    def __init__(self, bandwidth: float = 1.0) -> None:
        self.bandwidth = bandwidth

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> KernelRegression:
        """Store X (rows, columns), y (rows,) or (rows, targets), and weights that are ≥ 0."""
        require_compiler(type(self).__name__)
        self._checked_bandwidth()
        X, y = validate_data(
            self, X, y, dtype=np.float64, order="F", copy=True, multi_output=True, y_numeric=True
        )
        self.sample_weight_ = _checked_weight(sample_weight, len(X))
        self.X_fit_ = X
        self.y_fit_ = check_array(y, dtype=np.float64, ensure_2d=False, copy=True, input_name="y")
        return self

    def predict(self, X: Any) -> FloatArray:
        """The weighted mean of y at each row of X."""
        check_is_fitted(self)
        require_compiler(type(self).__name__)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        y = self.y_fit_.reshape(len(self.y_fit_), -1)
        bandwidths = np.array([self._checked_bandwidth()])
        with start_workers(1) as workers:
            means, _ = smooth(self.X_fit_, y, self.sample_weight_, bandwidths, X, None, workers)
        if not np.isfinite(means).all():
            raise ValueError("X or y is so large that its squares or sums overflow: rescale it")
        return means.reshape(len(X), *self.y_fit_.shape[1:])

    def _checked_bandwidth(self) -> float:
        bandwidth: Any = self.bandwidth
        if not (isinstance(bandwidth, Real) and 0 < float(bandwidth) < np.inf):
            raise ValueError(f"bandwidth must be a positive, finite number, not {bandwidth!r}")
        return float(bandwidth)


def _checked_weight(given: Any, n_rows: int) -> FloatArray:
    if given is None or isinstance(given, Real):
        given = np.full(n_rows, 1.0 if given is None else given)
    weight = check_array(
        given, dtype=np.float64, ensure_2d=False, order="C", copy=True, input_name="sample_weight"
    )
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has the shape {weight.shape}, but X has {n_rows} rows")
    if weight.min() < 0 or weight.max() == 0:
        raise ValueError("sample_weight must not be negative, nor every weight zero")
    return weight
