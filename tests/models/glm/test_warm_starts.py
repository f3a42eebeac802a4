"""The backtests of the GLMs equal converged refits, and take the route of warm starts."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.linear_model import (
    GammaRegressor,
    LogisticRegression,
    PoissonRegressor,
    TweedieRegressor,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

import fastcv
from fastcv.folds.folds import Folds
from fastcv.folds.windows import Windows
from fastcv.models.contract import Workload
from fastcv.models.glm import path, run_descent, runs, warm_starts
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.glm.tweedie.spec import Tweedie
from fastcv.routes import Planner, RouteName, planning
from tests import naive
from tests.cases import assert_within_contract, logits_of, scaled, strengths, two_classes

WARM = RouteName.WARM_STARTS
N_ROWS = 600
X, LABELS = two_classes(N_ROWS, 4)
THREE = LABELS + (X[:, 0] + np.random.default_rng(1).normal(0, 0.3, N_ROWS) > 1.2)
COUNTS = np.random.default_rng(2).poisson(np.exp(X[:, 1] / 3)).astype(float)
WEIGHTS = np.random.default_rng(3).exponential(size=N_ROWS) * (np.arange(N_ROWS) % 7 > 0)
TIME = np.linspace(0, 1, N_ROWS)

EXPANDING = ms.TimeSeriesSplit(24, test_size=12)
ROLLING = ms.TimeSeriesSplit(24, test_size=6, max_train_size=200, gap=3)
OVERLAPPING = [(np.arange(stop), np.arange(stop, stop + 40)) for stop in range(500, 560, 3)]
SHUFFLED = [OVERLAPPING[k] for k in np.random.default_rng(0).permutation(20)] + OVERLAPPING[:1]
DISJOINT = ms.TimeSeriesSplit(4, max_train_size=100)


def splits_of(cv):
    return cv if isinstance(cv, list) else list(cv.split(X))


@pytest.fixture
def taken(monkeypatch):
    """Gains the route of each attempt by a GLM's engine."""
    routes = []

    def spy_on(solve):
        def spy(model, task):
            routes.append(task.route)
            return solve(model, task)

        return spy

    for family in (Logistic, Tweedie):
        monkeypatch.setattr(family, "solve", spy_on(family.solve))
    return routes


@pytest.fixture
def left_over(monkeypatch):
    """Gains each fold that warm starts leave to the cascade."""
    folds = []
    solve_path = path.solve_path

    def spy(task, objective, path_strengths):
        if task.route == WARM:
            folds.extend(np.flatnonzero(objective.fittable))
        return solve_path(task, objective, path_strengths)

    monkeypatch.setattr(path, "solve_path", spy)
    return folds


@pytest.fixture
def check(taken, left_over):
    """Evaluates by warm starts, and compares the linear predictors with converged refits'."""

    def check(model, X, y, cv, *, weight=None, oracle_X=None, n_rescued=0, n_left=0, **options):
        taken.clear()
        left_over.clear()
        splits = splits_of(cv)
        with planning(forced=[WARM]):
            result = fastcv.evaluate(
                model, X, y, cv=splits, sample_weight=weight, engine="fast", **options
            )
        is_logistic = hasattr(model, "decision_function")
        assert result.engine == ("logistic" if is_logistic else "glm")
        assert (taken[0], result.n_rescued) == (WARM, n_rescued)
        assert n_left is None or len(left_over) == n_left

        method = "decision_function" if is_logistic else "predict"
        prefix = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
        params = None if weight is None else {f"{prefix}sample_weight": weight}
        oracle_X = X if oracle_X is None else oracle_X
        with warnings.catch_warnings(action="ignore"):
            theirs = naive.responses(naive.converged(model), oracle_X, y, splits, method, params)
        ours = result._details.held.responses[method].reshape(theirs.shape)
        if not is_logistic:
            ours, theirs = np.log(ours), np.log(theirs)
        assert_within_contract(ours, theirs, options.get("rtol", 1e-6))
        return result

    return check


