from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.metrics import get_scorer

import fastcv
from fastcv.compat.versions import sklearn_is_at_least
from fastcv.models.ridge import wide
from tests import naive
from tests.cases import LABELS, LINE, TARGET, WEIGHTS, logits_of, scaled

MSE = "neg_mean_squared_error"
SPLITTERS = {
    "loo": ms.LeaveOneOut(),
    "repeated": ms.RepeatedKFold(n_splits=4, n_repeats=2, random_state=0),
    "shuffle": ms.ShuffleSplit(3, test_size=0.2, train_size=0.7, random_state=0),
}


def data(n_rows, n_columns, n_targets=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)) + rng.standard_normal((n_rows, 1))
    Y = X @ rng.standard_normal((n_columns, n_targets)) + rng.standard_normal((n_rows, n_targets))
    return X * np.geomspace(0.2, 20, n_columns) + 3, Y.squeeze() + 10


def check(model, X, y, cv="loo", weight=None, rescued=0, sample=None):
    """Compares with refits, and gives the held-out predictions."""
    cv = SPLITTERS.get(cv) if isinstance(cv, str) else ms.check_cv(cv)
    result = fastcv.evaluate(model, X, y, cv=cv, sample_weight=weight)
    assert (result.engine, result.n_rescued) == ("ridge", rescued)
    ours = result.predictions.sort_values(["fold", "row"]).filter(like="prediction").to_numpy()
    splits = (
        naive.leave_out(sample, len(y)) if sample else [(a, np.sort(b)) for a, b in cv.split(X)]
    )
    name = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
    params = None if weight is None else {f"{name}sample_weight": weight}
    theirs = naive.responses(model, X, y, splits, params=params)
    gaps = ours[sample or slice(None)] - theirs.reshape(len(theirs), -1)
    assert np.max(np.abs(gaps) / np.std(y, axis=0)) <= 1e-9
    return ours.squeeze()


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("shape", [(30, 4, 1), (30, 4, 3), (14, 40, 2)])
@pytest.mark.parametrize(
    "model",
    [
        Ridge(3.0),
        scaled(Ridge(3.0)),
        scaled(Ridge(0.1, fit_intercept=False), with_mean=False),
        LinearRegression(),
        LinearRegression(fit_intercept=False),
        scaled(LinearRegression()),
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_predictions_equal_refits(model, shape, cv, weighted):
    weight = np.random.default_rng(1).uniform(0.2, 3, shape[0]) if weighted else None
    check(model, *data(*shape), cv, weight)


@pytest.mark.parametrize("model", [Ridge(50.0), scaled(Ridge(500.0)), LinearRegression()], ids=str)
def test_large_data_equals_refits_on_sampled_rows(model):
    check(model, *data(6000, 20), sample=[0, 17, 2999, 5999])
    check(model, *data(6000, 20), ms.KFold(3))


@given(st.integers(0, 999), st.integers(6, 25), st.integers(1, 30), st.floats(-2, 3), st.booleans())
def test_any_shape_and_alpha_equals_refits(seed, n_rows, n_columns, power, scale):
    model = Ridge(10**power, solver="svd")
    check(scaled(model) if scale else model, *data(n_rows, n_columns, seed=seed))


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("shape", [(30, 4, 2), (14, 40, 1)])
@pytest.mark.parametrize("scale", [False, True])
def test_a_path_of_alphas_equals_refits(shape, cv, scale, monkeypatch):
    X, y = data(*shape)
    model, name = (scaled(Ridge()), "ridge__alpha") if scale else (Ridge(), "alpha")
    alphas, cv = [1e7, 1e-3, 1.0, 30.0], SPLITTERS[cv]
    expected = [
        naive.scores(model.set_params(**{name: alpha}), X, y, cv.split(X), get_scorer(MSE)).mean()
        for alpha in alphas
    ]
    monkeypatch.setattr(Ridge, "fit", lambda *_: pytest.fail("a fold was refitted"))
    search = fastcv.GridSearchCV(model, {name: alphas}, cv=cv, scoring=MSE, refit=False).fit(X, y)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "X", "weight", "row", "expected", "rescued"),
    [
        (Ridge(), LINE, WEIGHTS, 0, 0.042105, 0),
        (Ridge(), LINE, np.array([1.0, 1, 1, 1, 1, 0]), 5, 5.181818, 0),
        (scaled(Ridge()), LINE, None, 0, 1.1, 0),
        (scaled(Ridge()), LINE, WEIGHTS, 0, 0.216216, 0),
        (LinearRegression(), np.c_[LINE, LINE == 5], None, 5, 5.4, 1),
        (LinearRegression(), np.c_[LINE, LINE + (LINE == 5)], None, 5, 5.8, 1),
        (LinearRegression(), np.c_[LINE, LINE], None, 0, 0.4, 0),
        (Ridge(), np.c_[LINE, LINE], None, 0, 0.6, 0),
        (Ridge(), np.c_[[0, 1, 2, 3, 4, 1e10]], None, 5, 7.272727e9, 1),
        (scaled(Ridge()), np.c_[[0, 1, 2, 3, 4, 1e10]], None, 5, 6.666667e9, 1),
        (scaled(Ridge()), np.c_[LINE, 0.1 + (LINE == 5)], None, 5, 5.0, 0),
    ],
)
def test_known_traps(model, X, weight, row, expected, rescued):
    ours = check(model, X, TARGET, weight=weight, rescued=rescued)
    assert ours[row] == pytest.approx(expected, rel=2e-5)


