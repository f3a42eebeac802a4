"""The PLS engine against refits that are run to convergence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression

import fastcv
from fastcv.errors import NoFastPathError
from tests import naive
from tests.cases import scaled

N = 24
ROWS = np.arange(N)
SPLITS = {
    "loo": naive.leave_out(ROWS, N),
    "repeated": list(ms.RepeatedKFold(n_splits=5, n_repeats=2, random_state=0).split(ROWS)),
    "time series": list(ms.TimeSeriesSplit(3, test_size=4).split(ROWS)),
    "overlapping": [(np.r_[0:18, 2, 2, 5], ROWS[12:]), (ROWS, ROWS)],
}


def pls(n_components=3, **options):
    return PLSRegression(n_components, tol=1e-26, max_iter=10_000, **options)


MODELS = {
    "scale": pls(),
    "raw": pls(scale=False),
    "scaler": scaled(pls(scale=False)),
    "both": scaled(pls(), with_mean=False),
    "centring scaler": scaled(pls(scale=False), with_std=False),
}


def data(n_columns=6, n_targets=1, seed=0, n_rows=N):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)) + rng.standard_normal((n_rows, 1))
    Y = X @ rng.standard_normal((n_columns, n_targets)) + rng.standard_normal((n_rows, n_targets))
    Y *= 3.0 ** np.arange(n_targets)
    return X * np.geomspace(0.3, 5, n_columns) + 2, Y[:, 0] if n_targets == 1 else Y


def solved(model, X, y, splits, rescued=0):
    result = fastcv.evaluate(model, X, y, cv=splits, scoring="mse", engine="fast")
    assert (result.engine, result.n_rescued) == ("pls", rescued)
    return result._details.held.responses["predict"]


def assert_close(ours, theirs, y):
    assert np.max(np.abs(ours - theirs.reshape(ours.shape)) / y.std(axis=0)) <= 1e-9


def check(model, X, y, splits, rescued=0):
    assert_close(solved(model, X, y, splits, rescued), naive.responses(model, X, y, splits), y)


@pytest.mark.parametrize("shape", [(6, 1), (6, 3), (60, 1), (60, 2)], ids=str)
@pytest.mark.parametrize("splits", SPLITS)
@pytest.mark.parametrize("model", MODELS)
def test_predictions_equal_refits(model, splits, shape):
    check(MODELS[model], *data(*shape), SPLITS[splits])


@given(st.integers(3, 70), st.integers(1, 3), st.booleans(), st.integers(0, 1000))
def test_random_problems_equal_refits(n_columns, n_targets, scale, seed):
    check(pls(scale=scale), *data(n_columns, n_targets, seed), SPLITS["repeated"])


def test_default_tolerance_gives_the_converged_answer():
    X, Y = data(4, 3)
    ours = solved(PLSRegression(3), X, Y, "loo")
    assert_close(ours, naive.responses(pls(), X, Y, SPLITS["loo"]), Y)


@pytest.mark.parametrize("scale", [False, True])
def test_deep_paths_on_spectra_in_several_blocks(scale):
    rng = np.random.default_rng(0)
    peaks = np.exp(-((np.linspace(0, 1, 200) - rng.random((8, 1))) ** 2) / 0.02)
    amounts = rng.random((150, 8))
    X, y = amounts @ peaks + 3e-3 * rng.standard_normal((150, 200)), amounts[:, 0]
    model, rows = pls(20, scale=scale), [0, 70, 149]
    expected = naive.responses(model, X, y, naive.leave_out(rows, 150))
    assert_close(solved(model, X, y, "loo")[rows], expected, y)


def test_a_path_equals_scikit_learns_search():
    arguments = pls(), {"n_components": [4, 1, 6, 2]}
    ours = fastcv.GridSearchCV(*arguments, cv=4).fit(*data(6, 2)).cv_results_
    theirs = ms.GridSearchCV(*arguments, cv=4).fit(*data(6, 2)).cv_results_
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], atol=1e-10)


@pytest.mark.parametrize("model", ["scale", "raw"])
@pytest.mark.parametrize("n_columns", [6, 60])
def test_huge_offsets_change_nothing(model, n_columns):
    X, y = data(n_columns)
    X += 1e9
    expected = naive.responses(MODELS[model], X - 1e9, y, SPLITS["loo"])
    assert_close(solved(MODELS[model], X, y, "loo"), expected, y)


def test_the_fold_without_a_gross_outlier_is_rescued():
    X, y = data()
    X[5, 0] = 1e10
    ours = solved(pls(), X, y, "loo", rescued=1)[:, 0]
    np.testing.assert_allclose(ours, naive.responses(pls(), X, y, SPLITS["loo"]), rtol=1e-9)


def test_rounding_in_a_dominant_column_is_not_amplified():
    X, y = data(10)
    X[:, 0] *= 1e11
    # With every component PLS is least squares, which the scale of a column doesn't affect.
    expected = naive.responses(pls(10), X, y, SPLITS["loo"])
    assert_close(solved(pls(10, scale=False), X, y, "loo"), expected, y)


@pytest.mark.parametrize(("model", "rescued"), [("scale", 1), ("scaler", 1), ("raw", 0)])
def test_constant_columns_equal_refits(model, rescued):
    X, y = data()
    check(MODELS[model], np.c_[X, ROWS == 3, np.full(N, 0.1)], y, SPLITS["loo"], rescued)


def test_components_beyond_the_rank_are_rescued():
    X, y = data(4)
    check(pls(4), np.c_[X, X], y, SPLITS["loo"])
    solved(pls(5), np.c_[X, X], y, "loo", rescued=N)


def test_more_components_than_columns_fail_as_in_scikit_learn():
    with pytest.raises(ValueError, match="upper bound"):
        fastcv.cross_val_predict(pls(7), *data())


@pytest.mark.parametrize("options", [{"max_iter": 5}, {"tol": 1e-2}])
def test_an_early_stop_is_declined(options):
    with pytest.raises(NoFastPathError, match="early stop"):
        solved(PLSRegression(**options), *data(), "loo")


@pytest.mark.parametrize("model", ["scale", "raw"])
@pytest.mark.parametrize("n_columns", [6, 60])
def test_leverage_comes_from_the_scores_of_the_full_fit(model, n_columns):
    X, y = data(n_columns)
    scores = pls(scale=model == "scale").fit(X, y).x_scores_
    expected = 1 / N + (scores**2 / (scores**2).sum(axis=0)).sum(axis=1)
    np.testing.assert_allclose(fastcv.evaluate(MODELS[model], X, y, cv="loo").leverage, expected)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n_targets", "n_components"), [(1, 15), (1, 30), (3, 20)])
def test_smooth_spectra_keep_their_digits(n_targets, n_components, scale):
    r, u = np.random.RandomState(0), np.linspace(0, 1, 100)
    peaks, c = np.exp(-(((u - r.rand(25, 1)) / 0.15) ** 2)), r.rand(200, 25)
    X, y = c @ peaks + 1e-5 * r.randn(200, 100), c[:, :n_targets] + 0.01 * r.randn(200, n_targets)
    model = PLSRegression(n_components, scale=scale)
    result = fastcv.evaluate(model, X, y, cv="loo", engine="fast")
    assert (result.engine, result.n_rescued) == ("pls", 0)
    theirs = naive.responses(naive.converged(model), X, y, naive.leave_out(range(3), 200))
    ours = y[:3] - result.residuals[:3].reshape(3, -1)
    assert np.abs(ours - theirs.reshape(3, -1)).max() <= 1e-9 * y.std()
