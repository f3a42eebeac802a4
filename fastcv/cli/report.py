"""Makes a report: one model's result on one kind of folds, as JSON.

It is printed by --json and stored in a result folder. docs/command-line.md lists its keys.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from fastcv.cli.models import BuiltModel
from fastcv.results.cv_report import notes_of
from fastcv.results.cv_result import CVResult, Summary

Report = dict[str, Any]

# The command shows these in other places: PRESS as a metric, and the positive class with the data.
_NOTES_SHOWN_ELSEWHERE = ("PRESS", "Positive")


def make_report(
    model: BuiltModel, cv: str, result: CVResult, *, with_press: bool, auc_leads: bool
) -> Report:
    """Return the report of a result. `auc_leads` says that a rare class has put AUC first."""
    if result.best_params:
        typed = [model.as_typed(params) if params else params for params in result.best_params]
        result = replace(result, best_params=typed)
    scores = _scores(result, with_press=with_press)
    interval = _leading_interval(result, scores)
    folds = result._details.folds
    return {
        "model": model.name,
        "steps": model.steps,
        "cv": cv,
        "folds": len(folds),
        "one_row_folds": folds.test_sets.single_rows,
        "engine": result.engine,
        "reason": result.reason,
        "seconds": result.seconds,
        "scores": scores,
        "interval": interval,
        "auc_interval": interval if auc_leads else None,
        "optimism": _optimism(result),
        "target_scores": _target_scores(result),
        "best_params": _best_params(result),
        "permutation_test": None,
        "rescued": result.n_rescued,
        "verify_gap": finite_or_none(result.verify_gap),
        "notes": [note for note in notes_of(result) if not note.startswith(_NOTES_SHOWN_ELSEWHERE)],
    }


def _scores(result: CVResult, *, with_press: bool) -> dict[str, dict[str, float | None]]:
    """Return each metric's "mean" and "std" over the folds, and its "pooled" value."""
    summaries = {name: result._summary(name) for name in result.fold_scores}
    if "q2" in summaries:  # Q² is the pooled value by definition
        q2 = summaries["q2"].pooled
        summaries["q2"] = Summary(mean=q2, std=math.nan, pooled=q2)
    if with_press:
        summaries["press"] = Summary(mean=result.press, std=math.nan, pooled=result.press)
    return {
        name: {part: finite_or_none(value) for part, value in summary._asdict().items()}
        for name, summary in summaries.items()
    }


def _leading_interval(
    result: CVResult, scores: dict[str, dict[str, float | None]]
) -> dict[str, Any] | None:
    """Return the first metric's 95% interval. None unless it is fastcv's own and can be pooled."""
    leading = next(iter(result.fold_scores))
    if scores[leading]["pooled"] is None or not result._details.metrics[leading]:
        return None
    low, high = result.interval(leading)
    return {
        "metric": leading,
        "level": 0.95,
        "low": finite_or_none(low),
        "high": finite_or_none(high),
    }


def _optimism(result: CVResult) -> dict[str, dict[str, float | None]] | None:
    """Return each metric's line of `result.optimism`, or None unless the folds are a bootstrap."""
    if result.optimism is None:
        return None
    return {
        name: {column: finite_or_none(value) for column, value in line.items()}
        for name, line in result.optimism.iterrows()
    }


def _target_scores(result: CVResult) -> list[dict[str, Any]] | None:
    """Return each target's name and pooled scores, or None unless there are several targets."""
    if len(result._details.target_names or ()) < 2:
        return None
    return [
        {"target": target, "scores": {name: finite_or_none(score) for name, score in line.items()}}
        for target, line in result.target_scores.iterrows()
    ]


def _best_params(result: CVResult) -> list[dict[str, Any] | None] | None:
    """Return each fold's choice from --grid as JSON, or None if nothing was tuned."""
    if result.best_params is None:
        return None
    choices: list[dict[str, Any] | None] = []
    for params in result.best_params:
        if params is None:
            choices.append(None)
        else:
            choices.append({name: _json_value(value) for name, value in params.items()})
    return choices


def _json_value(value: object) -> object:
    """Return a parameter's value as it is if it is a JSON scalar, and otherwise as text."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    return str(value)


def finite_or_none(value: float | None) -> float | None:
    """Return a number as a float, or None for NaN and infinity, which JSON lacks."""
    if value is None or not math.isfinite(value):
        return None
    return float(value)


def folds_in_words(report: Report) -> str:
    """Return a report's kind of folds, such as "10x10" or "10, undersampled"."""
    if report["undersampled"]:
        return f"{report['cv']}, undersampled"
    return report["cv"]


def headline_value(score: dict[str, float | None]) -> float | None:
    """Return a metric's pooled value, or its mean over the folds if it has none."""
    if score["pooled"] is None:
        return score["mean"]
    return score["pooled"]
