"""Solves the folds of a backtest, each from the running sums over its window of training rows.

G is a window's centred Gram matrix, s² holds its scaler's squared scales, and P = G + α diag(s²).
A *whitener* is a W with WWᵀ = P⁻¹, so the slopes are WWᵀXᵀy. A fold whose estimated rounding error
is too large is solved again in the basis of `tall.py`, which suits nearly collinear columns.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, Segments, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import Declined
from fastcv.fold_stats.linear import Coefficients, whiteners
from fastcv.fold_stats.window_sums import SHORT_WINDOW, WindowSums, window_sums
from fastcv.folds.windows import Windows
from fastcv.models.contract import Batch, Status
from fastcv.models.links import IDENTITY
from fastcv.models.ridge import tall
from fastcv.models.ridge.basis import CUTOFF_ABOVE, Basis, make_basis
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.routes import MAX_FACTORED_ALPHAS
from fastcv.models.ridge.whitening import whiten_least_squares
from fastcv.preprocessing.maps.scatter import Scatter

# The estimate of a prediction's rounding error may be this fraction of the standard deviation of
# the window's own y: a tenth of the tolerance.
_MAX_ERROR = 1e-10
# The estimate holds only while rounding changes P by under this part of itself, in any direction.
_MAX_MATRIX_ERROR = 1e-4
# How many matrices of columns by columns a fold holds at once.
_MATRICES_PER_FOLD = 4
# The quickest size by measurement: half of it costs a fifth more, in calls from Python.
_BATCH_ENTRIES = 2 * batch_sizes.SHARED_CACHE_ENTRIES
# Each batch sums its first window anew. With a fold for every so many of that window's rows, this
# takes under a fifth of the batch's time.
_ROWS_PER_FOLD = 50


class _Fits(NamedTuple):
    """The solutions of a batch of folds, for each alpha."""

    slopes: FloatArray
    """(folds, alphas, targets, columns)."""
    W: FloatArray
    """(folds, columns, columns): the whitener at the smallest alpha, or NaN if there is none."""
    norms: FloatArray
    """(folds, columns): entry i, j of P is off by about ε times the product of norms i and j."""


def solve(problem: RidgeProblem, alphas: FloatArray) -> Iterator[Batch]:
    """Yield the batches of all folds. Their values and intercepts lack the problem's offset.

    The folds must train on windows, and the alphas must increase.
    """
    windows = problem.folds.windows
    assert windows is not None
    solver = _WindowSolver(problem, windows, alphas)
    find_basis = cache(partial(_basis_of_all_rows, problem, alphas))
    batches = problem.rows.workers.map_nested(solver.solve, solver.batches())
    for position, batch in enumerate(batches):
        is_unsolved = (batch.status != Status.SOLVED).any(axis=0)
        if is_unsolved.any() and (basis := find_basis()):
            for retry in tall.solve_in_basis(problem, basis, batch.folds[is_unsolved]):
                _mend(batch, retry, problem.folds.test_sets)
        if position == 0 and problem.wants_leverage and (basis := find_basis()):
            yield tall.with_overall_fit(problem, basis, batch)
        else:
            yield batch


def _basis_of_all_rows(problem: RidgeProblem, alphas: FloatArray) -> Basis | None:
    """Return the basis, or None if rounding decides the ridge fit on all rows.

    One wild row can cause that, and the windows without it are still sound.
    """
    try:
        return make_basis(problem, alphas)
    except Declined:
        if alphas[0] == 0:  # least squares has warned that each fold is refitted
            raise
        return None


def _mend(batch: Batch, retry: Batch, test_sets: Segments) -> None:
    """Copy into `batch` the results of `retry`, which has some of its folds."""
    positions = np.searchsorted(batch.folds, retry.folds)
    batch.values[:, test_sets.select(batch.folds).positions(positions)] = retry.values
    batch.status[:, positions] = retry.status
    if batch.coefficients and retry.coefficients:
        batch.coefficients.values[:, positions] = retry.coefficients.values


class _WindowSolver:
    """Solves a batch of folds at a time, for all alphas."""

    def __init__(self, problem: RidgeProblem, windows: Windows, alphas: FloatArray) -> None:
        self._problem = problem
        self._windows = windows
        self._alphas = alphas
        self._squared_scales = problem.fold_scales(indices(len(problem.folds)))

    def batches(self) -> list[IntArray]:
        """Return batches of folds that stay in cache, unless long windows call for larger ones."""
        problem = self._problem
        n_folds = len(problem.folds)
        n_outputs = len(self._alphas) * len(problem.targets)
        n_tested = problem.folds.test_sets.largest
        sizes = self._windows.sizes
        fold_entries = (
            _MATRICES_PER_FOLD * problem.size**2
            + n_outputs * (problem.size + n_tested)
            + n_tested * problem.size
        )
        if sizes.min() <= SHORT_WINDOW:
            fold_entries += min(SHORT_WINDOW, sizes.max()) * (problem.size + len(problem.targets))
        size = max(_BATCH_ENTRIES // fold_entries, sizes.mean() // _ROWS_PER_FOLD)
        size = min(
            size,
            batch_sizes.MAX_ENTRIES // fold_entries,
            math.ceil(n_folds / problem.rows.workers.n_threads),
        )
        return split_evenly(indices(n_folds), int(size))

    def solve(self, batch: IntArray) -> Batch:
        """Return some folds' results, with `RESCUE` for any that magnifies rounding too much."""
        problem = self._problem
        sums = window_sums(
            problem.rows, problem.weight, problem.targets, self._windows.select(batch)
        )
        scatter = Scatter.from_gram(sums.gram, sums.Xty)
        target_variance = sums.target_squares / scatter.weight[:, None] - scatter.target_mean**2
        target_norms = np.sqrt(sums.target_squares)
        if not problem.model.intercept:
            sums, scatter, target_norms = _about_zero(sums, scatter, target_norms)
        fits = self._fit(scatter, self._squared_scales[batch])

        test_sets = problem.folds.test_sets.select(batch)
        n_folds, n_alphas, n_targets, n_columns = fits.slopes.shape
        slopes_by_output = fits.slopes.reshape(n_folds, -1, n_columns).swapaxes(1, 2)
        norms_and_values = problem.rows.list_values(
            _norms_and_values,
            test_sets,
            sums.centre,
            scatter.mean,
            fits.W,
            slopes_by_output,
            cost=n_columns * (n_columns + n_alphas * n_targets),
        )
        norms = norms_and_values[:, 0]
        values = norms_and_values[:, 1:]
        leverage = test_sets.reduce(norms, np.maximum) ** 2 + 1 / scatter.weight
        target_means = sums.target_centre + scatter.target_mean
        values = values.reshape(-1, n_alphas, n_targets).swapaxes(0, 1)
        values = values + test_sets.spread(target_means)

        judged_leverage = leverage
        if problem.wants_coefficients:  # they must hold on training rows, whose leverage is up to 1
            judged_leverage = np.maximum(leverage, self._windows.sizes[batch] / scatter.weight)
        error = _rounding_error(fits, judged_leverage, target_norms)
        is_accurate = (error <= _MAX_ERROR * np.sqrt(target_variance)[:, None]).all(axis=2)
        coefficients = None
        if problem.wants_coefficients:
            mean_rows = (sums.centre - problem.centre) + scatter.mean
            intercepts = target_means - np.einsum("fatk,fk->aft", fits.slopes, mean_rows)
            coefs = np.concatenate([fits.slopes.swapaxes(0, 1), intercepts[..., None]], axis=-1)
            coefficients = Coefficients(problem.centre, coefs)
        return Batch(
            candidates=indices(n_alphas),
            folds=batch,
            values=np.ascontiguousarray(values),
            link=IDENTITY,
            status=np.where(is_accurate.T, Status.SOLVED, Status.RESCUE).astype(np.int8),
            risk=leverage,
            coefficients=coefficients,
        )

    def _fit(self, scatter: Scatter, squared_scales: FloatArray) -> _Fits:
        """Solve each fold's normal equations. `scatter.matrix` may be overwritten."""
        if self._alphas[0] == 0:
            fits = _fit_least_squares(self._problem, scatter, squared_scales)
            return fits._replace(slopes=fits.slopes.repeat(len(self._alphas), axis=1))
        if len(self._alphas) > MAX_FACTORED_ALPHAS:
            return _fit_by_eigenvectors(scatter, squared_scales, self._alphas)
        return _fit_by_cholesky(scatter, squared_scales, self._alphas)


