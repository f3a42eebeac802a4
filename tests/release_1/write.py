"""Writes pickles/, with fastcv at commit 3c6c264 and the oldest versions that it admitted.

    git worktree add ../release 3c6c264
    cp -r tests/release_1 ../release/tests && cd ../release && python -m tests.release_1.write

It adds what is missing, and never rewrites a file.
"""

import json
import pickle
import subprocess
import warnings
from pathlib import Path

import numpy as np
import sklearn
from sklearn import metrics
from sklearn import model_selection as sk
from sklearn.cluster import KMeans
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import fastcv
from fastcv import GradientDescentLogistic, GridSearchCV, KernelRegression, evaluate
from tests.release_1.uses import (
    GROUPS,
    NUMBERS,
    TARGETS,
    THREE_CLASSES,
    TWO_CLASSES,
    WEIGHTS,
    X,
    use,
)

ALPHAS = {"alpha": [0.1, 3.0, 100.0]}


def every_metric(n_classes):
    from fastcv.metrics.catalogue import METRICS

    names = [name for name, metric in METRICS.items() if metric.suits(n_classes)]
    return [name for name in names if name != "tweedie_deviance"]  # it needs a model of its own


def results():
    logistic, two, three = LogisticRegression(), TWO_CLASSES, THREE_CLASSES
    yield "two_classes", evaluate(logistic, X, two, cv="2x3", scoring=every_metric(2))
    yield "three_classes", evaluate(logistic, X, three, cv=3, scoring=every_metric(3))
    yield "numbers", evaluate(Ridge(), X, NUMBERS, cv="2x3", scoring=every_metric(0))
    some = ["error_rate", "roc_auc", "sensitivity"]
    yield "loo", evaluate(logistic, X, two, cv="loo", scoring=some, pos_label="no", verify=2)
    yield "leverage", evaluate(Ridge(), X, NUMBERS, cv="loo", sample_weight=WEIGHTS)
    yield "two_targets", evaluate(PLSRegression(), X, TARGETS, cv="holdout:0.4")
    yield "groups", evaluate(RidgeClassifier(), X, two, cv=3, groups=GROUPS.astype(str))
    yield "undersampled", evaluate(logistic, X, two, cv=fastcv.Undersampled(3))
    yield "refitted_classes", evaluate(GaussianNB(), X, three, cv=3)
    yield "refitted_numbers", evaluate(Lasso(0.1), X, NUMBERS, cv=sk.TimeSeriesSplit(3))
    yield "nested", evaluate(GridSearchCV(Ridge(), ALPHAS, cv=3), X, NUMBERS, cv=3)
    yield "no_target", evaluate(KMeans(2, random_state=0), X, cv=3)
    pairs = [(np.flatnonzero(two == "no"), np.arange(6)), *sk.KFold(3).split(X)]
    with warnings.catch_warnings(action="ignore"):
        failed = evaluate(logistic, X, two, cv=pairs)
    yield "failed_fold", failed
    scorers = {
        "f2": metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="yes"),
        "auc": metrics.get_scorer("roc_auc"),
        "own": lambda model, X, y: model.score(X, y),
        "hits": "accuracy",
    }
    yield "scorers", evaluate(logistic, X, two, cv=3, scoring=scorers)
    for name, read in {
        "classes_read": evaluate(logistic, X, three, cv=3),
        "numbers_read": evaluate(Ridge(), X, NUMBERS, cv=3),
    }.items():
        use(read)  # which fills its caches
        yield name, read


def comparisons():
    three = {"light": Ridge(0.1), "heavy": Ridge(30), "lasso": Lasso(0.5)}
    two = {"logistic": LogisticRegression(), "lda": LinearDiscriminantAnalysis()}
    yield "t_test", fastcv.compare(three, X, NUMBERS, cv="2x3")
    yield "5x2", fastcv.compare(two, X, TWO_CLASSES, cv="5x2", scoring="log_loss")
    yield "no_test", fastcv.compare(two, X, TWO_CLASSES, cv="loo")


def selections():
    pcr = make_pipeline(PCA(), Ridge())
    yield "pls", fastcv.select_components(PLSRegression(), X, TARGETS)
    yield "pcr", fastcv.select_components(pcr, X, NUMBERS, cv=4, groups=GROUPS, rule="one-se")


