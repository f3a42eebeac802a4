"""Rates at every threshold, over the held-out rows of all folds."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.metrics.held_out import HeldOut


def by_threshold(held: HeldOut, scores: FloatArray) -> dict[str, FloatArray]:
    """A row counts as positive where its score is at least the threshold. Those increase."""
    known = ~np.isnan(scores)
    thresholds, places = np.unique(scores[known], return_inverse=True)
    truth = held.truth[known] == held.positive
    hits, alarms = (np.bincount(places, own)[::-1].cumsum()[::-1] for own in (truth, ~truth))
    misses = hits[0] - hits
    rejected = alarms[0] - alarms
    spread = np.sqrt(hits[0] * alarms[0] * (hits + alarms) * (misses + rejected))
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "threshold": thresholds,
            "sensitivity": hits / hits[0],
            "specificity": rejected / alarms[0],
            "precision": hits / (hits + alarms),
            "mcc": np.where(spread > 0, (hits * rejected - misses * alarms) / spread, 0.0),
        }
