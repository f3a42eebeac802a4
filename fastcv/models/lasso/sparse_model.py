"""The quadratic model of a loss on sparse columns, and the steps that minimise it.

A free intercept is not a variable here. It is kept at its optimum by taking each column less its
mean, under the rows' curvatures. Norms are of the columns scaled to a Hessian diagonal of ones.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray
from fastcv.blocks.interrupts import interruptibly
from fastcv.models.contract import Task
from fastcv.models.lasso.costs import sparse_pass_cost
from fastcv.models.lasso.kernels import sparse as kernels
from fastcv.models.lasso.objective import ElasticNetObjective

# A centred sum of squares that is under this part of the plain one is mostly rounding.
_MIN_CENTRED_SHARE = 1e-9
# That many steps of conjugate gradients resolve a condition number of about a million.
_MAX_STEPS = 5000
# The parts of a step that are tried, with the coefficients that would change sign held at zero.
_LENGTHS = (1.0, 0.5, 0.25, 0.06, 0.015)
# The probe's gradient shrinks by each of these in turn. The first is enough as a rule.
_PROBE_REDUCTIONS = (1e-9, 1e-4)
# The part of a row's norm within which the probe must recover its predictor.
_PROBE_TOLERANCE = 1e-7
# `interruptibly` expects a thousand passes over the entries. A kernel here makes this part of them.
_SHARE_OF_PASSES = 0.2


class SparseColumns:
    """X by columns, for all folds of a task.

    Attributes
    ----------
    X, squares : CSC arrays of shape (rows, columns)
        They end in a constant column if the intercept is penalised.
    centre : (the task's columns,)
        What has been taken from each column. Only one with no zeros is centred, as a year may be.
    """

    def __init__(self, task: Task, objective: ElasticNetObjective) -> None:
        self._task = task
        X = sparse.csc_array(task.rows.X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        n_rows, n_columns = X.shape
        self.centre = np.zeros(n_columns)
        if objective.free_intercept:
            has_weight = objective.weights.overall > 0
            for k in np.flatnonzero(np.diff(X.indptr) == n_rows):
                column = X.data[X.indptr[k] : X.indptr[k + 1]]
                self.centre[k] = np.median(column[has_weight])
                column -= self.centre[k]
        elif objective.intercept_scaling:
            constant = sparse.csc_array(np.full((n_rows, 1), objective.intercept_scaling))
            X = sparse.hstack([X, constant], format="csc")
        self.X = X
        self.squares = sparse.csc_array((np.square(X.data), X.indices, X.indptr), shape=X.shape)
        self.transposed = X.T
        self.transposed_squares = self.squares.T
        self._arrays = (X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data)

    def run(self, kernel: Callable[..., Any], *args: object) -> Any:
        """Return the result of a kernel on these columns, so that Ctrl-C can stop it."""
        entries = int(_SHARE_OF_PASSES * (self.X.nnz + self.X.shape[0]))
        return interruptibly(self._task.rows.workers, kernel, *self._arrays, *args, entries=entries)

    def count_passes(self, n_passes: float) -> None:
        """Count so many products with X against the task's budget."""
        n_rows, n_columns = self.X.shape
        self._task.budget.spend(sparse_pass_cost(n_rows, n_columns, self.X.nnz).repeated(n_passes))


@dataclass(frozen=True)
class QuadraticModel:
    """The Hessian of the loss and the L2 penalty at some point, which is never formed."""

    columns: SparseColumns
    curvature: FloatArray
    """(rows,)."""
    means: FloatArray
    """(columns,): zeros unless the intercept is free."""
    diagonal: FloatArray
    l2: FloatArray

    @classmethod
    def of(
        cls, columns: SparseColumns, curvature: FloatArray, l2: FloatArray, *, centred: bool
    ) -> QuadraticModel:
        """Return the model under these curvatures of the rows."""
        squares = columns.transposed_squares @ curvature
        means = np.zeros(len(squares))
        if centred:
            means = columns.transposed @ curvature / curvature.sum()
        centred_squares = squares - curvature.sum() * np.square(means)
        diagonal = np.maximum(centred_squares, _MIN_CENTRED_SHARE * squares) + l2
        # A column that is zero in all training rows has no gradient, and any scale will do.
        return cls(columns, curvature, means, np.where(diagonal > 0, diagonal, 1.0), l2)

    def move(self, step: FloatArray) -> FloatArray:
        """Return how far a step in the coefficients moves each row's predictor."""
        return np.asarray(self.columns.X @ step - self.means @ step)

    def row_norms(self, members: IntArray) -> FloatArray:
        """Return an upper bound on the norm of each row's entries in these columns."""
        inverse = np.zeros(len(self.diagonal))
        inverse[members] = 1 / self.diagonal[members]
        of_means = np.sqrt(np.square(self.means) @ inverse)
        return np.asarray(np.sqrt(self.columns.squares @ inverse) + of_means)

    def improve(
        self,
        beta: FloatArray,
        residual: FloatArray,
        l1: FloatArray,
        working_set: IntArray,
        *,
        reduction: float,
        patience: int,
    ) -> FloatArray:
        """Return coefficients that lower the model and the L1 penalty, by moving the `working_set`.

        Coordinate descent finds the signs. With those fixed, conjugate gradients then shrink the
        gradient by `reduction`, but give up after `patience` steps if a sign proves wrong.
        """
        beta, residual = self._run(kernels.sweep_columns, working_set, l1, beta, residual)
        support = np.flatnonzero(beta)
        slopes = l1 * np.sign(beta) + self.l2 * beta
        kinks = np.where(l1 > 0, -beta, 0.0)
        step, _, _ = self._solve(support, residual, slopes, kinks, reduction, patience)
        passing = np.flatnonzero((step - kinks) * kinks > 0)
        if len(passing) == 0:
            return np.asarray(beta + step)

        lengths_to_kinks = kinks[passing] / step[passing]
        shortest = lengths_to_kinks.min()

        def shortened(length: float) -> FloatArray:
            change = length * step
            stopped = passing[lengths_to_kinks <= length]
            change[stopped] = kinks[stopped]
            return change

        for length in (length for length in _LENGTHS if length > shortest):
            change = shortened(length)
            move = self.move(change)
            of_loss = (residual + self.curvature * move / 2) @ move
            if of_loss + (slopes + self.l2 * change / 2) @ change < 0:
                return np.asarray(beta + change)
        return np.asarray(beta + shortened(shortest))

    def probe(self, members: IntArray, rows: IntArray, norms: FloatArray) -> float | None:
        """Return a bound on the inverse of the Hessian of some columns, as far as `rows` see it.

        Conjugate gradients must recover the predictors of a random vector v from Hv. If they can't,
        the training rows leave those predictors open, and the result is None. Otherwise they have
        shrunk v along every eigenvector that matters, which they can't do where the eigenvalue is
        under 1 / (2 Σ 1/θ), for their Ritz values θ. `norms` are the rows' `row_norms`.
        """
        error = np.zeros(len(self.diagonal))
        draws = np.random.default_rng(0).standard_normal(len(members))
        error[members] = draws / np.sqrt(self.diagonal[members])
        move = self.move(error)
        no_kinks = np.zeros_like(error)
        bound = 0.0
        for reduction in _PROBE_REDUCTIONS:
            residual = self.curvature * move
            slopes = self.l2 * error
            step, shrunk, inverse_sum = self._solve(members, residual, slopes, no_kinks, reduction)
            error += step
            bound += 2 * inverse_sum
            move = self.move(error)
            if not shrunk <= reduction:
                break
            if (np.abs(move[rows]) <= _PROBE_TOLERANCE * norms).all():
                return bound
        return None

    def _solve(
        self,
        members: IntArray,
        residual: FloatArray,
        slopes: FloatArray,
        kinks: FloatArray,
        reduction: float,
        patience: int = 0,
    ) -> tuple[FloatArray, float, float]:
        """Run `conjugate_gradients`, with `slopes`, `kinks` and the step over all columns."""
        step = np.zeros(len(self.diagonal))
        step[members], (shrunk, n_steps, inverse_sum) = self._run(
            kernels.conjugate_gradients,
            members,
            residual,
            slopes[members],
            kinks[members],
            reduction,
            patience,
            _MAX_STEPS,
        )
        self.columns.count_passes(2 * n_steps)
        return step, shrunk, inverse_sum

    def _run(self, kernel: Callable[..., Any], members: IntArray, *args: object) -> Any:
        """Return the result of a kernel on this model."""
        model = (self.curvature, self.means, self.diagonal, self.l2)
        return self.columns.run(kernel, members, *model, *args)
