"""Fits blocks of folds from sums over all rows, and each inexact fold again from its own SVD.

A downdate gets a fold's components by subtracting its held-out rows from those sums. A result that
is still not trusted after the SVD is refitted by scikit-learn.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import Declined
from fastcv.fold_stats.moments import FoldMoments
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import IDENTITY
from fastcv.models.pcr.components import (
    Decompose,
    RankOneDowndate,
    RegressionData,
    ScatterDowndate,
    components_from_rows,
    decompose_by_gram,
    decompose_by_svd,
    with_extra_components,
)
from fastcv.models.pcr.regression import TOLERANCE, PathPredictions, RegressionPath
from fastcv.models.pcr.spec import PCR

# A variance within this factor of the scaler's test for a constant column could go either way.
_CONSTANT_MARGIN = 4.0


def solve(task: Task[PCR]) -> Iterator[Batch]:
    """Yield batches of held-out predictions, (candidates, held-out rows, targets)."""
    try:
        yield from _PCRSolver(task).batches()
    except np.linalg.LinAlgError as error:
        raise Declined("the principal components can't be found: rescale X") from error


class _PCRSolver:
    """Solves one task, whose candidates differ in `n_components` and `alpha`."""

    def __init__(self, task: Task[PCR]) -> None:
        self.task = task
        self.folds = task.folds
        self.path = RegressionPath(task.models, task.rows.n_columns, task.target)
        self.data = RegressionData(
            X=task.rows.take(slice(None)),
            y=task.target,
            weight=task.weight,
            intercept=self.path.regression.intercept,
        )
        self.scaler_moments: FoldMoments | None = None
        if task.scaler and task.scaler.scales:
            self.scaler_moments = FoldMoments(task.rows, task.scaler.weight)
        self.downdate = self._make_downdate()
        self.decompose: Decompose = decompose_by_gram
        if isinstance(self.downdate, ScatterDowndate) and self._scatter_is_too_inexact():
            self.downdate = None
            self.decompose = decompose_by_svd

    def _make_downdate(self) -> RankOneDowndate | ScatterDowndate | None:
        """Return what finds a fold's components from sums over all rows, or None if nothing can.

        Folds must train on all other rows. Leave-one-out without scaling then takes a rank-one
        update, and other folds of tall data subtract from the scatter matrix.
        """
        n_rows, n_columns = self.data.X.shape
        n_components = self.path.n_components_needed(n_train=n_rows - 1)
        if not self.folds.complementary or n_components == 0:
            return None
        if self.folds.test_sets.single_rows and self.scaler_moments is None:
            return RankOneDowndate(self.data, n_components)
        if n_rows > n_columns:
            return ScatterDowndate(self.data)
        return None

    def _scatter_is_too_inexact(self) -> bool:
        """Return whether the scatter matrix of all rows already loses too many digits.

        Nearly every fold would then need its own SVD after its downdate.
        """
        assert isinstance(self.downdate, ScatterDowndate)
        n_components = self.path.n_components_needed(self.folds.n_rows - 1)
        return self.downdate.angle_error(self._overall_scale(), n_components) > TOLERANCE

    def _overall_scale(self) -> FloatArray:
        """Return what the fit on all rows divides the columns by, (columns or 1,)."""
        if self.scaler_moments is None:
            return np.ones(1)
        return np.asarray(np.sqrt(self.scaler_moments.overall.squared_scales()[0]))

    def batches(self) -> Iterator[Batch]:
        """Yield every fold's results. Small blocks are joined, as each batch has a fixed cost."""
        leverage = self._overall_leverage() if self.task.wants_leverage else None
        blocks = self._blocks()
        results = self.task.rows.workers.map(self._solve_block, blocks)
        waiting: list[PathPredictions] = []
        n_waiting_values = 0
        first_fold = 0
        for block, predictions in zip(blocks, results, strict=True):
            self.task.progress.advance(predictions.trusted.size)
            waiting.append(predictions)
            n_waiting_values += predictions.values.size
            if n_waiting_values < batch_sizes.MEMORY_ENTRIES and block is not blocks[-1]:
                continue
            next_fold = block[-1] + 1
            yield _joined_batch(waiting, indices(next_fold)[first_fold:], leverage)
            waiting = []
            n_waiting_values = 0
            first_fold = next_fold
            leverage = None  # only one batch needs to carry it

    def _blocks(self) -> list[IntArray]:
        """Return runs of consecutive folds to solve together. They hold out equally many rows."""
        all_folds = indices(len(self.folds))
        if self.downdate is None:
            return split_evenly(all_folds, size=1)
        n_rows, n_columns = self.data.X.shape
        n_targets = self.data.y.shape[1]
        n_held_out = self.folds.test_sets.largest
        n_components = self.path.n_components_needed(n_train=n_rows - 1)
        # What is counted is a fold's largest array: of its decomposition, or of its regressions.
        if isinstance(self.downdate, RankOneDowndate):
            decomposition_entries = n_components * min(n_rows, n_columns)
        else:
            decomposition_entries = n_columns * max(n_columns, n_held_out)
        n_predictions = len(self.task.models) * n_held_out
        regression_entries = max(n_components, n_predictions) * max(n_components, n_targets)
        size = batch_sizes.SHARED_CACHE_ENTRIES // max(decomposition_entries, regression_entries)
        size_changes = np.flatnonzero(np.diff(self.folds.test_sets.sizes)) + 1
        runs = np.split(all_folds, size_changes)
        return [block for run in runs for block in split_evenly(run, size)]

    def _solve_block(self, block: IntArray) -> PathPredictions:
        """Solve some folds in the cheapest way, and then each untrusted one by its own SVD."""
        folds = self.folds
        path = self.path
        test_sets = folds.test_sets.select(block).rows.reshape(len(block), -1)
        if folds.complementary:
            n_train = folds.n_rows - test_sets.shape[1]
        else:
            n_train = len(folds.train(block[0]))
        n_components = path.n_components_needed(n_train)
        if n_components == 0:
            return self._all_untrusted(test_sets)
        scales, has_sure_scales = self._fold_scales(block)

        def from_rows(position: int, decompose: Decompose) -> PathPredictions:
            count = n_components
            if decompose is decompose_by_svd:
                count = with_extra_components(self.data, n_components, n_train)
            components = components_from_rows(
                self.data,
                train=folds.train(block[position]),
                test=test_sets[position],
                scale=scales[position],
                n_components=count,
                decompose=decompose,
            )
            return path.predict(components)

        if self.downdate is None:  # the block is then a single fold
            predictions = from_rows(0, self.decompose)
        else:
            predictions = path.predict(self.downdate.without(test_sets, scales, n_components))

        is_trusted = predictions.trusted[path.possible(n_train)].all(axis=0)
        may_improve = has_sure_scales & (self.decompose is not decompose_by_svd)
        for position in np.flatnonzero(may_improve & ~is_trusted).tolist():
            retry = from_rows(position, decompose_by_svd)
            predictions.values[:, position] = retry.values[:, 0]
            predictions.trusted[:, position] = retry.trusted[:, 0]
            predictions.leverage[position] = retry.leverage[0]
        predictions.trusted[:, ~has_sure_scales] = False
        return predictions

    def _all_untrusted(self, test_sets: IntArray) -> PathPredictions:
        """Return results that get every candidate refitted, where none has enough rows or columns.

        `test_sets` is (folds, held-out rows).
        """
        n_candidates = len(self.task.models)
        n_folds, n_held_out = test_sets.shape
        return PathPredictions(
            values=np.zeros((n_candidates, n_folds, n_held_out, self.data.y.shape[1])),
            trusted=np.zeros((n_candidates, n_folds), dtype=bool),
            leverage=np.zeros((n_folds, n_held_out)),
        )

    def _fold_scales(self, block: IntArray) -> tuple[FloatArray, BoolArray]:
        """Return what each fold divides the columns by, (folds, columns or 1).

        The second result is (folds,): whether scikit-learn's scaler is sure to agree. It may not
        where a variance is on the edge of its test for a constant column, and the fold is then
        refitted.
        """
        if self.scaler_moments is None:
            return np.ones((len(block), 1)), np.ones(len(block), dtype=bool)
        moments = self.scaler_moments.of_folds(self.folds, block)
        squared_scales = moments.squared_scales()
        is_sure = moments.is_constant(_CONSTANT_MARGIN) == moments.is_constant(1 / _CONSTANT_MARGIN)
        is_sure &= np.isfinite(squared_scales)
        return np.sqrt(np.where(is_sure, squared_scales, 1.0)), is_sure.all(axis=1)

    def _overall_leverage(self) -> FloatArray | None:
        """Return each row's leverage in the first candidate's regression on all rows, (rows,).

        Return None if that fit is impossible, or could change with rounding.
        """
        data = self.data
        rows = indices(self.folds.n_rows)
        path = RegressionPath(self.task.models[:1], data.X.shape[1], data.y)
        n_components = path.n_components_needed(n_train=len(rows))
        if n_components == 0:
            return None
        from_rows = partial(
            components_from_rows,
            data,
            train=rows,
            test=rows,
            scale=self._overall_scale(),
            n_components=n_components,
        )
        if isinstance(self.downdate, RankOneDowndate):
            predictions = path.predict(self.downdate.in_sample(n_components))
        else:
            predictions = path.predict(from_rows(decompose=decompose_by_gram))
        if not predictions.trusted.all():
            predictions = path.predict(from_rows(decompose=decompose_by_svd))
        if not predictions.trusted.all():
            return None
        weight = 1.0 if data.weight is None else data.weight
        return predictions.leverage[0] * weight


def _joined_batch(
    blocks: Sequence[PathPredictions], folds: IntArray, leverage: FloatArray | None
) -> Batch:
    """Return one batch from the results of consecutive blocks, which make up these `folds`."""
    n_candidates, _, _, n_targets = blocks[0].values.shape
    values = [block.values.reshape(n_candidates, -1, n_targets) for block in blocks]
    trusted = np.concatenate([block.trusted for block in blocks], axis=1)
    return Batch(
        candidates=indices(n_candidates),
        folds=folds,
        values=np.concatenate(values, axis=1),
        link=IDENTITY,
        status=np.where(trusted, Status.SOLVED, Status.RESCUE),
        risk=np.concatenate([block.leverage.max(axis=1) for block in blocks]),
        leverage=leverage,
    )
