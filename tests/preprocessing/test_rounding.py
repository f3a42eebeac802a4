"""Where the last digit of a fitted step decides what a later step or the model does."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import LinearSVC

import fastcv
from fastcv.routes import RouteName, planning
from tests import naive
from tests.cases import TABLE, check_engine
from tests.preprocessing.tables import MEAN, MEDIAN, MODE, SPLITTERS, check, refitted

X, QUANTITY, LABELS = (part[:40] for part in TABLE)
LOO = SPLITTERS["loo"]
WHOLE = np.clip(np.rint(3 * X + 6), 1, 11)
COUNTS = np.c_[np.maximum(np.rint(X), 0), np.zeros(40), np.ones(40)]


@pytest.fixture(params=[RouteName.MAPS, RouteName.MAPPED_MATRICES, RouteName.REFITTED_STEPS])
def _by_each_route(request):
    with planning(forced=[request.param]):
        yield


def with_gaps(values):
    return np.where(np.random.default_rng(0).random(values.shape) < 0.15, np.nan, values)


def with_midpoints():
    """The first fold of five holds out values halfway between the two that it trains on."""
    train, test = next(SPLITTERS["k-fold"].split(X))
    lows = np.arange(1, 21)
    values = np.empty((40, 20))
    values[train] = lows + 6 * (np.argsort(np.argsort(QUANTITY[train]))[:, None] >= 16)
    values[test] = lows + 3
    return values / 10


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
@pytest.mark.parametrize(
    ("steps", "level", "values"),
    [
        ([MinMaxScaler()], 0.5, WHOLE),
        ([MinMaxScaler()], 0.3, WHOLE),
        ([MinMaxScaler(feature_range=(-1, 1))], 0.0, WHOLE / 10),
        ([MaxAbsScaler()], 3 / 11, WHOLE),
        ([RobustScaler()], 0.5, WHOLE / 10),
        ([RobustScaler()], 0.0, with_midpoints()),
        ([MEDIAN, RobustScaler()], 0.0, with_gaps(WHOLE / 10)),
        ([MEAN, StandardScaler()], 0.0, with_gaps(X)),
        ([StandardScaler(), MEAN], 0.0, with_gaps(X)),
        ([StandardScaler()], 0.0, np.c_[X, np.full(40, 0.1)]),
        ([StandardScaler(), PCA(2)], 0.0, X[:, :2]),
    ],
)
@pytest.mark.usefixtures("_by_each_route")
def test_a_value_within_rounding_of_binarize_is_left_to_scikit_learn(steps, level, values, folds):
    model = make_pipeline(*steps, BernoulliNB(binarize=level))
    cv = SPLITTERS[folds]
    ours = fastcv.cross_val_predict(model, values, LABELS, cv=cv, method="predict_proba")
    splits = list(cv.split(values))
    theirs = refitted(model, values, LABELS, splits, "predict_proba")
    np.testing.assert_allclose(ours[np.concatenate([b for _, b in splits])], theirs, atol=1e-9)


@pytest.mark.parametrize(
    ("steps", "level", "values"),
    [
        ([MinMaxScaler()], 0.0, WHOLE / 10),
        ([RobustScaler()], 0.0, X),
        ([RobustScaler()], 0.0, WHOLE / 10),
        ([MinMaxScaler()], 0.45, WHOLE),
        ([MaxAbsScaler()], 0.0, np.maximum(X, 0) ** 30),
        ([StandardScaler()], 0.0, np.c_[X, COUNTS[:, -2:]]),
        ([StandardScaler(), PCA(2)], 0.0, X),
        ([MEAN], 0.3, with_gaps(WHOLE / 10)),
        ([MEAN], 0.3, with_gaps(WHOLE * 0.1)),
        ([MEDIAN], 6.0, with_gaps(WHOLE)),
        ([MODE, MinMaxScaler()], 0.0, with_gaps(COUNTS)),
        ([SimpleImputer(strategy="constant"), MaxAbsScaler()], 0.0, with_gaps(COUNTS)),
    ],
)
def test_a_value_that_is_sure_to_equal_binarize_needs_no_rescue(steps, level, values):
    check(make_pipeline(*steps, BernoulliNB(binarize=level)), values, LABELS, LOO, "naive_bayes")


def test_the_zeros_of_a_large_sparse_matrix_need_no_rescue(monkeypatch):
    monkeypatch.setattr("fastcv.blocks.rows._MAX_ENTRIES", 100)
    model = make_pipeline(VarianceThreshold(), MaxAbsScaler(), SelectKBest(k=3), BernoulliNB())
    counts = sparse.csr_array(np.c_[np.maximum(X, 0), np.zeros(40)])
    check_engine("naive_bayes", model, counts, LABELS, rtol=1e-9)


def test_a_component_whose_sign_rounding_picks_is_rescued_before_a_shift():
    model = make_pipeline(StandardScaler(), PCA(2), MinMaxScaler(), LinearSVC())
    cv = SPLITTERS["k-fold"]
    result = fastcv.evaluate(model, X[:, :2], LABELS, cv=cv)
    theirs = refitted(model, X[:, :2], LABELS, cv.split(X), "decision_function")
    ours = result._details.held.responses["decision_function"]
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    check(model, X, LABELS, cv, "linear_svm")


def test_a_sign_that_the_model_ignores_needs_no_rescue():
    model = make_pipeline(StandardScaler(), PCA(2), StandardScaler(), LogisticRegression())
    check(model, X[:, :2], LABELS, LOO, "logistic")


def least(a, b):
    return np.minimum(a + 9, b + 9).sum()


@pytest.mark.usefixtures("_by_each_route")
def test_a_kernel_function_gets_scikit_learns_own_signs():
    model = make_pipeline(StandardScaler(), PCA(2, svd_solver="full"), KernelRidge(kernel=least))
    ours = fastcv.cross_val_predict(model, X[:12, :2], QUANTITY[:12], cv=LOO)
    theirs = refitted(model, X[:12, :2], QUANTITY[:12], LOO.split(X[:12]), "predict")
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("function", [np.floor, np.ceil])
@pytest.mark.usefixtures("_by_each_route")
def test_a_function_that_jumps_at_a_filling_is_left_to_scikit_learn(function):
    for seed in range(10):
        values = with_gaps(np.random.default_rng(seed).integers(5, 16, size=(12, 8)) / 10)
        model = make_pipeline(MEAN, FunctionTransformer(function), Ridge())
        ours = fastcv.cross_val_predict(model, values, QUANTITY[:12], cv=LOO)
        theirs = refitted(model, values, QUANTITY[:12], LOO.split(values), "predict")
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_median_that_is_one_of_the_values_is_exact():
    model = make_pipeline(MEDIAN, FunctionTransformer(np.floor), Ridge())
    check(model, with_gaps(WHOLE), QUANTITY, LOO, "ridge", most_rescued=0)


@pytest.mark.parametrize("folds", ["loo", "time series"])
@pytest.mark.parametrize(
    "scaler", [MinMaxScaler(), MaxAbsScaler(), StandardScaler(with_mean=False)]
)
@pytest.mark.usefixtures("_by_each_route")
def test_neighbours_that_the_scalers_rounding_ranks_are_left_to_scikit_learn(scaler, folds):
    values = 1000 + np.random.default_rng(0).permutation(40)[:, None] / 10
    model = make_pipeline(scaler, KNeighborsRegressor(1))
    splits = list(SPLITTERS[folds].split(values))
    ours = fastcv.evaluate(model, values, QUANTITY, cv=splits)._details.held.responses["predict"]
    np.testing.assert_allclose(ours[:, 0], refitted(model, values, QUANTITY, splits, "predict"))


def test_a_row_that_centring_takes_to_zero_is_rescued_under_a_cosine_kernel():
    column = X[:, :1] + 1e4
    column[::8] = np.nan
    model = make_pipeline(SimpleImputer(), StandardScaler(), KernelRidge(kernel="cosine"))
    result = fastcv.evaluate(model, column, QUANTITY, cv="loo")
    expected = naive.responses(model, column, QUANTITY, naive.leave_out(range(40), 40))
    assert (result.engine, result.n_rescued) == ("kernel_ridge", 40)
    np.testing.assert_allclose(result.predictions["prediction"], expected)
    assert fastcv.evaluate(model, X, QUANTITY, cv="loo").n_rescued == 0