@pytest.mark.parametrize(
    "cv",
    [EXPANDING, ROLLING, OVERLAPPING, SHUFFLED, DISJOINT],
    ids=["expanding", "rolling", "overlapping", "shuffled", "disjoint"],
)
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (scaled(LogisticRegression()), LABELS),
        (LogisticRegression(), THREE),
        (scaled(PoissonRegressor(alpha=0.1)), COUNTS),
    ],
    ids=["binary", "softmax", "poisson"],
)
def test_any_windows_equal_refits(check, model, y, cv):
    check(model, X, y, cv)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LogisticRegression(fit_intercept=False), LABELS),
        (LogisticRegression(**naive.strength(np.inf)), LABELS),
        (LogisticRegression(class_weight={0: 1, 1: 5}), LABELS),
        (OneVsRestClassifier(LogisticRegression()), THREE),
        (OneVsOneClassifier(scaled(LogisticRegression())), THREE),
        (GammaRegressor(alpha=0.01), COUNTS + 0.5),
        (TweedieRegressor(power=1.5, alpha=0), COUNTS),
    ],
)
def test_other_models_equal_refits(check, model, y):
    check(model, X, y, ROLLING)


@pytest.mark.parametrize("cv", [EXPANDING, ROLLING], ids=["expanding", "rolling"])
@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("y", [LABELS, THREE], ids=["binary", "softmax"])
def test_each_window_balances_its_own_classes(check, y, weight, cv):
    check(LogisticRegression(class_weight="balanced"), X, y, cv, weight=weight)


@pytest.mark.parametrize(
    ("model", "y"), [(LogisticRegression(), LABELS), (PoissonRegressor(), COUNTS)]
)
def test_sample_weights_equal_refits(check, model, y):
    check(model, X, y, ROLLING, weight=WEIGHTS)


@pytest.mark.parametrize("convert", [sparse.csr_array, np.asfortranarray, np.float32])
def test_any_layout_of_x_equals_refits(check, convert):
    rounded = X.astype(np.float32).astype(np.float64)
    check(LogisticRegression(), convert(rounded), LABELS, EXPANDING, oracle_X=rounded)


@pytest.mark.parametrize("cv", [EXPANDING, ROLLING], ids=["expanding", "rolling"])
@pytest.mark.parametrize("model", [LogisticRegression(), scaled(LogisticRegression())])
def test_a_trend_on_a_huge_offset_loses_no_digits(check, model, cv):
    # scikit-learn itself loses digits here, so it gets the same numbers without the offset.
    shifted = X + 50 * TIME[:, None] + 1e9
    check(model, shifted, LABELS, cv, oracle_X=shifted - 1e9)


@pytest.mark.parametrize("cv", [EXPANDING, ROLLING], ids=["expanding", "rolling"])
def test_coefficients_that_drift_and_then_flip_equal_refits(check, cv):
    slope = np.where(TIME < 0.8, 8 * TIME, -6)
    noise = np.random.default_rng(0).logistic(size=N_ROWS)
    check(LogisticRegression(), X, (slope * (X[:, 1] - 1) + noise > 0).astype(int), cv)


def test_a_column_that_is_constant_until_late_equals_refits(check):
    late = np.column_stack([X, (TIME > 0.85) * X[:, 0]])
    check(scaled(LogisticRegression()), late, LABELS, ROLLING)


def test_one_hot_columns_whose_zeros_are_skipped_equal_refits(check):
    rng = np.random.default_rng(0)
    levels = rng.integers(40, size=1500)
    y = (np.sin(levels) + rng.logistic(size=1500) > 0).astype(int)
    splits = [(np.arange(stop), np.arange(stop, stop + 10)) for stop in range(1300, 1500, 10)]
    check(LogisticRegression(), np.eye(40)[levels], y, splits)


def test_an_outlier_that_enters_and_leaves_the_window_equals_refits(check):
    with_outlier = X.copy()
    with_outlier[[300, 500], 1] = 1e4, -1e4
    check(LogisticRegression(), with_outlier, LABELS, ROLLING, n_left=None)


EARLY = [(np.arange(stop), np.arange(stop, stop + 10)) for stop in range(20, 200, 10)]
SEPARABLE_AT_FIRST = np.where(np.arange(N_ROWS) < 45, X[:, 0] > 1, LABELS)


