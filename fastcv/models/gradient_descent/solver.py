"""`GradientDescentLogistic`: the folds step together, each in its own scaled coordinates.

A problem is one class against the rest in one fold. Folds share one design matrix, and a fold's
scaler is a shift and a scale of its columns.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.errors import Declined
from fastcv.fold_stats.linear import design
from fastcv.fold_stats.moments import FoldMoments, Moments
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.gradient_descent.descent import (
    STABILITY_LIMIT,
    Problems,
    class_signs,
    descend,
    largest_eigenvalue,
    probabilities,
    warn_unstable,
)
from fastcv.models.gradient_descent.spec import LANES, GradientDescent
from fastcv.models.links import SCORES

_LINK = {**SCORES, "predict_proba": probabilities}
# Rows or columns × classes × folds in a batch, which bounds its tables to about 8 MB each.
_BATCH_ENTRIES = 2**20
# A fold whose mean is this many of its own scales from the shared centre loses 4 digits.
_FARTHEST_MEAN = 1e4
# A variance within this factor of a scaler's threshold for a constant column could round to it.
_CONSTANT_MARGIN = 16.0


def solve(task: Task[GradientDescent]) -> Iterator[Batch]:
    """Yield batches of held-out logits, and then warn once if the rate is unstable in any fold."""
    if task.n_classes < 2:
        raise Declined("logistic regression needs two or more classes")
    shared = _SharedDesign(task)
    workers = task.rows.workers
    n_folds = len(task.folds)
    entries_per_fold = len(shared.signs) * max(shared.design.shape)
    max_folds = max(LANES, _BATCH_ENTRIES // entries_per_fold)
    folds_per_thread = math.ceil(n_folds / workers.n_threads)
    batches = split_evenly(indices(n_folds), min(max_folds, folds_per_thread))

    n_unstable = np.zeros(len(task.models), dtype=np.int64)
    safe_rate = np.inf
    for batch, batch_n_unstable, batch_safe_rate in workers.map(shared.solve, batches):
        n_unstable = n_unstable + batch_n_unstable
        safe_rate = min(safe_rate, batch_safe_rate)
        yield batch
    if n_unstable.any():  # name the smallest rate that is unstable
        rates = np.array([model.schedule.learning_rate for model in task.models])
        candidate = int(np.where(n_unstable > 0, rates, np.inf).argmin())
        where = f"in {n_unstable[candidate]} of {n_folds} folds"
        warn_unstable(rates[candidate], safe_rate, where)


class _SharedDesign:
    """The design matrix that all folds read. It is centred only if their scalers centre."""

    def __init__(self, task: Task[GradientDescent]) -> None:
        self.task = task
        self.signs = class_signs(task.target, task.n_classes)
        self.has_every_class = task.folds.trains_on_all(task.target, task.n_classes)
        self.moments = None
        overall_moments = None
        if task.scaler is not None:
            self.moments = FoldMoments(task.rows, task.scaler.weight)
            overall_moments = self.moments.overall
        self.centre, self.scale = self._scaling(overall_moments, n_fits=1)
        self.design = design(task.rows.X, self.centre[0, :-1], task.rows.n_columns + 1)
        self.spectral_norm = np.sqrt(largest_eigenvalue(self.design / self.scale))
        if not np.isfinite(self.spectral_norm):
            raise Declined("X is so large that its squares overflow: rescale it")

    def solve(self, chosen: IntArray) -> tuple[Batch, IntArray, float]:
        """Run every candidate on the chosen folds.

        Return their batch, each candidate's number of unstable folds, and a rate that is safe in
        all of them. A fold is marked for a refit if it lacks a class, or if rounding could change
        its scaler or, where the descent is stable, its result.
        """
        task = self.task
        problems_per_fold = len(self.signs)
        train_counts = task.folds.train_counts(chosen)
        shift, scale, is_trusted = self._fold_coordinates(chosen)
        safe_rates = self._safe_rates(train_counts, shift, scale)
        is_trusted &= self.has_every_class[chosen] & (safe_rates > 0)
        # The problems go class by class, since the folds of one class tend to stop together.
        problems = Problems(
            design=self.design,
            signed_counts=(self.signs[:, None] * train_counts).reshape(-1, len(self.design)),
            shift=np.tile(shift, (problems_per_fold, 1)),
            scale=np.tile(scale, (problems_per_fold, 1)),
        )
        problem_safe_rates = np.tile(safe_rates, problems_per_fold)
        test_sets = task.folds.test_sets.select(chosen)
        held_out_X = self.design[test_sets.rows] - test_sets.spread(shift)
        held_out_X /= test_sets.spread(scale)

        def in_any_class(by_problem: BoolArray) -> BoolArray:
            """Turn a flag for each problem into one for each fold."""
            return np.asarray(by_problem.reshape(problems_per_fold, -1).any(axis=0))

        values = []
        status = []
        n_unstable = []
        for model in task.models:
            paths = descend(problems, model.schedule, problem_safe_rates, task.rows.workers)
            coefs_by_class = paths.coef.reshape(problems_per_fold, len(chosen), -1)
            logits = np.column_stack(
                [(held_out_X * test_sets.spread(coefs)).sum(axis=1) for coefs in coefs_by_class]
            )
            is_unstable = in_any_class(paths.unstable)
            is_inexact = in_any_class(paths.stop_is_uncertain | (paths.rounding > task.rtol))
            # A refit of an unstable fold would be no less arbitrary.
            needs_refit = is_inexact & ~is_unstable
            is_solved = (
                is_trusted & ~needs_refit & np.isfinite(test_sets.reduce(logits.sum(axis=1)))
            )
            values.append(logits[:, 0] if problems_per_fold == 1 else logits)
            status.append(np.where(is_solved, Status.SOLVED, Status.RESCUE))
            n_unstable.append(np.count_nonzero(is_unstable & is_solved))
        batch = Batch(
            candidates=indices(len(values)),
            folds=chosen,
            values=np.array(values),
            link=_LINK,
            status=np.array(status),
        )
        return batch, np.array(n_unstable), safe_rates[is_trusted].min(initial=np.inf)

    def _safe_rates(self, train_counts: Array, shift: FloatArray, scale: FloatArray) -> FloatArray:
        """Return a learning rate that is sure to be stable in each fold, (folds,).

        A fold's design is the overall one with its columns stretched, less a matrix of rank one.
        The sum of their norms bounds its own.
        """
        norm_bound = self.spectral_norm * (self.scale / scale).max(axis=1)
        norm_bound += np.sqrt(len(self.design)) * row_norms(shift / scale)
        return STABILITY_LIMIT / (train_counts.max(axis=1) * norm_bound**2)

    def _fold_coordinates(self, chosen: IntArray) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return each fold's shift from the shared centre, its scale, and whether to trust them.

        The first two are (folds, coefficients), and the last is (folds,). A fold is not trusted,
        and so is refitted, if its shift costs too many digits or a column is nearly constant.
        """
        moments = None
        if self.moments is not None:
            moments = self.moments.of_folds(self.task.folds, chosen)
        mean, scale = self._scaling(moments, n_fits=len(chosen))
        shift = mean - self.centre
        is_trusted = np.asarray((np.abs(shift) <= _FARTHEST_MEAN * scale).all(axis=1))
        if moments is not None:
            # The fold's own scaler may or may not take such a column for constant.
            is_borderline = moments.is_constant(margin=_CONSTANT_MARGIN) & (moments.variance > 0)
            is_trusted &= ~is_borderline.any(axis=1)
        return shift, scale, is_trusted

    def _scaling(self, moments: Moments | None, n_fits: int) -> tuple[FloatArray, FloatArray]:
        """Return what scalers with these moments subtract from the columns, and divide them by.

        Both are (fits, coefficients). The intercept, and every column if there is no scaler, gets
        0 and 1.
        """
        scaler = self.task.scaler
        shape = (n_fits, self.task.rows.n_columns + 1)
        mean = np.zeros(shape)
        scale = np.ones(shape)
        if scaler is not None and moments is not None:
            if scaler.shifts:
                mean[:, :-1] = moments.mean
            if scaler.scales:
                scale[:, :-1] = np.sqrt(moments.squared_scales())
        return mean, scale
