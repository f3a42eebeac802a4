"""Each family's own way with maps, and the models that are fast only through them."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Lda
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as Qda
from sklearn.feature_selection import SelectKBest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

import fastcv
from fastcv.models import each_fold
from tests import naive
from tests.cases import expect_deprecations_of
from tests.preprocessing.tables import (
    MEAN,
    MEDIAN,
    NUMBERS,
    SPLITTERS,
    TEXTS,
    check,
    patients,
    usual,
)

FRAME, QUANTITY, LABELS = patients(60)
GAPS = FRAME[NUMBERS].to_numpy()
WHOLE = np.where(np.isnan(GAPS), np.nanmean(GAPS, axis=0), GAPS)
THREE = np.digitize(QUANTITY, [-1, 1])
CODED = np.column_stack([WHOLE, pd.get_dummies(FRAME[TEXTS], dummy_na=True).to_numpy(float)])


@pytest.fixture
def no_fold_alone(monkeypatch):
    import_module("fastcv.runner.execute.refitted_steps")  # or it would keep the patched name
    monkeypatch.setattr(
        each_fold, "task_of_one_fold", lambda *_: pytest.fail("a fold was solved alone")
    )


@pytest.mark.usefixtures("no_fold_alone")
@pytest.mark.parametrize("folds", SPLITTERS)
@pytest.mark.parametrize(
    ("model", "y", "engine"),
    [
        (Ridge(), QUANTITY, "ridge"),
        (Ridge(fit_intercept=False), np.c_[QUANTITY, QUANTITY[::-1]], "ridge"),
        (LinearRegression(), QUANTITY, "ridge"),
        (RidgeClassifier(class_weight="balanced"), THREE, "ridge"),
        (PLSRegression(3), QUANTITY, "pls"),
        (PLSRegression(scale=False), np.c_[QUANTITY, QUANTITY**2], "pls"),
        (Lda(), THREE, "discriminant"),
        (Lda("eigen", 0.2), THREE, "discriminant"),
        (Qda(reg_param=0.1), LABELS, "discriminant"),
        (GaussianNB(var_smoothing=0.01), THREE, "naive_bayes"),
    ],
    ids=lambda part: "y" if isinstance(part, np.ndarray) else str(part),
)
def test_a_linear_family_needs_no_fold_on_its_own(model, y, engine, folds):
    order = np.argsort(np.argsort(THREE, kind="stable") % 4, kind="stable")
    pipeline = make_pipeline(MEAN, StandardScaler(), model)
    check(pipeline, GAPS[order], y[order], SPLITTERS[folds], engine, most_rescued=folds != "loo")


@pytest.mark.usefixtures("no_fold_alone")
@pytest.mark.parametrize("steps", [[StandardScaler()], [MEAN, RobustScaler()]], ids=str)
@pytest.mark.parametrize("p", [1, 2])
def test_neighbours_share_one_index_behind_a_scaler(steps, p):
    X = WHOLE if len(steps) == 1 else GAPS
    model = make_pipeline(*steps, KNeighborsRegressor(3, weights="distance", p=p))
    check(model, X, QUANTITY, SPLITTERS["loo"], "neighbours")


@pytest.mark.parametrize("outlier", [1.0, 3.0, 1e3])
def test_a_held_out_row_that_stretches_a_column_gets_its_own_neighbours(outlier):
    stream = np.random.default_rng(0)
    X, y = stream.uniform(size=(80, 2)), stream.normal(size=80)
    X[0, 0], X[40, 1] = outlier, 1.9
    model = make_pipeline(MinMaxScaler(), KNeighborsRegressor(4))
    check(model, X, y, SPLITTERS["loo"], "neighbours")


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
@pytest.mark.parametrize(
    ("steps", "engine"),
    [
        ([StandardScaler(), GaussianNB(var_smoothing=0.3)], "naive_bayes"),
        ([MinMaxScaler(), GaussianNB(var_smoothing=0.3)], "naive_bayes"),
        ([StandardScaler(), KNeighborsClassifier()], "neighbours"),
        ([MinMaxScaler(), Ridge(fit_intercept=False)], "ridge"),
        ([MaxAbsScaler(), PCA(2), Ridge()], "ridge"),
        ([PCA(2), RidgeClassifier()], "ridge"),
        ([RidgeClassifier(class_weight="balanced")], "ridge"),
        ([StandardScaler(), RidgeClassifier(class_weight={1: 4})], "ridge"),
        ([Lda("lsqr", 0.4)], "discriminant"),
        ([Lda("eigen", 1.0, priors=[0.2, 0.8])], "discriminant"),
        ([StandardScaler(), KernelRidge(kernel="rbf")], "kernel_ridge"),
        ([StandardScaler(), fastcv.KernelRegression()], "kernel_regression"),
        ([MinMaxScaler(), fastcv.GradientDescentLogistic(max_iter=50)], "gradient_descent"),
        ([make_column_transformer((PCA(1), [0, 1])), Ridge()], "ridge"),
    ],
    ids=str,
)
def test_a_model_behind_a_scaler_or_with_an_option(steps, engine, folds):
    check(make_pipeline(*steps), WHOLE, LABELS, SPLITTERS[folds], engine)


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
def test_shrinkage_on_more_columns_than_rows(folds):
    X = np.random.default_rng(0).normal(size=(21, 30))
    check(Lda("lsqr", 0.1), X, np.arange(21) % 3, SPLITTERS[folds], "discriminant")


@pytest.mark.parametrize("folds", SPLITTERS)
def test_a_centring_scaler_before_liblinear(folds):
    model = make_pipeline(StandardScaler(), LogisticRegression(solver="liblinear"))
    with expect_deprecations_of(model):
        model.fit(WHOLE, LABELS)
    check(model, WHOLE, LABELS, SPLITTERS[folds], "logistic")


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
@pytest.mark.parametrize("y", [LABELS, THREE], ids=["two", "three"])
def test_lda_on_a_full_one_hot_code(y, folds):
    check(Lda(), np.c_[CODED, np.ones(60)], y, SPLITTERS[folds], "discriminant")
    check(make_pipeline(usual(), Lda()), FRAME, y, SPLITTERS[folds], "discriminant")


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
@pytest.mark.parametrize("steps", [[], [RobustScaler()]], ids=["bare", "mapped"])
def test_unpenalised_logistic_regression_on_a_full_one_hot_code(steps, folds):
    stream = np.random.default_rng(0)
    X = np.c_[stream.normal(size=120), np.eye(3)[np.arange(120) % 3]]
    y = (X[:, 0] + 2 * stream.normal(size=120) > 0) * 1
    model, cv = (
        make_pipeline(*steps, LogisticRegression(**naive.strength(np.inf))),
        SPLITTERS[folds],
    )
    result = fastcv.evaluate(model, X, y, cv=cv, engine="fast")
    theirs = naive.responses(naive.converged(model), X[:, :-1], y, cv.split(X), "decision_function")
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    np.testing.assert_allclose(
        result._details.held.responses["decision_function"], theirs, atol=1e-6
    )


@pytest.mark.parametrize("last", [Ridge(), LogisticRegression(), Lda()], ids=str)
@pytest.mark.parametrize(("step", "name"), [(PCA(), "n_components"), (SelectKBest(), "k")])
def test_a_count_is_a_path_with_training_scores(step, name, last, monkeypatch):
    model = make_pipeline(MEDIAN, StandardScaler(), step, last)
    grid = {f"{model.steps[2][0]}__{name}": [3, 1, 2]}
    scoring = "r2" if isinstance(last, Ridge) else "neg_log_loss"
    options = {"scoring": scoring, "return_train_score": True, "refit": False}
    theirs = ms.GridSearchCV(naive.converged(model), grid, **options).fit(GAPS, LABELS)
    monkeypatch.setattr(type(step), "fit", lambda *_: pytest.fail("the step was fitted"))
    ours = fastcv.GridSearchCV(model, grid, **options).fit(GAPS, LABELS)
    assert (ours.engine_ != "refit", ours.reason_) == (True, None)
    for key in ("mean_test_score", "mean_train_score"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-6)


@pytest.mark.parametrize("place", [0, 1, 2, 3])
def test_a_sampler_anywhere_among_fitted_steps(place):
    imblearn = pytest.importorskip("imblearn")
    steps = [StandardScaler(), PCA(3), MinMaxScaler()]
    steps.insert(place, imblearn.over_sampling.RandomOverSampler(random_state=0))
    model = imblearn.pipeline.make_pipeline(*steps, RidgeClassifier())
    check(model, WHOLE, (QUANTITY > 1) * 1, SPLITTERS["k-fold"], "ridge")


@pytest.mark.parametrize("model", [Ridge(), LogisticRegression()], ids=str)
def test_a_component_with_no_variance_is_nothing_to_a_penalised_model(model):
    engine = "ridge" if isinstance(model, Ridge) else "logistic"
    check(make_pipeline(usual(), PCA(), model), FRAME, LABELS, SPLITTERS["k-fold"], engine)


def test_a_held_out_outlier_leaves_no_rounding_in_the_shrinkage():
    X = GAPS.copy()
    X[0, 3] = 1e7
    check(
        make_pipeline(MEDIAN, StandardScaler(), Lda("lsqr", 1.0)),
        X,
        THREE,
        SPLITTERS["loo"],
        "discriminant",
    )
