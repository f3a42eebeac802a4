"""Kernel ridge and kernel regression."""

import numpy as np
from himalaya.kernel_ridge import KernelRidgeCV
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold
from statsmodels.nonparametric.kernel_regression import KernelReg

import fastcv
from benchmarks import peers

SCORING = "neg_mean_squared_error"


def waves(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    return X, np.sin(2 * X[:, 0]) + 0.3 * rng.standard_normal(n_rows)


def test_kernel_ridge_path(race):
    X, y = waves(3000, 10)
    alphas, cv = np.geomspace(1e-3, 1e3, 20), KFold(10)
    model = KernelRidge(kernel="rbf", gamma=0.1)
    search = fastcv.GridSearchCV(model, {"alpha": alphas}, cv=cv, scoring=SCORING)
    splits = list(cv.split(X))

    def himalaya():
        """Its time is linear in the folds, with the kernel and the last fit on top."""
        one, three = (
            peers.best_seconds(lambda peer=peer: peer.fit(X, y), rounds=1)
            for peer in (
                KernelRidgeCV(alphas, "rbf", {"gamma": 0.1}, cv=splits[:count], warn=False)
                for count in (1, 3)
            )
        )
        return peers.Peer("himalaya", one + 9 * (three - one) / 2, estimated=True)

    def error(search):
        train, test = splits[0]
        refit = KernelRidge(alphas[0], kernel="rbf", gamma=0.1).fit(X[train], y[train])
        theirs = np.mean((refit.predict(X[test]) - y[test]) ** 2)
        gap = abs(search.cv_results_["split0_test_score"][0] / theirs + 1)
        assert gap < 1e-9
        return gap

    race("Kernel ridge, 3,000 rows, 10-fold × 20 alphas", lambda: search.fit(X, y), himalaya, error)


def test_kernel_regression_path(race):
    X, y = waves(2000, 1)
    bandwidths = np.geomspace(0.05, 2, 30)
    grid = {"bandwidth": bandwidths}
    search = fastcv.GridSearchCV(fastcv.KernelRegression(), grid, cv="loo", scoring=SCORING)
    peer = KernelReg(y, X, "c", reg_type="lc", bw=[1.0])

    def criterion():
        return np.ravel([peer.cv_loo(np.array([h]), peer.est["lc"]) for h in bandwidths])

    def error(search):
        gap = np.abs(search.cv_results_["mean_test_score"] / criterion() + 1).max()
        assert gap < 1e-9
        return gap

    race(
        "Kernel regression, 2,000 rows, LOO × 30 bandwidths",
        lambda: search.fit(X, y),
        lambda: peers.Peer("statsmodels", peers.best_seconds(criterion, rounds=1)),
        error,
    )
