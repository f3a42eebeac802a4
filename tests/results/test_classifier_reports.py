import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import NuSVC

import fastcv
from tests import naive
from tests.cases import scaled, two_classes

X, y = two_classes(80)
LOGISTIC, CALIBRATION = LogisticRegression(), ["calibration_slope", "calibration_intercept"]


def calibration(rows, positive):
    logits, truth = logit(rows[f"probability_{positive}"].to_numpy()), rows["truth"] == positive
    fit = naive.converged(LogisticRegression(**naive.strength(1e15))).fit(logits[:, None], truth)
    return fit.coef_[0, 0], brentq(lambda a: np.sum(truth - expit(a + logits)), -50, 50)


@given(st.integers(0, 99), st.sampled_from([LOGISTIC, GaussianNB()]), st.integers(0, 1))
def test_calibration_is_the_regression_on_the_logit(seed, model, positive):
    options = {"cv": "2x2", "scoring": CALIBRATION, "pos_label": positive}
    result = fastcv.evaluate(model, *two_classes(120, seed=seed), **options)
    for key, scores in (("fold", result.fold_scores), ("repeat", result.pooled_scores)):
        expected = [calibration(rows, positive) for _, rows in result.predictions.groupby(key)]
        np.testing.assert_allclose(np.transpose([*scores.values()]), expected, 1e-6, 1e-8)


def test_separated_classes_have_no_slope():
    result = fastcv.evaluate(LOGISTIC, X + 30 * y[:, None], y, cv="loo", scoring=CALIBRATION)
    assert np.isnan([*result.fold_scores.values()]).all()
    assert np.isnan([*result.pooled_scores.values()]).ravel().tolist() == [True, False]


def test_calibration_without_probabilities_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr("fastcv.api.evaluate.collect", None)
    with pytest.raises(ValueError, match="'calibration_slope' needs predict_proba"):
        fastcv.evaluate(RidgeClassifier(), X, y, scoring="calibration_slope")
    with pytest.raises(ValueError, match="not better"):
        fastcv.cross_val_score(LOGISTIC, X, y, scoring="calibration_intercept")


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("model", [LOGISTIC, KNeighborsClassifier()], ids=str)
def test_thresholds_match_the_predictions(model, positive):
    result = fastcv.evaluate(model, X[:30], y[:30], cv="2x3", pos_label=positive)
    chances = result.predictions[f"probability_{positive}"]
    truth = result.predictions["truth"] == positive
    assert result.thresholds["threshold"].tolist() == sorted(set(chances))
    for threshold, *ours in result.thresholds.to_numpy():
        both = truth, chances >= threshold
        theirs = [metrics.recall_score(*both), metrics.recall_score(*both, pos_label=False)]
        theirs += [metrics.precision_score(*both), metrics.matthews_corrcoef(*both)]
        np.testing.assert_allclose(ours, theirs, 0, 1e-12)


def test_thresholds_fall_back_on_scores():
    table = fastcv.evaluate(NuSVC(), X, y, cv=3).thresholds
    assert table["threshold"].min() < 0 < table["threshold"].max()
    with pytest.raises(AttributeError, match="two classes"):
        _ = fastcv.evaluate(Ridge(), X, y, cv=3).thresholds


@pytest.mark.parametrize("metric", ["auc", "mcc", "sensitivity", "log_loss", "calibration_slope"])
def test_any_own_metric_has_an_interval(metric):
    named = fastcv.evaluate(LOGISTIC, X, y, cv="2x3", scoring=metric)
    low, high = fastcv.evaluate(LOGISTIC, X, y, cv="2x3").interval(metric)
    assert (low, high) == named.interval(metric)
    assert low < named.pooled_scores[metric].mean() < high


def test_an_interval_that_cannot_be_had_says_why():
    result = fastcv.evaluate(RidgeClassifier(), X, y, cv=3)
    for metric, message in [("log_loss", "needs predict_proba"), ("rmse", "suits this y")]:
        with pytest.raises(ValueError, match=message):
            result.interval(metric)


