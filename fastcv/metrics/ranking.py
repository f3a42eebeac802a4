"""Metrics of how well a score ranks the positive class. NaN where a fold lacks a class."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastcv.arrays import Array, FloatArray, Segments
from fastcv.metrics.held_out import HeldOut

# From this many rows a fold, one SIMD sort per fold beats a single two-key sort.
_ROWS_TO_SORT_ALONE = 40


@dataclass(frozen=True)
class Curve:
    """One point for each distinct score in each fold, from the highest score down."""

    points: Segments
    positives: FloatArray
    """Weight of the positive rows that have the point's score."""
    negatives: FloatArray
    weighted: bool
    ties: Segments
    """For each point, the positions of its rows among the held-out ones."""

    def running(self, weights: FloatArray) -> FloatArray:
        """Sums from each fold's first point up to each point."""
        if self.points.single_rows:
            return weights
        if self.weighted:  # one sum through all folds would round a light fold's weights away
            return np.concatenate([weights[a:b].cumsum() for a, b in pairwise(self.points.starts)])
        sums = np.cumsum(weights)
        return sums - self.points.spread((sums - weights)[self.points.starts[:-1]])


def curve(held: HeldOut, scores: FloatArray, is_positive: Array) -> Curve:
    folds = held.folds
    descending = -scores
    if len(scores) >= _ROWS_TO_SORT_ALONE * len(folds):
        order = np.concatenate([a + np.argsort(descending[a:b]) for a, b in pairwise(folds.starts)])
    else:
        order = np.lexsort((descending, folds.owners))
    ranked = descending[order]
    new = np.append(True, ranked[1:] != ranked[:-1])
    new[folds.starts[:-1]] = True
    firsts = np.flatnonzero(new)
    ties = Segments(order, np.append(firsts, len(order)))
    # As shares of their fold, tiny weights have products that don't underflow.
    weight = 1.0 if held.weight is None else held.weight[order] / folds.spread(held.total_weight)
    positive = is_positive[order]
    points = Segments(firsts, np.searchsorted(firsts, folds.starts))
    positives = ties.reduce(positive * weight)
    negatives = ties.reduce(~positive * weight)
    return Curve(points, positives, negatives, held.weight is not None, ties)


def positive_scores(held: HeldOut) -> FloatArray:
    """The decision function if there is one, as scikit-learn's scorers prefer it."""
    if "decision_function" not in held.responses:
        return held.responses["predict_proba"][:, held.positive]
    decision = held.responses["decision_function"]
    return decision if held.positive == 1 else -decision


def chances_or_scores(held: HeldOut) -> FloatArray:
    """What a user would set a threshold on."""
    if "predict_proba" in held.responses:
        return held.responses["predict_proba"][:, held.positive]
    return positive_scores(held)


def count_pairs(roc: Curve) -> tuple[FloatArray, FloatArray]:
    """Each fold's pairs in the right order, with a tie as a half, and all its pairs."""
    outranked = roc.negatives * (roc.running(roc.positives) - roc.positives / 2)
    total = roc.points.reduce
    return total(outranked), total(roc.positives) * total(roc.negatives)


def area_under(roc: Curve) -> FloatArray:
    """The chance that a positive row outranks a negative one. A tie counts a half."""
    won, pairs = count_pairs(roc)
    return won / pairs


def roc_auc(held: HeldOut) -> FloatArray:
    if held.folds.single_rows:
        return np.full(len(held.folds), np.nan)
    return area_under(curve(held, positive_scores(held), held.truth == held.positive))


def _areas_against_the_rest(held: HeldOut) -> FloatArray:
    """(folds, classes). Of two classes, scikit-learn ranks by the second's probability alone."""
    if held.folds.single_rows:
        return np.full((len(held.folds), 1), np.nan)
    chances = held.responses["predict_proba"]
    classes = range(held.n_classes) if held.n_classes > 2 else [1]
    return np.column_stack(
        [area_under(curve(held, chances[:, k], held.truth == k)) for k in classes]
    )


def roc_auc_ovr(held: HeldOut) -> FloatArray:
    return _areas_against_the_rest(held).mean(axis=1)


def roc_auc_ovr_weighted(held: HeldOut) -> FloatArray:
    return (_areas_against_the_rest(held) * held.actual).sum(axis=1) / held.total_weight


def average_precision(held: HeldOut) -> FloatArray:
    """Mean, over the positive rows, of the precision at that row's score."""
    steps = curve(held, positive_scores(held), held.truth == held.positive)
    found = steps.running(steps.positives)
    precision = found / (found + steps.running(steps.negatives))
    gains = np.where(steps.positives > 0, steps.positives * precision, 0.0)
    return steps.points.reduce(gains) / steps.points.reduce(steps.positives)
