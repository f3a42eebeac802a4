"""Where fitting a step once would give another number, and where scikit-learn fails or warns."""

from functools import partial

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, KBinsDiscretizer, SplineTransformer, StandardScaler

import fastcv
from tests.cases import LINE, TARGET, check_path
from tests.preprocessing.tables import MEAN, MEDIAN, NUMBERS, SPLITTERS, check, patients, usual

FRAME, QUANTITY, LABELS = patients()
LOO = SPLITTERS["loo"]


def held_out(model, X, y):
    return fastcv.evaluate(model, X, y, cv=LOO, engine="fast")._details.held.responses["predict"][
        :, 0
    ]


@pytest.mark.parametrize(("imputer", "expected"), [(MEAN, 12.285714), (MEDIAN, 12.166667)])
def test_an_imputer_sees_only_its_folds_rows(imputer, expected):
    gaps = np.array([[0], [1], [np.nan], [3], [np.nan], [10.0]])
    model = make_pipeline(imputer, StandardScaler(), Ridge())
    assert held_out(model, gaps, TARGET)[5] == pytest.approx(expected)


def test_a_column_that_is_empty_in_one_fold_is_dropped_there():
    X = np.c_[LINE, [np.nan] * 5 + [7]]
    with pytest.warns(UserWarning, match=r"without any observed values: \[1\]"):
        assert held_out(make_pipeline(MEAN, Ridge()), X, TARGET)[5] == pytest.approx(5.181818)


def test_the_least_of_the_most_frequent_values_fills():
    X = np.array([[2], [1], [2], [1], [np.nan], [np.nan]])
    check(make_pipeline(SimpleImputer(strategy="most_frequent"), Ridge()), X, TARGET, LOO, "ridge")


def test_a_fold_whose_best_columns_tie_is_rescued():
    X = np.c_[LINE, LINE + (LINE == 5)]
    model = make_pipeline(SelectKBest(f_regression, k=1), Ridge())
    assert check(model, X, TARGET, LOO, "ridge", most_rescued=1).n_rescued == 1


def test_selection_on_noise_scores_at_chance():
    X, y = np.random.RandomState(0).randn(40, 2000), np.arange(40) % 2
    result = check(make_pipeline(SelectKBest(k=10), LogisticRegression()), X, y, LOO, "logistic")
    assert result.pooled_scores["accuracy"][0] == pytest.approx(0.4)


@pytest.mark.parametrize(
    "steps", [[usual(StandardScaler())], [StandardScaler(), SelectKBest(k=2)], []]
)
def test_gaps_that_no_imputer_covers_are_named(steps):
    X = FRAME if len(steps) == 1 else FRAME[NUMBERS]
    with pytest.raises(ValueError, match="column 'a'"):
        fastcv.evaluate(make_pipeline(*steps, LogisticRegression()), X, LABELS, cv=3)
    with pytest.raises(ValueError, match="column 'a'"):
        fastcv.cross_val_score(make_pipeline(*steps, LogisticRegression()), X, LABELS, cv=3)


def test_a_column_of_only_gaps_is_dropped_by_name():
    with pytest.warns(UserWarning, match=r"without any observed values: \['b'\]"):
        check(make_pipeline(usual(), Ridge()), FRAME.assign(b=np.nan), QUANTITY, LOO, "ridge")


def test_too_large_a_k_keeps_every_column():
    model, X = make_pipeline(MEAN, SelectKBest(f_regression, k=9), Ridge()), FRAME[NUMBERS]
    with pytest.warns(UserWarning, match="k=9 is greater than n_features=5"):
        check(model, X, QUANTITY, ms.KFold(3), "ridge")


def test_a_reason_names_the_step_and_what_would_be_fast():
    result = fastcv.evaluate(make_pipeline(usual(KNNImputer()), Ridge()), FRAME, QUANTITY, cv=3)
    assert "KNNImputer ('columntransformer__numbers__knnimputer')" in result.reason
    assert "SimpleImputer is fast" in result.reason


def test_a_candidate_may_be_listed_twice():
    model = make_pipeline(MEAN, SelectKBest(), LinearDiscriminantAnalysis())
    grid = {"selectkbest__k": [1, 1, 2]}
    check_path("discriminant", model, grid, FRAME[NUMBERS], LABELS, "neg_log_loss")


def test_a_step_that_works_in_place_leaves_the_callers_table_alone():
    X = FRAME[NUMBERS].to_numpy(copy=True)
    given = X.copy()
    model = make_pipeline(
        SimpleImputer(copy=False),
        StandardScaler(copy=False),
        make_column_transformer((StandardScaler(), [0, 1]), remainder="passthrough"),
        Ridge(),
    )
    check(model, X, QUANTITY, ms.KFold(3), "ridge")
    np.testing.assert_array_equal(X, given)


@pytest.mark.filterwarnings("ignore:.*quantile_method:FutureWarning")
@pytest.mark.parametrize(
    ("step", "advice", "advised"),
    [
        (SplineTransformer(), "array as its knots", SplineTransformer(knots=[[0], [3], [9]])),
        (KBinsDiscretizer(encode="ordinal"), "digitize", partial(np.digitize, bins=[2, 3, 4])),
        (Binarizer(threshold=3), "; fastcv.rowwise(step)", Binarizer(threshold=3)),
    ],
)
def test_a_step_that_is_no_scaler_is_told_a_fast_way_to_do_its_job(step, advice, advised):
    X = FRAME[["d"]].to_numpy()
    assert advice in fastcv.evaluate(make_pipeline(step, Ridge()), X, QUANTITY, cv=3).reason
    check(make_pipeline(fastcv.rowwise(advised), Ridge()), X, QUANTITY, ms.KFold(3), "ridge")
