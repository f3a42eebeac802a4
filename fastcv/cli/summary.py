"""Writes `summary.csv`, which has a line for each result folder under --out."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from fastcv.cli.files import atomically, escape_formulas, read_json
from fastcv.cli.report import Report, folds_in_words
from fastcv.errors import warn

# A summary.csv that doesn't start like this is the user's own.
_HEADER_START = b"model,cv,label,rows,"
# These follow the scores, whichever metrics the folders have.
_LAST_COLUMNS = ["positive", "fastcv", "engine", "seconds", "folder"]


def write_summary(out: Path) -> None:
    """Make the summary anew from all the folders, so that it covers earlier runs too."""
    path = out / "summary.csv"
    content = escape_formulas(_summary_table(out)).to_csv(index=False).encode()
    if path.exists():
        old_content = path.read_bytes()
        if old_content == content:
            return
        if not old_content.startswith(_HEADER_START):
            warn(f"{path} is not fastcv's, so it is left as it is, and no summary is written.")
            return
    with atomically(path) as staging:
        staging.write_bytes(content)


def _summary_table(out: Path) -> pd.DataFrame:
    """Return a row for each result folder that isn't hidden, in the order of their names."""
    rows = []
    for path in sorted(out.glob("[!.]*/summary.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # it is not one of ours
            rows.append(_summary_row(read_json(path), folder_name=path.parent.name))
    table = pd.DataFrame(rows)
    return table[[*table.columns.drop(_LAST_COLUMNS), *_LAST_COLUMNS]]


def _summary_row(summary: dict[str, Any], folder_name: str) -> dict[str, Any]:
    """Return the cells for one folder, from its summary.json."""
    report = summary["result"]
    data = summary["data"]
    return {
        "model": report["model"],
        "cv": folds_in_words(report),
        "label": str(data["label"]),
        "rows": data["rows"],
        "seed": summary["seed"],
        "steps": report["steps"],
        "grid": " ".join(summary["settings"]["grid"] or ()),
        **_score_cells(report),
        "positive": data["positive"],
        "fastcv": summary["versions"]["fastcv"],
        "engine": report["engine"],
        "seconds": report["seconds"],
        "folder": folder_name,
    }


def _score_cells(report: Report) -> dict[str, float]:
    """Return every score, interval and p-value, under names such as "rmse_low". None is NaN."""
    scores = {metric: dict(parts) for metric, parts in report["scores"].items()}
    for interval in (report["interval"], report.get("auc_interval")):
        if interval:
            scores[interval["metric"]] |= {"low": interval["low"], "high": interval["high"]}
    for metric, estimates in (report.get("optimism") or {}).items():
        scores[metric] |= estimates
    cells = {}
    for metric, parts in scores.items():
        for part, value in parts.items():
            cells[f"{metric}_{part}"] = value
    test = report["permutation_test"]
    if test:
        cells[f"{test['metric']}_p_value"] = test["p_value"]
    return {name: math.nan if value is None else value for name, value in cells.items()}
