"""Collects the held-out linear predictors as the cascade proves them, and judges its proofs.

The *cascade* starts every fold from the *base*, the fit on all rows, and tries ever dearer methods,
its *tiers*. A fold is *proved* once a bound puts it within tolerance of its optimum. A step of
*whitened* length t moves a row's predictor by at most t times the row's *norm*.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, slice_if_consecutive, split_evenly
from fastcv.fold_stats.linear import Coefficients
from fastcv.folds.folds import Folds
from fastcv.models.contract import Status, Task
from fastcv.models.glm.base import BaseFit
from fastcv.models.glm.bounds import absolute_by_row, allowed_by_labels, allowed_distance
from fastcv.models.glm.frames import Frames
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.remainder import SingleRows
from fastcv.models.glm.routes import gradient_work

# From this many rows, a fold's extremes are nearly those of all rows, and not worth finding.
_LARGE_FOLD_ROWS = 500
# A row of no weight is an outlier if its norm is this many times that of every training row.
_OUTLIER_NORM = 30
# Try to stop on labels when about this many rows or fewer are expected within the error bound of
# the boundary. A higher number wastes passes.
_MAX_ROWS_NEAR_BOUNDARY = 1
# The same where the test reads only the rows near the boundary, and stops at the first in doubt.
_MAX_NEAR_FOR_QUICK_TEST = 5
# With this many, most folds do stop.
_FEW_ROWS_NEAR_BOUNDARY = 0.7
# Single precision repays its copy of the rows from this many fits. A job whose passes have fewer
# multiply-adds (about 0.05 s each) would not repay compiling or loading its kernels.
_MIN_SINGLE_FITS = 16
_MIN_SINGLE_WORK = 5e8
# Its passes take as long for one fold as for 16, and as long as a pass in double for this many.
_MIN_SINGLE_FOLDS = 5
# With fewer batches than this for each thread, their number is made a multiple of the threads'.
_FEW_BATCHES_PER_THREAD = 8


class WarmStart(NamedTuple):
    """The optima of one batch of large folds, from which the next penalty on a path starts."""

    coefs: FloatArray
    loss_gradient: FloatArray
    """There, without the penalty."""

    @classmethod
    def at_optimum(cls, coefs: FloatArray, penalties: FloatArray) -> WarmStart:
        """Return the start at an optimum, where the loss's gradient cancels the penalty's."""
        return cls(coefs, -penalties * coefs)


WarmStarts = dict[bytes, WarmStart]
"""By the bytes of the batch's fold numbers."""


class RowExtreme(NamedTuple):
    """A worst case of some rows: a fit within its tolerance is within that of all of them."""

    norm: float
    """Its whitened norm."""
    size: float
    """Its absolute predictor under the base."""


@dataclass(frozen=True)
class MappedBatches:
    """Behind fitted pipeline steps: what preconditions a batch of folds, and its largest size."""

    frames_of: Callable[[IntArray], Frames]
    max_folds: int


def has_large_folds(folds: Folds) -> bool:
    """Return whether the folds hold out hundreds of rows each, on average."""
    return len(folds.test_sets.rows) > _LARGE_FOLD_ROWS * len(folds)


