"""Runs the simulations of docs/simulations.md, but for those of backtests.

Usage: python scripts/simulate.py [STUDY ...]

A study is named by the start of its name, such as `auc` or `auc:60:loo`. Every run draws new data
with 6 independent normal features, which all have the same `effect` on y. In a comparison, one
model sees the first three and the other the last three, so the two are exactly as good. Each study
is a generator of the pieces of text to print.
"""

import sys
from functools import partial
from typing import NamedTuple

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
N_FEATURES = 6
TEST_RUNS = 1000
COVERAGE_RUNS = 400
# By the number of rows. A mean AUC then has a standard error of about 0.003.
AUC_RUNS = {60: 1200, 200: 400}
COEFFICIENT_RUNS = 200
SIGNIFICANCE_LEVEL = 0.05
METRIC_OF = {"ridge": "rmse", "logistic": "accuracy", "logistic-auc": "roc_auc"}
# Each feature's slope, beside noise with a standard deviation of 1.
SLOPES = {"signal": 1.0, "noise": 0.0}
# The distance between the classes' means in each feature. The best AUC is then 0.81.
AUC_EFFECTS = {"signal": 0.5, "noise": 0.0}
C_VALUES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
EXTREME_C_VALUES = (C_VALUES[0], C_VALUES[-1])
ROWS_IN_A_GROUP = 5


def draw_linear(seed, model, effect):
    """Return X and a y that is linear in it, with noise. A classifier gets the sign of that y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, N_FEATURES))
    y = effect * X.sum(axis=1) + rng.normal(size=N_ROWS)
    if model == "ridge":
        return X, y
    return X, (y > 0).astype(np.int64)


def draw_folds(seed, model, X, y, *, n_repeats, n_splits):
    """Return repeated K-fold `Folds`, which are stratified for a classifier."""
    if model == "ridge":
        splitter = RepeatedKFold(n_splits=n_splits, n_repeats=n_repeats, random_state=seed)
        return make_folds(splitter, X, y, n_rows=N_ROWS, codes=None, split_params={})
    splitter = RepeatedStratifiedKFold(n_splits=n_splits, n_repeats=n_repeats, random_state=seed)
    return make_folds(splitter, X, y, n_rows=N_ROWS, codes=y, split_params={})


def evaluate(model, X, y, folds):
    """Return the `CVResult` of the model with this name, on its metric."""
    estimator = Ridge() if model == "ridge" else LogisticRegression()
    return fastcv.evaluate(estimator, X, y, cv=folds, scoring=METRIC_OF[model], n_jobs=1)


def p_value_between_halves(model, X, y, folds):
    """Return the p-value between the model on the first half of the features and on the last."""
    halves = {"first": X[:, : N_FEATURES // 2], "last": X[:, N_FEATURES // 2 :]}
    entries = {name: comparison_entry(model, half, y, folds) for name, half in halves.items()}
    if model == "1-nn":
        gaps = Gaps("accuracy", METRICS["accuracy"], folds)
    else:
        metric = METRIC_OF[model]
        labels = None if model == "ridge" else y
        gaps = Gaps(metric, METRICS[metric], folds, labels=labels, numbers=y)
    return compare_scores(entries, gaps).differences["p_value"][0]


def comparison_entry(model, X, y, folds):
    """Cross-validate the model, and return its scores as a comparison takes them."""
    if model == "1-nn":
        return Entry(nearest_neighbour_accuracy(X, y, folds))
    metric = METRIC_OF[model]
    result = evaluate(model, X, y, folds)
    return Entry(
        fold_scores=result.fold_scores[metric],
        pooled=result._summary(metric).pooled,
        squared_errors=result._squared_errors() if model == "ridge" else None,
    )


def nearest_neighbour_accuracy(X, y, folds):
    """Return each fold's accuracy as refits of KNeighborsClassifier(1) would, but much sooner."""
    fold_of_row, _ = folds.fold_of_row_table(np.arange(len(folds)))  # (repeats, rows)
    in_same_fold = fold_of_row[:, :, None] == fold_of_row[:, None, :]
    distances = np.where(in_same_fold, np.inf, cdist(X, X))
    is_right = y[distances.argmin(axis=2)] == y
    return np.bincount(fold_of_row.ravel(), weights=is_right.ravel()) / folds.test_sets.sizes


