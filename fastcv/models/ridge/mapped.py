"""Solves folds behind fitted pipeline steps, each from the Gram matrix of its own mapped rows.

A fold's *map* is the linear transform, with a shift, that its steps amount to. P is the Gram matrix
plus the penalty. Its whitener is a W with WWᵀ = P⁻¹, so the fold's slopes are WWᵀXᵀy.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcv.arrays import EPS, FloatArray, Segments, indices, row_norms
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.linear import Coefficients, responses, whiteners
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import solve_from_maps
from fastcv.models.links import IDENTITY
from fastcv.models.ridge.basis import CUTOFF_ABOVE, CUTOFF_BELOW
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.spec import Ridge
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.scatter import Scatter

# The estimate of a prediction's rounding error may be this fraction of std(y): a tenth of the
# tolerance. It adds up the sizes of terms whose errors mostly cancel.
_MAX_ERROR = 1e-10
# A fold with under this part of the total weight has lost 4 digits in the subtraction.
_MIN_WEIGHT_SHARE = 1e-4
# An eigenvalue is off by at most about this many roundings of the sums behind the Gram matrix.
_EIGENVALUE_ROUNDINGS = 8


class _WhitenedEquations(NamedTuple):
    """Each fold's normal equations at one alpha."""

    W: FloatArray
    """(folds, columns, columns). It is NaN where P can't be inverted safely."""
    Xty: FloatArray
    """(folds, targets, columns): WᵀXᵀy."""
    uncancelled_norms: FloatArray
    """(folds, columns): entry i, j of P is off by about ε times the product of norms i and j."""


def solve(task: Task[Ridge], problem: RidgeProblem) -> Iterator[Batch]:
    """Return the batches of all folds, with y's centre added back. The alphas must increase."""
    return solve_from_maps(task, _MappedSolver(task, problem).solve)


class _MappedSolver:
    """Solves a batch of folds at a time, for each of the task's alphas."""

    def __init__(self, task: Task[Ridge], problem: RidgeProblem) -> None:
        self._problem = problem
        self._alphas = np.array([model.alpha for model in task.models])
        self._target_std = problem.target_std()
        self._target_norm = np.sqrt(np.square(problem.targets) @ problem.weight)

    def solve(self, fold_maps: Map) -> Batch:
        """Return the held-out predictions of the folds that these maps belong to, for each alpha.

        A fold whose rounding error may be too large, or that keeps next to no weight, is marked
        `RESCUE`: it is tried again alone, and failing that refitted by scikit-learn.
        """
        problem = self._problem
        intercept = problem.model.intercept
        # An intercept absorbs the maps' shifts, which would only add rounding error.
        working_maps = fold_maps.unshifted() if intercept else fold_maps
        sums = working_maps.scatter(problem.folds, problem.weight, problem.targets)
        if not intercept:
            sums = sums.about_zero()
        test_sets = problem.folds.test_sets.select(fold_maps.fold_numbers)
        held_out = Rows(
            working_maps.rows(test_sets) - test_sets.spread(sums.mean), problem.rows.workers
        )
        rows_by_fold = Segments(indices(held_out.n_rows), test_sets.starts)
        no_centre = np.zeros(held_out.n_columns)

        values = []
        slopes_by_alpha = []
        is_accurate = []
        for alpha in self._alphas:
            if alpha > 0:
                equations = _whiten_penalised(sums, alpha)
            else:
                equations = _whiten_least_squares(problem, sums, working_maps)
            W_transposed = equations.W.swapaxes(1, 2)
            if alpha == self._alphas[0]:  # a larger one only lessens the leverage
                whitened_rows = responses(held_out, rows_by_fold, no_centre, W_transposed)
                leverage = (
                    test_sets.reduce(row_norms(whitened_rows) ** 2, np.maximum) + 1 / sums.weight
                )
            slopes = equations.Xty @ W_transposed
            centred_values = responses(held_out, rows_by_fold, no_centre, slopes)
            values.append(centred_values + test_sets.spread(sums.target_mean) + problem.offset)
            error = self._rounding_error(equations, slopes, leverage)
            is_accurate.append((error < _MAX_ERROR * self._target_std).all(axis=1))
            if problem.wants_coefficients:
                slopes_by_alpha.append(slopes)

        keeps_weight = sums.weight > _MIN_WEIGHT_SHARE * problem.weight.sum()
        coefficients = None
        if problem.wants_coefficients:
            coefficients = self._coefficients(np.array(slopes_by_alpha), sums, fold_maps)
        return Batch(
            candidates=indices(len(self._alphas)),
            folds=fold_maps.fold_numbers,
            values=np.array(values),
            link=IDENTITY,
            status=np.where(np.array(is_accurate) & keeps_weight, Status.SOLVED, Status.RESCUE),
            risk=leverage,
            coefficients=coefficients,
        )

    def _rounding_error(
        self, equations: _WhitenedEquations, slopes: FloatArray, leverage: FloatArray
    ) -> FloatArray:
        """Estimate the rounding error of each fold's predictions, (folds, targets).

        With δP and δXᵀy the errors of the sums, the prediction of z moves by zᵀP⁻¹(δP β + δXᵀy).
        `leverage`, (folds,), is the largest zᵀP⁻¹z of a held-out row.
        """
        norms = equations.uncancelled_norms
        magnification = np.sqrt(leverage) * (1 + row_norms(norms * row_norms(equations.W)))
        rounded_terms = row_norms(slopes * norms[:, None]) + self._target_norm
        return np.asarray(EPS * magnification[:, None] * rounded_terms)

    def _coefficients(self, slopes: FloatArray, sums: Scatter, fold_maps: Map) -> Coefficients:
        """Return the models of each fold's mapped rows, from (alphas, folds, targets, columns).

        `sums` are of the rows without the maps' shifts.
        """
        centre = np.zeros(slopes.shape[-1])
        if not self._problem.model.intercept:
            return Coefficients.of(centre, slopes)
        at_mean_row = np.einsum("aftk,fk->aft", slopes, sums.mean + fold_maps.shift)
        intercepts = sums.target_mean + self._problem.offset - at_mean_row
        return Coefficients(centre, np.concatenate([slopes, intercepts[..., None]], axis=-1))


