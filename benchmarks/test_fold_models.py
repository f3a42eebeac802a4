"""Each fold's fitted estimator, callable scorers, and prediction intervals."""

import time
import tracemalloc

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler
from threadpoolctl import threadpool_limits

import fastcv
from benchmarks import peers
from fastcv.results.table import duration
from tests import naive

LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression())
RIDGE = make_pipeline(StandardScaler(), Ridge())
FOLDS = {"LOO": peers.LOO, "10×10-fold": peers.REPEATED}
PIPELINES = {
    "scaler": LOGISTIC,
    "imputer and `RobustScaler`": make_pipeline(
        SimpleImputer(), RobustScaler(), LogisticRegression()
    ),
}


def accuracy(model, X, y):
    return accuracy_score(y, model.predict(X))


def share_right(model, X, y):
    return np.mean(model.predict(X) == y)


SCORERS = {"`accuracy_score`": accuracy, "a mean in NumPy": share_right}


def same_call(call, n_jobs):
    """scikit-learn's time for the call: with native threads on or off, and with warm workers."""
    if n_jobs is None:
        return peers.Peer("the same call", peers.at_best(lambda: call(ms), 2))
    call(ms)
    return peers.Peer("the same call", peers.best_seconds(lambda: call(ms), 2))


def work_of(what, folds, n_jobs):
    return f"{what}, {folds}" + (f", `n_jobs={n_jobs}`" if n_jobs else "")


@pytest.mark.parametrize(
    ("steps", "folds", "n_jobs"),
    [
        *[("scaler", folds, n_jobs) for n_jobs in (None, -1) for folds in FOLDS],
        ("imputer and `RobustScaler`", "10×10-fold", None),
    ],
)
def test_return_estimator(race, load, steps, folds, n_jobs):
    X, y = load("wdbc")
    model = PIPELINES[steps]
    options = {"cv": FOLDS[folds], "n_jobs": n_jobs, "return_estimator": True}

    def call(package):
        return package.cross_validate(model, X, y, **options)["estimator"]

    def error(estimators):
        refits = naive.refits(naive.converged(model), X, y, FOLDS[folds].split(X, y))
        gaps = []
        for ours, (theirs, _) in zip(estimators, refits, strict=True):
            logits = theirs.decision_function(X)
            gaps.append(np.abs(ours.decision_function(X) - logits) / np.maximum(1, np.abs(logits)))
        return np.max(gaps)

    work = work_of(f"`return_estimator`, {steps}", folds, n_jobs)
    race(work, lambda: call(fastcv), lambda: same_call(call, n_jobs), error)


@pytest.mark.parametrize("n_jobs", [None, -1])
@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("name", SCORERS)
def test_callable(race, load, name, folds, n_jobs):
    scorer = SCORERS[name]
    X, y = load("wdbc")
    cv = FOLDS[folds]

    def call(package):
        return package.cross_val_score(LOGISTIC, X, y, cv=cv, scoring=scorer, n_jobs=n_jobs)

    def error(scores):
        expected = naive.scores(naive.converged(LOGISTIC), X, y, cv.split(X, y), scorer)
        return np.abs(scores - expected).max()

    work = work_of(f"A callable ({name}), scaler", folds, n_jobs)
    race(work, lambda: call(fastcv), lambda: same_call(call, n_jobs), error)


def test_callable_beside_its_own_time(race, load):
    """The peer only calls the scorer on estimators that are already fitted, which is the floor."""
    X, y = load("wdbc")
    models = list(fastcv.evaluate(LOGISTIC, X, y, cv="loo", models=True).models)

    own_times = []

    def only_scoring():
        return [accuracy(model, X[[row]], y[[row]]) for row, model in enumerate(models)]

    race(
        "A callable (`accuracy_score`), scaler, LOO, beside its own time",
        lambda: fastcv.cross_val_score(LOGISTIC, X, y, cv=peers.LOO, scoring=accuracy),
        lambda: peers.Peer("the scorer alone", min(own_times), unit="times"),
        lambda scores: np.abs(scores - only_scoring()).max(),
        between=lambda: own_times.append(peers.best_seconds(only_scoring, 1)),
    )


def regression(n_rows, seed, n_columns=20):
    """Gaussian columns, and noise whose size depends on the first."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    noise = (1 + np.abs(X[:, 0])) * rng.standard_normal(n_rows)
    return X, X @ np.linspace(-1, 1, n_columns) + noise


def intervals(model, X, y, new, cv="loo"):
    return fastcv.evaluate(model, X, y, cv=cv, models=True).predict_interval(new)


def test_jackknife_plus(race):
    mapie = pytest.importorskip("mapie.regression")
    X, y = regression(2000, seed=0)
    new, _ = regression(1000, seed=1)

    def theirs(n_jobs):
        regressor = mapie.CrossConformalRegressor(
            clone(RIDGE), confidence_level=0.9, method="plus", cv=peers.LOO, n_jobs=n_jobs
        )
        return regressor.fit_conformalize(X, y).predict_interval(new)[1][..., 0].T

    def error(ends):
        with threadpool_limits(1):
            return np.abs(np.array(ends) - theirs(1)).max() / y.std()

    race(
        "Jackknife+, scaler and ridge, 2,000 × 20 and 1,000 new rows",
        lambda: intervals(RIDGE, X, y, new),
        lambda: peers.Peer("MAPIE", peers.over_jobs(theirs, 1)),
        error,
    )


@pytest.mark.parametrize("n_columns", [20, 100])
def test_jackknife_plus_on_many_rows(record, n_columns):
    X, y = regression(200_000, seed=0, n_columns=n_columns)
    new, truth = regression(1000, seed=1, n_columns=n_columns)
    intervals(RIDGE, X[:100], y[:100], new)
    tracemalloc.start()
    started = time.perf_counter()
    low, high = intervals(RIDGE, X, y, new)
    seconds = time.perf_counter() - started
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    covered = np.mean((low <= truth) & (truth <= high))
    cells = duration(seconds), f"{peak / 1e6:,.0f} MB", f"{covered:.1%}"
    record(f"200,000 × {n_columns}", *cells, table="interval_memory")


@pytest.mark.parametrize("cv", ["loo", "10", "10x10"])
def test_coverage(record, cv):
    shares = []
    for n_rows in (30, 200):
        covered = []
        for seed in range(300):
            X, y = regression(n_rows + 200, seed)
            folds = int(cv) if cv.isdecimal() else cv
            low, high = intervals(RIDGE, X[:n_rows], y[:n_rows], X[n_rows:], folds)
            covered.append(np.mean((low <= y[n_rows:]) & (y[n_rows:] <= high)))
        shares.append(f"{np.mean(covered):.1%}")
    record(f"`{cv}`", *shares, table="interval_coverage")
