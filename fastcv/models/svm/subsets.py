"""`SVC` and `SVR` on subsets of the columns.

Each subset has its own kernel matrix. The subsets of a step are much alike, so on each fold one
starts from the dual variables x of the one before. A row's bound is C times its weight.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices
from fastcv.blocks.interrupts import interruptibly
from fastcv.errors import Declined
from fastcv.kernels.subsets import subset_rows
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.links import IDENTITY, SCORES
from fastcv.models.subset_contract import SubsetFit, Subsets, SubsetSolver, SubsetValues
from fastcv.models.subsets.columns import SharedColumns
from fastcv.models.svm.duals import TOLERANCE
from fastcv.models.svm.kernel_function import KINDS, kernel_parameters
from fastcv.models.svm.kernels import pairs, working_set
from fastcv.models.svm.outputs import ClassOutputs
from fastcv.models.svm.spec import SupportVectors
from fastcv.models.svm.subproblems import subproblems_of

# libsvm's kernel is float32, which as a rule leaves its values this near to the optimum's.
_LIBSVM_ERROR = 1e-5


class _FoldRows(NamedTuple):
    """One fold's training rows, class after class, and then its held-out rows."""

    fold: int
    rows: IntArray
    class_starts: IntArray
    bounds: FloatArray
    """(training rows,)."""


class _Fit(NamedTuple):
    """One subset on one fold."""

    values: FloatArray
    """(held-out rows, pairs of classes or 1)."""
    relative_x: FloatArray
    """x / bound."""
    slopes: Callable[[], FloatArray]
    """Gives the `coef_` of a linear kernel."""


