"""Makes the optimum unique where there is no penalty and some columns are redundant.

A column is *redundant* if it is a linear combination of the others, so the model predicts the same
without it. A penalty on such columns alone holds their coefficients at zero, and changes nothing
else.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import qr

from fastcv.arrays import FloatArray, row_norms
from fastcv.blocks.rows import Rows, Sums
from fastcv.fold_stats.linear import design

# What is left of a unit column beside the others is rounding error below this.
_ZERO = 1e-12
# A row is counted as at most this many multiply-adds, so that a block has many rows.
_MAX_ROW_COST = 2e4


def penalty_on_redundant_columns(matrix: FloatArray) -> FloatArray:
    """Return a diagonal penalty that is zero except on the matrix's redundant columns, (columns,).

    The matrix must stand for all rows that are fitted or predicted. It comes from `equalise_rows`,
    or from `compressed_rows`.
    """
    lengths = row_norms(matrix.T)
    unit_columns = np.nan_to_num(matrix / lengths, nan=0.0, posinf=0.0, neginf=0.0)
    triangle, order = qr(unit_columns, mode="r", pivoting=True, check_finite=False)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > _ZERO)
    redundant = order[rank:]
    penalty = np.zeros(len(lengths))
    penalty[redundant] = np.where(lengths > 0, lengths**2, 1.0)[redundant]
    return penalty


def equalise_rows(Z: FloatArray) -> FloatArray:
    """Return the rows scaled to a largest entry of 1, which keeps the relations among columns.

    Beside one huge row, all others would pass for rounding error.
    """
    row_maxima = np.abs(Z).max(axis=1, keepdims=True)
    return Z / np.where(row_maxima > 0, row_maxima, 1.0)


def compressed_rows(rows: Rows, centre: FloatArray, width: int) -> FloatArray:
    """Return a few rows whose columns have the same linear relations as those of all centred rows.

    The result is (few, width). A `width` beyond X's columns adds the intercept's column of ones.
    """
    cost = min(4 * width**2, _MAX_ROW_COST)
    (triangles,) = rows.stack(_block_triangle, [], centre, width, cost=cost)
    return triangles


def _block_triangle(X: FloatArray, centre: FloatArray, width: int) -> Sums:
    """Return the R of a QR factorisation of one block's centred and equalised rows."""
    Z = equalise_rows(design(X, centre, width))
    return (np.asarray(np.linalg.qr(Z, mode="r")),)
