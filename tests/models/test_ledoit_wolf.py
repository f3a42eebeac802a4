"""LDA with `shrinkage="auto"` against refits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

import fastcv
from fastcv.routes import RouteName, planning
from tests import naive

N_ROWS = 30
LOO = naive.leave_out(range(N_ROWS), N_ROWS)
FIVE_FOLDS = list(KFold(5).split(range(N_ROWS)))
TWO_FOLDS = list(KFold(2).split(range(N_ROWS)))


def lda(solver="lsqr", **parameters):
    return LinearDiscriminantAnalysis(solver, "auto", **parameters)


def data(n_classes=3, n_columns=4, seed=0):
    """Return correlated columns of unlike scales, so that the shrinkage is well inside (0, 1)."""
    rng = np.random.default_rng(seed)
    y = np.arange(N_ROWS) % n_classes
    X = rng.normal(size=(N_ROWS, n_columns)) + 2 * rng.normal(size=(N_ROWS, 1))
    X += rng.normal(size=(n_classes, n_columns))[y] + 2
    return X * rng.uniform(0.2, 5, n_columns), y


def check(model, X, y, splits, method="decision_function"):
    """Compare a response with refits, and return the number of rescued folds."""
    result = fastcv.evaluate(model, X, y, cv=splits, scoring="accuracy", engine="fast")
    assert result.engine == "discriminant"
    found = fastcv.cross_val_predict(model, X, y, cv=splits, method=method, engine="fast")
    expected = naive.responses(model, X, y, splits, method)
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)
    return result.n_rescued


@pytest.mark.parametrize("splits", [LOO, FIVE_FOLDS, TWO_FOLDS], ids=["loo", "five", "two"])
@pytest.mark.parametrize(
    ("solver", "priors"), [("lsqr", None), ("eigen", [0.3, 0.7]), ("lsqr", [0.2, 0.3, 0.5])]
)
def test_scores_equal_refits(solver, priors, splits):
    X, y = data(len(priors) if priors else 3)
    assert check(lda(solver, priors=priors), X, y, splits) == 0


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba"])
def test_other_responses_equal_refits(method):
    assert check(lda(), *data(), FIVE_FOLDS, method) == 0


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    n_classes=st.integers(2, 4),
    n_columns=st.sampled_from([1, 2, 7, 50]),
    solver=st.sampled_from(["lsqr", "eigen"]),
)
def test_tall_and_wide_data_equal_refits(seed, n_classes, n_columns, solver):
    assert check(lda(solver), *data(n_classes, n_columns, seed), FIVE_FOLDS) == 0


def test_repeated_training_rows_equal_refits():
    draws = np.random.default_rng(0).integers(N_ROWS, size=(3, 50))
    splits = [(rows, np.arange(9)) for rows in draws]
    result = fastcv.evaluate(lda(), *data(), cv=splits, scoring="accuracy", verify=3)
    assert (result.engine, result.n_rescued) == ("discriminant", 0)
    assert result.verify_gap <= 1e-9


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler()],
        [StandardScaler(with_std=False)],
        [MinMaxScaler()],
        [RobustScaler()],
        [StandardScaler(), PCA(3)],
        [SelectKBest(k=2)],
        [VarianceThreshold()],
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Features .* are constant", "ignore::RuntimeWarning")
def test_steps_in_front(steps):
    X, y = data()
    X[y == 1, 0] = 0.3  # its scale of 1 is in the units that the steps give
    X[:, 3] = np.arange(N_ROWS) == 4
    assert check(make_pipeline(*steps, lda()), X, y, FIVE_FOLDS) == 0


@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_an_imputer_in_front(strategy):
    X, y = data()
    X[::7, 1] = np.nan
    model = make_pipeline(SimpleImputer(strategy=strategy), StandardScaler(), lda())
    assert check(model, X, y, FIVE_FOLDS) == 0


def test_a_column_may_become_constant_in_a_class_when_a_row_is_left_out():
    X, y = data()
    X[y == 0, 0] = 0.1
    X[3, 0] = 0.7
    X[:, 1] = 0.3
    assert check(lda(), X, y, LOO) == 0


def test_an_outlier_costs_its_own_fold_no_digits():
    X, y = data()
    X[4, 0] = 1e4
    assert check(lda("eigen"), X, y, LOO) == 0


@pytest.mark.filterwarnings("ignore:Only one sample")
@pytest.mark.parametrize("n_members", [2, 3])
def test_a_tiny_class_equals_refits(n_members):
    X, y = data(2)
    y[:n_members] = 2
    assert check(lda(), X, y, LOO) == 0


@pytest.mark.filterwarnings("ignore")
def test_a_fold_that_lacks_a_class_is_rescued():
    X, y = data(2)
    y[0] = 2
    assert check(lda(), X, y, LOO, "predict") == 1


def test_pairs_get_no_shrinkage_and_their_singular_covariance_is_rescued():
    X, y = data(2, n_columns=5)
    splits = [(np.arange(4), np.arange(4, 9))]
    result = fastcv.evaluate(lda(), X, y, cv=splits, scoring="accuracy", engine="fast")
    assert result.n_rescued == 1


@pytest.mark.parametrize("steps", [[], [MaxAbsScaler()]], ids=str)
@pytest.mark.parametrize(("level", "spread"), [(0.3, 1e-15), (0.0, 1e-30)])
def test_a_column_that_is_constant_only_to_rounding_equals_refits(steps, level, spread):
    X, y = data()
    X[y == 0, 0] = level + spread * X[y == 0, 1]
    assert check(make_pipeline(*steps, lda()), X, y, FIVE_FOLDS) == 5


@pytest.mark.filterwarnings("ignore")
def test_an_imputed_mean_that_is_a_constant_only_to_rounding_is_rescued():
    X, y = data()
    X[:, 0] = 0.1
    X[::4, 0] = np.nan
    assert check(make_pipeline(SimpleImputer(), StandardScaler(), lda()), X, y, FIVE_FOLDS) == 5


def test_only_lsqr_loses_a_column_of_tiny_units():
    X, y = data()
    X[:, 0] *= 1e-10
    assert check(lda("lsqr"), X, y, FIVE_FOLDS) == 5
    assert check(lda("eigen"), X, y, FIVE_FOLDS) == 0


def test_wdbc_behind_a_scaler_needs_no_rescue():
    X, y = load_breast_cancer(return_X_y=True)
    model = make_pipeline(StandardScaler(), lda())
    result = fastcv.evaluate(model, X, y, cv="loo", scoring="accuracy", verify=20)
    assert (result.engine, result.n_rescued) == ("discriminant", 0)
    assert result.verify_gap <= 1e-9


def test_a_search_may_mix_auto_with_numbers():
    X, y = data()
    grid = {"shrinkage": [0.1, "auto", None, 0.9], "solver": ["lsqr", "eigen"]}
    options = {"cv": FIVE_FOLDS, "scoring": "neg_log_loss"}
    ours = fastcv.GridSearchCV(lda(), grid, engine="fast", **options).fit(X, y)
    theirs = model_selection.GridSearchCV(lda(), grid, **options).fit(X, y)
    expected = theirs.cv_results_["mean_test_score"]
    assert ours.cv_results_["mean_test_score"] == pytest.approx(expected, rel=1e-9)


def test_each_subset_of_columns_has_its_own_shrinkage():
    X, y = data()
    subsets = [[0, 1], [1, 2, 3], [2]]
    options = {"cv": FIVE_FOLDS, "scoring": "neg_log_loss"}
    with planning(forced=[RouteName.SHARED_SUBSETS]):
        found = fastcv.score_subsets(lda(), X, y, subsets, engine="fast", **options)
    for scores, columns in zip(found, subsets, strict=True):
        expected = model_selection.cross_val_score(lda(), X[:, columns], y, **options)
        assert scores == pytest.approx(expected, rel=1e-9)
