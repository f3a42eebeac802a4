"""Poisson, gamma and Tweedie regression."""

import numpy as np
import pytest
from sklearn.linear_model import PoissonRegressor, TweedieRegressor
from sklearn.model_selection import RepeatedKFold

from benchmarks import datasets, peers
from benchmarks.peers import against

MODELS = {
    "Poisson": PoissonRegressor(alpha=1e-3),
    "Tweedie": TweedieRegressor(power=1.5, alpha=1e-3),
}
DEVIANCE = "neg_mean_poisson_deviance"


def counts():
    X, signal = datasets.regression(100_000, 50)
    return X, np.random.default_rng(2).poisson(np.exp(0.5 + 0.4 * signal)).astype(float)


@pytest.mark.parametrize("name", MODELS)
def test_leave_one_out(race, name):
    model, (X, y) = MODELS[name], counts()
    work = f"{name}, LOO, 100,000 × 50"
    against(race, work, model, X, y, peer=lambda: peers.one_fit(model, X, y), scoring=DEVIANCE)


def test_repeated_folds(race):
    cv = RepeatedKFold(n_splits=10, n_repeats=10, random_state=0)
    against(race, "Poisson, 10×10-fold, 100,000 × 50", MODELS["Poisson"], *counts(), cv)
