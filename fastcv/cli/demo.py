"""`fastcv demo`: times exact cross-validation beside scikit-learn's loop over the folds."""

from __future__ import annotations

import time
from argparse import Namespace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from fastcv.api.evaluate import evaluate
from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.cli.textbook import descent_on_iris, error_estimates
from fastcv.results.cv_result import CVResult
from fastcv.results.table import TextTable, duration, number

_HEADER = ["folds", "error rate", "fastcv", "naive loop", "ratio", "largest gap", "folds checked"]
_GENERATED_COLUMNS = 50
# On the generated data, the naive loop would take hours, so only this many folds are refitted.
_SAMPLED_REFITS = 10
# Few, because threads that spin on a busy machine make each fit many times slower.
_TRIAL_FOLDS = 3

_Splits = list[tuple[IntArray, IntArray]]


def generated(n_rows: int, n_columns: int, seed: int = 0) -> tuple[FloatArray, IntArray]:
    """Return X, whose Gaussian columns have correlation 0.5^|i − j|, and y of two classes.

    The classes overlap: y follows a logistic model whose logits have a standard deviation of 2.
    """
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(np.arange(n_columns), np.arange(n_columns)))
    X = rng.standard_normal((n_rows, n_columns)) @ np.linalg.cholesky(0.5**lags).T
    signal = X @ rng.standard_normal(n_columns)
    logits = 2 * signal / signal.std()
    y = (logits + rng.logistic(size=n_rows) > 0).astype(np.int64)
    return X, y


def command(_: Namespace) -> None:
    """Run the demo at its full size."""
    run_demo()


def run_demo(n_generated: int = 100_000) -> None:
    """Print the timings on real data and on so many generated rows, then the textbook exercise."""
    model = make_pipeline(StandardScaler(), LogisticRegression())
    print("Model: StandardScaler + LogisticRegression, with the scaler fitted inside each fold.")
    print("Loading the kernels (the first run compiles them)...", flush=True)
    X, y = generated(n_rows=5000, n_columns=10)
    evaluate(model, X, y, cv="loo", progress=False)
    print(f"\n{_time_breast_cancer(model)}", flush=True)
    print(f"\n{_time_generated(model, n_generated)}")
    print(
        "\nThe naive loop is scikit-learn with its default solver, one fold after another, with"
        "\nor without BLAS threads, whichever is faster. The gap is to refits that are run to"
        "\nconvergence, in logits, relative to max(1, |logit|)."
    )
    print(f"\n{error_estimates()}", flush=True)
    print(f"\n{descent_on_iris()}")


def _time_breast_cancer(model: BaseEstimator) -> TextTable:
    """Return the timings of leave-one-out and 10x10-fold, with every fold verified."""
    X, y = load_breast_cancer(return_X_y=True)
    splitters = {
        "leave-one-out": LeaveOneOut(),
        "10x10-fold": RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0),
    }
    rows = []
    for name, splitter in splitters.items():
        evaluate(model, X, y, cv=splitter, progress=False)  # so that no loading is timed
        result = evaluate(model, X, y, cv=splitter, scoring="error_rate", verify=len(y))
        naive_seconds = _naive_seconds(model, X, y, list(splitter.split(X, y)))
        rows.append(_table_row(name, result, naive_seconds, is_estimate=False))
    return TextTable(f"Breast cancer, {X.shape[0]} rows x {X.shape[1]} columns", _HEADER, rows)


def _time_generated(model: BaseEstimator, n_rows: int) -> TextTable:
    """Return the timing of leave-one-out on generated data, with the naive loop's extrapolated."""
    X, y = generated(n_rows, _GENERATED_COLUMNS)
    result = evaluate(model, X, y, cv="loo", scoring="error_rate", verify=_SAMPLED_REFITS)
    all_rows = np.arange(n_rows)
    splits = [(np.delete(all_rows, row), np.array([row])) for row in range(_SAMPLED_REFITS)]
    naive_seconds = _naive_seconds(model, X, y, splits) * n_rows / _SAMPLED_REFITS
    return TextTable(
        title=f"Generated, {n_rows:,} rows x {_GENERATED_COLUMNS} columns",
        header=_HEADER,
        rows=[_table_row("leave-one-out", result, naive_seconds, is_estimate=True)],
        notes=[f"~ The naive time is an estimate, from {_SAMPLED_REFITS} sampled refits."],
    )


def _naive_seconds(model: BaseEstimator, X: Array, y: Array, splits: _Splits) -> float:
    """Time the loop at its best: on one thread, or with BLAS's threads if they win a trial."""

    def time_loop(cv: _Splits) -> float:
        started = time.perf_counter()
        cross_val_score(model, X, y, cv=cv)
        return time.perf_counter() - started

    with threadpool_limits(1):
        serial_seconds = time_loop(splits)
    trial_splits = splits[:_TRIAL_FOLDS]
    threaded_per_fold = time_loop(trial_splits) / len(trial_splits)
    if threaded_per_fold >= serial_seconds / len(splits):
        return serial_seconds
    return min(serial_seconds, time_loop(splits))


def _table_row(
    name: str, result: CVResult, naive_seconds: float, *, is_estimate: bool
) -> list[str]:
    """Return the cells under `_HEADER`. What rests on an estimated naive time gets a "~"."""
    mark = "~" if is_estimate else ""
    gap = "-" if result.verify_gap is None else f"{result.verify_gap:.0e}"
    return [
        name,
        number(result.fold_scores["error_rate"].mean()),
        duration(result.seconds),
        mark + duration(naive_seconds),
        f"{mark}{naive_seconds / result.seconds:,.0f}x",
        gap,
        str(result.n_verified),
    ]
