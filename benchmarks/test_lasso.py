"""Lasso, elastic net and L1 logistic regression."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import datasets, peers
from benchmarks.peers import LOO, against
from fastcv.compat.logistic import lasso_penalty

MSE = "neg_mean_squared_error"


def test_many_rows(race):
    model, (X, y) = Lasso(0.01), datasets.regression(100_000, 50)
    work = "`Lasso`, LOO, 100,000 × 50"
    against(race, work, model, X, y, peer=lambda: peers.one_fit(model, X, y), scoring=MSE)


@pytest.mark.parametrize(("name", "cv"), [("LOO", LOO), ("5-fold", KFold(5))])
def test_many_columns(race, name, cv):
    model, data = make_pipeline(StandardScaler(), Lasso(0.05)), datasets.regression(200, 2000)
    against(race, f"Scaler + `Lasso`, {name}, 200 × 2,000", model, *data, cv, scoring=MSE)


@pytest.mark.parametrize("name", ["diabetes", "gasoline"])
def test_a_path(race, request, name):
    X, y = load_diabetes(return_X_y=True)
    if name == "gasoline":
        frame = pd.read_csv(request.getfixturevalue("data_folder") / "gasoline.csv")
        y, X = frame.pop("octane").to_numpy(), frame.to_numpy()
    alphas = np.abs((y - y.mean()) @ X).max() / len(y) * np.geomspace(1, 1e-3, 50)

    def ours():
        return fastcv.GridSearchCV(Lasso(), {"alpha": alphas}, cv=LOO, scoring=MSE).fit(X, y)

    def theirs(n_jobs, **options):
        return LassoCV(alphas=alphas, cv=LOO, n_jobs=n_jobs, **options).fit(X, y)

    def error(search):
        exact = theirs(-1, tol=1e-11, max_iter=10**6).mse_path_.mean(axis=1)
        return np.abs(search.cv_results_["mean_test_score"] / exact + 1).max()

    def peer():
        return peers.Peer("`LassoCV`", peers.over_jobs(theirs))

    race(f"`Lasso`, LOO × 50 alphas, {name}", ours, peer, error)


def test_a_model_that_tunes_itself(race):
    model, work = make_pipeline(StandardScaler(), LassoCV()), "Scaler + `LassoCV`, LOO, diabetes"
    against(race, work, model, *load_diabetes(return_X_y=True), scoring=MSE)


@pytest.mark.parametrize("name", ["wdbc", "colon"])
def test_logistic_regression(race, load, name):
    """The peer is liblinear."""
    model = clone(LogisticRegression(**lasso_penalty())).set_params(solver="liblinear")
    against(
        race,
        f"Scaler + L1 logistic, LOO, {name}",
        make_pipeline(StandardScaler(), model),
        *load(name),
    )
