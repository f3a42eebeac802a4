"""A row of no weight may hold a fill value, which must not reach any other row's result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline

from fastcv import KernelRegression, evaluate
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import start_workers
from fastcv.errors import Declined
from fastcv.folds.splitters import make_folds
from fastcv.models import contract
from fastcv.models.family import Job
from fastcv.models.glm.kernels import leave_one_out
from fastcv.models.recipes import read_recipe
from tests import naive
from tests.cases import assert_within_contract, batches_of, scaled

FILLS = [1e22, 1e300, -np.finfo(float).max]
# Which tier of the logistic engine settles a fold depends on the rows and the folds.
SPLITS = [(3000, LeaveOneOut()), (60, LeaveOneOut()), (3000, KFold(1000)), (3000, KFold(3))]


def data(n_rows, n_classes, n_columns=4):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    y = 2 * X[:, 0] + rng.logistic(size=n_rows)
    weight = np.where(np.arange(n_rows) == 7, 0.0, rng.uniform(0.5, 2, n_rows))
    return X, np.digitize(y, [0, 2][: n_classes - 1]) if n_classes else y, weight


def weights_for(model, weight):
    steps = getattr(model, "named_steps", None)
    if steps is None:
        return {"sample_weight": weight}
    return {f"{name}__sample_weight": weight for name in steps if name != "pca"}


def solve(model, X, y, cv, params):
    """The engine's own values, and whether it vouches for each, in the order of the rows."""
    recipe = read_recipe(model, params, Job(n_rows=len(y)))
    scaler = next(iter(recipe.stages), None)
    folds = make_folds(cv, X, y, len(y), None, {})
    target, classes = (y, np.unique(y)) if y.dtype.kind == "i" else (y[:, None], None)
    with start_workers(1) as workers:
        given = recipe.models, Rows(X, workers), target, classes, folds, recipe.weight, scaler
        batches = list(batches_of(contract.Task(*given, wants_leverage=True)))
    order = np.argsort(np.concatenate([folds.test_sets.select(b.folds).rows for b in batches]))
    values = np.concatenate([b.values[0] for b in batches])[order]
    status = np.concatenate([folds.test_sets.select(b.folds).spread(b.status[0]) for b in batches])
    assert all(b.leverage is None or np.isfinite(b.leverage).all() for b in batches)
    return values, status[order] == contract.Status.SOLVED


def assert_other_folds_are_as_without_the_fill(model, X, y, weight, cv, fill, rtol):
    params, filled = weights_for(model, weight), X.copy()
    filled[7, :2] = fill
    expected, _ = solve(model, X, y, cv, params)
    values, solved = solve(model, filled, y, cv, params)
    own_fold = next(test for _, test in cv.split(X) if 7 in test)
    assert np.delete(solved, own_fold).all()
    assert np.isfinite(values[solved]).all()
    solved[7] = False
    assert_within_contract(values[solved], expected[solved], rtol)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(("n_rows", "cv"), SPLITS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), scaled(LogisticRegression(class_weight="balanced"))]
)
def test_logistic_folds_ignore_a_fill_value(model, n_classes, n_rows, cv, fill):
    assert_other_folds_are_as_without_the_fill(model, *data(n_rows, n_classes), cv, fill, 1e-6)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(("n_rows", "cv"), SPLITS)
@pytest.mark.parametrize("model", [Ridge(), scaled(Ridge()), LinearRegression()])
def test_least_squares_folds_ignore_a_fill_value(model, n_rows, cv, fill):
    assert_other_folds_are_as_without_the_fill(model, *data(n_rows, 0), cv, fill, 1e-9)


@pytest.mark.parametrize("fill", FILLS[:2])
@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(2), KFold(5)])
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (LogisticRegression(), 2),
        (scaled(LogisticRegression()), 2),
        (Ridge(), 0),
        (scaled(Ridge()), 0),
        (KernelRidge(kernel="rbf"), 0),
        (KernelRegression(3.0), 0),
    ],
)
def test_wide_and_kernel_folds_ignore_a_fill_value(model, n_classes, cv, fill):
    rtol = 1e-6 if n_classes else 1e-9
    assert_other_folds_are_as_without_the_fill(model, *data(30, n_classes, 40), cv, fill, rtol)


