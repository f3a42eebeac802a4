"""Folds of data with more rows than columns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, chunks, indices, row_norms
from fastcv.engines.contract import NUMBERS, Batch, Status
from fastcv.engines.linear import responses
from fastcv.engines.ridge.basis import Basis, block_grams, diagonalise, make_basis
from fastcv.engines.ridge.leave_one_out import leave_one_out
from fastcv.engines.ridge.problem import Problem
from fastcv.kernels import ridge

# The relative rounding error that a fold may have: a tenth of the tolerance.
_MOST_ERROR = 1e-10
# Entries that a batch of folds may have in its matrices, its lists of rows and its results.
_BATCH_ENTRIES = 2**23


def solve(problem: Problem, alphas: FloatArray) -> Iterator[Batch]:
    basis, folds, candidates = make_basis(problem, alphas), problem.folds, indices(len(alphas))
    everyone = indices(len(folds))
    if folds.complementary and folds.tests.single_rows:
        values, solved, leverage = leave_one_out(problem, basis)
        unsolved = np.flatnonzero(~solved.all(axis=0))
        for batch, exact, vouched, _ in _from_grams(problem, basis, unsolved):
            values[:, batch], solved[:, batch] = exact, vouched
        by_row = leverage if folds.is_leave_one_out else _leverage(problem, basis)
        yield Batch(candidates, everyone, values, NUMBERS, _status(solved), leverage, by_row)
        return
    by_row = _leverage(problem, basis)
    for batch, values, solved, strain in _from_grams(problem, basis, everyone):
        yield Batch(candidates, batch, values, NUMBERS, _status(solved), strain, by_row)


def _status(solved: BoolArray) -> np.ndarray:
    return (~solved).astype(np.int8) * np.int8(Status.RESCUE)


def _leverage(problem: Problem, basis: Basis) -> FloatArray | None:
    if not problem.wants_leverage:
        return None
    arguments = [problem.weight], problem.centre, basis.transposed, basis.gains[:1]
    return problem.rows.each_row(_block_leverage, *arguments, cost=basis.W.size)[0]


def _block_leverage(
    X: FloatArray, weight: FloatArray, centre: FloatArray, basis: FloatArray, gains: FloatArray
) -> tuple[FloatArray]:
    no_targets = np.empty((0, len(X)))
    reach = ridge.held_out(
        X, weight, no_targets, centre, basis, gains, gains[:0], 0.0, np.empty(0)
    )[1]
    return (np.where(weight > 0, weight * reach[0], 0.0),)


def _from_grams(
    problem: Problem, basis: Basis, chosen: IntArray
) -> Iterator[tuple[IntArray, FloatArray, BoolArray, FloatArray]]:
    """Solve each fold's normal equations. Gives folds, predictions, solved and strain."""
    if len(chosen) == 0:
        return
    rows, folds, W, p = problem.rows, problem.folds, basis.W, problem.rows.n_columns
    n_alphas, n_targets, rank = len(basis.alphas), len(problem.targets), W.shape[1]
    penalty = basis.anchor * (W[:p].T * problem.squared_scales) @ W[:p]
    per_row, cost = [problem.weight, problem.targets], rank * (rank / 2 + n_targets + 20)
    typical = np.sqrt(np.square(problem.targets) @ problem.weight / rows.n_rows) + 1e-300

    def work(batch: IntArray) -> tuple[IntArray, FloatArray, BoolArray, FloatArray]:
        tests = folds.tests.select(batch)
        lists = tests if folds.complementary else folds.train_lists(batch)
        gram, cross = rows.sum_lists(block_grams, lists, per_row, problem.centre, W, cost=cost)
        if folds.complementary:
            gram, cross = total - gram, total_cross - cross
        ratios, penalties = None, penalty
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
        solved &= EPS * worst * np.maximum(fitted, np.sqrt(rows.n_rows)) < _MOST_ERROR
        coefs = coefs @ W.T
        values = responses(rows, tests, problem.centre, coefs).reshape(-1, n_alphas, n_targets)
        solved &= np.isfinite(tests.reduce(values.sum(axis=2))).T
        return batch, np.ascontiguousarray(values.transpose(1, 0, 2)), solved, strain[0]

    if folds.complementary:
        total, total_cross = rows.sum_lists(
            block_grams, None, per_row, problem.centre, W, cost=cost
        )
    outputs = n_alphas * n_targets
    per_fold = 6 * rank**2 + outputs * (rank + folds.tests.largest)
    per_fold += 0 if folds.complementary else folds.n_rows
    yield from rows.workers.spread(work, chunks(chosen, int(_BATCH_ENTRIES // per_fold)))
