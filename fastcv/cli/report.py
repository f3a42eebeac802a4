"""One model's result on one kind of folds as JSON, and several of those as a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastcv.cli.models import Model
from fastcv.metrics.catalogue import METRICS
from fastcv.results.cv_report import notes_of
from fastcv.results.cv_result import CVResult, Summary
from fastcv.results.table import Table, duration, number

_TITLES = {"error_rate": "error rate", "matthews_corrcoef": "MCC", "roc_auc": "AUC", "rmse": "RMSE"}
_TITLES |= {"roc_auc_ovr": "AUC (one-vs-rest)", "press": "PRESS", "q2": "Q²"}
_TITLES |= {"balanced_accuracy": "balanced accuracy"}


def finite(value: Any) -> float | None:
    """JSON has no NaN."""
    return float(value) if value is not None and math.isfinite(value) else None


def _plain(value: Any) -> Any:
    """A grid's value as JSON can hold it."""
    exact = isinstance(value, str | int | None) or (
        isinstance(value, float) and math.isfinite(value)
    )
    return value if exact else str(value)


def make_report(
    model: Model, cv: str, result: CVResult, press: bool, auc_leads: bool
) -> dict[str, Any]:
    if result.best_params:
        result = replace(result, best_params=[x and model.as_typed(x) for x in result.best_params])
    summaries = {name: result._summary(name) for name in result.fold_scores}
    if "q2" in summaries:  # Q² is the pooled value by definition
        summaries["q2"] = Summary(summaries["q2"].pooled, math.nan, summaries["q2"].pooled)
    if press:
        summaries["press"] = Summary(result.press, math.nan, result.press)
    scores = {
        name: {part: finite(value) for part, value in summary._asdict().items()}
        for name, summary in summaries.items()
    }
    leading = next(iter(result.fold_scores))
    interval = None
    if scores[leading]["pooled"] is not None and result._details.metrics[leading]:
        low, high = map(finite, result.interval(leading))
        interval = {"metric": leading, "level": 0.95, "low": low, "high": high}
    folds = result._details.folds
    return {
        "model": model.name,
        "steps": model.steps,
        "cv": cv,
        "folds": len(folds),
        "one_row_folds": folds.tests.single_rows,
        "engine": result.engine,
        "reason": result.reason,
        "seconds": result.seconds,
        "scores": scores,
        "interval": interval,
        "auc_interval": interval if auc_leads else None,
        "best_params": result.best_params
        and [
            chosen and {name: _plain(value) for name, value in chosen.items()}
            for chosen in result.best_params
        ],
        "permutation_test": None,
        "rescued": result.n_rescued,
        "verify_gap": finite(result.verify_gap),
        "notes": [note for note in notes_of(result) if not note.startswith(("PRESS", "Positive"))],
    }


def folds_in_words(report: dict[str, Any]) -> str:
    return report["cv"] + ", undersampled" * report["undersampled"]


def headline(score: dict[str, Any]) -> float | None:
    """The pooled value, or the mean over the folds for a scorer that has none."""
    return score["mean"] if score["pooled"] is None else score["pooled"]


def _cell(report: dict[str, Any], name: str) -> str:
    score = report["scores"].get(name)
    if score is None or (value := headline(score)) is None:
        return "-"
    spreads = name in METRICS and not METRICS[name].only_pooled
    if score["std"] is None or report["one_row_folds"] or not spreads:
        return number(value)
    return f"{number(value)} ± {number(score['std'])}"


def _interval(interval: dict[str, Any] | None) -> str:
    if interval is None or None in (interval["low"], interval["high"]):
        return "-"
    return f"{number(interval['low'])} to {number(interval['high'])}"


def _titled(note: str) -> str:
    first, _, rest = note.partition(" ")
    return f"{_TITLES.get(first, first)} {rest}"


def make_table(reports: Sequence[dict[str, Any]], rare_class: bool) -> Table:
    """A column for each model and kind of folds. A rare class may have chosen the first metric."""
    metrics = list(dict.fromkeys(name for report in reports for name in report["scores"]))
    leading = _TITLES.get(metrics[0], metrics[0])
    rows = [["folds", *map(folds_in_words, reports)]]
    rows += [
        [_TITLES.get(name, name), *(_cell(report, name) for report in reports)] for name in metrics
    ]
    rows += [[f"pooled {leading}, 95%", *(_interval(report["interval"]) for report in reports)]]
    if tests := [test for report in reports if (test := report["permutation_test"])]:
        title = f"p-value, {tests[0]['permutations']:,} permutations"
        rows += [[title, *("-" if (p := t["p_value"]) is None else f"{p:.4g}" for t in tests)]]
    rows += [["engine", *(report["engine"] for report in reports)]]
    rows += [["time", *(duration(report["seconds"]) for report in reports)]]
    notes = []
    if rare_class:
        notes.append(
            f"A class is rare, so {leading} leads, tunes, tests and compares; --scoring chooses "
            "another metric."
        )
    if any("±" in cell for row in rows for cell in row):
        notes.append(
            "Scores are pooled over the folds. ± is their standard deviation, which is no "
            "confidence interval."
        )
    for report in reports:
        # A folder of fastcv 0.1 has a note on which value to read, and the table shows just that.
        own = (_titled(note) for note in report["notes"] if "on each fold alone" not in note)
        notes += [f"{report['model']}, {report['cv']}: {note}" for note in own]
    return Table("", ["model", *(report["model"] for report in reports)], rows, ["", *notes])
