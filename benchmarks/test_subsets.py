"""Column subsets, and the two selectors."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from joblib import Parallel, cpu_count, delayed
from sklearn import feature_selection
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, LinearSVC

import fastcv
from benchmarks import datasets, peers, report
from tests import naive

# Where scikit-learn's selector would run for hours, so many of each step's best are refitted.
RIVALS = 3
# Scores this close to one of those are refitted too, since colon has copies of columns.
TIE = 1e-9
CLASSIFIERS = {
    "logistic": LogisticRegression(),
    "LDA": LinearDiscriminantAnalysis(),
    "kNN": KNeighborsClassifier(),
    "`SVC`": SVC(),
    "`LinearSVC`": LinearSVC(),
    "`GaussianNB`": GaussianNB(),
}


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def refitted(model, X, y, subsets, **options):
    """The scores of converged refits, (subsets, folds)."""
    model = naive.converged(model)
    return np.array([ms.cross_val_score(model, X[:, list(s)], y, **options) for s in subsets])


def selector_peer(name, model, X, y, **options):
    def call(n_jobs):
        getattr(feature_selection, name)(model, n_jobs=n_jobs, **options).fit(X, y)

    return lambda: peers.Peer(f"`{name}`", peers.over_jobs(call))


def loop_peer(name, model, X, y, sample, n_subsets, **options):
    """A loop over a sample of subsets, with the folds or the subsets spread over the workers."""

    def score(columns, n_jobs=1):
        return ms.cross_val_score(model, X[:, list(columns)], y, n_jobs=n_jobs, **options)

    def peer():
        over_folds = peers.over_jobs(lambda n_jobs: [score(each, n_jobs) for each in sample], 1)
        over_subsets = peers.best_seconds(lambda: Parallel(-1)(map(delayed(score), sample)), 2)
        seconds = min(over_folds, over_subsets) * n_subsets / len(sample)
        return peers.Peer(name, seconds, estimated=True)

    return peer


def gap_of_history(selector, model, X, y, **options):
    theirs = refitted(model, X, y, selector.history_["subset"], **options).mean(axis=1)
    return np.abs(selector.history_["score"] - theirs).max()


def race_forward(race, work, model, X, y):
    """Ten steps, against the whole of scikit-learn's run, whose choice must be the same."""
    options = {"n_features_to_select": 10}

    def error(ours):
        theirs = feature_selection.SequentialFeatureSelector(naive.converged(model), **options)
        np.testing.assert_array_equal(ours.support_, theirs.fit(X, y).support_)
        return gap_of_history(ours, model, X, y)

    race(
        work,
        lambda: fastcv.SequentialFeatureSelector(model, **options).fit(X, y),
        selector_peer("SequentialFeatureSelector", model, X, y, **options),
        error,
    )


def race_long_selection(race, work, model, X, y, n_selected, direction, **options):
    """Against a sample of scikit-learn's run. Refits must confirm each step among its rivals."""
    selector = fastcv.SequentialFeatureSelector(
        model, n_features_to_select=n_selected, direction=direction, **options
    )
    path = selector.fit(X, y).history_["subset"].tolist()
    every_column = set(range(X.shape[1]))
    steps = []
    for before in [set() if direction == "forward" else every_column, *map(set, path[:-1])]:
        candidates = every_column - before if direction == "forward" else before
        steps.append([tuple(sorted(before ^ {column})) for column in sorted(candidates)])

    def error(ours):
        for candidates, chosen in zip(steps, path, strict=True):
            means = fastcv.score_subsets(model, X, y, candidates, **options).mean(axis=1)
            is_rival = means >= np.sort(means)[-RIVALS] - TIE
            rivals = [candidates[number] for number in np.flatnonzero(is_rival)]
            assert rivals[refitted(model, X, y, rivals, **options).mean(axis=1).argmax()] == chosen
        return gap_of_history(ours, model, X, y, **options)

    n_subsets = sum(map(len, steps))
    peer = loop_peer("`SequentialFeatureSelector`", model, X, y, path * 2, n_subsets, **options)
    race(work, lambda: selector.fit(X, y), peer, error)


@pytest.mark.parametrize("has_scaler", [False, True])
def test_forward_ridge(race, has_scaler):
    model = scaled(Ridge()) if has_scaler else Ridge()
    work = f"Forward, {'scaler + ' * has_scaler}ridge, 10 of 100 columns, 3,000 rows"
    race_forward(race, work, model, *datasets.regression(3000, 100))


def test_backward_least_squares(race):
    X, y = datasets.regression(5000, 300)
    work = "Backward, least squares, 300 columns to 280, 5,000 rows"
    race_long_selection(race, work, LinearRegression(), X, y, 280, "backward")


