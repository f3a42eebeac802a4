"""`Ranked`: held-out rows in sets whose scores can be compared, and their ranking metrics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.metrics import ranking
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut, Responses

AREAS = (ranking.roc_auc, ranking.roc_auc_ovr, ranking.roc_auc_ovr_weighted)


def is_area(metric: object) -> bool:
    """Whether it is an area under ROC curves, and so a share of pairs."""
    return isinstance(metric, Metric) and metric.function in AREAS


def is_ranking(metric: object) -> bool:
    """Whether it compares the scores of different rows."""
    return isinstance(metric, Metric) and metric.function in (*AREAS, ranking.average_precision)


@dataclass(frozen=True)
class Contest:
    """One class against the rest, with an entry for each held-out row."""

    scores: FloatArray
    is_positive: BoolArray
    share: float
    """Its part in the metric, before the parts are scaled to add up to 1."""


@dataclass(frozen=True)
class Ranked:
    held: HeldOut
    """Each of its folds is one set: only rows of one set are compared."""
    repeat_starts: IntArray
    """Repeat r is the sets from `repeat_starts[r]` up to the next. It may have none."""
    copies: IntArray | None = None
    """Where different models scored them, a number for each set of equal rows of X, or else −1.

    Any one model would give equal rows one score, so their pairs count as ties.
    """
    mutual: bool = False
    """Whether each row was scored by a model that was trained on other held-out rows."""

    @classmethod
    def by_repeat(cls, held: HeldOut, repeat_starts: IntArray) -> Ranked:
        """With all the folds of a repeat as one set."""
        filled = np.append(0, np.cumsum(np.diff(repeat_starts) > 0))
        return cls(_joined(held, repeat_starts), filled)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        held = replace(self.held, responses=dict(self.held.responses))  # lazy ones don't pickle
        return Ranked, (held, self.repeat_starts, self.copies, self.mutual)

    def scores(self, metric: Metric | Callable[[HeldOut], FloatArray]) -> FloatArray:
        """The metric's value in each repeat, or NaN."""
        values = np.full(len(self.repeat_starts) - 1, np.nan)
        if len(self.held.folds) == 0:
            return values
        if not (isinstance(metric, Metric) and is_area(metric)):
            values[np.diff(self.repeat_starts) > 0] = metric(self.aligned)
            return values
        contests = self.contests(metric)
        shares = [contest.share for contest in contests]
        return np.average([self.areas(contest) for contest in contests], axis=0, weights=shares)

    def contests(self, metric: Metric) -> list[Contest]:
        """Those of which an area is the mean."""
        held = self.held
        if metric.function is ranking.roc_auc:
            return [Contest(ranking.positive_scores(held), held.truth == held.positive, 1.0)]
        chances = held.responses["predict_proba"]
        shares = np.ones(held.n_classes)
        if metric.function is ranking.roc_auc_ovr_weighted and held.n_classes > 2:
            shares = held.actual.sum(axis=0)
        classes = range(held.n_classes) if held.n_classes > 2 else [1]
        return [Contest(chances[:, k], held.truth == k, shares[k]) for k in classes]

    def areas(self, contest: Contest) -> FloatArray:
        """For each repeat, the share of the pairs within its sets that are in the right order."""
        won, pairs = _count_pairs(self.held, contest)
        if self.copies is not None:
            parts, positions, owners = self.split_by(self.copies)
            own = replace(
                contest,
                scores=contest.scores[positions],
                is_positive=contest.is_positive[positions],
            )
            won_by_copies, pairs_of_copies = _count_pairs(parts, own)
            won = won + np.bincount(owners, pairs_of_copies / 2 - won_by_copies, len(won))
        n_repeats = len(self.repeat_starts) - 1
        won_in_repeat = np.bincount(self.repeat_of_set, won, n_repeats)
        with np.errstate(invalid="ignore"):
            return won_in_repeat / np.bincount(self.repeat_of_set, pairs, n_repeats)

    @cached_property
    def repeat_of_set(self) -> IntArray:
        return np.repeat(indices(len(self.repeat_starts) - 1), np.diff(self.repeat_starts))

    def split_by(self, labels: IntArray) -> tuple[HeldOut, IntArray, IntArray]:
        """The sets, cut into parts whose rows of X share a label. A negative one is left out.

        Returns the parts, the position in `held` of each of their rows, and each part's set.
        """
        held = self.held
        own = labels[held.folds.rows]
        keys = held.folds.owners * (labels.max() + 1) + own
        labelled = np.flatnonzero(own >= 0)
        positions = labelled[np.argsort(keys[labelled], kind="stable")]
        firsts = np.flatnonzero(np.diff(keys[positions], prepend=-1))
        parts = HeldOut(
            folds=Segments(held.folds.rows[positions], np.append(firsts, len(positions))),
            truth=held.truth[positions],
            responses={},
            weight=None if held.weight is None else held.weight[positions],
        )
        return parts, positions, held.folds.owners[positions[firsts]]

    @cached_property
    def aligned(self) -> HeldOut:
        """Each repeat that has rows as one list, with the sets' scores moved to a common level.

        It serves the metrics that are no share of pairs, such as average precision, whose mean over
        small folds is too high.
        """
        joined = _joined(self.held, self.repeat_starts)
        if len(joined.folds) == len(self.held.folds):
            return joined
        link = {method: partial(self._levelled, method) for method in self.held.responses}
        return replace(joined, responses=Responses(joined.truth, link))

    def _levelled(self, method: str, _truth: Array) -> Array:
        held = self.held
        if method == "predict":
            return held.responses[method]
        scores = np.array(held.responses[method], dtype=np.float64)
        columns = scores.reshape(len(scores), -1)
        for first, stop in pairwise(self.repeat_starts):
            starts = held.folds.starts[first : stop + 1]
            span = slice(starts[0], starts[-1])
            sets = Segments(held.folds.rows[span], starts - starts[0])
            if len(sets) > 1:
                columns[span] -= sets.spread(_offsets(sets, columns[span], held.truth[span]))
        return scores