def test_the_positive_class_is_printed():
    labels = np.array(["case", "control"])[y]
    assert "Positive class: control." in str(fastcv.evaluate(LOGISTIC, X, labels, cv=3))


@pytest.mark.parametrize(
    ("model", "options", "engine"),
    [
        (scaled(LOGISTIC), {"threshold": 0.2}, "logistic"),
        (LOGISTIC, {"threshold": 0.3, "pos_label": "a"}, "logistic"),
        (LOGISTIC, {"threshold": 1, "response_method": "decision_function"}, "logistic"),
        (RidgeClassifier(), {"threshold": 0.2, "pos_label": "a"}, "ridge"),
        (RidgeClassifier(), {}, "ridge"),
        (KNeighborsClassifier(), {"threshold": 0.4}, "neighbours"),
    ],
)
@pytest.mark.parametrize("behind_a_scaler", [False, True])
def test_a_fixed_threshold_keeps_the_fast_path(model, options, engine, behind_a_scaler):
    model, labels = ms.FixedThresholdClassifier(model, **options), np.array(["a", "b"])[y]
    model, cv = scaled(model) if behind_a_scaler else model, ms.LeaveOneOut()
    expected = naive.responses(naive.converged(model), X, labels, cv.split(X))
    result = fastcv.evaluate(model, X, labels, cv=cv, verify=2)
    assert result.engine == engine
    np.testing.assert_array_equal(result.predictions["prediction"], expected)
    np.testing.assert_array_equal(
        fastcv.cross_val_score(model, X, labels, cv=cv), expected == labels
    )


def test_a_search_over_the_threshold():
    model, grid = ms.FixedThresholdClassifier(LOGISTIC), {"threshold": [0.1, 0.5, 0.8]}
    ours = fastcv.GridSearchCV(model, grid, scoring="f1", return_train_score=True).fit(X, y)
    theirs = ms.GridSearchCV(
        naive.converged(model), grid, scoring="f1", return_train_score=True
    ).fit(X, y)
    assert ours.engine_ == "logistic"
    for key in ("mean_test_score", "mean_train_score"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key])


@pytest.mark.parametrize("groups", [None, np.arange(80) // 2])
def test_leaving_one_out_compares_pooled_scores(groups):
    models = {"a": LOGISTIC, "b": GaussianNB()}
    comparison = fastcv.compare(models, X, y, cv="loo", groups=groups, scoring="auc")
    first, second = (one.pooled_scores["auc"][0] for one in comparison.results.values())
    assert comparison.differences["difference"][0] == pytest.approx(first - second)
    assert comparison.test is None
    assert "pooled" in str(comparison)


def test_labels_that_cannot_move_give_no_p_value():
    groups = 2 * (np.arange(80) % 10) + y
    with pytest.warns(UserWarning, match="moves no label"):
        found = fastcv.permutation_test_score(
            LOGISTIC, X, y, groups=groups, cv=ms.GroupKFold(2), n_permutations=3
        )
    assert np.isnan(found[2])


def test_groups_of_one_class_have_no_balanced_accuracy_of_their_own():
    groups = np.where(y, 100 + np.arange(80) // 40, np.arange(80) // 5)
    models = {str(label): DummyClassifier(strategy="constant", constant=label) for label in (0, 1)}
    comparison = fastcv.compare(models, X, y, cv="loo", groups=groups, scoring="balanced_accuracy")
    assert (comparison.differences["difference"][0], comparison.test) == (0, None)


def test_certain_probabilities_are_pointed_out():
    for model, told in ((KNeighborsClassifier(3), True), (LOGISTIC, False)):
        assert ("exactly 0" in str(fastcv.evaluate(model, X, y, cv=3, scoring=CALIBRATION))) == told
