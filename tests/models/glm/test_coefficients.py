"""Coefficients of the logistic and ridge engines, and the training scores that come from them."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import fastcv
from fastcv.models.registry import FAMILIES
from fastcv.runner.execute import group_run, remaining
from tests import naive
from tests.cases import assert_within_contract, scaled, strengths

N = 30
WEIGHT = np.random.default_rng(1).integers(0, 5, N) * 0.7
BALANCED = LogisticRegression(class_weight="balanced")
SPLITTERS = {
    "loo": ms.LeaveOneOut(),
    "repeated": ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    "shuffle": ms.ShuffleSplit(3, test_size=0.3, train_size=0.6, random_state=0),
}


def data(model, n_outputs, n_columns=3):
    """`n_outputs` counts a classifier's classes, or a regressor's targets."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(N) % n_outputs)
    X = rng.standard_normal((N, n_columns)) + 0.7 * rng.standard_normal((n_outputs, n_columns))[y]
    numbers = (100 + X[:, :n_outputs] + rng.standard_normal((N, n_outputs))).squeeze()
    return X * np.geomspace(0.3, 5, n_columns) + 1, y if is_classifier(model) else numbers


@pytest.fixture
def batches(monkeypatch):
    """What the engines give. A refit fails the test."""
    given = []

    def spy_on(solve):
        def spy(model, task):
            for batch in solve(model, task):
                given.append(batch)
                yield batch

        return spy

    for family in FAMILIES:
        monkeypatch.setattr(family, "solve", spy_on(family.solve))
    for module in (group_run, remaining):
        monkeypatch.setattr(module, "refit", lambda *_, **__: pytest.fail("a fold was refitted"))
    return given


def check(batches, model, X, y, cv, weight=None):
    name = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
    params = None if weight is None else {f"{name}sample_weight": weight}
    splits = list(cv.split(X, y))
    scoring = "accuracy" if is_classifier(model) else "neg_mean_squared_error"
    options = {"cv": splits, "scoring": scoring, "params": params}
    ours = fastcv.cross_validate(model, X, y, return_train_score=True, engine="fast", **options)
    fits = [fit for fit, _ in naive.refits(naive.converged(model), X, y, splits, params)]
    for side, key in enumerate(["train_score", "test_score"]):
        parts = zip(fits, (split[side] for split in splits), strict=True)
        theirs = [get_scorer(scoring)(fit, X[rows], y[rows]) for fit, rows in parts]
        np.testing.assert_allclose(ours[key], theirs, rtol=1e-8)

    assert np.concatenate([batch.folds for batch in batches]).tolist() == list(range(len(splits)))
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    dense, rtol = sparse.csr_array(X).toarray(), 1e-6 if "Logistic" in repr(model) else 1e-9
    for batch in batches:
        Z = np.c_[dense - batch.coefficients.centre, np.ones(len(y))]
        for fold, coefs in zip(batch.folds, batch.coefficients.values[0], strict=True):
            responses = batch.link[method](Z[:, : coefs.shape[1]] @ coefs.T)
            assert_within_contract(responses.squeeze(), getattr(fits[fold], method)(X), rtol)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("model", "n_outputs"),
    [
        (LogisticRegression(fit_intercept=False), 2),
        (scaled(BALANCED), 2),
        (make_pipeline(MinMaxScaler(), LogisticRegression()), 3),
        (scaled(Ridge(3.0)), 1),
        (Ridge(fit_intercept=False), 2),
        (LinearRegression(), 2),
        (RidgeClassifier(), 2),
        (scaled(RidgeClassifier()), 3),
    ],
    ids=str,
)
def test_every_row_equals_refits(batches, model, n_outputs, weight, cv):
    check(batches, model, *data(model, n_outputs), SPLITTERS[cv], weight)


