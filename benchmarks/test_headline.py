"""Logistic leave-one-out in single fits, for logits and for labels alone."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression

import fastcv
from benchmarks import datasets, peers
from benchmarks.test_logistic import model_for


@pytest.mark.parametrize(
    "name", ["100,000 × 50", "1,000,000 × 20", "adult", "rare categories", "letter"]
)
def test_in_fits(record, load, name):
    X, y = datasets.rare_categories() if name == "rare categories" else load(name)
    model, found = model_for(name), {}

    def in_fits(method):
        def call():
            found[method] = getattr(fastcv, method)(model, X, y, cv="loo")

        return peers.best_seconds(call, 6) / fit

    fastcv.evaluate(model, X[::20], y[::20], cv="loo")  # so that nothing is left to load
    fit = peers.one_fit(model, X, y).seconds
    logits, labels = in_fits("evaluate"), in_fits("cross_val_score")
    differ = np.count_nonzero(found["evaluate"].fold_scores["accuracy"] != found["cross_val_score"])
    record(name, f"{fit * 1e3:,.0f} ms", f"{logits:.2f}", f"{labels:.2f}", str(differ))


def test_grouped_folds(race, load):
    (X, y), model = load("100,000 × 50"), LogisticRegression()
    groups = np.random.default_rng(0).permutation(len(y)) // 10

    def peer():
        """One repeat, with its splitter."""
        cv = ms.StratifiedGroupKFold(10, shuffle=True, random_state=0)
        call = lambda n_jobs: ms.cross_val_score(model, X, y, groups=groups, cv=cv, n_jobs=n_jobs)  # noqa: E731
        return peers.Peer("`cross_val_score`", 10 * peers.over_jobs(call, 1), estimated=True)

    race(
        "10×10-fold in 10,000 groups, 100,000 × 50",
        lambda: fastcv.cross_val_score(model, X, y, groups=groups, cv="10x10"),
        peer,
        lambda _: peers.verified_gap(model, X, y, 2, groups=groups),
        table="logistic",
    )
