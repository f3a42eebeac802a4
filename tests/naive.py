"""The oracle: slow, obvious refit loops. Nothing here comes from fastcv."""

import numpy as np
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import (
    ElasticNet,
    ElasticNetCV,
    GammaRegressor,
    LassoCV,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
    TweedieRegressor,
)
from sklearn.svm import SVC, SVR, LinearSVC


def strength(C):
    """The keyword that gives `LogisticRegression` this C, in any version."""
    return {"alpha": 1 / C} if hasattr(LogisticRegression(), "alpha") else {"C": C}


def l1(ratio=1.0):
    """The keywords that give `LogisticRegression` this share of an L1 penalty, in any version."""
    if getattr(LogisticRegression(), "penalty", None) != "l2":
        return {"l1_ratio": ratio}
    return {"penalty": "l1"} if ratio == 1 else {"penalty": "elasticnet", "l1_ratio": ratio}


def has_l1(model):
    return bool(model.l1_ratio) or getattr(model, "penalty", None) == "l1"


def converged(model):
    """A copy of the model whose solvers run to the optimum."""
    model = clone(model)
    for part in (model, *model.get_params().values()):
        if type(part) is LogisticRegression and has_l1(part):
            tol, most = (1e-10, 2000) if part.solver == "liblinear" else (1e-13, 100_000)
            part.set_params(tol=tol, max_iter=most)
        elif isinstance(part, LogisticRegression | LogisticRegressionCV):
            # liblinear has an objective of its own.
            solver = "liblinear" if part.solver == "liblinear" else "newton-cholesky"
            # Up to 1.7, Cholesky's could miss the optimum from the warm starts of a path.
            if type(part) is LogisticRegressionCV and part.l1_ratios is None:
                solver = solver.replace("cholesky", "cg")
            part.set_params(solver=solver, tol=1e-12, max_iter=1000)
        elif isinstance(part, SVC | SVR):
            part.set_params(tol=1e-10, max_iter=10_000_000)
        elif isinstance(part, ElasticNet | LassoCV | ElasticNetCV):
            part.set_params(tol=1e-13, max_iter=1_000_000)
        elif isinstance(part, LinearSVC):
            part.set_params(
                dual=False, tol=1e-9 if part.penalty == "l1" else 1e-13, max_iter=100_000
            )
        elif isinstance(part, PoissonRegressor | GammaRegressor | TweedieRegressor):
            part.set_params(solver="newton-cholesky", tol=1e-12, max_iter=1000)
        elif isinstance(part, PLSRegression) or type(part).__name__ == "PLSClassifier":
            part.set_params(tol=1e-26, max_iter=10000)
        elif isinstance(part, PCA):
            part.set_params(svd_solver="full")
    return model


def leave_out(rows, n_rows):
    """The leave-one-out splits of some rows."""
    return [(np.delete(np.arange(n_rows), row), np.array([row])) for row in rows]


def take(X, rows):
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def refits(model, X, y, splits, params=None):
    """(fitted copy, held-out rows) for each split. `params` have one value per row."""
    for train, test in splits:
        cut = {name: np.asarray(values)[train] for name, values in (params or {}).items()}
        yield clone(model).fit(take(X, train), y[train], **cut), test


def responses(model, X, y, splits, method="predict", params=None):
    """The output of `method` on the held-out rows, fold after fold."""
    fits = refits(model, X, y, splits, params)
    return np.concatenate([getattr(fit, method)(take(X, test)) for fit, test in fits])


def scores(model, X, y, splits, scorer, params=None):
    """The score of each fold."""
    fits = refits(model, X, y, splits, params)
    return np.array([scorer(fit, take(X, test), y[test]) for fit, test in fits])
