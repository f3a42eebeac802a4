"""Lasso, elastic net and L1 logistic regression against naive refits."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoCV, LogisticRegression
from sklearn.pipeline import make_pipeline

import fastcv
from fastcv.models.lasso import costs, methods
from tests import naive
from tests.cases import (
    FOLDS,
    LINE,
    TABLE,
    TARGET,
    WEIGHTS,
    check_engine,
    check_path,
    scaled,
    strengths,
)

X, NUMBERS, TWO = (part[:40] for part in TABLE)
WIDE = np.c_[X, np.random.default_rng(0).normal(size=(40, 60))]
WEIGHT = np.arange(40) % 4 * 0.7
check = partial(check_engine, "lasso")
MODELS = [
    Lasso(0.2),
    ElasticNet(0.2, fit_intercept=False),
    scaled(Lasso(0.1)),
    make_pipeline(SelectKBest(f_regression, k=3), ElasticNet(0.3)),
]


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("X", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("model", MODELS)
def test_every_kind_of_folds(model, X, folds):
    check(model, X, NUMBERS, folds, WEIGHT if folds == "k-fold" else None)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("model", [*MODELS[:2], Lasso(0.05, fit_intercept=False), Lasso(99)])
def test_the_closed_form_settles_most_rows_and_no_wrong_one(model, weight, monkeypatch):
    left = []
    from_grams = methods.SOLVERS[costs.Method.GRAMS]
    monkeypatch.setattr(costs, "_CLOSED_FORM_ROWS", 0)
    monkeypatch.setitem(
        methods.SOLVERS, costs.Method.GRAMS, lambda *a: left.extend(a[2]) or from_grams(*a)
    )
    check(model, X, NUMBERS, weight=weight)
    assert len(left) < 20 or (weight is not None and model.l1_ratio < 1)


def test_several_targets():
    check(Lasso(0.1), X, np.c_[NUMBERS, 100 * NUMBERS[::-1]])


@pytest.mark.parametrize(
    ("model", "weight", "expected"),
    [
        (Lasso(0.5), None, 1.15),
        (Lasso(0.5), WEIGHTS, 0.536496),
        (Lasso(0.5), 10 * WEIGHTS, 0.536496),
        (scaled(Lasso(0.5)), None, 1.46066),
    ],
)
def test_the_penalty_is_against_the_folds_own_mean_loss(model, weight, expected):
    assert check(model, LINE, TARGET, weight=weight)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("padding", [0, 8], ids=["tall", "wide"])
@pytest.mark.parametrize(("order", "expected"), [([0, 1], 4.65), ([1, 0], 5.2)])
def test_a_fold_with_several_optima_is_rescued(order, expected, padding):
    X = np.c_[np.c_[LINE, LINE + (LINE == 5)][:, order], np.zeros((6, padding))]
    assert check(Lasso(0.5), X, TARGET, rescued=1)[5] == pytest.approx(expected)


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
def test_columns_that_stay_collinear_give_one_prediction(folds):
    coded = np.c_[X, X[:, 0], np.eye(2)[TWO]]
    check(Lasso(0.02), coded, NUMBERS, folds)


@given(st.integers(0, 999), st.sampled_from([3, 30]), st.sampled_from([0.01, 0.3]))
def test_correlated_columns(seed, n_columns, alpha):
    stream = np.random.default_rng(seed)
    X = stream.normal(size=(15, n_columns)) + 2 * stream.normal(size=(15, 1))
    check(Lasso(alpha), X, X[:, 0] + stream.normal(size=15))


@pytest.mark.parametrize("X", [X, WIDE], ids=["tall", "wide"])
def test_a_path(X):
    grid = {"alpha": [0.1, 1, 0.02], "l1_ratio": [0.3, 1]}
    check_path("lasso", ElasticNet(), grid, X, NUMBERS, "r2")


@pytest.mark.parametrize(
    "model",
    [
        LassoCV(),
        scaled(LassoCV(eps=0.01, cv=3)),
        ElasticNetCV(l1_ratio=[0.5, 1], fit_intercept=False),
        ElasticNetCV(alphas=[0.01, 1, 0.1]),
    ],
)
def test_each_fold_has_its_own_grid_of_alphas(model):
    check(model, X, NUMBERS, "k-fold")


L1 = [
    LogisticRegression(solver="saga", **naive.l1()),
    scaled(LogisticRegression(solver="saga", class_weight="balanced", **naive.l1(0.5))),
    scaled(LogisticRegression(solver="liblinear", intercept_scaling=5, **naive.l1())),
]


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("model", L1)
def test_logistic_regression(model, folds):
    check_engine("logistic_l1", model, X, TWO, folds, WEIGHT + 0.5)


def test_logistic_regression_on_more_columns_than_rows():
    check_engine("logistic_l1", L1[2], WIDE, TWO)


def test_a_path_of_logistic_regression():
    check_path("logistic_l1", L1[0], strengths([2, 0.3, 0.5]), X, TWO, "neg_log_loss")


def test_with_no_coefficient_the_intercept_is_the_log_odds():
    """saga stops at once there, with any intercept."""
    model = LogisticRegression(solver="saga", **naive.l1(), **naive.strength(0.01))
    shares = fastcv.evaluate(model, X, TWO, cv="loo").predictions["probability_1"]
    np.testing.assert_allclose(shares, (TWO.sum() - TWO) / 39, atol=1e-7)


def test_three_classes_with_an_l1_penalty_are_refitted():
    three = np.digitize(NUMBERS, [-1, 1])
    model = LogisticRegression(solver="saga", max_iter=1000, **naive.l1())
    assert "two classes" in fastcv.evaluate(model, X, three, cv=2).reason