def false_alarms(model, effect):
    """Yield how often the test finds a difference between two models that are equally good."""
    for n_repeats, n_splits in ((10, 10), (5, 2)):
        n_alarms = 0
        for seed in range(TEST_RUNS):
            X, y = draw_linear(seed, model, effect)
            folds = draw_folds(seed, model, X, y, n_repeats=n_repeats, n_splits=n_splits)
            if p_value_between_halves(model, X, y, folds) < SIGNIFICANCE_LEVEL:
                n_alarms += 1
        yield f"{n_repeats}x{n_splits}: {n_alarms / TEST_RUNS:.1%} of {TEST_RUNS} runs"


def coverage(model, effect):
    """Yield how often the interval covers the truth: the pooled score's mean over all runs."""
    metric = METRIC_OF[model]
    runs = []
    for seed in range(COVERAGE_RUNS):
        X, y = draw_linear(seed, model, effect)
        folds = draw_folds(seed, model, X, y, n_repeats=10, n_splits=10)
        result = evaluate(model, X, y, folds)
        low, high = result.interval(metric)
        runs.append([low, high, result.pooled_scores[metric].mean()])
    low, high, pooled = np.transpose(runs)
    truth = pooled.mean()
    is_covered = (low <= truth) & (truth <= high)
    yield f"{metric}: {is_covered.mean():.1%} of {COVERAGE_RUNS} runs"


def draw_classes(seed, *, n_rows, effect, n_features=N_FEATURES, n_positives=None):
    """Return X, y and groups. The two classes are shuffled, and by default of equal size.

    A group's rows are all of one class.
    """
    if n_positives is None:
        n_positives = n_rows // 2
    rng = np.random.default_rng([n_rows, seed])
    ranks = rng.permutation(n_rows)
    y = (ranks >= n_rows - n_positives).astype(np.int64)
    X = rng.normal(size=(n_rows, n_features)) + effect * y[:, None]
    return X, y, ranks // ROWS_IN_A_GROUP


def true_auc(model, effect):
    """Return the AUC of a fitted scaler and logistic regression on new rows.

    Their scores are normal within each class, so the AUC follows from the slopes.
    """
    slopes = model[-1].coef_[0] / model[0].scale_
    return ndtr(effect * slopes.sum() / np.sqrt(2 * slopes @ slopes))


def fold_options(scheme, groups):
    """Return `evaluate`'s keywords for a `cv` string, or for "logo": leave one group out."""
    if scheme == "logo":
        return {"cv": "loo", "groups": groups}
    return {"cv": scheme}


class AucRun(NamedTuple):
    """The AUC that one cross-validation reports, with its interval, and the true one."""

    low: float
    high: float
    reported: float
    truth: float
    """The AUC on new rows of the model that is fitted on all the rows of this run."""


def auc_run(X, y, *, effect, C, **options):
    """Cross-validate a scaler and logistic regression. The options go to `evaluate`."""
    classifier = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10)
    model = make_pipeline(StandardScaler(), classifier)
    result = fastcv.evaluate(model, X, y, scoring="roc_auc", n_jobs=1, **options)
    reported = result.pooled_scores["roc_auc"].mean()
    low, high = result.interval("roc_auc")
    return AucRun(low=low, high=high, reported=reported, truth=true_auc(model.fit(X, y), effect))


def describe_auc_runs(runs):
    """Return the mean true AUC, the bias of the reported one and the coverage, in words."""
    low, high, reported, truth = np.transpose(runs)
    is_covered = (low <= truth) & (truth <= high)
    bias = np.mean(reported - truth)
    return f"true {truth.mean():.3f}, bias {bias:+.3f}, covered {is_covered.mean():.1%}"


