"""Fits blocks of folds from shared components, and each doubtful fold from its own SVD."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import Declined
from fastcv.fold_stats.moments import FoldMoments
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import NUMBERS
from fastcv.models.pcr.components import Data, Scatter, Secular, by_gram, by_svd, from_rows
from fastcv.models.pcr.regression import Fits, Path

# Numbers in the largest array of a block of folds: enough to hide Python's overhead, and few
# enough to stay in cache.
_BLOCK_ENTRIES = 2**19
# A variance within this factor of the scaler's test for a constant column could go either way.
_CONSTANT_MARGIN = 4.0


def solve(task: Task) -> Iterator[Batch]:
    try:
        yield from _Solver(task).batches()
    except np.linalg.LinAlgError as error:
        raise Declined("the principal components can't be found: rescale X") from error


class _Solver:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.folds = task.folds
        n, p = task.rows.X.shape
        self.path = Path(task.models, p, task.target)
        X = task.rows.take(slice(None))
        self.data = Data(X, task.target, task.weight, self.path.regression.intercept)
        scaler = task.scaler
        self.moments = FoldMoments(task.rows, scaler.weight) if scaler and scaler.scales else None
        self.shared: Scatter | Secular | None = None
        if self.folds.complementary and (depth := self.path.depth(n - 1)):
            if self.folds.tests.single_rows and self.moments is None:
                self.shared = Secular(self.data, depth)
            elif n > p:
                self.shared = Scatter(self.data)

    def batches(self) -> Iterator[Batch]:
        leverage = self._leverage() if self.task.wants_leverage else None
        candidates = indices(len(self.task.models))
        work = self._blocks()
        waiting: list[Fits] = []
        first = entries = 0
        for block, fits in zip(work, self.task.rows.workers.map(self._fit, work), strict=True):
            self.task.progress.advance(fits.trusted.size)
            waiting.append(fits)
            entries += fits.values.size
            if entries < batch_sizes.MEMORY_ENTRIES and block is not work[-1]:
                continue
            flat = [f.values.reshape(len(candidates), -1, f.values.shape[3]) for f in waiting]
            trusted = np.concatenate([f.trusted for f in waiting], axis=1)
            yield Batch(
                candidates,
                indices(block[-1] + 1)[first:],
                np.concatenate(flat, axis=1),
                NUMBERS,
                np.where(trusted, Status.SOLVED, Status.RESCUE),
                np.concatenate([f.leverage.max(axis=1) for f in waiting]),
                leverage,
            )
            waiting = []
            first = block[-1] + 1
            entries = 0
            leverage = None

    def _blocks(self) -> list[IntArray]:
        """Runs of folds that are solved together. They hold out equally many rows."""
        (n, p) = self.data.X.shape
        sizes = self.folds.tests.sizes
        if self.shared is None:
            return split_evenly(indices(len(sizes)), 1)
        depth = self.path.depth(n - 1)
        m = self.folds.tests.largest
        width = depth * min(n, p) if isinstance(self.shared, Secular) else p * max(p, m)
        outputs = max(depth, len(self.task.models) * m) * max(depth, self.data.y.shape[1])
        size = _BLOCK_ENTRIES // max(width, outputs)
        runs = np.split(indices(len(sizes)), np.flatnonzero(np.diff(sizes)) + 1)
        return [block for run in runs for block in split_evenly(run, size)]

    def _fit(self, block: IntArray) -> Fits:
        """The cheapest way first, and then an SVD for each fold that it leaves in doubt."""
        folds = self.folds
        path = self.path
        tests = folds.tests.select(block).rows.reshape(len(block), -1)
        n_train = (
            folds.n_rows - tests.shape[1] if folds.complementary else len(folds.train(block[0]))
        )
        depth = path.depth(n_train)
        if depth == 0:
            shape = (len(self.task.models), *tests.shape, self.data.y.shape[1])
            return Fits(np.zeros(shape), np.zeros(shape[:2], dtype=bool), np.zeros(tests.shape))
        scale, clear = self._scales(block)
        if self.shared is None:
            parts = from_rows(self.data, folds.train(block[0]), tests[0], scale[0], depth, by_gram)
        else:
            parts = self.shared.without(tests, scale, depth)
        fits = path.fit(parts)
        for i in np.flatnonzero(clear & ~fits.trusted[path.possible(n_train)].all(axis=0)):
            train = folds.train(block[i])
            again = path.fit(from_rows(self.data, train, tests[i], scale[i], depth, by_svd))
            fits.values[:, i] = again.values[:, 0]
            fits.trusted[:, i] = again.trusted[:, 0]
            fits.leverage[i] = again.leverage[0]
        fits.trusted[:, ~clear] = False
        return fits

    def _scales(self, block: IntArray) -> tuple[FloatArray, BoolArray]:
        """What each fold divides the columns by, and whether its scaler is sure to agree."""
        if self.moments is None:
            return np.ones((len(block), 1)), np.ones(len(block), dtype=bool)
        moments = self.moments.of_folds(self.folds, block)
        squares = moments.squared_scales()
        clear = moments.is_constant(_CONSTANT_MARGIN) == moments.is_constant(1 / _CONSTANT_MARGIN)
        clear &= np.isfinite(squares)
        return np.sqrt(np.where(clear, squares, 1.0)), clear.all(axis=1)

    def _leverage(self) -> FloatArray | None:
        """Of the first candidate's regression on all rows, unless rounding decides that fit."""
        data = self.data
        rows = indices(self.folds.n_rows)
        path = Path(self.task.models[:1], data.X.shape[1], data.y)
        if (depth := path.depth(len(rows))) == 0:
            return None
        squares = np.ones((1, 1)) if self.moments is None else self.moments.overall.squared_scales()
        scale = np.sqrt(squares[0])
        if isinstance(self.shared, Secular):
            fits = path.fit(self.shared.whole(depth))
        else:
            fits = path.fit(from_rows(data, rows, rows, scale, depth, by_gram))
        if not fits.trusted.all():
            fits = path.fit(from_rows(data, rows, rows, scale, depth, by_svd))
        weight = 1.0 if data.weight is None else data.weight
        return fits.leverage[0] * weight if fits.trusted.all() else None
