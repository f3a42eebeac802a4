"""The kernel between two sets of rows, with the digits that an offset in X would cost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from fastcv.arrays import BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined, declining

# Where gamma |x|² is above this, expanding |a − b|² leaves the rbf kernel under 12 digits.
_MOST_EXPONENT = 1e4


def kernel_matrix(
    rows: Rows,
    left: IntArray,
    right: IntArray,
    kernel: Any,
    parameters: Mapping[str, Any],
    counted: BoolArray,
) -> FloatArray:
    """A new (left, right) matrix. `counted` says which of the `right` rows have weight."""
    if kernel == "precomputed":
        return rows.X[np.ix_(left, right)]
    A = rows.take(left)
    B = rows.take(right)
    if kernel == "rbf":  # it expands |a − b|², which loses the digits of any offset
        centre = np.median(B[counted], axis=0)
        A = A - centre
        B = B - centre
        gamma = parameters["gamma"]
        gamma = 1 / A.shape[1] if gamma is None else gamma
        exponents = gamma * row_norms(B) ** 2
        if exponents.max() > _MOST_EXPONENT and np.isfinite(exponents[counted]).all():
            matrix = cdist(A, B, "sqeuclidean")
            return np.exp(np.multiply(matrix, -gamma, out=matrix), out=matrix)
    if left is right and not callable(kernel):  # a callable's triangle would be mirrored
        B = A
    with declining("the kernel failed"), rows.workers.threaded_blas(len(B)):
        matrix = pairwise_kernels(A, B, kernel, filter_params=True, **parameters)
    if not np.isfinite(matrix).all():
        raise Declined("the kernel is not finite")
    return matrix
