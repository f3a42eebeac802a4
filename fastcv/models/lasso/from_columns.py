"""Solves each fold on a sparse X, by Newton steps that take only products with its columns.

The squared and the logistic loss are solved here. The *violation* is the least gradient that the
objective has, over the subgradients of the L1 penalty. It is zero at an optimum.
"""

from __future__ import annotations

import math
from enum import Enum, auto

import numpy as np
from scipy.special import expit

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.errors import Declined
from fastcv.fold_stats.linear import Coefficients
from fastcv.models.contract import Task
from fastcv.models.lasso.costs import fits_as_dense
from fastcv.models.lasso.from_rows import ILL_CONDITIONED, solve_from_rows
from fastcv.models.lasso.kernels.active_set import TIED
from fastcv.models.lasso.kernels.newton import SAFE_LOGIT_MOVE, SQUARED
from fastcv.models.lasso.objective import ElasticNetObjective
from fastcv.models.lasso.sparse_model import QuadraticModel, SparseColumns

# Most fits take about ten steps. One that has not lowered its violation for so many has stalled.
_MAX_STEPS = 300
_STALLED_STEPS = 25
# A step shrinks the violation by as much as the steps before it did, within these limits.
_LEAST_REDUCTION = 0.1
_MOST_REDUCTION = 1e-5
# Steps of conjugate gradients before a wrong sign ends them. It grows with each Newton step, since
# a fit that takes many is ill-conditioned.
_PATIENCE = 4
# The bound on the Hessian's inverse that is assumed until a probe gives one.
_USUAL_INVERSE = 100.0
# An L2 penalty that bounds the inverse by this much makes a probe dearer than the digits it saves.
_SMALL_INVERSE = 1e4
# Rows that see none of the tied columns still need a fit that has found which those are.
_MIN_ROW_NORM = 1e-2
# The products with X in a step, beside those of conjugate gradients.
_PASSES_PER_STEP = 8


class _Outcome(Enum):
    SOLVED = auto()
    NOT_UNIQUE = auto()
    FAILED = auto()


def solve_from_columns(
    task: Task, objective: ElasticNetObjective, pending: IntArray, values: FloatArray
) -> Coefficients | None:
    """Do what `solve_from_rows` does, with X kept sparse.

    A fold that is too ill-conditioned for that goes on to that function, if X is small enough.
    Otherwise this raises `Declined`, since a rescue by coordinate descent would fare no better.
    """
    folds = task.folds
    workers = task.rows.workers
    columns = SparseColumns(task, objective)
    n_columns = task.rows.n_columns
    coefficients = None
    if task.wants_coefficients:
        shape = (len(objective.penalties), len(folds), 1, n_columns + 1)
        coefficients = Coefficients(columns.centre, np.full(shape, np.nan))

    def solve_fold(batch: IntArray) -> bool:
        """Solve the path of a batch's one fold, and return whether it has converged.

        It starts from zero. Another fold's fit is no quicker, and can be far off on new rows.
        """
        fold = batch[0]
        (weight,) = objective.weights.of(batch)
        fit = _Fit(columns, objective)
        scale = np.ones(len(fit.beta))
        scale[:n_columns] = objective.scales_of(batch, n_columns)
        strength = weight.sum() if objective.by_mean else 1.0
        held_out = folds.test_sets[fold]
        proved_rows = indices(folds.n_rows) if task.wants_coefficients else held_out
        for candidate in objective.path:
            l1, l2 = strength * objective.penalties[candidate]
            outcome = fit.solve(weight, l1 * scale, l2 * np.square(scale), proved_rows)
            if outcome is _Outcome.FAILED:
                if not fits_as_dense(folds.n_rows, n_columns):
                    raise Declined(ILL_CONDITIONED)
                return False
            if outcome is _Outcome.SOLVED:
                values[candidate, folds.test_sets.positions(batch)] = fit.predictors[held_out]
                if coefficients is not None:
                    coefficients.values[candidate, fold, 0] = fit.coefficients(n_columns)
        task.progress.advance(1)
        return True

    has_converged = np.array(list(workers.map(solve_fold, split_evenly(pending, size=1))))
    if not has_converged.all():
        if coefficients is not None:  # the dense method has a centre of its own
            return solve_from_rows(task, objective, pending, values)
        solve_from_rows(task, objective, pending[~has_converged], values)
    return coefficients