def test_early_windows_that_are_separable_have_an_optimum_with_a_penalty(check):
    check(LogisticRegression(**naive.strength(1e4)), X, SEPARABLE_AT_FIRST, EARLY, n_left=None)


def test_early_windows_that_are_separable_are_refitted_without_a_penalty(taken):
    model = LogisticRegression(**naive.strength(np.inf))
    with planning(forced=[WARM]), pytest.warns(UserWarning, match="no .*optimum|separable"):
        result = fastcv.evaluate(model, X, SEPARABLE_AT_FIRST, cv=EARLY, engine="fast")
    assert taken[0] == WARM
    as_given = naive.responses(model, X, SEPARABLE_AT_FIRST, EARLY[:3], "decision_function")
    converged = naive.responses(
        naive.converged(model), X, SEPARABLE_AT_FIRST, EARLY[5:], "decision_function"
    )
    assert_within_contract(logits_of(result).ravel()[:30], as_given)
    assert_within_contract(logits_of(result).ravel()[50:], converged)


def test_early_windows_that_lack_a_class_are_refitted(taken):
    y = np.where(np.arange(N_ROWS) < 45, LABELS, THREE)
    y[45] = 2
    model = LogisticRegression()
    with planning(forced=[WARM]), warnings.catch_warnings(action="ignore"):
        result = fastcv.evaluate(model, X, y, cv=EARLY, scoring="accuracy", engine="fast")
    assert (result.engine, taken[0], result.n_rescued) == ("logistic", WARM, 3)
    theirs = ms.cross_val_score(naive.converged(model), X, y, cv=EARLY)
    np.testing.assert_allclose(result.fold_scores["accuracy"], theirs)


def test_redundant_columns_without_a_penalty_are_left_to_the_cascade(check):
    model = LogisticRegression(**naive.strength(np.inf))
    check(model, np.column_stack([X, X[:, 0]]), LABELS, ROLLING, oracle_X=X, n_left=24)


@pytest.mark.parametrize("is_cut_short", [False, True])
@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (scaled(LogisticRegression()), LABELS, "decision_function"),
        (LogisticRegression(), THREE, "decision_function"),
        (PoissonRegressor(), COUNTS, "predict"),
    ],
)
def test_each_folds_model_holds_on_all_rows(
    check, left_over, monkeypatch, model, y, method, is_cut_short
):
    if is_cut_short:  # some folds are then proved here, and the others by the cascade
        monkeypatch.setattr(run_descent, "_MAX_PASSES", 2)
    result = check(model, X, y, EXPANDING, n_left=None, coefficients=True, models=True)
    assert bool(left_over) == is_cut_short
    refits = naive.refits(naive.converged(model), X, y, splits_of(EXPANDING))
    for ours, (theirs, _) in zip(result.models, refits, strict=True):
        assert_within_contract(getattr(ours, method)(X), getattr(theirs, method)(X))


def test_coefficients_and_leverage_are_those_of_the_cascade(check):
    model = scaled(LogisticRegression())
    ours = check(model, X, LABELS, ROLLING, coefficients=True)
    with planning(forced=[RouteName.ENGINE]):
        theirs = fastcv.evaluate(model, X, LABELS, cv=ROLLING, coefficients=True)
    np.testing.assert_allclose(ours.coefficients, theirs.coefficients, atol=1e-6)
    np.testing.assert_allclose(ours.predictions["leverage"], theirs.predictions["leverage"])


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
@pytest.mark.parametrize("has_train_scores", [False, True])
def test_a_path_of_c_equals_refits(taken, left_over, scoring, has_train_scores):
    model = scaled(LogisticRegression())
    grid = strengths([100, 0.01, 1], "logisticregression__")
    options = {"cv": OVERLAPPING, "scoring": scoring, "return_train_score": has_train_scores}
    with planning(forced=[WARM]):
        ours = fastcv.GridSearchCV(model, grid, refit=False, **options).fit(X, LABELS)
    theirs = ms.GridSearchCV(naive.converged(model), grid, **options).fit(X, LABELS)
    assert (ours.engine_, taken, left_over) == ("logistic", [WARM], [])
    for key in theirs.cv_results_:
        if key.startswith("split"):
            np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-6)


