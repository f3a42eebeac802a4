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
from benchmarks import peers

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