def _norms_and_values(
    X: FloatArray,
    rows: IntArray,
    starts: IntArray,
    centres: FloatArray,
    means: FloatArray,
    W: FloatArray,
    slopes: FloatArray,
) -> FloatArray:
    """Predict the held-out rows of one block, each by its own fold's fit: (rows, 1 + outputs).

    Column 0 is the norm of the whitened row, which gives its leverage. The other columns are its
    predictions, less the fold's mean target. The last four arguments have one entry for each fold.
    """
    lists = Segments(rows, starts)
    # The mean is kept apart from the centre, as their sum would be rounded like the offset.
    centred = X.take(rows, axis=0)
    centred -= lists.spread(centres)
    centred -= lists.spread(means)
    norms = row_norms(_times_own_matrix(centred, lists, W))
    return np.column_stack([norms, _times_own_matrix(centred, lists, slopes)])


def _times_own_matrix(rows: FloatArray, lists: Segments, matrices: FloatArray) -> FloatArray:
    """Multiply each row by its list's matrix: (entries, a) and (lists, a, b) give (entries, b)."""
    if (lists.sizes == lists.largest).all():
        stacked_rows = rows.reshape(len(lists), lists.largest, rows.shape[1])
        return (stacked_rows @ matrices).reshape(len(rows), matrices.shape[2])
    rows_by_list = np.split(rows, lists.starts[1:-1])
    products = [part @ matrix for part, matrix in zip(rows_by_list, matrices, strict=True)]
    return np.concatenate(products)


