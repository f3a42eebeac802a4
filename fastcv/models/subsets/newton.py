"""Solves subsets for logistic regression, the other GLMs and `LinearSVC`, by Newton's method."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices
from fastcv.kernels.compiler import frozen
from fastcv.kernels.subsets import FoldColumns, subset_rows
from fastcv.metrics.held_out import Link
from fastcv.models.contract import Task
from fastcv.models.subset_contract import SubsetFit, Subsets, SubsetSolver, SubsetValues
from fastcv.models.subsets import costs
from fastcv.models.subsets.columns import solve_size_by_size
from fastcv.models.subsets.kernels.newton import Objective, solve_subsets

# Far under the contract's, so that few scores are near enough to need a refit to tell them apart.
_TOLERANCE = 1e-9
_NO_START = np.empty((0, 0))


class NewtonPart(NamedTuple):
    """One of the fits of a model: its only one, or one class against the rest."""

    data: FoldColumns
    objective: Objective


def newton_objective(
    task: Task,
    loss: int,
    targets: FloatArray,
    penalties: FloatArray,
    *,
    constant: float,
    intercept_share: float = 0.0,
    power: float = 0.0,
) -> Objective:
    """Return the task's objective. The other arguments are its fields."""
    objective = Objective(
        loss=loss,
        power=float(power),
        targets=targets.astype(np.float64),
        penalties=penalties.astype(np.float64),
        constant=float(constant),
        intercept_share=float(intercept_share),
        tolerance=min(_TOLERANCE, task.rtol),
        only_labels=bool(task.wants_only_labels),
    )
    return frozen(objective)


class NewtonSubsets(SubsetSolver):
    """Solves each part, and puts their predictors side by side."""

    has_slopes = True

    def __init__(
        self, task: Task, parts: Sequence[NewtonPart], link: Link, fittable: BoolArray
    ) -> None:
        self._folds = task.folds
        self._parts = parts
        self.link = link
        self.fittable = fittable
        self.tolerance = task.rtol
        self.n_outputs = sum(len(part.objective.targets) for part in parts)

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        if self._is_wide(subsets.mean_size):
            return solve_size_by_size(
                self._solve_wide, subsets, folds, self._folds.test_sets, self.n_outputs
            )
        lists = subsets.listed()
        results = [
            solve_subsets(part.data, part.objective, folds, lists.rows, lists.starts, _NO_START)
            for part in self._parts
        ]
        return _side_by_side(results)

    def fit_fold(self, columns: IntArray, fold: int, start: FloatArray | None) -> SubsetFit:
        if start is None:
            start = np.zeros((self.n_outputs, len(columns) + 1))
        if self._is_wide(len(columns)):
            return self._fit_in_row_space(columns, fold, start)
        return _fit(self._parts, columns, fold, start)

    def _is_wide(self, size: int) -> bool:
        is_penalised = self._parts[0].objective.penalties.all()
        return bool(is_penalised) and costs.is_wide(self._folds.n_rows, size)

    def _solve_wide(self, columns: IntArray, fold: int) -> tuple[FloatArray, FloatArray]:
        """Return the values and the errors of wide subsets on one fold."""
        fits = [self.fit_fold(subset, fold, start=None).held_out for subset in columns]
        values = np.concatenate([fit.values for fit in fits])
        return values, np.array([fit.errors[0, 0] for fit in fits])

    def _fit_in_row_space(self, columns: IntArray, fold: int, start: FloatArray) -> SubsetFit:
        """Fit more columns than there are rows, in an orthonormal basis of the training rows.

        The optimum lies in their span, and an L2 penalty is the same in any orthonormal basis.
        """
        every_row = indices(self._folds.n_rows)
        (Z,) = subset_rows(self._parts[0].data, fold, columns, len(columns), every_row)
        basis, _ = np.linalg.qr(Z[np.unique(self._folds.train(fold))].T)
        rank = basis.shape[1]
        unchanged = {
            "values": basis.T @ Z.T,
            "scale": np.ones((1, rank)),
            "shift": np.zeros((1, rank)),
            "fill": np.full((1, rank), np.nan),
        }
        parts = [
            part._replace(data=frozen(part.data._replace(**unchanged))) for part in self._parts
        ]
        rotated_start = np.hstack([start[:, :-1] @ basis, start[:, -1:]])
        fit = _fit(parts, indices(rank), fold, rotated_start)
        assert fit.start is not None
        slopes = fit.slopes @ basis.T
        slope_error = fit.slope_error * np.sqrt(rank)
        return SubsetFit(fit.held_out, slopes, slope_error, np.hstack([slopes, fit.start[:, -1:]]))


def _fit(parts: Sequence[NewtonPart], columns: IntArray, fold: int, start: FloatArray) -> SubsetFit:
    """Fit each part on one subset and one fold."""
    starts = np.array([0, len(columns)])
    part_starts = np.split(np.ascontiguousarray(start), len(parts))
    results = [
        solve_subsets(part.data, part.objective, np.array([fold]), columns, starts, part_start)
        for part, part_start in zip(parts, part_starts, strict=True)
    ]
    coefficients = np.vstack([part_coefficients for _, _, part_coefficients, _ in results])
    slope_error = max(error for _, _, _, error in results)
    return SubsetFit(_side_by_side(results), coefficients[:, :-1], slope_error, coefficients)


def _side_by_side(results: Sequence[tuple]) -> SubsetValues:
    """Return the parts' predictors as the outputs of one model, with each fold's largest error."""
    values = np.concatenate([part_values for part_values, *_ in results], axis=1)
    errors = np.max([part_errors for _, part_errors, *_ in results], axis=0)
    return SubsetValues(values.swapaxes(1, 2), errors)
