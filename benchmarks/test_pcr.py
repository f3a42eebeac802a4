"""Principal component regression."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import datasets, peers
from fastcv.compat.versions import sklearn_is_at_least

SCORING = "neg_mean_squared_error"


def pcr(scaled=False):
    return make_pipeline(
        *[StandardScaler()] * scaled, PCA(20, svd_solver="full"), LinearRegression()
    )


def race_loo(race, work, model, X, y, checked):
    result = fastcv.evaluate(model, X, y, cv="loo", scoring=SCORING, engine="fast", verify=checked)
    assert result.verify_gap <= 1e-9
    assert result.n_rescued <= 1
    race(
        work + " (one fold rescued)" * result.n_rescued,
        lambda: fastcv.evaluate(model, X, y, cv="loo", scoring=SCORING),
        lambda: peers.loop(model, X, y, LeaveOneOut(), scoring=SCORING),
        lambda _: result.verify_gap,
    )


def test_loo(race):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 500))
    y = X @ rng.normal(size=500) + rng.normal(size=2000)
    race_loo(race, "LOO, 20 components, 2,000 × 500", pcr(), X, y, 6)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("name", ["gasoline", "yarn"])
def test_spectra(race, data_folder, name, scaled):
    table = pd.read_csv(data_folder / f"{name}.csv").to_numpy()
    work = f"LOO, 20 components, {name}" + ", with a scaler" * scaled
    race_loo(race, work, pcr(scaled), table[:, 1:], table[:, 0], len(table))


def press_by_svds(X, y, n_components):
    """Leave-one-out PRESS for 1, 2, ... components, from one SVD for each fold."""
    cutoff = LinearRegression().tol if sklearn_is_at_least(1, 9) else 0.0
    press = np.zeros(n_components)
    for train, (row,) in LeaveOneOut().split(X):
        centre = X[train].mean(axis=0)
        mean = y[train].mean()
        left, singular_values, axes = np.linalg.svd(X[train] - centre, full_matrices=False)
        slopes = (y[train] - mean) @ left / singular_values
        slopes[singular_values <= cutoff * singular_values[0]] = 0.0
        predictions = mean + np.cumsum(axes @ (X[row] - centre) * slopes)[:n_components]
        press += (predictions - y[row]) ** 2
    return press


def test_selecting_among_late_components(race):
    X, y = datasets.spectra(215, 100)
    race(
        "`select_components`, LOO, up to 50 components, smooth spectra of 215 × 100",
        lambda: fastcv.select_components(pcr(), X, y, max_components=50),
        lambda: peers.Peer("one SVD per fold", peers.at_best(lambda: press_by_svds(X, y, 50))),
        lambda ours: np.abs(ours.press[1:] / press_by_svds(X, y, 50) - 1).max(),
    )