@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(2), KFold(5)])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_unbounded_kernels_ignore_a_fill_value(kernel, cv):
    model = KernelRidge(kernel=kernel)
    assert_other_folds_are_as_without_the_fill(model, *data(60, 0), cv, 1e22, 1e-9)


def test_wide_sparse_data_with_a_fill_value_is_not_declined():
    X, y, weight = data(30, 2, 40)
    expected, _ = solve(LogisticRegression(), X, y, KFold(5), {"sample_weight": weight})
    X[7, 0] = 1e22
    given = sparse.csr_array(X), y, KFold(5), {"sample_weight": weight}
    values, solved = solve(LogisticRegression(), *given)
    assert solved[12:].all()
    assert_within_contract(values[12:], expected[12:])


@pytest.mark.parametrize("fill", FILLS[:2])
@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(2), KFold(5)])
@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        scaled(Ridge()),
        make_pipeline(PCA(2), Ridge()),
        KernelRidge(kernel="rbf"),
        KernelRegression(),
    ],
)
def test_a_fill_value_in_y_changes_no_prediction(model, cv, fill):
    X, y, weight = data(60, 0)
    params = weights_for(model, weight)
    expected = naive.responses(model, X, y, cv.split(X), params=params)
    y[7] = fill
    values, solved = solve(model, X, y, cv, params)
    assert solved.all()
    assert_allclose(values[:, 0], expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize(("model", "n_classes"), [(LogisticRegression(), 2), (Ridge(), 0)])
@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(3)])
def test_most_rows_may_be_masked_and_their_own_values_are_right_too(model, n_classes, cv):
    X, y, weight = data(1800, n_classes)
    masked = np.arange(len(y)) % 3 < 2
    X[masked, 0], weight[masked] = 1e22, 0.0
    values, solved = solve(model, X, y, cv, {"sample_weight": weight})
    assert solved.all()
    method = "decision_function" if n_classes else "predict"
    for train, test in list(cv.split(X))[:3]:
        train = train[weight[train] > 0]
        fit = naive.converged(model).fit(X[train], y[train], sample_weight=weight[train])
        assert_within_contract(values[test].ravel(), getattr(fit, method)(X[test]))


@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(3)])
def test_an_unweighted_scaler_sees_the_fill_value(cv):
    X, y, weight = data(60, 0)
    model, params = scaled(Ridge()), {"ridge__sample_weight": weight}
    X[7, 0] = 1e4
    values, solved = solve(model, X, y, cv, params)
    expected = naive.responses(model, X, y, cv.split(X), params=params)
    assert solved.sum() >= 40
    assert_within_contract(values[solved, 0], expected[solved], 1e-9)
    X[7, 0] = 1e300
    with pytest.raises(Declined, match="variances overflow"):
        solve(model, X, y, cv, params)


def test_leave_one_out_accuracy_with_a_masked_cell():
    rng = np.random.RandomState(0)
    X = rng.randn(20000, 4)
    y = (2 * X[:, 0] + rng.logistic(size=20000) > 0) * 1
    X[7, 0], weight = 1e22, 1.0 * (np.arange(20000) != 7)
    result = evaluate(LogisticRegression(), X, y, cv="loo", sample_weight=weight, engine="fast")
    assert result.pooled_scores["accuracy"][0] == pytest.approx(0.7738, abs=5e-5)
    assert result.n_rescued == 0


@pytest.mark.parametrize("cube", [np.nan, np.inf])
def test_a_step_to_a_logit_that_is_not_finite_is_not_proved(cube):
    small, zeros = np.full(2, 1e-3), np.zeros(2)
    terms = zeros, small, small, small, zeros, zeros, np.array([0.0, cube])
    assert leave_one_out.cubic_steps(*terms, 1e-3, 1e-6, 0.0, 0.0)[1].tolist() == [True, False]
