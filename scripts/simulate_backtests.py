"""Runs the simulations of backtests in docs/simulations.md, and prints their tables.

Usage: python scripts/simulate_backtests.py [regression | classification] [RUNS]

Every run draws a new series y = a + b + noise, whose three parts are independent AR(1) processes
with the same autocorrelation. So are a model's errors. One model sees only a and another only b,
so the two are exactly as good. A third sees a better predictor, which gives the test's power. A
classifier predicts whether y is positive. An interval's true value is the mean score of all runs.
"""

import sys
from itertools import product
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.signal import lfilter
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import fastcv
from fastcv.folds.folds import Folds

# A rate of 5% or 95% then has a standard error of about 1 point.
RUNS = 400
N_TRAINING_ROWS = 300
TEST_ROWS = (100, 1000)
AUTOCORRELATIONS = (0.0, 0.5, 0.8, 0.9)
OVERLAPPING_HORIZON = 12
OVERLAPPING_STRIDE = 3
SIGNIFICANCE_LEVEL = 0.05
# The better model sees this share of the noise's variance too, so its MSE is 20% lower.
EXPLAINED_NOISE = 0.4
LAYOUTS = ("one step", "overlapping", "five folds")


class Study(NamedTuple):
    """A kind of model, the metric that is tested, and the metrics that get an interval."""

    model: object
    tested: str
    with_interval: tuple[str, ...]
    layouts: tuple[str, ...]


STUDIES = {
    "regression": Study(Ridge(), "rmse", ("rmse", "mae", "r2"), LAYOUTS),
    "classification": Study(
        LinearDiscriminantAnalysis(),
        "brier_score",
        ("brier_score", "accuracy", "roc_auc"),
        layouts=("five folds",),
    ),
}


def autoregressive(rng, n_rows, n_series, rho):
    """Return independent stationary AR(1) series of variance 1, (rows, series)."""
    shocks = rng.normal(size=(n_rows, n_series))
    shocks[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks, axis=0)


def expanding_folds(layout, n_test_rows):
    """Return the folds of a layout. They are read once, as that takes longer than a run."""
    horizon, stride = {
        "one step": (1, 1),
        "overlapping": (OVERLAPPING_HORIZON, OVERLAPPING_STRIDE),
        "five folds": (n_test_rows // 5, n_test_rows // 5),
    }[layout]
    n_rows = N_TRAINING_ROWS + n_test_rows
    stops = range(N_TRAINING_ROWS, n_rows - horizon + 1, stride)
    pairs = [(np.arange(stop), np.arange(stop, stop + horizon)) for stop in stops]
    return Folds.from_pairs(pairs, n_rows)


def on_columns(model, columns):
    """Return a pipeline that gives the model only these columns."""
    return make_pipeline(fastcv.rowwise(lambda X: X[:, columns]), model)


def simulate(study, layout, n_test_rows, rho, n_runs):
    """Return how often each interval covers, and then the test's size and power."""
    rng = np.random.default_rng([n_test_rows, round(100 * rho), LAYOUTS.index(layout)])
    folds = expanding_folds(layout, n_test_rows)
    models = {
        "first": on_columns(study.model, [0]),
        "equal": on_columns(study.model, [1]),
        "better": on_columns(study.model, [1, 2]),
    }
    scoring = list(dict.fromkeys([study.tested, *study.with_interval]))
    scores = []
    intervals = []
    p_values = []
    for _ in range(n_runs):
        parts = autoregressive(rng, folds.n_rows, 4, rho)
        y = parts @ np.sqrt([1, 1, EXPLAINED_NOISE, 1 - EXPLAINED_NOISE])
        if is_classifier(study.model):
            y = y > 0
        comparison = fastcv.compare(models, parts[:, :3], y, cv=folds, scoring=scoring)
        result = comparison.results["first"]
        scores.append([result.pooled_scores[name][0] for name in study.with_interval])
        intervals.append([result.interval(name) for name in study.with_interval])
        p_values.append(comparison.differences["p_value"][:2])
    truth = np.nanmean(scores, axis=0)
    low, high = np.moveaxis(intervals, 2, 0)
    coverage = ((low <= truth) & (truth <= high)).mean(axis=0)
    rejections = (np.array(p_values) < SIGNIFICANCE_LEVEL).mean(axis=0)
    return [*coverage, *rejections]


def print_table(study, n_runs):
    """Print a Markdown table with a line for each setting."""
    covered = [f"{name} covered" for name in study.with_interval]
    header = ["Folds", "Test rows", "ρ", *covered, "False alarms", "Power"]
    print("| " + " | ".join(header) + " |")
    print("|---" * len(header) + "|")
    settings = list(product(study.layouts, TEST_ROWS, AUTOCORRELATIONS))
    all_rates = Parallel(n_jobs=-1)(
        delayed(simulate)(study, *setting, n_runs) for setting in settings
    )
    for (layout, n_test_rows, rho), rates in zip(settings, all_rates, strict=True):
        cells = [layout, f"{n_test_rows:,}", f"{rho:g}", *(f"{rate:.1%}" for rate in rates)]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if not word.isdigit()] or list(STUDIES)
    counts = [int(word) for word in sys.argv[1:] if word.isdigit()] or [RUNS]
    for name in names:
        print_table(STUDIES[name], counts[0])
        print()