@pytest.mark.parametrize("cv", ["repeated", "shuffle"])
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (scaled(OneVsRestClassifier(BALANCED)), 3),
        (OneVsRestClassifier(LogisticRegression(fit_intercept=False)), 3),
        (OneVsOneClassifier(scaled(LogisticRegression())), 3),
        (OneVsOneClassifier(LogisticRegression()), 2),
        (scaled(OutputCodeClassifier(LogisticRegression(), code_size=2, random_state=0)), 3),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Label")
def test_strategies_equal_refits_on_every_row(batches, model, n_classes, cv):
    X, y = data(model, n_classes)
    check(batches, model, X + 1e7 * ("Scaler" in repr(model)), y, SPLITTERS[cv])


@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier()], ids=str)
def test_a_sampler_is_scored_on_all_training_rows(batches, model):
    pipeline = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.under_sampling").RandomUnderSampler(random_state=0)
    X, y = data(model, 3)
    model = pipeline.make_pipeline(MinMaxScaler(), sampler, model)
    check(batches, model, X, y > 0, SPLITTERS["repeated"])


def test_sparse_rows_equal_refits(batches):
    X, y = data(BALANCED, 2)
    check(batches, BALANCED, sparse.csr_array(X), y, SPLITTERS["repeated"])


@pytest.mark.parametrize(("weight", "factor"), [(1.0, 300), (0.0, 1e12)])
def test_a_far_training_row_is_within_the_tolerance(batches, weight, factor):
    X, y = data(BALANCED, 2)
    X, y = np.tile(X, (3, 1)), np.tile(y, 3)
    X[0] = factor * naive.converged(BALANCED).fit(X, y).coef_[0]
    weights = np.r_[weight, np.ones(len(y) - 1)]
    check(batches, LogisticRegression(), X, y, SPLITTERS["loo"], weights)


def test_the_proof_covers_rows_that_are_not_held_out(batches):
    """The held-out rows are near the origin, where a loose fit would do."""
    X, y = data(BALANCED, 2, 4)
    model = LogisticRegression(fit_intercept=False)
    X[:4] *= 1e-5
    cv = ms.check_cv([(np.arange(10, N), np.arange(4))])
    check(batches, model, X, y, cv)


@pytest.mark.parametrize("cv", ["repeated", "shuffle"])
@pytest.mark.parametrize("n_columns", [3, 40])
@pytest.mark.parametrize(
    ("model", "grid", "scoring"),
    [
        (scaled(BALANCED), strengths([5, 0.1, 4], "logisticregression__"), "neg_log_loss"),
        (scaled(Ridge()), {"ridge__alpha": [5, 1e-3, 1e7]}, "r2"),
    ],
)
def test_a_path_has_the_training_scores_of_refits(
    batches, monkeypatch, model, grid, scoring, n_columns, cv
):
    monkeypatch.setattr("fastcv.runner.execute.solve.TRAINING_ROWS", 3 * N)
    X, y = data(model, 3, n_columns)
    options = {"cv": SPLITTERS[cv], "scoring": scoring, "refit": False, "return_train_score": True}
    ours = fastcv.GridSearchCV(model, grid, **options).fit(X, y).cv_results_
    theirs = ms.GridSearchCV(naive.converged(model), grid, **options).fit(X, y).cv_results_
    for key in (key for key in theirs if key.startswith("split")):
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-6, atol=1e-9)
    assert sum(batch.status.size for batch in batches) == 3 * SPLITTERS[cv].get_n_splits()
    assert {batch.coefficients is None for batch in batches} == {n_columns > N}


@pytest.mark.parametrize("model", [LogisticRegression(), Ridge()], ids=str)
def test_a_fold_with_no_training_rows_fails_alone(model):
    (X, y), rows = data(model, 2), np.arange(N)
    options = {"cv": [(rows[:20], rows[20:]), (rows[:0], rows[:5])], "return_train_score": True}
    with pytest.warns(FitFailedWarning):
        ours = fastcv.cross_validate(model, X, y, **options)
    with pytest.warns(FitFailedWarning):
        theirs = ms.cross_validate(naive.converged(model), X, y, **options)
    np.testing.assert_allclose(ours["train_score"], theirs["train_score"])
