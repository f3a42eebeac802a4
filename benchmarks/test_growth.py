"""How leave-one-out's time grows with the rows."""

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import fastcv
from benchmarks import datasets, peers


def with_gaps(n_rows):
    X, y = datasets.generated(n_rows, 8)
    X[:, ::2][np.random.default_rng(0).random((n_rows, 4)) < 0.1] = np.nan
    return X, y


CASES = {
    "`RidgeCV`": (RidgeCV(), lambda n_rows: datasets.regression(n_rows, 8), 3000),
    "Imputer + `GaussianNB`": (make_pipeline(SimpleImputer(), GaussianNB()), with_gaps, 50_000),
    "Imputer + kNN": (make_pipeline(SimpleImputer(), KNeighborsClassifier()), with_gaps, 20_000),
}


@pytest.mark.parametrize("name", CASES)
def test_ten_times_the_rows(race, name):
    model, make, n_rows = CASES[name]
    X, y = make(n_rows)
    tenth = make(n_rows // 10)

    def peer():
        seconds = peers.best_seconds(lambda: fastcv.evaluate(model, *tenth, cv="loo"), rounds=9)
        return peers.Peer("a tenth of the rows", seconds, unit="times")

    race(
        f"{name}, LOO, {n_rows:,} × 8",
        lambda: fastcv.evaluate(model, X, y, cv="loo"),
        peer,
        lambda _: peers.verified_gap(model, X, y, 6, cv="loo"),
    )
