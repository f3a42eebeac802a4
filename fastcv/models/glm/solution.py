"""The held-out predictors as the tiers settle them, and the test that a fold must pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, as_run, split_evenly
from fastcv.folds.folds import Folds
from fastcv.models.contract import Status, Task
from fastcv.models.glm.base import Base
from fastcv.models.glm.frames import Frames

# The part of the tolerance that the bounds may use. The rest is for rounding, here and in a refit.
SAFETY = 0.5
# From this many rows, a fold's extremes are nearly those of all rows, and not worth finding.
_LARGE_FOLD = 500
# Unless a row of no weight reaches this many times further than all others: that costs a pass.
_WILD_REACH = 30
# Logits lie a few times this far apart, times the number of rows. A higher one wastes passes.
_HOPEFUL = 1


Optima = dict[bytes, tuple[FloatArray, FloatArray]]
"""For each batch of large folds: their last coefficients, and the loss gradient there. The next
penalty on a path starts from them."""
Mapped = tuple[Callable[[IntArray], Frames], int]
"""Behind fitted steps: what gives the frames of a batch of folds, and the most folds in one."""


def distance_bound(gradient: FloatArray, floor: FloatArray, rate: FloatArray | float) -> FloatArray:
    """How far the optimum can be from a point, or infinity if none is proved to exist.

    `gradient` bounds the gradient's length at the point, the Hessian there is at least `floor`,
    and a step of length t keeps it above floor · e^(−rate · t), all in one metric. So the slope
    has turned by t = g / (floor − rate · g).
    """
    margin = floor - rate * gradient
    return np.where(margin > 0, gradient / margin, np.inf)


def allowed_distance(
    rtol: float, reach: FloatArray | float, least: FloatArray | float, moved: FloatArray
) -> FloatArray:
    """How far a fold may be from its optimum, where it is `moved` from the base.

    `reach` and the `least` size of a predictor are the extremes among its rows, at the base.
    """
    share = SAFETY * rtol
    return share * np.maximum(1.0, (least - reach * moved) / (1 + share)) / reach


def are_large(folds: Folds) -> bool:
    return len(folds.tests.rows) > _LARGE_FOLD * len(folds)


def over_predictors(predictors: FloatArray, extreme: Callable[..., FloatArray]) -> FloatArray:
    return np.abs(predictors) if predictors.ndim == 1 else extreme(np.abs(predictors), axis=1)


def margins(logits: FloatArray) -> FloatArray:
    """How far each of a row's logits can move before its label changes."""
    if logits.size == len(logits):
        return np.abs(logits.ravel())
    second, first = np.sort(logits, axis=1)[:, -2:].T
    return (first - second) / 2


def allowed_by_labels(tests: Segments, logits: FloatArray, reach: FloatArray) -> FloatArray:
    """How far each fold may be from its optimum, if only the labels of these rows are wanted."""
    return tests.reduce(SAFETY * margins(logits) / reach, np.minimum)


