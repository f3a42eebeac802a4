"""`fastcv demo`."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from fastcv.api.evaluate import evaluate
from fastcv.arrays import Array, FloatArray
from fastcv.cli.textbook import descent_on_iris, error_estimates
from fastcv.results.cv_result import CVResult
from fastcv.results.table import Table, duration, number

_HEADER = ["folds", "error rate", "fastcv", "naive loop", "ratio", "largest gap", "folds checked"]
_SAMPLED_REFITS = 10
# Few, because threads that spin on a busy machine make each fit many times slower.
_TRIAL_FOLDS = 3


def generated(n_rows: int, n_columns: int, seed: int = 0) -> tuple[FloatArray, Array]:
    """Gaussian columns with correlation 0.5^|i − j|, and two classes that overlap."""
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(np.arange(n_columns), np.arange(n_columns)))
    X = rng.standard_normal((n_rows, n_columns)) @ np.linalg.cholesky(0.5**lags).T
    signal = X @ rng.standard_normal(n_columns)
    return X, (2 * signal / signal.std() + rng.logistic(size=n_rows) > 0).astype(np.int64)


def command(_: object) -> None:
    run_demo()


def run_demo(n_generated: int = 100_000) -> None:
    model = make_pipeline(StandardScaler(), LogisticRegression())
    print("Model: StandardScaler + LogisticRegression, with the scaler fitted inside each fold.")
    print("Loading the kernels (the first run compiles them)...", flush=True)
    evaluate(model, *generated(5000, 10), cv="loo", progress=False)
    print("", _breast_cancer(model), sep="\n", flush=True)
    print("", _large(model, n_generated), sep="\n")
    print(
        "\nThe naive loop is scikit-learn with its default solver, one fold after another, with"
        "\nor without BLAS threads, whichever is faster. The gap is to refits that are run to"
        "\nconvergence, in logits, relative to max(1, |logit|)."
    )
    print("", error_estimates(), sep="\n", flush=True)
    print("", descent_on_iris(), sep="\n")


def _breast_cancer(model: Any) -> Table:
    X, y = load_breast_cancer(return_X_y=True)
    repeated = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    rows = []
    for name, splitter in (("leave-one-out", LeaveOneOut()), ("10x10-fold", repeated)):
        evaluate(model, X, y, cv=splitter, progress=False)
        result = evaluate(model, X, y, cv=splitter, scoring="error_rate", verify=len(y))
        rows.append(_row(name, result, _naive_seconds(model, X, y, list(splitter.split(X, y)))))
    return Table(f"Breast cancer, {X.shape[0]} rows x {X.shape[1]} columns", _HEADER, rows)


def _large(model: Any, n_rows: int) -> Table:
    X, y = generated(n_rows, 50)
    result = evaluate(model, X, y, cv="loo", scoring="error_rate", verify=_SAMPLED_REFITS)
    rows = np.arange(n_rows)
    sample = [(np.delete(rows, row), [row]) for row in range(_SAMPLED_REFITS)]
    naive = _naive_seconds(model, X, y, sample) * n_rows / _SAMPLED_REFITS
    note = f"~ The naive time is an estimate, from {_SAMPLED_REFITS} sampled refits."
    row = _row("leave-one-out", result, naive, "~")
    return Table(f"Generated, {n_rows:,} rows x 50 columns", _HEADER, [row], [note])


def _naive_seconds(model: Any, X: Array, y: Array, splits: list[Any]) -> float:
    """The loop at its best: on one thread, or with BLAS's threads if they win a short trial."""

    def seconds(some: list[Any]) -> float:
        started = time.perf_counter()
        cross_val_score(model, X, y, cv=some)
        return time.perf_counter() - started

    with threadpool_limits(1):
        serial = seconds(splits)
    trial = splits[:_TRIAL_FOLDS]
    if seconds(trial) / len(trial) >= serial / len(splits):
        return serial
    return min(serial, seconds(splits))


def _row(name: str, result: CVResult, naive: float, mark: str = "") -> list[str]:
    return [
        name,
        number(result.fold_scores["error_rate"].mean()),
        duration(result.seconds),
        mark + duration(naive),
        f"{mark}{naive / result.seconds:,.0f}x",
        "-" if result.verify_gap is None else f"{result.verify_gap:.0e}",
        str(result.n_verified),
    ]