def auc(n_rows, scheme, effect):
    """Yield the AUC's bias and its interval's coverage for each C, with classes of equal size."""
    for C in C_VALUES:
        runs = []
        for seed in range(AUC_RUNS[n_rows]):
            X, y, groups = draw_classes(seed, n_rows=n_rows, effect=effect)
            options = fold_options(scheme, groups)
            runs.append(auc_run(X, y, effect=effect, C=C, random_state=seed, **options))
        yield f"\n  C={C:g}: {describe_auc_runs(runs)}"


def rare_class(effect):
    """Yield the AUC's bias and its interval's coverage with few positives, for C = 1."""
    for n_positives in (3, 5, 10):
        for scheme in ("loo", f"5x{n_positives}"):
            runs = []
            for seed in range(COVERAGE_RUNS):
                X, y, _ = draw_classes(seed, n_rows=100, effect=effect, n_positives=n_positives)
                runs.append(auc_run(X, y, effect=effect, C=1.0, cv=scheme, random_state=seed))
            yield f"\n  {n_positives} of 100, {scheme}: {describe_auc_runs(runs)}"


def forecasts(effect):
    """Yield the bias and coverage of the AUC of 80 forecasts, each one row ahead, in 100 rows."""
    splitter = TimeSeriesSplit(n_splits=80, test_size=1)
    for C in EXTREME_C_VALUES:
        runs = []
        for seed in range(COVERAGE_RUNS):
            X, y, _ = draw_classes(seed, n_rows=100, effect=effect)
            runs.append(auc_run(X, y, effect=effect, C=C, cv=splitter))
        yield f"\n  C={C:g}: {describe_auc_runs(runs)}"


def coefficients(n_rows, scheme):
    """Yield the share of the coefficient plot's intervals that exclude zero, on pure noise."""
    ax = Figure().subplots()
    for n_features in (N_FEATURES, 100):
        for C in EXTREME_C_VALUES:
            excludes_zero = []
            for seed in range(COEFFICIENT_RUNS):
                X, y, groups = draw_classes(seed, n_rows=n_rows, effect=0.0, n_features=n_features)
                model = make_pipeline(StandardScaler(), LogisticRegression(C=C))
                options = fold_options(scheme, groups)
                result = fastcv.evaluate(
                    model, X, y, coefficients=True, random_state=seed, n_jobs=1, **options
                )
                excludes_zero += [low * high > 0 for low, high in plotted_intervals(result, ax)]
            yield f"\n  {n_features} features, C={C:g}: {np.mean(excludes_zero):.1%} exclude zero"


def plotted_intervals(result, ax):
    """Return the ends of each bar that the coefficient plot draws, and leave `ax` empty again."""
    bars = result.plot("coefficients", ax).collections[-1].get_segments()
    for artist in (*ax.lines, *ax.collections):
        artist.remove()
    return [(start[0], end[0]) for start, end in bars]


def all_studies():
    """Return every study by its name, as a function of no arguments."""
    studies = {}
    for model in ("ridge", "logistic", "logistic-auc", "1-nn"):
        for name, effect in SLOPES.items():
            studies[f"false_alarms:{model}:{name}"] = partial(false_alarms, model, effect)
    for model in ("ridge", "logistic"):
        for name, effect in SLOPES.items():
            studies[f"coverage:{model}:{name}"] = partial(coverage, model, effect)
    for n_rows in AUC_RUNS:
        for scheme in ("loo", "10x10", "logo"):
            for name, effect in AUC_EFFECTS.items():
                studies[f"auc:{n_rows}:{scheme}:{name}"] = partial(auc, n_rows, scheme, effect)
            studies[f"coefficients:{n_rows}:{scheme}"] = partial(coefficients, n_rows, scheme)
    for study in (rare_class, forecasts):
        for name, effect in AUC_EFFECTS.items():
            studies[f"{study.__name__}:{name}"] = partial(study, effect)
    return studies


def main():
    """Run and print the studies whose names start with an argument, or all of them."""
    studies = all_studies()
    for prefix in sys.argv[1:] or [""]:
        names = [name for name in studies if name.startswith(prefix)]
        if not names:
            sys.exit(f"unknown study {prefix!r}: use {', '.join(studies)}")
        for name in names:
            print(name, *studies[name](), sep="  ", flush=True)


if __name__ == "__main__":
    main()
