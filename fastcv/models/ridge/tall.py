"""Solves folds of data with more rows than columns, in a basis that all alphas share.

In that basis, u = zW, the penalised Gram matrix of all rows is diagonal. The problem's *offset* is
the centre that was taken from y. A fold that is marked `RESCUE` is refitted by scikit-learn.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import (
    EPS,
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    indices,
    row_norms,
    split_evenly,
)
from fastcv.blocks import batch_sizes
from fastcv.fold_stats.linear import Coefficients, on_all_rows, responses
from fastcv.models.contract import Batch, Status
from fastcv.models.links import IDENTITY
from fastcv.models.ridge import kernels
from fastcv.models.ridge.basis import Basis, diagonalise, make_basis
from fastcv.models.ridge.leave_one_out import coefficients_without_one, leave_one_out
from fastcv.models.ridge.problem import RidgeProblem

# The relative rounding error that a fold may have: a tenth of the tolerance.
_MAX_ERROR = 1e-10
# Keeps a target that is 0 in every row from being divided by.
_TINY = 1e-300
# How many matrices of rank by rank a fold holds at once.
_MATRICES_PER_FOLD = 6


def solve(problem: RidgeProblem, alphas: FloatArray) -> Iterator[Batch]:
    """Yield the batches of all folds. Their values and intercepts lack the problem's offset.

    Folds that leave out one row have a closed form, which gives coefficients only for a single
    alpha and an accurate basis. All others solve their own normal equations.
    """
    basis = make_basis(problem, alphas)
    folds = problem.folds
    in_closed_form = folds.complementary and folds.test_sets.single_rows
    if problem.wants_coefficients:
        # Those come from one explicit inverse, which has the rounding error of the basis.
        in_closed_form &= len(alphas) == 1 and basis.coordinate_error <= _MAX_ERROR
    if in_closed_form:
        yield _solve_leave_one_out(problem, basis)
        return
    leverage = _overall_leverage(problem, basis)
    fitted = _overall_fitted_values(problem, basis)
    for batch in solve_in_basis(problem, basis, indices(len(folds))):
        yield replace(batch, leverage=leverage, fitted=fitted)


def solve_in_basis(problem: RidgeProblem, basis: Basis, chosen: IntArray) -> Iterator[Batch]:
    """Yield the batches of the chosen folds, each from its own normal equations in the basis."""
    if len(chosen):
        yield from _NormalEquationSolver(problem, basis).batches(chosen)


def with_overall_fit(problem: RidgeProblem, basis: Basis, batch: Batch) -> Batch:
    """Return the batch with the leverages and values of the fit on all rows, if they are wanted."""
    leverage = _overall_leverage(problem, basis)
    return replace(batch, leverage=leverage, fitted=_overall_fitted_values(problem, basis))


def _solve_leave_one_out(problem: RidgeProblem, basis: Basis) -> Batch:
    """Return the batch of folds that each leave out one row.

    They are solved in closed form, and where that loses digits, by their own normal equations.
    """
    folds = problem.folds
    values, solved, held_out_leverage = leave_one_out(problem, basis)
    status = _status(solved)
    fitted: FloatArray | None
    if problem.wants_leverage and folds.is_leave_one_out and solved.all() and not problem.scales:
        # A row's fitted value is its held-out one, moved towards its target by its leverage.
        residuals = problem.targets.T - values[0]
        fitted = values[0] + problem.offset + held_out_leverage[:, None] * residuals
    else:
        fitted = _overall_fitted_values(problem, basis)
    coefficients = None
    if problem.wants_coefficients:
        fold_coefs = coefficients_without_one(problem, basis)
        coefficients = Coefficients.of(problem.centre, fold_coefs[None])

    unsolved = np.flatnonzero(~solved.all(axis=0))
    for retry in solve_in_basis(problem, basis, unsolved):
        values[:, retry.folds] = retry.values
        status[:, retry.folds] = retry.status
        if coefficients and retry.coefficients:
            coefficients.values[:, retry.folds] = retry.coefficients.values
    return Batch(
        candidates=indices(len(basis.alphas)),
        folds=indices(len(folds)),
        values=values,
        link=IDENTITY,
        status=status,
        risk=held_out_leverage,
        leverage=held_out_leverage if folds.is_leave_one_out else _overall_leverage(problem, basis),
        coefficients=coefficients,
        fitted=fitted,
    )


def _status(solved: BoolArray) -> Array:
    """Return `SOLVED` where this is true, and `RESCUE` elsewhere, in one byte each."""
    status = np.full(solved.shape, Status.SOLVED, dtype=np.int8)
    status[~solved] = Status.RESCUE
    return status


def _overall_fitted_values(problem: RidgeProblem, basis: Basis) -> FloatArray | None:
    """Return the first alpha's fit on all rows, (rows, targets), if leverages are wanted."""
    if not problem.wants_leverage:
        return None
    return on_all_rows(problem.rows, problem.centre, basis.coefs).T + problem.offset


def _overall_leverage(problem: RidgeProblem, basis: Basis) -> FloatArray | None:
    """Return each row's leverage in the first alpha's fit on all rows, (rows,), if it is wanted."""
    if not problem.wants_leverage:
        return None
    (leverage,) = problem.rows.each_row(
        _block_leverage,
        [problem.weight],
        problem.centre,
        basis.transposed,
        basis.inverse_eigenvalues[:1],
        cost=basis.W.size,
    )
    return leverage