def _whiten_penalised(sums: Scatter, alpha: float) -> _WhitenedEquations:
    """Return each fold's equations for an alpha above 0, by Cholesky's factorisation."""
    n_columns = sums.matrix.shape[1]
    W = whiteners(sums.matrix + alpha * np.eye(n_columns))
    return _WhitenedEquations(W, sums.Xty @ W, sums.uncancelled_norms)


def _whiten_least_squares(
    problem: RidgeProblem, sums: Scatter, fold_maps: Map
) -> _WhitenedEquations:
    """Return each fold's equations for an alpha of 0, solved by the pseudo-inverse.

    scikit-learn drops the directions whose singular value is under a cutoff. W is NaN for a fold
    where rounding could change which those are, and that fold is then refitted.
    """
    grams = np.nan_to_num(sums.matrix, posinf=0.0, neginf=0.0)
    # A fold with fewer columns is padded with zeros, which must not count as a loss of rank.
    diagonal = np.einsum("fkk->fk", grams)
    diagonal += np.where(fold_maps.kept, 0.0, diagonal.max(axis=1, keepdims=True))
    eigenvalues, eigenvectors = np.linalg.eigh(grams)
    noise = _EIGENVALUE_ROUNDINGS * EPS * row_norms(sums.uncancelled_norms)[:, None] ** 2
    largest = eigenvalues[:, -1:]
    is_kept = eigenvalues - noise > (CUTOFF_ABOVE * problem.cutoff) ** 2 * largest
    is_dropped = eigenvalues + noise < (CUTOFF_BELOW * problem.cutoff) ** 2 * largest
    is_dropped &= problem.model.minimum_norm
    # Rounding turns a dropped direction towards the least of those that are kept. So it adds
    # nothing to the slopes, but counts in their error as if it had that eigenvalue.
    min_kept = np.where(is_kept, eigenvalues, largest).min(axis=1, keepdims=True)
    stand_ins = np.where(is_dropped, min_kept, np.nan)
    W = eigenvectors / np.sqrt(np.where(is_kept, eigenvalues, stand_ins))[:, None]
    return _WhitenedEquations(
        W=W,
        Xty=(sums.Xty @ W) * is_kept[:, None],
        uncancelled_norms=sums.uncancelled_norms + np.sqrt(largest),
    )
