"""Backtests of ridge regression, by running sums."""

import numpy as np
import pytest
from joblib import cpu_count
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import fastcv
from benchmarks import datasets, peers

MSE = "neg_mean_squared_error"
MODEL = make_pipeline(StandardScaler(), Ridge())
EXPANDING = ms.TimeSeriesSplit(2000)
ROLLING = ms.TimeSeriesSplit(2000, max_train_size=1000)
OFFSET = 1e9
# The peer runs this many of the folds. They are evenly spaced, as later windows are longer.
SAMPLED_FOLDS = 400
CHECKED_FOLDS = 20


def loop(X, y, cv):
    """scikit-learn's `cross_val_score`, on a sample of the folds if there are many."""
    splits = list(cv.split(X))
    sample = splits[:: max(1, len(splits) // SAMPLED_FOLDS)]

    def call(n_jobs):
        ms.cross_val_score(MODEL, X, y, cv=sample, scoring=MSE, n_jobs=n_jobs)

    seconds = peers.over_jobs(call)
    if len(sample) == len(splits):
        return peers.Peer("`cross_val_score`", seconds)
    # A sample overstates the cost of starting jobs, so credit the peer with perfect scaling.
    with threadpool_limits(1):
        seconds = min(seconds, peers.best_seconds(lambda: call(1), rounds=1) / cpu_count())
    return peers.Peer("`cross_val_score`", seconds * len(splits) / len(sample), estimated=True)


def gap(X, y, cv, x_offset=0.0):
    """The largest gap to a refit's prediction, over std(y), on evenly spaced folds.

    scikit-learn loses digits on an offset in X, so it is given X without it.
    """
    result = fastcv.evaluate(MODEL, X, y, cv=cv, engine="fast")
    assert result.n_rescued == 0
    splits = list(cv.split(X))
    predictions = result._details.held.responses["predict"].reshape(len(splits), -1)
    X = X - x_offset
    gaps = []
    for fold in range(0, len(splits), max(1, len(splits) // CHECKED_FOLDS)):
        train, test = splits[fold]
        refitted = clone(MODEL).fit(X[train], y[train]).predict(X[test])
        gaps.append(np.abs(predictions[fold] - refitted).max() / y.std())
    assert max(gaps) <= 1e-9
    return max(gaps)


def race_scores(race, work, X, y, cv, x_offset=0.0):
    race(
        work,
        lambda: fastcv.cross_val_score(MODEL, X, y, cv=cv, scoring=MSE),
        lambda: loop(X, y, cv),
        lambda _: gap(X, y, cv, x_offset),
    )


@pytest.mark.parametrize(
    ("work", "cv"),
    [
        ("Scaler and ridge, 2,000 expanding windows, 10,000 × 30", EXPANDING),
        ("The same, 2,000 rolling windows of 1,000 rows", ROLLING),
        ("The same, only 5 expanding windows", ms.TimeSeriesSplit(5)),
    ],
    ids=["expanding", "rolling", "few"],
)
def test_scores(race, work, cv):
    race_scores(race, work, *datasets.regression(10_000, 30), cv)


def test_evaluate(race):
    X, y = datasets.regression(10_000, 30)
    race(
        "`evaluate`, 2,000 expanding windows",
        lambda: fastcv.evaluate(MODEL, X, y, cv=EXPANDING),
        lambda: loop(X, y, EXPANDING),
        lambda _: gap(X, y, EXPANDING),
    )


def test_a_trend_on_an_offset(race):
    X, y = datasets.regression(10_000, 30)
    time = np.linspace(0, 100, len(X))
    drifts = np.random.default_rng(2).standard_normal(X.shape[1])
    X = X + np.outer(time, drifts) + OFFSET
    work = "2,000 expanding windows, with trends and an offset of 1e9 in X"
    race_scores(race, work, X, y + time, EXPANDING, x_offset=OFFSET)
