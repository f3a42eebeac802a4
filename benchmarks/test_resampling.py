"""Permutation tests and nested cross-validation."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.linear_model import RidgeClassifier

import fastcv
from benchmarks import peers
from benchmarks.test_logistic import SCALED
from tests.cases import strengths
from tests.naive import converged

# Permutations that the peer runs. Its time for all of them is in proportion.
SAMPLED = 100


@pytest.mark.parametrize(
    ("name", "model", "cv", "count"),
    [
        ("`RidgeClassifier`", RidgeClassifier(), ms.KFold(10), 1000),
        ("scaler + logistic", SCALED, ms.StratifiedKFold(10), 200),
    ],
)
def test_permutations(race, load, name, model, cv, count):
    X, y = load("wdbc")

    def theirs(n_jobs, model=model, count=SAMPLED):
        return ms.permutation_test_score(model, X, y, cv=cv, n_permutations=count, n_jobs=n_jobs)

    race(
        f"{count:,} permutations × 10-fold, {name}, wdbc",
        lambda: fastcv.permutation_test_score(model, X, y, cv=cv, n_permutations=count),
        lambda: peers.Peer("scikit-learn", peers.over_jobs(theirs, 1) * count / SAMPLED, True),
        lambda ours: np.abs(ours[1][:20] - theirs(-1, converged(model), 20)[1]).max(),
    )


def test_nested(race, load):
    (X, y), outer = load("wdbc"), ms.StratifiedKFold(10)
    grid = strengths(np.logspace(-4, 4, 20), "logisticregression__")

    def theirs(n_jobs, model=SCALED):
        return ms.cross_val_score(
            ms.GridSearchCV(model, grid, cv=10), X, y, cv=outer, n_jobs=n_jobs
        )

    race(
        "Nested 10 × 10 folds × 20 values of C, scaler + logistic, wdbc",
        lambda: fastcv.evaluate(ms.GridSearchCV(SCALED, grid, cv=10), X, y, cv=outer),
        lambda: peers.Peer("scikit-learn", peers.over_jobs(theirs, 1)),
        lambda ours: np.abs(ours.fold_scores["accuracy"] - theirs(-1, converged(SCALED))).max(),
    )


def test_pure_noise_is_found_to_be_noise(record):
    accuracies, p_values = [], []
    search = fastcv.GridSearchCV(RidgeClassifier(), {"alpha": np.logspace(0, 5, 6)}, cv="loo")
    for seed in range(200):
        # In a fixed order, the labels would balance the folds better than a permutation does.
        rng = np.random.default_rng(seed)
        X, y = rng.standard_normal((60, 2000)), rng.permutation(60) % 2
        accuracies.append(fastcv.evaluate(search, X, y, cv=5).pooled_scores["accuracy"][0])
        options = {"cv": ms.KFold(5), "n_permutations": 499, "random_state": seed}
        p_values.append(fastcv.permutation_test_score(RidgeClassifier(), X, y, **options)[2])
    accuracy, share = np.mean(accuracies), np.mean(np.array(p_values) < 0.05)
    record("Mean nested accuracy", f"{accuracy:.3f}", table="noise")
    record("Permutation p-values under 0.05", f"{share:.1%}", table="noise")
    assert 0.45 <= accuracy <= 0.55
    assert 0.02 <= share <= 0.09
