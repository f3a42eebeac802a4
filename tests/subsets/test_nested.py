"""A selector as a step of a pipeline selects anew, and fast, inside each fold."""

import numpy as np
import pytest
from sklearn import feature_selection
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import fastcv
from tests import naive
from tests.subsets.problems import FOLDS, N_ROWS, TARGETS, X

NUMBERS = TARGETS["numbers"]


def test_nested_selection_scores_at_chance_on_noise_where_the_selectors_own_score_does_not():
    own_scores = []
    nested_scores = []
    for seed in range(8):
        noise = np.random.default_rng(seed).standard_normal((60, 200))
        y = np.arange(60) % 2
        selector = fastcv.SequentialFeatureSelector(LogisticRegression(), n_features_to_select=5)
        own_scores.append(selector.fit(noise, y).history_["score"].max())
        pipeline = make_pipeline(selector, LogisticRegression())
        result = fastcv.evaluate(pipeline, noise, y, cv=5, engine="fast")
        nested_scores.append(result.fold_scores["accuracy"].mean())
    assert np.mean(own_scores) > 0.75
    assert np.mean(nested_scores) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("name", ["SequentialFeatureSelector", "RFECV"])
def test_the_predictions_are_those_of_scikit_learns_selector_in_each_fold(name, work):
    def pipeline(package):
        selector = getattr(package, name)(naive.converged(LogisticRegression()), cv=3)
        return make_pipeline(StandardScaler(), selector, naive.converged(LogisticRegression()))

    y = TARGETS["two classes"]
    result = fastcv.evaluate(pipeline(fastcv), X, y, cv=FOLDS)
    assert (result.engine, result.reason) == ("logistic", None)
    assert work["apart"] == work["refitted_steps"] == 0
    theirs = naive.responses(pipeline(feature_selection), X, y, FOLDS, "predict_proba")
    np.testing.assert_allclose(result._details.held.responses["predict_proba"], theirs, atol=1e-6)


def test_refit_reaches_the_selector(work):
    pipeline = make_pipeline(fastcv.SequentialFeatureSelector(Ridge(), cv=2), Ridge())
    result = fastcv.evaluate(pipeline, X, NUMBERS, cv=2, engine="refit", refit=True)
    assert result.model[0].engine_ == "refit"
    assert work["shared"] == 0
    assert pipeline[0].engine == "auto"


def test_a_selector_with_no_engine_is_not_called_fast():
    selector = fastcv.RFECV(DecisionTreeRegressor(random_state=0), cv=2)
    result = fastcv.evaluate(make_pipeline(selector, Ridge()), X, NUMBERS, cv=2)
    assert result.engine == "refit"
    assert "RFECV selects in each fold" in result.reason


def test_scikit_learns_selector_is_told_of_ours():
    selector = feature_selection.RFECV(Ridge(), cv=2)
    result = fastcv.evaluate(make_pipeline(selector, Ridge()), X, NUMBERS, cv=2)
    assert "fastcv.RFECV is fast" in result.reason


def test_groups_reach_the_selectors_own_folds(work):
    groups = np.arange(N_ROWS) % 6
    selector = fastcv.SequentialFeatureSelector(Ridge(), cv=ms.GroupKFold(3))
    pipeline = make_pipeline(selector, Ridge())
    splits = list(ms.GroupKFold(2).split(X, groups=groups))
    ours = fastcv.cross_val_predict(pipeline, X, NUMBERS, cv=splits, groups=groups)
    for train, test in splits:
        inner = list(ms.GroupKFold(3).split(X[train], groups=groups[train]))
        theirs = make_pipeline(
            feature_selection.SequentialFeatureSelector(Ridge(), cv=inner), Ridge()
        )
        expected = theirs.fit(X[train], NUMBERS[train]).predict(X[test])
        np.testing.assert_allclose(ours[test], expected)


def test_evaluate_warns_of_a_selector_whose_folds_ignore_the_groups():
    pipeline = make_pipeline(fastcv.SequentialFeatureSelector(Ridge()), Ridge())
    with pytest.warns(UserWarning, match="own folds ignore the groups"):
        fastcv.evaluate(pipeline, X, NUMBERS, cv=2, groups=np.arange(N_ROWS) % 6)
