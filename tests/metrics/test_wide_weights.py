"""Weights that span many orders of magnitude, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcv.arrays import Segments, indices
from fastcv.metrics import catalogue
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut


def roc_auc(rows):
    positives, negatives = ([row for row in rows if row[0] == k] for k in (1, 0))
    won = sum(
        v * w * Fraction(int(s > t) + int(s >= t), 2)
        for _, _, s, v in positives
        for _, _, t, w in negatives
    )
    return won / weight_of(positives) / weight_of(negatives)


def average_precision(rows):
    def precision(cut):
        above = [row for row in rows if row[2] >= cut]
        return weight_of(row for row in above if row[0] == 1) / weight_of(above)

    positives = [row for row in rows if row[0] == 1]
    return sum(w * precision(s) for _, _, s, w in positives) / weight_of(positives)


def specificity_macro(rows):
    classes = {row[0] for row in rows}
    others = {k: [row for row in rows if row[0] != k] for k in classes}
    shares = [weight_of(r for r in others[k] if r[1] != k) / weight_of(others[k]) for k in classes]
    return sum(shares) / len(classes)


def matthews_corrcoef(rows):
    def covariance(a, b):
        def tally(side, k):
            return weight_of(row for row in rows if row[side] == k)

        agreeing = weight_of(row for row in rows if row[a] == row[b])
        return agreeing * weight_of(rows) - sum(tally(a, k) * tally(b, k) for k in range(3))

    squared = covariance(0, 1) ** 2 / (covariance(0, 0) * covariance(1, 1))
    return float(squared) ** 0.5 * (1 if covariance(0, 1) > 0 else -1)


def weight_of(rows):
    return sum(row[3] for row in rows)


@pytest.mark.parametrize("weights", ["falling", "scattered"])
@pytest.mark.parametrize(
    ("oracle", "n_classes"),
    [
        (roc_auc, 2),
        (average_precision, 2),
        *((f, k) for f in (specificity_macro, matthews_corrcoef) for k in (2, 3)),
    ],
)
def test_each_fold_keeps_its_digits(oracle, n_classes, weights):
    rng = np.random.default_rng(0)
    n = 360
    folds = Segments.sized(indices(n), np.full(30, 12))
    truth, predicted = (np.concatenate([rng.permutation(12) for _ in range(30)]) for _ in range(2))
    truth = truth % n_classes
    predicted = predicted % n_classes
    scores = rng.integers(8, size=n) / 2
    weight = 0.2 ** np.arange(n) if weights == "falling" else 10 ** rng.uniform(-40, 40, n)
    responses = {"predict": predicted, "decision_function": scores}
    rows = list(zip(truth, predicted, scores, map(Fraction, weight), strict=True))
    expected = [float(oracle(rows[first : first + 12])) for first in range(0, n, 12)]
    values = METRICS[oracle.__name__](HeldOut(folds, truth, responses, weight, n_classes))
    assert_allclose(values, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("name", ["f1_macro", "specificity_macro", "matthews_corrcoef"])
def test_folds_that_are_scored_a_few_at_a_time_get_the_same_scores(name, monkeypatch):
    rng = np.random.default_rng(0)
    folds = Segments.sized(indices(100), np.tile([7, 13], 5))
    truth, predicted = rng.integers(4, size=(2, 100))
    held = HeldOut(folds, truth, {"predict": predicted}, rng.random(100), 4)
    expected = METRICS[name](held)
    monkeypatch.setattr(catalogue, "_CELLS_AT_ONCE", 12)
    assert_allclose(METRICS[name](held), expected, rtol=1e-15)
