"""Forests under leave-one-out, whose rows each have the distribution of a refit."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

import fastcv
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import start_workers
from fastcv.folds.folds import Folds
from fastcv.models.contract import Status, Task
from fastcv.models.forest.spec import Forest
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
        (make_pipeline(SimpleImputer(), RandomForestClassifier(3)), "loo", "behind SimpleImputer"),
        (make_pipeline(RobustScaler(), RandomForestClassifier(3)), "loo", "needs no scaler"),
        (make_pipeline(RobustScaler(), PCA(2), RandomForestClassifier(3)), "loo", "behind PCA"),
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


STEP = np.arange(20) % 2
"""A label that any tree learns from one column, unless that is too fine to split."""


@pytest.mark.parametrize(
    ("scaler", "offset", "gap"),
    [
        (StandardScaler(), 0, 1e-9),
        (StandardScaler(with_std=False), 0, 1e-9),
        (StandardScaler(with_std=False, copy=False), 1e9, 1),
        (MinMaxScaler(feature_range=(0, 1e-9)), 0, 1),
        (MinMaxScaler(feature_range=(1e9, 1e9 + 1)), 0, 1),
        (MaxAbsScaler(), 0, 1e-9),
    ],
    ids=str,
)
def test_trees_split_what_the_scaler_leaves_apart(scaler, offset, gap):
    model = make_pipeline(scaler, RandomForestRegressor(5, random_state=0))
    X = offset + gap * STEP[:, None].astype(float)
    theirs = naive.responses(model, X, STEP, ms.LeaveOneOut().split(X))
    result = fastcv.evaluate(model, X, STEP, cv="loo", engine="fast")
    assert (result.engine, result.n_rescued) == (ENGINE, 0)
    ours = result._details.held.responses["predict"].ravel()
    assert np.array_equal(ours, STEP) == np.array_equal(theirs, STEP)


def test_the_fold_of_an_outlier_that_squeezes_the_rest_together_is_rescued():
    X = STEP[:, None].astype(float)
    X[1] = 1e12
    result = fastcv.evaluate(scaled(RandomForestRegressor(5)), X, STEP, cv="loo")
    assert (result.engine, result.n_rescued) == (ENGINE, 1)
    X[1] = 100
    assert fastcv.evaluate(scaled(RandomForestRegressor(5)), X, STEP, cv="loo").n_rescued == 0


def test_the_poisson_criterion_refuses_what_the_forest_refuses():
    model = RandomForestRegressor(3, criterion="poisson")
    assert fastcv.evaluate(model, X, np.abs(NUMBERS), cv="loo").engine == ENGINE
    options = {"cv": "loo", "scoring": "neg_mean_absolute_error", "error_score": "raise"}
    with pytest.raises(ValueError, match="of y are negative"):
        fastcv.cross_val_score(model, X, NUMBERS, **options)
    with pytest.raises(ValueError, match="Sum of y is not strictly positive"):
        fastcv.cross_val_score(model, X, np.eye(8)[3], **options)


def test_folds_that_hold_out_only_some_rows_share_a_pool():
    rows = [5, 1, 6]
    model = Forest.read(RandomForestRegressor(400, random_state=0))
    folds = Folds.from_pairs(naive.leave_out(rows, 8), 8)
    with start_workers(1) as workers:
        (batch,) = model.solve(Task([model], Rows(X, workers), np.eye(8), None, folds))
    assert (batch.status == Status.SOLVED).all()
    refit = RandomForestRegressor(400, random_state=0)
    theirs = naive.responses(refit, X, np.eye(8), naive.leave_out(rows, 8))
    assert not batch.values[0, range(3), rows].any()
    # A share of 400 trees has a standard error of 0.025 at most.
    np.testing.assert_allclose(batch.values[0], theirs, atol=4 * 0.025 * np.sqrt(2))