def test_forward_leave_one_out(race, load):
    work = "Forward, ridge, LOO, 10 of colon's 2,000 columns"
    options = {"cv": peers.LOO, "scoring": "neg_mean_squared_error"}
    race_long_selection(race, work, Ridge(), *load("colon"), 10, "forward", **options)


@pytest.mark.parametrize("name", ["logistic", "LDA", "kNN", "`SVC`", "`GaussianNB`"])
def test_forward_wdbc(race, load, name):
    work = f"Forward, scaler + {name}, 10 of wdbc's 30"
    race_forward(race, work, scaled(CLASSIFIERS[name]), *load("wdbc"))


def test_forward_many_classes(race, load):
    work = "Forward, scaler + logistic, 10 classes, 10 of digits' 64"
    race_forward(race, work, scaled(LogisticRegression()), *load("digits"))


def race_elimination(race, work, model, X, y, **options):
    def error(ours):
        theirs = feature_selection.RFECV(naive.converged(model), **options).fit(X, y)
        np.testing.assert_array_equal(ours.ranking_, theirs.ranking_)
        key = "mean_test_score"
        return np.abs(ours.cv_results_[key] - theirs.cv_results_[key]).max()

    race(
        work,
        lambda: fastcv.RFECV(model, **options).fit(X, y),
        selector_peer("RFECV", model, X, y, **options),
        error,
    )


def test_elimination_spambase(race, load):
    X, y = load("spambase")
    race_elimination(race, "`RFECV`, logistic, spambase scaled", LogisticRegression(), scale(X), y)


def test_elimination_colon(race, load):
    X, y = load("colon")
    work = "`RFECV`, linear `SVC`, colon scaled, 10 columns a step"
    race_elimination(race, work, SVC(kernel="linear"), scale(X), y, step=10)


def random_subsets(n_subsets, n_columns, size):
    rng = np.random.default_rng(0)
    return [rng.choice(n_columns, size, replace=False) for _ in range(n_subsets)]


def race_subsets(race, work, model, X, y, subsets):
    sample = subsets[:: len(subsets) // (100 * cpu_count())]
    race(
        work,
        lambda: fastcv.score_subsets(model, X, y, subsets),
        loop_peer("A loop of `cross_val_score`", model, X, y, sample, len(subsets)),
        lambda ours: np.abs(ours[:100] - refitted(model, X, y, subsets[:100])).max(),
    )


@pytest.mark.parametrize("name", ["logistic", "`LinearSVC`", "LDA", "`SVC`"])
def test_many_subsets(race, load, name):
    X, y = load("100 × 2,000")
    work = f"10,000 subsets of 30 columns, 100 rows, scaler + {name}"
    race_subsets(race, work, scaled(CLASSIFIERS[name]), X, y, random_subsets(10_000, 2000, 30))


def test_spectral_intervals(race):
    X, y = datasets.spectra(200, 700)
    windows = [range(first, first + 40) for first in range(661)]
    race_subsets(
        race, "661 windows of 40 wavelengths, 200 rows, PLS", PLSRegression(3), X, y, windows
    )


@pytest.mark.parametrize("name", ["SequentialFeatureSelector", "RFECV"])
@pytest.mark.parametrize("n_jobs", [1, -1])
def test_forest(record, load, name, n_jobs):
    """The two calls take turns, because the machine drifts by more than they differ."""
    X, y = load("wine")
    forest = RandomForestClassifier(30, random_state=0)
    options = {"n_jobs": n_jobs} | ({} if name == "RFECV" else {"n_features_to_select": 2})
    ours = getattr(fastcv, name)(forest, **options)
    theirs = getattr(feature_selection, name)(forest, **options)
    seconds = [
        [peers.best_seconds(partial(selector.fit, X, y), 1) for selector in (ours, theirs)]
        for _ in range(4)
    ]
    np.testing.assert_array_equal(ours.support_, theirs.support_)
    our_seconds, their_seconds = np.min(seconds, axis=0)
    peer = peers.Peer("the same call", their_seconds)
    *times, _error, _memory = report.race_cells(our_seconds, peer, 0, 0)
    record(f"`{name}`, a forest, wine, `n_jobs={n_jobs}`", *times, "same choice", "")


@pytest.mark.parametrize("n_subsets", [10_000, 100_000, 1_000_000])
def test_memory_does_not_grow_with_the_subsets(record, load, n_subsets):
    X, y = load("100 × 2,000")
    subsets = np.random.default_rng(0).integers(200, size=(n_subsets, 10)) + 200 * np.arange(10)
    model = scaled(LinearDiscriminantAnalysis())
    fastcv.score_subsets(model, X, y, subsets[:1000], engine="fast")
    tracemalloc.start()
    scores = fastcv.score_subsets(model, X, y, subsets)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    cells = [f"{scores.nbytes / 1e6:.1f} MB", f"{(peak - scores.nbytes) / 1e6:.0f} MB"]
    record(f"{n_subsets:,}", *cells, table="subset_memory")
