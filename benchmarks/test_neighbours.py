"""Nearest neighbours."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import peers


def test_a_path_of_k_against_one_run(race, load):
    X, y = load("magic")
    model, grid = KNeighborsClassifier(30), {"n_neighbors": range(1, 31)}

    def one_run():
        seconds = peers.at_best(lambda: model.fit(X, y).predict(X))
        return peers.Peer("one fit and predict, k = 30", seconds, unit="runs")

    race(
        "`GridSearchCV`, LOO × k = 1 to 30, magic",
        lambda: fastcv.GridSearchCV(KNeighborsClassifier(), grid, cv=LeaveOneOut()).fit(X, y),
        one_run,
        lambda search: peers.verified_gap(search.best_estimator_, X, y, 20, cv="loo"),
    )


def test_cosine_loo(race, load):
    model = make_pipeline(StandardScaler(), KNeighborsClassifier(metric="cosine"))
    peers.against(race, "LOO of scaler + cosine neighbours, wdbc", model, *load("wdbc"))


def test_cosine_ten_fold(race, load):
    model = KNeighborsClassifier(metric="cosine")
    cv = KFold(10, shuffle=True, random_state=0)
    peers.against(race, "10-fold of cosine neighbours, 5,000 × 50", model, *load("5,000 × 50"), cv)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("name", ["iris", "wine", "wdbc", "sonar", "glass"])
def test_loo_equals_refitting(load, name, weights):
    X, y = load(name)
    model, options = KNeighborsClassifier(weights=weights), {"cv": LeaveOneOut()}
    result = fastcv.evaluate(model, X, y, engine="fast", **options)
    print(f"{name}, {weights}: {result.n_rescued} of {len(y)} folds rescued")
    assert result.n_rescued <= 0.02 * len(y)
    for method in ("predict", "predict_proba"):
        ours = fastcv.cross_val_predict(model, X, y, method=method, **options)
        theirs = cross_val_predict(model, X, y, method=method, **options)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)
