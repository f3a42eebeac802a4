"""`RankedSets`: held-out rows in sets whose scores can be compared, and their ranking metrics.

Scores from models that were trained on different class counts can't be ranked against each other.
So rows are compared only within a *set*, which is usually one fold. A *pool* is the sets that make
one score, which is usually one repeat of a cross-validation. docs/methods/auc.md has the method.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.metrics import ranking
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.fold_shifts import estimate_shifts
from fastcv.metrics.held_out import HeldOut, Responses

_AUC_FUNCTIONS = (ranking.roc_auc, ranking.roc_auc_ovr, ranking.roc_auc_ovr_weighted)
_RANKING_FUNCTIONS = (*_AUC_FUNCTIONS, ranking.average_precision)


def is_auc(metric: object) -> bool:
    """Return whether this is a `Metric` of the area under ROC curves, which is a share of pairs."""
    return isinstance(metric, Metric) and metric.function in _AUC_FUNCTIONS


def is_ranking(metric: object) -> bool:
    """Return whether this is a `Metric` that compares the scores of different rows."""
    return isinstance(metric, Metric) and metric.function in _RANKING_FUNCTIONS


@dataclass(frozen=True)
class ClassRanking:
    """The ranking of one class against the rest, which gives one AUC."""

    scores: FloatArray
    """(entries,): each held-out row's score for the class."""
    is_positive: BoolArray
    """(entries,): whether the row is in the class."""
    share: float
    """The weight of this AUC in the metric's average. The weights need not add up to 1."""


@dataclass(frozen=True)
class RankedSets:
    """One model's held-out responses, in sets of comparable rows, and the sets in pools."""

    held: HeldOut
    """Each of its folds is one set: only rows of one set are compared."""
    pool_starts: IntArray
    """(pools + 1,): pool i is the sets from `pool_starts[i]` up to the next. It may have none."""
    copies: IntArray | None = None
    """(rows of X,): a label that equal rows of X share, or −1 for a row that is unique.

    It is given where different models scored the rows of a set. Any one model would give equal
    rows one score, so their pairs count as ties.
    """
    cross_trained: bool = False
    """Whether each row was scored by a model that was trained on other held-out rows."""

    @classmethod
    def by_pool(cls, held: HeldOut, pool_starts: IntArray) -> RankedSets:
        """Make one set of all the folds in each pool.

        Pool i is the folds of `held` from `pool_starts[i]` up to the next.
        """
        has_folds = np.diff(pool_starts) > 0
        first_set_of_pool = np.append(0, np.cumsum(has_folds))
        return cls(join_folds(held, pool_starts), first_set_of_pool)

    @property
    def n_pools(self) -> int:
        return len(self.pool_starts) - 1

    @cached_property
    def pool_of_set(self) -> IntArray:
        """The number of the pool that each set is in, (sets,)."""
        return np.repeat(indices(self.n_pools), np.diff(self.pool_starts))

    def scores(self, metric: Metric | Callable[[HeldOut], FloatArray]) -> FloatArray:
        """Return the metric's value in each pool, (pools,), or NaN where it has none.

        An AUC counts the pairs within the sets. Any other metric is computed on `aligned`.
        """
        values = np.full(self.n_pools, np.nan)
        if len(self.held.folds) == 0:
            return values
        if isinstance(metric, Metric) and is_auc(metric):
            class_rankings = self.class_rankings(metric)
            areas = [self.areas(class_ranking) for class_ranking in class_rankings]
            return np.average(
                areas, axis=0, weights=[class_ranking.share for class_ranking in class_rankings]
            )
        has_sets = np.diff(self.pool_starts) > 0
        values[has_sets] = metric(self.aligned)
        return values

    def class_rankings(self, metric: Metric) -> list[ClassRanking]:
        """Return the one-vs-rest rankings whose AUCs this metric averages. It must be an AUC."""
        held = self.held
        if metric.function is ranking.roc_auc:
            return [
                ClassRanking(ranking.positive_scores(held), held.truth == held.positive, share=1.0)
            ]
        probabilities = held.responses["predict_proba"]
        if metric.function is ranking.roc_auc_ovr_weighted and held.n_classes > 2:
            class_weights = held.class_totals.sum(axis=0)
        else:
            class_weights = np.ones(held.n_classes)
        return [
            ClassRanking(probabilities[:, code], held.truth == code, share=class_weights[code])
            for code in ranking.classes_to_rank(held.n_classes)
        ]

    def areas(self, class_ranking: ClassRanking) -> FloatArray:
        """Return each pool's AUC, (pools,): the share of concordant pairs within its sets."""
        concordant, pairs = _count_pairs(self.held, class_ranking.scores, class_ranking.is_positive)
        if self.copies is not None:
            # Whatever the pairs of equal rows counted for, make each count a half.
            equal_rows, positions, set_numbers = self.split_by(self.copies)
            counted, equal_pairs = _count_pairs(
                equal_rows, class_ranking.scores[positions], class_ranking.is_positive[positions]
            )
            corrections = equal_pairs / 2 - counted
            concordant = concordant + np.bincount(set_numbers, corrections, minlength=len(pairs))
        concordant_in_pool = np.bincount(self.pool_of_set, concordant, minlength=self.n_pools)
        pairs_in_pool = np.bincount(self.pool_of_set, pairs, minlength=self.n_pools)
        with np.errstate(invalid="ignore"):
            return concordant_in_pool / pairs_in_pool

    def split_by(self, labels: IntArray) -> tuple[HeldOut, IntArray, IntArray]:
        """Cut each set into parts whose rows share a label. `labels` is (rows of X,).

        Rows with a negative label are left out.

        Returns
        -------
        parts : HeldOut
            It has one fold for each part, and no responses.
        positions : array of shape (entries of the parts,)
            Where each entry of `parts` stands in `held`.
        set_numbers : array of shape (parts,)
            The set that each part was cut from.
        """
        held = self.held
        set_of_entry = held.folds.list_numbers
        label_of_entry = labels[held.folds.rows]
        set_and_label = set_of_entry * (labels.max() + 1) + label_of_entry
        labelled = np.flatnonzero(label_of_entry >= 0)
        positions = labelled[np.argsort(set_and_label[labelled], kind="stable")]
        part_starts = np.flatnonzero(np.diff(set_and_label[positions], prepend=-1))
        parts = HeldOut(
            folds=Segments(held.folds.rows[positions], np.append(part_starts, len(positions))),
            truth=held.truth[positions],
            responses={},
            weight=None if held.weight is None else held.weight[positions],
        )
        return parts, positions, set_of_entry[positions[part_starts]]

    @cached_property
    def aligned(self) -> HeldOut:
        """Each pool that has rows as one fold, with its sets' scores moved to a common level.

        It serves the metrics that are no share of pairs, such as average precision, whose mean over
        small folds is too high.
        """
        pooled = join_folds(self.held, self.pool_starts)
        if len(pooled.folds) == len(self.held.folds):  # no pool has more than one set
            return pooled
        # `Responses` is used only for its laziness, so the values that it passes are ignored.
        link = {method: partial(self._aligned_response, method) for method in self.held.responses}
        return replace(pooled, responses=Responses(pooled.truth, link))

    def _aligned_response(self, method: str, _ignored: Array) -> Array:
        """Return a method's response, less the shift of each row's set within its pool."""
        held = self.held
        if method == "predict":  # labels have no level
            return held.responses[method]
        scores = np.array(held.responses[method], dtype=np.float64)
        score_columns = scores.reshape(len(scores), -1)  # a view
        for first_set, stop_set in pairwise(self.pool_starts):
            if stop_set - first_set < 2:
                continue
            starts = held.folds.starts[first_set : stop_set + 1]
            entries = slice(starts[0], starts[-1])
            sets = Segments(held.folds.rows[entries], starts - starts[0])
            shifts = estimate_shifts(sets, score_columns[entries], held.truth[entries])
            score_columns[entries] -= sets.spread(shifts)
        return scores


