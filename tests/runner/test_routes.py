"""Every route gives the scores of converged refits, and the planner heeds its inputs."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import fastcv
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.routes import Cost, KernelState, RouteName, planning
from tests import naive
from tests.cases import run_python, scaled, two_classes
from tests.differential.internals import coverages

X, y = two_classes(n_rows=90, n_columns=4)
NUMBERS = X @ [1, -1, 0.5, 0] + y
WITH_GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
WITH_LEVELS = np.column_stack([np.arange(len(X)) % 20, X])
FOLDS = ms.KFold(4, shuffle=True, random_state=0)


def encoded(model):
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((encoder, [0]), (StandardScaler(), [1]))
    return make_pipeline(columns, model)


def imputed(*steps):
    return make_pipeline(SimpleImputer(), *steps)


OWN_MATRICES = ["mapped_matrices", "refitted_steps", "refits"]
# The model, its data, and every route that can do the job.
JOBS = {
    "bare": (LogisticRegression(), X, y, ["shared_rows", "refits"]),
    "scalers": (
        make_pipeline(SimpleImputer(), MinMaxScaler(), LogisticRegression()),
        X,
        y,
        ["shared_rows", "maps", *OWN_MATRICES],
    ),
    "gaps": (imputed(StandardScaler(), Ridge()), WITH_GAPS, NUMBERS, ["maps", *OWN_MATRICES]),
    "components": (imputed(PCA(2), LogisticRegression()), WITH_GAPS, y, ["maps", *OWN_MATRICES]),
    "moments": (imputed(GaussianNB()), WITH_GAPS, y, ["maps", *OWN_MATRICES]),
    "codes": (encoded(Lasso(0.01)), WITH_LEVELS, NUMBERS, OWN_MATRICES),
    "dense codes": (encoded(LinearSVC(penalty="l1")), WITH_LEVELS, 1 - y, ["sparse_refits"]),
}
CASES = [(job, route) for job, (*_, routes) in JOBS.items() for route in routes]


def scoring_of(job):
    return "neg_log_loss" if JOBS[job][2] is y else "r2"


def scores_by(job, route):
    """The job's scores, and the routes that were really taken."""
    model, X, target, _ = JOBS[job]
    with planning(forced=[RouteName(route)]), coverages() as seen:
        scores = fastcv.cross_val_score(model, X, target, cv=FOLDS, scoring=scoring_of(job))
    return scores.tolist(), [route.value for route in seen[0].routes]


def refitted_scores(job):
    model, X, target, _ = JOBS[job]
    return ms.cross_val_score(naive.converged(model), X, target, cv=FOLDS, scoring=scoring_of(job))


@pytest.mark.parametrize(("job", "route"), CASES)
def test_every_route_gives_the_scores_of_converged_refits(job, route):
    scores, taken = scores_by(job, route)
    assert taken == [route]
    np.testing.assert_allclose(scores, refitted_scores(job), rtol=0, atol=1e-6)


@pytest.mark.parametrize("route", sorted({route for _, route in CASES}))
@pytest.mark.long
def test_a_route_gives_the_same_scores_as_the_first_call_of_a_process(route):
    job = next(job for job, listed in reversed(CASES) if listed == route)
    code = f"""if True:
        import json
        from tests.runner.test_routes import KernelState, planning, scores_by
        with planning(kernels=KernelState.CACHED):
            print(json.dumps(scores_by({job!r}, {route!r})))"""
    scores, taken = json.loads(run_python(code))
    assert taken == [route]
    np.testing.assert_allclose(scores, scores_by(job, route)[0], rtol=0, atol=1e-12)


