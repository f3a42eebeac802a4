"""Logistic regression with many classes, class weights and wide data."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import datasets, peers
from benchmarks.test_logistic import SCALED, SPLITTERS

MODELS = {
    "": SCALED,
    ", one-vs-rest": make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression())),
}
CHECKED = {"digits": 20, "colon": 4}


@pytest.mark.parametrize(
    ("folds", "name", "kind"),
    [
        *(("LOO", name, kind) for name in ("iris", "wine") for kind in MODELS),
        *(("LOO", name, "") for name in ("glass", "ecoli", "digits", "letter", "colon")),
        *(("10×10-fold", name, "") for name in ("iris", "letter")),
    ],
)
def test_against_the_loop(race, load, folds, name, kind):
    X, y = load(name)
    model, cv = MODELS[kind], SPLITTERS[folds]
    checked, count = cv, CHECKED.get(name, len(y))
    if name == "letter":  # a sample of the same folds, to spare another run of half a minute
        count = 20 if folds == "LOO" else 4
        rows = np.random.default_rng(0).choice(len(y), count, replace=False)
        checked = (
            [(np.delete(np.arange(len(y)), row), [row]) for row in rows] if folds == "LOO" else cv
        )
    race(
        f"{folds}, {name}{kind}",
        lambda: fastcv.evaluate(model, X, y, cv=cv),
        lambda: peers.loop(model, X, y, cv),
        lambda _: peers.verified_gap(model, X, y, count, cv=checked),
        warm_up=(folds, name) != ("LOO", "letter"),
    )


@pytest.mark.parametrize("name", ["digits", "colon"])
def test_labels_alone(race, load, name):
    peers.against(race, f"LOO, {name}, accuracy alone", SCALED, *load(name))


def test_balanced_weights(race, load):
    X, y = load("100,000 × 50")
    y = y * (np.arange(len(y)) % 4 == 0)
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    race(
        "LOO, balanced weights, 100,000 × 50",
        lambda: fastcv.evaluate(model, X, y, cv="loo"),
        lambda: peers.one_fit(model, X, y),
        lambda _: peers.verified_gap(model, X, y, 6, cv="loo"),
    )


@pytest.mark.parametrize("name", ["100,000 × 20", "1,000,000 × 20"])
def test_three_classes_on_tall_data(race, load, name):
    X, y = datasets.classes(*load(name)[0].shape, 3)
    race(
        f"LOO, three classes, {name}",
        lambda: fastcv.evaluate(SCALED, X, y, cv="loo"),
        lambda: peers.one_fit(SCALED, X, y),
        lambda _: peers.verified_gap(SCALED, X, y, 6, cv="loo"),
    )
