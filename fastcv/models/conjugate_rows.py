"""Keeps each row's predictors and derivatives for a batch of folds, and makes the passes over X.

A step's products are in float32, and are only of *changes*: the move in the predictors, and the
change in the slopes. Those are added up in float64, so their rounding shrinks with the steps.
`evaluate_exactly` replaces the sums by products in float64.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.blocks.rows import Sums, add_up
from fastcv.fold_stats.products import DenseBlock, Products, SparseBlock
from fastcv.kernels import line_search
from fastcv.models.conjugate_cost import WORK_PER_ENTRY

# A block's predictors stay in cache up to this many, and its float64 copy of X up to so many.
_BLOCK_PREDICTORS = 2**16
_BLOCK_ENTRIES = 2**20
# Each block has its own product with Zᵀ, and adding that up is cheap from this many dense rows.
_MIN_BLOCK_ROWS = 512
# A pass is shared between threads if each gets this many multiply-adds, or about 0.3 ms.
_MIN_THREAD_WORK = 6e6
# Rows on which no fold of the batch trains are left out of the steps, if they are this share.
_MIN_IDLE_SHARE = 0.08
# The least curvature that a preconditioner sees, which keeps float32 clear of subnormal numbers.
_MIN_CURVATURE = 1e-20

Derivatives = Callable[[FloatArray], Sums]
"""From predictors, (folds, predictors, rows), to the loss's unweighted slopes and curvatures. With
several predictors the curvatures are the probabilities p, and a row's Hessian is diag(p) − ppᵀ."""
Loss = Callable[[IntArray], Derivatives]
"""From some rows to their `Derivatives`."""


@dataclass
class RowBlock:
    """The state of some rows. Its float64 arrays have the folds on their first axis."""

    design: DenseBlock | SparseBlock
    derivatives: Derivatives
    weights: FloatArray
    """(folds, rows)."""
    predictors: FloatArray = field(init=False)
    slopes: FloatArray = field(init=False)
    """Those that the gradient is made of. During a line search they lag behind the predictors."""
    curvatures: FloatArray = field(init=False)
    moves: Array = field(init=False)
    trial_slopes: FloatArray = field(init=False)
    slope_changes: Array = field(init=False)

    def own_curvatures(self) -> FloatArray:
        """Return the weighted second derivative in each predictor, (folds, predictors, rows)."""
        weighted = self.curvatures * self.weights[:, None]
        if self.curvatures.shape[1] > 1:
            weighted *= 1 - self.curvatures
        return np.maximum(weighted, _MIN_CURVATURE, out=weighted)

    def class_couplings(self) -> FloatArray:
        """Return Σ weight × ppᵀ, (folds, classes, classes), for `intercept_hessians`."""
        return (self.curvatures * self.weights[:, None]) @ self.curvatures.swapaxes(1, 2)


def intercept_hessians(couplings: FloatArray) -> FloatArray:
    """Return the Hessians in the intercepts of several classes, from their summed couplings.

    Each line sums to zero, because adding one number to every logit changes nothing. That gives the
    diagonal without cancellation. Couplings that are not finite give a Hessian of zeros.
    """
    is_finite = np.isfinite(couplings).all(axis=(1, 2), keepdims=True)
    hessians = np.where(is_finite, -couplings, 0.0)
    diagonals = np.einsum("fkk->fk", hessians)
    diagonals[:] = 0.0
    diagonals[:] = -hessians.sum(axis=2)
    return hessians


