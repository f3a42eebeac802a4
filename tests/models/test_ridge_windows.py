"""Backtests of least squares and ridge, by running sums."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import fastcv
from fastcv.compat.versions import LEAST_SQUARES_HEEDS_TOL
from fastcv.models.ridge import windows
from tests import naive
from tests.cases import scaled

N_ROWS = 600
MSE = "neg_mean_squared_error"
ROWS = np.arange(N_ROWS)
BACKTESTS = {
    "expanding": ms.TimeSeriesSplit(56, test_size=10),
    "rolling": ms.TimeSeriesSplit(50, test_size=8, max_train_size=150, gap=2),
    "short": ms.TimeSeriesSplit(50, test_size=11, max_train_size=25),
    "overlapping": [(ROWS[:origin], ROWS[origin : origin + 30]) for origin in range(40, 600, 11)],
}


@pytest.fixture(params=BACKTESTS)
def cv(request):
    return BACKTESTS[request.param]


@pytest.fixture
def solved_windows(monkeypatch):
    """The numbers of the folds that running sums have solved, with no second try."""
    solved = []
    solve = windows._WindowSolver.solve

    def watched(solver, folds):
        batch = solve(solver, folds)
        solved.extend(batch.folds[~batch.status.any(axis=0)])
        return batch

    monkeypatch.setattr(windows._WindowSolver, "solve", watched)
    return solved


def series(n_columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, n_columns)) * np.geomspace(0.1, 10, n_columns) + 1
    return X, X @ rng.normal(size=n_columns) + rng.normal(size=N_ROWS)


def splits_of(cv):
    return list(ms.check_cv(cv).split(ROWS))


def backtest(model, X, y, cv, method="predict", most_rescued=0, **options):
    """fastcv's responses, fold after fold."""
    result = fastcv.evaluate(model, X, y, cv=cv, engine="fast", **options)
    assert result.engine == "ridge"
    assert result.n_rescued <= most_rescued
    return result._details.held.responses[method]


def assert_close(ours, theirs, y):
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, rtol=0, atol=1e-9 * np.std(y))


@pytest.mark.parametrize(
    "model",
    [
        Ridge(3.0),
        LinearRegression(),
        scaled(Ridge(3.0)),
        scaled(LinearRegression()),
        make_pipeline(MinMaxScaler(), Ridge()),
        make_pipeline(MaxAbsScaler(), Ridge(fit_intercept=False)),
        LinearRegression(fit_intercept=False),
    ],
    ids=str,
)
def test_every_window_is_solved_as_a_refit_is(model, cv, solved_windows):
    X, y = series()
    splits = splits_of(cv)
    assert_close(backtest(model, X, y, cv), naive.responses(model, X, y, splits), y)
    assert len(solved_windows) == len(splits)


def test_a_centring_scaler_without_an_intercept(cv):
    X, y = series()
    model = scaled(Ridge(fit_intercept=False))
    assert_close(backtest(model, X, y, cv), naive.responses(model, X, y, splits_of(cv)), y)


@pytest.mark.parametrize(("x_offset", "y_offset"), [(1e9, 0), (0, 1e9), (1e9, 1e9)])
@pytest.mark.parametrize("model", [scaled(Ridge()), LinearRegression()], ids=["ridge", "ols"])
def test_a_trend_on_an_offset_loses_no_digits(model, cv, x_offset, y_offset, solved_windows):
    X, y = series()
    X = X + x_offset + np.outer(ROWS, [0.5, 0, 0.02, -1])
    y = y + y_offset + 0.1 * ROWS
    splits = splits_of(cv)
    # scikit-learn itself loses digits on the offsets. Taking them off again is exact.
    expected = naive.responses(model, X - x_offset, y - y_offset, splits) + y_offset
    tolerance = 1e-9 * y.std() + np.spacing(y_offset)
    np.testing.assert_allclose(backtest(model, X, y, cv)[:, 0], expected, rtol=0, atol=tolerance)
    assert len(solved_windows) == len(splits)


@pytest.mark.parametrize("place", ["entry", "row", "target"])
@pytest.mark.parametrize("name", ["rolling", "short"])
def test_an_outlier_that_has_left_the_window_leaves_no_trace(name, place, solved_windows):
    X, y = series()
    clean_y = y.copy()
    outlier = 100
    if place == "target":
        y[outlier] = 1e10
    else:
        X[outlier, : 1 if place == "entry" else None] = 1e10
    model = scaled(Ridge())
    splits = splits_of(BACKTESTS[name])
    is_clean = np.array([outlier not in train and outlier not in test for train, test in splits])
    ours = backtest(model, X, y, splits, most_rescued=np.sum(~is_clean)).reshape(len(splits), -1)
    theirs = naive.responses(model, X, y, splits).reshape(ours.shape)
    assert_close(ours[is_clean], theirs[is_clean], clean_y)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9 * y.std())
    assert set(np.flatnonzero(is_clean)) <= set(solved_windows)


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()], ids=str)
def test_a_column_that_is_constant_in_the_early_windows(cv, scaler):
    X, y = series()
    X[:303, 1] = 0.1
    model = make_pipeline(scaler, Ridge())
    assert_close(backtest(model, X, y, cv), naive.responses(model, X, y, splits_of(cv)), y)


