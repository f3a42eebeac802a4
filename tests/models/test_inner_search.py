"""Models that tune themselves, against naive refits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegressionCV, RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from tests import naive
from tests.cases import TABLE
from tests.preprocessing.tables import MEDIAN, NUMBERS, SPLITTERS, check, patients

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
FRAME, QUANTITY, LABELS = patients(45)
GAPS, THREE = FRAME[NUMBERS].to_numpy(), np.digitize(QUANTITY, [-1, 1])
ALPHAS = np.geomspace(0.01, 100, 15)
STRENGTHS = "alphas" if hasattr(LogisticRegressionCV(), "alphas") else "Cs"


def behind_steps(model):
    return make_pipeline(MEDIAN, StandardScaler(), model)


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (RidgeCV(ALPHAS), QUANTITY),
        (RidgeCV(ALPHAS, fit_intercept=False), np.c_[QUANTITY, QUANTITY**2]),
        (RidgeCV(ALPHAS, scoring="neg_mean_absolute_error"), QUANTITY),
        (RidgeCV([10, 0.1, 3], cv=3), QUANTITY),
        (RidgeClassifierCV(ALPHAS), THREE),
        (RidgeClassifierCV(ALPHAS, class_weight="balanced"), LABELS),
        (RidgeClassifierCV([0.1, 10, 100], cv=3), LABELS),
    ],
    ids=lambda part: "y" if isinstance(part, np.ndarray) else type(part).__name__,
)
def test_ridge_tunes_in_each_fold(model, y, folds):
    check(behind_steps(model), GAPS, y, SPLITTERS[folds], "ridge")


@given(st.integers(0, 999), st.sampled_from([3, 14, 30]))
def test_weights_on_tall_and_wide_data(seed, n_columns):
    stream = np.random.default_rng(seed)
    X, weight = stream.normal(size=(16, n_columns)), stream.uniform(0.2, 3, 16)
    y, params = X[:, 0] + stream.normal(size=16), {"sample_weight": weight}
    result = fastcv.evaluate(RidgeCV(ALPHAS), X, y, cv="loo", sample_weight=weight)
    theirs = naive.responses(RidgeCV(ALPHAS), X, y, ms.LeaveOneOut().split(X), params=params)
    assert (result.engine, result.n_rescued) == ("ridge", 0)
    np.testing.assert_allclose(result._details.held.responses["predict"][:, 0], theirs, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({}, LABELS),
        ({"scoring": "neg_log_loss", STRENGTHS: [0.1, 5, 1]}, LABELS),
        ({"scoring": "roc_auc", "cv": 3}, LABELS),
        ({"class_weight": "balanced"}, (QUANTITY > 1) * 1),
        ({"class_weight": {0: 3, 1: 1}, "scoring": "f1"}, LABELS),
        ({STRENGTHS: 4, "cv": 3}, THREE),
    ],
)
def test_logistic_regression_tunes_in_each_fold(options, y):
    check(behind_steps(LogisticRegressionCV(**options)), GAPS, y, SPLITTERS["k-fold"], "logistic")


def test_the_last_fit_ignores_intercept_scaling_as_scikit_learns_does():
    X, _, y = TABLE
    strengths = {STRENGTHS: [0.01, 0.1] if STRENGTHS == "Cs" else [100, 10]}
    model = LogisticRegressionCV(**strengths, solver="liblinear", intercept_scaling=100)
    check(model, X + 3, y, SPLITTERS["k-fold"], "logistic")


def test_a_score_method_with_a_metric_of_its_own_is_scikit_learns():
    model = behind_steps(LogisticRegressionCV(scoring="roc_auc", **{STRENGTHS: 2}))
    ours, theirs = (package.cross_val_score(model, GAPS, LABELS, cv=2) for package in (fastcv, ms))
    np.testing.assert_allclose(ours, theirs)


def test_alphas_that_only_rounding_tells_apart_are_left_to_scikit_learn():
    model = behind_steps(RidgeCV([1.0, 1 + 1e-15]))
    assert fastcv.evaluate(model, GAPS, QUANTITY, cv=3).n_rescued == 3