def join_folds(held: HeldOut, firsts: IntArray) -> HeldOut:
    """Return the same rows, with the folds from each of `firsts` up to the next as one fold.

    `firsts` starts with 0 and ends with the number of folds. A repeated number makes no empty fold.
    """
    starts = held.folds.starts[np.unique(firsts)]
    return replace(held, folds=Segments(held.folds.rows, starts))


def _count_pairs(
    held: HeldOut, scores: FloatArray, is_positive: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return each fold's number of concordant pairs, with a tie as a half, and of all pairs.

    With weights, a pair counts as the product of its rows' weights.
    """
    if len(held.folds) == 0:
        return np.zeros(0), np.zeros(0)
    if len(held.folds) == 1 and held.weight is None and not np.isnan(scores).any():
        return _count_pairs_of_one_fold(scores, is_positive)
    roc = ranking.curve(held, scores, is_positive)
    concordant, pairs = ranking.count_pairs(roc)
    if not roc.weighted:
        return concordant, pairs
    squared_weight = np.square(held.total_weight)  # a curve's weights are shares of their fold
    return np.nan_to_num(concordant * squared_weight), np.nan_to_num(pairs * squared_weight)


def _count_pairs_of_one_fold(
    scores: FloatArray, is_positive: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return what `_count_pairs` does, for a single fold with no weights and no NaN.

    Sorting values is several times quicker than sorting their positions, as a curve does.
    """
    positives = np.sort(scores.compress(is_positive))
    negatives = np.sort(scores.compress(~is_positive))
    n_below = np.searchsorted(negatives, positives, side="left")
    next_negative = np.append(negatives, np.nan)[n_below]
    has_tie = next_negative == positives
    n_tied = np.searchsorted(negatives, positives[has_tie], side="right") - n_below[has_tie]
    concordant = n_below.sum() + n_tied.sum() / 2
    return np.array([concordant]), np.array([len(positives) * len(negatives)])
