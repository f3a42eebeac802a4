"""Naive Bayes."""

import numpy as np
from scipy import sparse
from sklearn.naive_bayes import GaussianNB, MultinomialNB

import fastcv
from benchmarks import peers


def test_loo_against_one_run(race, load):
    X, y = load("magic")

    def run():
        GaussianNB().fit(X, y).predict(X)

    race(
        "LOO of `GaussianNB`, magic",
        lambda: fastcv.cross_val_score(GaussianNB(), X, y, cv="loo"),
        lambda: peers.Peer("one fit and predict", peers.at_best(run, 15), unit="runs"),
        lambda _: peers.verified_gap(GaussianNB(), X, y, 20, cv="loo"),
    )


def test_a_path_on_counts(race):
    """Each of the documents has 150 words from a Zipf law, and there are four classes."""
    stream, y = np.random.default_rng(0), np.arange(20_000) % 4
    words = (stream.zipf(1.1, (len(y), 150)) + y[:, None]) % 30_000
    X = sparse.csr_array((np.ones(words.size), (np.arange(len(y)).repeat(150), words.ravel())))
    search = fastcv.GridSearchCV(MultinomialNB(), {"alpha": np.logspace(-2, 1, 20)}, cv="loo")

    def run():
        MultinomialNB().fit(X, y).predict(X)

    race(
        "`MultinomialNB`, LOO × 20 alphas, 20,000 × 30,000 sparse",
        lambda: search.fit(X, y),
        lambda: peers.Peer("one fit and predict", peers.at_best(run, 15), unit="runs"),
        lambda _: peers.verified_gap(MultinomialNB(alpha=0.01), X, y, 20, cv="loo"),
    )
