"""Folds of data with more rows than columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.fold_stats.linear import Coefficients, on_all_rows, responses
from fastcv.models.contract import Batch, Status
from fastcv.models.links import NUMBERS
from fastcv.models.ridge import kernels
from fastcv.models.ridge.basis import Basis, diagonalise, make_basis
from fastcv.models.ridge.leave_one_out import coefficients_without_one, leave_one_out
from fastcv.models.ridge.problem import Problem

# The relative rounding error that a fold may have: a tenth of the tolerance.
_MOST_ERROR = 1e-10


def solve(problem: Problem, alphas: FloatArray) -> Iterator[Batch]:
    basis = make_basis(problem, alphas)
    folds = problem.folds
    everyone = indices(len(folds))
    one_out = folds.complementary and folds.tests.single_rows
    in_closed_form = len(alphas) == 1 and basis.blur <= _MOST_ERROR
    if not one_out or (problem.wants_coefficients and not in_closed_form):
        by_row = _leverage(problem, basis)
        fitted = _fitted(problem, basis)
        for batch in _from_grams(problem, basis, everyone):
            yield replace(batch, leverage=by_row, fitted=fitted)
        return
    values, solved, leverage = leave_one_out(problem, basis)
    status = _status(solved)
    wanted = None
    if problem.wants_leverage and folds.is_leave_one_out and solved.all() and not problem.scales:
        # A row's fitted value is its held-out one, moved towards its target by its leverage.
        fitted = values[0] + problem.offset + leverage[:, None] * (problem.targets.T - values[0])
    else:
        fitted = _fitted(problem, basis)
    if problem.wants_coefficients:
        wanted = Coefficients(problem.centre, coefficients_without_one(problem, basis)[None])
    for exact in _from_grams(problem, basis, np.flatnonzero(~solved.all(axis=0))):
        values[:, exact.folds] = exact.values
        status[:, exact.folds] = exact.status
        if wanted and exact.coefficients:
            wanted.values[:, exact.folds] = exact.coefficients.values
    by_row = leverage if folds.is_leave_one_out else _leverage(problem, basis)
    yield Batch(
        indices(len(alphas)), everyone, values, NUMBERS, status, leverage, by_row, wanted, fitted
    )


def _status(solved: BoolArray) -> np.ndarray:
    return (~solved).astype(np.int8) * np.int8(Status.RESCUE)


def _fitted(problem: Problem, basis: Basis) -> FloatArray | None:
    if not problem.wants_leverage:
        return None
    return on_all_rows(problem.rows, problem.centre, basis.coefs).T + problem.offset


def _leverage(problem: Problem, basis: Basis) -> FloatArray | None:
    if not problem.wants_leverage:
        return None
    arguments = [problem.weight], problem.centre, basis.transposed, basis.gains[:1]
    return problem.rows.each_row(_block_leverage, *arguments, cost=basis.W.size)[0]


def _block_leverage(
    X: FloatArray, weight: FloatArray, centre: FloatArray, basis: FloatArray, gains: FloatArray
) -> tuple[FloatArray]:
    no_targets = np.empty((0, len(X)))
    reach = kernels.held_out(
        X, weight, no_targets, centre, basis, gains, gains[:0], 0.0, np.empty(0)
    )[1]
    return (np.where(weight > 0, weight * reach[0], 0.0),)


def _from_grams(problem: Problem, basis: Basis, chosen: IntArray) -> Iterator[Batch]:
    """Solve each fold's normal equations."""
    if len(chosen) == 0:
        return
    rows = problem.rows
    folds = problem.folds
    W = basis.W
    p = problem.rows.n_columns
    n_alphas = len(basis.alphas)
    n_targets = len(problem.targets)
    rank = W.shape[1]
    penalty = basis.anchor * (W[:p].T * problem.squared_scales) @ W[:p]
    grams = problem.grams(W)
    typical = np.sqrt(np.square(problem.targets) @ problem.weight / rows.n_rows) + 1e-300
    # With no intercept, y keeps any offset. The tolerance is still a part of its spread.
    spread = problem.targets.std(axis=1)
    offset = 1.0
    if not problem.model.intercept:
        offset = np.max(np.abs(problem.targets.mean(axis=1)) / spread, initial=1, where=spread > 0)

    def work(batch: IntArray) -> Batch:
        tests = folds.tests.select(batch)
        gram, cross = grams.of_folds(folds, batch)
        ratios = None
        penalties = penalty
        if problem.scales is not None:
            scales = problem.fold_scales(batch)
            ratios = scales / problem.squared_scales
            penalties = basis.anchor * (W[:p].T * scales[:, None]) @ W[:p]
        frames, gains = diagonalise(gram, penalties, basis)
        # Trace of the full data's matrix over the fold's: how far the fold magnifies rounding.
        strain = np.einsum("fck,fck->cf", gains, (1 / basis.gains) @ np.square(frames))
        if ratios is not None:  # a fold's penalty can also be far larger than the full data's
            sizes = np.einsum("fkk->fk", gram + penalties)
            strain = np.maximum(strain, np.einsum("fk,fk->f", sizes, row_norms(frames) ** 2))
        solved = (EPS * strain < _MOST_ERROR) & basis.keeps_rank(1 / strain, ratios)
        along = (cross @ frames)[:, None] * gains[:, :, None]
        coefs = along.reshape(len(batch), -1, rank) @ frames.transpose(0, 2, 1)
        # Rounding is relative to the fit on all rows, and can land on a single held-out one.
        fitted = (row_norms(coefs).reshape(len(batch), n_alphas, -1) / typical).max(axis=2).T
        worst = (gains * ((1 / basis.gains) @ np.square(frames))).max(axis=2).T
        solved &= EPS * worst * np.maximum(fitted, np.sqrt(rows.n_rows)) * offset < _MOST_ERROR
        coefs = coefs @ W.T
        values = responses(rows, tests, problem.centre, coefs).reshape(-1, n_alphas, n_targets)
        values = np.ascontiguousarray(values.transpose(1, 0, 2))
        by_alpha = coefs.reshape(len(batch), n_alphas, n_targets, -1).swapaxes(0, 1)
        wanted = Coefficients(problem.centre, by_alpha) if problem.wants_coefficients else None
        status = _status(solved)
        return Batch(indices(n_alphas), batch, values, NUMBERS, status, strain[0], None, wanted)

    if folds.complementary:
        _ = grams.overall  # its pass needs the threads
    outputs = n_alphas * n_targets
    per_fold = 6 * rank**2 + outputs * (rank + folds.tests.largest)
    per_fold += 0 if folds.complementary else folds.n_rows
    yield from rows.workers.spread(
        work, split_evenly(chosen, int(batch_sizes.MOST_ENTRIES // per_fold))
    )
