"""`--out`: a folder per model and setting, and one log. docs/command-line.md has the format."""

from __future__ import annotations

import hashlib
import json
import platform
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastcv import __version__
from fastcv.arrays import FloatArray, indices
from fastcv.cli.files import (
    FORMAT_VERSION,
    as_text,
    atomically,
    can_plot,
    contents,
    naming,
    read_json,
    save_plot,
    to_json,
)
from fastcv.cli.journal import FileJournal
from fastcv.cli.report import folds_in_words, headline
from fastcv.cli.table.dataset import Dataset
from fastcv.errors import warn
from fastcv.folds.folds import Folds
from fastcv.results.cv_result import CVResult
from fastcv.results.gaps import mean_squares
from fastcv.results.table import number

_LIBRARIES = ("scikit-learn", "numpy", "scipy", "numba", "pandas")
_READING = ("rows", "encoded_features", "classes", "positive", "groups")
# More folds than this get one table, as leave-one-out does.
_MOST_FOLDERS = 1000
_OURS = re.compile(
    r"(repeat|fold)_\d+|summary\.json|(scores|predictions)\.csv|"
    r"(folds|roc|confusion|predicted|calibration|precision-recall|influence)\.png"
)


def folder_name(words: list[str], identity: Any) -> str:
    """Readable words, then a digest of everything that decides the result."""
    readable = "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", word).strip("-.")[:40] for word in words)
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return f"{readable}_{digest[:10]}"


@dataclass(frozen=True)
class ResultFolder:
    out: Path
    facts: dict[str, Any]
    settings: dict[str, Any]

    @cached_property
    def path(self) -> Path:
        words = [self.settings["model"], self.settings["cv"]]
        identity = [self.facts["sha256"], self.settings]
        path = self.out / folder_name(words, identity)
        reading = [self.facts[fact] for fact in _READING]
        with suppress(OSError, ValueError, KeyError, TypeError):  # `stored` names a damaged one
            stored = read_json(path / "summary.json")["data"]
            if [stored[fact] for fact in _READING] != reading:
                # Another release read the file in another way, and its result stays.
                return self.out / folder_name(words, [*identity, reading])
        return path

    def stored(self) -> tuple[dict[str, Any], dict[str, FloatArray]] | None:
        """The report and the scores per fold, if this run was done before."""
        if not self.path.exists():
            return None
        try:
            report = read_json(self.path / "summary.json")["result"]
            scores = _read_exactly(self.path / "scores.csv")
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(
                f"{self.path} can't be reused ({error}); --force replaces it"
            ) from error
        return report, {name: scores[name].to_numpy(float) for name in scores.columns[2:]}

    def squared_errors(self, folds: Folds) -> FloatArray:
        """(folds, targets): each fold's mean, from the residuals of a stored regression."""
        tables = sorted(self.path.rglob("predictions.csv"))
        try:
            lines = pd.concat(map(_read_exactly, tables))
            first = folds.repeat_starts[lines["repeat"].to_numpy(int) - 1]
            fold = first + lines["fold"].to_numpy(int) - 1
            residuals = lines.filter(regex=r"^residual(_\d+)?$").to_numpy(float)
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(
                f"{self.path} can't be reused ({error}); --force replaces it"
            ) from error
        return mean_squares(residuals, fold, len(folds))

    def journal(self, afresh: bool) -> FileJournal:
        """What a killed run of the same data, settings and versions had finished."""
        journal = FileJournal(self.out / f".{self.path.name}.unfinished", _versions())
        others = f".{self.path.name.rpartition('_')[0]}_*.unfinished"
        if afresh:
            journal.discard()
        elif journal.steps:
            print(f"fastcv: going on from the finished folds in {journal.path}", file=sys.stderr)
        elif stale := [p for p in self.out.glob(others) if p != journal.path or journal.outdated]:
            warn(f"Starting afresh: the run in {stale[0]} had other data, settings or versions.")
        return journal

    def check_replaceable(self) -> None:
        if own := [path for path in contents(self.path) if not _OURS.fullmatch(path.name)]:
            raise ValueError(f"--force would delete your own {own[0]}; move it first")

    def write(self, data: Dataset, folds: Folds, result: CVResult, report: dict[str, Any]) -> None:
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        summary = {"format_version": FORMAT_VERSION, "created": now, "versions": _versions()}
        summary |= {"seed": self.settings["seed"], "settings": self.settings}
        with atomically(self.path) as staging:
            staging.mkdir()
            content = to_json({**summary, "data": self.facts, "result": report})
            (staging / "summary.json").write_text(content, encoding="utf-8")
            _write_tables(staging, data, folds, result)
            for kind in result._plot_kinds() if can_plot() else ():
                save_plot(staging / f"{kind}.png", partial(result.plot, kind))
        values = {name: headline(score) for name, score in report["scores"].items()}
        scores = " ".join(
            f"{name}={number(value)}" for name, value in values.items() if value is not None
        )
        with naming(path := self.out / "log.txt"), path.open("a", encoding="utf-8") as log:
            cv = f"cv={folds_in_words(report)}"
            log.write("  ".join([now, report["model"], cv, scores, self.path.name]) + "\n")


def _read_exactly(path: Path) -> pd.DataFrame:
    """As text, from which floats come back to the last digit."""
    return pd.read_csv(path, dtype=object)


def _versions() -> dict[str, str]:
    own = {"fastcv": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}


def _write_tables(folder: Path, data: Dataset, folds: Folds, result: CVResult) -> None:
    everyone = indices(len(folds))
    repeat = folds.repeat_of(everyone)
    names = pd.DataFrame({"repeat": repeat + 1, "fold": everyone - folds.repeat_starts[repeat] + 1})
    scores = names.assign(**result.fold_scores)
    scores.to_csv(folder / "scores.csv", index=False)

    held_out = result.predictions
    row = held_out["row"].to_numpy()
    fold = held_out["fold"].to_numpy()
    ids = data.ids.iloc[row].rename(columns=lambda name: f"{name}_id" if name in held_out else name)
    parts = [pd.DataFrame({"row": data.rows[row]}), ids, names.iloc[fold], held_out.iloc[:, 3:]]
    table = as_text(pd.concat([part.reset_index(drop=True) for part in parts], axis=1))
    if len(folds) > _MOST_FOLDERS or folds.tests.single_rows:
        table.to_csv(folder / "predictions.csv", index=False)
        return
    for number_, lines in table.groupby(fold):
        home = folder / f"repeat_{repeat[number_] + 1}" if len(folds.repeats) > 1 else folder
        home /= f"fold_{names['fold'][number_]}"
        home.mkdir(parents=True)
        lines.to_csv(home / "predictions.csv", index=False)
        scores.iloc[np.array([number_])].to_csv(home / "scores.csv", index=False)
