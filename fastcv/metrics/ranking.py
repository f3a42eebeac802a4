"""Metrics of how well a score ranks the positive class above the negative one.

A *pair* is one positive and one negative row of the same fold. It is *concordant* if the positive
row has the higher score. Each metric returns (folds,), with NaN where a fold lacks a class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.metrics.held_out import HeldOut

# From this many rows a fold, one SIMD sort per fold beats a single two-key sort.
_ROWS_TO_SORT_ALONE = 40
# From this many, counting each fold's pairs in its sorted scores beats making the curves.
_ROWS_TO_COUNT_ALONE = 150


@dataclass(frozen=True)
class ThresholdCurve:
    """The steps of each fold's ROC or precision-recall curve.

    A fold has one *point* for each of its distinct scores, from the highest score down. The points
    of all folds are laid end to end.
    """

    points: Segments
    """One list for each fold, with an entry for each of its points."""
    positives: FloatArray
    """(points,): the number of positive rows that have the point's score."""
    negatives: FloatArray
    """(points,): the same for the negative rows."""
    weighted: bool
    """Whether `positives` and `negatives` are shares of their fold's weight, and not counts."""
    ties: Segments
    """One list for each point, with the positions of its rows among the held-out ones."""

    def cumulative(self, weights: FloatArray) -> FloatArray:
        """Return the cumulative sums of `weights`, (points,), which start anew in each fold."""
        if self.points.single_rows:
            return weights
        if self.weighted:  # one sum through all folds would round a light fold's weights away
            bounds = pairwise(self.points.starts)
            return np.concatenate([weights[first:stop].cumsum() for first, stop in bounds])
        sums = np.cumsum(weights)
        sum_before_fold = (sums - weights)[self.points.starts[:-1]]
        return sums - self.points.spread(sum_before_fold)


def curve(held: HeldOut, scores: FloatArray, is_positive: Array) -> ThresholdCurve:
    """Sort each fold's rows by score, and count the positives and negatives at each score.

    `scores` and `is_positive` are (entries,). Of `held`, only the folds and weights are read.
    """
    folds = held.folds
    negated_scores = -scores
    order = _argsort_within_folds(negated_scores, folds)
    sorted_scores = negated_scores[order]
    starts_a_point = np.append(True, sorted_scores[1:] != sorted_scores[:-1])
    starts_a_point[folds.starts[:-1]] = True
    point_starts = np.flatnonzero(starts_a_point)
    ties = Segments(order, np.append(point_starts, len(order)))
    weight: float | FloatArray = 1.0
    if held.weight is not None:
        # As shares of their fold, tiny weights have products that don't underflow.
        weight = held.weight[order] / folds.spread(held.total_weight)
    sorted_is_positive = is_positive[order]
    return ThresholdCurve(
        points=Segments(point_starts, np.searchsorted(point_starts, folds.starts)),
        positives=ties.reduce(sorted_is_positive * weight),
        negatives=ties.reduce(~sorted_is_positive * weight),
        weighted=held.weight is not None,
        ties=ties,
    )


def _argsort_within_folds(values: FloatArray, folds: Segments) -> IntArray:
    """Return the positions that sort `values`, (entries,), by fold and then from low to high."""
    if len(values) < _ROWS_TO_SORT_ALONE * len(folds):
        return np.lexsort((values, folds.list_numbers))
    bounds = pairwise(folds.starts)
    return np.concatenate([first + np.argsort(values[first:stop]) for first, stop in bounds])


def positive_scores(held: HeldOut) -> FloatArray:
    """Return a score that is higher for the positive class, (entries,), as a scorer would read it.

    Like scikit-learn's scorers, it prefers the decision function to the probability.
    """
    if "decision_function" not in held.responses:
        return held.responses["predict_proba"][:, held.positive]
    decision = held.responses["decision_function"]
    if held.positive == 1:
        return decision
    return -decision