def _joined(held: HeldOut, repeat_starts: IntArray) -> HeldOut:
    starts = held.folds.starts[np.unique(repeat_starts)]
    return replace(held, folds=Segments(held.folds.rows, starts))


def _count_pairs(held: HeldOut, contest: Contest) -> tuple[FloatArray, FloatArray]:
    """For each fold, its pairs in the right order, with a tie as a half, and all its pairs."""
    if len(held.folds) == 0:
        return np.zeros(0), np.zeros(0)
    steps = ranking.curve(held, contest.scores, contest.is_positive)
    total = steps.points.reduce
    won = total(steps.negatives * (steps.running(steps.positives) - steps.positives / 2))
    pairs = total(steps.positives) * total(steps.negatives)
    if not steps.weighted:
        return won, pairs
    size = np.square(held.total_weight)  # a curve's weights are shares of their fold
    return np.nan_to_num(won * size), np.nan_to_num(pairs * size)


def _offsets(sets: Segments, scores: FloatArray, truth: IntArray) -> FloatArray:
    """(sets, columns): how far each set's model shifts all of its scores.

    A set's mean score, less what its classes explain, is that shift plus the chance of which rows
    it got. James and Stein's factor keeps the part of those means that chance doesn't explain.
    """
    classes, codes = np.unique(truth, return_inverse=True)
    by_class = Segments.by_code(codes, len(classes))
    class_means = by_class.reduce(scores[by_class.rows]) / by_class.sizes[:, None]
    residuals = scores - class_means[codes]
    means = sets.reduce(residuals) / sets.sizes[:, None]
    freedom = len(scores) - len(sets) - len(classes) + 1
    between = sets.sizes @ np.square(means).sum(axis=1) / (len(sets) - 1)
    if freedom < 1 or not between > 0:
        return np.zeros_like(means)
    within = np.square(residuals - sets.spread(means)).sum() / freedom
    return means * max(0.0, 1 - within / between)
