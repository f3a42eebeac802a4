"""The simulations of docs/comparing.md and docs/ranking.md: `python scripts/simulate.py [STUDY]`.

A study is named by the start of its name, such as `auc` or `auc:60:loo`. Every run draws new data
with 6 independent normal features, which all have the same effect on y. In a comparison, one model
sees the first three and the other the last three, so the two are exactly as good.
"""

import sys
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from fastcv.folds.splitters import make_folds
from fastcv.metrics.catalogue import METRICS
from fastcv.results.comparison import compare_scores
from fastcv.results.gaps import Entry, Gaps

N_ROWS = 200
TEST_RUNS = 1000
COVERAGE_RUNS = 400
# By the number of rows. A mean AUC then has a standard error of about 0.003.
AUC_RUNS = {60: 1200, 200: 400}
COEFFICIENT_RUNS = 200
METRIC_OF = {"ridge": "rmse", "logistic": "accuracy", "logistic-auc": "roc_auc"}
# The distance between the classes' means in each feature. The best AUC is then 0.81.
AUC_EFFECTS = {"signal": 0.5, "noise": 0.0}
STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
ROWS_IN_A_GROUP = 5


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
    estimator = Ridge() if model == "ridge" else LogisticRegression()
    metric = METRIC_OF[model]
    return fastcv.evaluate(estimator, X, y, cv=folds, scoring=metric, n_jobs=1), metric


def p_value(model, halves, y, folds):
    if model == "1-nn":
        entries = {name: Entry(nearest_accuracy(X, y, folds)) for name, X in halves.items()}
        gaps = Gaps("accuracy", METRICS["accuracy"], folds)
        return compare_scores(entries, gaps).differences["p_value"][0]
    entries = {}
    for name, X in halves.items():
        result, metric = evaluate(model, X, y, folds)
        squares = result._squared_errors() if model == "ridge" else None
        entries[name] = Entry(result.fold_scores[metric], result._summary(metric).pooled, squares)
    labels = None if model == "ridge" else y
    gaps = Gaps(metric, METRICS[metric], folds, labels=labels, numbers=y)
    return compare_scores(entries, gaps).differences["p_value"][0]


def nearest_accuracy(X, y, folds):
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
            alarms += p_value(model, halves, y, folds) < 0.05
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


def draw_classes(seed, n_rows, effect, n_features=6, n_positives=None):
    """Two classes in a random order, by default of equal size, and groups of one class."""
    stream = np.random.default_rng([n_rows, seed])
    places = stream.permutation(n_rows)
    y = (places >= n_rows - (n_positives or n_rows // 2)).astype(np.int64)
    X = stream.normal(size=(n_rows, n_features)) + effect * y[:, None]
    return X, y, places // ROWS_IN_A_GROUP


def true_auc(model, effect):
    """Of a fitted scaler and logistic regression on new rows, whose scores are normal."""
    slopes = model[-1].coef_[0] / model[0].scale_
    return ndtr(effect * slopes.sum() / np.sqrt(2 * slopes @ slopes))


def scheme_of(scheme, groups):
    return {"cv": "loo", "groups": groups} if scheme == "logo" else {"cv": scheme}


def auc_run(X, y, effect, C, **options):
    """The ends of the interval, the reported AUC and the true one."""
    last = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10)
    model = make_pipeline(StandardScaler(), last)
    result = fastcv.evaluate(model, X, y, scoring="roc_auc", n_jobs=1, **options)
    reported = result.pooled_scores["roc_auc"].mean()
    return *result.interval("roc_auc"), reported, true_auc(model.fit(X, y), effect)


def auc_figures(runs):
    low, high, reported, truth = np.transpose(runs)
    covered = (low <= truth) & (truth <= high)
    bias = np.mean(reported - truth)
    return f"true {truth.mean():.3f}, bias {bias:+.3f}, covered {covered.mean():.1%}"


def auc(n_rows, scheme, effect):
    """The truth is the AUC on new rows of the model that is fitted on all the rows of that run."""
    for C in STRENGTHS:
        runs = []
        for seed in range(AUC_RUNS[n_rows]):
            X, y, groups = draw_classes(seed, n_rows, effect)
            runs.append(auc_run(X, y, effect, C, random_state=seed, **scheme_of(scheme, groups)))
        yield f"\n  C={C:g}: {auc_figures(runs)}"


def rare_class(effect):
    """The AUC's interval with few positives, for C = 1. The truth is as in `auc`."""
    for n_positives in (3, 5, 10):
        for scheme in ("loo", f"5x{n_positives}"):
            runs = []
            for seed in range(COVERAGE_RUNS):
                X, y, _ = draw_classes(seed, 100, effect, n_positives=n_positives)
                runs.append(auc_run(X, y, effect, 1.0, cv=scheme, random_state=seed))
            yield f"\n  {n_positives} of 100, {scheme}: {auc_figures(runs)}"


def forecasts(effect):
    """The AUC of 80 forecasts, each one row ahead, among 100 rows."""
    for C in (STRENGTHS[0], STRENGTHS[-1]):
        runs = []
        for seed in range(COVERAGE_RUNS):
            X, y, _ = draw_classes(seed, 100, effect)
            runs.append(auc_run(X, y, effect, C, cv=TimeSeriesSplit(80, test_size=1)))
        yield f"\n  C={C:g}: {auc_figures(runs)}"


def coefficients(n_rows, scheme):
    """On noise: the share of the intervals that the coefficient plot draws which exclude zero."""
    ax = Figure().subplots()
    for n_features in (6, 100):
        for C in (STRENGTHS[0], STRENGTHS[-1]):
            excluded = []
            for seed in range(COEFFICIENT_RUNS):
                X, y, groups = draw_classes(seed, n_rows, 0.0, n_features)
                model = make_pipeline(StandardScaler(), LogisticRegression(C=C))
                options = scheme_of(scheme, groups) | {"random_state": seed, "n_jobs": 1}
                result = fastcv.evaluate(model, X, y, coefficients=True, **options)
                bars = result.plot("coefficients", ax).collections[-1].get_segments()
                excluded += [left[0] * right[0] > 0 for left, right in bars]
                for artist in (*ax.lines, *ax.collections):
                    artist.remove()
            yield f"\n  {n_features} features, C={C:g}: {np.mean(excluded):.1%} exclude zero"


STUDIES = {
    f"{study.__name__}:{model}:{name}": partial(study, model, effect)
    for study, models in (
        (false_alarms, ("ridge", "logistic", "logistic-auc", "1-nn")),
        (coverage, ("ridge", "logistic")),
    )
    for model in models
    for name, effect in (("signal", 1.0), ("noise", 0.0))
}
for n_rows in AUC_RUNS:
    for scheme in ("loo", "10x10", "logo"):
        for name, effect in AUC_EFFECTS.items():
            STUDIES[f"auc:{n_rows}:{scheme}:{name}"] = partial(auc, n_rows, scheme, effect)
        STUDIES[f"coefficients:{n_rows}:{scheme}"] = partial(coefficients, n_rows, scheme)
for study in (rare_class, forecasts):
    for name, effect in AUC_EFFECTS.items():
        STUDIES[f"{study.__name__}:{name}"] = partial(study, effect)

if __name__ == "__main__":
    for start in sys.argv[1:] or [""]:
        chosen = [name for name in STUDIES if name.startswith(start)]
        if not chosen:
            sys.exit(f"unknown study {start!r}: use {', '.join(STUDIES)}")
        for name in chosen:
            print(name, *STUDIES[name](), sep="  ", flush=True)
