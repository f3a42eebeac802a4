"""Forests under leave-one-out, whose rows each have the distribution of a refit."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import fastcv
from tests import naive
from tests.cases import TABLE, scaled

X, NUMBERS, TWO = (part[:8] for part in TABLE)
ENGINE = "forest (exact in distribution)"


@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        (RandomForestClassifier, TWO, {"max_depth": 1}),
        (RandomForestRegressor, NUMBERS, {"max_samples": 3, "max_features": 2}),
    ],
)
def test_each_row_has_the_mean_of_refits(kind, y, options):
    model, method = kind(300, random_state=0, **options), "predict" + "_proba" * (y is TWO)
    result = fastcv.evaluate(scaled(model), X, y, cv="loo", engine="fast")
    assert (result.engine, result.n_rescued) == (ENGINE, 0)
    ours = result._details.held.responses[method][:, -1]
    for row, (fit, test) in enumerate(naive.refits(model, X, y, ms.LeaveOneOut().split(X))):
        votes = np.array([getattr(tree, method)(X[test]).ravel()[-1] for tree in fit.estimators_])
        assert abs(ours[row] - votes.mean()) < 4 * votes.std() * np.sqrt(2 / 300)


def test_no_tree_has_seen_the_row_that_it_predicts():
    result = fastcv.evaluate(RandomForestRegressor(10), X, np.eye(8), cv="loo")
    shares = result._details.held.responses["predict"]
    assert result.engine == ENGINE
    assert not shares.diagonal().any()
    np.testing.assert_allclose(shares.sum(axis=1), 1)


def test_a_path_takes_each_rows_first_trees():
    grid, options = {"n_estimators": [1, 7]}, {"cv": "loo", "scoring": "neg_mean_absolute_error"}
    search = fastcv.GridSearchCV(RandomForestRegressor(), grid, **options).fit(X, np.eye(8))
    assert search.engine_ == ENGINE
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], -2 / 8)


@pytest.mark.parametrize(
    ("model", "cv", "reason"),
    [
        (RandomForestClassifier(3, random_state=0), "loo", "seeded forest"),
        (RandomForestClassifier(3), 2, "only under leave-one-out"),
        (RandomForestClassifier(3, bootstrap=False), "loo", "bootstrap"),
        (RandomForestClassifier(3, class_weight="balanced"), "loo", "class_weight"),
        (RandomForestClassifier(3, min_samples_leaf=0.2), "loo", "not a share"),
        (make_pipeline(SimpleImputer(), RandomForestClassifier(3)), "loo", "no fitted step"),
    ],
)
def test_what_the_argument_does_not_cover_is_refitted(model, cv, reason):
    result = fastcv.evaluate(model, X, TWO, cv=cv)
    assert result.engine == "refit"
    assert reason in result.reason


def test_gaps_are_left_to_the_forest():
    holed = np.where(X > 1.5, np.nan, X)
    assert fastcv.evaluate(RandomForestClassifier(3), holed, TWO, cv="loo").engine == "refit"


def test_the_result_says_what_it_is():
    with pytest.warns(UserWarning, match="only in distribution"):
        result = fastcv.evaluate(RandomForestClassifier(3), X, TWO, cv="loo", verify=2)
    assert "exact in distribution" in str(result)
