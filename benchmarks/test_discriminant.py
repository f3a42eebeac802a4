"""LDA and QDA."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import peers

MODELS = {"LDA": LinearDiscriminantAnalysis(), "QDA": QuadraticDiscriminantAnalysis()}


@pytest.mark.parametrize("kind", MODELS)
def test_loo_against_one_run(race, load, kind):
    (X, y), model = load("magic"), MODELS[kind]

    def run():
        clone(model).fit(X, y).predict(X)

    race(
        f"LOO of {kind}, magic",
        lambda: fastcv.cross_val_score(model, X, y, cv="loo"),
        lambda: peers.Peer("one fit and predict", peers.at_best(run, 9), unit="runs"),
        lambda _: peers.verified_gap(model, X, y, 20, cv="loo"),
    )


def test_ledoit_wolf_loo(race, load):
    model = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis("lsqr", "auto"))
    work = 'LOO of scaler + LDA with `shrinkage="auto"`, wdbc'
    peers.against(race, work, model, *load("wdbc"), tolerance=1e-9)


def test_ledoit_wolf_on_wide_data(race, load):
    model = LinearDiscriminantAnalysis("lsqr", "auto")
    work = '10-fold of LDA with `shrinkage="auto"`, 100 × 500'
    cv = KFold(10, shuffle=True, random_state=0)
    peers.against(race, work, model, *load("100 × 500"), cv=cv, tolerance=1e-9)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("name", ["iris", "wine", "wdbc", "sonar", "glass"])
def test_loo_equals_refitting(load, name, kind):
    (X, y), model = load(name), clone(MODELS[kind])
    if kind == "QDA" and name in ("wdbc", "sonar", "glass"):
        model.set_params(reg_param=0.01)
    splits = list(LeaveOneOut().split(X))
    expected = cross_val_score(model, X, y, cv=splits)
    np.testing.assert_array_equal(fastcv.cross_val_score(model, X, y, cv=splits), expected)
    # One class of glass has as many rows as there are columns: without one, QDA's fit raises.
    splits = [split for split, score in zip(splits, expected, strict=True) if np.isfinite(score)]
    assert len(y) - len(splits) <= (9 if (kind, name) == ("QDA", "glass") else 0)
    result = fastcv.evaluate(model, X, y, cv=splits, scoring="accuracy", verify=len(splits))
    print(f"{kind}, {name}: {len(y) - len(splits)} fits raise, gap {result.verify_gap:.0e}")
    assert (result.engine, result.n_rescued) == ("discriminant", 0)
    assert result.verify_gap <= 1e-9
