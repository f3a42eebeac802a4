"""Folds of data with about as many columns as rows, or more, solved in the dual."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.memory import require_memory
from fastcv.fold_stats.dual import held_out_residuals
from fastcv.models.contract import Batch, Status
from fastcv.models.links import NUMBERS
from fastcv.models.ridge.problem import Problem

# Up to this condition number the kernel's own eigenvalues lose under 5 digits, and spare an SVD.
_MOST_KERNEL_CONDITION = 1e5
# Beyond this one a ridge fit is mostly rounding error, and is left to scikit-learn.
_MOST_CONDITION = 1e13
# Sharing a decomposition needs weights within this factor, as it divides by their roots.
_MOST_WEIGHT_RATIO = 1e8
# A row that is predicted this many times further out than any target dominates the shared
# decomposition, whose error grows with the square of that factor. Its fold is solved alone.
_FAR = 30
# A prediction this many times beyond every target needs more digits than a fold of its own keeps.
_FARTHEST = 1e5


def solve(problem: Problem, alphas: FloatArray) -> Iterator[Batch]:
    rows = problem.rows
    folds = problem.folds
    weight = problem.weight
    require_memory(32.0 * rows.n_rows * rows.n_columns, "the copies of X for a wide ridge fit")
    X = rows.take(slice(None))
    candidates = indices(len(alphas))
    pending = indices(len(folds))
    shares = folds.complementary and problem.scales is None
    shares = shares and weight.min() * _MOST_WEIGHT_RATIO > weight.max()
    leverage = None
    if shares or problem.wants_leverage:
        Z = (X - problem.centre) * (weight[:, None] > 0) / np.sqrt(problem.squared_scales)
        vectors, squares, _ = spectrum(Z, weight, problem.model.intercept, alphas[0], Z[:0])
        gains = _gains(problem, squares, alphas)
        leverage = np.square(vectors) @ np.nan_to_num(squares * gains[0])
        leverage += problem.model.intercept * weight / weight.sum()
        # Fewer rows only narrow the spectrum, so what holds for all rows holds for each fold.
        if shares and (gains > 0).all():
            root = np.sqrt(weight)[:, None]
            targets = problem.targets.T
            spread = root.mean() * targets.std(axis=0)
            scaled = held_out_residuals(vectors, gains, root * targets, folds.tests, spread)
            values = targets[folds.tests.rows] - scaled / root[folds.tests.rows]
            far = ~(np.abs(values) <= _FAR * np.abs(targets).max(axis=0)).all(axis=(0, 2))  # or NaN
            far = folds.tests.reduce(far, np.logical_or)
            if not far.all():
                values = values[:, folds.tests.positions(pending[~far])] if far.any() else values
                yield _batch(problem, candidates, pending[~far], values, leverage)
            pending = pending[far]
    per_fold = len(alphas) * len(problem.targets) * folds.tests.sizes.max()
    for batch in split_evenly(pending, min(256, batch_sizes.MEMORY_ENTRIES // per_fold)):
        work = list(zip(batch, problem.fold_scales(batch), strict=True))
        parts = rows.workers.map(lambda one: _solve_alone(problem, X, alphas, *one), work)
        yield _batch(problem, candidates, batch, np.concatenate(list(parts), axis=1), leverage)


def _batch(
    problem: Problem,
    candidates: IntArray,
    folds: IntArray,
    values: FloatArray,
    leverage: FloatArray | None,
) -> Batch:
    tests = problem.folds.tests.select(folds)
    risk = None if leverage is None else tests.reduce(leverage[tests.rows])
    status = np.full((len(candidates), len(folds)), Status.SOLVED)  # but for its NaNs
    return Batch(candidates, folds, values, NUMBERS, status, risk, leverage)


def spectrum(
    Z: FloatArray, weight: FloatArray, intercept: bool, alpha: float, held_out: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Eigenvectors and eigenvalues of the kernel of √w Z, with the intercept projected out.

    Last comes the kernel between the held-out rows and each eigenvector.
    """
    root = np.sqrt(weight)
    Z = Z * root[:, None]
    if intercept:
        # A reflection takes √w to the first axis, so the other axes span its complement exactly.
        mirror = root + row_norms(root) * (indices(len(root)) == 0)
        mirror *= np.sqrt(2) / row_norms(mirror)
        Z = (Z - np.outer(mirror, mirror @ Z))[1:]
    squares, vectors = np.linalg.eigh(Z @ Z.T)
    if len(Z) and not squares[-1] < _MOST_KERNEL_CONDITION * (squares[0] + alpha):
        # Any product with Zᵀ squares the condition number, so the held-out rows join the QR.
        triangle = np.asarray(np.linalg.qr(np.vstack([Z, held_out]).T, mode="r"))[: len(Z)]
        vectors, singular, right = np.linalg.svd(triangle[:, : len(Z)].T)
        # Equal rows give an exact zero, whose rounding error a small alpha would magnify.
        singular[singular < EPS * len(Z) * singular[0]] = 0.0
        squares = np.append(singular**2, np.zeros(len(Z) - len(singular)))
        cross = np.zeros((len(held_out), len(Z)))
        cross[:, : len(singular)] = triangle[:, len(Z) :].T @ right.T * singular
    else:
        cross = held_out @ Z.T @ vectors
    if intercept:
        vectors = np.vstack([np.zeros(len(vectors)), vectors])
        vectors -= np.outer(mirror, mirror @ vectors)
    return vectors, squares, cross


def _gains(problem: Problem, squares: FloatArray, alphas: FloatArray) -> FloatArray:
    """1 / (s² + α), 0 where `LinearRegression` drops s, and NaN where rounding would decide."""
    largest = squares.max(initial=0.0)
    gains = 1 / (squares + alphas[:, None])
    if alphas[0] > 0 or not problem.model.minimum_norm:
        return np.where(
            gains.max(axis=1, initial=0.0)[:, None] * largest < _MOST_CONDITION, gains, np.nan
        )
    clearance = np.sqrt(squares / largest) / max(problem.cutoff, 1e-13)
    return np.where(clearance > 1.1, gains, np.where(clearance < 0.9, 0.0, np.nan))


def _solve_alone(
    problem: Problem, X: FloatArray, alphas: FloatArray, fold: int, squared_scales: FloatArray
) -> FloatArray:
    """(alphas, held-out rows, targets) from the fold's own kernel."""
    train = problem.folds.train(fold)
    test = problem.folds.tests[fold]
    train = train[problem.weight[train] > 0]
    if len(train) < 2:
        return np.full((len(alphas), len(test), len(problem.targets)), np.nan)
    weight = problem.weight[train]
    targets = problem.targets[:, train].T
    Z = X[train]
    held_out = X[test]
    mean = np.zeros(len(problem.targets))
    if problem.model.intercept:
        for _ in range(2):  # the second round removes the first's rounding error
            centre = weight @ Z / weight.sum()
            Z = Z - centre
            held_out = held_out - centre
        mean = weight @ targets / weight.sum()
    Z = Z / np.sqrt(squared_scales)
    held_out = held_out / np.sqrt(squared_scales)
    vectors, squares, cross = spectrum(Z, weight, problem.model.intercept, alphas[0], held_out)
    vectors = vectors * np.sqrt(weight)[:, None]
    along = _gains(problem, squares, alphas)[:, :, None] * (vectors.T @ (targets - mean))
    values = mean + cross @ along
    return np.where(
        np.abs(values) <= _FARTHEST * np.abs(problem.targets).max(axis=1), values, np.nan
    )
