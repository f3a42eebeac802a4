"""PLS on subsets of the columns. On one fold, subsets of one size are solved as one block."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.fold_stats.moments import Moments
from fastcv.kernels.subsets import subset_rows
from fastcv.models.contract import Task
from fastcv.models.links import IDENTITY, SCORES
from fastcv.models.pls.blocks import CentredTargets, block_from_sums
from fastcv.models.pls.components import extract_components
from fastcv.models.pls.spec import PLS, indicators
from fastcv.models.subset_contract import Subsets, SubsetSolver, SubsetValues
from fastcv.models.subsets.columns import SharedColumns, solve_size_by_size
from fastcv.models.subsets.gram import NO_GRAMS, GramSystems
from fastcv.models.subsets.kernels.gram import FoldSystems
from fastcv.preprocessing.maps.scatter import Scatter


class PLSSubsets(SubsetSolver):
    """Gives a regressor's predictions, or a classifier's scores."""

    def __init__(self, task: Task[PLS]) -> None:
        self._is_binary = task.n_classes == 2
        self.link = SCORES if task.n_classes else IDENTITY
        if task.n_classes:
            task = replace(task, target=indicators(task.target, task.n_classes), classes=None)
        self._task = task
        self._targets = CentredTargets(task)
        self.n_outputs = task.target.shape[1]
        columns = SharedColumns(task, centred=True)
        self._data = columns.data
        self._shift = np.broadcast_to(columns.shift, (len(task.folds), columns.shift.shape[1]))
        self.fittable = columns.sound_folds
        self._moments = columns.moments(self._data, targets=self._targets.by_target)
        self._y_moments = self._targets.moments.of_folds(task.folds, indices(len(task.folds)))
        unused = np.empty((0, 0))  # the matrices are only read, and never solved
        systems = FoldSystems(
            grams=NO_GRAMS,
            means=self._moments.means,
            centre=self._moments.means[:, 0],
            diagonal=self._moments.squares[:, 0],
            sizes=unused,
            right_sides=self._moments.products,
            right_sizes=unused,
            offsets=unused,
            units=unused,
        )
        self._systems = GramSystems(self._data, systems, task.rows.workers)

    def prepare(self, size: int, n_subsets: float, is_step: bool) -> None:
        self._systems.prepare(size, n_subsets, is_step=False)

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        test_sets = self._task.folds.test_sets
        return solve_size_by_size(self._solve_alike, subsets, folds, test_sets, self.n_outputs)

    def _solve_alike(self, columns: IntArray, fold: int) -> tuple[FloatArray, FloatArray]:
        """Return the values and the errors of subsets of one size, on one fold."""
        n_subsets, size = columns.shape
        n_components = self._task.models[0].n_components
        test = self._task.folds.test_sets[fold]
        shape = (n_subsets, len(test), self.n_outputs)
        if n_components > min(size, self._moments.totals[fold, 0] - 1):
            return np.full(shape, np.nan), np.full(n_subsets, np.inf)

        same_fold = np.full(n_subsets, fold)
        y = self._y_moments
        y_moments = Moments(y.weight[same_fold], y.mean[same_fold], y.variance[same_fold])
        mean = self._moments.means[fold, 0, columns]
        squares = self._moments.squares[fold, 0, columns]
        sums = Scatter(
            weight=y_moments.weight,
            mean=mean,
            matrix=self._systems.grams(columns, fold),
            target_mean=y_moments.mean,
            Xty=self._moments.products[fold][:, columns].swapaxes(0, 1),
            uncancelled_norms=np.sqrt(squares + y_moments.weight[:, None] * mean**2),
        )
        block = block_from_sums(
            self._task,
            self._targets,
            sums,
            y_moments,
            held_out=subset_rows(self._data, fold, columns.ravel(), size, test).reshape(-1, size),
            starts=indices(n_subsets + 1) * len(test),
            shift=self._shift[fold, columns],
        )
        components = extract_components(block, n_components)
        values = (components.predictions()[-1] + self._targets.centre).reshape(shape)
        errors = (components.errors()[-1] / self._targets.std).max(axis=1)
        errors[~block.is_well_defined] = np.inf
        if self._is_binary:  # its score runs from −1 to 1
            return 2 * values - 1, 2 * errors
        return values, errors
