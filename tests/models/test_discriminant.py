"""LDA and QDA against refits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Lda
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as Qda
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from tests import naive

LOO = naive.leave_out(range(45), 45)
KFOLD = list(KFold(5).split(range(45)))
DRAWN = [(rows, np.arange(9)) for rows in np.random.default_rng(0).integers(45, size=(4, 70))]
METHODS = "decision_function", "predict", "predict_proba", "predict_log_proba"


def data(n_classes=3, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(45) % n_classes
    return rng.standard_normal((45, 3)) + rng.standard_normal((n_classes, 3))[y] + 2, y


def check(model, X, y, splits, rescued=0, methods=METHODS[:1]):
    result = fastcv.evaluate(model, X, y, cv=splits, scoring="accuracy", verify=len(splits))
    assert (result.engine, result.n_rescued) == ("discriminant", rescued)
    assert result.verify_gap <= 1e-9
    if splits is not DRAWN and not rescued:
        fits = list(naive.refits(model, X, y, splits))
        for method in methods:
            expected = np.concatenate([getattr(fit, method)(X[test]) for fit, test in fits])
            found = fastcv.cross_val_predict(model, X, y, cv=splits, method=method)
            assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("splits", [LOO, KFOLD, DRAWN], ids=["loo", "kfold", "drawn"])
@pytest.mark.parametrize("priors", [None, [0.3, 0.7], [0.2, 0.3, 0.5]])
@pytest.mark.parametrize("solver", ["svd", "lsqr", "eigen", "quadratic"])
def test_every_output_equals_a_refit(solver, priors, splits):
    model = Qda(reg_param=0.1) if solver == "quadratic" else Lda(solver=solver)
    X, y = data(len(priors) if priors else 3)
    check(model.set_params(priors=priors), X, y, splits, methods=METHODS)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 4), st.sampled_from([Lda(), Qda()]))
def test_random_data(seed, n_classes, model):
    check(model, *data(n_classes, seed), LOO)


def test_iris():
    scores = fastcv.cross_val_score(Lda(), *load_iris(return_X_y=True), cv="loo")
    assert scores.mean() == pytest.approx(0.98)


@pytest.mark.parametrize("model", [Lda(), Qda()])
def test_an_outlier_is_solved(model):
    X, y = data()
    X[4, 0] = 1e5
    check(model, X, y, LOO)


@pytest.mark.parametrize("model", [Lda(), Qda()])
def test_a_huge_offset_costs_no_digits(model):
    X, y = data()
    found = fastcv.cross_val_predict(model, X + 1e9, y, cv=LOO, method=METHODS[0])
    expected = naive.responses(model, X + 1e9 - 1e9, y, LOO, METHODS[0])
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(("level", "rescued"), [(0.0, 0), (0.1, 1)])
def test_a_fold_that_loses_rank_is_rescued_if_rounding_could_give_it_back(level, rescued):
    X, y = data()
    check(Lda(), np.c_[X, level + (np.arange(45) == 7)], y, LOO, rescued=rescued)


@pytest.mark.filterwarnings("ignore")
def test_a_fold_that_lacks_a_class_is_rescued():
    X, y = data(2)
    y[0] = 2
    check(Lda(), X, y, LOO, rescued=1)


@pytest.mark.parametrize("cv", [LOO, list(KFold(4).split(LOO))])
@pytest.mark.parametrize(
    "model", [Lda(), Lda(solver="lsqr"), Lda("lsqr", 0.3), Qda(), Qda(reg_param=0.2)], ids=str
)
def test_a_scaler_in_front(model, cv):
    check(make_pipeline(StandardScaler(), model), *data(), cv)
