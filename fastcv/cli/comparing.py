"""Compares the models that `fastcv run` has run on the same folds."""

from __future__ import annotations

import math
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from fastcv.arrays import FloatArray
from fastcv.cli.files import atomically, can_plot, save_plot
from fastcv.cli.inputs import Inputs
from fastcv.cli.report import Report, finite_or_none
from fastcv.cli.result_folder import ResultFolder, name_with_digest
from fastcv.cli.stored_forecasts import stored_forecasts
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import METRICS, Metric, metric_named
from fastcv.results.comparison import Comparison, compare_scores
from fastcv.results.cv_result import CVResult
from fastcv.results.diebold_mariano import NAME as DIEBOLD_MARIANO
from fastcv.results.diebold_mariano import row_losses
from fastcv.results.gaps import Entry, Gaps, of_squared_errors


@dataclass(frozen=True)
class ModelRun:
    """One model's result on one kind of folds, just computed or read from its folder."""

    report: Report
    fold_scores: dict[str, FloatArray]
    """Each metric's scores, (folds,). The leading metric is first."""
    folder: ResultFolder | None
    """Where it is stored. None without --out, or if it could not be written."""
    result: CVResult | None
    """The result itself, unless it is reused. Its folder then has the predictions."""

    @property
    def is_reused(self) -> bool:
        """Whether it was read from its folder."""
        return self.result is None


def compare_runs(inputs: Inputs, runs: list[ModelRun], folds: Folds) -> Comparison:
    """Return the paired tests between the models, on the first metric."""
    metric_name = next(iter(runs[0].fold_scores))
    metric = metric_named(metric_name, len(inputs.class_counts))
    entries = {}
    for run in runs:
        pooled = run.report["scores"][metric_name]["pooled"]
        squared_errors = None
        if of_squared_errors(metric):
            squared_errors = _squared_errors(run, folds)
        entries[run.report["model"]] = Entry(
            fold_scores=run.fold_scores[metric_name],
            pooled=math.nan if pooled is None else pooled,
            squared_errors=squared_errors,
            row_losses=_row_losses(inputs, run, folds, metric),
        )
    if inputs.is_regression:
        gaps = Gaps(metric_name, metric, folds, numbers=inputs.y, groups=inputs.data.groups)
    else:
        gaps = Gaps(metric_name, metric, folds, labels=inputs.y, groups=inputs.data.groups)
    return compare_scores(entries, gaps)


def _squared_errors(run: ModelRun, folds: Folds) -> FloatArray:
    """Return a regression's mean squared error in each fold, (folds, targets)."""
    if run.result is not None:
        return run.result._squared_errors()
    assert run.folder is not None
    return run.folder.squared_errors(folds)


def _row_losses(
    inputs: Inputs, run: ModelRun, folds: Folds, metric: Metric | None
) -> FloatArray | None:
    """Return the loss of each forecast, which folds in time order are tested by."""
    if not folds.in_time_order:
        return None
    if run.result is not None:
        details = run.result._details
        return row_losses(details.held, details.kept, folds, metric)
    assert run.folder is not None
    held, fitted = stored_forecasts(run.folder, inputs, folds)
    return row_losses(held, fitted, folds, metric)


def save_comparison_plot(
    args: Namespace, cv: str, runs: list[ModelRun], comparison: Comparison
) -> None:
    """Save the comparison's picture under --out, if every run is stored there and it is not yet."""
    folder_names = [run.folder.path.name for run in runs if run.folder is not None]
    if len(folder_names) < len(runs) or not can_plot():
        return
    metric = METRICS.get(comparison.metric)
    identity: list[Any] = folder_names
    if metric is None or not metric.row_mean:
        # fastcv 0.1 drew the mean of the folds' differences, so its picture is not reused.
        identity = [folder_names, "pooled"]
    if comparison.test == DIEBOLD_MARIANO:  # earlier releases drew these folds without intervals
        identity = [folder_names, comparison.test]
    path = args.out / f"{name_with_digest(['comparison', cv], identity)}.png"
    if args.force or not path.exists():
        with atomically(path) as staging:
            save_plot(staging, comparison.plot)


def comparison_json(cv: str, comparison: Comparison) -> dict[str, Any]:
    """Return one of the "comparisons" of --json."""
    pairs = comparison.differences.to_dict("records")
    for pair in pairs:
        for name, value in pair.items():
            if not isinstance(value, str):
                pair[name] = finite_or_none(value)
    return {
        "cv": cv,
        "metric": comparison.metric,
        "test": comparison.test,
        "reason": comparison.reason,
        "pairs": pairs,
    }