class SupportVectorSubsets(SubsetSolver):
    """Gives the decision values of two classes, the scores of more, or a regressor's values."""

    shares_base = True

    def __init__(self, task: Task[SupportVectors]) -> None:
        if task.n_classes == 1 or (not task.n_classes and task.target.shape[1] > 1):
            raise Declined("an SVM needs two classes or more, or one numeric target")
        self._task = task
        self._model = task.models[0]
        # Both gamma="scale" and the polynomial kernel depend on the origin.
        self._columns = SharedColumns(task, centred=False)
        self._weights = FoldWeights(task, self._model.class_weight)
        self.fittable = self._weights.fittable & self._columns.sound_folds
        self.tolerance = self._model.tolerance
        self.has_slopes = self._model.kernel == "linear"
        self.link = SCORES if task.n_classes else IDENTITY
        self.n_outputs = 1
        if not task.n_classes:
            (self._regression,) = subproblems_of(task)
            return
        self._outputs = ClassOutputs(self._model, task.n_classes)
        if task.n_classes > 2:
            self.link = self._outputs.link
            self.n_outputs = self._outputs.width

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        lists = subsets.listed()
        by_fold = []
        for fold in folds.tolist():
            rows = self._rows_of(fold)
            start = None
            decisions = []
            for columns in lists:
                fit = self._fit(columns, rows, start)
                if subsets.is_step and np.isfinite(fit.values).all():
                    start = fit.relative_x
                decisions.append(fit.values)
            by_fold.append(np.stack(decisions))
        return self._values_of(np.concatenate(by_fold, axis=1), folds)

    def fit_fold(self, columns: IntArray, fold: int, start: FloatArray | None) -> SubsetFit:
        fit = self._fit(columns, self._rows_of(fold), start=None)
        slopes = fit.slopes()
        held_out = self._values_of(fit.values[None], np.array([fold]))
        return SubsetFit(held_out, slopes, _LIBSVM_ERROR * np.abs(slopes).max())

    def _rows_of(self, fold: int) -> _FoldRows:
        """Return a fold's rows. Those of no weight come between the others and the held-out."""
        folds = self._task.folds
        data = self._columns.data
        train = folds.train(fold)
        row_weights, class_factors = self._weights.factored()
        factors = class_factors[min(fold, len(class_factors) - 1)]
        n_classes = len(factors)
        codes = np.where(row_weights[train] > 0, data.codes[train], n_classes)
        by_class = Segments.by_code(codes, n_classes + 1)
        train = train[by_class.rows]
        weighted = train[: by_class.starts[-2]]
        return _FoldRows(
            fold=fold,
            rows=np.concatenate([train, folds.test_sets[fold]]),
            class_starts=by_class.starts[:-1],
            bounds=self._model.C * row_weights[weighted] * factors[data.codes[weighted]],
        )

    def _fit(self, columns: IntArray, rows: _FoldRows, start: FloatArray | None) -> _Fit:
        """Fit one subset on one fold, from the `relative_x` of another fit on that fold."""
        n_test = len(self._task.folds.test_sets[rows.fold])
        held_out = indices(len(rows.rows))[-n_test:]
        if not self.fittable[rows.fold]:
            n_pairs = max(1, self._task.n_classes * (self._task.n_classes - 1) // 2)
            unsolved = np.full((n_test, n_pairs), np.nan)
            return _Fit(unsolved, unsolved, lambda: np.full((n_pairs, len(columns)), np.nan))
        (Z,) = subset_rows(self._columns.data, rows.fold, columns, len(columns), rows.rows)
        variance = np.array([Z[:-n_test].var()]) if self._model.fits_gamma else None
        (parameters,) = kernel_parameters(self._model, np.array([len(columns)]), variance)
        if self._model.kernel != "poly":  # the others give the same fit wherever the origin is
            Z -= rows.bounds @ Z[: len(rows.bounds)] / rows.bounds.sum()
        fit = self._fit_classes if self._task.n_classes else self._fit_numbers
        return fit(Z, parameters, rows, held_out, start)

    def _fit_classes(
        self,
        Z: FloatArray,
        parameters: FloatArray,
        rows: _FoldRows,
        held_out: IntArray,
        start: FloatArray | None,
    ) -> _Fit:
        """Fit every pair of classes."""
        relative_x, values = interruptibly(
            self._task.rows.workers,
            pairs.solve_fold,
            Z,
            np.zeros(Z.shape[1]),
            KINDS[self._model.kernel],
            parameters,
            indices(len(rows.bounds)),
            rows.class_starts,
            rows.bounds[None],
            np.empty((0, 0, 0)) if start is None else start,
            held_out,
            TOLERANCE,
            entries=len(Z) * sum(Z.shape),
        )

        def slopes() -> FloatArray:
            x = relative_x[..., 0] * rows.bounds[:, None]
            cuts = rows.class_starts[1:-1]
            by_class = zip(np.split(x, cuts), np.split(Z[: len(x)], cuts), strict=True)
            # Each class's part of the slopes against each other class.
            parts = np.array([class_x.T @ class_Z for class_x, class_Z in by_class])
            first, second = np.triu_indices(len(parts), k=1)
            sign = -1 if len(parts) == 2 else 1  # two classes are scored for the second
            return sign * (parts[first, second] + parts[second, first])

        return _Fit(values[0], relative_x, slopes)

    def _fit_numbers(
        self,
        Z: FloatArray,
        parameters: FloatArray,
        rows: _FoldRows,
        held_out: IntArray,
        start: FloatArray | None,
    ) -> _Fit:
        """Fit a regression, in which the rows that are not trained on have a bound of 0."""
        workers = self._task.rows.workers
        every_row = indices(len(Z))
        K = interruptibly(
            workers,
            working_set.block,
            Z,
            every_row,
            every_row,
            np.zeros(Z.shape[1]),
            KINDS[self._model.kernel],
            parameters,
            entries=len(Z) * sum(Z.shape),
        )
        bounds = np.zeros(len(Z))
        bounds[: len(rows.bounds)] = rows.bounds
        problem = self._regression.problem.of_rows(rows.rows)
        start = np.zeros(len(Z)) if start is None else start
        solution = problem.solve(K, bounds, start, np.zeros((2, len(Z))), workers)
        values = solution.values_like_libsvm(bounds)[held_out, None] + self._regression.offset
        return _Fit(values, solution.relative_x, lambda: (solution.relative_x * bounds @ Z)[None])

    def _values_of(self, decisions: FloatArray, folds: IntArray) -> SubsetValues:
        """Return the values of (subsets, held-out rows, pairs), which is overwritten."""
        errors = np.full((len(decisions), len(folds)), _LIBSVM_ERROR)
        if not self._task.n_classes:
            return SubsetValues(decisions, errors)
        unsure = self._outputs.may_change_label(decisions, _LIBSVM_ERROR)
        kept = self._outputs.kept(decisions, self._task.folds.test_sets.select(folds))
        return SubsetValues(-kept if self.n_outputs == 1 else kept, errors, unsure)
