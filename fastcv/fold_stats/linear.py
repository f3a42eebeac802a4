"""What the engines of linear models share: the centred design, and batched inverses."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows
from fastcv.kernels import batched, columns

# From this size on, LAPACK's blocked factorisation beats the kernel's plain loops.
_LAPACK_SIZE = 150
# Rows whose centred copy is still in cache when it is multiplied.
_BLOCK_ROWS = 2048


def design(X: FloatArray, centre: FloatArray, size: int) -> FloatArray:
    """Return (rows, size) of z: x − centre, followed by a 1 for the intercept if there is room."""
    rows = np.empty((len(X), size))
    np.subtract(X, centre, out=rows[:, : len(centre)])
    rows[:, len(centre) :] = 1.0
    return rows


def responses(rows: Rows, lists: Segments, centre: FloatArray, coefs: FloatArray) -> FloatArray:
    """Return z·β on each list of rows with that list's own β, (listed rows, outputs).

    `coefs` is (lists, outputs, coefficients), and z is as in `design`.
    """
    cost = 8 * coefs[0].size
    coefs = np.ascontiguousarray(coefs)
    return rows.list_values(columns.linear_responses, lists, centre, coefs, cost=cost)


@dataclass(frozen=True)
class Coefficients:
    """Each fold's linear model: a batch's value for the row x is (x − centre)·slopes + intercept.

    x is a row of the task's matrix, before any scaler. Behind maps it is the fold's own mapped row.
    """

    centre: FloatArray
    """(columns,)."""
    values: FloatArray
    """(candidates, folds, outputs, columns + 1): the slopes, and then the intercept."""

    def __post_init__(self) -> None:
        assert self.values.shape[-1] == len(self.centre) + 1, "the intercept is missing"

    @classmethod
    def of(cls, centre: FloatArray, values: FloatArray) -> Coefficients:
        """Build them from values that may lack the intercept, because the model has none."""
        if values.shape[-1] == len(centre):
            values = np.pad(values, ((0, 0), (0, 0), (0, 0), (0, 1)))
        return cls(centre, values)

    @property
    def slopes(self) -> FloatArray:
        """The first candidate's slopes, (folds, outputs, columns), as a view."""
        return self.values[0, :, :, :-1]

    @classmethod
    def side_by_side(cls, parts: Sequence[Coefficients], centre: FloatArray) -> Coefficients:
        """Return the outputs of several models as those of one model, which has this centre."""
        recentred = []
        for part in parts:
            slopes = part.values[..., :-1]
            moved = centre != part.centre  # the slopes of columns that a fold lacks are NaN
            intercepts = part.values[..., -1] + slopes[..., moved] @ (centre - part.centre)[moved]
            recentred.append(np.concatenate([slopes, intercepts[..., None]], axis=-1))
        return cls(centre, np.concatenate(recentred, axis=2))

    def responses(self, rows: Rows, lists: Segments, chosen: IntArray) -> FloatArray:
        """Return the values of each chosen fold's model on that fold's list of rows.

        The result is (candidates, listed rows, outputs). The lists are long, so one product on all
        rows is quicker than a pass over each list.
        """
        coefs = self.values[:, chosen]
        n_candidates, n_folds, n_outputs, n_coefs = coefs.shape
        values = on_all_rows(rows, self.centre, coefs.reshape(-1, n_coefs))
        values = values.reshape(n_candidates, n_folds, n_outputs, rows.n_rows)
        listed = [values[:, fold].take(lists[fold], axis=2) for fold in range(n_folds)]
        return np.ascontiguousarray(np.concatenate(listed, axis=2).transpose(0, 2, 1))


def on_all_rows(rows: Rows, centre: FloatArray, coefs: FloatArray) -> FloatArray:
    """Return z·β for every row, (outputs, rows). `coefs` is (outputs, coefficients)."""
    return rows.each_row(_products, [], centre, coefs, cost=8 * coefs.size, size=_BLOCK_ROWS)[0]


def _products(X: FloatArray, centre: FloatArray, coefs: FloatArray) -> tuple[FloatArray]:
    """Return z·β for one block of rows, (outputs, rows), as a pass over X gives it."""
    return (coefs @ design(X, centre, coefs.shape[1]).T,)


def whiteners(matrices: FloatArray) -> FloatArray:
    """Return W = L⁻ᵀ for each matrix A = LLᵀ of a stack, or NaN if A is not positive definite."""
    if matrices.shape[1] < _LAPACK_SIZE:
        return batched.whiteners(np.ascontiguousarray(matrices))
    result = np.full(matrices.shape, np.nan)
    for matrix, whitener in zip(matrices, result, strict=True):
        with contextlib.suppress(np.linalg.LinAlgError):
            whitener[:] = dtrtri(np.linalg.cholesky(matrix).T)[0]
    return result
