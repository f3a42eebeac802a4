"""Every engine over rows, columns, classes, sparsity and folds, against scikit-learn's default."""

import functools
import itertools
import tracemalloc

import numpy as np
import pytest
from sklearn import discriminant_analysis as da
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn import naive_bayes, svm
from sklearn.base import is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import datasets, peers
from fastcv.results.table import duration
from tests.naive import l1

MODELS = {
    "Logistic": lm.LogisticRegression(),
    "Scaler + logistic": make_pipeline(StandardScaler(), lm.LogisticRegression()),
    "Imputer + logistic": make_pipeline(SimpleImputer(), lm.LogisticRegression()),
    "L1 logistic": lm.LogisticRegression(**l1(), solver="liblinear"),
    "Poisson": lm.PoissonRegressor(),
    "Least squares": lm.LinearRegression(),
    "Ridge": lm.Ridge(),
    "Scaler + ridge": make_pipeline(StandardScaler(), lm.Ridge()),
    "Imputer + ridge": make_pipeline(SimpleImputer(), lm.Ridge()),
    "`RidgeCV`": lm.RidgeCV(),
    "Lasso": lm.Lasso(0.05),
    "`SVC`": svm.SVC(),
    "`LinearSVC`": svm.LinearSVC(),
    "PLS": PLSRegression(3),
    "PCR": make_pipeline(PCA(3), lm.LinearRegression()),
    "Kernel ridge": KernelRidge(kernel="rbf"),
    "Kernel regression": fastcv.KernelRegression(),
    "Gradient descent": fastcv.GradientDescentLogistic(),
    "LDA": da.LinearDiscriminantAnalysis(),
    "QDA": da.QuadraticDiscriminantAnalysis(),
    "`GaussianNB`": naive_bayes.GaussianNB(),
    "`BernoulliNB`": naive_bayes.BernoulliNB(),
    "kNN": KNeighborsClassifier(),
    "Forest": RandomForestClassifier(10),
}
# Rows, columns, classes, and whether it is sparse.
SHAPES = [
    *((100, 5, 2, False), (30_000, 20, 2, False), (2000, 300, 2, False), (200, 3000, 2, False)),
    *((2000, 30, 10, False), (3000, 2000, 2, True)),
]
# These compare all rows with each other, and get fewer.
KERNELS = ("`SVC`", "Kernel ridge", "Kernel regression", "kNN")
FOLDS = {
    "holdout": ms.ShuffleSplit(1, test_size=0.2, random_state=0),
    "5-fold": ms.KFold(5),
    "10×10-fold": ms.RepeatedKFold(n_splits=10, n_repeats=10, random_state=0),
    "LOO": ms.LeaveOneOut(),
}
# A cell is left out if scikit-learn would take longer than this.
MOST_SECONDS = 3


@functools.cache
def data(n_rows, n_columns, n_classes, is_sparse):
    X, y = (datasets.tf_idf if is_sparse else datasets.classes)(n_rows, n_columns, n_classes)
    return X, y, y + np.random.default_rng(0).uniform(size=n_rows)


def measure(call):
    """Its best time, and its peak of memory."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    first = peers.best_seconds(call, 1)
    if first < 1.5:  # two pools of BLAS threads can get in each other's way
        first = min(first, peers.at_best(call, 2))
    return first, peak


def cells(name):
    """For each, the ratio of times, the share of the bound on memory, and its description."""
    model = MODELS[name]
    for n_rows, n_columns, n_classes, is_sparse in SHAPES:
        if n_classes > 2 and not is_classifier(model):
            continue
        n_rows = min(n_rows, 2000) if name in KERNELS else n_rows
        X, labels, numbers = data(n_rows, n_columns, n_classes, is_sparse)
        y = labels if is_classifier(model) else numbers
        if "Imputer" in name and not is_sparse:
            X = np.where(np.random.default_rng(0).uniform(size=X.shape) < 0.02, np.nan, X)
        shape = f"{n_rows:,} × {n_columns:,}" + " sparse" * is_sparse
        shape += f", {n_classes} classes" * (n_classes > 2)
        for folds, cv in FOLDS.items():
            sample = list(itertools.islice(cv.split(X), 2))
            options = {"cv": sample, "error_score": "raise"}
            theirs = functools.partial(ms.cross_val_score, model, X, y, **options)
            try:
                seconds, their_peak = measure(theirs)
            except (TypeError, ValueError):  # scikit-learn does not take this data
                break
            if (seconds := seconds * cv.get_n_splits(X) / len(sample)) > MOST_SECONDS:
                break
            ours, peak = measure(functools.partial(fastcv.cross_val_score, model, X, y, cv=cv))
            where = f"{folds}, {shape} ({duration(seconds)})"
            yield ours / seconds, peak / (4 * their_peak + 2e8), where


@pytest.mark.parametrize("name", MODELS)
def test_sweep(record, name):
    fastcv.evaluate(lm.Ridge(), *datasets.regression(50, 2), cv=2)  # loads Numba
    found = list(cells(name))
    ratios, shares, _ = np.array(found, dtype=object).T
    counts = str(len(found)), str(np.count_nonzero(ratios > 2))
    record(name, *counts, f"{ratios.max():.2f}", max(found)[2], f"{shares.max():.2f}")
