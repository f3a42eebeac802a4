"""Models that are refitted. fastcv should add next to nothing to scikit-learn's time."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_score
from sklearn.svm import NuSVC

import fastcv
from benchmarks import peers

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