def _about_zero(
    sums: WindowSums, scatter: Scatter, target_norms: FloatArray
) -> tuple[WindowSums, Scatter, FloatArray]:
    """Return the same three with zero for every centre and mean, as a model without intercept."""
    target_mean = sums.target_centre + scatter.target_mean
    uncentred = replace(scatter, mean=sums.centre + scatter.mean, target_mean=target_mean)
    return (
        sums._replace(centre=0 * sums.centre, target_centre=0 * sums.target_centre),
        uncentred.about_zero(),
        target_norms + np.sqrt(scatter.weight)[:, None] * np.abs(target_mean),
    )


def _fit_by_cholesky(scatter: Scatter, squared_scales: FloatArray, alphas: FloatArray) -> _Fits:
    """Factor P once for each alpha. The diagonal of `scatter.matrix` is overwritten."""
    diagonal = np.einsum("fkk->fk", scatter.matrix)
    unpenalised = diagonal.copy()
    slopes = []
    for alpha in alphas[::-1]:  # so that the last whitener is the smallest alpha's
        diagonal[:] = unpenalised + alpha * squared_scales
        W = whiteners(scatter.matrix)
        slopes.append(scatter.Xty @ W @ W.swapaxes(1, 2))
    return _Fits(np.stack(slopes[::-1], axis=1), W, scatter.uncancelled_norms)


