"""Ridge regression and least squares."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import fastcv
from benchmarks import datasets, peers

MSE = "neg_mean_squared_error"


def ridge_cv(X, y, alphas):
    return peers.Peer("`RidgeCV`", peers.at_best(lambda: RidgeCV(alphas).fit(X, y)))


def test_a_path_of_alphas(race):
    (X, y), alphas = datasets.regression(100_000, 50), np.logspace(-2, 5, 50)
    race(
        "`GridSearchCV`, LOO, 50 alphas, 100,000 × 50",
        lambda: fastcv.GridSearchCV(Ridge(), {"alpha": alphas}, cv="loo", scoring=MSE).fit(X, y),
        lambda: ridge_cv(X, y, alphas),
        lambda search: peers.verified_gap(search.best_estimator_, X, y, 4, cv="loo"),
    )


@pytest.mark.parametrize(
    ("work", "n_rows", "model"),
    [
        ("LOO, one alpha, 100,000 × 50", 100_000, Ridge()),
        ("LOO, 1,000,000 × 50", 1_000_000, Ridge()),
        ("LOO, with a scaler, 100,000 × 50", 100_000, make_pipeline(StandardScaler(), Ridge())),
    ],
)
def test_leave_one_out(race, work, n_rows, model):
    X, y = datasets.regression(n_rows, 50)
    race(
        work,
        lambda: fastcv.evaluate(model, X, y, cv="loo"),
        lambda: ridge_cv(X, y, [1.0]) if "alpha" in work else peers.one_fit(model, X, y),
        lambda _: peers.verified_gap(model, X, y, 4, cv="loo"),
    )


def test_repeated_k_fold(race):
    X, y = datasets.regression(100_000, 50)
    cv = RepeatedKFold(n_splits=10, n_repeats=10, random_state=0)
    race(
        "10×10-fold, 100,000 × 50",
        lambda: fastcv.cross_val_score(Ridge(), X, y, cv=cv),
        lambda: peers.loop(Ridge(), X, y, cv),
        lambda _: peers.verified_gap(Ridge(), X, y, 6, cv=cv),
    )


def press(model, X, y):
    return fastcv.evaluate(model, X, y, cv="loo", engine="fast").press


@pytest.mark.parametrize(
    ("degree", "published"),
    list(
        enumerate(["24.23151352", "19.24821312", "19.33498406", "19.4244303", "19.0332138547"], 1)
    ),
)
def test_auto_has_the_published_errors(data_folder, degree, published):
    auto = pd.read_csv(data_folder / "Auto.csv")
    X = StandardScaler().fit_transform(auto[["horsepower"]])
    mse = press(make_pipeline(PolynomialFeatures(degree), LinearRegression()), X, auto["mpg"]) / 392
    assert f"{mse:.{len(published) - 3}f}" == published


def test_longley_and_filip_have_their_exact_press(data_folder):
    longley, filip = (
        np.loadtxt(data_folder / f"{n}.dat", skiprows=60) for n in ("Longley", "Filip")
    )
    ours = press(LinearRegression(), longley[:, 1:], longley[:, 0])
    assert ours == pytest.approx(2886892.541452123, rel=1e-10)
    model = make_pipeline(PolynomialFeatures(10), StandardScaler(), LinearRegression(tol=1e-12))
    assert press(model, filip[:, 1:], filip[:, 0]) == pytest.approx(0.001578845624783275, rel=5e-7)
