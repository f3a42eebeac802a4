"""Kernel ridge regression.

With S = diag(√weight), G = (S K S + αI)⁻¹ and a = G S y, the held-out residuals of fold f are S_f⁻¹
G_ff⁻¹ a_f. Folds that don't train on all other rows, or are very few, are solved one by one. A row
is light if its weight is too small for S_f⁻¹ to be accurate. A fold with a NaN prediction is
refitted by scikit-learn.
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
from fastcv.models.kernel_ridge.inverses import MAX_CONDITION, Inverse, SignedInverse, map_inverses
from fastcv.models.kernel_ridge.spec import KernelRidge, folds_share_an_inverse, matrices_needed
from fastcv.models.links import IDENTITY

# A row is light if its √weight is under this part of the largest. Dividing its residual by that
# would cost too many digits.
_LIGHT = 0.03
# Random targets that reveal a nearly singular training matrix. Four rarely all miss it.
_PROBES = 4
# Entries of a block of the kernel between held-out and training rows: 32 MB.
_BLOCK_ENTRIES = 2**22
# The most that rounding makes a symmetric kernel differ from its transpose, relative to its size.
_ASYMMETRY = 256 * EPS


def solve(task: Task[KernelRidge]) -> Iterator[Batch]:
    """Yield batches of held-out predictions, each of one alpha."""
    folds = task.folds
    if task.models[0].is_precomputed and task.rows.n_columns != task.rows.n_rows:
        raise Declined("a precomputed kernel must be square")
    alphas = np.array([model.alpha for model in task.models])
    if not np.isfinite(alphas).all():
        raise Declined("alpha is not finite")
    root_weight = np.ones(folds.n_rows) if task.weight is None else np.sqrt(task.weight)
    if folds_share_an_inverse(folds):
        yield from _solve_all_folds(task, root_weight, alphas)
    else:
        for fold in range(len(folds)):
            yield from _solve_one_fold(task, root_weight, alphas, fold)


def _solve_all_folds(
    task: Task[KernelRidge], root_weight: FloatArray, alphas: FloatArray
) -> Iterator[Batch]:
    """Yield a batch of all folds for each alpha, from its inverse G for all rows."""
    folds = task.folds
    kernel = _training_kernel(task, indices(folds.n_rows), len(alphas))
    is_light = root_weight < _LIGHT * root_weight.max()
    predictor = _HeldOutPredictor(
        y=np.where(root_weight[:, None] > 0, task.target, 0.0),
        root_weight=root_weight,
        test_sets=folds.test_sets,
        is_light=is_light,
        light_kernel=kernel[is_light] * root_weight,
        wants_diagonal=task.wants_leverage,
    )
    _weigh_in_place(kernel, root_weight)
    for candidate, result in map_inverses(predictor.predict, kernel, alphas, task.rows.workers):
        if result is None:
            predictions = np.full((len(folds.test_sets.rows), task.target.shape[1]), np.nan)
            diagonal = None
        else:
            predictions, diagonal = result
        batch = _batch(task, candidate, indices(len(folds)), predictions)
        if diagonal is not None and candidate == 0:
            leverage = np.where(root_weight > 0, 1 - alphas[candidate] * diagonal, 0.0)
            batch = replace(batch, leverage=leverage)
        yield batch


@dataclass(frozen=True)
class _HeldOutPredictor:
    """Turns the inverse G for all rows into every fold's held-out predictions."""

    y: FloatArray
    """(rows, targets), with 0 in the rows of no weight."""
    root_weight: FloatArray
    test_sets: Segments
    is_light: BoolArray
    """Marks the rows of little or no weight, whose residuals don't tell their predictions."""
    light_kernel: FloatArray
    """Their rows of K S, (light rows, rows)."""
    wants_diagonal: bool

    def predict(self, inverse: Inverse) -> tuple[FloatArray, FloatArray | None]:
        """Return the predictions, (held-out rows, targets), and G's diagonal if it is wanted.

        A prediction that can't be trusted is NaN.
        """
        rows = self.test_sets.rows
        weighted_y = self.root_weight[:, None] * self.y
        y_std = self.root_weight.mean() * self.y.std(axis=0)
        residuals = self._residuals(inverse, weighted_y, y_std)
        predictions = self.y[rows] - residuals / self.root_weight[rows, None]
        if self.is_light.any():
            self._predict_light_rows(inverse, weighted_y, residuals, predictions)
        if isinstance(inverse, SignedInverse) and inverse.signs.min() < 0:
            predictions[~self._is_well_conditioned(inverse)] = np.nan
        if not self.wants_diagonal:
            return predictions, None
        return predictions, np.square(inverse.vectors) @ inverse.signs

    def _residuals(
        self, inverse: Inverse, targets: FloatArray, target_std: FloatArray
    ) -> FloatArray:
        """Return G_ff⁻¹ (G targets)_f for every fold f, as (held-out rows, targets)."""
        diagonals = inverse.signs[None]
        stack = held_out_residuals(inverse.vectors, diagonals, targets, self.test_sets, target_std)
        return stack[0]

    def _is_well_conditioned(self, inverse: SignedInverse) -> BoolArray:
        """Return whether each held-out row's fold has a well-conditioned training matrix.

        A part of an indefinite matrix may be far nearer to singular than the whole. Random targets
        then have huge held-out residuals. Such folds are refitted.
        """
        probes = np.random.default_rng(0).standard_normal((len(inverse.vectors), _PROBES))
        residuals = self._residuals(inverse, probes, target_std=np.ones(1))
        return inverse.condition * np.mean(residuals**2, axis=1) < MAX_CONDITION

    def _predict_light_rows(
        self,
        inverse: Inverse,
        weighted_y: FloatArray,
        residuals: FloatArray,
        predictions: FloatArray,
    ) -> None:
        """Overwrite the light rows' `predictions` with K S times their folds' dual coefficients.

        A fold's coefficients are G (S y − r), where r has its `residuals` and is 0 on other rows.
        """
        test_sets = self.test_sets
        vectors = inverse.vectors
        position_among_light = np.cumsum(self.is_light) - 1
        projected = self.light_kernel @ vectors * inverse.signs  # K S G, but for the last vectorsᵀ
        fitted_on_all_rows = projected @ (vectors.T @ weighted_y)
        for fold in np.unique(test_sets.list_numbers[self.is_light[test_sets.rows]]):
            rows = test_sets[fold]
            positions = slice(test_sets.starts[fold], test_sets.starts[fold + 1])
            is_light = self.is_light[rows]
            light_positions = position_among_light[rows[is_light]]
            change = projected[light_positions] @ vectors[rows].T @ residuals[positions]
            predictions[positions][is_light] = fitted_on_all_rows[light_positions] - change


