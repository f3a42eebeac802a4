"""Shapes on which sharing work can lose, against scikit-learn's default call."""

import warnings

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastcv
from benchmarks import datasets, peers
from benchmarks.test_logistic import SCALED
from fastcv.results.table import duration
from tests.naive import converged


def codes():
    stream = np.random.default_rng(0)
    X = stream.integers(700, size=(10_000, 2))
    return X, stream.normal(size=700)[X].sum(axis=1) + stream.normal(size=len(X))


def nine_points():
    stream = np.random.default_rng(0)
    return 1.0 * stream.integers(3, size=(8000, 2)), stream.integers(2, size=8000)


def raw_amounts():
    X, y = codes()
    return np.c_[X[:, 0], np.exp(11 + y / 2)], y + np.random.default_rng(1).normal(size=len(y))


def separable(n_rows, decades=0):
    X, y = make_classification(n_rows, 1000, n_informative=50, random_state=0)
    return X * 10 ** (decades * np.random.default_rng(1).uniform(-0.25, 0.75, 1000)), y


LOGISTIC, HOLDOUT = LogisticRegression(), ms.ShuffleSplit(1, test_size=0.2, random_state=0)
ONE_HOT = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())
MIXED = make_column_transformer((clone(ONE_HOT[0]), [0]), remainder="passthrough")
CASES = {
    "Logistic, dense 3,000 × 1,000": (LOGISTIC, lambda: datasets.generated(3000, 1000), 5),
    "Logistic, 20 classes, 3,000 × 50": (LOGISTIC, lambda: datasets.classes(3000, 50, 20), 5),
    "Logistic, tf-idf 5,000 × 1,000": (LOGISTIC, lambda: datasets.tf_idf(5000, 1000), 5),
    "Logistic, tf-idf 1,000 × 30,000": (LOGISTIC, lambda: datasets.tf_idf(1000, 30_000), 5),
    "One-hot + ridge, 10,000 rows, two columns of 700 values": (ONE_HOT, codes, 5),
    "Ridge, holdout, 3,000 × 1,000": (Ridge(), lambda: datasets.regression(3000, 1000), HOLDOUT),
    "PLS(2), 2,000 × 3,800": (PLSRegression(2), lambda: datasets.regression(2000, 3800), 5),
    "kNN, 8,000 rows with nine distinct points": (KNeighborsClassifier(), nine_points, 5),
    "Scaler + logistic, digits": (SCALED, lambda: datasets.built_in("digits"), 5),
    "One-hot of 700 values and a raw amount + ridge": (
        make_pipeline(MIXED, Ridge()),
        raw_amounts,
        5,
    ),
    "`PCA(10)` + logistic, 2,000 × 1,000": (
        make_pipeline(PCA(10), LOGISTIC),
        lambda: separable(2000),
        5,
    ),
    "Logistic, holdout, nearly separable 2,000 × 1,000": (
        LOGISTIC,
        lambda: separable(2000),
        HOLDOUT,
    ),
    "Logistic, holdout, 1,500 × 1,000 with scales from 0.1 to 1,000": (
        LOGISTIC,
        lambda: separable(1500, 4),
        HOLDOUT,
    ),
}


@pytest.mark.parametrize("work", CASES)
def test_against_the_default(race, work):
    model, make, cv = CASES[work]
    X, y = make()

    def peer():
        name = "`cross_val_score`"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            seconds = peers.at_best(lambda: ms.cross_val_score(model, X, y, cv=cv))
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            name += f", converged (the default warns, and takes {duration(seconds)})"
            seconds = peers.at_best(lambda: ms.cross_val_score(converged(model), X, y, cv=cv))
        return peers.Peer(name, seconds, unit="times")

    def error(scores):
        if isinstance(model, KNeighborsClassifier):  # every fold has ties, and is refitted
            return np.abs(scores - ms.cross_val_score(model, X, y, cv=cv)).max()
        return peers.verified_gap(model, X, y, 1, cv=cv)

    race(work, lambda: fastcv.cross_val_score(model, X, y, cv=cv), peer, error)
