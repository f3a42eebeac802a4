import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from fastcv.compat.versions import sklearn_is_at_least
from tests import naive


def pcr(k, last=None, scaled=False, whiten=False):
    steps = [
        ("pca", PCA(k, whiten=whiten, svd_solver="full")),
        ("last", last or LinearRegression()),
    ]
    return Pipeline([("scale", StandardScaler())] * scaled + steps)


def data(n, p, targets=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 3, p) + 2
    y = X @ rng.normal(size=(p, targets)) + rng.normal(size=(n, targets))
    return X, y[:, 0] if targets == 1 else y


def splits_of(kind, n):
    if kind == "overlapping":
        return [(np.r_[0 : n - 4, 0:3], np.arange(n - 7, n)), (np.arange(2, n), np.arange(5))]
    splitter = {"loo": LeaveOneOut(), "k-fold": KFold(4), "series": TimeSeriesSplit(2)}[kind]
    return list(splitter.split(np.arange(n)))


def check(model, X, y, kind="loo", weight=None, rescued=0, reference=None):
    splits = splits_of(kind, len(X))
    result = fastcv.evaluate(
        model, X, y, cv=splits, sample_weight=weight, scoring="neg_mean_squared_error"
    )
    assert result.engine == "pcr"
    assert rescued is None or result.n_rescued == rescued
    params = None if weight is None else {"last__sample_weight": weight}
    expected = naive.responses(
        model, X if reference is None else reference, y, splits, params=params
    )
    table = result.predictions.sort_values(["fold", "row"]).filter(like="prediction")
    gap = np.abs(table.to_numpy() - expected.reshape(table.shape))
    assert (gap <= 1e-9 * y.std(axis=0)).all()
    return result


