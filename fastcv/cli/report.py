"""One model's result on one kind of folds as JSON, and several of those as a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastcv.cli.models import Model
from fastcv.results.cv_report import notes_of
from fastcv.results.cv_result import CVResult
from fastcv.results.table import Table, duration, number

_TITLES = {"error_rate": "error rate", "matthews_corrcoef": "MCC", "roc_auc": "AUC", "rmse": "RMSE"}
_TITLES |= {"roc_auc_ovr": "AUC (one-vs-rest)", "press": "PRESS", "q2": "Q²"}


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
    model: Model, cv: str, result: CVResult, press: bool, auc: str | None
) -> dict[str, Any]:
    if result.best_params:
        result = replace(result, best_params=[x and model.as_typed(x) for x in result.best_params])
    summaries = {name: result._summary(name) for name in result.fold_scores}
    if "q2" in summaries:  # Q² is the pooled value by definition
        summaries["q2"] = summaries["q2"][2], math.nan, summaries["q2"][2]
    if press:
        summaries["press"] = result.press, math.nan, result.press
    keys = ("mean", "std", "pooled")
    scores = {name: dict(zip(keys, map(finite, v), strict=True)) for name, v in summaries.items()}

    def interval(metric: str | None) -> dict[str, Any] | None:
        if not metric or scores[metric]["pooled"] is None or not result._details.metrics[metric]:
            return None
        low, high = map(finite, result.interval(metric))
        return {"metric": metric, "level": 0.95, "low": low, "high": high}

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
        "interval": interval(next(iter(result.fold_scores))),
        "auc_interval": interval(auc),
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


def _cell(report: dict[str, Any], metric: str) -> str:
    score = report["scores"].get(metric, {"mean": None, "pooled": None})
    if score["mean"] is None or report["one_row_folds"]:
        value = score["mean"] if score["pooled"] is None else score["pooled"]
        return "-" if value is None else number(value)
    return number(score["mean"]) + ("" if score["std"] is None else f" ± {number(score['std'])}")


def _interval(interval: dict[str, Any] | None) -> str:
    if interval is None or None in (interval["low"], interval["high"]):
        return "-"
    return f"{number(interval['low'])} to {number(interval['high'])}"


def _titled(note: str) -> str:
    first, _, rest = note.partition(" ")
    return f"{_TITLES.get(first, first)} {rest}"


def make_table(reports: Sequence[dict[str, Any]], auc: str | None) -> Table:
    """A column for each model and kind of folds. `auc` is the metric to lead with, if any."""
    metrics = list(dict.fromkeys(name for report in reports for name in report["scores"]))
    first, metrics = metrics[0], sorted(metrics, key=lambda name: name != auc)
    # A folder of the first release has only the first metric's interval.
    leads = auc and all("auc_interval" in report for report in reports)
    key, lead = ("auc_interval", metrics[0]) if leads else ("interval", first)
    rows = [["folds", *map(folds_in_words, reports)]]
    rows += [
        [_TITLES.get(name, name), *(_cell(report, name) for report in reports)] for name in metrics
    ]
    rows += [[f"pooled {_TITLES.get(lead, lead)}, 95%", *(_interval(one[key]) for one in reports)]]
    if tests := [test for report in reports if (test := report["permutation_test"])]:
        title = f"p-value, {tests[0]['permutations']:,} permutations" + f" of {first}" * bool(auc)
        rows += [[title, *("-" if (p := t["p_value"]) is None else f"{p:.4g}" for t in tests)]]
    rows += [["engine", *(report["engine"] for report in reports)]]
    rows += [["time", *(duration(report["seconds"]) for report in reports)]]
    notes = ["AUC leads, as a class is rare; --scoring chooses another metric."] * bool(auc)
    if any("±" in cell for row in rows for cell in row):
        notes.append("± is the standard deviation over folds, which is no confidence interval.")
    if any(report["one_row_folds"] for report in reports):
        biased = (
            ", and AUC is then biased low" if any("roc_auc" in name for name in metrics) else ""
        )
        notes.append(f"Under leave-one-out, each score is pooled over all rows{biased}.")
    for report in reports:
        own = (_titled(note) for note in report["notes"] if "on each fold alone" not in note)
        notes += [f"{report['model']}, {report['cv']}: {note}" for note in own]
    return Table("", ["model", *(report["model"] for report in reports)], rows, ["", *notes])
