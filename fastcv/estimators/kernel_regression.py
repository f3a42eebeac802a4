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

    Raises
    ------
    ValueError
        From `fit`, if `bandwidth` is not a positive, finite number.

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
        """Store copies of the training data.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
        y : array-like of shape (rows,) or (rows, targets)
        sample_weight : float or array-like of shape (rows,), optional
            None may be negative, and not all may be zero.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the bandwidth or the weights are invalid, or X or y is not finite.

        Examples
        --------
        >>> from fastcv import KernelRegression
        >>> model = KernelRegression().fit([[0], [0]], [0, 4], sample_weight=[3, 1])
        >>> model.predict([[0]]).round(3).tolist()
        [1.0]
        """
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
        """Return the weighted mean of the training targets at each row of X.

        Parameters
        ----------
        X : array-like of shape (rows, columns)

        Returns
        -------
        ndarray of shape (rows,) or (rows, targets)
            It has as many dimensions as y had.

        Raises
        ------
        NotFittedError
            Before `fit`.
        ValueError
            If X is not finite, or has other columns than at `fit`, or is so large that its
            squares overflow.

        Examples
        --------
        >>> from fastcv import KernelRegression
        >>> KernelRegression().fit([[0], [2]], [0, 4]).predict([[1]]).round(3).tolist()
        [2.0]
        """
        check_is_fitted(self)
        require_compiler(type(self).__name__)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        y = self.y_fit_.reshape(len(self.y_fit_), -1)
        bandwidths = np.array([self._checked_bandwidth()])
        with start_workers(1) as workers:
            means, _ = smooth(
                self.X_fit_,
                y,
                self.sample_weight_,
                bandwidths,
                points=X,
                dropped=None,
                workers=workers,
            )
        if not np.isfinite(means).all():
            raise ValueError("X or y is so large that its squares or sums overflow: rescale it")
        return means.reshape(len(X), *self.y_fit_.shape[1:])

    def _checked_bandwidth(self) -> float:
        """Return the bandwidth as a float, or raise `ValueError` if it is out of range."""
        bandwidth: Any = self.bandwidth
        if not (isinstance(bandwidth, Real) and 0 < float(bandwidth) < np.inf):
            raise ValueError(f"bandwidth must be a positive, finite number, not {bandwidth!r}")
        return float(bandwidth)


def _checked_weight(sample_weight: Any, n_rows: int) -> FloatArray:
    """Return a copy of the user's weights, (rows,). None or one number stands for every row."""
    if sample_weight is None:
        sample_weight = 1.0
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weight = check_array(
        sample_weight,
        dtype=np.float64,
        ensure_2d=False,
        order="C",
        copy=True,
        input_name="sample_weight",
    )
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has the shape {weight.shape}, but X has {n_rows} rows")
    if weight.min() < 0 or weight.max() == 0:
        raise ValueError("sample_weight must not be negative, nor every weight zero")
    return weight
