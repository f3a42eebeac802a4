"""Models that are refitted. fastcv should add next to nothing, and use the cores unasked."""

import numpy as np
import pytest
from joblib import cpu_count
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_score
from sklearn.svm import NuSVC
from sklearn.tree import DecisionTreeClassifier

import fastcv
from benchmarks import peers
from fastcv.blocks.processes import worker_processes

CASES = {
    "`NuSVC`, LOO, iris": (NuSVC(), "iris", LeaveOneOut()),
    "`NuSVC`, 10-fold, wdbc": (NuSVC(), "wdbc", StratifiedKFold(10)),
    "Random forest of 30, 10-fold, wdbc": (
        RandomForestClassifier(30, random_state=0),
        "wdbc",
        StratifiedKFold(10),
    ),
}


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_refits(race, load, case, n_jobs):
    model, name, cv = CASES[case]
    X, y = load(name)

    def theirs():
        return cross_val_score(model, X, y, cv=cv, n_jobs=n_jobs)

    # Near-equal times are taken in turns, so that a change in the machine's load hits both.
    expected, their_times = theirs(), []

    def ours():
        return fastcv.cross_val_score(model, X, y, cv=cv, n_jobs=n_jobs)

    race(
        f"{case}, `n_jobs={n_jobs}`",
        ours,
        lambda: peers.Peer("`cross_val_score`", min(their_times)),
        lambda scores: np.abs(scores - expected).max(),
        between=lambda: their_times.append(peers.best_seconds(theirs, 1)),
    )


@pytest.mark.parametrize(("seed", "their_n_jobs"), [(0, None), (0, 2), (None, 2)])
def test_a_forest_without_n_jobs(race, load, seed, their_n_jobs):
    """Both sides' workers are warm."""
    X, y = load("spambase")
    forest = RandomForestClassifier(random_state=seed)

    def scores_of(function, **options):
        np.random.seed(0)
        return function(forest, X, y, cv=10, **options)

    def theirs():
        return scores_of(cross_val_score, n_jobs=their_n_jobs)

    expected, their_times = scores_of(cross_val_score), []
    race(
        f"Random forest, `random_state={seed}`, 10-fold, spambase, no `n_jobs`, "
        f"beside `n_jobs={their_n_jobs}`",
        lambda: scores_of(fastcv.cross_val_score),
        lambda: peers.Peer(f"`cross_val_score(n_jobs={their_n_jobs})`", min(their_times)),
        lambda scores: np.abs(scores - expected).max(),
        between=lambda: their_times.append(peers.best_seconds(theirs, 1)),
    )


def test_a_forest_that_starts_its_workers(race, load):
    X, y = load("spambase")
    forest = RandomForestClassifier(random_state=0)

    def theirs():
        return cross_val_score(forest, X, y, cv=10)

    def end_workers_and_time_theirs():
        for worker in worker_processes.get(cpu_count() - 1, "fastcv"):
            worker.kill()
        their_times.append(peers.best_seconds(theirs, 1))

    expected, their_times = theirs(), []
    race(
        "Random forest, 10-fold, spambase, no `n_jobs`, with the start of workers",
        lambda: fastcv.cross_val_score(forest, X, y, cv=10),
        lambda: peers.Peer("`cross_val_score`", min(their_times)),
        lambda scores: np.abs(scores - expected).max(),
        between=end_workers_and_time_theirs,
    )


def test_a_tiny_job_without_n_jobs(race, load):
    X, y = load("iris")
    X, y = X[:144:4], y[:144:4]
    tree = DecisionTreeClassifier(random_state=0)

    def theirs():
        return cross_val_score(tree, X, y)

    expected, their_times = theirs(), []
    race(
        "A tree, 5-fold, 36 rows of iris, no `n_jobs`",
        lambda: fastcv.cross_val_score(tree, X, y),
        lambda: peers.Peer("`cross_val_score`", min(their_times)),
        lambda scores: np.abs(scores - expected).max(),
        between=lambda: their_times.append(peers.best_seconds(theirs, 1)),
    )
