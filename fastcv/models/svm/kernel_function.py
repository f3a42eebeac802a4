"""Each fold's kernel function, and the whole kernel matrix where the folds share one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import (
    FloatArray,
    IntArray,
    indices,
    row_norms,
    slice_if_consecutive,
    split_evenly,
)
from fastcv.blocks import batch_sizes
from fastcv.blocks.interrupts import interruptibly
from fastcv.blocks.workers import Workers
from fastcv.models.contract import Task
from fastcv.models.svm.kernels import working_set
from fastcv.models.svm.spec import SupportVectors

_KINDS = {"linear": working_set.LINEAR, "poly": working_set.POLYNOMIAL, "rbf": working_set.RBF}
# A variance under this part of the mean square has lost 4 digits.
_CANCELLED = 1e-4
# Each block of the kernel matrix copies all of X, which this many rows repay.
_MIN_BLOCK_ROWS = 64


@dataclass(frozen=True)
class KernelFunctions:
    """All that defines the kernel matrix of each of some folds."""

    rows: FloatArray
    """(folds, rows, columns), or (1, rows, columns) if all folds have the same."""
    centres: FloatArray
    """(folds, columns): what is subtracted from the rows, so that an offset costs no digits."""
    kind: int
    """`working_set.LINEAR`, `POLYNOMIAL` or `RBF`."""
    parameters: FloatArray
    """(folds, 3): gamma, coef0 and degree."""

    @classmethod
    def of_folds(
        cls,
        model: SupportVectors,
        rows: FloatArray,
        widths: IntArray | int,
        train_counts: FloatArray,
        weights: FloatArray,
    ) -> KernelFunctions:
        """Return the kernels that scikit-learn would use in some folds.

        A fold has only its first `widths` columns of `rows`, and the rest are zero. It trains on
        each row `train_counts` times, with these `weights`. Both are (folds, rows).
        """
        n_folds = len(train_counts)
        gamma = np.full(n_folds, 1 / widths if isinstance(model.gamma, str) else float(model.gamma))
        if model.fits_gamma:
            variance = _variance_of_entries(rows, np.broadcast_to(widths, n_folds), train_counts)
            gamma = np.where(variance == 0, 1.0, gamma / variance)
        if model.kernel == "poly":
            centres = np.zeros((n_folds, rows.shape[2]))
        else:  # the other two kernels give the same fit wherever the origin is
            centres = (weights[:, None] @ rows)[:, 0] / weights.sum(axis=1, keepdims=True)
        parameters = np.column_stack(np.broadcast_arrays(gamma, model.coef0, model.degree))
        return cls(rows, centres, _KINDS[model.kernel], parameters)

    @classmethod
    def of_all_rows(
        cls, model: SupportVectors, X: FloatArray, weight: FloatArray
    ) -> KernelFunctions:
        """Return the kernel of one fit on all of X, (rows, columns), with these row weights."""
        return cls.of_folds(
            model,
            rows=X[None],
            widths=X.shape[1],
            train_counts=np.ones((1, len(X))),
            weights=weight[None],
        )

    @classmethod
    def of_task(
        cls, task: Task[SupportVectors], X: FloatArray, chosen: IntArray, weights: FloatArray
    ) -> KernelFunctions:
        """Return the chosen folds' kernels: on X, or on the rows as each fold preprocesses them."""
        rows = X[None]
        widths = X.shape[1]
        if task.maps:
            fold_maps = task.maps.fit_folds(chosen)
            rows = fold_maps.all_rows()
            widths = fold_maps.kept.sum(axis=1)
        train_counts = task.folds.train_counts(chosen).astype(float)
        return cls.of_folds(task.models[0], rows, widths, train_counts, weights)

    def matrix(self, workers: Workers) -> FloatArray:
        """Return the first fold's whole kernel matrix, (rows, rows)."""
        X = self.rows[0]
        all_rows = indices(len(X))
        matrix = np.empty((len(X), len(X)))

        def fill(block: IntArray) -> None:
            matrix[slice_if_consecutive(block)] = interruptibly(
                workers,
                working_set.block,
                X,
                block,
                all_rows,
                self.centres[0],
                self.kind,
                self.parameters[0],
                entries=X.size,
            )

        # Each row of a block has an entry for every row of X.
        block_rows = max(_MIN_BLOCK_ROWS, batch_sizes.CORE_CACHE_ENTRIES // len(X))
        list(workers.map(fill, split_evenly(all_rows, block_rows)))
        return matrix


def typical_rows(task: Task) -> FloatArray:
    """Return X, (rows, columns), as a typical fold preprocesses it."""
    if task.maps:
        return task.maps.typical.all_rows()[0]
    return task.rows.take(slice(None))


def _variance_of_entries(
    rows: FloatArray, widths: IntArray, train_counts: FloatArray
) -> FloatArray:
    """Return `X.var()` of each fold's training matrix, (folds,), which gamma="scale" divides by.

    A fold whose mean square less squared mean cancels is recomputed from its rows.
    """
    n_entries = train_counts.sum(axis=1) * widths
    mean = (train_counts[:, None] @ rows).sum(axis=(1, 2)) / n_entries
    mean_square = (train_counts * row_norms(rows) ** 2).sum(axis=1) / n_entries
    variance = mean_square - mean**2
    for fold in np.flatnonzero(variance < _CANCELLED * mean_square):
        X = rows[0] if len(rows) == 1 else rows[fold]
        training_matrix = X[:, : widths[fold]].repeat(train_counts[fold].astype(np.int64), axis=0)
        variance[fold] = training_matrix.var()
    return variance