def probabilities_or_scores(held: HeldOut) -> FloatArray:
    """Return what a user would set a threshold on, (entries,).

    That is the probability of the positive class, or the decision function if there is none.
    """
    if "predict_proba" in held.responses:
        return held.responses["predict_proba"][:, held.positive]
    return positive_scores(held)


def count_pairs(roc: ThresholdCurve) -> tuple[FloatArray, FloatArray]:
    """Return each fold's number of concordant pairs, with a tie as a half, and of all pairs."""
    positives_above = roc.cumulative(roc.positives) - roc.positives / 2
    concordant = roc.points.reduce(roc.negatives * positives_above)
    pairs = roc.points.reduce(roc.positives) * roc.points.reduce(roc.negatives)
    return concordant, pairs


def area_under(roc: ThresholdCurve) -> FloatArray:
    """Return the area under each fold's ROC curve, which is the share of concordant pairs."""
    concordant, pairs = count_pairs(roc)
    return concordant / pairs


def _areas(held: HeldOut, scores: FloatArray, is_positive: Array) -> FloatArray:
    """Return each fold's AUC for these scores and labels, which are both (entries,)."""
    has_large_folds = len(scores) >= _ROWS_TO_COUNT_ALONE * len(held.folds)
    if held.weight is not None or not has_large_folds or np.isnan(scores).any():
        return area_under(curve(held, scores, is_positive))
    bounds = pairwise(held.folds.starts.tolist())
    return np.array([_area(scores[first:stop], is_positive[first:stop]) for first, stop in bounds])


def _area(scores: FloatArray, is_positive: Array) -> float:
    """Return the AUC of one fold with no weights. Sorting values is quicker than sorting rows."""
    positives = np.sort(scores[is_positive])
    negatives = np.sort(scores[~is_positive])
    n_pairs = len(positives) * len(negatives)
    if n_pairs == 0:
        return np.nan
    below = negatives.searchsorted(positives, side="left")
    not_above = negatives.searchsorted(positives, side="right")
    return (below + not_above).sum() / 2 / n_pairs


def roc_auc(held: HeldOut) -> FloatArray:
    """Return each fold's AUC, for two classes."""
    if held.folds.single_rows:
        return np.full(len(held.folds), np.nan)
    return _areas(held, positive_scores(held), held.truth == held.positive)


def classes_to_rank(n_classes: int) -> Sequence[int]:
    """Return the classes that a one-vs-rest AUC ranks against the rest.

    Of two classes, scikit-learn ranks by the second's probability alone.
    """
    if n_classes > 2:
        return range(n_classes)
    return [1]


def _one_vs_rest_areas(held: HeldOut) -> FloatArray:
    """Return the AUC of each of `classes_to_rank` against the rest, (folds, those classes)."""
    if held.folds.single_rows:
        return np.full((len(held.folds), 1), np.nan)
    probabilities = held.responses["predict_proba"]
    areas = [
        _areas(held, probabilities[:, code], held.truth == code)
        for code in classes_to_rank(held.n_classes)
    ]
    return np.column_stack(areas)


def roc_auc_ovr(held: HeldOut) -> FloatArray:
    """Return each fold's mean, over the classes, of the AUC of a class against the rest."""
    return _one_vs_rest_areas(held).mean(axis=1)


def roc_auc_ovr_weighted(held: HeldOut) -> FloatArray:
    """Return each fold's mean of the one-vs-rest AUCs, weighted by the classes' true sizes."""
    return (_one_vs_rest_areas(held) * held.class_totals).sum(axis=1) / held.total_weight


def average_precision(held: HeldOut) -> FloatArray:
    """Return each fold's mean, over its positive rows, of the precision at that row's score."""
    steps = curve(held, positive_scores(held), held.truth == held.positive)
    true_positives = steps.cumulative(steps.positives)
    false_positives = steps.cumulative(steps.negatives)
    precision = true_positives / (true_positives + false_positives)
    # The precision is 0/0 while the top rows have no weight.
    terms = np.where(steps.positives > 0, steps.positives * precision, 0.0)
    return steps.points.reduce(terms) / steps.points.reduce(steps.positives)
