"""With no penalty, a column that the others add up to in every row changes no predictor.

A penalty on such a column alone *pins* its coefficient to zero, and leaves a unique optimum.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import qr

from fastcv.arrays import FloatArray, row_norms
from fastcv.blocks.rows import Rows, Sums
from fastcv.fold_stats.linear import design

# What is left of a unit column beside the others is rounding error below this.
_ZERO = 1e-12


def pinning(Z: FloatArray) -> FloatArray:
    """The diagonal penalty, from all the rows that are fitted or predicted."""
    return pinning_by_root(_evened(Z))


def root_of(rows: Rows, centre: FloatArray, width: int) -> FloatArray:
    """A few rows among whose columns the same relations hold as among those of all rows."""
    return rows.stack(_block_root, [], centre, width, cost=min(4 * width**2, 2e4))[0]


def pinning_by_root(root: FloatArray) -> FloatArray:
    lengths = row_norms(root.T)
    unit = np.nan_to_num(root / lengths, nan=0.0, posinf=0.0, neginf=0.0)
    triangle, order = qr(unit, mode="r", pivoting=True, check_finite=False)
    redundant = order[np.count_nonzero(np.abs(triangle.diagonal()) > _ZERO) :]
    pins = np.zeros(len(lengths))
    pins[redundant] = np.where(lengths > 0, lengths**2, 1.0)[redundant]
    return pins


def _evened(Z: FloatArray) -> FloatArray:
    """Beside one wild row, all others would pass for rounding error."""
    sizes = np.abs(Z).max(axis=1, keepdims=True)
    return Z / np.where(sizes > 0, sizes, 1.0)


def _block_root(X: FloatArray, centre: FloatArray, width: int) -> Sums:
    return (np.asarray(np.linalg.qr(_evened(design(X, centre, width)), mode="r")),)
