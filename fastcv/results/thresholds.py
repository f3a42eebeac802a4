"""Rates at every threshold, over the held-out rows of all folds."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import BoolArray, FloatArray
from fastcv.metrics.held_out import HeldOut


def rates_by_threshold(held: HeldOut, scores: FloatArray) -> dict[str, FloatArray]:
    """Return the columns of `CVResult.thresholds`, from a score for each held-out row.

    The thresholds are the distinct scores, in increasing order. A row is called positive where its
    score is at least the threshold. Rows whose score is NaN are left out.
    """
    has_score = ~np.isnan(scores)
    thresholds, threshold_of_row = np.unique(scores[has_score], return_inverse=True)
    is_positive = held.truth[has_score] == held.positive

    def count_at_or_above(is_counted: BoolArray) -> FloatArray:
        at_threshold = np.bincount(threshold_of_row, weights=is_counted)
        return at_threshold[::-1].cumsum()[::-1]

    true_positives = count_at_or_above(is_positive)
    false_positives = count_at_or_above(~is_positive)
    # The lowest threshold calls every row positive.
    n_positives = true_positives[0]
    n_negatives = false_positives[0]
    false_negatives = n_positives - true_positives
    true_negatives = n_negatives - false_positives
    called_positive = true_positives + false_positives
    called_negative = false_negatives + true_negatives
    mcc_numerator = true_positives * true_negatives - false_negatives * false_positives
    mcc_denominator = np.sqrt(n_positives * n_negatives * called_positive * called_negative)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "threshold": thresholds,
            "sensitivity": true_positives / n_positives,
            "specificity": true_negatives / n_negatives,
            "precision": true_positives / called_positive,
            "mcc": np.where(mcc_denominator > 0, mcc_numerator / mcc_denominator, 0.0),
        }
