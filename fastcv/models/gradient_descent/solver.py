"""`GradientDescentLogistic`: the folds step together, each in its own scaled coordinates."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.errors import Declined
from fastcv.fold_stats.linear import design
from fastcv.fold_stats.moments import FoldMoments, Moments
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.gradient_descent.descent import (
    Problems,
    class_signs,
    descend,
    largest_eigenvalue,
    probabilities,
    warn_unstable,
)
from fastcv.models.links import SCORES

_LINK = {**SCORES, "predict_proba": probabilities}
# Rows or columns × classes × folds in a batch, which bounds its tables to about 8 MB each.
_BATCH_CELLS = 2**20
# A fold whose mean is this many of its own scales from the shared centre loses 4 digits.
_FARTHEST_MEAN = 1e4


def solve(task: Task) -> Iterator[Batch]:
    if task.n_classes < 2:
        raise Declined("logistic regression needs two or more classes")
    shared = _Shared(task)
    workers = task.rows.workers
    n_folds = len(task.folds)
    cells = len(shared.signs) * max(shared.design.shape)
    size = min(max(8, _BATCH_CELLS // cells), -(-n_folds // workers.n_threads))
    n_unstable = np.zeros(len(task.models), dtype=np.int64)
    safe_rate = np.inf
    for batch, unstable, safe in workers.map(shared.solve, split_evenly(indices(n_folds), size)):
        n_unstable = n_unstable + unstable
        safe_rate = min(safe_rate, safe)
        yield batch
    if n_unstable.any():
        rates = np.array([model.schedule.learning_rate for model in task.models])
        least = int(np.where(n_unstable > 0, rates, np.inf).argmin())
        warn_unstable(rates[least], safe_rate, f"in {n_unstable[least]} of {n_folds} folds")


class _Shared:
    """The design that all folds read. It is centred only if their scalers centre."""

    def __init__(self, task: Task) -> None:
        self.task = task
        scaler = task.scaler
        self.signs = class_signs(task.target, task.n_classes)
        self.complete = task.folds.trains_on_all(task.target, task.n_classes)
        self.moments = None if scaler is None else FoldMoments(task.rows, scaler.weight)
        overall = self.moments.overall if self.moments else None
        self.centre, self.scale = self._scaling(overall, 1)
        self.design = design(task.rows.X, self.centre[0, :-1], task.rows.n_columns + 1)
        self.norm = np.sqrt(largest_eigenvalue(self.design / self.scale))
        if not np.isfinite(self.norm):
            raise Declined("X is so large that its squares overflow: rescale it")

    def solve(self, chosen: IntArray) -> tuple[Batch, IntArray, float]:
        """The batch, each candidate's number of unstable folds, and a rate that is safe in all."""
        task = self.task
        n_problems = len(self.signs)
        counts = task.folds.train_counts(chosen)
        shift, scale, sound = self._coordinates(chosen)
        # The fold's design is the overall one with columns stretched, less a matrix of rank one.
        norm = self.norm * (self.scale / scale).max(axis=1)
        norm += np.sqrt(len(self.design)) * row_norms(shift / scale)
        safe_rate = 8 / (counts.max(axis=1) * norm**2)
        sound &= self.complete[chosen] & (safe_rate > 0)
        # Class by class, since folds of one class tend to stop together.
        signed = (self.signs[:, None] * counts).reshape(-1, len(self.design))
        problems = Problems(self.design, signed, *np.tile([shift, scale], (1, n_problems, 1)))
        tests = task.folds.tests.select(chosen)
        held_out = (self.design[tests.rows] - tests.spread(shift)) / tests.spread(scale)

        def in_fold(flags: BoolArray) -> BoolArray:
            return np.asarray(flags.reshape(n_problems, -1).any(axis=0))

        values = []
        status = []
        n_unstable = []
        for model in task.models:
            paths = descend(
                problems, model.schedule, np.tile(safe_rate, n_problems), task.rows.workers
            )
            coefs = paths.coef.reshape(n_problems, len(chosen), -1)
            logits = np.column_stack([(held_out * tests.spread(c)).sum(axis=1) for c in coefs])
            # A refit of an unstable fold would only be another throw of the dice.
            unstable = in_fold(paths.unstable)
            doubtful = in_fold(paths.close_call | (paths.rounding > task.rtol)) & ~unstable
            solved = sound & ~doubtful & np.isfinite(tests.reduce(logits.sum(axis=1)))
            values.append(logits[:, 0] if n_problems == 1 else logits)
            status.append(np.where(solved, Status.SOLVED, Status.RESCUE))
            n_unstable.append(np.count_nonzero(unstable & solved))
        batch = Batch(indices(len(values)), chosen, np.array(values), _LINK, np.array(status))
        return batch, np.array(n_unstable), safe_rate[sound].min(initial=np.inf)

    def _coordinates(self, chosen: IntArray) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Each fold's shift from the shared centre, its scale, and whether to trust them."""
        moments = self.moments.of_folds(self.task.folds, chosen) if self.moments else None
        mean, scale = self._scaling(moments, len(chosen))
        shift = mean - self.centre
        sound = np.asarray((np.abs(shift) <= _FARTHEST_MEAN * scale).all(axis=1))
        if moments is not None:
            # The fold's own scaler may or may not take such a column for constant.
            sound &= ~(moments.is_constant(margin=16.0) & (moments.variance > 0)).any(axis=1)
        return shift, scale, sound

    def _scaling(self, moments: Moments | None, count: int) -> tuple[FloatArray, FloatArray]:
        """What `count` scalers subtract from each column of the design, and divide it by."""
        scaler = self.task.scaler
        shape = (count, self.task.rows.n_columns + 1)
        mean = np.zeros(shape)
        scale = np.ones(shape)
        if scaler is not None and moments is not None:
            mean[:, :-1] = moments.mean if scaler.shifts else 0
            scale[:, :-1] = np.sqrt(moments.squared_scales()) if scaler.scales else 1
        return mean, scale
