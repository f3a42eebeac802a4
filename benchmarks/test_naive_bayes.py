"""Gaussian naive Bayes."""

from sklearn.naive_bayes import GaussianNB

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