def searches():
    def ridge(**options):
        return GridSearchCV(Ridge(), ALPHAS, **{"cv": 3} | options)

    def classifier(**options):
        grid = {"max_iter": [1, 10, 50]}
        return GridSearchCV(GradientDescentLogistic(), grid, **{"cv": 3} | options)

    several = ["accuracy", "specificity_macro", "sensitivity_macro"]
    pinball = metrics.make_scorer(metrics.mean_pinball_loss, greater_is_better=False, alpha=0.3)
    own = {"r2": "r2", "pinball": pinball}
    swaps = [{"model__alpha": [1.0]}, {"model": [KNeighborsRegressor(3, algorithm="brute")]}]
    yield "unfitted", ridge(cv="loo", scoring="neg_mean_squared_error")
    yield "unfitted_several", classifier(scoring=several, refit="accuracy")
    for name, search in {
        "one_metric": ridge(),
        "several": classifier(scoring=several, refit="specificity_macro", return_train_score=True),
    }.items():
        y = THREE_CLASSES if name == "several" else NUMBERS
        yield name, search.fit(X, y)
        assert search.cv_results_
        yield f"{name}_read", search
    yield "own_metric", classifier(scoring="specificity_macro").fit(X, THREE_CLASSES)
    yield "scorers", ridge(scoring=own, refit="pinball").fit(X, NUMBERS)
    yield "no_refit", ridge(scoring=own, refit=False).fit(X, NUMBERS)
    yield "one_standard_error", ridge(cv="2x3", refit=fastcv.one_standard_error).fit(X, NUMBERS)
    yield "undersampled", classifier(cv=fastcv.Undersampled(3)).fit(X, THREE_CLASSES)
    yield "refitted", GridSearchCV(Lasso(), {"alpha": [0.1, 0.5]}, cv=3).fit(X, NUMBERS)
    yield "swaps", GridSearchCV(Pipeline([("model", Ridge())]), swaps, cv=3).fit(X, NUMBERS)
    smoother = GridSearchCV(KernelRegression(), {"bandwidth": [0.5, 2.0]}, cv=3)
    yield "kernel_regression", smoother.fit(X, NUMBERS)
    logistic = GridSearchCV(LogisticRegression(), {"C": [0.01, 1.0]}, cv=3)
    yield "logistic", logistic.fit(X, THREE_CLASSES)


def estimators():
    for name, estimator in {
        "kernel_regression": KernelRegression(0.8),
        "gradient_descent": GradientDescentLogistic(0.02, max_iter=40),
        "rowwise_function": make_pipeline(fastcv.rowwise(np.tanh), StandardScaler(), Ridge()),
        "rowwise_step": make_pipeline(fastcv.rowwise(Normalizer()), KernelRegression()),
    }.items():
        yield f"{name}_unfitted", estimator
        yield name, estimator.fit(X, THREE_CLASSES if name == "gradient_descent" else NUMBERS)


def splitters():
    yield "string", fastcv.Undersampled("2x2", 1.5, random_state=3)
    yield "wrapped", fastcv.Undersampled(sk.LeaveOneGroupOut())
    yield "pairs", fastcv.Undersampled(sk.KFold(2).split(X), random_state=np.random.RandomState(1))


def exceptions():
    yield "no_fast_path", fastcv.NoFastPathError("no fast engine handles Lasso")
    yield "slow_path", fastcv.SlowPathWarning("refitting will take about 2 minutes")


def write(path, thing):
    stored = pickle.dumps(thing, protocol=5)
    values = use(pickle.loads(stored))
    lines = [f"{json.dumps(name)}: {json.dumps(value.tolist())}" for name, value in values.items()]
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    path.write_bytes(stored)


if __name__ == "__main__":
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=Path(fastcv.__file__).parent)
    if not head.startswith(b"3c6c264") or sklearn.__version__ != "1.6.0":
        raise SystemExit(__doc__)
    for kind in (results, comparisons, selections, searches, estimators, splitters, exceptions):
        folder = Path(__file__).parent / "pickles" / kind.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for name, thing in kind():
            if not (folder / f"{name}.pickle").exists():
                write(folder / f"{name}.pickle", thing)