class Solution:
    def __init__(
        self, base: Base, task: Task, optima: Optima, mapped: Mapped | None = None
    ) -> None:
        folds = task.folds
        self.mapped = mapped
        self.base = base
        self.folds = folds
        self.rtol = task.rtol
        self.progress = task.progress
        self.optima = optima
        self.only_labels = task.wants_only_labels
        tests = folds.tests
        self.predictors = np.zeros((len(tests.rows), *base.predictors.shape[1:]))
        self.status = np.full(len(folds), Status.RESCUE, dtype=np.int8)
        self.coefs = np.zeros((len(folds), len(base.coef))) if task.wants_coefficients else None
        """If they are wanted, the tolerance holds on every row."""
        self.starts: dict[int, FloatArray] = {}
        """Coefficients that descent reached but could not prove, by fold."""

    def risk(self) -> FloatArray:
        tests = self.folds.tests
        moves = self.predictors - self.base.predictors[tests.rows]
        return tests.reduce(over_predictors(moves, np.max), np.maximum)

    @cached_property
    def extremes(self) -> list[tuple[float, float]]:
        """A reach and a least predictor that stand for all tame rows, and a pair for the wild."""
        reach = self.base.reach
        if (tame := reach <= _WILD_REACH * self.base.widest_reach).all():
            return [(reach.max(), 0.0)]
        least = (over_predictors(self.base.predictors[~tame], np.min) / reach[~tame]).min()
        return [(reach[tame].max(), 0.0), (reach.max(), least * reach.max())]

    def allowed_distance(self, chosen: IntArray, moved: FloatArray) -> FloatArray:
        """The least that any row asked of each fold allows, or a bound on that."""
        base = self.base
        if self.coefs is not None or (are_large(self.folds) and len(self.extremes) == 1):
            return np.min([allowed_distance(self.rtol, *row, moved) for row in self.extremes], 0)
        own = self.folds.tests.select(chosen)
        predictors = over_predictors(base.predictors[own.rows], np.min)
        by_row = allowed_distance(self.rtol, base.reach[own.rows], predictors, own.spread(moved))
        return own.reduce(by_row, np.minimum)

    def is_within_tolerance(
        self, chosen: IntArray, moved: FloatArray, distance: FloatArray
    ) -> BoolArray:
        """For folds that are `moved` from the base and within `distance` of their optimum."""
        return distance < self.allowed_distance(chosen, moved)

    def has_sure_labels(
        self, chosen: IntArray, coefs: FloatArray, distance: FloatArray
    ) -> BoolArray:
        """Whether only labels are wanted, and no point within `distance` gives another."""
        sure = np.zeros(len(chosen), dtype=bool)
        sizes = self.folds.tests.sizes[chosen]
        # Among many rows one is bound to be near the boundary, and finding it costs a pass.
        hopeful = (sizes == 1) | (distance * self.extremes[0][0] * sizes < _HOPEFUL)
        if self.only_labels and (hopeful := hopeful & np.isfinite(distance)).any():
            own = self.folds.tests.select(chosen[hopeful])
            predictors = self.base.problem.predictors(own, coefs[hopeful])
            allowed = allowed_by_labels(own, predictors, self.base.reach[own.rows])
            sure[hopeful] = distance[hopeful] < allowed
        return sure

    def settle(self, chosen: IntArray, predictors: FloatArray) -> None:
        everyone = len(chosen) == len(self.folds)
        self.predictors[... if everyone else self.folds.tests.positions(chosen)] = predictors
        self.status[chosen] = Status.SOLVED
        self.progress.advance(len(chosen))

    def offer(
        self, chosen: IntArray, predictors: FloatArray, proved: BoolArray, coefs: Any = None
    ) -> None:
        """`settle` those of these folds that are proved."""
        run = as_run(chosen)
        if self.coefs is not None:
            self.coefs[run] = coefs
        if self.folds.tests.single_rows and isinstance(run, slice):
            np.copyto(self.predictors[run].T, predictors.T, where=proved)
            np.copyto(self.status[run], int(Status.SOLVED), where=proved)
            self.progress.advance(int(np.count_nonzero(proved)))
        else:
            self.settle(chosen[proved], predictors[self.folds.tests.select(chosen).spread(proved)])

    def settle_at(self, chosen: IntArray, coefs: FloatArray) -> None:
        if self.coefs is not None:
            self.coefs[chosen] = coefs
        if len(chosen):
            tests = self.folds.tests.select(chosen)
            self.settle(chosen, self.base.problem.predictors(tests, coefs))

    def in_batches(self, work: Callable[[IntArray], object], chosen: IntArray, size: int) -> None:
        """Run `work` on batches of folds. If they are few, its passes get the threads instead."""
        workers = self.base.problem.rows.workers
        batches = split_evenly(chosen, size)
        if 1 < len(batches) < 8 * workers.n_threads:  # even out the threads' shares
            batches = np.array_split(
                chosen, min(len(chosen), len(batches) + -len(batches) % workers.n_threads)
            )
        for _ in workers.spread(work, batches):
            pass
