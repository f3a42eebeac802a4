"""The models that a job can draw, each with a grid and the kinds of data that people give it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn import discriminant_analysis as da
from sklearn import linear_model as lm
from sklearn import naive_bayes, svm
from sklearn.cross_decomposition import PLSRegression
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsClassifier

import fastcv
from benchmarks.speed_check.data import KINDS
from tests import naive
from tests.cases import strengths

ANY = tuple(KINDS)
DENSE = ("plain", "raw scales", "embeddings", "spectra", "wide")
TALL = ("plain", "raw scales", "table")


@dataclass(frozen=True)
class Family:
    name: str
    weight: float
    """How often it is drawn, beside the others."""
    model: object
    grid: Callable[[int], dict] | None = None
    """From a number of candidates."""
    kinds: tuple = ANY
    passes: float = 30
    """About how often one of scikit-learn's fits reads X. It limits a job's size."""
    compares_rows: bool = False
    most_classes: int = 100


def _decades(name, least, most):
    return lambda count: {name: np.logspace(least, most, count)}


def _counts(name):
    return lambda count: {name: list(range(1, count + 1))}


def _logistic_grid(count):
    return strengths(np.logspace(-3, 1, count))


_L1_LOGISTIC = lm.LogisticRegression(**naive.l1(), solver="liblinear", random_state=0)
_QDA = da.QuadraticDiscriminantAnalysis(reg_param=0.1)
_DESCENT = fastcv.GradientDescentLogistic()

FAMILIES = [
    Family("logistic", 30, lm.LogisticRegression(), _logistic_grid),
    Family("L1 logistic", 4, _L1_LOGISTIC, _logistic_grid, passes=100, most_classes=2),
    Family("Poisson", 3, lm.PoissonRegressor(alpha=0.01), _decades("alpha", -3, 0), TALL),
    Family("least squares", 6, lm.LinearRegression()),
    Family("ridge", 9, lm.Ridge(), _decades("alpha", -2, 3)),
    Family("RidgeClassifier", 3, lm.RidgeClassifier(), _decades("alpha", -2, 3)),
    Family("RidgeCV", 2, lm.RidgeCV(np.logspace(-2, 3, 10)), passes=100),
    Family("lasso", 7, lm.Lasso(0.02), _decades("alpha", -2.5, -0.5), passes=50),
    Family("elastic net", 2, lm.ElasticNet(0.02), _decades("alpha", -2.5, -0.5), passes=50),
    Family("LassoCV", 1, lm.LassoCV(), passes=2000),
    Family("SVC", 8, svm.SVC(), _decades("C", -1, 2), compares_rows=True),
    Family("SVR", 2, svm.SVR(), _decades("C", -1, 2), compares_rows=True),
    Family("LinearSVC", 5, svm.LinearSVC(random_state=0), _decades("C", -3, 0), passes=100),
    Family("kNN", 5, KNeighborsClassifier(), _counts("n_neighbors"), compares_rows=True),
    Family("PLS", 3, PLSRegression(5), _counts("n_components"), DENSE),
    Family(
        "kernel ridge",
        1,
        KernelRidge(kernel="rbf"),
        _decades("alpha", -3, 1),
        DENSE,
        compares_rows=True,
    ),
    Family("LDA", 3, da.LinearDiscriminantAnalysis(), kinds=DENSE, passes=100),
    Family("QDA", 1, _QDA, kinds=("plain",), passes=100, most_classes=5),
    Family("GaussianNB", 3, naive_bayes.GaussianNB(), kinds=DENSE, passes=5),
    Family("BernoulliNB", 1, naive_bayes.BernoulliNB(), _decades("alpha", -2, 0), passes=10),
    Family("kernel regression", 1, fastcv.KernelRegression(), kinds=DENSE, compares_rows=True),
    Family("gradient descent", 1, _DESCENT, kinds=("plain",), passes=500, most_classes=2),
    Family("LogisticRegressionCV", 1, lm.LogisticRegressionCV(), passes=1500),
    Family("MultinomialNB", 2, naive_bayes.MultinomialNB(), _decades("alpha", -2, 0), ("tf-idf",)),
]
