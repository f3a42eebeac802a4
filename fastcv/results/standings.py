"""Each model's own score in a comparison, which is printed before the differences."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastcv.folds.folds import Folds
from fastcv.metrics import calibration
from fastcv.metrics.catalogue import Metric
from fastcv.results.gaps import Entry
from fastcv.results.table import TextTable, number

_IDEAL_VALUES: dict[object, int] = {calibration.slope: 1, calibration.intercept: 0}


class Standings(NamedTuple):
    """The models' scores, as plain data that a pickle can hold."""

    scores: dict[Any, float]
    """By the model's name, in the order to print."""
    summary: str
    """How the folds' scores were summed up: "pooled" or "mean"."""
    direction: str
    """Which scores are good, in words."""

    def table(self, metric_name: str) -> TextTable:
        """Return a line for each model."""
        rows = [[str(name), number(score)] for name, score in self.scores.items()]
        title = f"Scores in {metric_name} ({self.direction})"
        return TextTable(title, ["model", self.summary], rows)


def standings_of(entries: Mapping[Any, Entry], metric: Metric | None, folds: Folds) -> Standings:
    """Return the scores that the differences are taken from, with the best first and NaN last.

    A scorer that is not fastcv's is better where it is higher, as in scikit-learn. A calibration
    metric can be off to either side, so its models keep their order.
    """
    scores = {name: float(entry.pooled) for name, entry in entries.items()}
    summary = "pooled"
    is_row_mean = metric is not None and metric.row_mean
    if (is_row_mean and not folds.in_time_order) or np.isnan(list(scores.values())).all():
        scores = {name: _mean_over_folds(entry) for name, entry in entries.items()}
        summary = "mean"
    if metric is not None and metric.function in _IDEAL_VALUES:
        return Standings(scores, summary, f"{_IDEAL_VALUES[metric.function]} is ideal")
    is_loss = metric is not None and metric.loss
    values = np.array(list(scores.values()))
    best_first = np.argsort(values if is_loss else -values, kind="stable")
    items = list(scores.items())
    return Standings(
        scores=dict(items[position] for position in best_first),
        summary=summary,
        direction="lower is better" if is_loss else "higher is better",
    )


def _mean_over_folds(entry: Entry) -> float:
    """Return the mean of the folds' scores that are defined, or NaN if none is."""
    defined = entry.fold_scores[~np.isnan(entry.fold_scores)]
    return float(defined.mean()) if len(defined) else np.nan
