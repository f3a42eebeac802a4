"""Bootstrap validation, against the loop that one writes with scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import fastcv
from benchmarks import peers
from benchmarks.test_logistic import SCALED
from tests.naive import converged
from tests.naive_bootstrap import resamples

N_RESAMPLES = 200


def optimism_of_resample(model, X, y, train):
    scores = clone(model).fit(X[train], y[train]).predict_proba(X)[:, 1]
    return roc_auc_score(y[train], scores[train]) - roc_auc_score(y, scores)


def loop(model, X, y, splits, n_jobs):
    """The apparent AUC and its optimism."""
    apparent = roc_auc_score(y, clone(model).fit(X, y).predict_proba(X)[:, 1])
    gaps = Parallel(n_jobs)(delayed(optimism_of_resample)(model, X, y, rows) for rows, _ in splits)
    return np.array([apparent, np.mean(gaps)])


@pytest.mark.parametrize(
    ("name", "cores"), [("wdbc", "one core"), ("wdbc", "all cores"), ("spambase", "all cores")]
)
def test_optimism(race, load, name, cores):
    X, y = load(name)
    X = np.asarray(X)
    splits = resamples(len(y), N_RESAMPLES)

    def peer():
        if cores == "one core":
            return peers.Peer("a plain loop", peers.at_best(lambda: loop(SCALED, X, y, splits, 1)))
        seconds = peers.over_jobs(lambda n_jobs: loop(SCALED, X, y, splits, n_jobs))
        return peers.Peer("a loop on all cores", seconds)

    def error(result):
        assert (result.engine, result.n_rescued) == ("logistic", 0)
        ours = result.optimism.loc["roc_auc", ["apparent", "optimism"]].to_numpy()
        return np.abs(ours - loop(converged(SCALED), X, y, splits, -1)).max()

    n_jobs = 1 if cores == "one core" else None
    race(
        f"{N_RESAMPLES} resamples, scaler + logistic, AUC, {name}, {cores}",
        lambda: fastcv.evaluate(
            SCALED, X, y, cv=f"bootstrap:{N_RESAMPLES}", scoring="roc_auc", n_jobs=n_jobs
        ),
        peer,
        error,
    )


@pytest.mark.parametrize(
    ("name", "model", "n_rows", "n_columns", "n_runs", "n_resamples"),
    [
        ("Scaler + logistic", SCALED, 569, 30, 40, 200),
        ("Scaler + logistic", SCALED, 200, 5, 100, 200),
        ("Scaler + logistic", SCALED, 200, 10, 100, 200),
        ("Scaler + logistic", SCALED, 100, 30, 100, 200),
        ("A forest of 20 trees", RandomForestClassifier(20, random_state=0), 200, 10, 20, 20),
    ],
)
def test_auc_on_noise(record, name, model, n_rows, n_columns, n_runs, n_resamples):
    tables = []
    for seed in range(n_runs):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n_rows, n_columns))
        y = rng.integers(2, size=n_rows)
        result = fastcv.evaluate(model, X, y, cv=f"bootstrap:{n_resamples}", scoring="roc_auc")
        out_of_bag = result.pooled_scores["roc_auc"][0]
        tables.append(result.optimism.assign(oob=out_of_bag, warned="overfits" in str(result)))
    mean = pd.concat(tables).mean()
    record(
        f"{name}, {n_rows} × {n_columns}",
        f"{n_runs} × {n_resamples}",
        *(f"{mean[column]:.3f}" for column in ("apparent", "corrected", ".632+", "oob")),
        f"{mean['warned']:.0%}",
        table="bootstrap_noise",
    )