class _Fit:
    """Coefficients that move from the optimum of one candidate to that of the next."""

    def __init__(self, columns: SparseColumns, objective: ElasticNetObjective) -> None:
        self._columns = columns
        self._objective = objective
        self.beta: FloatArray = np.zeros(columns.X.shape[1])
        self.intercept = 0.0
        """A free one. A penalised one is the last entry of `beta`."""
        self.predictors: FloatArray = np.zeros(columns.X.shape[0])
        self._inverse = _USUAL_INVERSE
        """The last bound on the inverse of the Hessian."""
        self._row_norm = 1.0
        """The largest norm of a held-out row at that time, relative to its predictor."""

    def coefficients(self, n_columns: int) -> FloatArray:
        """Return the slopes of X's own `n_columns`, and then the intercept."""
        penalised = self._objective.intercept_scaling * self.beta[n_columns:].sum()
        return np.append(self.beta[:n_columns], self.intercept + penalised)

    def solve(self, weight: FloatArray, l1: FloatArray, l2: FloatArray, rows: IntArray) -> _Outcome:
        """Take Newton steps until the predictors of `rows` are within the tolerance.

        Their error is at most the norm of the row, times that of the Hessian's inverse, times that
        of the violation. All three are on the columns that an optimum can use.
        """
        objective = self._objective
        columns = self._columns
        self.predictors = columns.X @ self.beta + self.intercept
        is_probed = None
        norms = []
        for n_steps in range(_MAX_STEPS):
            columns.count_passes(_PASSES_PER_STEP)
            residual, curvature = self._derivatives(weight)
            if n_steps == 0 or objective.loss != SQUARED:
                model = QuadraticModel.of(columns, curvature, l2, centred=objective.free_intercept)
            intercept_step = 0.0
            if objective.free_intercept:
                intercept_step = -residual.sum() / curvature.sum()
                residual += intercept_step * curvature
            gradient = columns.transposed @ residual + l2 * self.beta
            has_coef = self.beta != 0
            excess = np.abs(gradient) - l1
            violation = np.where(has_coef, gradient + l1 * np.sign(self.beta), excess.clip(min=0))
            norm = math.sqrt(violation @ (violation / model.diagonal))
            norms.append(norm + abs(intercept_step))
            if not math.isfinite(norms[-1]) or n_steps - np.argmin(norms) > _STALLED_STEPS:
                break

            tolerance = objective.rtol - abs(intercept_step)
            if norm * self._inverse * self._row_norm < tolerance:
                gradient_error = norm * np.sqrt(self._inverse * model.diagonal)
                is_tied = has_coef | (np.abs(gradient) + gradient_error >= TIED * l1)
                if is_probed is None or (is_tied & ~is_probed).any():
                    is_probed = is_tied
                    if not self._bound_inverse(model, np.flatnonzero(is_tied), rows):
                        return _Outcome.NOT_UNIQUE
                if norm * self._inverse * self._row_norm < tolerance:
                    return _Outcome.SOLVED

            enough = objective.rtol / (2 * self._inverse * self._row_norm * norm + 1e-300)
            reduction = max(norms[-1] / max(norms), enough, _MOST_REDUCTION)
            beta = model.improve(
                self.beta,
                residual,
                l1,
                working_set=np.flatnonzero(has_coef | (excess > 0)),
                reduction=min(reduction, _LEAST_REDUCTION),
                patience=_PATIENCE + 2 * n_steps,
            )
            intercept = self.intercept + intercept_step - float(model.means @ (beta - self.beta))
            self._step_towards(beta, intercept, weight, l1, l2)
        return _Outcome.FAILED

    def _derivatives(self, weight: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the first two derivatives of each row's weighted loss in its predictor."""
        y = self._objective.target
        if self._objective.loss == SQUARED:
            return weight * (self.predictors - y), weight
        of_other_class = expit(-y * self.predictors)
        weighted = weight * of_other_class
        return -y * weighted, weighted * (1 - of_other_class)

    def _bound_inverse(self, model: QuadraticModel, tied: IntArray, rows: IntArray) -> bool:
        """Bound H⁻¹ on the `tied` columns, and return whether all optima agree on `rows`."""
        norms = model.row_norms(tied)[rows]
        least_l2 = np.min(model.l2[tied] / model.diagonal[tied], initial=1.0)
        inverse: float | None
        if least_l2 * _SMALL_INVERSE > 1:
            inverse = 1 / least_l2
        else:
            inverse = model.probe(tied, rows, norms)
        if inverse is None:
            return False
        self._inverse = max(1.0, inverse)
        relative_norms = norms / np.maximum(1.0, np.abs(self.predictors[rows]))
        self._row_norm = np.max(relative_norms, initial=_MIN_ROW_NORM)
        return True

    def _step_towards(
        self, beta: FloatArray, intercept: float, weight: FloatArray, l1: FloatArray, l2: FloatArray
    ) -> None:
        """Move to these coefficients. For the logistic loss, halve a long step until it gains."""
        y = self._objective.target

        def logistic_objective(predictors: FloatArray, beta: FloatArray) -> float:
            loss = weight @ np.logaddexp(0.0, -y * predictors)
            return float(loss + l1 @ np.abs(beta) + l2 @ np.square(beta) / 2)

        predictors = self._columns.X @ beta + intercept
        if self._objective.loss != SQUARED:
            largest_move = np.abs(predictors - self.predictors)[weight > 0].max()
            if largest_move > SAFE_LOGIT_MOVE:
                current = logistic_objective(self.predictors, self.beta)
            while SAFE_LOGIT_MOVE < largest_move < np.inf:
                if logistic_objective(predictors, beta) <= current:
                    break
                beta = (self.beta + beta) / 2
                intercept = (self.intercept + intercept) / 2
                predictors = self._columns.X @ beta + intercept
                largest_move /= 2
        self.beta = beta
        self.intercept = intercept
        self.predictors = predictors
