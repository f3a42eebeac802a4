"""Lets scikit-learn's metadata routing read the `cv` and `scoring` of a search or a selector."""

from __future__ import annotations

import copy
from typing import Any

from sklearn import model_selection

from fastcv.metrics.catalogue import METRICS, full_name
from fastcv.runner.plan.scorers import PooledScoring, named_metrics


def for_routing(chooser: Any) -> Any:
    """Return a copy of a search or a selector, with a `cv` and metrics that scikit-learn knows.

    They ask for the same metadata as the original's.
    """
    translated = copy.copy(chooser)
    metrics = named_metrics(chooser.scoring)
    if metrics is None:
        translated.scoring = _metric_for_routing(chooser.scoring)
    else:
        translated.scoring = {name: _metric_for_routing(metric) for name, metric in metrics.items()}
    if isinstance(chooser.cv, str):
        translated.cv = model_selection.GroupKFold()
    return translated


def _metric_for_routing(metric: Any) -> Any:
    """Return a metric that scikit-learn knows, and that asks for the same metadata as this one."""
    if isinstance(metric, PooledScoring):
        metric = metric.gain
    if isinstance(metric, str) and full_name(metric) in METRICS:
        return "recall"
    return metric
