"""A comparison prints each model's own score first, with the best on top."""

import pickle

import numpy as np
import pytest

from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import METRICS
from fastcv.results.comparison import compare_scores
from fastcv.results.gaps import Entry, Gaps

FOLDS = Folds.from_ids(np.arange(12)[None] % 3, n_splits=3)
SCORES = {"failed": np.nan, "middle": 0.5, "high": 0.9, "low": 0.1}


@pytest.mark.parametrize(
    ("metric", "direction", "order"),
    [
        ("accuracy", "higher is better", "high middle low failed"),
        ("log_loss", "lower is better", "low middle high failed"),
        ("neg_log_loss", "higher is better", "high middle low failed"),
        ("a scorer", "higher is better", "high middle low failed"),
        ("calibration_slope", "1 is ideal", "failed middle high low"),
    ],
)
def test_the_best_model_is_printed_first(metric, direction, order):
    entries = {name: Entry(np.full(3, score), score) for name, score in SCORES.items()}
    comparison = compare_scores(entries, Gaps(metric, METRICS.get(metric), FOLDS))
    title, _, *lines = str(pickle.loads(pickle.dumps(comparison))).splitlines()
    assert direction in title
    assert [line.split()[0] for line in lines[:4]] == order.split()
    assert lines[5].startswith("Differences")