def _fit_by_eigenvectors(scatter: Scatter, squared_scales: FloatArray, alphas: FloatArray) -> _Fits:
    """Diagonalise the Gram matrix of each fold's scaled columns, which serves every alpha."""
    scales = np.sqrt(squared_scales)
    scaled = _divided_by(scales, scatter)
    is_finite = np.isfinite(scaled.matrix.sum(axis=(1, 2)))
    scaled.matrix[~is_finite] = 0.0  # one such matrix would fail the whole stack
    eigenvalues, eigenvectors = np.linalg.eigh(scaled.matrix)
    eigenvalues[~is_finite] = np.nan
    directions = eigenvectors / scales[:, :, None]
    penalised = eigenvalues[:, None] + alphas[:, None]  # (folds, alphas, directions)
    coordinates = (scaled.Xty @ eigenvectors)[:, None] / penalised[:, :, None]
    slopes = coordinates.reshape(len(scales), -1, scales.shape[1]) @ directions.swapaxes(1, 2)
    return _Fits(
        slopes=slopes.reshape(coordinates.shape),
        W=directions / np.sqrt(penalised[:, :1]),
        # An eigendecomposition rounds every entry at the scale of the whole matrix.
        norms=scatter.uncancelled_norms + np.sqrt(np.abs(eigenvalues[:, -1:])) * scales,
    )


def _fit_least_squares(
    problem: RidgeProblem, scatter: Scatter, squared_scales: FloatArray
) -> _Fits:
    """Solve by Cholesky where scikit-learn surely keeps every direction, and else by G⁺.

    scikit-learn looks at the scaled columns. Their largest eigenvalue is at most the trace of G,
    and their least is at least 1 / trace(G⁻¹).
    """
    W = whiteners(scatter.matrix)
    slopes = scatter.Xty @ W @ W.swapaxes(1, 2)
    norms = scatter.uncancelled_norms.copy()
    inverse_diagonal = row_norms(W) ** 2
    max_eigenvalue = (np.einsum("fkk->fk", scatter.matrix) / squared_scales).sum(axis=1)
    min_eigenvalue = 1 / (inverse_diagonal * squared_scales).sum(axis=1)
    has_full_rank = min_eigenvalue > (CUTOFF_ABOVE * problem.cutoff) ** 2 * max_eigenvalue
    has_full_rank &= EPS * (norms**2 * inverse_diagonal).sum(axis=1) < _MAX_MATRIX_ERROR
    others = np.flatnonzero(~has_full_rank)
    if len(others):
        scales = np.sqrt(squared_scales[others])
        scaled = _divided_by(scales, scatter.select(others))
        equations = whiten_least_squares(problem, scaled, np.ones(scales.shape, dtype=bool))
        W[others] = equations.W / scales[:, :, None]
        slopes[others] = equations.Xty @ W[others].swapaxes(1, 2)
        norms[others] = equations.uncancelled_norms * scales
    return _Fits(slopes[:, None], W, norms)


def _divided_by(scales: FloatArray, scatter: Scatter) -> Scatter:
    """Return the sums of each fold's columns divided by its `scales`, (folds, columns)."""
    return replace(
        scatter,
        mean=scatter.mean / scales,
        matrix=scatter.matrix / scales[:, :, None] / scales[:, None],
        Xty=scatter.Xty / scales[:, None],
        uncancelled_norms=scatter.uncancelled_norms / scales,
    )


def _rounding_error(fits: _Fits, leverage: FloatArray, target_norms: FloatArray) -> FloatArray:
    """Estimate the rounding error of each fold's predictions, (folds, alphas, targets).

    With δP and δXᵀy the errors of the sums, the prediction of z moves by zᵀP⁻¹(δP β + δXᵀy).
    `leverage`, (folds,), is the largest zᵀP⁻¹z of a held-out row. The smallest alpha's P⁻¹ bounds
    that of the others.
    """
    whitened_norms = row_norms(fits.norms * row_norms(fits.W))
    magnification = np.sqrt(leverage) * (1 + whitened_norms)
    magnification[~(EPS * whitened_norms**2 < _MAX_MATRIX_ERROR)] = np.nan
    rounded_terms = row_norms(fits.slopes * fits.norms[:, None, None]) + target_norms[:, None]
    return np.asarray(EPS * magnification[:, None, None] * rounded_terms)
