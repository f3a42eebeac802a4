"""Folds behind fitted steps, each from its own Gram matrix T G Tᵀ."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from fastcv.arrays import EPS, FloatArray, Segments, indices, row_norms
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.linear import Coefficients, responses, whiteners
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import from_maps
from fastcv.models.links import NUMBERS
from fastcv.models.ridge.problem import Problem
from fastcv.preprocessing.maps.fold_map import Map, Scatter

# The estimate of a prediction's rounding error may be this part of y's spread: a tenth of the
# tolerance. It adds up the sizes of terms whose errors mostly cancel.
_MOST_ERROR = 1e-10


def solve(task: Task, problem: Problem) -> Iterator[Batch]:
    alphas = np.array([model.alpha for model in task.models])
    spread = np.where((std := problem.targets.std(axis=1)) > 0, std, 1.0)
    length = np.sqrt(np.square(problem.targets) @ problem.weight)
    return from_maps(task, partial(_solve_batch, problem, alphas, length, spread))


def sums_of(problem: Problem, fitted: Map) -> Scatter:
    sums = fitted.scatter(problem.folds, problem.weight, problem.targets)
    return sums if problem.model.intercept else sums.about_zero()


def _solve_batch(
    problem: Problem, alphas: FloatArray, length: FloatArray, spread: FloatArray, fitted: Map
) -> Batch:
    """The alphas are increasing. `length` and `spread` are those of each target."""
    fitted = fitted.unshifted() if problem.model.intercept else fitted
    sums = sums_of(problem, fitted)
    tests = problem.folds.tests.select(fitted.folds)
    Z = Rows(fitted.rows(tests) - tests.spread(sums.mean), problem.rows.workers)
    times = partial(responses, Z, Segments(indices(Z.n_rows), tests.starts), np.zeros(Z.n_columns))
    values = []
    solved = []
    for alpha in alphas:
        if alpha > 0:
            W = whiteners(sums.matrix + alpha * np.eye(Z.n_columns))
            along = sums.cross @ W
            sizes = sums.sizes
        else:
            W, along, sizes = _unpenalised(problem, sums, fitted)
        transposed = W.swapaxes(1, 2)
        if alpha == alphas[0]:  # a larger one only lessens it
            leverage = tests.reduce(row_norms(times(transposed)) ** 2, np.maximum) + 1 / sums.weight
        coefs = along @ transposed
        values.append(times(coefs) + tests.spread(sums.target_mean) + problem.offset)
        # With δP the rounding of P = (WWᵀ)⁻¹, a prediction moves by zᵀP⁻¹(δP β + δXᵀy).
        gain = np.sqrt(leverage) * (1 + row_norms(sizes * row_norms(W)))
        error = EPS * gain[:, None] * (row_norms(coefs * sizes[:, None]) + length)
        solved.append((error < _MOST_ERROR * spread).all(axis=1))
    sound = np.array(solved) & (sums.weight > 1e-4 * problem.weight.sum())
    status = np.where(sound, Status.SOLVED, Status.RESCUE)
    wanted = Coefficients.of_slopes(coefs) if problem.wants_coefficients else None
    found = np.array(values), NUMBERS, status, leverage, None, wanted
    return Batch(indices(len(alphas)), fitted.folds, *found)


def _unpenalised(problem: Problem, sums: Scatter, fitted: Map) -> tuple[FloatArray, ...]:
    """W, Wᵀ Xᵀy and the sizes, for the pseudo-inverse. W is NaN where rounding decides the rank."""
    matrix = np.nan_to_num(sums.matrix, posinf=0.0, neginf=0.0)
    diagonal = np.einsum("fkk->fk", matrix)
    diagonal += ~fitted.kept * diagonal.max(axis=1, keepdims=True)
    squares, vectors = np.linalg.eigh(matrix)
    noise = 8 * EPS * row_norms(sums.sizes)[:, None] ** 2
    largest = squares[:, -1:]
    kept = squares - noise > (1.1 * problem.cutoff) ** 2 * largest
    dropped = (squares + noise < (0.9 * problem.cutoff) ** 2 * largest) & problem.model.minimum_norm
    # Rounding turns a dropped direction towards the least of those that are kept.
    least = np.where(kept, squares, largest).min(axis=1, keepdims=True)
    W = vectors / np.sqrt(np.where(kept, squares, np.where(dropped, least, np.nan)))[:, None]
    return W, (sums.cross @ W) * kept[:, None], sums.sizes + np.sqrt(largest)
