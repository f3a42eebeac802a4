"""Each fold's kernel function, and the whole kernel matrix where the folds share one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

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
from fastcv.errors import Declined
from fastcv.fold_stats.sparsity import as_sparse
from fastcv.models.contract import Task, Workload
from fastcv.models.svm.costs import keeps_row_products, max_rows
from fastcv.models.svm.kernels import working_set
from fastcv.models.svm.sparse_rows import row_products
from fastcv.models.svm.spec import SupportVectors

KINDS = {"linear": working_set.LINEAR, "poly": working_set.POLYNOMIAL, "rbf": working_set.RBF}
# A variance under this part of the mean square has lost 4 digits.
_CANCELLED = 1e-4
# Each block of the kernel matrix copies all of X, which this many rows repay.
_MIN_BLOCK_ROWS = 64
# Folds differ in their times, so each thread gets at least this many batches.
_BATCHES_PER_THREAD = 3
_FAR_FROM_THE_ORIGIN = (
    "the sparse rows are too long for their kernel to keep its digits; scale the columns, or make "
    "X dense"
)


@dataclass(frozen=True)
class KernelFunctions:
    """All that defines the kernel matrix of each of some folds."""

    rows: FloatArray
    """(folds, rows, columns), or (1, rows, columns) if all folds have the same. Sparse rows are
    given by their products with each other, (1, rows, rows), and their `centres` are empty."""
    centres: FloatArray
    """(folds, columns): what is subtracted from the rows, so that an offset costs no digits."""
    kind: int
    """`working_set.LINEAR`, `POLYNOMIAL` or `RBF`."""
    parameters: FloatArray
    """(folds, 3): gamma, coef0 and degree."""

    def matrix(self, workers: Workers) -> FloatArray:
        """Return the first fold's whole kernel matrix, (rows, rows).

        The products of sparse rows are overwritten by it, so they serve no other kernel afterwards.
        """
        X = self.rows[0]
        all_rows = indices(len(X))
        has_products = self.centres.shape[1] == 0
        matrix = X if has_products else np.empty((len(X), len(X)))
        diagonal = np.empty(len(X))

        def fill(block: IntArray) -> None:
            entries = interruptibly(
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
            diagonal[block] = entries[indices(len(block)), block]
            if has_products:  # the other blocks still read the rows' squares
                entries[indices(len(block)), block] = X[block, block]
            matrix[slice_if_consecutive(block)] = entries

        # Each row of a block has an entry for every row of X.
        block_rows = max(_MIN_BLOCK_ROWS, batch_sizes.CORE_CACHE_ENTRIES // len(X))
        list(workers.map(fill, split_evenly(all_rows, block_rows)))
        np.fill_diagonal(matrix, diagonal)
        return matrix


class TaskKernels(ABC):
    """Makes the kernels that scikit-learn would use in a task's folds.

    Attributes
    ----------
    n_columns : int
        The multiply-adds in one entry of a kernel matrix.
    """

    n_columns: int

    def __init__(self, task: Task[SupportVectors]) -> None:
        self._task = task
        self._model = task.models[0]

    @staticmethod
    def of(task: Task[SupportVectors]) -> TaskKernels:
        """Return the kind that suits the task's rows."""
        if not keeps_row_products(Workload.of(task)):
            return _DenseKernels(task)
        kernels = _SparseKernels(task)
        if not sparse.issparse(task.rows.X):
            try:
                kernels.of_folds(indices(1), np.ones((1, task.rows.n_rows)))
            except Declined:  # dense rows can be centred, which keeps the digits
                return _DenseKernels(task)
        return kernels

    @abstractmethod
    def of_all_rows(self, weight: FloatArray) -> KernelFunctions:
        """Return the kernel of one fit on all rows with this `weight`, behind a typical map."""

    @abstractmethod
    def of_folds(self, chosen: IntArray, weights: FloatArray) -> KernelFunctions:
        """Return the chosen folds' kernels, given their `weights`, (folds, rows)."""

    def batches(self, folds: IntArray) -> list[IntArray]:
        """Split these folds among the threads. Each of a batch may have its own copy of X."""
        rows = self._task.rows
        max_in_cache = batch_sizes.SHARED_CACHE_ENTRIES // (rows.n_rows * max(1, self.n_columns))
        even_share = math.ceil(len(folds) / (_BATCHES_PER_THREAD * rows.workers.n_threads))
        return split_evenly(folds, min(max_in_cache, even_share))