def test_behind_an_imputer(cv):
    X, y = series()
    X[::7, 1] = np.nan
    model = make_pipeline(SimpleImputer(), StandardScaler(), Ridge())
    assert_close(backtest(model, X, y, cv), naive.responses(model, X, y, splits_of(cv)), y)


def test_weights_with_zeros_and_several_targets(cv, solved_windows):
    X, y = series()
    Y = np.column_stack([y, y[::-1]])
    rng = np.random.default_rng(1)
    weight = rng.exponential(size=N_ROWS) * (rng.uniform(size=N_ROWS) > 0.3)
    model = scaled(Ridge())
    params = {"ridge__sample_weight": weight}
    theirs = naive.responses(model, X, Y, splits_of(cv), params=params)
    assert_close(backtest(model, X, Y, cv, sample_weight=weight), theirs, y)
    assert len(solved_windows) == len(splits_of(cv))


@pytest.mark.parametrize("n_alphas", [3, 14])
def test_a_search_over_alphas(n_alphas, solved_windows):
    X, y = series()
    cv = ms.TimeSeriesSplit(10, max_train_size=200)
    grid = {"ridge__alpha": [0.0, *np.geomspace(1e3, 1e-2, n_alphas)]}
    ours = fastcv.GridSearchCV(scaled(Ridge()), grid, cv=cv, scoring=MSE).fit(X, y)
    theirs = ms.GridSearchCV(scaled(Ridge()), grid, cv=cv, scoring=MSE).fit(X, y)
    for fold in range(10):
        key = f"split{fold}_test_score"
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], rtol=1e-9)
    assert len(solved_windows) == 2 * 10  # an alpha of 0 is solved apart


@pytest.mark.parametrize("n_columns", [12, 60])
@pytest.mark.parametrize("model", [LinearRegression(), scaled(LinearRegression()), Ridge()])
def test_windows_with_fewer_rows_than_columns(model, n_columns):
    X, y = series(n_columns)
    cv = ms.TimeSeriesSplit(20, test_size=3, max_train_size=8)
    # Without `tol`, scikit-learn's cutoff is too near to rounding error to tell what it drops.
    most_rescued = 0 if LEAST_SQUARES_HEEDS_TOL or isinstance(model, Ridge) else 20
    ours = backtest(model, X, y, cv, most_rescued=most_rescued)
    assert_close(ours, naive.responses(model, X, y, splits_of(cv)), y)


def test_nearly_collinear_columns_get_a_second_try(solved_windows):
    X, y = series()
    X[:, 0] = X[:, 1] + 1e-3 * X[:, 0]
    cv = BACKTESTS["rolling"]
    model = LinearRegression()
    assert_close(backtest(model, X, y, cv), naive.responses(model, X, y, splits_of(cv)), y)
    assert len(solved_windows) < cv.n_splits


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier(n_classes, solved_windows):
    X, y = series()
    labels = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    cv = BACKTESTS["rolling"]
    model = scaled(RidgeClassifier())
    theirs = naive.responses(model, X, labels, splits_of(cv), "decision_function")
    assert_close(backtest(model, X, labels, cv, "decision_function"), theirs, labels)
    assert len(solved_windows) == cv.n_splits


def test_a_frame_of_float32(cv):
    X, y = series()
    frame = pd.DataFrame(X.astype(np.float32), columns=list("abcd"))
    model = scaled(Ridge())
    theirs = naive.responses(model, frame.astype(np.float64), y, splits_of(cv))
    assert_close(backtest(model, frame, y, cv), theirs, y)


@pytest.mark.parametrize("model", [scaled(Ridge()), Ridge(fit_intercept=False)], ids=str)
def test_training_scores_and_estimators_come_from_the_coefficients(model, solved_windows):
    X, y = series()
    cv = ms.TimeSeriesSplit(10, max_train_size=200)
    options = {"cv": cv, "return_train_score": True, "return_estimator": True}
    ours = fastcv.cross_validate(model, X, y, **options)
    theirs = ms.cross_validate(clone(model), X, y, **options)
    np.testing.assert_allclose(ours["train_score"], theirs["train_score"], rtol=1e-10)
    for built, fitted in zip(ours["estimator"], theirs["estimator"], strict=True):
        assert_close(built.predict(X), fitted.predict(X), y)
    assert len(solved_windows) == 10


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 280), st.integers(2, 300)), min_size=8, max_size=14))
def test_windows_may_come_in_any_order(ends):
    X, y = series()
    splits = [(ROWS[start : start + size], ROWS[-3:]) for start, size in ends]
    model = scaled(Ridge())
    ours = fastcv.cross_val_score(model, X, y, cv=splits, scoring=MSE, engine="fast")
    theirs = ms.cross_val_score(model, X, y, cv=splits, scoring=MSE)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)