def _solve_one_fold(
    task: Task[KernelRidge], root_weight: FloatArray, alphas: FloatArray, fold: int
) -> Iterator[Batch]:
    """Yield a batch of this fold for each alpha, from the kernel matrix of its training rows."""
    train = task.folds.train(fold)
    train = train[root_weight[train] > 0]
    test = task.folds.test_sets[fold]
    coefficients = _dual_coefficients(task, train, root_weight[train], alphas)
    predictions = np.full((len(alphas), len(test), task.target.shape[1]), np.nan)
    if coefficients:
        for block in split_evenly(indices(len(test)), _BLOCK_ENTRIES // len(train)):
            cross_kernel = _kernel(task, test[block], train)
            for candidate, duals in coefficients.items():
                predictions[candidate, block] = cross_kernel @ duals
    for candidate in range(len(alphas)):
        yield _batch(task, candidate, np.array([fold]), predictions[candidate])


def _dual_coefficients(
    task: Task[KernelRidge], train: IntArray, root_weight: FloatArray, alphas: FloatArray
) -> dict[int, FloatArray]:
    """Return S G S y on the `train` rows, (those rows, targets), by candidate.

    An alpha at which the matrix is nearly singular is left out.
    """
    if len(train) == 0:
        return {}
    kernel = _training_kernel(task, train, len(alphas))
    _weigh_in_place(kernel, root_weight)
    weighted_y = root_weight[:, None] * task.target[train]
    solutions = map_inverses(
        lambda inverse: inverse.times(weighted_y), kernel, alphas, task.rows.workers
    )
    return {
        candidate: root_weight[:, None] * solution
        for candidate, solution in solutions
        if solution is not None
    }


def _batch(task: Task, candidate: int, chosen: IntArray, predictions: FloatArray) -> Batch:
    """Return one candidate's batch. A fold with NaN predictions is refitted.

    The first candidate gives the risk, by which `verify` picks the folds to check first: those with
    a large residual.
    """
    test_sets = task.folds.test_sets.select(chosen)
    risk = None
    if candidate == 0:
        errors = np.abs(predictions - task.target[test_sets.rows]).max(axis=1)
        risk = test_sets.reduce(errors, np.maximum)
    return Batch(
        candidates=np.array([candidate]),
        folds=chosen,
        values=predictions[None],
        link=IDENTITY,
        status=np.full((1, len(chosen)), Status.SOLVED),
        risk=risk,
    )


def _weigh_in_place(kernel: FloatArray, root_weight: FloatArray) -> None:
    """Turn K into S K S."""
    if (root_weight != 1).any():
        kernel *= root_weight
        kernel *= root_weight[:, None]


def _training_kernel(task: Task[KernelRidge], rows: IntArray, n_alphas: int) -> FloatArray:
    """Return the kernel matrix of these rows.

    Raises `MemoryError` if its factors won't fit, and `Declined` if it is not symmetric.
    """
    n_bytes = 8.0 * len(rows) ** 2
    what = f"factoring the {n_bytes / 1e9:,.1f} GB kernel matrix of {len(rows):,} rows"
    require_memory(matrices_needed(n_alphas) * n_bytes, what)
    kernel = _kernel(task, rows, rows)
    model = task.models[0]
    if model.is_precomputed or callable(model.kernel):
        has_weight = _has_weight(task, rows)
        used = kernel if has_weight.all() else kernel[np.ix_(has_weight, has_weight)]
        if (used - used.T).max() > _ASYMMETRY * np.abs(used).max():
            raise Declined("the kernel is not symmetric")
    return kernel


def _kernel(task: Task[KernelRidge], rows: IntArray, train: IntArray) -> FloatArray:
    """Return a new matrix of the kernel between some rows and training rows, (rows, train)."""
    model = task.models[0]
    return kernel_matrix(
        task.rows,
        rows,
        train,
        kernel=model.kernel,
        parameters=model.parameters,
        counted=_has_weight(task, train),
    )


def _has_weight(task: Task, rows: IntArray) -> BoolArray:
    """Return which of these rows have a positive sample weight."""
    if task.weight is None:
        return np.ones(len(rows), dtype=bool)
    return task.weight[rows] > 0
