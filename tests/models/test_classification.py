"""Logistic regression beyond two balanced classes on tall data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier

import fastcv
from fastcv.compat.versions import sklearn_is_at_least
from fastcv.models.contract import Status
from fastcv.models.glm import cascade, third_order
from tests import naive
from tests.cases import (
    ALTERNATING,
    BLANK,
    LINE,
    assert_within_contract,
    expect_deprecations_of,
    logits_of,
    scaled,
    strengths,
)

SPLITTERS = {
    "loo": ms.LeaveOneOut(),
    "pairs": ms.KFold(15, shuffle=True, random_state=0),
    "repeated": ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "shuffle": ms.ShuffleSplit(3, test_size=0.2, train_size=0.7, random_state=0),
}
BALANCED = LogisticRegression(class_weight="balanced")


def data(n_rows=30, n_columns=3, n_classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % (n_classes + 1) % n_classes)
    X = rng.standard_normal((n_rows, n_columns)) + rng.standard_normal((n_classes, n_columns))[y]
    return X * np.geomspace(0.3, 5, n_columns) + 1, y


def check(model, X, y, cv, weight=None):
    cv = SPLITTERS[cv] if isinstance(cv, str) else cv
    result = fastcv.evaluate(model, X, y, cv=cv, sample_weight=weight)
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    name = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
    params = None if weight is None else {f"{name}sample_weight": weight}
    fits = list(naive.refits(naive.converged(model), X, y, cv.split(X, y), params))
    for method, ours in result._details.held.responses.items():
        theirs = np.concatenate([getattr(fit, method)(X[test]) for fit, test in fits])
        assert_within_contract(ours, theirs)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (LogisticRegression(**naive.strength(3)), 4),
        (scaled(LogisticRegression()), 3),
        (LogisticRegression(fit_intercept=False), 3),
        (scaled(BALANCED), 2),
        (BALANCED, 3),
        (LogisticRegression(class_weight={0: 3, 2: 0.5}), 3),
        (LogisticRegression(solver="liblinear", intercept_scaling=2), 2),
        (
            scaled(
                LogisticRegression(solver="liblinear", class_weight="balanced"), with_mean=False
            ),
            2,
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_logits_equal_refits(model, n_classes, cv, weighted):
    weight = np.random.default_rng(1).uniform(0.2, 3, 30) if weighted else None
    with expect_deprecations_of(model):
        check(model, *data(n_classes=n_classes), cv, weight)


@pytest.mark.parametrize("cv", ["loo", "repeated"])
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (scaled(OneVsRestClassifier(BALANCED)), 3),
        (OneVsRestClassifier(scaled(LogisticRegression())), 2),
        (scaled(OneVsOneClassifier(LogisticRegression())), 4),
        (OneVsOneClassifier(scaled(BALANCED)), 3),
        (OneVsOneClassifier(LogisticRegression()), 2),
        (scaled(OutputCodeClassifier(LogisticRegression(), code_size=2, random_state=0)), 3),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Label")
def test_strategies_equal_refits(model, n_classes, cv):
    check(model, *data(n_classes=n_classes), cv)


@pytest.mark.parametrize("cv", ["loo", "shuffle"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (LogisticRegression(), 2),
        (scaled(BALANCED, with_mean=False), 2),
        (scaled(LogisticRegression(**naive.strength(0.3)), with_mean=False), 3),
        (OneVsOneClassifier(LogisticRegression()), 3),
    ],
    ids=str,
)
def test_wide_data_equals_refits(model, n_classes, form, cv):
    X, y = data(20, 35, n_classes)
    X[5] = X[6]
    check(model, form(X), y, cv)


@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), scaled(LogisticRegression(**naive.strength(100)))], ids=str
)
def test_real_data_equals_refits(load, model):
    check(model, *load(return_X_y=True), "loo")


@given(st.integers(0, 999), st.integers(2, 5), st.integers(1, 30), st.floats(-2, 2), st.booleans())
@pytest.mark.filterwarnings("ignore:Line search of Newton")  # the refit, already at its optimum
def test_any_problem_equals_refits(seed, n_classes, n_columns, power, scale):
    model = LogisticRegression(**naive.strength(10**power))
    check(
        scaled(model) if scale else model,
        *data(24, n_columns, n_classes, seed),
        ms.StratifiedKFold(3),
    )


@pytest.mark.parametrize("n_columns", [3, 40])
def test_a_path_inside_a_strategy_equals_refits(n_columns):
    X, y = data(n_columns=n_columns)
    model, grid = (
        scaled(OneVsRestClassifier(BALANCED)),
        strengths([5, 0.1, 1], "onevsrestclassifier__estimator__"),
    )
    options = {"cv": 3, "scoring": "neg_log_loss", "refit": False}
    ours = fastcv.GridSearchCV(model, grid, **options).fit(X, y).cv_results_
    theirs = ms.GridSearchCV(naive.converged(model), grid, **options).fit(X, y).cv_results_
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], rtol=1e-6)
    assert not ours["mean_score_time"].any()


def test_balanced_weights_never_see_the_held_out_row():
    result = fastcv.evaluate(BALANCED, BLANK, ALTERNATING, cv="loo", engine="fast")
    np.testing.assert_allclose(logits_of(result), 0, atol=1e-6)


def test_a_fold_that_lacks_a_class_gets_scikit_learns_binary_fit():
    with pytest.warns(RuntimeWarning, match="Number of classes"):
        shares = fastcv.cross_val_predict(
            LogisticRegression(), LINE, [0, 0, 1, 0, 1, 2], cv="loo", method="predict_proba"
        )
    np.testing.assert_allclose(shares[5], [0.195313, 0.804687, 0], atol=1e-6)


def test_one_against_one_breaks_a_tie_of_votes_by_confidence():
    X, y = np.random.RandomState(0).randn(18, 2), np.arange(18) % 3
    result = fastcv.evaluate(
        OneVsOneClassifier(LogisticRegression()), X, y, cv="loo", engine="fast"
    )
    np.testing.assert_allclose(logits_of(result)[13], [0.993753, 1.018415, 0.987372], atol=1e-6)


def test_separable_classes_without_a_penalty_are_not_called_exact():
    with pytest.warns(UserWarning, match="no unique finite optimum"):
        result = fastcv.evaluate(
            scaled(LogisticRegression(**naive.strength(np.inf))), *load_iris(return_X_y=True), cv=3
        )
    assert result.engine == "refit"


def test_codes_without_a_seed_are_declined():
    model = OutputCodeClassifier(LogisticRegression())
    with pytest.raises(fastcv.NoFastPathError, match="random_state"):
        fastcv.evaluate(model, *data(n_classes=2), cv=3, engine="fast")


@pytest.fixture
def modelled(monkeypatch):
    """The folds that the third-order model settles, with the most influential first."""
    settled = []

    def spy(solution, pending):
        third_order.third_order_step(solution, pending)
        done = pending[solution.status[pending] == Status.SOLVED]
        settled.extend(done[np.argsort(-solution.risk()[done])])

    monkeypatch.setattr(cascade, "third_order_step", spy)
    return settled


def check_tall(modelled, model, n_classes, fold_rows, n_rows, rtol):
    X, y = data(n_rows, 2, n_classes)
    X[::300] *= 4  # heavy rows
    weight = np.random.default_rng(0).integers(0, 4, n_rows) * 0.7
    groups = np.arange(n_rows) // fold_rows if fold_rows > 1 else None
    result = fastcv.evaluate(model, X, y, cv="loo", groups=groups, sample_weight=weight, rtol=rtol)
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    folds = result._details.folds
    assert len(modelled) > 0.8 * len(folds)
    chosen = np.unique(modelled[:4] + modelled[:: len(modelled) // 3 + 1])
    splits = [(folds.train(f), folds.test_sets[f]) for f in chosen]
    params = {"logisticregression__sample_weight": weight}
    expected = naive.responses(naive.converged(model), X, y, splits, "decision_function", params)
    assert_within_contract(logits_of(result)[folds.test_sets.positions(chosen)], expected, rtol)


@pytest.mark.parametrize(("n_rows", "rtol"), [(12_000, 1e-6), (1500, 1e-3)])
@pytest.mark.parametrize("fold_rows", [1, 2])
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [(scaled(LogisticRegression()), 3), (scaled(BALANCED), 2), (scaled(BALANCED), 4)],
)
def test_tall_data_needs_no_pass_for_each_fold(modelled, model, n_classes, fold_rows, n_rows, rtol):
    if (n_classes, fold_rows) == (2, 1) and not sklearn_is_at_least(1, 7):
        pytest.skip("this scikit-learn balances by counts, so one Newton step settles many folds")
    check_tall(modelled, model, n_classes, fold_rows, n_rows, rtol)


def test_a_folds_class_weights_change_the_curvature_of_the_model(modelled):
    """On this many rows the change moves a logit by about 1e-8, so only a tight rtol sees it."""
    check_tall(modelled, scaled(BALANCED), n_classes=2, fold_rows=2, n_rows=24_000, rtol=1e-9)
