"""Every route of the GLMs and of ridge gives the refits' result, and hands over if it overruns."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import serial_workers
from fastcv.folds.folds import Folds
from fastcv.models.contract import Task, Workload
from fastcv.models.dispatch import run_engine
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.glm.tweedie.spec import Tweedie
from fastcv.models.ridge import spec as ridge
from fastcv.routes import Budget, OverBudget, Planner, RouteName, planning
from tests.cases import FOLDS, check_engine, check_path, run_python, scaled, strengths, two_classes

ENGINE = RouteName.ENGINE
CONJUGATE = RouteName.CONJUGATE_GRADIENTS
NEWTON = RouteName.NEWTON_PER_FOLD
X, LABELS = two_classes(50, 4)
THREE = LABELS + (X[:, 0] > 1.2)
NUMBERS = np.exp(X[:, 1] / 4) + LABELS
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
WIDE = np.random.default_rng(0).normal(size=(len(X), 70))


def imputed(model):
    return make_pipeline(SimpleImputer(), StandardScaler(), model)


@pytest.fixture
def taken(monkeypatch):
    """Gains the route of each attempt by one of the three families."""
    routes = []

    def spy_on(solve):
        def spy(model, task):
            routes.append(task.route)
            return solve(model, task)

        return spy

    for family in (Logistic, Tweedie, ridge.Ridge):
        monkeypatch.setattr(family, "solve", spy_on(family.solve))
    return routes


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
@pytest.mark.parametrize("route", [ENGINE, CONJUGATE])
@pytest.mark.parametrize(
    ("engine", "model", "y"),
    [
        ("logistic", scaled(LogisticRegression()), THREE),
        ("logistic", OneVsRestClassifier(LogisticRegression()), THREE),
        ("glm", PoissonRegressor(), NUMBERS),
        ("ridge", Ridge(), NUMBERS),
    ],
)
def test_each_route_on_shared_rows_equals_refits(taken, engine, model, y, route, folds):
    with planning(forced=[route]):
        check_engine(engine, model, X, y, folds)
    assert set(taken) == {route}


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("route", [ENGINE, NEWTON])
@pytest.mark.parametrize(
    ("engine", "model", "y"),
    [("logistic", LogisticRegression(), LABELS), ("glm", PoissonRegressor(), NUMBERS)],
)
def test_each_route_behind_maps_equals_refits(taken, engine, model, y, route, folds):
    with planning(forced=[RouteName.MAPS, route]):
        check_engine(engine, imputed(model), GAPS, y, folds)
    assert taken[0] == (NEWTON if folds == "bootstrap" else route)


@pytest.mark.parametrize("route", [NEWTON, CONJUGATE])
def test_each_route_on_wide_scaled_data_equals_refits(taken, route):
    with planning(forced=[route]):
        check_engine("logistic", scaled(LogisticRegression()), WIDE, LABELS, "k-fold")
    assert set(taken) == {route}


def test_class_weights_leave_the_choice_to_the_weighted_runs(taken):
    with planning(forced=[CONJUGATE]):
        check_engine("ridge", RidgeClassifier(class_weight="balanced"), X, LABELS, "k-fold")
    assert CONJUGATE in taken


@pytest.fixture
def _forced_routes_overrun(monkeypatch):
    """A forced route of an engine gets a budget that any work spends."""
    usual = Planner.budget

    def budget(planner, route, successor, within):
        if route.name in (ENGINE, CONJUGATE, NEWTON) and route.name in planner.forced:
            return Budget(1e-12, within)
        return usual(planner, route, successor, within)

    monkeypatch.setattr(Planner, "budget", budget)


@pytest.mark.usefixtures("_forced_routes_overrun")
@pytest.mark.parametrize(
    ("engine", "model", "table", "first", "second"),
    [
        ("logistic", OneVsRestClassifier(LogisticRegression()), X, CONJUGATE, ENGINE),
        ("ridge", RidgeClassifier(), X, CONJUGATE, ENGINE),
        ("logistic", imputed(LogisticRegression()), GAPS, ENGINE, NEWTON),
        ("logistic", imputed(LogisticRegression()), GAPS, NEWTON, ENGINE),
    ],
)
def test_an_overrun_hands_over(taken, engine, model, table, first, second):
    with planning(forced=[RouteName.MAPS, first] if table is GAPS else [first]):
        check_engine(engine, model, table, THREE, "k-fold")
    assert taken[:2] == [first, second]


@pytest.mark.parametrize("route", [ENGINE, CONJUGATE])
def test_the_work_is_counted_against_the_callers_budget(route):
    folds = Folds.from_pairs(ms.KFold(5).split(X), len(X))
    task = Task([Logistic()], Rows(X, serial_workers()), LABELS, np.arange(2), folds)
    task = replace(task, planner=Planner(forced=[route]), budget=Budget(1e-12))
    with np.errstate(all="ignore"), pytest.raises(OverBudget):
        next(run_engine(task))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("route", "steps", "table"),
    [
        (ENGINE, [], X),
        (CONJUGATE, [], X),
        (CONJUGATE, [], WIDE),
        (ENGINE, [SimpleImputer(), StandardScaler()], GAPS + 5),
        (NEWTON, [SimpleImputer(), StandardScaler()], GAPS + 5),
    ],
    ids=["cascade", "conjugate", "wide", "mapped cascade", "mapped newton"],
)
@pytest.mark.parametrize(
    ("kind", "family", "y"),
    [
        (LogisticRegression, Logistic, LABELS),
        (LogisticRegression, Logistic, THREE),
        (PoissonRegressor, Tweedie, NUMBERS),
        (Ridge, ridge.Ridge, NUMBERS + 100),
    ],
    ids=["binary", "softmax", "poisson", "ridge"],
)
def test_coefficients_reproduce_the_values(
    monkeypatch, kind, family, y, route, steps, table, intercept
):
    if kind is Ridge and route != CONJUGATE:
        pytest.skip("the direct method has tests of its own")
    checked, solve = [], family.solve

    def checking(model, task):
        for batch in solve(model, task):
            if len(task.folds) > 1:  # and not the fit on all rows
                assert_coefficients_give_values(task, batch)
                checked.append(task.route)
            yield batch

    monkeypatch.setattr(family, "solve", checking)
    model = make_pipeline(*steps, kind(fit_intercept=intercept))
    with planning(forced=[RouteName.MAPS, route]):
        fastcv.evaluate(model, table, y, cv=ms.KFold(4), coefficients=True, engine="fast")
    assert checked == [route]


def assert_coefficients_give_values(task, batch):
    centre, values = batch.coefficients.centre, batch.coefficients.values[0]
    assert values.shape[-1] == len(centre) + 1
    tests = task.folds.test_sets.select(batch.folds)
    Z = task.maps.fit_folds(batch.folds).rows(tests) if task.maps else task.rows.take(tests.rows)
    by_row = tests.spread(values)
    ours = np.einsum("jkc,jc->jk", by_row[..., :-1], Z - centre) + by_row[..., -1]
    np.testing.assert_allclose(ours, batch.values[0].reshape(ours.shape), atol=1e-9)


def test_an_alpha_of_zero_is_handed_to_the_direct_method(taken):
    with planning(forced=[RouteName.SHARED_ROWS, CONJUGATE]):
        check_path("ridge", Ridge(), {"alpha": [1.0, 0.0, 5.0]}, X, NUMBERS, "r2", atol=1e-9)
    assert taken == [CONJUGATE, ENGINE]


def test_a_path_with_no_penalty_is_beyond_conjugate_gradients(taken):
    with planning(forced=[RouteName.SHARED_ROWS, CONJUGATE]):
        grid = {"alpha": [1.0, 0.0]}
        check_path("glm", PoissonRegressor(), grid, X, NUMBERS, "neg_mean_poisson_deviance")
        check_path("logistic", LogisticRegression(), strengths([1, 3]), X, LABELS, "neg_log_loss")
    assert taken == [ENGINE, CONJUGATE]


@pytest.mark.parametrize(
    ("model", "advice"),
    [(LogisticRegression(), "3,101 coefficients"), (Ridge(), "large sparse data needs scaled")],
)
def test_too_many_coefficients_are_declined_with_advice(monkeypatch, model, advice):
    monkeypatch.setattr("fastcv.models.conjugate_cost.MAX_STEPS", 1)
    table = sparse.random(3100, 3100, density=0.001, format="csr", random_state=0)
    with pytest.raises(fastcv.NoFastPathError, match=advice):
        fastcv.evaluate(model, table, np.arange(3100) % 2, cv=3, engine="fast")


def workload_of(model, n_rows, n_columns, n_folds, **fields):
    splitter = ms.KFold(n_folds) if n_folds > 1 else ms.ShuffleSplit(1, random_state=0)
    folds = Folds.from_pairs(splitter.split(np.empty(n_rows)), n_rows)
    n_classes = 2 * isinstance(model, Logistic)
    return Workload([model], folds, n_columns, n_classes, **fields)


def refits_are_quicker(workload):
    model = workload.models[0]
    seconds = Planner().choose(model.routes(workload))[0].cost.seconds
    assert 0 < seconds < math.inf
    return workload.n_fits * model.refit_cost(workload).seconds < seconds


@pytest.mark.parametrize(
    ("shape", "least_folds"), [((100_000, 50), 2), ((50_000, 300), 2), ((2000, 500), 15)]
)
def test_ridge_shares_too_little_among_a_few_folds(shape, least_folds):
    for n_folds in (1, 2, 5, 15, 50):
        workload = workload_of(ridge.Ridge(), *shape, n_folds)
        assert refits_are_quicker(workload) == (n_folds < least_folds)


@pytest.mark.parametrize("model", [Logistic(), Tweedie()])
@pytest.mark.parametrize("shape", [(100_000, 2), (2000, 500), (100, 5000), (4000, 4000)])
@pytest.mark.parametrize("n_folds", [1, 2, 10])
def test_a_glm_on_scaled_columns_is_quicker_than_refits(model, shape, n_folds):
    assert not refits_are_quicker(workload_of(model, *shape, n_folds))


def test_long_rows_of_nearly_square_data_are_expected_to_take_more_steps():
    def seconds(X, **fields):
        *_, conjugate = Logistic().routes(workload_of(Logistic(), *X.shape, 5, X=X, **fields))
        return conjugate.cost.seconds

    X = np.random.default_rng(0).normal(size=(1200, 1000))
    assert 2 * seconds(X / 100) < seconds(X) < seconds(X * 100) / 2
    assert seconds(X * 100, has_scaler=True) == pytest.approx(seconds(X), rel=0.1)


@pytest.mark.parametrize(
    ("model", "shape", "fields", "route"),
    [
        (Logistic(), (50_000, 20, 10), {}, ENGINE),
        (Logistic(), (5000, 800, 5), {}, CONJUGATE),
        (Logistic(), (40_000, 400, 5), {}, CONJUGATE),
        (Logistic(), (200_000, 150, 5), {}, ENGINE),
        (Logistic(), (5000, 800, 5), {"is_remote": True}, ENGINE),
        (Logistic(), (30, 5000, 3), {"has_scaler": True}, NEWTON),
        (Logistic(), (150, 306, 5), {"has_scaler": True}, CONJUGATE),
        (Logistic(), (5000, 20, 10), {"n_source_columns": 25}, ENGINE),
        (Logistic(), (500, 5, 10), {"n_source_columns": 400}, NEWTON),
        (ridge.Ridge(), (50_000, 20, 10), {}, ENGINE),
        (ridge.Ridge(), (5000, 2000, 5), {}, CONJUGATE),
        (ridge.Ridge(), (5000, 2000, 5), {"wants_leverage": True}, ENGINE),
    ],
)
def test_the_shape_decides_the_route(model, shape, fields, route):
    routes = model.routes(workload_of(model, *shape, **fields))
    assert Planner().choose(routes)[0].name == route


def test_the_estimates_load_no_numba():
    code = """if True:
        import sys, numpy as np, pandas as pd
        from fastcv.folds.folds import Folds
        from fastcv.models.contract import Workload
        from fastcv.models.registry import Logistic, Ridge, TunedLogistic, Tweedie
        X = np.ones((400, 400))
        for model in Logistic(), Ridge(), TunedLogistic(), Tweedie():
            for table in None, X, pd.DataFrame(X).astype(str):
                workload = Workload([model], Folds.leave_one_out(400), 400, X=table)
                model.routes(workload), model.refit_cost(workload)
        print("numba" in sys.modules)"""
    assert run_python(code) == "False"
