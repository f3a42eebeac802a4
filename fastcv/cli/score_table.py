"""Lays out the tables that `fastcv run` prints. The main one has a column for each report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fastcv.cli.report import Report, folds_in_words, headline_value
from fastcv.metrics.catalogue import METRICS
from fastcv.results.optimism import PRINTED_COLUMNS, out_of_bag_misleads, printed_estimates
from fastcv.results.table import TextTable, duration, number

_TITLES = {
    "error_rate": "error rate",
    "matthews_corrcoef": "MCC",
    "roc_auc": "AUC",
    "roc_auc_ovr": "AUC (one-vs-rest)",
    "balanced_accuracy": "balanced accuracy",
    "rmse": "RMSE",
    "press": "PRESS",
    "q2": "Q²",
}


def make_table(reports: Sequence[Report], *, has_rare_class: bool) -> TextTable:
    """Return the table of scores. `has_rare_class` says that one has decided which metric leads."""
    metrics = list(dict.fromkeys(name for report in reports for name in report["scores"]))
    leading_title = metric_title(metrics[0])
    rows = _rows(reports, metrics)

    notes = [""]  # an empty line sets them apart
    if has_rare_class:
        notes.append(
            f"A class is rare, so {leading_title} leads, tunes, tests and compares; --scoring "
            "chooses another metric."
        )
    if any("±" in cell for row in rows for cell in row):
        notes.append(
            "Scores are pooled over the folds. ± is their standard deviation, which is no "
            "confidence interval."
        )
    for report in reports:
        notes += _notes_of_report(report)
    header = ["model", *(report["model"] for report in reports)]
    return TextTable(title="", header=header, rows=rows, notes=notes)


def _rows(reports: Sequence[Report], metrics: list[str]) -> list[list[str]]:
    """Return the table's rows, each with its title in front. The first of the metrics leads."""
    rows = [["folds", *map(_folds_cell, reports)]]
    for metric in metrics:
        rows.append([metric_title(metric), *(_score_cell(report, metric) for report in reports)])
    intervals = [
        "-" if _hides(report, metrics[0]) else _interval_cell(report["interval"])
        for report in reports
    ]
    rows.append([f"pooled {metric_title(metrics[0])}, 95%", *intervals])
    test_sets = [report["permutation_test"] for report in reports if report["permutation_test"]]
    if test_sets:
        title = f"p-value, {test_sets[0]['permutations']:,} permutations"
        if test_sets[0].get("permute") == "groups":
            title += " of whole groups"
        rows.append([title, *(_p_value_cell(test["p_value"]) for test in test_sets)])
    rows.append(["engine", *(report["engine"] for report in reports)])
    rows.append(["time", *(duration(report["seconds"]) for report in reports)])
    return rows


def further_tables(reports: Sequence[Report]) -> list[TextTable]:
    """Return the tables under the main one: the bootstrap's estimates, and each target's scores."""
    tables = []
    for report in reports:
        heading = f"{report['model']}, {report['cv']}"
        if report.get("optimism"):
            rows = [_optimism_row(report, metric) for metric in report["optimism"]]
            tables.append(TextTable(f"Optimism of {heading}", ["metric", *PRINTED_COLUMNS], rows))
        if by_target := report.get("target_scores"):
            header = ["target", *map(metric_title, by_target[0]["scores"])]
            rows = [
                [line["target"], *(number(_or_nan(score)) for score in line["scores"].values())]
                for line in by_target
            ]
            title = f"Each target of {heading}; the first table has their mean"
            tables.append(TextTable(title, header, rows))
    return tables


def _optimism_row(report: Report, metric: str) -> list[str]:
    """Return a metric's title, its out-of-bag score and its line of the optimism."""
    out_of_bag = _or_nan(headline_value(report["scores"][metric]))
    line = {column: _or_nan(value) for column, value in report["optimism"][metric].items()}
    estimates = printed_estimates(METRICS.get(metric), out_of_bag, line)
    return [metric_title(metric), *map(number, estimates)]


def _or_nan(value: float | None) -> float:
    """Return a number of a report, where None stands for NaN."""
    return math.nan if value is None else value


def _hides(report: Report, metric: str) -> bool:
    """Return whether the main table leaves out a score, as it is out of bag and would mislead."""
    return bool(report.get("optimism")) and out_of_bag_misleads(METRICS.get(metric))


def metric_title(metric: str) -> str:
    """Return the name under which a metric is printed, such as "AUC" for "roc_auc"."""
    return _TITLES.get(metric, metric)


def _folds_cell(report: Report) -> str:
    if report.get("optimism"):
        return f"{folds_in_words(report)}, out of bag"
    return folds_in_words(report)


def _score_cell(report: Report, metric: str) -> str:
    """Return a metric's value, with its standard deviation over the folds where that has sense."""
    if metric not in report["scores"] or _hides(report, metric):
        return "-"
    score = report["scores"][metric]
    value = headline_value(score)
    if value is None:
        return "-"
    has_fold_scores = metric in METRICS and not METRICS[metric].only_pooled
    if score["std"] is None or report["one_row_folds"] or not has_fold_scores:
        return number(value)
    return f"{number(value)} ± {number(score['std'])}"


def _interval_cell(interval: dict[str, Any] | None) -> str:
    if interval is None or interval["low"] is None or interval["high"] is None:
        return "-"
    return f"{number(interval['low'])} to {number(interval['high'])}"


def _p_value_cell(p_value: float | None) -> str:
    if p_value is None:
        return "-"
    return f"{p_value:.4g}"


def _notes_of_report(report: Report) -> list[str]:
    """Return a report's notes behind its model and folds. A metric's name becomes its title."""
    notes = []
    for note in report["notes"]:
        # A folder of fastcv 0.1 has a note on which value to read, and the table shows just that.
        if "on each fold alone" in note:
            continue
        first_word, _, rest = note.partition(" ")
        notes.append(f"{report['model']}, {report['cv']}: {metric_title(first_word)} {rest}")
    return notes