@pytest.mark.parametrize("kind", ["loo", "k-fold", "series", "overlapping"])
@pytest.mark.parametrize("shape", [(22, 6), (18, 40)])
@pytest.mark.parametrize("scaled", [False, True])
def test_equals_refitting(kind, shape, scaled):
    X, y = data(*shape, targets=5)
    weight = np.random.default_rng(1).uniform(0.2, 3, len(X))
    weight[3] = 0
    check(pcr(3, scaled=scaled), X, y[:, 0], kind)
    check(pcr(3, Ridge(2.0), scaled, whiten=True), X, y, kind, weight)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    p=st.sampled_from([4, 9, 30]),
    k=st.integers(1, 4),
    kind=st.sampled_from(["loo", "k-fold"]),
    alpha=st.sampled_from([None, 1e-8, 5.0]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_any_small_problem_equals_refitting(seed, p, k, kind, alpha, flags):
    scaled, whiten, intercept, weighted = flags
    X, y = data(14, p, seed=seed)
    last = LinearRegression() if alpha is None else Ridge(alpha)
    model = pcr(k, last.set_params(fit_intercept=intercept), scaled, whiten)
    check(model, X, y, kind, np.linspace(0.3, 2, 14) if weighted else None)


def test_none_keeps_every_component():
    check(pcr(None), *data(20, 5))


@pytest.mark.parametrize("scaled", [False, True])
def test_huge_offsets_cost_no_digits(scaled):
    X, y = data(20, 4)
    X += 1e9
    check(pcr(2, scaled=scaled), X, y, reference=X - 1e9)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("size", [1e3, 1e6, 1e10])
def test_a_gross_outlier(scaled, size):
    X, y = data(16, 4)
    X[5, 0] = size
    check(pcr(2, Ridge(solver="svd"), scaled), X, y, rescued=None)


@pytest.mark.parametrize("scaled", [False, True])
def test_a_column_that_is_constant_in_one_fold(scaled):
    X, y = data(16, 4)
    X[:, 0] = 0.1
    X[5, 0] = 7
    check(pcr(3, scaled=scaled), X, y)
    check(pcr(4, scaled=scaled), X, y, rescued=1)


def test_components_beyond_the_rank_are_rescued():
    X, y = data(12, 2)
    check(pcr(2), np.c_[X, X], y)
    check(pcr(3), np.c_[X, X], y, rescued=12)
    check(pcr(None), *data(8, 20), rescued=8)


@pytest.mark.skipif(not sklearn_is_at_least(1, 9), reason="older releases have no such cutoff")
def test_components_under_the_rank_cutoff_are_dropped():
    X, y = data(12, 2)
    check(pcr(2, LinearRegression(tol=1e-2)), X * [1, 1e-3], y, rescued=None)
    check(pcr(2), X * [1, 1e-7], y, rescued=None)


def test_ties_are_rescued_only_at_the_cut():
    X, y = hadamard(16)[:, 1:7] * np.array([3.0, 3, 3, 1, 1, 1]), data(16, 2)[1]
    check(pcr(3), X, y)
    check(pcr(1), X, y, rescued=16)


def test_a_row_at_the_mean():
    X, y = data(8, 4)
    check(pcr(2), np.r_[X, -X, np.zeros((1, 4))], np.r_[y, y + 1, 0])


@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(3)])
def test_a_grid_equals_scikit_learns(cv):
    X, y = data(12, 6)
    grid = {"pca__n_components": [3, 1, None], "last__alpha": [10.0, 0.1]}
    options = {"cv": cv, "scoring": "neg_mean_squared_error"}
    ours, theirs = (
        search(pcr(1, Ridge()), grid, **options).fit(X, y).cv_results_["mean_test_score"]
        for search in (fastcv.GridSearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.parametrize("scaled", [False, True])
def test_leverage_is_the_hat_diagonal(scaled):
    X, y = data(15, 5)
    model, weight = pcr(3, Ridge(2.0), scaled), np.linspace(0.5, 2, 15)
    hat = clone(model).fit(X, np.eye(15), last__sample_weight=weight).predict(X)
    np.testing.assert_allclose(check(model, X, y, weight=weight).leverage, np.diag(hat))


def test_an_iterative_decomposition_is_declined():
    model = pcr(2).set_params(pca__svd_solver="randomized")
    with pytest.raises(fastcv.NoFastPathError, match="randomized"):
        fastcv.evaluate(model, data(12, 4)[0], np.arange(12) % 2, cv=3, engine="fast")


def test_select_components_gives_the_press_of_refits():
    X, y = data(12, 30)
    splits = splits_of("loo", 12)
    press = [((naive.responses(pcr(k), X, y, splits) - y) ** 2).sum() for k in range(1, 5)]
    selection = fastcv.select_components(pcr(1), X, y, max_components=4)
    np.testing.assert_allclose(selection.press[1:], press, rtol=1e-9)


def smooth_spectra(seed, n=60, p=50):
    """Sums of broad peaks, written to five decimals. Their late components are tiny."""
    rng = np.random.default_rng(seed)
    distances = (np.linspace(0, 1, p) - rng.uniform(size=(30, 1))) / rng.uniform(0.05, 0.3, (30, 1))
    amounts = rng.lognormal(sigma=0.3, size=(n, 30)) / np.arange(1, 31)
    y = amounts[:, :3] @ [1.0, -2.0, 3.0] + 0.05 * rng.normal(size=n)
    return np.round(amounts @ np.exp(-0.5 * distances**2), 5), y


@settings(max_examples=6, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    k=st.integers(20, 32),
    kind=st.sampled_from(["loo", "k-fold"]),
    scaled=st.booleans(),
)
def test_late_components_of_smooth_spectra_keep_their_digits(seed, k, kind, scaled):
    result = check(pcr(k, scaled=scaled), *smooth_spectra(seed), kind, rescued=None)
    assert result.n_rescued <= 2


def test_select_components_on_smooth_spectra_needs_few_refits():
    X, y = smooth_spectra(0)
    selection = fastcv.select_components(pcr(1), X, y, max_components=35)
    assert (selection.engine, len(selection.press)) == ("pcr", 36)
    assert selection.n_rescued <= 2
    for k in (25, 35):
        press = ((naive.responses(pcr(k), X, y, splits_of("loo", 60)) - y) ** 2).sum()
        assert selection.press[k] == pytest.approx(press, rel=1e-8)
