"""The kernel matrix between two sets of rows, without the loss of digits from an offset in X."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from fastcv.arrays import BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined, declining

# Where gamma |x|² is above this, expanding |a − b|² leaves the rbf kernel under 12 digits.
_MAX_EXPONENT = 1e4


def kernel_matrix(
    rows: Rows,
    left: IntArray,
    right: IntArray,
    kernel: str | Callable[..., float],
    parameters: Mapping[str, Any],
    counted: BoolArray,
) -> FloatArray:
    """Return a new matrix, (left, right), of the kernel between the rows with these numbers.

    `kernel` and `parameters` are as for scikit-learn's `pairwise_kernels`. `counted`, (right,),
    says which of the `right` rows have weight. Raises `Declined` if the kernel fails or is not
    finite.
    """
    if kernel == "precomputed":
        return rows.X[np.ix_(left, right)]
    X_left = rows.take(left)
    X_right = rows.take(right)
    if kernel == "rbf":
        # scikit-learn expands |a − b|² as |a|² − 2 a·b + |b|², which loses the digits of an offset.
        centre = np.median(X_right[counted], axis=0)
        X_left = X_left - centre
        X_right = X_right - centre
        gamma = parameters["gamma"]
        if gamma is None:
            gamma = 1 / rows.n_columns
        exponents = gamma * row_norms(X_right) ** 2
        if exponents.max() > _MAX_EXPONENT and np.isfinite(exponents[counted]).all():
            return _rbf_from_differences(X_left, X_right, gamma)
    # Given one array twice, scikit-learn uses the symmetry. But a callable may not be symmetric.
    if left is right and not callable(kernel):
        X_right = X_left
    with declining("the kernel failed"), rows.workers.threaded_blas(order=len(X_right)):
        matrix = pairwise_kernels(X_left, X_right, kernel, filter_params=True, **parameters)
    if not np.isfinite(matrix).all():
        raise Declined("the kernel is not finite")
    return matrix


def _rbf_from_differences(X_left: FloatArray, X_right: FloatArray, gamma: float) -> FloatArray:
    """Return exp(−gamma |a − b|²) for each pair of rows, the slow way that doesn't cancel."""
    matrix = cdist(X_left, X_right, "sqeuclidean")
    matrix *= -gamma
    return np.exp(matrix, out=matrix)
