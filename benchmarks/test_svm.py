"""Support-vector machines."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale
from sklearn.svm import SVC, SVR, LinearSVC

import fastcv
from benchmarks import datasets, peers
from benchmarks.peers import LOO, REPEATED, against


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_fixed_kernel(race, load, kernel):
    X, y = load("wdbc")
    work = f"`SVC`, {kernel}, fixed gamma, LOO, wdbc scaled once"
    against(race, work, SVC(kernel=kernel, gamma=1 / 30), scale(X), y, tolerance=1e-4)


@pytest.mark.parametrize(
    ("kernel", "data", "folds"),
    [
        ("rbf", "wdbc", "LOO"),
        ("linear", "wdbc", "LOO"),
        ("rbf", "wdbc", "10×10-fold"),
        ("rbf", "spambase", "10×10-fold"),
        ("rbf", "spambase", "5-fold"),
        ("rbf", "digits", "5-fold"),
    ],
)
def test_a_kernel_for_each_fold(race, load, kernel, data, folds):
    cv = {"LOO": LOO, "10×10-fold": REPEATED, "5-fold": ms.StratifiedKFold(5)}[folds]
    model, work = make_pipeline(StandardScaler(), SVC(kernel=kernel)), f"{kernel}, {folds}, {data}"
    against(race, f"Scaler + `SVC`, {work}", model, *load(data), cv, tolerance=1e-4)


def test_regression(race):
    model, data = make_pipeline(StandardScaler(), SVR()), datasets.regression(1000, 10)
    work = "Scaler + `SVR`, LOO, 1,000 × 10"
    against(race, work, model, *data, scoring="neg_mean_squared_error", tolerance=1e-4)


def test_the_squared_hinge(race, load):
    model = make_pipeline(StandardScaler(), LinearSVC())
    against(race, "Scaler + `LinearSVC`, LOO, wdbc", model, *load("wdbc"), tolerance=1e-5)


def test_many_classes(race):
    model = make_pipeline(StandardScaler(), SVC())
    X, y = datasets.embeddings(1000, 384, 50)
    work = "Scaler + `SVC`, 5-fold, embeddings of 1,000 × 384, 50 classes"
    against(race, work, model, X, y, ms.StratifiedKFold(5), tolerance=1e-4)


@pytest.mark.parametrize(("model", "tolerance"), [(SVC(), 1e-4), (LinearSVC(), 1e-6)], ids=str)
def test_sparse_text(race, model, tolerance):
    X, y = datasets.tf_idf(800, 5000)
    work = f"`{type(model).__name__}`, 5-fold, tf-idf of 800 × 5,000"
    against(race, work, model, X, y, ms.StratifiedKFold(5), tolerance=tolerance)


def test_the_squared_hinge_on_many_levels(race):
    codes, target = datasets.zipf_codes(10_000, 1000)
    y = target > 0
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearSVC())
    cv = ms.StratifiedKFold(5)
    race(
        "One-hot of 1,000 levels + `LinearSVC`, 5-fold by `evaluate`, 10,000 rows",
        lambda: fastcv.evaluate(model, codes, y, cv=cv),
        lambda: peers.loop(model, codes, y, cv),
        lambda _: peers.verified_gap(model, codes, y, 5, cv=cv),
    )


def test_the_growth_of_the_squared_hinge(race):
    model = make_pipeline(StandardScaler(), LinearSVC())
    X, y = datasets.classes(50_000, 20, 2)

    def loo(n_rows):
        return fastcv.cross_val_score(model, X[:n_rows], y[:n_rows], cv=LOO)

    race(
        "Scaler + `LinearSVC`, LOO, 50,000 × 20",
        lambda: loo(50_000),
        lambda: peers.Peer(
            "a tenth of the rows", peers.best_seconds(lambda: loo(5000)), unit="times"
        ),
        lambda _: peers.verified_gap(model, X, y, 3, cv=LOO),
        table="growth",
    )


def test_a_search(race, load):
    X, y = load("wdbc")
    X, grid = scale(X), {"C": np.logspace(-2, 3, 6), "gamma": np.logspace(-4, 0, 5)}

    def run(package, model, **options):
        search = package.GridSearchCV(model, grid, cv=10, refit=False, **options)
        return search.fit(X, y).cv_results_["mean_test_score"]

    race(
        "6 `C` × 5 `gamma`, 10-fold, wdbc scaled once",
        lambda: run(fastcv, SVC()),
        lambda: peers.Peer("`GridSearchCV`", peers.over_jobs(lambda n: run(ms, SVC(), n_jobs=n))),
        lambda ours: np.abs(ours - run(ms, SVC(tol=1e-10), n_jobs=-1)).max(),
    )


def test_permutations(race, load):
    X, y = load("colon")
    work = "1,000 permutations of linear `SVC`, LOO, colon scaled once"
    peers.against_permutations(race, work, SVC(kernel="linear"), scale(X), y, 1000)
