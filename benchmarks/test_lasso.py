"""Lasso, elastic net and L1 logistic regression."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import cpu_count
from scipy.interpolate import make_interp_spline
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, lars_path
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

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


def wide_path(n_columns):
    """Return X, y, 50 alphas, and the first of ten folds' exact predictions, by LARS."""
    X, y = datasets.regression(300, n_columns)
    alphas = np.abs((y - y.mean()) @ X).max() / len(y) * np.geomspace(1, 1e-2, 50)
    train, test = next(KFold(10).split(X))
    centred = X - X[train].mean(axis=0)
    mean = y[train].mean()
    knots, _, coefs = lars_path(
        centred[train], y[train] - mean, method="lasso", alpha_min=alphas[-1] / 2, max_iter=10**4
    )
    path = make_interp_spline(knots[::-1], (centred[test] @ coefs).T[::-1], k=1)
    return X, y, alphas, mean + path(np.minimum(alphas, knots[0]))


def race_wide_path(race, work, X, y, alphas, exact, peer):
    def ours():
        return fastcv.GridSearchCV(Lasso(), {"alpha": alphas}, cv=10, scoring=MSE).fit(X, y)

    def error(search):
        mean_squares = np.square(exact - y[: exact.shape[1]]).mean(axis=1)
        return np.abs(search.cv_results_["split0_test_score"] / mean_squares + 1).max()

    race(work, ours, peer, error)


@pytest.mark.parametrize("n_columns", [1000, 5000])
def test_a_wide_path(race, n_columns):
    X, y, alphas, exact = wide_path(n_columns)

    def theirs(n_jobs):
        LassoCV(alphas=alphas, cv=10, n_jobs=n_jobs).fit(X, y)

    def peer():
        return peers.Peer("`LassoCV`", peers.over_jobs(theirs, 1))

    work = f"`Lasso`, 10-fold × 50 alphas, 300 × {n_columns:,}"
    race_wide_path(race, work, X, y, alphas, exact, peer)


@pytest.mark.skipif("ADELIE_PYTHON" not in os.environ, reason="see benchmarks/adelie_path.py")
def test_a_wide_path_against_adelie(race, tmp_path):
    """adelie runs one fold on one core, and is credited with perfect scaling over all ten."""
    X, y, alphas, exact = wide_path(5000)
    np.savez(tmp_path / "path.npz", X=X, y=y, alphas=alphas, exact=exact)

    def peer():
        script = Path(__file__).with_name("adelie_path.py")
        command = [os.environ["ADELIE_PYTHON"], script, tmp_path / "path.npz"]
        one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        theirs = json.loads(subprocess.check_output(command, env=one_thread, timeout=60))
        name = f"adelie, with predictions to {theirs['error']:.0e}"
        return peers.Peer(name, 10 * theirs["seconds"] / cpu_count(), estimated=True)

    work = "`Lasso`, 10-fold × 50 alphas, 300 × 5,000, against adelie"
    race_wide_path(race, work, X, y, alphas, exact, peer)


def test_one_alpha_on_wide_data(race):
    X, y = datasets.regression(200, 4700)
    against(race, "`Lasso(0.02)`, 5-fold, 200 × 4,700", Lasso(0.02), X, y, KFold(5), scoring=MSE)


def test_many_levels(race):
    X, y = datasets.zipf_codes(50_000, 5000)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Lasso(1e-3))
    race(
        "One-hot of 5,000 levels + `Lasso`, 5-fold, 50,000 rows, by `evaluate`",
        lambda: fastcv.evaluate(model, X, y, cv=KFold(5)),
        lambda: peers.loop(model, X, y, KFold(5)),
        lambda _: peers.verified_gap(model, X, y, 1, cv=KFold(5)),
    )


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


def test_logistic_leave_one_out_at_ten_times_the_rows(race):
    model = LogisticRegression(**lasso_penalty()).set_params(solver="liblinear")
    X, y = datasets.generated(100_000, 20)

    def leave_one_out(n_rows):
        return fastcv.cross_val_score(model, X[:n_rows], y[:n_rows], cv=LOO)

    def peer():
        seconds = peers.best_seconds(lambda: leave_one_out(10_000))
        return peers.Peer("a tenth of the rows", seconds, unit="times")

    race(
        "L1 logistic, LOO, 100,000 × 20",
        lambda: leave_one_out(100_000),
        peer,
        lambda _: peers.verified_gap(model, X, y, 2, cv=LOO),
        table="growth",
    )
