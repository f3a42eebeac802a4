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

from fastcv.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    Segments,
    indices,
    row_norms,
    split_evenly,
)
from fastcv.blocks.rows import Sums, stacked
from fastcv.folds.folds import Folds
from fastcv.kernels.lanes import LANES
from fastcv.models.glm.base import BaseFit
from fastcv.models.glm.bounds import SAFETY, margins
from fastcv.models.glm.logistic.held_out import held_out_sums
from fastcv.models.glm.logistic.kernels import labels, remainders
from fastcv.models.glm.logistic.kernels.remainders import MAX_SERIES, SPARSE_SETS, SUMMED_ROWS
from fastcv.models.glm.problem import GlmProblem, LossTerms
from fastcv.models.glm.remainder import Cubes, Remainders, RoundedTerms, Rounding, SingleRows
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
        n_rows = problem.rows.n_rows
        self._n_predictors = problem.penalty.n_predictors
        self._skips_zeros = skips_zeros
        self._max_weight = float(problem.weight.max())
        self._max_norm = base.max_training_norm
        self.gives_labels = not skips_zeros and bool(problem.weight.all())

        covariances = _absolute_covariances(problem, base.whitener)
        deviations = np.sqrt(np.einsum("kaa->ka", covariances).max(axis=0))
        self._scales = deviations * math.sqrt(self._max_weight)
        self._correlations = covariances / np.outer(deviations, deviations)
        self._Z = np.empty((0 if skips_zeros else n_rows + LANES, problem.width), np.float32)
        self._Z[n_rows:] = 0.0
        self._terms = np.zeros((n_rows, 3 + self._n_predictors), np.float32)

        parts = problem.rows.workers.map(partial(self._convert, base), _blocks(problem))
        self._signs, magnitudes, self._gradient_sizes, self._safe_moves, *sparse = stacked(parts)
        self._max_row_sum = magnitudes.max()
        self._underflow = _UNDERFLOW * self._n_predictors * (magnitudes.sum() + n_rows)
        self._n_terms = problem.width
        if skips_zeros:
            counts, columns, entries, self._third_derivatives = sparse
            self._compressed = (np.concatenate([[0], np.cumsum(counts)]), columns, entries)
            self._n_terms = int(counts.max())

    def _convert(self, base: BaseFit, block: slice) -> Sums:
        """Fill in the kernels' `terms` for a block of rows, and their Z unless zeros are skipped.

        For each row, it returns the sign that it was given, the sum of its magnitudes, its size
        times its residual, and the whitened length of the steps that can't change its label. The
        compressed rows and their third derivatives follow, if zeros are skipped.
        """
        problem = base.problem
        weight = problem.weight[block] / self._max_weight
        logits = problem.zero_weightless(block, base.predictors[block].reshape(len(weight), -1))
        signs = np.sign(weight)
        if self._n_predictors == 1:
            signs *= np.where(logits[:, 0] > 0, -1.0, 1.0)
        Z = self._Z[block]
        if self._skips_zeros:
            Z = np.empty((len(weight), problem.width), np.float32)
        factors = self._correlations[0].sum(axis=1)
        X = problem.rows.take(block)
        magnitudes, roots = remainders.scale_rows(
            X, signs, problem.centre, self._scales, factors, Z
        )

        # A row's size bounds its whitened length, if each of its entries may change its sign.
        terms = self._terms[block]
        if self._n_predictors == 1:
            sizes = np.minimum(magnitudes, roots)
            roundings = _two_class_terms(logits, base.curvatures[block] / self._max_weight, terms)
            gradient_sizes = sizes * np.abs(base.residuals[block]) / self._max_weight
        else:
            sizes = _sizes_in_any_class(Z, self._correlations)
            roundings = _many_class_terms(logits, weight, terms)
            gradient_sizes = np.empty(0)
        terms[:, 1] = roundings * weight * sizes
        per_row = (signs, magnitudes, gradient_sizes, margins(logits) / base.norms[block])
        if not self._skips_zeros:
            return per_row

        cells = np.flatnonzero(Z != 0)
        rows, columns = np.divmod(cells, problem.width)
        third_derivatives = (terms[:, 0] * np.tanh(np.abs(logits[:, 0]) / 2)).astype(np.float32)
        counts = np.bincount(rows, minlength=len(Z))
        return *per_row, counts, columns, Z.ravel()[cells], third_derivatives

    def remainders(
        self,
        base: BaseFit,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        coef_steps: FloatArray,
    ) -> Remainders:
        problem = base.problem
        steps = problem.by_predictor(coef_steps)
        n_folds, n_predictors, width = steps.shape
        in_lane, table = self._in_lanes(steps)
        holder_table, table_lines = holders
        folds = chosen[in_lane].astype(np.int32).reshape(-1, LANES)
        lines = table_lines[in_lane].reshape(-1, LANES)
        layers = np.column_stack([lines.min(axis=1), lines.max(axis=1) + 1]).astype(np.int32)
        arguments = (self._terms, holder_table, folds, layers, table)
        if self._skips_zeros:
            kernel = partial(remainders.sparse_pass, *self._compressed, *arguments)
        else:
            kernel = partial(remainders.dense_pass, self._Z, *arguments)
        work = len(in_lane) * problem.gradient_cost
        sums, spread, size = _over_all_rows(problem, kernel, work)
        sums = sums.reshape(len(table), width, -1, n_predictors, LANES).transpose(0, 2, 4, 3, 1)
        gradients = sums.reshape(-1, n_predictors, width)[:n_folds]
        gradients = gradients * (self._max_weight / self._scales)

        max_move_errors, move_errors = self._move_errors(base, steps)
        log_changes = spread.ravel()[:n_folds].astype(np.float64) * (1 + 4 * _ROUNDING)
        log_changes += 2 * max_move_errors
        capped = np.minimum(log_changes, MAX_SERIES)
        of_sums = self._to_whitened(base) * (_ROUNDING * size.ravel()[:n_folds] + self._underflow)
        return Remainders(
            gradients=problem.by_vector(gradients.reshape(n_folds, -1)),
            errors=np.expm1(capped) * move_errors + np.exp(4 * capped) * of_sums,
            log_changes=np.where(log_changes < MAX_SERIES, log_changes, np.inf),
        )

    def cubes(self, base: BaseFit, directions: FloatArray, lengths: FloatArray) -> Cubes:
        units = np.square(lengths)  # a row's own move, which keeps the cubes in range
        steps = (directions / units[:, None])[:, None]
        in_lane, table = self._in_lanes(steps)
        kernel = partial(remainders.sparse_cubes, *self._compressed, self._third_derivatives, table)
        work = len(in_lane) * len(self._compressed[1]) / base.problem.rows.n_rows
        sums, squares = _over_all_rows(base.problem, kernel, work)

        max_move_errors, move_errors = self._move_errors(base, steps)
        max_moves = np.sqrt(squares.ravel()[: len(steps)].astype(np.float64) + _UNDERFLOW)
        max_moves = max_moves * (1 + _ROUNDING) + max_move_errors
        # The root of Σ curvature × move², whether the moves are rounded or not.
        roots = lengths / units + move_errors
        errors = max_moves * roots * (3 * move_errors + (SUMMED_ROWS + 8) * _ROUNDING * roots)
        errors += self._max_weight * self._underflow * (1 + max_moves) ** 3
        return Cubes(
            sums=sums.ravel()[: len(steps)] * self._max_weight * units**3,
            errors=errors * units**3,
            max_moves=max_moves * units,
        )

    def _move_errors(self, base: BaseFit, steps: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Bound the rounding of the moves under (folds, predictors, width) of steps.

        A move is a sum of products, and is off by some roundings of their magnitudes. The results,
        (folds,), are the largest error of any move, and the root of Σ curvature × error².
        """
        rounding = (self._n_terms + 4) * _ROUNDING
        curvature_roots = np.sqrt(_class_diagonals(base.problem, base.hessian))
        by_class = np.einsum("fka,ka->fk", np.abs(steps), curvature_roots)
        # The covariance of the classes' indicators is at most twice its diagonal.
        weighted = np.minimum(by_class.sum(axis=1), math.sqrt(2) * row_norms(by_class))
        return rounding * self._max_magnitudes(steps), rounding * weighted

    def _max_magnitudes(self, steps: FloatArray) -> FloatArray:
        """Bound Σ |z_k × step_k| over all rows and predictors, (folds,)."""
        return self._max_row_sum * (np.abs(steps) / self._scales).max(axis=(1, 2))

    def _stretch(self, base: BaseFit) -> float:
        """Return how many times longer any whitened row can be, if the base was carried over."""
        return base.max_training_norm / self._max_norm

    def _to_whitened(self, base: BaseFit) -> float:
        """Return the whitened length that a row size of 1 stands for, at the largest weight."""
        return math.sqrt(self._max_weight) * self._stretch(base)

    def _in_lanes(self, steps: FloatArray) -> tuple[IntArray, Array]:
        """Return the fold in each lane, and the steps as the kernels take them.

        `steps` is (folds, predictors, width). Spare lanes repeat the last fold.
        """
        n_folds, n_predictors, width = steps.shape
        n_sets = math.ceil(n_folds / LANES)
        if self._skips_zeros:
            n_groups = math.ceil(n_sets / SPARSE_SETS)
            group_sets = SPARSE_SETS
        else:
            n_groups = math.ceil(n_sets / max(1, _MAX_TILE_VECTORS // n_predictors))
            group_sets = math.ceil(n_sets / n_groups)
        in_lane = np.minimum(indices(n_groups * group_sets * LANES), n_folds - 1)
        by_lane = (steps / self._scales).astype(np.float32)[in_lane]
        by_lane = by_lane.reshape(n_groups, group_sets, LANES, n_predictors, width)
        table = np.ascontiguousarray(by_lane.transpose(0, 4, 1, 3, 2))
        return in_lane, table.reshape(n_groups, width, -1)

    def sure_labels(
        self,
        base: BaseFit,
        test_sets: Segments,
        chosen: IntArray,
        coefs: FloatArray,
        distance: FloatArray,
        out: FloatArray,
    ) -> BoolArray:
        problem = base.problem
        workers = problem.rows.workers
        coef_steps = coefs - base.coef
        steps = problem.by_predictor(coef_steps)
        # Only the rows themselves were rounded, as the kernel works in double precision.
        max_move_errors = 2 * _ROUNDING * self._max_magnitudes(steps)
        reach = (row_norms(coef_steps @ base.cholesky) + distance / SAFETY) * self._stretch(base)
        limits = np.column_stack([reach, distance / SAFETY, max_move_errors])
        scaled_steps = np.ascontiguousarray(steps / self._scales)
        base_logits = base.predictors.reshape(problem.rows.n_rows, -1)
        per_row = (self._Z, self._signs, base_logits, self._safe_moves, base.norms)
        lines = out.reshape(len(out), -1)

        def of_batch(batch: IntArray) -> BoolArray:
            per_fold = (chosen[batch], scaled_steps[batch], limits[batch])
            return labels.sure_labels(*per_row, test_sets.rows, test_sets.starts, *per_fold, lines)

        batches = split_evenly(indices(len(chosen)), math.ceil(len(chosen) / workers.n_threads))
        return np.concatenate(list(workers.map(of_batch, batches)))

    def held_out_terms(self, base: BaseFit, folds: Folds, chosen: IntArray) -> RoundedTerms | None:
        problem = base.problem
        width = problem.width
        if self._skips_zeros or self._n_predictors > 1:
            return None
        of_all_rows, _ = _hessian_rounding(base, base.hessian[None])
        if not of_all_rows[0] * folds.test_sets.largest / folds.n_rows < _MAX_HESSIAN_ERROR:
            return None
        residuals = self._signs * base.residuals / self._max_weight

        def of_lists(lists: Segments) -> Sums:
            sizes = np.bincount(lists.list_numbers, self._gradient_sizes[lists.rows], len(lists))
            listed = (lists.rows, lists.starts)
            return *remainders.listed_terms(self._Z, self._terms, residuals, *listed), sizes

        gradients, lower, sizes = held_out_sums(
            of_lists,
            folds,
            chosen,
            workers=problem.rows.workers,
            n_ranges=_count_ranges(problem, cost=width**2),
            entries_per_list=width**2,
        )
        gradients = gradients[:, :width] * (self._max_weight / self._scales)
        lower = lower[:, :, :width]
        hessians = np.where(np.tri(width, dtype=bool), lower, lower.transpose(0, 2, 1))
        hessians *= self._max_weight / np.outer(self._scales, self._scales)
        # Only the rows themselves were rounded, as the gradients are summed in double precision.
        gradient_errors = self._to_whitened(base) * (1.01 * _ROUNDING * sizes + self._underflow)
        return RoundedTerms(
            terms=LossTerms(np.full(len(chosen), np.nan), gradients, hessians),
            rounding=Rounding(gradient_errors, *_hessian_rounding(base, hessians)),
        )


def _two_class_terms(logits: FloatArray, curvatures: FloatArray, terms: Array) -> FloatArray:
    """Fill in `terms` but for the sizes, and return each row's error in roundings of weight × φ.

    With p the smaller probability, the magnitudes in a remainder add up to p (1 + 2p) φ. They go
    through fewer than 24 roundings before they are summed.
    """
    smaller = 1 / (1 + np.exp(np.abs(logits[:, 0])))
    terms[:, 0] = curvatures
    terms[:, 3] = smaller
    return (SUMMED_ROWS + 24) * smaller * (1 + 2 * smaller)


def _many_class_terms(logits: FloatArray, weight: FloatArray, terms: Array) -> FloatArray:
    """Fill in `terms` but for the sizes, and return each row's error in roundings of weight × S.

    The magnitudes of a row's K remainders add up to 2S, and go through 8 roundings before they are
    summed. Within their brackets, φ and S lose K + 21 roundings of S, and the products 3K + 16
    roundings of 2PS, where P is the probability of all classes but the likeliest.
    """
    n_classes = logits.shape[1]
    proba = probabilities(logits)
    terms[:, 0] = weight
    terms[:, 2] = proba.argmax(axis=1)
    terms[:, 3:] = proba
    others = 1 - proba.max(axis=1)
    return 2 * (SUMMED_ROWS + 10) + n_classes + 24 + 2 * others * (3 * n_classes + 20)


def _sizes_in_any_class(Z: Array, correlations: FloatArray) -> FloatArray:
    """Return the largest √(|z|ᵀ C |z|) over the classes' matrices C, (rows,)."""
    magnitudes = np.abs(Z, dtype=np.float64)
    squares = [np.einsum("ja,ja->j", magnitudes @ matrix, magnitudes) for matrix in correlations]
    return np.sqrt(np.max(squares, axis=0))


def _blocks(problem: GlmProblem) -> list[slice]:
    """Return the ranges of rows that are converted at once."""
    n_rows = problem.rows.n_rows
    size = 1 + _CONVERTED_ENTRIES // problem.width
    return [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]


def _count_ranges(problem: GlmProblem, cost: float) -> int:
    """Return into how many calls to cut the rows, if each has this cost in multiply-adds."""
    n_threads = problem.rows.workers.n_threads
    return n_threads * math.ceil(problem.rows.n_rows * cost / (_MAX_CALL_WORK * n_threads))


def _over_all_rows(problem: GlmProblem, kernel: Callable[[int, int], Sums], cost: float) -> Sums:
    """Run a kernel on ranges of rows, where a row has this cost in multiply-adds.

    The second of its results is joined by the maximum, and the others by the sum.
    """
    workers = problem.rows.workers
    n_rows = problem.rows.n_rows
    n_calls = _count_ranges(problem, cost)

    def of_range(call: int) -> Sums:
        return kernel(n_rows * call // n_calls, n_rows * (call + 1) // n_calls)

    parts = workers.map(of_range, range(n_calls))
    totals = next(parts)
    for part in parts:
        for position, (total, term) in enumerate(zip(totals, part, strict=True)):
            join = np.maximum if position == 1 else np.add
            join(total, term, out=total)
    return totals


def _absolute_covariances(problem: GlmProblem, whitener: FloatArray) -> FloatArray:
    """Return the magnitudes of H⁻¹ in each class's coefficients, (predictors, width, width)."""
    by_class = problem.by_predictor(whitener.T).transpose(1, 2, 0)
    return np.abs(by_class @ by_class.transpose(0, 2, 1))


def _class_diagonals(problem: GlmProblem, hessian: FloatArray) -> FloatArray:
    """Return the diagonal of a Hessian in the coefficients of each class, (classes, width)."""
    n_vectors = problem.penalty.n_vectors
    blocks = np.einsum("vawa->avw", hessian.reshape(n_vectors, problem.width, n_vectors, -1))
    # Each vector's part in each class is the same for every column.
    each_vector = np.repeat(np.eye(n_vectors), problem.width, axis=1)
    contrasts = problem.by_predictor(each_vector)[:, :, 0]
    return np.einsum("vk,avk->ka", contrasts, blocks @ contrasts)


def _hessian_rounding(base: BaseFit, hessians: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return `Rounding.hessians` and `Rounding.per_step`, for sums in single precision.

    By Cauchy–Schwarz, entry (k, l) of a Hessian G is off by some roundings of √(G_kk G_ll).
    """
    rounding = (SUMMED_ROWS + 6) * _ROUNDING
    roots = np.sqrt(np.einsum("fkk->fk", hessians))
    lengths = row_norms(roots @ np.abs(base.whitener))
    return rounding * lengths**2, rounding * lengths[:, None] * roots
