"""Products of a block of X with a few vectors. BLAS would spend most of its time repacking X."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix, kernel
from fastcv.kernels.products import multiply

LANES = 8
"""The vectors are the columns of a matrix, whose width is a multiple of this."""
# Rows of X that one sweep over its columns reads: few enough for the processor to fetch ahead.
_ROWS_PER_SWEEP = 16


@kernel
def times(X: Matrix, vectors: Matrix) -> tuple[Array]:
    """Return X @ vectors, (rows, vectors), in a tuple as the passes of `Rows` expect."""
    result = np.zeros((X.shape[0], vectors.shape[1]))
    multiply(X, vectors, result, False)
    return (result,)


@kernel
def transposed_times(X: Matrix, vectors: Matrix) -> tuple[Array]:
    """Return Xᵀ @ vectors, (columns, vectors), in a tuple as the passes of `Rows` expect."""
    result = np.zeros((X.shape[1], vectors.shape[1]))
    for first in range(0, X.shape[0], _ROWS_PER_SWEEP):
        multiply(
            X[first : first + _ROWS_PER_SWEEP].T,
            vectors[first : first + _ROWS_PER_SWEEP],
            result,
            True,
        )
    return (result,)
