"""Shapes on which sharing work can lose, against scikit-learn's default call."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastcv
from benchmarks import datasets, peers


def codes():
    stream = np.random.default_rng(0)
    X = stream.integers(700, size=(10_000, 2))
    return X, stream.normal(size=700)[X].sum(axis=1) + stream.normal(size=len(X))


def nine_points():
    stream = np.random.default_rng(0)
    return 1.0 * stream.integers(3, size=(8000, 2)), stream.integers(2, size=8000)


LOGISTIC, HOLDOUT = LogisticRegression(), ms.ShuffleSplit(1, test_size=0.2, random_state=0)
ONE_HOT = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())
CASES = {
    "Logistic, dense 3,000 × 1,000": (LOGISTIC, lambda: datasets.generated(3000, 1000), 5),
    "Logistic, 20 classes, 3,000 × 50": (LOGISTIC, lambda: datasets.classes(3000, 50, 20), 5),
    "Logistic, tf-idf 5,000 × 1,000": (LOGISTIC, lambda: datasets.tf_idf(5000, 1000), 5),
    "Logistic, tf-idf 1,000 × 30,000": (LOGISTIC, lambda: datasets.tf_idf(1000, 30_000), 5),
    "One-hot + ridge, 10,000 rows, two columns of 700 values": (ONE_HOT, codes, 5),
    "Ridge, holdout, 3,000 × 1,000": (Ridge(), lambda: datasets.regression(3000, 1000), HOLDOUT),
    "PLS(2), 2,000 × 3,800": (PLSRegression(2), lambda: datasets.regression(2000, 3800), 5),
    "kNN, 8,000 rows with nine distinct points": (KNeighborsClassifier(), nine_points, 5),
}


@pytest.mark.parametrize("work", CASES)
def test_against_the_default(race, work):
    model, make, cv = CASES[work]
    X, y = make()

    def peer():
        seconds = peers.at_best(lambda: ms.cross_val_score(model, X, y, cv=cv))
        return peers.Peer("`cross_val_score`", seconds, unit="times")

    def error(scores):
        if isinstance(model, KNeighborsClassifier):  # every fold has ties, and is refitted
            return np.abs(scores - ms.cross_val_score(model, X, y, cv=cv)).max()
        return peers.verified_gap(model, X, y, 1, cv=cv)

    race(work, lambda: fastcv.cross_val_score(model, X, y, cv=cv), peer, error)