def _block_leverage(
    X: FloatArray,
    weight: FloatArray,
    centre: FloatArray,
    W_transposed: FloatArray,
    inverse_eigenvalues: FloatArray,
) -> tuple[FloatArray]:
    """Return the leverages of a block of rows, from the leave-one-out kernel with no targets."""
    no_targets = np.empty((0, len(X)))
    no_coefs = inverse_eigenvalues[:0]
    no_target_std = np.empty(0)
    min_one_minus_h = 0.0
    _, unit_leverage, _ = kernels.held_out(
        X,
        weight,
        no_targets,
        centre,
        W_transposed,
        inverse_eigenvalues,
        no_coefs,
        min_one_minus_h,
        no_target_std,
    )
    return (np.where(weight > 0, weight * unit_leverage[0], 0.0),)


class _NormalEquationSolver:
    """Solves each fold's own normal equations in the shared basis, for all alphas at once."""

    def __init__(self, problem: RidgeProblem, basis: Basis) -> None:
        self._problem = problem
        self._basis = basis
        self._grams = problem.grams(basis.W)
        self._overall_penalty = basis.penalty_matrix(problem.squared_scales)
        mean_squares = np.square(problem.targets) @ problem.weight / problem.rows.n_rows
        self._target_size = np.sqrt(mean_squares) + _TINY
        # With no intercept, y keeps any offset. The tolerance is still relative to std(y).
        self._offset_in_stds = 1.0
        if not problem.model.intercept:
            target_std = problem.targets.std(axis=1)
            offsets = np.abs(problem.targets.mean(axis=1)) / target_std
            self._offset_in_stds = np.max(offsets, initial=1, where=target_std > 0)

    def batches(self, chosen: IntArray) -> Iterator[Batch]:
        """Return the batches of the chosen folds, solved on the workers' threads."""
        problem = self._problem
        folds = problem.folds
        n_alphas, rank = self._basis.inverse_eigenvalues.shape
        n_outputs = n_alphas * len(problem.targets)
        # What is counted is a fold's matrices, its coefficients and its predictions.
        fold_entries = _MATRICES_PER_FOLD * rank**2 + n_outputs * (rank + folds.test_sets.largest)
        if folds.complementary:
            self._grams.sum_all_rows(folds)  # it needs the threads, so it can't wait for a batch
        elif folds.overlapping_windows(chosen) is None:
            fold_entries += folds.n_rows  # the list of its training rows
        size = int(batch_sizes.MAX_ENTRIES // fold_entries)
        return problem.rows.workers.map_nested(self._solve, split_evenly(chosen, size))

    def _solve(self, batch: IntArray) -> Batch:
        """Return some folds' results, with `RESCUE` for any that magnifies rounding too much."""
        problem = self._problem
        basis = self._basis
        n_alphas, rank = basis.inverse_eigenvalues.shape
        n_targets = len(problem.targets)
        grams, Xty = self._grams.of_folds(problem.folds, batch)
        penalties = self._overall_penalty
        scale_ratios = None
        if problem.scales is not None:
            squared_scales = problem.fold_scales(batch)
            penalties = basis.penalty_matrix(squared_scales)
            scale_ratios = squared_scales / problem.squared_scales

        fold_bases, inverse_eigenvalues = diagonalise(grams, penalties, basis)
        in_fold_bases = (Xty @ fold_bases)[:, None] * inverse_eigenvalues[:, :, None]
        # (folds, alphas × targets, rank)
        in_shared_basis = in_fold_bases.reshape(len(batch), -1, rank) @ fold_bases.swapaxes(1, 2)

        # (folds, alphas, rank): the matrix of all rows divided by the fold's, along each of the
        # fold's directions. Its trace is how far the fold magnifies rounding errors.
        shrinkage = inverse_eigenvalues * ((1 / basis.inverse_eigenvalues) @ np.square(fold_bases))
        magnification = shrinkage.sum(axis=2).T
        if problem.scales is not None:
            # A fold's penalty can also be far larger than that of all rows.
            diagonal = np.einsum("fkk->fk", grams + penalties)
            condition = np.einsum("fk,fk->f", diagonal, row_norms(fold_bases) ** 2)
            magnification = np.maximum(magnification, condition)
        solved = EPS * magnification < _MAX_ERROR
        solved &= basis.keeps_rank(1 / magnification, scale_ratios)
        solved &= self._prediction_error(in_shared_basis, shrinkage) < _MAX_ERROR

        coefs = in_shared_basis @ basis.W.T
        test_sets = problem.folds.test_sets.select(batch)
        values = responses(problem.rows, test_sets, problem.centre, coefs)
        values = values.reshape(-1, n_alphas, n_targets).swapaxes(0, 1)
        coefficients = None
        if problem.wants_coefficients:
            by_alpha = coefs.reshape(len(batch), n_alphas, n_targets, -1).swapaxes(0, 1)
            coefficients = Coefficients.of(problem.centre, by_alpha)
        return Batch(
            candidates=indices(n_alphas),
            folds=batch,
            values=np.ascontiguousarray(values),
            link=IDENTITY,
            status=_status(solved),
            risk=magnification[0],
            coefficients=coefficients,
        )

    def _prediction_error(self, coefs: FloatArray, shrinkage: FloatArray) -> FloatArray:
        """Estimate a prediction's worst rounding error, in units of std(y), (alphas, folds).

        Rounding is relative to the norm of the fitted values on all rows, and all of it can land on
        a single held-out row. `coefs`, (folds, alphas × targets, rank), is in the shared basis,
        where its own norm stands for that one. `shrinkage`, (folds, alphas, rank), is the matrix of
        all rows divided by the fold's, along each of the fold's directions.
        """
        n_folds, n_alphas, _ = shrinkage.shape
        fitted_norms = row_norms(coefs).reshape(n_folds, n_alphas, -1) / self._target_size
        # In these units, y itself has the norm √rows.
        size = np.maximum(fitted_norms.max(axis=2).T, np.sqrt(self._problem.rows.n_rows))
        return np.asarray(EPS * shrinkage.max(axis=2).T * size * self._offset_in_stds)
