import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import fastcv
from fastcv import KernelRegression, evaluate
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import start_workers
from fastcv.folds.folds import Folds
from fastcv.models.contract import Task
from fastcv.models.family import Job
from fastcv.models.recipes import read_recipe
from tests import naive
from tests.cases import batches_of, scaled

N = 24
ROWS = np.arange(N)
RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, (N, 3))
Y = np.sin(X[:, :2] * 2) + 0.3 * RNG.standard_normal((N, 2))
WEIGHT = RNG.choice([0, 1e-12, 0.5, 1, 3], N)
SPLITS = {
    "loo": naive.leave_out(ROWS, N),
    "repeated": list(ms.RepeatedKFold(n_splits=5, n_repeats=2, random_state=0).split(X)),
    "halves": list(ms.KFold(2).split(X)),
    "time series": list(ms.TimeSeriesSplit(3, test_size=4, gap=1).split(X)),
    "overlapping": [(ROWS[:20], ROWS[15:]), (np.r_[ROWS[5:], 7, 7, 9], np.array([3, 0, 0, 7]))],
}
ALPHAS = np.geomspace(1e-3, 30, 6)


class Smoother(BaseEstimator):
    """Nadaraya–Watson, as it is written on paper."""

    def __init__(self, bandwidth):
        self.bandwidth = bandwidth

    def fit(self, X, y, sample_weight=None):
        weight = np.ones(len(X)) if sample_weight is None else sample_weight
        self.data_ = X[weight > 0], y[weight > 0], weight[weight > 0]
        return self

    def predict(self, points):
        X, y, weight = self.data_
        squares = cdist(points, X, "sqeuclidean")
        squares -= squares.min(axis=1, keepdims=True)
        return softmax(np.log(weight) - squares / (2 * self.bandwidth**2), axis=1) @ y


def solved(models, X, y, splits, weight=None):
    """The values of one engine pass, and how many folds it left to rescue."""
    specs = [read_recipe(model, {}, Job(n_rows=len(X))).models[0] for model in models]
    folds = Folds.from_pairs(splits, len(X))
    values, rescued = np.full((len(models), len(folds.test_sets.rows), y.shape[1]), np.nan), 0
    with start_workers(2) as workers:
        task = Task(specs, Rows(X, workers), y, None, folds, weight, wants_leverage=True)
        for batch in batches_of(task):
            values[np.ix_(batch.candidates, folds.test_sets.positions(batch.folds))] = batch.values
            rescued += np.count_nonzero(batch.status)
    return values, rescued


def refitted(model, X, y, splits, weight=None):
    if isinstance(model, KernelRegression):
        model = Smoother(model.bandwidth)
    params = None if weight is None else {"sample_weight": weight}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Singular matrix")  # said of any indefinite matrix
        return naive.responses(model, X, y, splits, params=params)


def assert_equals_refits(models, X, y, splits, weight=None):
    values, rescued = solved(models, X, y, splits, weight)
    assert rescued == 0
    for model, ours in zip(models, values, strict=True):
        assert np.abs(ours - refitted(model, X, y, splits, weight)).max() <= 1e-9 * y.std()


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("splits", SPLITS)
@pytest.mark.parametrize(
    "models",
    [
        [KernelRidge(0.1, kernel="rbf")],
        [KernelRidge(alpha, kernel="rbf", gamma=2) for alpha in ALPHAS],
        [KernelRidge(alpha, kernel="sigmoid", gamma=1, coef0=-3) for alpha in (0.2, 50)],
        [KernelRegression(bandwidth) for bandwidth in (1e-9, 0.05, 0.5, 1e6)],
    ],
    ids=["one alpha", "alphas", "indefinite", "bandwidths"],
)
def test_every_kind_of_folds_equals_refits(models, splits, weight):
    assert_equals_refits(models, X, Y, SPLITS[splits], weight)


@pytest.mark.parametrize(
    "kernel", ["linear", "poly", "laplacian", "cosine", "chi2", "additive_chi2", np.dot]
)
def test_every_kernel_equals_refits(kernel):
    model = KernelRidge(kernel=kernel, gamma=0.5)
    assert_equals_refits([model], X, Y, SPLITS["repeated"])


@pytest.mark.parametrize("splits", SPLITS)
def test_a_precomputed_kernel_is_cut_both_ways_and_left_unchanged(splits):
    K = rbf_kernel(X)
    values, _ = solved([KernelRidge(kernel="precomputed")], K, Y, SPLITS[splits], WEIGHT)
    theirs = refitted(KernelRidge(kernel="rbf"), X, Y, SPLITS[splits], WEIGHT)
    np.testing.assert_allclose(values[0], theirs, atol=1e-10)
    np.testing.assert_array_equal(K, rbf_kernel(X))


@given(st.integers(0, 10**6), st.integers(3, 12), st.floats(0.01, 10))
def test_random_problems_equal_refits(seed, n_rows, size):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 4, (n_rows, 2)) * 1.0, rng.standard_normal((n_rows, 1))
    splits, weight = list(ms.KFold(3).split(X)), rng.exponential(size=n_rows)
    for model in KernelRidge(size, kernel="rbf"), KernelRegression(size):
        assert_equals_refits([model], X, y, splits, weight)


