import tracemalloc

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier

from fastcv import GradientDescentLogistic, evaluate
from fastcv.arrays import Segments
from fastcv.blocks import memory
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut


def classes(count):
    return np.random.default_rng(0).standard_normal((3 * count, 2)), np.arange(3 * count) % count


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        LinearDiscriminantAnalysis(),
        RidgeClassifier(),
        LogisticRegression(),
        OneVsRestClassifier(LogisticRegression()),
        GradientDescentLogistic(),
    ],
)
def test_ten_thousand_classes_are_refused(model):
    with pytest.raises(ValueError, match="10,000 classes, and the limit is 5,000"):
        evaluate(model, *classes(10_000), cv="loo")


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (OneVsOneClassifier(LogisticRegression()), "1,999,000"),
        (OutputCodeClassifier(LogisticRegression(), code_size=100, random_state=0), "200,000"),
    ],
)
def test_a_strategy_of_too_many_fits_is_refused(model, count):
    with pytest.raises(ValueError, match=f"fits {count} models .* the limit is 50,000"):
        evaluate(model, *classes(2000), cv=3)


def test_scores_that_exceed_the_memory_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e9)
    with pytest.raises(MemoryError, match="5,000 scores for each of 15,000 held-out rows"):
        evaluate(KNeighborsClassifier(), *classes(5000), cv="loo")


def test_leave_one_out_makes_no_table_of_folds_by_classes():
    codes = np.arange(4000)  # such a table would take 128 MB
    held = HeldOut(Segments.each_alone(4000), codes, {"predict": codes}, None, 4000)
    tracemalloc.start()
    try:
        assert not Folds.leave_one_out(4000).trains_on_all(codes, 4000).any()
        assert (METRICS["f1_macro"](held) == 1).all()
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_the_class_limit_holds_for_refitted_probabilities():
    labels = np.arange(20_000) // 2
    with pytest.raises(ValueError, match="10,000 classes, and the limit is 5,000"):
        evaluate(DummyClassifier(), labels[:, None], labels, cv=2)
