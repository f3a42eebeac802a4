"""Rounding never ranks the held-out rows of a fold, and a real slope always does."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC, SVR, LinearSVC

import fastcv
from fastcv.blocks import rows
from fastcv.models import equal_rows
from fastcv.routes import KernelState, RouteName, planning
from tests import naive
from tests.cases import TABLE, assert_within_contract, logits_of, scaled

X, _, Y = TABLE
STRATA = list(ms.StratifiedKFold(4).split(X, Y))
THIRDS = list(ms.KFold(3).split(X))
STREAM = np.random.default_rng(0)
PATTERNS = STREAM.integers(6, size=120)
WIDE = STREAM.normal(size=(6, 300))[PATTERNS]
CODES = np.c_[Y ^ (STREAM.random(120) < 0.3), STREAM.integers(150, size=120)]


def check_ties(engine, model, X, splits, kinds_of, y=Y):
    """Rows of one fold to which `kinds_of(train, test)` gives one number have one value."""
    result = fastcv.evaluate(model, X, y, cv=splits)
    assert (result.engine, result.n_rescued) == (engine, 0)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    values = result._details.held.responses[method].ravel()
    ends = np.cumsum([len(test) for _, test in splits])
    for own, split in zip(np.split(values, ends[:-1]), splits, strict=True):
        kinds = kinds_of(*split)
        assert len(set(kinds)) < len(kinds)
        assert len(set(zip(kinds, own, strict=True))) == len(set(kinds))
    with warnings.catch_warnings(action="ignore"):
        theirs = naive.responses(naive.converged(model), X, y, splits, method)
    assert_within_contract(values, theirs, 1e-4 if engine == "svm" else 1e-6)


def areas(engine, model, X, y, splits):
    search = fastcv.GridSearchCV(
        model, {}, cv=splits, scoring="roc_auc", refit=False, engine="fast"
    ).fit(X, y)
    assert search.engine_ == engine
    return [search.cv_results_[f"split{fold}_test_score"][0] for fold in range(len(splits))]


def refitted_areas(model, X, y, splits):
    with warnings.catch_warnings(action="ignore"):
        return naive.scores(naive.converged(model), X, y, splits, get_scorer("roc_auc"))


def test_an_svm_on_one_binary_column_has_that_columns_auc():
    splits = list(ms.StratifiedKFold(5).split(X, Y))
    found = areas("svm", SVC(kernel="linear"), (X[:, [1]] > 0) * 1.0, Y, splits)
    assert np.mean(found) == pytest.approx(0.7143, abs=5e-5)


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        ("ridge", Ridge()),
        ("ridge", scaled(RidgeClassifier())),
        ("logistic", LogisticRegression()),
        ("linear_svm", LinearSVC()),
        ("svm", SVC()),
        ("svm", SVR(gamma="auto")),
    ],
)
def test_equal_rows_of_wide_data_have_equal_values(engine, model):
    check_ties(engine, model, WIDE, THIRDS, lambda _, test: PATTERNS[test])


@pytest.mark.parametrize("more", [[], [PCA(1)]], ids=["alone", "pca"])
@pytest.mark.parametrize(
    ("engine", "model"), [("logistic", LogisticRegression()), ("ridge", RidgeClassifier())]
)
def test_rows_that_a_selection_makes_equal_have_equal_values(engine, model, more):
    signal = (X[:, :2] > 0) * 1.1
    noise = np.random.default_rng(1).normal(size=(120, 3))
    model = make_pipeline(SelectKBest(k=2), *more, model)
    check_ties(engine, model, np.c_[signal, noise], THIRDS, lambda _, test: signal[test] @ [1, 2])


@pytest.mark.parametrize("route", [RouteName.MAPPED_MATRICES, RouteName.REFITTED_STEPS])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("n_components", [1, 3])
def test_equal_rows_stay_equal_behind_a_product(route, container, n_components):
    model = make_pipeline(PCA(n_components, svd_solver="full"), RidgeClassifier())
    splits = list(ms.KFold(7).split(WIDE))
    with planning(forced=[route]):
        check_ties("ridge", model, container(WIDE), splits, lambda _, test: PATTERNS[test])


def test_rows_that_differ_only_beyond_single_precision_are_not_tied():
    close = 1e3 + 1e-6 * X[:, :2]
    model = make_pipeline(SimpleImputer(), RidgeClassifier(alpha=1e-12))
    with planning(forced=[RouteName.REFITTED_STEPS]):
        result = fastcv.evaluate(model, close, Y, cv=THIRDS, engine="fast")
    assert len(np.unique(result._details.held.responses["decision_function"])) == len(Y)


@pytest.mark.parametrize("cell", [np.asarray, list, tuple])
def test_a_frame_with_a_vector_in_each_cell_is_solved_behind_a_product(cell):
    frame = pd.DataFrame({"embedding": [cell(row) for row in WIDE]})
    unpack = FunctionTransformer(lambda table: np.stack(table["embedding"]))
    model = make_pipeline(unpack, PCA(3, svd_solver="full"), RidgeClassifier())
    grid = {"ridgeclassifier__alpha": np.logspace(0, 2, 20)}
    options = {"cv": ms.KFold(7), "refit": False}
    ours = fastcv.GridSearchCV(model, grid, **options).fit(frame, Y)
    theirs = ms.GridSearchCV(model, grid, **options).fit(frame, Y)
    assert ours.engine_ == "ridge"
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], rtol=1e-12
    )


def known_codes(train, test):
    is_known = np.isin(CODES[test, 1], CODES[train, 1])
    return CODES[test, 0] + 2 * np.where(is_known, CODES[test, 1], -1)


@pytest.mark.parametrize("cv", [ms.KFold(3), ms.TimeSeriesSplit(2)], ids=["k-fold", "in order"])
@pytest.mark.parametrize(
    ("engine", "model"), [("logistic", LogisticRegression()), ("ridge", RidgeClassifier())]
)
def test_a_category_that_no_training_row_has_ranks_no_row(engine, model, cv):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    check_ties(engine, make_pipeline(encoder, model), CODES, list(cv.split(X)), known_codes)


@pytest.mark.parametrize("kind", ["sparse", "tall"])
def test_a_column_that_no_training_row_has_ranks_no_row(kind, monkeypatch):
    columns = OneHotEncoder(sparse_output=False).fit_transform(CODES)
    if kind == "sparse":
        monkeypatch.setattr(rows, "_MAX_ENTRIES", 4000)  # or else it is made dense
        columns = sparse.csr_matrix(columns)
    else:
        monkeypatch.setattr(equal_rows, "_SAMPLE_ROWS", 30)
    check_ties("logistic", LogisticRegression(), columns, THIRDS, known_codes)


def test_different_rows_on_an_svms_margin_have_equal_values():
    columns = OneHotEncoder(sparse_output=False).fit_transform(CODES % [2, 30])
    result = fastcv.evaluate(SVC(kernel="linear"), columns, Y, cv=THIRDS)
    assert (result.engine, result.n_rescued) == ("svm", 0)
    sizes = np.abs(logits_of(result))
    on_margin = sizes[np.abs(sizes - 1) < 1e-6]
    assert len(on_margin) > 10
    assert (on_margin == 1).all()


@pytest.mark.parametrize("front", [lambda model: model, scaled], ids=["raw", "scaled"])
def test_an_svm_with_no_slope_ranks_no_row(front):
    rare = (np.arange(120) % 5 == 0) * 1
    model = front(SVC(kernel="linear", C=0.01))
    for fit, _ in naive.refits(model, 10 * X, rare, THIRDS):
        assert np.ptp(fit.decision_function(10 * X)) < 1e-2  # a real slope spans a margin of 2
    assert areas("svm", model, 10 * X, rare, THIRDS) == [0.5] * 3


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        ("logistic", LogisticRegression()),
        ("ridge", RidgeClassifier()),
        ("linear_svm", LinearSVC()),
    ],
)
def test_classes_with_one_mean_rank_no_row(engine, model):
    """Both classes have the same training rows, though all rows together have a slope."""
    centred = X[:40] - X[:40].mean(axis=0)
    both = np.r_[centred, centred, X[80:]]
    y = np.r_[np.zeros(40), np.ones(40), Y[80:]]
    splits = [(np.arange(80), np.arange(80, 120))]
    assert areas(engine, model, both, y, splits) == [0.5]


@pytest.mark.parametrize("C", [1e-8, 1e-12, 1e-16])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_strong_penalty_still_ranks_the_rows(C, intercept):
    models = {
        "logistic": LogisticRegression(**naive.strength(C), fit_intercept=intercept),
        "ridge": RidgeClassifier(1 / C, fit_intercept=intercept),
    }
    for engine, model in models.items():
        with warnings.catch_warnings(action="ignore"):  # a rescue's Hessian is ill-conditioned
            found = areas(engine, model, X, Y, STRATA)
        assert min(found) > 0.8
        np.testing.assert_allclose(found, refitted_areas(model, X, Y, STRATA))


def test_a_strong_penalty_needs_no_refit_while_the_values_have_digits():
    result = fastcv.evaluate(LogisticRegression(**naive.strength(1e-10)), X, Y, cv=STRATA)
    assert (result.engine, result.n_rescued) == ("logistic", 0)


def test_a_score_is_the_same_before_and_after_the_kernels_are_loaded(monkeypatch):
    """libsvm gives this fit with no slope a slope of 1e-11, which ranks the rows."""
    rare = (np.arange(120) % 5 == 0) * 1
    columns = (3 * X[:, :2]).round()

    def run(X, y):
        monkeypatch.setattr("fastcv.runner.plan.start_up.refit_tally.seconds", 0.0)
        model = SVC(kernel="linear", C=0.01)
        search = fastcv.GridSearchCV(model, {}, cv=THIRDS, scoring="roc_auc", refit=False)
        return search.fit(X, y).engine_, search.best_score_

    assert run(columns, rare) == ("svm", 0.5)
    with planning(kernels=KernelState.CACHED):
        assert run(columns, rare) == ("svm", 0.5)
        assert run(X, Y)[0] == "refit"
