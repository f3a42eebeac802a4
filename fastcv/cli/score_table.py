"""Lays out the table that `fastcv run` prints, with a column for each report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastcv.cli.report import Report, folds_in_words, headline_value
from fastcv.metrics.catalogue import METRICS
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
_ESTIMATES = ("apparent", "optimism", "corrected", ".632+")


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
    if any(report.get("optimism") for report in reports):
        notes.append(
            "Under the bootstrap, the first scores and their interval are out of bag: they are of "
            "the rows that each resample missed."
        )
    for report in reports:
        notes += _notes_of_report(report)
    header = ["model", *(report["model"] for report in reports)]
    return TextTable(title="", header=header, rows=rows, notes=notes)


def _rows(reports: Sequence[Report], metrics: list[str]) -> list[list[str]]:
    """Return the table's rows, each with its title in front. The first of the metrics leads."""
    rows = [["folds", *(folds_in_words(report) for report in reports)]]
    for metric in metrics:
        rows.append([metric_title(metric), *(_score_cell(report, metric) for report in reports)])
    intervals = [_interval_cell(report["interval"]) for report in reports]
    rows.append([f"pooled {metric_title(metrics[0])}, 95%", *intervals])
    rows += _optimism_rows(reports, metrics)
    test_sets = [report["permutation_test"] for report in reports if report["permutation_test"]]
    if test_sets:
        title = f"p-value, {test_sets[0]['permutations']:,} permutations"
        if test_sets[0].get("permute") == "groups":
            title += " of whole groups"
        rows.append([title, *(_p_value_cell(test["p_value"]) for test in test_sets)])
    rows.append(["engine", *(report["engine"] for report in reports)])
    rows.append(["time", *(duration(report["seconds"]) for report in reports)])
    return rows


def _optimism_rows(reports: Sequence[Report], metrics: list[str]) -> list[list[str]]:
    """Return the bootstrap's rows: four for the leading metric, and two for each other."""
    tables = [report.get("optimism") or {} for report in reports]
    rows = []
    for metric in metrics:
        if not any(metric in table for table in tables):
            continue
        estimates = _ESTIMATES if metric == metrics[0] else ("corrected", ".632+")
        for estimate in estimates:
            values = [table.get(metric, {}).get(estimate) for table in tables]
            cells = ["-" if value is None else number(value) for value in values]
            rows.append([f"{metric_title(metric)}, {estimate}", *cells])
    return rows


def metric_title(metric: str) -> str:
    """Return the name under which a metric is printed, such as "AUC" for "roc_auc"."""
    return _TITLES.get(metric, metric)


def _score_cell(report: Report, metric: str) -> str:
    """Return a metric's value, with its standard deviation over the folds where that has sense."""
    if metric not in report["scores"]:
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
