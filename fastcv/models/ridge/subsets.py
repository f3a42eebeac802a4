"""Least squares and ridge on subsets of the columns, from each fold's Gram matrix.

Under leave-one-out, where no fold has a penalty or weights of its own, one fit on all rows serves
all folds: a row's held-out residual is its fitted one over 1 − its leverage.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, indices
from fastcv.errors import Declined
from fastcv.kernels.compiler import frozen
from fastcv.kernels.subsets import FoldColumns
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.links import IDENTITY, SCORES
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.spec import Ridge
from fastcv.models.subset_contract import SubsetFit, Subsets, SubsetSolver, SubsetValues
from fastcv.models.subsets.columns import SharedColumns
from fastcv.models.subsets.gram import NO_GRAMS, GramSolution, GramSystems, diagonal_and_sizes
from fastcv.models.subsets.kernels.gram import FoldSystems

# How far clear of scikit-learn's cutoff a squared singular value must be, as a ratio.
_CUTOFF_MARGIN = 1.1


def ridge_subsets(task: Task[Ridge], *, mean_loss: bool = False) -> SubsetSolver:
    """Return the task's solver. With a `mean_loss`, alpha is multiplied by each fold's weight."""
    if task.n_classes == 1:
        raise Declined("y has only one class")
    model = task.models[0]
    columns = SharedColumns(task, centred=model.intercept)
    has_closed_form = model.has_closed_form_on_subsets(
        task.folds, has_steps=task.maps is not None, has_imputer=columns.has_missing
    )
    if has_closed_form and not mean_loss and not task.wants_coefficients:
        return _LeaveOneOutSubsets(task, columns)
    return _RidgeSubsets(task, columns, mean_loss)


class _RidgeSubsets(SubsetSolver):
    """Fits each fold."""

    shares_base = True
    has_slopes = True

    def __init__(self, task: Task[Ridge], columns: SharedColumns, mean_loss: bool = False) -> None:
        self._task = task
        self._model = task.models[0]
        self._problem = RidgeProblem.of(task)
        self._units = np.ones(len(self._problem.targets))
        if not task.n_classes:
            self._units = self._problem.target_std()
        weights = FoldWeights(task, self._model.class_weight)
        self.link = SCORES if task.n_classes else IDENTITY
        self.n_outputs = len(self._units)
        self.gives_squared_errors = task.wants_only_squared_errors
        self.fittable = weights.fittable & columns.sound_folds
        self._data = self._fits_of(columns.weighted(weights), columns)
        systems = self._equations(columns, mean_loss)
        self._systems = GramSystems(self._data, systems, task.rows.workers)

    def _fits_of(self, data: FoldColumns, columns: SharedColumns) -> FoldColumns:
        """Return the data with a fold for each fit that is made."""
        return data

    def _equations(self, columns: SharedColumns, mean_loss: bool) -> FoldSystems:
        """Return the normal equations of each fit, on all columns."""
        model = self._model
        moments = columns.moments(self._data, targets=self._problem.targets)
        means = moments.means[:, 0]
        target_sums, target_squares = np.moveaxis(moments.target_sums, 2, 0)
        penalty = model.alpha * (moments.totals if mean_loss else 1.0)
        squares = moments.squares[:, 0] + penalty
        uncentred_squares = squares + moments.totals * means**2
        right_sides = moments.products
        offsets = target_sums / moments.totals + self._problem.offset
        if not model.intercept:
            right_sides = right_sides + target_sums[:, :, None] * means[:, None]
            squares = uncentred_squares
            means = np.zeros_like(means)
            offsets = np.zeros_like(offsets)
        is_ignored = np.full(squares.shape, model.minimum_norm)
        diagonal, sizes = diagonal_and_sizes(squares, uncentred_squares, is_ignored)
        return FoldSystems(
            grams=NO_GRAMS,
            means=means[:, None],
            centre=means,
            diagonal=diagonal,
            sizes=sizes,
            right_sides=right_sides,
            right_sizes=np.sqrt(target_squares),
            offsets=offsets,
            units=np.broadcast_to(self._units, offsets.shape),
        )

    def prepare(self, size: int, n_subsets: float, is_step: bool) -> None:
        self._systems.prepare(size, n_subsets, is_step)

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        truth = None
        if self.gives_squared_errors:
            first, stop = self._data.test_starts[[folds[0], folds[-1] + 1]]
            truth = self._task.target.T[:, self._data.test_rows[first:stop]]
        return self._values_of(self._systems.solve(subsets, folds, truth=truth))

    def fit_fold(self, columns: IntArray, fold: int, start: FloatArray | None) -> SubsetFit:
        solution = self._systems.solve(Subsets.of_one(columns), np.array([fold]))
        return SubsetFit(self._values_of(solution), solution.slopes, solution.slope_error)

    def _values_of(self, solution: GramSolution) -> SubsetValues:
        return SubsetValues(solution.values, self._unless_cut(solution.errors, solution.condition))

    def _unless_cut(self, errors: FloatArray, condition: FloatArray) -> FloatArray:
        """Return the errors, but infinity where scikit-learn might drop a singular value."""
        if self._model.alpha > 0:
            return errors
        keeps_rank = _CUTOFF_MARGIN * condition * self._problem.cutoff**2 < 1
        return np.where(keeps_rank, errors, np.inf)


class _LeaveOneOutSubsets(_RidgeSubsets):
    """Fits all rows once, and leaves each out in closed form."""

    shares_base = False  # there is one fit, so threads must take different subsets
    solves_folds_apart = False
    has_slopes = False

    def _fits_of(self, data: FoldColumns, columns: SharedColumns) -> FoldColumns:
        """Return the data as one fold, which trains on all rows and predicts every held-out one.

        Any steps only scale the columns, which changes no prediction. One fold's stand for all.
        """
        n_rows = len(data.weight)
        typical = [min(int(columns.sound_folds.argmax()), len(data.scale) - 1)]
        one_fold = data._replace(
            scale=data.scale[typical],
            shift=data.shift[typical],
            fill=data.fill[typical],
            test_starts=data.test_starts[[0, -1]],
            train_rows=indices(n_rows),
            train_starts=np.array([0, n_rows]),
        )
        return frozen(one_fold)

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        fit = self._systems.solve(subsets, indices(1), wants_leverage=True)
        chosen = slice(folds[0], folds[-1] + 1)
        rows = self._data.test_rows[chosen]
        weight = self._data.weight
        leverage = fit.leverage[:, chosen] * weight[rows]
        remaining = 1 - self._model.intercept * weight[rows] / weight.sum() - leverage
        amplification = 1 / np.maximum(remaining, 0.0)
        fitted = fit.values[:, chosen]
        residuals = self._problem.targets.T[rows] + self._problem.offset - fitted
        values = fitted + residuals * (1 - amplification[..., None])

        largest_residual = np.abs(residuals / self._units).max(axis=2)
        leverage_errors = EPS * (1 + fit.inflation * np.abs(leverage))
        errors = amplification * (fit.errors + largest_residual * amplification * leverage_errors)
        # Leaving a row out can shrink a squared singular value, and a squared scale, by so much.
        return SubsetValues(values, self._unless_cut(errors, fit.condition * amplification**2))
