"""`summary.csv`: a line for each result folder under `--out`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from fastcv.cli.files import as_text, atomically, read_json
from fastcv.cli.report import folds_in_words
from fastcv.errors import warn

_START = b"model,cv,label,rows,"


def write_summary(out: Path) -> None:
    """It is made anew from the folders, so it covers earlier runs too."""
    path = out / "summary.csv"
    lines = []
    for found in sorted(out.glob("[!.]*/summary.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # it is not one of ours
            lines.append(_line(read_json(found), found.parent.name))
    table = pd.DataFrame(lines)
    last = ["positive", "fastcv", "engine", "seconds", "folder"]
    table = table[[*table.columns.drop(last), *last]]
    content = as_text(table).to_csv(index=False).encode()
    if (old := path.read_bytes() if path.exists() else _START) == content:
        return
    if not old.startswith(_START):
        warn(f"{path} is not fastcv's, so it is left as it is, and no summary is written.")
        return
    with atomically(path) as staging:
        staging.write_bytes(content)


def _line(summary: dict[str, Any], folder: str) -> dict[str, Any]:
    report = summary["result"]
    data = summary["data"]
    line = {"model": report["model"], "cv": folds_in_words(report)}
    line |= {"label": str(data["label"]), "rows": data["rows"], "seed": summary["seed"]}
    line |= {"steps": report["steps"], "grid": " ".join(summary["settings"]["grid"] or ())}
    scores = {name: dict(values) for name, values in report["scores"].items()}
    for interval in filter(None, (report["interval"], report.get("auc_interval"))):
        scores[interval["metric"]] |= {end: interval[end] for end in ("low", "high")}
    numbers = {f"{name}_{part}": v for name, values in scores.items() for part, v in values.items()}
    if test := report["permutation_test"]:
        numbers[f"{test['metric']}_p_value"] = test["p_value"]
    line |= {name: float("nan") if value is None else value for name, value in numbers.items()}
    line["positive"] = summary["data"]["positive"]
    line["fastcv"] = summary["versions"]["fastcv"]
    return line | {"engine": report["engine"], "seconds": report["seconds"], "folder": folder}
