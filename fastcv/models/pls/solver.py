"""Solves PLS in blocks of folds. One matrix product advances a block by one component.

A fold that stays unsolved is refitted by scikit-learn. A fold's map is its fitted preprocessing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import Declined
from fastcv.fold_stats.linear import Coefficients
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import solve_from_maps
from fastcv.models.links import IDENTITY, winners
from fastcv.models.pls.blocks import CentredTargets, FoldBlock, mapped_block
from fastcv.models.pls.components import PLSComponents, extract_components
from fastcv.models.pls.shared_rows import SharedMatrix
from fastcv.models.pls.spec import PLS, indicators, scores_of
from fastcv.preprocessing.maps.fold_map import Map

# Folds per block: enough for the matrix product to run near full speed, and few enough that
# their rotations and loadings stay in cache.
_BLOCK_FOLDS = 64
# Under this many multiply-adds, a second thread costs more than it saves.
_MIN_THREADED_WORK = 2e7
# One component of a refit takes as long as this many of an SVD's passes over X.
_PASSES_PER_REFIT_COMPONENT = 2
# The contract's tolerance, relative to std(y).
_TOLERANCE = 1e-9

_CLASSIFIER_LINK = {
    "decision_function": scores_of,
    "predict": lambda values: winners(scores_of(values)),
}


def solve(task: Task[PLS]) -> Iterator[Batch]:
    """Yield batches of held-out predictions, (candidates, held-out rows, targets).

    A classifier predicts its classes' indicators. A fold that lacks a class then has a constant
    target, and so is refitted.
    """
    if not task.n_classes:
        yield from _PLSSolver(task).batches()
        return
    regression = replace(task, target=indicators(task.target, task.n_classes), classes=None)
    for batch in _PLSSolver(regression).batches():
        yield replace(batch, link=_CLASSIFIER_LINK)


class _PLSSolver:
    """Solves one task with numeric targets. Its candidates differ in `n_components`."""

    def __init__(self, task: Task[PLS]) -> None:
        one_class = np.zeros(task.folds.n_rows, dtype=np.int64)
        n_training_rows = task.folds.train_tally(one_class, 1)
        if n_training_rows.min() < 2:
            raise Declined("PLS needs two training rows in every fold")
        self.task = task
        self.targets = CentredTargets(task)
        self.n_asked = np.array([model.n_components for model in task.models])
        # How many components to extract, and how many of those each candidate uses.
        self.n_extracted = int(min(self.n_asked.max(), task.rows.n_rows, task.rows.n_columns))
        self.n_used = np.minimum(self.n_asked, self.n_extracted)

    def batches(self) -> Iterator[Batch]:
        """Yield every fold's results. Blocks with an unsolved fold come last.

        They get a second try along X's singular vectors, if that SVD costs less than their refits.
        """
        task = self.task
        if task.maps:
            yield from solve_from_maps(task, self._solve_mapped)
            return
        matrix = SharedMatrix(task, self.targets, self.n_extracted)
        leverage = None
        if task.wants_leverage:
            leverage = _overall_leverage(matrix, n_components=self.n_used[0])
        blocks = split_evenly(indices(len(task.folds)), self._block_size(matrix))

        unsolved = []
        for batch in self._solve_blocks(matrix, blocks):
            if (batch.status == Status.SOLVED).all():
                yield replace(batch, leverage=leverage)
            else:
                unsolved.append(replace(batch, leverage=leverage))
        n_refits = sum(np.count_nonzero(batch.status != Status.SOLVED) for batch in unsolved)
        svd_passes = min(matrix.X.shape)
        if n_refits * self.n_extracted * _PASSES_PER_REFIT_COMPONENT > svd_passes:
            self._retry_along_singular_vectors(unsolved)
        yield from unsolved

    def _retry_along_singular_vectors(self, batches: Sequence[Batch]) -> None:
        """Solve the batches again on X rotated to its singular vectors, where rounding hurts less.

        What was unsolved and now is solved is replaced in place.
        """
        matrix = SharedMatrix(self.task, self.targets, self.n_extracted, singular=True)
        retries = self._solve_blocks(matrix, [batch.folds for batch in batches])
        for batch, retry in zip(batches, retries, strict=True):
            is_mended = (batch.status != Status.SOLVED) & (retry.status == Status.SOLVED)
            row_is_mended = self.task.folds.test_sets.select(batch.folds).spread(is_mended.T).T
            batch.values[row_is_mended] = retry.values[row_is_mended]
            batch.status[is_mended] = Status.SOLVED
            if batch.coefficients and retry.coefficients:
                batch.coefficients.values[is_mended] = retry.coefficients.values[is_mended]

    def _block_size(self, matrix: SharedMatrix) -> int:
        """Return the number of folds in a block: what fits in memory, shared evenly by threads."""
        folds = self.task.folds
        n_rows, n_columns = matrix.X.shape
        n_targets = self.targets.Y.shape[1]
        # A fold holds its rotations, loadings and S, and its held-out scores and predictions.
        fold_entries = (2 * self.n_extracted + n_targets) * n_columns
        fold_entries += folds.test_sets.largest * self.n_extracted * (n_targets + 2)
        if matrix.gram is None:
            fold_entries += 2 * n_rows  # a count and a score for every row
        size = max(1, min(_BLOCK_FOLDS, batch_sizes.MAX_ENTRIES // fold_entries))
        if len(folds) * self.n_extracted * matrix.X.size < _MIN_THREADED_WORK:
            return size
        n_threads = self.task.rows.workers.n_threads
        blocks_per_thread = math.ceil(len(folds) / (size * n_threads))
        return math.ceil(len(folds) / (blocks_per_thread * n_threads))

    def _solve_blocks(self, matrix: SharedMatrix, blocks: Sequence[IntArray]) -> Iterator[Batch]:
        """Return a batch for each array of fold numbers, solved on the workers' threads."""

        def solve_block(folds: IntArray) -> Batch:
            return self._solve_block(matrix.block(self.task.folds, folds), folds, matrix)

        return self.task.rows.workers.map(solve_block, blocks)

    def _solve_mapped(self, fold_maps: Map) -> Batch:
        """Return the batch of the folds that these maps belong to."""
        block = mapped_block(self.task, self.targets, fold_maps)
        return self._solve_block(block, fold_maps.fold_numbers, matrix=None)

    def _solve_block(self, block: FoldBlock, folds: IntArray, matrix: SharedMatrix | None) -> Batch:
        """Return the batch of one block, which was made from `matrix`, or else from maps.

        A candidate is refitted on a fold where its error may exceed the tolerance, or where it asks
        for more components than the fold has.
        """
        components = extract_components(block, self.n_extracted)
        last_component = self.n_used - 1
        errors = components.errors()[last_component]
        is_accurate = (errors <= _TOLERANCE * self.targets.std).all(axis=2)
        is_possible = self.n_asked[:, None] <= np.minimum(block.n_train - 1, self.n_extracted)
        is_solved = is_accurate & is_possible & block.is_well_defined
        coefficients = None
        if self.task.wants_coefficients:
            coefficients = self._coefficients(components, matrix)
        return Batch(
            candidates=indices(len(self.n_asked)),
            folds=folds,
            values=components.predictions()[last_component] + self.targets.centre,
            link=IDENTITY,
            status=np.where(is_solved, Status.SOLVED, Status.RESCUE),
            risk=block.test_sets.reduce(components.leverage(self.n_used[0]), np.maximum),
            coefficients=coefficients,
        )

    def _coefficients(self, components: PLSComponents, matrix: SharedMatrix | None) -> Coefficients:
        """Return each candidate's linear model on each fold of a block.

        They are on the task's columns if the block was made from `matrix`, and otherwise on each
        fold's mapped columns.
        """
        block = components.block
        slopes = np.stack([components.slopes(n_components) for n_components in self.n_used])
        # The intercept is the prediction at the centre, which in the block's X is `origin`.
        intercepts = np.einsum("afte,fe->aft", slopes, block.origin - block.mean)
        intercepts += block.y_mean + self.targets.centre
        if matrix is None:
            centre = np.zeros(slopes.shape[-1])
        else:
            centre = matrix.centre
            slopes = matrix.unrotated(slopes)
        return Coefficients(centre, np.concatenate([slopes, intercepts[..., None]], axis=-1))


def _overall_leverage(matrix: SharedMatrix, n_components: int) -> FloatArray:
    """Return each row's leverage under the fit on all rows, (rows,)."""
    rows = indices(len(matrix.X))
    # One fold, which both trains on all rows and is asked about them.
    overall = Folds(len(rows), Segments.of([rows]), indices(2), lambda _: rows, complementary=False)
    only_fold = indices(1)
    block = matrix.block(overall, only_fold)
    return extract_components(block, n_components).leverage(n_components)