def noise(n_rows, n_columns):
    values = np.random.RandomState(0).randn(n_rows, n_columns + 1)
    return values[:, 1:], values[:, 0]


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")  # from the refits
def test_tiny_alpha_on_wide_data():
    X, y = noise(10, 30)
    assert np.mean((check(Ridge(1e-14), X, y) - y) ** 2) == pytest.approx(2.217844, abs=1e-6)


@pytest.mark.parametrize("model", [Ridge(), scaled(Ridge()), LinearRegression()], ids=str)
@pytest.mark.parametrize("cv", ["loo", 4])
def test_a_huge_offset_changes_nothing(model, cv):
    X, y = noise(20, 2)
    far = X + 1e9
    result = fastcv.evaluate(model, far, y, cv=cv, engine="fast")
    near = fastcv.evaluate(model, far - 1e9, y, cv=cv, engine="refit")
    np.testing.assert_allclose(result.residuals, near.residuals, atol=1e-9)


def test_a_direction_that_scikit_learn_drops_is_refitted_with_advice():
    X, _ = noise(20, 2)
    X, y, model = X * [1, 1e-7], X[:, 1], LinearRegression()
    if model.fit(X, y).rank_ == 2:
        pytest.skip("this scikit-learn keeps the direction")
    with pytest.warns(UserWarning, match="StandardScaler"):
        result = fastcv.evaluate(model, X, y, cv="loo")
    assert result.engine == "refit"
    check(LinearRegression(tol=1e-12), X, y)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_equals_refits(cv, n_classes):
    X, y = load_iris(return_X_y=True)
    X, y, model = X[::3], y[::3] % n_classes, scaled(RidgeClassifier())
    result = fastcv.evaluate(model, X, y, cv=SPLITTERS[cv], scoring="accuracy")
    assert (result.engine, result.n_rescued) == ("ridge", 0)
    expected = naive.responses(model, X, y, SPLITTERS[cv].split(X), "decision_function")
    np.testing.assert_allclose(logits_of(result), expected, atol=1e-10)


def test_the_classifier_uses_targets_of_plus_and_minus_one():
    ours = fastcv.cross_val_predict(
        RidgeClassifier(), LINE, LABELS, cv="loo", method="decision_function"
    )
    assert ours[0] == pytest.approx(-0.890909, abs=1e-6)


@pytest.mark.parametrize("model", [Ridge(), LinearRegression()], ids=str)
def test_one_column_of_targets_keeps_scikit_learns_shape(model):
    theirs = ms.cross_val_predict(model, LINE, TARGET[:, None], cv=3)
    ours = fastcv.cross_val_predict(model, LINE, TARGET[:, None], cv=3)
    np.testing.assert_allclose(ours, theirs, atol=1e-12, strict=True)


@pytest.mark.parametrize("shape", [(30, 4), (10, 25)])
@pytest.mark.parametrize("cv", ["loo", 5])
def test_leverage_is_the_diagonal_of_the_hat_matrix(shape, cv):
    X, y = data(*shape)
    hat = Ridge(2.0).fit(X, np.eye(len(y))).predict(X)
    result = fastcv.evaluate(Ridge(2.0), X, y, cv=cv)
    np.testing.assert_allclose(result.leverage, np.diag(hat), atol=1e-10)
    np.testing.assert_allclose(result.predictions["residual"], result.residuals)
    assert result.press == pytest.approx(np.sum(result.residuals**2))


def test_wide_columns_of_unlike_scale_do_not_square_the_condition_number():
    X, y = data(12, 14, seed=1)
    X, rows = (X - 3) * np.geomspace(1e-3, 10, 14), np.arange(12)
    ours = check(LinearRegression(), X, y, [(rows[:10], rows[10:]), (rows[2:11], rows[:2])])
    assert ours[3] == pytest.approx(-18.098441868, abs=3e-9)


