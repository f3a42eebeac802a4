"""Whichever way X goes through the steps, a model that has an engine is converged."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import fastcv
from fastcv.routes import RouteName, planning
from tests import naive
from tests.cases import TABLE


def rents(n_rows, n_towns):
    stream = np.random.default_rng(0)
    towns = stream.integers(n_towns, size=n_rows)
    area, noise = stream.normal(size=(2, n_rows))
    rent = stream.normal(size=n_towns)[towns] + area + noise
    return pd.DataFrame({"town": towns.astype(str), "area": area}), rent


FRAME, RENT = rents(600, 160)
CONVERGED = {"tol": 1e-13, "max_iter": 100_000}


def encoded(model, **options):
    encoder = OneHotEncoder(handle_unknown="ignore", **options)
    columns = make_column_transformer((encoder, ["town"]), (StandardScaler(), ["area"]))
    return make_pipeline(columns, model)


def search(model, X, y, cv, grid=None):
    return fastcv.GridSearchCV(model, grid or {}, cv=cv, refit=False).fit(X, y)


@pytest.mark.parametrize("n_folds", [3, 12])
@pytest.mark.parametrize(
    ("model", "oracle", "engine"),
    [(Lasso(0.002), CONVERGED, "lasso"), (RidgeCV(cv=2), {}, "ridge")],
)
def test_many_levels_are_converged_at_any_number_of_folds(model, oracle, engine, n_folds):
    cv = ms.KFold(n_folds)
    dense = encoded(clone(model).set_params(**oracle), sparse_output=False)
    theirs = ms.cross_val_score(dense, FRAME, RENT, cv=cv)
    found = search(encoded(model), FRAME, RENT, cv)
    assert (found.engine_, found.reason_) == (engine, None)
    assert found.best_score_ == pytest.approx(theirs.mean(), abs=1e-9)
    result = fastcv.evaluate(encoded(model), FRAME, RENT, cv=cv, scoring="r2")
    assert np.ravel(result.fold_scores["r2"]) == pytest.approx(theirs, abs=1e-9)


def test_converged_refits_keep_very_many_levels_sparse():
    X, rent = rents(900, 700)
    y = rent > 0
    model = encoded(LinearSVC(penalty="l1", C=0.3, random_state=0))
    theirs = ms.cross_val_score(naive.converged(model), X, y, cv=3)
    with planning(forced=[RouteName.SPARSE_REFITS]):
        found = search(model, X, y, cv=3)
        kept = fastcv.cross_validate(model, X, y, cv=3, return_estimator=True)
    assert "the encoder gives many sparse columns" in found.reason_
    assert found.best_score_ == pytest.approx(theirs.mean(), abs=1e-10)
    assert all(fitted[0].sparse_output_ for fitted in kept["estimator"])


def test_a_model_that_needs_dense_columns_blames_the_encoder():
    with pytest.raises(fastcv.NoFastPathError, match="the encoder gives sparse columns"):
        fastcv.evaluate(encoded(LinearDiscriminantAnalysis()), FRAME, RENT > 0, engine="fast")


def test_a_lone_model_converges_behind_steps_that_have_no_map():
    X, y, _ = TABLE
    X = X + 5 * X[:, :1]
    twice = make_column_transformer((StandardScaler(), [0, 1, 2]), (SimpleImputer(), [2, 3]))
    model = make_pipeline(StandardScaler(), twice, Lasso(0.01))
    oracle = make_pipeline(StandardScaler(), twice, Lasso(0.01, **CONVERGED))
    lone = search(model, X, y, cv=4)
    path = search(model, X, y, cv=4, grid={"lasso__alpha": [0.01, 10]})
    assert (lone.engine_, path.engine_) == ("refit", "lasso")
    assert "uses a column twice" in lone.reason_
    theirs = ms.cross_val_score(oracle, X, y, cv=4).mean()
    assert [lone.best_score_, path.best_score_] == pytest.approx([theirs] * 2, abs=1e-9)
