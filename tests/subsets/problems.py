"""The data, the models and the oracles of the tests of column subsets."""

import warnings

import numpy as np
from sklearn import feature_selection
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    TweedieRegressor,
)
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC, SVR, LinearSVC

import fastcv
from tests import naive

N_ROWS = 48


def make_problem(seed=0, n_rows=N_ROWS, n_columns=6):
    """Positive, correlated columns of unequal scale, and a target of each kind."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n_rows, n_columns)) + 0.5 * rng.standard_normal((n_rows, 1))
    signal = Z @ rng.standard_normal(n_columns)
    numbers = signal / signal.std() + 0.7 * rng.standard_normal(n_rows)
    targets = {
        "numbers": numbers,
        "two numbers": np.column_stack([numbers, 50 * rng.standard_normal(n_rows) + Z[:, 0]]),
        "positive": np.exp(numbers / 2),
        "two classes": np.digitize(numbers, np.quantile(numbers, [0.57])),
        "three classes": np.digitize(numbers, np.quantile(numbers, [0.3, 0.65])),
    }
    return np.abs(Z + 3) * np.geomspace(0.3, 3, n_columns), targets


X, TARGETS = make_problem()
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, N_ROWS) * (np.arange(N_ROWS) % 11 > 0)
WITH_GAPS = np.where(np.random.default_rng(2).random(X.shape) < 0.1, np.nan, X)
SQUARED = "neg_mean_squared_error"
LOG_LOSS = "neg_log_loss"

# For each case: its engine, its model, its target, and a metric that reads the rawest response.
CASES = {
    "least squares": ("ridge", LinearRegression(), "numbers", SQUARED),
    "ridge": ("ridge", Ridge(3.0), "two numbers", "r2"),
    "ridge, no intercept": ("ridge", Ridge(fit_intercept=False), "numbers", "neg_max_error"),
    "ridge classifier": (
        "ridge",
        RidgeClassifier(class_weight="balanced"),
        "two classes",
        "roc_auc",
    ),
    "logistic": ("logistic", LogisticRegression(class_weight="balanced"), "two classes", LOG_LOSS),
    "softmax": ("logistic", LogisticRegression(), "three classes", LOG_LOSS),
    "softmax, no intercept": (
        "logistic",
        LogisticRegression(fit_intercept=False),
        "three classes",
        LOG_LOSS,
    ),
    "poisson": ("glm", PoissonRegressor(alpha=0.1), "positive", None),
    "gamma": ("glm", GammaRegressor(alpha=0.1), "positive", SQUARED),
    "tweedie 0": ("glm", TweedieRegressor(alpha=0.1), "numbers", None),
    "lda": ("discriminant", LinearDiscriminantAnalysis(), "two classes", LOG_LOSS),
    "lda, three": ("discriminant", LinearDiscriminantAnalysis(), "three classes", LOG_LOSS),
    "lda, shrunk": (
        "discriminant",
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3, priors=[0.5, 0.25, 0.25]),
        "three classes",
        LOG_LOSS,
    ),
    "gaussian": ("naive_bayes", GaussianNB(var_smoothing=0.1), "three classes", LOG_LOSS),
    "multinomial": ("naive_bayes", MultinomialNB(), "three classes", LOG_LOSS),
    "complement": ("naive_bayes", ComplementNB(), "two classes", LOG_LOSS),
    "bernoulli": ("naive_bayes", BernoulliNB(binarize=2.0), "two classes", LOG_LOSS),
    "neighbours": ("neighbours", KNeighborsClassifier(), "three classes", "accuracy"),
    "weighted neighbours": (
        "neighbours",
        KNeighborsRegressor(3, weights="distance", p=1),
        "two numbers",
        "r2",
    ),
    "pls": ("pls", PLSRegression(1), "two numbers", "r2"),
    "pls classifier": ("pls", fastcv.PLSClassifier(1), "three classes", "f1_macro"),
    "linear svc": ("linear_svm", LinearSVC(class_weight="balanced"), "two classes", "roc_auc"),
    "linear svc, three": ("linear_svm", LinearSVC(), "three classes", "accuracy"),
    "svc": ("svm", SVC(), "two classes", "roc_auc"),
    "svc, three": ("svm", SVC(kernel="poly", coef0=1.0), "three classes", "accuracy"),
    "svr": ("svm", SVR(), "numbers", "neg_mean_absolute_error"),
}
ON_FEW_COLUMNS_AMBIGUOUS = {"svr"}
"""A range of intercepts is then often optimal, and libsvm's rounding may take an end of it."""

FOLDS = list(ms.KFold(3, shuffle=True, random_state=0).split(X))


def scores_by_refits(model, X, y, subsets, cv, scoring, params=None):
    """Each subset's scores by scikit-learn's converged fits, (subsets, folds)."""
    converged = naive.converged(model)
    with warnings.catch_warnings(action="ignore"):
        return np.array(
            [
                ms.cross_val_score(
                    converged, X[:, columns], y, cv=cv, scoring=scoring, params=params
                )
                for columns in map(list, subsets)
            ]
        )


def selected_by_refits(model, X, y, **options):
    """The columns that scikit-learn's sequential selector takes with converged fits."""
    selector = feature_selection.SequentialFeatureSelector(naive.converged(model), **options)
    with warnings.catch_warnings(action="ignore"):
        return selector.fit(X, y).get_support(indices=True).tolist()


def tolerance_of(engine):
    """The contract's, for a score."""
    if engine == "svm":
        return 1e-4
    return 1e-6 if engine in ("logistic", "glm", "linear_svm") else 1e-9