@pytest.mark.parametrize(("n_held_out", "right"), [(50, -9596.30501973), (1, -9081.75913451)])
def test_a_far_prediction_is_as_exact_as_the_others(n_held_out, right):
    X, y = data(200, 2, seed=1)
    X[0, 0], rows = 2e3, np.arange(200)
    ours = check(LinearRegression(), X, y, [(rows[n_held_out:], rows[:n_held_out])], rescued=1)
    assert np.ravel(ours)[0] == pytest.approx(right, abs=2e-8)


def test_a_wide_fold_that_holds_out_an_outlier_is_solved_alone():
    X, y = data(12, 14, seed=1)
    X[0, 0] = 1e5
    ours = check(Ridge(1e-3), X, y, [(np.arange(3, 12), np.arange(3))])
    assert ours[0] == pytest.approx(27993.9024765, abs=1e-7)


def test_a_wide_fold_that_holds_out_two_equal_rows_keeps_its_digits():
    X, y = data(20, 30)
    X[1], rows = X[0], np.arange(20)
    check(Ridge(1e-7), X, y, [(rows[5:], rows[:5])])


@pytest.mark.parametrize("alpha", [0, 1e-18])
def test_a_badly_conditioned_polynomial_keeps_the_digits_of_refits(alpha):
    """The powers of these whole numbers are exact, and span what Legendre's polynomials span."""
    x = np.arange(40.0, 100.0)
    powers = x[:, None] ** np.arange(1, 9)
    legendre = np.polynomial.legendre.legvander((x - 70) / 30, 8)[:, 1:]
    no_cutoff = {"tol": 1e-14} if sklearn_is_at_least(1, 7) else {}
    model, errors = Ridge(alpha, solver="svd") if alpha else LinearRegression(**no_cutoff), []
    for seed in range(8):
        y = np.sin(x / 4) + 1e-3 * np.random.default_rng(seed).standard_normal(60)
        splits = naive.leave_out(range(60), 60)
        exact = naive.responses(LinearRegression(), legendre, y, splits)
        X = powers / 2.0 ** np.ceil(np.log2(powers[-1])) * 2.0**20
        result = fastcv.evaluate(model, X, y, cv="loo")
        assert (result.engine, result.n_rescued) == ("ridge", 0)
        ours = result._details.held.responses["predict"].ravel()
        errors.append(
            [np.abs(v - exact).max() for v in (ours, naive.responses(model, X, y, splits))]
        )
    ours, refits = np.mean(errors, axis=0)
    assert ours < refits


@pytest.mark.skipif(not sklearn_is_at_least(1, 9), reason="the cutoff is then far under 1e-6")
def test_wide_folds_with_a_direction_at_the_cutoff_are_refitted_without_an_svd(monkeypatch):
    stream = np.random.default_rng(0)
    directions = np.linalg.qr(stream.normal(size=(300, 200)))[0].T
    X = stream.normal(size=(150, 200)) * np.geomspace(1, 1e-12, 200) @ directions
    y = X[:, 0] + 0.01 * stream.normal(size=150)
    svd = mock.Mock(wraps=wide._spectrum_by_svd)
    monkeypatch.setattr(wide, "_spectrum_by_svd", svd)
    model = scaled(LinearRegression())
    ours = fastcv.cross_val_predict(model, X, y, cv=3, engine="fast")
    np.testing.assert_allclose(ours, ms.cross_val_predict(model, X, y, cv=3), atol=1e-9)
    assert not svd.called


def test_equal_wide_rows_with_other_targets_cost_no_digits_under_a_tiny_alpha():
    stream = np.random.default_rng(0)
    X, y = stream.normal(size=(31, 50)), stream.normal(size=(2, 31))
    doubled, split = np.vstack([X, X]), [(np.r_[1:31, 32:62], np.array([0]))]
    result = fastcv.evaluate(Ridge(1e-8), np.c_[doubled, 0 * doubled], y.ravel(), cv=split)
    merged = Ridge(5e-9, solver="svd").fit(X[1:], y.mean(axis=0)[1:])
    assert (result.engine, result.n_rescued) == ("ridge", 0)
    assert result.predictions["prediction"][0] == pytest.approx(merged.predict(X[:1])[0], abs=1e-9)


@pytest.mark.parametrize("cv", [ms.KFold(4, shuffle=True, random_state=0), "repeated", "shuffle"])
def test_large_folds_of_many_columns(cv):
    """One partition's held-out sums also make those of all rows."""
    X, y = data(400, 110, n_targets=2)
    check(scaled(Ridge()), X, y, cv, weight=np.resize([1.0, 0.0, 2.5], 400))
