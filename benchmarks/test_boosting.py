"""Searches over the number of boosting rounds, against scikit-learn's same search."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier

import fastcv
from benchmarks import peers
from tests.boosters import load_library

ROUNDS = [100, 200, 300, 400]
# Each search has a worker for each core, so each fit keeps to one thread.
BOOSTERS = {
    "AdaBoost": lambda: AdaBoostClassifier(random_state=0),
    "HistGradientBoosting": lambda: HistGradientBoostingClassifier(random_state=0),
    "XGBoost": lambda: load_library("xgboost").XGBClassifier(n_jobs=1),
    # Left to itself, LightGBM times two ways of summing and takes the quicker.
    "LightGBM": lambda: load_library("lightgbm").LGBMClassifier(
        n_jobs=1, verbose=-1, force_col_wise=True
    ),
}


@pytest.mark.parametrize("name", BOOSTERS)
def test_a_grid_of_rounds(race, load, name):
    model = BOOSTERS[name]()
    count_name = "max_iter" if name == "HistGradientBoosting" else "n_estimators"
    X, y = load("spambase")
    scikit_learns_scores = []

    def run(package, n_jobs=-1):
        search = package.GridSearchCV(
            model, {count_name: ROUNDS}, scoring="neg_log_loss", n_jobs=n_jobs, refit=False
        )
        return search.fit(X, y).cv_results_["mean_test_score"]

    def run_peer(n_jobs):
        scikit_learns_scores.append(run(ms, n_jobs))

    race(
        f"{name}, 100, 200, 300 and 400 rounds, 5-fold, spambase",
        lambda: run(fastcv),
        lambda: peers.Peer("`GridSearchCV`", peers.over_jobs(run_peer)),
        lambda ours: np.abs(ours - scikit_learns_scores).max(),
        table="pipelines",
    )
