"""Coefficients, influence and leverage, against converged refits."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC

import fastcv
from fastcv.compat.versions import sklearn_is_at_least
from fastcv.models.glm import cascade
from tests import naive
from tests.cases import scaled, two_classes

LOO, FOLDS = ms.LeaveOneOut(), ms.KFold(4, shuffle=True, random_state=0)
LOGISTIC = lm.LogisticRegression()


def data_for(model, n_columns=3, n_outputs=1, seed=0):
    X, y = two_classes(40, n_columns, seed)
    if is_classifier(model):
        return X, y + (n_outputs > 1) * (np.arange(40) % 4 == 0) * (2 - y)
    numbers = np.exp(X[:, :n_outputs] / 3) + y[:, None]
    return X, numbers[:, 0] if n_outputs == 1 else numbers


def check(model, X, y, cv, engine, most_rescued=0):
    result = fastcv.evaluate(model, X, y, cv=cv, coefficients=True)
    assert result.engine == engine
    assert result.n_rescued <= most_rescued
    oracle, rows = naive.converged(model), getattr(X, "iloc", X)
    method = "decision_function" if is_classifier(model) else "predict"
    whole = getattr(clone(oracle).fit(X, y), method)(X)
    for fold, (train, test) in enumerate(cv.split(X, y)):
        fit = clone(oracle).fit(rows[train], y[train])
        last, ours = fit[-1] if hasattr(fit, "steps") else fit, result.coefficients.iloc[fold]
        if hasattr(fit, "steps") and ours.index.nlevels == 1:
            names = fit[:-1].get_feature_names_out()
            np.testing.assert_allclose(ours.drop(names), 0, 0, 1e-6)
            ours = ours[names]
        np.testing.assert_allclose(ours, np.ravel(getattr(last, "pls_", last).coef_), 1e-5, 1e-5)
        if engine != "refit":
            moves = np.abs(getattr(fit, method)(rows[test]) - whole[test])
            assert result.influence[fold] == pytest.approx(moves.max(), rel=1e-5, abs=1e-5)
    return result


LINEAR = [
    (LOGISTIC, "logistic"),
    (lm.LogisticRegression(class_weight="balanced"), "logistic"),
    (lm.PoissonRegressor(alpha=0.1), "glm"),
    (lm.GammaRegressor(alpha=0.1), "glm"),
    (lm.Ridge(), "ridge"),
    (lm.RidgeClassifier(class_weight="balanced"), "ridge"),
    (lm.LinearRegression(), "ridge"),
    (lm.Lasso(0.05), "lasso"),
    (LinearSVC(), "linear_svm"),
]


@pytest.mark.parametrize("cv", [LOO, FOLDS], ids=["loo", "4-fold"])
@pytest.mark.parametrize("step", [None, StandardScaler(), MinMaxScaler(), RobustScaler()], ids=str)
@pytest.mark.parametrize(("model", "engine"), LINEAR, ids=str)
def test_they_equal_those_of_refits(model, engine, step, cv):
    check(make_pipeline(step, model) if step else model, *data_for(model), cv, engine)


@pytest.mark.parametrize("n_columns", [3, 60])
@pytest.mark.parametrize(
    ("model", "n_outputs", "engine"),
    [
        (scaled(LOGISTIC), 1, "logistic"),
        (LOGISTIC, 3, "logistic"),
        (scaled(lm.Ridge(10)), 2, "ridge"),
        (scaled(lm.Lasso(0.05)), 2, "lasso"),
        (PLSRegression(2), 2, "pls"),
        (PLSRegression(3, scale=False), 1, "pls"),
        (scaled(PLSRegression(2)), 1, "pls"),
        (fastcv.PLSClassifier(), 3, "pls"),
    ],
    ids=str,
)
def test_wide_data_and_several_outputs(model, n_outputs, engine, n_columns):
    result = check(model, *data_for(model, n_columns, n_outputs), LOO, engine)
    assert result.coefficients.shape == (40, n_columns * n_outputs)


@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from(LINEAR[:5]))
def test_random_data(seed, n_columns, pair):
    check(scaled(pair[0]), *data_for(pair[0], n_columns, seed=seed), FOLDS, pair[1])


def test_collinear_columns_get_the_least_norm_of_a_refit():
    X, y = data_for(lm.Ridge())
    result = fastcv.evaluate(
        lm.LinearRegression(), X := np.c_[X, 2 * X[:, 0]], y, cv=FOLDS, coefficients=True
    )
    theirs = [fit.coef_ for fit, _ in naive.refits(lm.LinearRegression(), X, y, FOLDS.split(X))]
    np.testing.assert_allclose(result.coefficients, theirs, 1e-7, 1e-9)


@pytest.mark.parametrize("cv", [LOO, FOLDS], ids=["loo", "4-fold"])
@pytest.mark.parametrize(("model", "engine"), [LINEAR[0], LINEAR[4], LINEAR[7]], ids=str)
@pytest.mark.parametrize("gaps", [False, True])
def test_a_table_keeps_its_names(model, engine, cv, gaps):
    X, y = data_for(model)
    X[::7, 1] = np.nan if gaps else 0
    table = pd.DataFrame(X, columns=["age", "dose", "mass"]).assign(site=[*"abc" * 13, "z"])
    numbers = make_pipeline(*[SimpleImputer()] * gaps, StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((text, ["site"]), (numbers, ["mass", "dose", "age"]))
    result = check(make_pipeline(columns, model), table, y, cv, engine, most_rescued=1)
    assert result.coefficients.columns[3] == "onehotencoder__site_z"


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(SelectKBest(k=2), LOGISTIC),
        make_pipeline(PCA(2), lm.Ridge()),
        LinearDiscriminantAnalysis(),
        SVC(kernel="linear"),
    ],
    ids=str,
)
def test_other_linear_models_are_refitted_to_convergence(model):
    X, y = data_for(model, 6)
    assert "coefficients" in check(model, X, y, FOLDS, "refit").reason
    with pytest.raises(fastcv.NoFastPathError, match="coefficients"):
        fastcv.evaluate(model, X, y, cv=FOLDS, coefficients=True, engine="fast")


def test_a_search_gives_those_of_each_choice():
    (X, y), search = data_for(lm.Ridge()), ms.GridSearchCV(lm.Ridge(), {"alpha": [0.1, 30]})
    ours = fastcv.evaluate(search, X, y, cv=FOLDS, coefficients=True).coefficients
    theirs = [fit.best_estimator_.coef_ for fit, _ in naive.refits(search, X, y, FOLDS.split(X))]
    np.testing.assert_allclose(ours, theirs, 1e-7)


@pytest.mark.parametrize(
    "model", [LOGISTIC, scaled(LOGISTIC), lm.PoissonRegressor(), scaled(lm.Ridge(500))], ids=str
)
def test_tall_data_needs_no_pass_for_most_folds(monkeypatch, model):
    descended, descend = [], cascade.batched_descent
    monkeypatch.setattr(
        cascade, "batched_descent", lambda s, left: (descended.extend(left), descend(s, left))
    )
    X, y = two_classes(20_000, 4)
    X[::2000] *= 3
    result = fastcv.evaluate(model, X, y, cv="loo", coefficients=True, engine="fast")
    assert len(descended) < 500
    rows = np.argsort(-result.influence)[[0, 1, 50, 200, 600, 4000]]
    fits = naive.refits(naive.converged(model), X, y, naive.leave_out(rows, len(y)))
    theirs = [np.ravel((fit[-1] if hasattr(fit, "steps") else fit).coef_) for fit, _ in fits]
    np.testing.assert_allclose(result.coefficients.loc[rows], theirs, 0, 5e-8)


def test_the_most_influential_rows_of_wdbc():
    (X, y), model = load_breast_cancer(return_X_y=True, as_frame=True), scaled(LOGISTIC)
    result = pickle.loads(pickle.dumps(fastcv.evaluate(model, X, y, cv="loo", coefficients=True)))
    whole = naive.converged(model).fit(X, y).decision_function(X)
    for row in result.predictions.nlargest(5, "influence")["row"]:
        fit = naive.converged(model).fit(X.drop(row), y.drop(row))
        moved = abs(fit.decision_function(X.loc[[row]])[0] - whole[row])
        assert result.influence[row] == pytest.approx(moved, 1e-5)
        np.testing.assert_allclose(
            result.coefficients.loc[row, X.columns], fit[-1].coef_[0], 0, 1e-5
        )


@pytest.mark.parametrize("cv", ["loo", 2])
@pytest.mark.parametrize(
    "model",
    [LOGISTIC, lm.LogisticRegression(class_weight="balanced"), lm.PoissonRegressor()],
    ids=str,
)
def test_leverage_is_the_weighted_hat_diagonal(model, cv):
    X, y = two_classes(1200)
    fit, Z = naive.converged(model).fit(X, y), np.c_[X, np.ones(len(X))]
    if is_classifier(model):
        weights, penalty = fit.predict_proba(X).prod(axis=1), 1.0
        weights *= (len(y) / 2 / np.bincount(y))[y] if model.class_weight else 1.0
    else:
        weights, penalty = fit.predict(X), len(y)
    inverse = np.linalg.inv((Z.T * weights) @ Z + np.diag([penalty] * 3 + [0]))
    expected = weights * np.einsum("ij,jk,ik->i", Z, inverse, Z)
    np.testing.assert_allclose(fastcv.evaluate(model, X, y, cv=cv).leverage, expected, 1e-6)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (GaussianNB(), {}),
        (LOGISTIC, {"engine": "refit"}),
        (LOGISTIC, {"cv": ms.TimeSeriesSplit(2)}),
    ],
)
def test_there_is_no_influence_without_an_engine_for_it(model, options):
    result = fastcv.evaluate(model, *two_classes(), **{"cv": 3} | options)
    assert result.influence is None
    assert result.coefficients is None


@pytest.mark.parametrize(
    "model",
    [
        scaled(RandomForestClassifier()),
        SVC(),
        KernelRidge(),
        fastcv.KernelRegression(),
        ms.GridSearchCV(SVC(), {"kernel": ["linear", "rbf"]}),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_without_them_is_refused_before_any_work(model, monkeypatch):
    monkeypatch.setattr("fastcv.api.evaluate.evaluate_request", None)
    with pytest.raises(ValueError, match="has no coefficients"):
        fastcv.evaluate(model, *two_classes(), coefficients=True)


@pytest.mark.skipif(not sklearn_is_at_least(1, 7), reason="it cannot read polars frames by name")
def test_a_polars_frame_keeps_its_names():
    X, y = two_classes()
    columns = make_column_transformer(
        (StandardScaler(), ["c", "a"]), verbose_feature_names_out=False
    )
    tables = pl.DataFrame(X, [*"abc"]), pd.DataFrame(X, columns=[*"abc"])
    model, options = (
        make_pipeline(columns, LOGISTIC),
        {"cv": 3, "coefficients": True, "engine": "fast"},
    )
    ours, theirs = (fastcv.evaluate(model, table, y, **options).coefficients for table in tables)
    assert [*ours.columns] == ["c", "a"]
    np.testing.assert_allclose(ours, theirs)