def kernel_parameters(
    model: SupportVectors, widths: IntArray, variance: FloatArray | None
) -> FloatArray:
    """Return gamma, coef0 and degree, (folds, 3), for training matrices of these `widths`.

    The `variance` of their entries is given only for gamma="scale".
    """
    gamma = 1 / widths if isinstance(model.gamma, str) else np.full(len(widths), model.gamma)
    if variance is not None:
        gamma = np.where(variance == 0, 1.0, gamma / variance)
    parameters = np.empty((len(widths), 3))
    parameters[:, 0] = gamma
    parameters[:, 1:] = model.coef0, model.degree
    return parameters


class _DenseKernels(TaskKernels):
    """Kernels on X, or on the rows as each fold preprocesses them."""

    def __init__(self, task: Task[SupportVectors]) -> None:
        super().__init__(task)
        self.n_columns = task.maps.width if task.maps else task.rows.n_columns
        self._X = None if task.maps else task.rows.take(slice(None))[None]

    def of_all_rows(self, weight: FloatArray) -> KernelFunctions:
        maps = self._task.maps
        rows = maps.typical.all_rows() if maps else self._X
        assert rows is not None
        return self._on(rows, np.array([self.n_columns]), np.ones((1, len(weight))), weight[None])

    def of_folds(self, chosen: IntArray, weights: FloatArray) -> KernelFunctions:
        rows = self._X
        widths = np.full(len(chosen), self.n_columns)
        if self._task.maps:
            fold_maps = self._task.maps.fit_folds(chosen)
            rows = fold_maps.all_rows()
            widths = fold_maps.kept.sum(axis=1)
        assert rows is not None
        return self._on(rows, widths, self._task.folds.train_counts(chosen).astype(float), weights)

    def _on(
        self, rows: FloatArray, widths: IntArray, train_counts: FloatArray, weights: FloatArray
    ) -> KernelFunctions:
        """Return the kernels of folds that have only the first `widths` columns of their `rows`.

        A fold trains on each row `train_counts` times, with these `weights`: (folds, rows) each.
        """
        model = self._model
        variance = _variance_of_entries(rows, widths, train_counts) if model.fits_gamma else None
        if model.kernel == "poly":
            centres = np.zeros((len(widths), rows.shape[2]))
        else:  # the other two kernels give the same fit wherever the origin is
            centres = (weights[:, None] @ rows)[:, 0] / weights.sum(axis=1, keepdims=True)
        parameters = kernel_parameters(self._model, widths, variance)
        return KernelFunctions(rows, centres, KINDS[model.kernel], parameters)


class _SparseKernels(TaskKernels):
    """Kernels from the products of all sparse rows with each other, which are formed once."""

    n_columns = 0

    def __init__(self, task: Task[SupportVectors]) -> None:
        super().__init__(task)
        if task.rows.n_rows > max_rows(1):
            raise Declined("the products of so many sparse rows won't fit in memory")
        X = as_sparse(task.rows.X)
        self._products = row_products(X, task.rows.workers)
        self._row_sums = X @ np.ones(X.shape[1])

    def of_all_rows(self, weight: FloatArray) -> KernelFunctions:
        return self._trained_on(np.ones((1, len(weight))))

    def of_folds(self, chosen: IntArray, weights: FloatArray) -> KernelFunctions:
        return self._trained_on(self._task.folds.train_counts(chosen).astype(float))

    def _trained_on(self, train_counts: FloatArray) -> KernelFunctions:
        """Return the kernels of folds that train on each row so many times, (folds, rows)."""
        model = self._model
        widths = np.full(len(train_counts), self._task.rows.n_columns)
        squares = self._products.diagonal()
        variance = None
        if model.fits_gamma:
            n_entries = train_counts.sum(axis=1) * widths
            mean_square = train_counts @ squares / n_entries
            variance = mean_square - (train_counts @ self._row_sums / n_entries) ** 2
            if (variance < _CANCELLED * mean_square).any():
                raise Declined(_FAR_FROM_THE_ORIGIN)
        parameters = kernel_parameters(self._model, widths, variance)
        largest_exponent = parameters[:, 0].max() * squares.max()
        if model.kernel == "rbf" and not largest_exponent < working_set.MAX_EXPONENT:
            raise Declined(_FAR_FROM_THE_ORIGIN)
        no_centres = np.empty((len(widths), 0))
        return KernelFunctions(self._products[None], no_centres, KINDS[model.kernel], parameters)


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
