"""Kernel ridge regression.

With S = diag(√weight), G = (S K S + αI)⁻¹ and a = G S y, the held-out residuals of fold f are
S_f⁻¹ G_ff⁻¹ a_f. Folds that don't train on all other rows, or are very few, are solved one by one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.memory import require_memory
from fastcv.errors import Declined
from fastcv.fold_stats.dual import held_out_residuals
from fastcv.fold_stats.kernel_matrices import kernel_matrix
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.kernel_ridge.inverses import (
    MOST_CONDITION,
    CholeskyInverse,
    Inverse,
    map_inverses,
    matrices_needed,
)
from fastcv.models.links import NUMBERS

# Dividing a residual by a √weight under this part of the largest would cost too many digits.
_LIGHT = 0.03
# Random targets that reveal a nearly singular training matrix. Four rarely all miss it.
_PROBES = 4
# Entries of a block of the kernel between held-out and training rows: 32 MB.
_BLOCK_ENTRIES = 2**22


def solve(task: Task) -> Iterator[Batch]:
    folds = task.folds
    model = task.models[0]
    if model.is_precomputed and task.rows.n_columns != task.rows.n_rows:
        raise Declined("a precomputed kernel must be square")
    alphas = np.array([model.alpha for model in task.models])
    if not np.isfinite(alphas).all():
        raise Declined("alpha is not finite")
    weight = task.weight
    root = np.ones(folds.n_rows) if weight is None else np.sqrt(weight)
    # Factoring m rows costs m³.
    if folds.complementary and np.sum((1 - folds.tests.sizes / folds.n_rows) ** 3) > 1:
        return _all_folds(task, root, alphas)
    return (batch for f in range(len(folds)) for batch in _one_fold(task, root, alphas, f))


def _all_folds(task: Task, root: FloatArray, alphas: FloatArray) -> Iterator[Batch]:
    folds = task.folds
    tests = task.folds.tests
    matrix = _training_kernel(task, indices(folds.n_rows), len(alphas))
    y = np.where(root[:, None] > 0, task.target, 0.0)
    light = root < _LIGHT * root.max()
    problem = _Problem(y, root, tests, light, matrix[light] * root, task.wants_leverage)
    inverses = map_inverses(problem.held_out, _weigh(matrix, root), alphas, task.rows.workers)
    for c, result in inverses:
        values, diagonal = result or (np.full_like(y[tests.rows], np.nan), None)
        batch = _batch(task, c, indices(len(folds)), values)
        if diagonal is not None and c == 0:
            batch = replace(batch, leverage=np.where(root > 0, 1 - alphas[c] * diagonal, 0.0))
        yield batch


@dataclass(frozen=True)
class _Problem:
    y: FloatArray
    root: FloatArray
    tests: Segments
    light: BoolArray
    """Rows of little or no weight, whose residuals don't tell their predictions."""
    light_kernel: FloatArray
    """Their rows of K S."""
    wants_diagonal: bool

    def held_out(self, inverse: Inverse | CholeskyInverse) -> tuple[FloatArray, FloatArray | None]:
        """Predictions, with NaN where they are doubtful, and the diagonal of G."""
        vectors = inverse.vectors
        signs = inverse.signs
        rows = self.tests.rows
        targets = self.root[:, None] * self.y
        spread = self.root.mean() * self.y.std(axis=0)
        residuals = held_out_residuals(vectors, signs[None], targets, self.tests, spread)[0]
        values = self.y[rows] - residuals / self.root[rows, None]
        if self.light.any():
            self._predict_light_rows(vectors, signs, targets, residuals, values)
        if isinstance(inverse, Inverse) and signs.min() < 0:
            # A part of an indefinite matrix may be far nearer to singular than the whole.
            probes = np.random.default_rng(0).standard_normal((len(vectors), _PROBES))
            growth = held_out_residuals(vectors, signs[None], probes, self.tests, np.ones(1))[0]
            values[~(inverse.condition * np.mean(growth**2, axis=1) < MOST_CONDITION)] = np.nan
        return values, np.square(vectors) @ signs if self.wants_diagonal else None

    def _predict_light_rows(
        self,
        vectors: FloatArray,
        signs: FloatArray,
        targets: FloatArray,
        residuals: FloatArray,
        values: FloatArray,
    ) -> None:
        """From the fold's own coefficients, which are G (S y − its residuals)."""
        tests = self.tests
        line = np.cumsum(self.light) - 1
        projected = self.light_kernel @ vectors * signs
        fitted = projected @ (vectors.T @ targets)
        for fold in np.unique(tests.owners[self.light[tests.rows]]):
            rows = tests[fold]
            span = slice(*tests.starts[fold : fold + 2])
            light = self.light[rows]
            lines = line[rows[light]]
            change = projected[lines] @ vectors[rows].T @ residuals[span]
            values[span][light] = fitted[lines] - change