@pytest.mark.parametrize("route", ["engine", "conjugate_gradients", "warm_starts"])
def test_every_method_of_an_engine_gives_the_backtest_of_converged_refits(route, monkeypatch):
    taken = []
    solve = Logistic.solve

    def spy(model, task):
        taken.append(task.route)
        return solve(model, task)

    monkeypatch.setattr(Logistic, "solve", spy)
    model = scaled(LogisticRegression())
    options = {"cv": ms.TimeSeriesSplit(4, test_size=10), "scoring": "neg_log_loss"}
    with planning(forced=[RouteName.SHARED_ROWS, RouteName(route)]):
        scores = fastcv.cross_val_score(model, X, y, **options)
    assert taken == [route]
    theirs = ms.cross_val_score(naive.converged(model), X, y, **options)
    np.testing.assert_allclose(scores, theirs, rtol=0, atol=1e-6)


@pytest.mark.parametrize("route", ["maps", "mapped_matrices", "refitted_steps"])
def test_no_route_is_taken_that_would_lose_the_coefficients(route):
    model, X, target, _ = JOBS["gaps"]
    with planning(forced=[RouteName(route)]):
        result = fastcv.evaluate(model, X, target, cv=FOLDS, coefficients=True)
    assert (result.engine, result.n_rescued) == ("ridge", 0)


def search(model=None, cv=FOLDS, **options):
    model = model or scaled(LogisticRegression())
    options = {"cv": cv, "scoring": "neg_log_loss", "refit": False, **options}
    return fastcv.GridSearchCV(model, {}, **options).fit(X, y)


@pytest.mark.usefixtures("_fresh_process")
def test_compiling_counts_against_an_engine():
    many = ms.RepeatedStratifiedKFold(n_splits=10, n_repeats=20, random_state=0)
    with planning(kernels=KernelState.CACHED):
        cached = search(cv=many)
    with planning(kernels=KernelState.UNCOMPILED):
        uncompiled = search(cv=many)
    assert (cached.engine_, uncompiled.engine_) == ("logistic", "refit")
    assert "fastcv warmup" in uncompiled.reason_
    assert uncompiled.best_score_ == pytest.approx(cached.best_score_, abs=1e-7)


@pytest.mark.usefixtures("_fresh_process")
def test_a_caller_who_insists_gets_an_engine_on_a_small_job():
    assert search().engine_ == "refit"
    assert search(engine="fast").engine_ == "logistic"


def test_an_engine_that_would_not_fit_in_memory_gives_way(monkeypatch):
    routes = Logistic.routes

    def hungry(model, workload):
        extra = Cost(bytes=1e9)
        return [replace(route, cost=route.cost + extra) for route in routes(model, workload)]

    monkeypatch.setattr(Logistic, "routes", hungry)
    with planning(memory=1e8):
        assert search().engine_ == "refit"
    with planning(memory=1e10):
        assert search().engine_ == "logistic"


@pytest.fixture
def _engine_overruns(monkeypatch):
    """The logistic engine counts an hour of work after it has given its results."""
    solve = Logistic.solve

    def slow(model, task):
        yield from solve(model, task)
        task.budget.spend(Cost(seconds=3600))

    monkeypatch.setattr(Logistic, "solve", slow)


@pytest.mark.usefixtures("_engine_overruns")
def test_an_engine_that_overruns_its_budget_hands_over_to_refits():
    found = search(return_train_score=True)
    assert found.engine_ == "refit"
    assert found.reason_ == "the logistic engine converged too slowly on this data"
    oracle = naive.converged(scaled(LogisticRegression()))
    theirs = ms.cross_validate(oracle, X, y, cv=FOLDS, scoring="neg_log_loss")
    assert found.best_score_ == pytest.approx(theirs["test_score"].mean(), abs=1e-9)


@pytest.mark.usefixtures("_engine_overruns")
def test_the_engine_finishes_after_all_if_those_refits_fail(monkeypatch):
    expected = search(engine="fast").best_score_
    monkeypatch.setattr(LogisticRegression, "fit", lambda *_: 1 / 0)
    found = search()
    assert (found.engine_, found.reason_, found.best_score_) == ("logistic", None, expected)