def test_chains_on_several_threads_equal_refits(check, monkeypatch):
    monkeypatch.setattr(warm_starts, "_MIN_CHAIN_WORK", 1)
    check(scaled(LogisticRegression()), X, LABELS, EXPANDING, n_jobs=3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    n_classes=st.sampled_from([2, 3]),
    tails=st.sampled_from([1.5, 30]),
    rtol=st.sampled_from([1e-1, 1e-3, 1e-6]),
    class_weight=st.sampled_from([None, "balanced"]),
)
def test_the_proof_holds_at_any_tolerance(seed, n_classes, tails, rtol, class_weight):
    """A loose tolerance stops the folds after few passes, where a wrong bound would show."""
    rng = np.random.default_rng(seed)
    X = rng.standard_t(tails, size=(300, 3))
    noise = rng.gumbel(size=(300, n_classes))
    y = np.argmax(X @ rng.normal(size=(3, n_classes)) + noise, axis=1)
    y[::10] = np.arange(30) % n_classes
    starts = rng.integers(0, 30, size=8)
    stops = rng.integers(220, 280, size=8)
    splits = [(np.arange(a, b), np.arange(b, b + 20)) for a, b in zip(starts, stops, strict=True)]
    model = LogisticRegression(class_weight=class_weight)
    with planning(forced=[WARM]):
        result = fastcv.evaluate(model, X, y, cv=splits, rtol=rtol, engine="fast")
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    theirs = naive.responses(naive.converged(model), X, y, splits, "decision_function")
    assert_within_contract(logits_of(result).reshape(theirs.shape), theirs, rtol)


def test_runs_cover_every_fold_once_and_share_most_of_their_rows():
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 500, size=400)
    windows = Windows(starts, starts + rng.integers(1, 2000, size=400))
    ordered = runs.in_order(windows, np.arange(400))
    cut = list(runs.cut_into_runs(windows, ordered, n_coefs=5))
    assert sorted(np.concatenate(cut)) == list(range(400))
    for run in map(windows.select, cut):
        n_shared = run.stops.min() - run.starts.max()
        assert run.stops.max() - run.starts.min() <= runs.MAX_SPAN * n_shared


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "cv", "is_warm"),
    [
        (10_000, 30, ms.TimeSeriesSplit(500), True),
        (10_000, 30, ms.TimeSeriesSplit(500, test_size=1, max_train_size=1000), True),
        (10_000, 30, ms.TimeSeriesSplit(5), False),
        (10_000, 30, ms.TimeSeriesSplit(50, max_train_size=190), False),
        (5000, 30, ms.TimeSeriesSplit(200, test_size=10, max_train_size=200), False),
        (1000, 10, ms.TimeSeriesSplit(30), False),
        (10_000, 30, ms.KFold(100), False),
        (300, 2000, ms.TimeSeriesSplit(50, test_size=1), False),
    ],
)
def test_the_planner_takes_warm_starts_only_for_near_windows(n_rows, n_columns, cv, is_warm):
    folds = Folds.from_pairs(cv.split(np.empty(n_rows)), n_rows)
    model = Logistic.read(LogisticRegression())
    routes = model.routes(Workload([model], folds, n_columns, n_classes=2))
    assert (Planner().choose(routes)[0].name == WARM) == is_warm


def test_warm_starts_that_overrun_their_budget_hand_over_to_the_cascade(taken, monkeypatch):
    monkeypatch.setattr(run_descent, "run_pass_work", lambda *_: 1e15)
    cv = ms.TimeSeriesSplit(150, test_size=2)
    X, y = two_classes(3000, 8)
    ours = fastcv.cross_val_score(LogisticRegression(), X, y, cv=cv, engine="fast")
    assert taken == [WARM, RouteName.ENGINE]
    some = list(cv.split(X))[::15]
    theirs = ms.cross_val_score(naive.converged(LogisticRegression()), X, y, cv=some)
    np.testing.assert_array_equal(ours[::15], theirs)
