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
    """z = x − centre for some rows, followed by a 1 for the intercept if `size` has room."""
    rows = np.empty((len(X), size))
    np.subtract(X, centre, out=rows[:, : len(centre)])
    rows[:, len(centre) :] = 1.0
    return rows


def responses(rows: Rows, lists: Segments, centre: FloatArray, coefs: FloatArray) -> FloatArray:
    """(listed rows, outputs) of z·β, where `coefs` is (lists, outputs, coefficients)."""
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

    @classmethod
    def of(cls, centre: FloatArray, values: FloatArray) -> Coefficients:
        """Build them from values that may lack the intercept, because the model has none."""
        if values.shape[-1] == len(centre):
            values = np.pad(values, ((0, 0), (0, 0), (0, 0), (0, 1)))
        return cls(centre, values)

    @classmethod
    def of_slopes(cls, slopes: FloatArray) -> Coefficients:
        """From one candidate's (folds, outputs, columns). Behind maps, each fold's own columns."""
        return cls(np.zeros(slopes.shape[2]), slopes[None])

    @property
    def slopes(self) -> FloatArray:
        return self.values[0, :, :, : len(self.centre)]

    @classmethod
    def side_by_side(cls, parts: Sequence[Coefficients], centre: FloatArray) -> Coefficients:
        """The outputs of several models as those of one, which has this centre and an intercept."""
        moved = []
        for part in parts:
            slopes, intercept = np.split(part.values, [len(centre)], axis=-1)
            at_centre = slopes @ (centre - part.centre) + intercept.sum(axis=-1)
            moved.append(np.concatenate([slopes, at_centre[..., None]], axis=-1))
        return cls(centre, np.concatenate(moved, axis=2))

    def responses(self, rows: Rows, lists: Segments, chosen: IntArray) -> FloatArray:
        """(candidates, listed rows, outputs), with a list for each of the `chosen` folds.

        The lists are long, so one product on all rows is quicker than a pass over each list.
        """
        coefs = self.values[:, chosen]
        flat = coefs.reshape(-1, coefs.shape[3])
        every = on_all_rows(rows, self.centre, flat).reshape(*coefs.shape[:3], rows.n_rows)
        parts = [every[:, fold].take(lists[fold], axis=2) for fold in range(len(lists))]
        return np.ascontiguousarray(np.concatenate(parts, axis=2).transpose(0, 2, 1))


def on_all_rows(rows: Rows, centre: FloatArray, coefs: FloatArray) -> FloatArray:
    """(outputs, rows) of z·β, where `coefs` is (outputs, coefficients)."""
    return rows.each_row(_products, [], centre, coefs, cost=8 * coefs.size, size=_BLOCK_ROWS)[0]


def _products(X: FloatArray, centre: FloatArray, coefs: FloatArray) -> tuple[FloatArray]:
    return (coefs @ design(X, centre, coefs.shape[1]).T,)


def whiteners(matrices: FloatArray) -> FloatArray:
    """For each A = LLᵀ the upper triangle W = L⁻ᵀ, or NaN if A is not positive definite."""
    if matrices.shape[1] < _LAPACK_SIZE:
        return batched.whiteners(np.ascontiguousarray(matrices))
    result = np.full(matrices.shape, np.nan)
    for matrix, whitener in zip(matrices, result, strict=True):
        with contextlib.suppress(np.linalg.LinAlgError):
            whitener[:] = dtrtri(np.linalg.cholesky(matrix).T)[0]
    return result
