"""Nothing changes the caller's X, y or weights, and no fit sees what another has left."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fastcv
from tests.cases import TABLE, WIDE_WEIGHTS, strengths

X, NUMBERS, LABELS = TABLE
SHIFTED = X * 5 + 20


def _doubled(table):
    table *= 2
    return table


class Overwriting(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.mean_ = np.average(y, weights=sample_weight)
        for array in (X, y, sample_weight):
            array[:] = 1
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.mark.usefixtures("_refits_first")
@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_the_final_model_of_a_search_is_fitted_on_the_callers_values(container):
    given = container(SHIFTED.copy())
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression())
    search = fastcv.GridSearchCV(model, strengths([1], "logisticregression__")).fit(given, LABELS)
    assert np.array_equal(given, SHIFTED)
    assert search.score(given, LABELS) == pytest.approx(0.8833, abs=1e-4)


@pytest.mark.usefixtures("_refits_first")
def test_weighing_costs_fills_no_gap():
    gapped = np.where(X > 1, np.nan, X)
    given = gapped.copy()
    scores = fastcv.cross_val_score(
        make_pipeline(SimpleImputer(copy=False), Ridge()), given, NUMBERS
    )
    assert np.array_equal(given, gapped, equal_nan=True)
    theirs = ms.cross_val_score(make_pipeline(SimpleImputer(), Ridge()), gapped, NUMBERS)
    assert scores == pytest.approx(theirs, 1e-9)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(copy_X=False),
        LinearRegression(copy_X=False),
        make_pipeline(FunctionTransformer(_doubled), Ridge()),
        make_pipeline(fastcv.rowwise(FunctionTransformer(_doubled)), Ridge()),
        fastcv.GridSearchCV(Ridge(), {"copy_X": [False]}),
        Overwriting(),
    ],
)
def test_evaluate_leaves_its_arguments_alone(model):
    originals = SHIFTED, NUMBERS, WIDE_WEIGHTS
    table, numbers, weight = (one.copy() for one in originals)
    final = fastcv.evaluate(model, table, numbers, cv=3, sample_weight=weight, refit=True).model
    assert np.isfinite(final.predict(X.copy())).all()
    assert all(map(np.array_equal, (table, numbers, weight), originals))


def test_a_list_of_rows_is_left_alone():
    def double_each(rows):
        return np.array([_doubled(row) for row in rows])

    rows = list(SHIFTED.copy())
    model = make_pipeline(FunctionTransformer(double_each), Ridge())
    scores = fastcv.cross_val_score(model, rows, NUMBERS)
    assert np.array_equal(rows, SHIFTED)
    assert scores == pytest.approx(ms.cross_val_score(Ridge(), 2 * SHIFTED, NUMBERS))


def test_a_final_model_that_converges_is_fitted_once(monkeypatch):
    sizes = []
    fit = LogisticRegression.fit

    def counted(model, table, *rest, **params):
        sizes.append(len(table))
        return fit(model, table, *rest, **params)

    model = make_pipeline(StandardScaler(copy=False), LogisticRegression())
    monkeypatch.setattr(LogisticRegression, "fit", counted)
    assert fastcv.evaluate(model, SHIFTED.copy(), LABELS, cv=3, refit=True).engine == "logistic"
    assert sizes.count(len(SHIFTED)) == 1


def test_each_response_and_training_score_gets_fresh_rows():
    last = DecisionTreeClassifier(max_depth=2, random_state=0)
    options = {"scoring": ["accuracy", "roc_auc"], "return_train_score": True}
    in_place = make_pipeline(StandardScaler(copy=False), last)
    ours = fastcv.cross_validate(in_place, SHIFTED, LABELS, **options)
    theirs = ms.cross_validate(make_pipeline(StandardScaler(), last), SHIFTED, LABELS, **options)
    for key in ("test_accuracy", "test_roc_auc", "train_accuracy", "train_roc_auc"):
        assert ours[key] == pytest.approx(theirs[key])
    result = fastcv.evaluate(in_place, SHIFTED, LABELS, cv=ms.StratifiedKFold(), scoring="roc_auc")
    assert np.ravel(result.fold_scores["roc_auc"]) == pytest.approx(theirs["test_roc_auc"])
