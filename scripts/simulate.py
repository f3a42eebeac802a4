"""The simulations of docs/comparing.md: `python scripts/simulate.py [STUDY ...]`.

Every run draws new data with 6 independent normal features. One model sees the first three and
the other the last three. All have the same effect on y, so the two are exactly as good.
"""

import sys
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold

import fastcv
from fastcv.folds.splitters import make_folds
from fastcv.results.comparison import compare_scores

N_ROWS = 200
TEST_RUNS = 1000
COVERAGE_RUNS = 400


def draw(seed, model, effect):
    stream = np.random.default_rng(seed)
    X = stream.normal(size=(N_ROWS, 6))
    y = effect * X.sum(axis=1) + stream.normal(size=N_ROWS)
    return X, y if model == "ridge" else (y > 0).astype(np.int64)


def draw_folds(seed, model, X, y, n_repeats, n_splits):
    kind, codes = (RepeatedKFold, None) if model == "ridge" else (RepeatedStratifiedKFold, y)
    splitter = kind(n_splits=n_splits, n_repeats=n_repeats, random_state=seed)
    return make_folds(splitter, X, y, N_ROWS, codes, {})


def evaluate(model, X, y, folds):
    estimator, metric = (
        (Ridge(), "rmse") if model == "ridge" else (LogisticRegression(), "accuracy")
    )
    return fastcv.evaluate(estimator, X, y, cv=folds, scoring=metric, n_jobs=1), metric


def fold_scores(model, X, y, folds):
    if model != "1-nn":
        result, metric = evaluate(model, X, y, folds)
        return result.fold_scores[metric]
    # The same as refitting KNeighborsClassifier(1), and much quicker.
    holders, _ = folds.holders(np.arange(len(folds)))
    distances = np.where(holders[:, :, None] == holders[:, None, :], np.inf, cdist(X, X))
    right = y[distances.argmin(axis=2)] == y
    return np.bincount(holders.ravel(), right.ravel()) / folds.tests.sizes


def false_alarms(model, effect):
    for shape in ((10, 10), (5, 2)):
        alarms = 0
        for seed in range(TEST_RUNS):
            X, y = draw(seed, model, effect)
            folds = draw_folds(seed, model, X, y, *shape)
            halves = {"first": X[:, :3], "last": X[:, 3:]}
            scores = {name: fold_scores(model, half, y, folds) for name, half in halves.items()}
            alarms += compare_scores(scores, "score", folds).differences["p_value"][0] < 0.05
        yield f"{shape[0]}x{shape[1]}: {alarms / TEST_RUNS:.1%} of {TEST_RUNS} runs"


def coverage(model, effect):
    """The truth is the pooled score's mean over all runs."""
    runs = []
    for seed in range(COVERAGE_RUNS):
        X, y = draw(seed, model, effect)
        result, metric = evaluate(model, X, y, draw_folds(seed, model, X, y, 10, 10))
        runs.append([*result.interval(metric), result.pooled_scores[metric].mean()])
    low, high, pooled = np.transpose(runs)
    covered = (low <= pooled.mean()) & (pooled.mean() <= high)
    yield f"{metric}: {covered.mean():.1%} of {COVERAGE_RUNS} runs"


STUDIES = {
    f"{study.__name__}:{model}:{name}": partial(study, model, effect)
    for study, models in (
        (false_alarms, ("ridge", "logistic", "1-nn")),
        (coverage, ("ridge", "logistic")),
    )
    for model in models
    for name, effect in (("signal", 1.0), ("noise", 0.0))
}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        if name not in STUDIES:
            sys.exit(f"unknown study {name!r}: use {', '.join(STUDIES)}")
        print(name, *STUDIES[name](), sep="  ", flush=True)
