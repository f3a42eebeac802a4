"""What the ridge, lasso, PLS and PCR engines have in common: coefficients, costs and budgets."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import fastcv
from fastcv.folds.folds import Folds
from fastcv.models.contract import Status, Workload
from fastcv.models.dispatch import run_engine
from fastcv.models.lasso.spec import ElasticNet, SparseLogistic
from fastcv.models.lasso.tuned import TunedElasticNet
from fastcv.models.pcr.spec import PCR
from fastcv.models.pls.spec import PLS
from fastcv.models.ridge.spec import Ridge as RidgeModel
from fastcv.models.ridge.tuned import TunedRidge
from fastcv.models.svm.linear import SquaredHinge
from fastcv.routes import Budget, OverBudget
from tests import naive

STREAM = np.random.default_rng(0)
X = STREAM.normal(size=(40, 5)) * [1, 2, 3, 4, 5] + 3
Y = X @ STREAM.normal(size=(5, 2)) + STREAM.normal(size=(40, 2)) + 10
THREE = np.digitize(Y[:, 0], np.quantile(Y[:, 0], [1 / 3, 2 / 3]))
TWO = THREE % 2
STEPS = {
    "bare": [],
    "scaler": [StandardScaler(with_mean=False)],
    "maps": [SimpleImputer(), StandardScaler(), PCA(3)],
}


def on_first_task(monkeypatch, family, action, estimator, X, y, cv):
    """Call `action` on the first task that reaches the family's engine, while its threads live."""
    solve = family.solve
    tasks = []

    def spy(model, task):
        tasks.append(task)
        if len(tasks) == 1:
            action(task)
        return solve(model, task)

    monkeypatch.setattr(family, "solve", spy)
    fastcv.evaluate(estimator, X, y, cv=cv, engine="fast")
    assert tasks


def assert_coefficients_give_the_values(task, paths):
    for path in paths:
        models = [replace(task.models[0], **change) for change in path]
        for batch in run_engine(replace(task, models=models, wants_coefficients=True)):
            assert (batch.status == Status.SOLVED).all()
            tests = task.folds.test_sets.select(batch.folds)
            rows = (
                task.maps.fit_folds(batch.folds).rows(tests)
                if task.maps
                else task.rows.X[tests.rows]
            )
            design = np.c_[rows - batch.coefficients.centre, np.ones(len(rows))]
            values = np.einsum(
                "crok,rk->cro", batch.coefficients.values[:, tests.list_numbers], design
            )
            np.testing.assert_allclose(values.reshape(batch.values.shape), batch.values, atol=1e-9)


ALPHAS = [{"alpha": 0.5}, {"alpha": 0.1}]
STRENGTHS = [{"C": 0.5}, {"C": 2.0}]
LIBLINEAR = LogisticRegression(solver="liblinear", intercept_scaling=5, **naive.l1())


@pytest.mark.parametrize("cv", ["loo", 3])
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize(
    ("family", "estimator", "y", "path"),
    [
        (RidgeModel, Ridge(), Y, ALPHAS),
        (RidgeModel, Ridge(fit_intercept=False), Y, ALPHAS),
        (ElasticNet, Lasso(0.1), Y, ALPHAS),
        (ElasticNet, Lasso(0.1, fit_intercept=False), Y, ALPHAS),
        (SparseLogistic, LogisticRegression(solver="saga", **naive.l1()), TWO, STRENGTHS),
        (SparseLogistic, LIBLINEAR, TWO, STRENGTHS),
        (SquaredHinge, LinearSVC(intercept_scaling=3), THREE, STRENGTHS),
        (PLS, PLSRegression(), Y, [{"n_components": 3}, {"n_components": 1}]),
        (PLS, fastcv.PLSClassifier(), THREE, [{"n_components": 1}, {"n_components": 2}]),
    ],
)
def test_coefficients_give_the_batchs_values(family, estimator, y, path, steps, cv, monkeypatch):
    def check(task):
        assert_coefficients_give_the_values(task, [path[:1], path])

    on_first_task(monkeypatch, family, check, make_pipeline(*STEPS[steps], estimator), X, y, cv)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n_rows", "n_components"), [(30, 5), (200, 15)], ids=["wide", "smooth"])
def test_pls_coefficients_come_back_from_rotated_columns(n_rows, n_components, scale, monkeypatch):
    stream = np.random.RandomState(0)
    peaks = np.exp(-(((np.linspace(0, 1, 100) - stream.rand(25, 1)) / 0.15) ** 2))
    amounts = stream.rand(n_rows, 25)
    spectra = amounts @ peaks + 1e-5 * stream.randn(n_rows, 100)

    def check(task):
        assert_coefficients_give_the_values(task, [[{}]])

    estimator = PLSRegression(n_components, scale=scale)
    on_first_task(monkeypatch, PLS, check, estimator, spectra, amounts[:, 0], "loo")


@pytest.mark.parametrize("n_columns", [5, 60], ids=["from Gram matrices", "from rows"])
def test_the_lasso_stops_when_its_budget_is_spent(n_columns, monkeypatch):
    def check(task):
        estimate = task.models[0].engine_cost(Workload.of(task)).seconds
        assert list(run_engine(replace(task, budget=Budget(2 * estimate))))
        with pytest.raises(OverBudget):
            list(run_engine(replace(task, budget=Budget(estimate / 1000))))

    columns = np.random.default_rng(1).normal(size=(40, n_columns))
    on_first_task(monkeypatch, ElasticNet, check, Lasso(0.5), columns, Y[:, 0], 4)


@pytest.mark.parametrize("n_folds", [2, 10, 100])
@pytest.mark.parametrize("shape", [(100, 5), (100, 5000), (1000, 500), (100_000, 50)], ids=str)
@pytest.mark.parametrize(
    "model",
    [ElasticNet(), SparseLogistic(liblinear=True), TunedElasticNet(), PCR(5), PLS()],
    ids=lambda model: type(model).__name__,
)
def test_the_engine_is_estimated_to_beat_refits_of_several_folds(model, shape, n_folds):
    n_rows, n_columns = shape
    folds = Folds.from_ids(np.arange(n_rows)[None] % n_folds, n_folds)
    workload = Workload([model], folds, n_columns)
    refits = n_folds * (2e-3 + model.refit_cost(workload).seconds)
    assert 0 < model.engine_cost(workload).seconds < refits


@pytest.mark.parametrize(
    ("shape", "is_quicker"), [((100, 5), True), ((100_000, 50), True), ((300, 5000), False)]
)
def test_tuned_ridge_is_estimated_to_beat_refits_unless_it_decomposes_twice(shape, is_quicker):
    n_rows, n_columns = shape
    model = TunedRidge()
    folds = Folds.from_ids(np.arange(n_rows)[None] % 10, 10)
    workload = Workload([model], folds, n_columns, has_scaler=True)
    refits = 10 * (2e-3 + model.refit_cost(workload).seconds)
    assert (model.engine_cost(workload).seconds < refits) == is_quicker
