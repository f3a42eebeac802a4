"""Holds the rows in single precision, for passes over the remainder of the logistic gradient.

The *base* is the fit on all rows, with Hessian H and whitener W, and *whitened* lengths are in the
metric of H. A fold's gradient is its Taylor series at the base to first order, which needs no pass,
plus a *remainder* of second order. `kernels/remainders.py` sums that. Rounding then loses a small
part of something small, and each result comes with a bound on the loss.
docs/methods/logistic.md derives the bounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices, row_norms, split_evenly
from fastcv.blocks.rows import Sums
from fastcv.kernels.lanes import LANES
from fastcv.models.glm.base import BaseFit
from fastcv.models.glm.logistic.kernels import remainders
from fastcv.models.glm.logistic.kernels.remainders import MAX_SERIES, SPARSE_SETS, SUMMED_ROWS
from fastcv.models.glm.problem import GlmProblem, LossTerms
from fastcv.models.glm.remainder import Remainders, RoundedTerms, SingleRows
from fastcv.models.links import probabilities

# The relative error of one operation in single precision.
_ROUNDING = 2.0**-24
# For each row and class, more than all of its operations can lose to underflow.
_UNDERFLOW = 1e-30
# Entries of X that are converted at once (2 MB).
_CONVERTED_ENTRIES = 2**18
# Multiply-adds of one call of a kernel, which take about 0.03 s, so that Ctrl-C is prompt.
_MAX_CALL_WORK = 1e9
# With more vectors than this in a dense tile, it no longer stays in the first cache.
_MAX_TILE_VECTORS = 8
# Held-out Hessians that could be off by more than this part are left to double precision.
_MAX_HESSIAN_ERROR = 1e-3


class LogisticSingleRows(SingleRows):
    """The rows z, with each column times its own scale, and their terms at the base.

    Weights are divided by the largest, and a column's scale is about how far a whitened step of
    length 1 can then move its coefficient. So no unit of X or of the weights can cause overflow.
    """

    def __init__(self, base: BaseFit, *, skips_zeros: bool) -> None:
        """Convert the rows, in one pass. Only two classes can have `skips_zeros`."""
        problem = base.problem
        self._n_predictors = problem.penalty.n_predictors
        self._skips_zeros = skips_zeros
        self._max_weight = float(problem.weight.max())
        self._scales = _reach(problem, base.whitener) * math.sqrt(self._max_weight)
        signs = np.where(problem.weight > 0, 1.0, 0.0)
        if self._n_predictors == 1:
            signs[base.predictors > 0] *= -1
        self._signs = signs
        self._n_terms = problem.width
        if skips_zeros:
            self._row_sizes = self._compress(problem)
        else:
            self._row_sizes = self._convert(problem)
        self._max_row_size = self._row_sizes.max()
        self._underflow = _UNDERFLOW * self._n_predictors * (self._row_sizes + 1).sum()
        self._terms = self._row_terms(base)

    def _convert(self, problem: GlmProblem) -> FloatArray:
        """Store the scaled rows as they are, and return each one's sum of magnitudes."""
        self._Z = np.zeros((problem.rows.n_rows + LANES, problem.width), np.float32)

        def of_block(block: slice) -> FloatArray:
            return self._scale(problem, block, self._Z[block])

        return np.concatenate(list(problem.rows.workers.map(of_block, _blocks(problem))))

    def _compress(self, problem: GlmProblem) -> FloatArray:
        """Store the scaled rows without their zeros, and return each one's sum of magnitudes."""

        def of_block(block: slice) -> Sums:
            Z = np.zeros((block.stop - block.start, problem.width), np.float32)
            sizes = self._scale(problem, block, Z)
            cells = np.flatnonzero(Z != 0)
            rows, columns = np.divmod(cells, problem.width)
            return sizes, np.bincount(rows, minlength=len(Z)), columns, Z.ravel()[cells]

        parts = problem.rows.workers.map(of_block, _blocks(problem))
        sizes, counts, columns, entries = map(np.concatenate, zip(*parts, strict=True))
        self._compressed = (np.concatenate([[0], np.cumsum(counts)]), columns, entries)
        self._n_terms = int(counts.max())
        return sizes

    def _scale(self, problem: GlmProblem, block: slice, Z: Array) -> FloatArray:
        X = problem.rows.take(block)
        return remainders.scale_rows(X, self._signs[block], problem.centre, self._scales, Z)

    def _row_terms(self, base: BaseFit) -> Array:
        """Return the kernels' `terms`.

        With K classes, of which all but the likeliest have the probability P, a row's remainders
        are sums of products whose magnitudes add up to (2 + 4P) S. Its size is that times the
        roundings that those go through, and times the magnitudes of z.
        """
        problem = base.problem
        n_classes = self._n_predictors
        weight = problem.weight / self._max_weight
        logits = base.predictors.reshape(len(weight), -1)
        logits = problem.zero_weightless(slice(None), logits)
        terms = np.zeros((len(weight), 3 + n_classes), np.float32)
        if n_classes == 1:
            others = 1 / (1 + np.exp(np.abs(logits[:, 0])))
            roundings = (SUMMED_ROWS + 24) * others * (1 + 2 * others)
            terms[:, 0] = base.curvatures / self._max_weight
            terms[:, 3] = others
        else:
            proba = probabilities(logits)
            others = 1 - proba.max(axis=1)
            roundings = 2 * SUMMED_ROWS + n_classes + 44
            roundings += others * (4 * SUMMED_ROWS + 6 * n_classes + 72)
            terms[:, 0] = weight
            terms[:, 2] = proba.argmax(axis=1)
            terms[:, 3:] = proba
        terms[:, 1] = roundings * weight * self._row_sizes
        return terms

    def remainders(
        self,
        base: BaseFit,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        coef_steps: FloatArray,
    ) -> Remainders:
        problem = base.problem
        class_steps = problem.by_predictor(coef_steps)
        scaled_steps = class_steps / self._scales
        sums, spread, size = self._run_pass(problem, holders, chosen, scaled_steps)
        gradients = sums * (self._max_weight / self._scales)

        # A move is a sum of products, and is off by a few roundings of their magnitudes.
        move_rounding = (self._n_terms + 4) * _ROUNDING
        max_move_error = move_rounding * self._max_row_size * np.abs(scaled_steps).max(axis=(1, 2))
        log_change = (1 + 4 * _ROUNDING) * spread + 2 * max_move_error
        is_bounded = log_change < MAX_SERIES
        capped = np.minimum(log_change, MAX_SERIES)

        curvature_roots = np.linalg.norm(problem.by_predictor(base.cholesky.T), axis=0)
        move_errors = move_rounding * (np.abs(class_steps) * curvature_roots).sum(axis=(1, 2))
        of_moves = np.expm1(capped) * move_errors
        of_sums = self._to_whitened(base) * (_ROUNDING * size + self._underflow)
        return Remainders(
            gradients=problem.by_vector(gradients.reshape(len(chosen), -1)),
            errors=of_moves + np.exp(4 * capped) * of_sums,
            log_changes=np.where(is_bounded, log_change, np.inf),
        )

    def _to_whitened(self, base: BaseFit) -> float:
        """Return the most that an error of 1 in any of the kernels' sums is, once whitened."""
        return self._max_weight * float((_reach(base.problem, base.whitener) / self._scales).max())

    def _run_pass(
        self,
        problem: GlmProblem,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        steps: FloatArray,
    ) -> Sums:
        """Return the kernel's gradients, spreads and sizes, with the folds on the first axis.

        `steps` is (folds, predictors, width), as the gradients are.
        """
        n_folds, n_predictors, width = steps.shape
        n_sets = math.ceil(n_folds / LANES)
        kernel: Callable[..., Sums]
        if self._skips_zeros:
            kernel = partial(remainders.sparse_pass, *self._compressed)
            n_groups = math.ceil(n_sets / SPARSE_SETS)
            group_sets = SPARSE_SETS
        else:
            kernel = partial(remainders.dense_pass, self._Z)
            n_groups = math.ceil(n_sets / max(1, _MAX_TILE_VECTORS // n_predictors))
            group_sets = math.ceil(n_sets / n_groups)

        # Spare lanes repeat the last fold.
        in_lane = np.minimum(indices(n_groups * group_sets * LANES), n_folds - 1)
        holder_table, table_lines = holders
        folds = chosen[in_lane].astype(np.int32).reshape(-1, LANES)
        lines = table_lines[in_lane].reshape(-1, LANES)
        layers = np.column_stack([lines.min(axis=1), lines.max(axis=1) + 1]).astype(np.int32)
        by_lane = steps.astype(np.float32)[in_lane]
        by_lane = by_lane.reshape(n_groups, group_sets, LANES, n_predictors, width)
        table = np.ascontiguousarray(by_lane.transpose(0, 4, 1, 3, 2)).reshape(n_groups, width, -1)

        def of_range(rows: tuple[int, int]) -> Sums:
            return kernel(self._terms, holder_table, folds, layers, table, *rows)

        workers = problem.rows.workers
        n_rows = problem.rows.n_rows
        work = n_rows * len(in_lane) * problem.gradient_cost
        n_calls = workers.n_threads * math.ceil(work / (_MAX_CALL_WORK * workers.n_threads))
        cuts = [n_rows * call // n_calls for call in range(n_calls + 1)]
        parts = workers.map(of_range, list(zip(cuts, cuts[1:], strict=False)))
        sums, spread, size = next(parts)
        for more_sums, more_spread, more_size in parts:
            sums += more_sums
            spread = np.maximum(spread, more_spread)
            size += more_size
        sums = sums.reshape(n_groups, width, group_sets, n_predictors, LANES)
        sums = sums.transpose(0, 2, 4, 3, 1).reshape(-1, n_predictors, width)
        return sums[:n_folds], spread.ravel()[:n_folds].astype(np.float64), size.ravel()[:n_folds]

    def held_out_terms(self, base: BaseFit, test_sets: Segments) -> RoundedTerms | None:
        problem = base.problem
        if self._skips_zeros or self._n_predictors > 1:
            return None
        share = test_sets.largest / problem.rows.n_rows
        if not share * _hessian_errors(base, base.hessian[None])[0] < _MAX_HESSIAN_ERROR:
            return None
        residuals = self._signs * base.residuals / self._max_weight
        gradient_sizes = np.abs(residuals) * self._row_sizes

        def of_batch(batch: IntArray) -> Sums:
            lists = test_sets.select(batch)
            sums = remainders.listed_terms(self._Z, self._terms, residuals, lists.rows, lists.starts)
            return *sums, lists.reduce(gradient_sizes[lists.rows])

        workers = problem.rows.workers
        width = problem.width
        in_one_call = int(_MAX_CALL_WORK / (test_sets.largest * width**2))
        per_thread = math.ceil(len(test_sets) / workers.n_threads)
        batches = split_evenly(indices(len(test_sets)), min(in_one_call, per_thread))
        parts = workers.map(of_batch, batches)
        gradients, lower, sizes = map(np.concatenate, zip(*parts, strict=True))
        lower = lower[:, :, :width]
        hessians = np.where(np.tri(width, dtype=bool), lower, lower.transpose(0, 2, 1))
        hessians *= self._max_weight / np.outer(self._scales, self._scales)
        gradients = gradients[:, :width] * (self._max_weight / self._scales)
        return RoundedTerms(
            terms=LossTerms(np.full(len(test_sets), np.nan), gradients, hessians),
            gradient_errors=self._to_whitened(base) * (1.01 * _ROUNDING * sizes + self._underflow),
            hessian_errors=_hessian_errors(base, hessians),
        )


def _blocks(problem: GlmProblem) -> list[slice]:
    """Return the ranges of rows that are converted at once."""
    n_rows = problem.rows.n_rows
    size = 1 + _CONVERTED_ENTRIES // problem.width
    return [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]


def _reach(problem: GlmProblem, whitener: FloatArray) -> FloatArray:
    """Return how far a whitened step of length 1 can move any class's coefficients, (width,)."""
    return np.linalg.norm(problem.by_predictor(whitener.T), axis=0).max(axis=0)


def _hessian_errors(base: BaseFit, hessians: FloatArray) -> FloatArray:
    """Bound the whitened error of Hessians that were summed in single precision, (Hessians,).

    By Cauchy–Schwarz, entry (k, l) of a Hessian G is off by some roundings of √(G_kk G_ll).
    """
    roots = np.sqrt(np.einsum("fkk->fk", hessians))
    return (SUMMED_ROWS + 6) * _ROUNDING * row_norms(roots @ np.abs(base.whitener)) ** 2