@pytest.mark.parametrize("model", [KernelRidge(kernel="rbf"), KernelRegression(0.4)])
class TestBothEngines:
    def test_an_offset_in_x_costs_no_digits(self, model):
        values, rescued = solved([model], X + 1e9, Y, SPLITS["loo"])
        theirs = refitted(model, X + 1e9 - 1e9, Y, SPLITS["loo"])
        assert rescued == 0
        np.testing.assert_allclose(values[0], theirs, atol=1e-10)

    @pytest.mark.parametrize("cv", ["loo", 4])
    def test_leverage_is_the_diagonal_of_the_hat_matrix(self, model, cv):
        result = evaluate(model, X, Y[:, 0], cv=cv, sample_weight=WEIGHT, verify=4)
        hat = clone(model).fit(X, np.eye(N), WEIGHT).predict(X)
        assert (result.engine.startswith("kernel"), result.n_rescued) == (True, 0)
        assert result.verify_gap < 1e-9
        np.testing.assert_allclose(result.leverage, hat.diagonal(), atol=1e-10)

    @pytest.mark.parametrize(("splits", "count"), [("loo", 1), ("time series", 3)])
    def test_a_fold_with_no_weight_is_rescued(self, model, splits, count):
        assert solved([model], X, Y, SPLITS[splits], 1.0 * (ROWS == N - 1))[1] == count

    @pytest.mark.parametrize("scale", [False, True])
    def test_a_search_scores_as_scikit_learn_does(self, model, scale):
        name = "alpha" if isinstance(model, KernelRidge) else "bandwidth"
        if scale:
            model, name = scaled(model), f"{type(model).__name__.lower()}__{name}"
        ours, theirs = (
            search(model, {name: ALPHAS}, cv=4).fit(X, Y).cv_results_["mean_test_score"]
            for search in (fastcv.GridSearchCV, ms.GridSearchCV)
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_kernel_ridge_has_no_intercept():
    line, level = np.arange(6.0)[:, None], np.full((6, 1), 100.0)
    values, _ = solved([KernelRidge(kernel="rbf")], line, level, naive.leave_out(range(6), 6))
    assert values[0, 0, 0] == pytest.approx(16.545681)


def test_a_numerically_singular_kernel_is_rescued():
    assert solved([KernelRidge()], X + 1e8, Y, SPLITS["loo"])[1] == N


def test_a_singular_part_of_an_indefinite_kernel_is_rescued():
    K = np.diag([1.0, 1e-13, 1, 1, 1, 1]) - np.eye(6)
    K[0, 1] = K[1, 0] = 1
    assert (
        solved([KernelRidge(kernel="precomputed")], K, Y[:6], naive.leave_out(range(6), 6))[1] == 1
    )


def test_an_ill_conditioned_path_is_as_accurate_as_refits():
    alphas, splits = np.geomspace(1e-7, 1, 8), SPLITS["repeated"]
    values, rescued = solved([KernelRidge(alpha) for alpha in alphas], X, Y, splits)
    assert rescued == 0
    for alpha, ours in zip(alphas, values, strict=True):
        primal = [
            X[test] @ np.linalg.solve(X[t].T @ X[t] + alpha * np.eye(3), X[t].T @ Y[t])
            for t, test in splits
        ]
        theirs = np.abs(refitted(KernelRidge(alpha), X, Y, splits) - np.vstack(primal)).max()
        assert np.abs(ours - np.vstack(primal)).max() <= max(1e-9 * Y.std(), 2 * theirs)


def test_an_asymmetric_kernel_is_declined():
    with pytest.raises(fastcv.NoFastPathError, match="not symmetric"):
        evaluate(KernelRidge(kernel=lambda a, b: a[0] * b[1]), X, Y, cv=4, engine="fast")


def test_a_kernel_matrix_that_cannot_fit_is_refused():
    column = np.arange(1e6)
    with pytest.raises(MemoryError, match=r"would need 8,000\.0 GB"):
        evaluate(KernelRidge(), column[:, None], column, cv="loo")


def test_an_outlier_is_not_mixed_with_the_other_rows_of_its_fold():
    small, y = X / 1000, Y + 1000
    small[0, 0] = 3000
    splits = list(ms.KFold(4).split(X))
    assert_equals_refits([KernelRidge()], small, y, splits)


def test_equal_rows_are_at_distance_zero_however_spread_out_the_others_are():
    twins, y = np.tile(X[:12] * 1e6, (2, 1)), Y[:, :1]
    values, _ = solved([KernelRidge(kernel="rbf")], twins, y, SPLITS["loo"])
    np.testing.assert_allclose(values[0], np.roll(y, 12) / 2, atol=1e-12)


def test_a_fold_that_holds_out_two_equal_rows_keeps_its_digits():
    points, y = np.r_[X[:1], X[:-1]], Y[:, 0]
    model, cv = KernelRidge(1e-9, kernel="rbf", gamma=3), list(ms.KFold(4).split(X))
    result = evaluate(model, points, y, cv=cv)
    assert (result.engine, result.n_rescued) == ("kernel_ridge", 1)
    expected = naive.responses(model, points, y, cv[:1])
    np.testing.assert_allclose(result.predictions["prediction"][:6], expected, 0, 1e-9 * y.std())
