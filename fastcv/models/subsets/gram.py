"""The part that least squares, ridge, LDA and PLS share: each fold's Gram matrix, made once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import stacked
from fastcv.blocks.workers import Workers
from fastcv.kernels.compiler import frozen
from fastcv.kernels.subsets import FoldColumns
from fastcv.models.subset_contract import Subsets
from fastcv.models.subsets import costs
from fastcv.models.subsets.kernels import gram
from fastcv.models.subsets.kernels.gram import FoldSystems

# With this on the diagonal, a column gets a slope of 0 and changes no other.
_IGNORED = 1e200
NO_GRAMS = np.empty((0, 0, 0))
"""The `grams` of systems whose entries are still summed from the rows."""


class GramSolution(NamedTuple):
    """What `solve_subsets` gives, with the subsets on the first axis."""

    values: FloatArray
    """(subsets, held-out rows, outputs)."""
    leverage: FloatArray
    products: FloatArray
    errors: FloatArray
    """(subsets, folds), like the next two."""
    inflation: FloatArray
    condition: FloatArray
    slopes: FloatArray
    slope_error: float


class GramSystems:
    """Solves the equations of any subset on any fold."""

    def __init__(
        self, data: FoldColumns, systems: FoldSystems, workers: Workers, shrinkage: float = 0.0
    ) -> None:
        self._data = data
        self._systems = frozen(systems)
        self._workers = workers
        self._shrinkage = shrinkage

    def prepare(self, size: int, n_subsets: float, is_step: bool) -> None:
        """Form each fold's whole Gram matrix, if that is quicker than these subsets' own."""
        n_folds, n_columns = self._systems.centre.shape
        if len(self._systems.grams):
            return
        if not costs.keeps_grams(n_folds, n_columns, size, n_subsets, is_step):
            return

        def grams_of(folds: IntArray) -> tuple[FloatArray]:
            every_column = indices(n_columns)[None]
            return (np.vstack([self.grams(every_column, fold) for fold in folds.tolist()]),)

        entries_per_fold = self._data.values.size
        batches = split_evenly(
            indices(n_folds), batch_sizes.SHARED_CACHE_ENTRIES // entries_per_fold
        )
        (grams,) = stacked(self._workers.map(grams_of, batches))
        self._systems = frozen(self._systems._replace(grams=grams))

    def grams(self, columns: IntArray, fold: int) -> FloatArray:
        """Return the matrices of subsets of one size on one fold, (subsets, size, size)."""
        size = columns.shape[1]
        return gram.subset_grams(self._data, self._systems, fold, columns.ravel(), size)

    def solve(
        self,
        subsets: Subsets,
        folds: IntArray,
        *,
        wants_leverage: bool = False,
        wants_products: bool = False,
        truth: FloatArray | None = None,
    ) -> GramSolution:
        """Solve the subsets on these consecutive folds, by sweeps if they are one step.

        Given the `truth`, (outputs, held-out rows of those folds), the values are each fold's sum
        of squared errors, (subsets, folds, outputs).
        """
        # Shrinkage depends on all of a subset's columns, so no sweep can add or drop one.
        if subsets.is_step and len(subsets) > 1 and not self._shrinkage:
            kind = gram.DROPPED if subsets.drops else gram.ADDED
            lists = subsets.changes
        else:
            kind = gram.LISTED
            lists = subsets.listed()
        values, leverage, products, diagnostics, slopes, slope_error = gram.solve_subsets(
            self._data,
            self._systems,
            folds,
            subsets.base,
            lists.rows,
            lists.starts,
            kind,
            self._shrinkage,
            wants_leverage,
            wants_products,
            np.empty((0, 0)) if truth is None else np.ascontiguousarray(truth),
        )
        errors, inflation, condition = np.moveaxis(diagnostics, 2, 0)
        return GramSolution(
            values=values.swapaxes(1, 2),
            leverage=leverage,
            products=products,
            errors=errors,
            inflation=inflation,
            condition=condition,
            slopes=slopes,
            slope_error=slope_error,
        )


def diagonal_and_sizes(
    squares: FloatArray, uncentred_squares: FloatArray, is_ignored: np.ndarray
) -> tuple[FloatArray, FloatArray]:
    """Return `FoldSystems.diagonal` and `sizes`. All arrays are (folds, columns).

    The sums of squares include any penalty. A column with none is singular, and leaves its subsets
    unsolved, unless scikit-learn is sure to ignore it too.
    """
    is_constant = squares == 0
    sizes = np.sqrt(squares) * np.sqrt(uncentred_squares)
    sizes[is_constant & ~is_ignored] = np.nan
    return np.where(is_constant & is_ignored, _IGNORED, squares), sizes