class BatchRows:
    """The rows of a batch of folds, in blocks that stay in cache and that threads can share.

    Coefficients and gradients are (folds, predictors, columns + 1), on the design of `products`.
    Gradients are those of the loss, without the penalty.
    """

    def __init__(
        self,
        products: Products,
        loss: Loss,
        weights: FloatArray,
        test_sets: Segments,
        n_predictors: int,
    ) -> None:
        """`weights` is (folds, rows), and `test_sets` has the rows whose predictors are wanted."""
        self._products = products
        self._n_predictors = n_predictors
        self.test_sets = test_sets
        is_stepped = np.asarray(weights.any(axis=0))
        if is_stepped.mean() > 1 - _MIN_IDLE_SHARE:
            is_stepped[:] = True
        n_vectors = len(weights) * n_predictors
        work = n_vectors * (products.work + WORK_PER_ENTRY * products.rows.n_rows / 2)
        n_worthwhile_threads = max(1, int(work / _MIN_THREAD_WORK))
        self._n_threads = min(products.rows.workers.n_threads, n_worthwhile_threads)
        self._blocks = [
            RowBlock(products.block(rows), loss(rows), weights.take(rows, axis=1))
            for rows in self._cut(np.flatnonzero(is_stepped), n_vectors)
        ]
        is_idle = np.zeros_like(is_stepped)
        is_idle[test_sets.rows] = True
        self._idle_rows = self._cut(np.flatnonzero(is_idle & ~is_stepped), n_vectors)

    def fresh(self) -> BatchRows:
        """Return the same rows with no state, for another penalty. They share the copies of X."""
        rows = copy.copy(self)
        rows._blocks = [
            RowBlock(block.design, block.derivatives, block.weights) for block in self._blocks
        ]
        return rows

    def mean_curvatures(self) -> Array:
        """Return `RowBlock.own_curvatures` of all rows, averaged over the folds, in float32."""
        curvatures = np.zeros((self._n_predictors, self._products.rows.n_rows), dtype=np.float32)
        for block in self._blocks:
            has_weight = block.weights.any(axis=0)
            curvatures[:, block.design.rows] = block.own_curvatures().mean(axis=0) * has_weight
        return curvatures

    def add_up(self, function: Callable[[RowBlock], Sums]) -> Sums:
        """Call the function on each block, on the threads, and return the sums of its results."""
        n_threads = min(self._n_threads, len(self._blocks))
        if n_threads == 1:
            return add_up(map(function, self._blocks))
        shares = [self._blocks[first::n_threads] for first in range(n_threads)]
        workers = self._products.rows.workers
        return add_up(workers.map(lambda share: add_up(map(function, share)), shares))

    def evaluate_roughly(self, coefs: FloatArray) -> FloatArray:
        """Put the rows at these coefficients, and return the gradient, by float32 products."""
        vectors = _as_vectors(coefs)
        is_zero = not vectors.any()

        def evaluate(block: RowBlock) -> Sums:
            if is_zero:
                moves = np.zeros((len(vectors), len(block.design.rows)), dtype=np.float32)
            else:
                moves = block.design.times(vectors)
            block.predictors = moves.astype(np.float64).reshape(*coefs.shape[:2], -1)
            block.slopes, block.curvatures = block.derivatives(block.predictors)
            zeros = np.zeros_like(block.slopes)
            weighted, _ = line_search.slope_changes(block.slopes, zeros, block.weights, moves)
            return (block.design.transposed_times(weighted),)

        (gradient,) = self.add_up(evaluate)
        return gradient.astype(np.float64).reshape(coefs.shape)

    def evaluate_exactly(self, coefs: FloatArray) -> FloatArray:
        """Put the rows at these coefficients, and return the gradient, by float64 products."""

        def evaluate(block: RowBlock) -> Sums:
            Z = self._products.exact_rows(block.design.rows)
            block.predictors = Z.times(coefs)
            block.slopes, block.curvatures = block.derivatives(block.predictors)
            return (Z.transposed_times(block.slopes * block.weights[:, None]),)

        return self.add_up(evaluate)[0]

    def aim(self, direction: Array) -> tuple[FloatArray, FloatArray]:
        """Start a line search. Return the loss's curvature along it, and about the largest move."""
        vectors = _as_vectors(direction)
        largest_moves = []

        def aim_block(block: RowBlock) -> Sums:
            block.moves = block.design.times(vectors)
            by_fold = block.moves.reshape(len(direction), -1)
            largest_moves.append(np.maximum(by_fold.max(axis=1), -by_fold.min(axis=1)))
            return _curvature_along(block)

        (curvature,) = self.add_up(aim_block)
        return curvature, np.max(largest_moves, axis=0)

    def advance(self, lengths: FloatArray) -> FloatArray:
        """Move on along the line, and return how far the loss's slope has risen since `aim`."""

        def advance_block(block: RowBlock) -> Sums:
            block.predictors = line_search.moved(block.predictors, block.moves, lengths)
            block.trial_slopes, block.curvatures = block.derivatives(block.predictors)
            block.slope_changes, rise = line_search.slope_changes(
                block.trial_slopes, block.slopes, block.weights, block.moves
            )
            return (rise,)

        return self.add_up(advance_block)[0]

    def curvature_along_line(self) -> FloatArray:
        """Return the loss's second derivative along the line at the current point, (folds,)."""
        return self.add_up(_curvature_along)[0]

    def settle(self) -> Array:
        """End the line search, and return the change in the gradient since `aim`, in float32."""

        def settle_block(block: RowBlock) -> Sums:
            block.slopes = block.trial_slopes
            change = block.design.transposed_times(block.slope_changes)
            del block.trial_slopes, block.slope_changes, block.moves
            return (change,)

        (change,) = self.add_up(settle_block)
        return change.reshape(len(self.test_sets), self._n_predictors, -1)

    def held_out(self, coefs: FloatArray) -> FloatArray:
        """Return the predictors of `test_sets`, (entries, predictors), at the current `coefs`."""
        rows = self.test_sets.rows
        folds = self.test_sets.list_numbers
        values = np.empty((len(rows), self._n_predictors))
        position = np.empty(self._products.rows.n_rows, dtype=np.int64)
        for block_rows, predictors in self._all_predictors(coefs):
            position[:] = -1
            position[block_rows] = indices(len(block_rows))
            entries = np.flatnonzero(position[rows] >= 0)
            values[entries] = predictors[folds[entries], :, position[rows[entries]]]
        return values

    def keep(self, is_kept: BoolArray) -> None:
        """Drop the other folds."""
        self.test_sets = self.test_sets.select(np.flatnonzero(is_kept))
        for block in self._blocks:
            block.weights = block.weights[is_kept]
            block.predictors = block.predictors[is_kept]
            block.slopes = block.slopes[is_kept]
            block.curvatures = block.curvatures[is_kept]

    def _all_predictors(self, coefs: FloatArray) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield each block's rows and predictors, and then those of the rows that take no steps."""
        for block in self._blocks:
            yield block.design.rows, block.predictors
        products = self._products
        yield from products.rows.workers.map(
            lambda rows: (rows, products.exact_rows(rows).times(coefs)), self._idle_rows
        )

    def _cut(self, rows: IntArray, n_vectors: int) -> list[IntArray]:
        """Cut the rows into blocks of one size, with as many for each thread."""
        if not len(rows):
            return []
        n_columns = self._products.rows.n_columns
        size = _BLOCK_PREDICTORS // n_vectors
        if self._products.is_sparse:
            size = max(size, 4 * n_columns)
        else:
            size = max(min(size, _BLOCK_ENTRIES // n_columns), _MIN_BLOCK_ROWS)
        n_blocks = self._n_threads * math.ceil(len(rows) / (size * self._n_threads))
        return np.array_split(rows, min(n_blocks, len(rows)))


def _curvature_along(block: RowBlock) -> Sums:
    return (line_search.curvature_along(block.curvatures, block.weights, block.moves),)


def _as_vectors(values: Array) -> Array:
    """Return (folds, predictors, anything) as a C-ordered float32 matrix, with a line for each."""
    return np.ascontiguousarray(values, dtype=np.float32).reshape(-1, values.shape[-1])
