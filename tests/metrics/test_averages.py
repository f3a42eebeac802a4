import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import fastcv
from fastcv.arrays import Segments
from fastcv.compat.versions import sklearn_is_at_least
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from fastcv.runner.plan.scorers import _specificity_macro

rng = np.random.default_rng(0)
y = rng.permutation(np.repeat([0, 1, 2], [30, 20, 10]))
X = np.round(rng.normal(size=(60, 2)) + 2 * y[:, None])
NAMES = np.array(["a", "b", "c"])[y]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.booleans())
def test_averages_equal_scikit_learns_where_folds_lack_classes(seed, weighs):
    rng = np.random.default_rng(seed)
    truth, said = rng.integers(4, size=(2, 20))
    weight = rng.permutation(20) * 0.3 * (np.arange(20) % 3 != 1) + (np.arange(20) < 1)
    parts = np.split(np.arange(20), [2, 7])
    weight[2] = 0.7
    held = HeldOut(Segments.of(parts), truth, {"predict": said}, weight if weighs else None, 4)

    def theirs(metric, **options):
        return [
            metric(truth[p], said[p], sample_weight=weight[p] if weighs else None, **options)
            for p in parts
        ]

    for name in ("precision", "recall", "f1"):
        for average in ("macro", "weighted", "micro"):
            expected = theirs(getattr(metrics, f"{name}_score"), average=average, zero_division=0)
            assert_allclose(METRICS[f"{name}_{average}"](held), expected, atol=1e-12)
    assert_allclose(METRICS["specificity_macro"](held), theirs(_specificity_macro), atol=1e-12)


@pytest.mark.parametrize("name", ["roc_auc_ovr", "roc_auc_ovr_weighted", "neg_brier_score"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_of_probabilities_take_weights_and_ties(name, n_classes):
    if name == "neg_brier_score" and not sklearn_is_at_least(1, 7):
        pytest.skip("scikit-learn has no Brier score for many classes")
    labels = y % n_classes
    weight = np.arange(60) % 4 * 0.7
    parts = np.split(np.arange(60), 2)
    fit = LogisticRegression().fit(X, labels)
    scorer = metrics.get_scorer(name)
    responses = {"predict_proba": fit.predict_proba(X)}
    ours = METRICS[name](HeldOut(Segments.of(parts), labels, responses, weight, n_classes))
    assert_allclose(ours, [scorer(fit, X[p], labels[p], sample_weight=weight[p]) for p in parts])


def test_sensitivity_and_specificity_of_many_classes():
    oracle = pytest.importorskip("imblearn.metrics").sensitivity_specificity_support
    scoring = ["sensitivity", "specificity"]
    result = fastcv.evaluate(RidgeClassifier(), X, NAMES, cv="loo", scoring=scoring)
    table = pickle.loads(pickle.dumps(result)).class_scores
    said = result.predictions["prediction"]
    expected = oracle(NAMES, said, average=None)
    assert table.index.tolist() == ["a", "b", "c"]
    assert_allclose(table[[*scoring, "count"]].T, expected)
    assert_allclose(table["precision"], metrics.precision_score(NAMES, said, average=None))
    for name in scoring:
        assert_allclose(result.pooled_scores[name], table[name].mean())
        assert f"{name}  {table[name].mean():.4f}" in str(result)


def test_the_engine_and_the_refits_score_alike():
    options = {"scoring": ["sensitivity_macro", "specificity_macro", "f1_weighted"], "cv": 3}
    fast = fastcv.cross_validate(RidgeClassifier(), X, NAMES, **options)
    slow = fastcv.cross_validate(RidgeClassifier(), X, NAMES, return_estimator=True, **options)
    for name in options["scoring"]:
        assert_allclose(fast[f"test_{name}"], slow[f"test_{name}"])


def test_leave_one_out_gives_scikit_learns_values_with_one_warning():
    arguments = RidgeClassifier(), X, NAMES
    with pytest.warns(UndefinedMetricWarning, match="pooled") as caught:
        ours = fastcv.cross_val_score(*arguments, cv="loo", scoring="f1_macro")
    assert len(caught) == 1
    assert_allclose(ours, ms.cross_val_score(*arguments, cv=ms.LeaveOneOut(), scoring="f1_macro"))
