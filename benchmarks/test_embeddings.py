"""Logistic regression with many classes or many columns, against scikit-learn.

The peer is its default call, or its converged fit where the default warns that it has not
converged. A slow peer is timed on one fold, as all folds take about as long.
"""

import warnings
from functools import partial

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import fastcv
from benchmarks import datasets, peers
from tests.cases import strengths

FOLDS = ms.StratifiedKFold(5)
PLAIN = make_pipeline(LogisticRegression())
SCALED = make_pipeline(StandardScaler(), LogisticRegression())
# A peer whose first fold takes longer than this is not run on the others.
LONG_SECONDS = 1.5
TRIAL_ITERATIONS = 5


def embeddings(*shape):
    return lambda: datasets.embeddings(*shape)


def powers_of_ten(*span):
    return strengths(np.logspace(*span), prefix="logisticregression__")


CASES = {
    "Scaler + logistic, 20,000 × 384, 10 classes, accuracy": (
        SCALED,
        embeddings(20_000, 384, 10),
        "accuracy",
        {},
    ),
    "The same, log loss": (SCALED, embeddings(20_000, 384, 10), "neg_log_loss", {}),
    "Logistic, 20,000 × 768, 100 classes": (PLAIN, embeddings(20_000, 768, 100), "accuracy", {}),
    "Logistic, 20,000 × 768, 10 classes, ten values of C": (
        PLAIN,
        embeddings(20_000, 768, 10),
        "accuracy",
        powers_of_ten(-3, 1, 10),
    ),
    "Logistic, 3,000 × 768, 100 classes": (PLAIN, embeddings(3000, 768, 100), "accuracy", {}),
    "Logistic, tf-idf 8,500 × 2,400, five values of C": (
        PLAIN,
        lambda: datasets.tf_idf(8500, 2400),
        "accuracy",
        powers_of_ten(-2, 2, 5),
    ),
    "Scaler + logistic, 150 × 306": (SCALED, lambda: datasets.generated(150, 306), "accuracy", {}),
}


def scores(package, model, X, y, cv, scoring, grid):
    """Return (candidates, folds) from fastcv or `sklearn.model_selection`."""
    options = {"cv": cv, "scoring": scoring, "error_score": "raise"}
    if not grid:
        return package.cross_val_score(model, X, y, **options)[None]
    search = package.GridSearchCV(model, grid, refit=False, **options).fit(X, y)
    return np.transpose([search.cv_results_[f"split{k}_test_score"] for k in range(len(cv))])


def first_fold_seconds(model, X, y, folds, scoring, grid):
    """Time scikit-learn on one fold, with or without BLAS's threads, as a short trial favours."""

    def seconds(model, grid, n_threads):
        with threadpool_limits(n_threads):
            return peers.best_seconds(lambda: scores(ms, model, X, y, folds[:1], scoring, grid), 1)

    trial = clone(model).set_params(logisticregression__max_iter=TRIAL_ITERATIONS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        n_threads = min((1, None), key=partial(seconds, trial, {}))
    return seconds(model, grid, n_threads)


def converged(model, tol):
    return clone(model).set_params(
        logisticregression__solver="newton-cg",
        logisticregression__tol=tol,
        logisticregression__max_iter=1000,
    )


@pytest.mark.parametrize("work", CASES)
def test_against_scikit_learn(race, work):
    """The error is the gap in the first fold's score, at the middle C, to a converged refit."""
    model, make, scoring, grid = CASES[work]
    X, y = make()
    folds = list(FOLDS.split(X, y))
    middle = {name: values[len(values) // 2 :][:1] for name, values in grid.items()}
    exact_X = X.astype(np.float64)

    def error(ours):
        right = scores(ms, converged(model, 1e-10), exact_X, y, folds[:1], scoring, middle)
        gap = abs(ours[len(ours) // 2, 0] - right[0, 0])
        assert gap < 1e-6
        return gap

    def peer():
        name = "`GridSearchCV`" if grid else "`cross_val_score`"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            seconds = first_fold_seconds(model, X, y, folds, scoring, grid)
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            name += f", converged (the default warns, and takes about {len(folds) * seconds:.0f} s)"
            exact = converged(model, 1e-8)
            seconds = first_fold_seconds(exact, exact_X, y, folds, scoring, grid)
        elif seconds < LONG_SECONDS:
            seconds = peers.at_best(lambda: scores(ms, model, X, y, folds, scoring, grid))
            return peers.Peer(name, seconds)
        return peers.Peer(name, len(folds) * seconds, estimated=True)

    scores(fastcv, model, X[:600], y[:600] % 3, 3, scoring, {})  # compiles or loads the kernels
    ours = partial(scores, fastcv, model, X, y, folds, scoring, grid)
    race(work, ours, peer, error, warm_up=False)