class CascadeSolution:
    """The state of all folds under one penalty. Threads may fill in different folds at once.

    Distances are whitened by the base's Hessian.
    """

    def __init__(
        self,
        base: BaseFit,
        task: Task,
        warm_starts: WarmStarts,
        mapped: MappedBatches | None = None,
    ) -> None:
        """Start with no fold solved. The tiers read `warm_starts`, and update it in place."""
        folds = task.folds
        self.base = base
        self.folds = folds
        self.warm_starts = warm_starts
        self.mapped = mapped
        self.rtol = task.rtol
        self.budget = task.budget
        self.only_labels = task.wants_only_labels
        self._progress = task.progress
        # The candidates that share a copy of the rows. One-vs-rest can't keep one for each part.
        is_only_part = task.n_classes <= 2 or base.predictors.ndim > 1
        self._n_sharing = max(1, len(task.models)) if is_only_part else 1
        self._single_rows = base.kept_rows if self._n_sharing > 1 else []
        self._wants_risk = task.wants_risk
        self.predictors = np.zeros((len(folds.test_sets.rows), *base.predictors.shape[1:]))
        self.status = np.full(len(folds), Status.RESCUE, dtype=np.int8)
        self.coefs: FloatArray | None = None
        """(folds, coefficients) if they are wanted. The tolerance then holds on every row."""
        if task.wants_coefficients:
            self.coefs = np.zeros((len(folds), len(base.coef)))
        self.unproved_coefs: dict[int, FloatArray] = {}
        """By fold, the coefficients at which descent converged without a proof."""

    def suits_single_precision(self, n_folds: int) -> bool:
        """Return whether descent on so many folds can use single precision, and would gain by it.

        The frames must hold each fold's true Hessian at the base, which rules out maps and a fold's
        own class weights.
        """
        problem = self.base.problem
        if self.mapped is not None or problem.factors is not None or not problem.has_single_rows:
            return False
        n_fits = n_folds * self._n_sharing
        if n_folds < _MIN_SINGLE_FOLDS or n_fits < _MIN_SINGLE_FITS:
            return False
        work = gradient_work(problem.rows.n_rows, problem.n_coefs, problem.penalty.n_predictors)
        return n_fits * work >= _MIN_SINGLE_WORK

    def single_rows(self) -> SingleRows:
        """Return the rows in single precision. The base keeps them, if a path can share them."""
        if not self._single_rows:
            self._single_rows.append(self.base.problem.single_rows(self.base))
        return self._single_rows[0]

    def as_outcome(self, coefficients: Coefficients | None) -> GlmOutcome:
        """Return the folds as they stand, with these coefficients. No tier may run after this."""
        self._single_rows = []  # frees them, unless the base keeps them
        risk = self.risk() if self._wants_risk else np.zeros(len(self.folds))
        return GlmOutcome(self.predictors, self.status, risk, coefficients)

    def risk(self) -> FloatArray:
        """Return each fold's largest move of a held-out predictor from the base's, (folds,).

        It ranks the folds by how hard they are, for a check against scikit-learn.
        """
        test_sets = self.folds.test_sets
        moves = self.predictors - self.base.predictors[test_sets.rows]
        return test_sets.reduce(absolute_by_row(moves, np.max), np.maximum)

    @cached_property
    def row_extremes(self) -> list[RowExtreme]:
        """One extreme that stands for all ordinary rows, and a second if there are outliers.

        They let the tolerance be asked of every row at once. An outlier is a row of no weight with
        a huge norm. That comes with a huge predictor, whose relative tolerance is as large.
        """
        norms = self.base.norms
        is_ordinary = norms <= _OUTLIER_NORM * self.base.max_training_norm
        if is_ordinary.all():
            return [RowExtreme(norm=norms.max(), size=0.0)]
        outlier_sizes = absolute_by_row(self.base.predictors[~is_ordinary], np.min)
        min_size_per_norm = (outlier_sizes / norms[~is_ordinary]).min()
        return [
            RowExtreme(norm=norms[is_ordinary].max(), size=0.0),
            RowExtreme(norm=norms.max(), size=min_size_per_norm * norms.max()),
        ]

    def allowed_distance(self, chosen: IntArray, moved: FloatArray) -> FloatArray:
        """Return how far each chosen fold may be from its optimum, once `moved` from the base.

        That is the least that any of its held-out rows allows, or any row at all if coefficients
        are wanted. Large folds take the second too if no row is an outlier, as it needs no look at
        their rows.
        """
        base = self.base
        if self.coefs is not None or (has_large_folds(self.folds) and len(self.row_extremes) == 1):
            by_extreme = [
                allowed_distance(self.rtol, row.norm, row.size, moved) for row in self.row_extremes
            ]
            return np.min(by_extreme, axis=0)
        test_sets = self.folds.test_sets.select(chosen)
        min_abs_predictors = absolute_by_row(base.predictors[test_sets.rows], np.min)
        by_row = allowed_distance(
            self.rtol, base.norms[test_sets.rows], min_abs_predictors, test_sets.spread(moved)
        )
        return test_sets.reduce(by_row, np.minimum)

    def is_within_tolerance(
        self, chosen: IntArray, moved: FloatArray, distance: FloatArray
    ) -> BoolArray:
        """Return whether being within `distance` of its optimum is enough for each chosen fold.

        `moved` is each one's distance from the base.
        """
        return distance < self.allowed_distance(chosen, moved)

    def likely_enough(self, chosen: IntArray, moved: FloatArray) -> FloatArray:
        """Estimate a distance from its optimum at which each chosen fold would be accepted."""
        allowed = self.allowed_distance(chosen, moved)
        if not self.only_labels:
            return allowed
        n_held_out = self.folds.test_sets.sizes[chosen]
        return np.maximum(
            allowed, _FEW_ROWS_NEAR_BOUNDARY / (self.row_extremes[0].norm * n_held_out)
        )

    def accept_sure_labels(
        self, chosen: IntArray, coefs: FloatArray, distance: FloatArray
    ) -> BoolArray:
        """Accept the folds whose labels hold within `distance` of `coefs`, and return which.

        A fold for which that is unlikely gets False untested, as the test takes a pass over its
        held-out rows.
        """
        is_sure = np.zeros(len(chosen), dtype=bool)
        n_held_out = self.folds.test_sets.sizes[chosen]
        n_near_boundary = distance * self.row_extremes[0].norm * n_held_out
        by_single_rows = self._labels_come_from_single_rows
        max_near = _MAX_NEAR_FOR_QUICK_TEST if by_single_rows else _MAX_ROWS_NEAR_BOUNDARY
        is_tested = ((n_held_out == 1) | (n_near_boundary < max_near)) & np.isfinite(distance)
        if not is_tested.any():
            return is_sure
        tested = chosen[is_tested]
        coefs = coefs[is_tested]
        distance = distance[is_tested]
        if by_single_rows:
            is_sure[is_tested] = self.single_rows().sure_labels(
                self.base, self.folds.test_sets, tested, coefs, distance, out=self.predictors
            )
            self.status[chosen[is_sure]] = Status.SOLVED
            self._progress.advance(int(np.count_nonzero(is_sure)))
        else:
            test_sets = self.folds.test_sets.select(tested)
            logits = self.base.problem.predictors(test_sets, coefs)
            allowed = allowed_by_labels(test_sets, logits, self.base.norms[test_sets.rows])
            is_sure[is_tested] = distance < allowed
            self.accept_proved(tested, logits, is_sure[is_tested], coefs)
        return is_sure

    @property
    def _labels_come_from_single_rows(self) -> bool:
        """Whether rows in single precision are at hand, and nothing but labels is wanted."""
        if self._wants_risk or self.coefs is not None or not has_large_folds(self.folds):
            return False
        return any(rows.gives_labels for rows in self._single_rows)

    def accept_proved(
        self,
        chosen: IntArray,
        predictors: FloatArray,
        is_proved: BoolArray,
        coefs: FloatArray | None = None,
    ) -> None:
        """Record the held-out predictors of those chosen folds that are proved.

        `predictors` and `coefs` cover all the chosen folds. `coefs` is needed if they are wanted.
        """
        positions = slice_if_consecutive(chosen)
        if self.coefs is not None:
            self.coefs[positions] = coefs
        if self.folds.test_sets.single_rows and isinstance(
            positions, slice
        ):  # no indexing is needed
            np.copyto(self.predictors[positions].T, predictors.T, where=is_proved)
            np.copyto(self.status[positions], int(Status.SOLVED), where=is_proved)
            self._progress.advance(int(np.count_nonzero(is_proved)))
        else:
            row_is_proved = np.repeat(is_proved, self.folds.test_sets.sizes[chosen])
            self._accept(chosen[is_proved], predictors[row_is_proved])

    def accept_coefs(self, chosen: IntArray, coefs: FloatArray) -> None:
        """Record the chosen folds as solved at these coefficients, (folds, coefficients)."""
        if self.coefs is not None:
            self.coefs[chosen] = coefs
        if len(chosen):
            test_sets = self.folds.test_sets.select(chosen)
            self._accept(chosen, self.base.problem.predictors(test_sets, coefs))

    def _accept(self, chosen: IntArray, predictors: FloatArray) -> None:
        """Record the chosen folds as solved, with these predictors for their held-out rows."""
        if len(chosen) == len(self.folds):
            self.predictors[...] = predictors
        else:
            self.predictors[self.folds.test_sets.positions(chosen)] = predictors
        self.status[chosen] = Status.SOLVED
        self._progress.advance(len(chosen))

    def in_batches(
        self, work: Callable[[IntArray], object], chosen: IntArray, max_folds: int
    ) -> None:
        """Run `work` on batches of the chosen folds, on the threads.

        With fewer batches than threads, the passes inside `work` get the threads instead.
        """
        workers = self.base.problem.rows.workers
        batches = split_evenly(chosen, max_folds)
        if 1 < len(batches) < _FEW_BATCHES_PER_THREAD * workers.n_threads:
            n_missing = -len(batches) % workers.n_threads
            batches = np.array_split(chosen, min(len(chosen), len(batches) + n_missing))
        for _ in workers.map_nested(work, batches):
            pass