def _one_fold(task: Task, root: FloatArray, alphas: FloatArray, fold: int) -> Iterator[Batch]:
    train = task.folds.train(fold)
    test = task.folds.tests[fold]
    workers = task.rows.workers
    train = train[root[train] > 0]
    root = root[train]
    solved: dict[int, FloatArray] = {}
    if root.any():
        matrix = _weigh(_training_kernel(task, train, len(alphas)), root)
        targets = root[:, None] * task.target[train]
        duals = map_inverses(lambda inverse: inverse.times(targets), matrix, alphas, workers)
        solved = {c: root[:, None] * dual for c, dual in duals if dual is not None}
    values = np.full((len(alphas), len(test), task.target.shape[1]), np.nan)
    for block in split_evenly(indices(len(test)), _BLOCK_ENTRIES // len(train)) if solved else ():
        between = _kernel(task, test[block], train)
        for c, coefficients in solved.items():
            values[c, block] = between @ coefficients
    for c in range(len(alphas)):
        yield _batch(task, c, np.array([fold]), values[c])


def _batch(task: Task, candidate: int, chosen: IntArray, values: FloatArray) -> Batch:
    """A doubtful fold has NaN. Large residuals are influential."""
    tests = task.folds.tests.select(chosen)
    risk = None
    if candidate == 0:
        risk = tests.reduce(np.abs(values - task.target[tests.rows]).max(axis=1), np.maximum)
    status = np.full((1, len(chosen)), Status.SOLVED)
    return Batch(np.array([candidate]), chosen, values[None], NUMBERS, status, risk)


def _weigh(matrix: FloatArray, root: FloatArray) -> FloatArray:
    """S K S, in place."""
    if (root != 1).any():
        matrix *= root
        matrix *= root[:, None]
    return matrix


def _training_kernel(task: Task, rows: IntArray, n_alphas: int) -> FloatArray:
    n_bytes = 8.0 * len(rows) ** 2
    what = f"factoring the {n_bytes / 1e9:,.1f} GB kernel matrix of {len(rows):,} rows"
    require_memory(matrices_needed(n_alphas) * n_bytes, what)
    matrix = _kernel(task, rows, rows)
    model = task.models[0]
    if model.is_precomputed or callable(model.kernel):
        counted = _counted(task, rows)
        used = matrix if counted.all() else matrix[np.ix_(counted, counted)]
        # The margin is the rounding of a kernel that is symmetric on paper.
        if (used - used.T).max() > 256 * EPS * np.abs(used).max():
            raise Declined("the kernel is not symmetric")
    return matrix


def _counted(task: Task, rows: IntArray) -> BoolArray:
    """Which of these rows have weight."""
    weight = task.weight
    return np.ones(len(rows), dtype=bool) if weight is None else weight[rows] > 0


def _kernel(task: Task, left: IntArray, right: IntArray) -> FloatArray:
    model = task.models[0]
    return kernel_matrix(
        task.rows, left, right, model.kernel, model.parameters, _counted(task, right)
    )
