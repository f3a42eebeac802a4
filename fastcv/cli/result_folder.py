"""`--out`: keeps a folder per model and setting, and a log. docs/command-line.md has more."""

from __future__ import annotations

import hashlib
import json
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from fastcv import __version__
from fastcv.arrays import FloatArray
from fastcv.cli.files import (
    FORMAT_VERSION,
    atomically,
    can_plot,
    contents,
    escape_formulas,
    naming_in_errors,
    read_json,
    save_plot,
    to_json,
)
from fastcv.cli.fold_files import MANIFEST, fold_numbers, repeat_folder
from fastcv.cli.inputs import Inputs, reading_in_digest
from fastcv.cli.journal import FileJournal
from fastcv.cli.models import BuiltModel
from fastcv.cli.permutations import what_to_permute
from fastcv.cli.report import Report, folds_in_words, headline_value
from fastcv.cli.scoring import metrics_for, needs_pooling
from fastcv.cli.table.dataset import Dataset
from fastcv.errors import warn
from fastcv.folds.folds import Folds
from fastcv.results.cv_result import CVResult
from fastcv.results.gaps import mean_squares
from fastcv.results.table import number

_LIBRARIES = ("scikit-learn", "numpy", "scipy", "numba", "pandas")
# The facts about the data in which two readings of one file can differ.
_FACTS_OF_READING = ("rows", "encoded_features", "classes", "positive", "groups")
# More folds than this get one table, as leave-one-out does.
_MAX_FOLD_FOLDERS = 1000
_WRITTEN_BY_RUN = re.compile(
    r"(repeat|fold)_\d+|summary\.json|(scores|predictions)\.csv|"
    r"(folds|roc|confusion|predicted|calibration|precision-recall|influence)\.png"
)
# The characters of each word, and of the digest, in a folder's name.
_LONGEST_WORD = 40
_DIGEST_LENGTH = 10


def name_with_digest(words: list[str], identity: list[Any]) -> str:
    """Return a file name of readable words, then a digest of all that decides its content."""
    safe_words = [re.sub(r"[^A-Za-z0-9.]+", "-", word).strip("-.") for word in words]
    readable = "_".join(word[:_LONGEST_WORD] for word in safe_words)
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return f"{readable}_{digest[:_DIGEST_LENGTH]}"


def folder_for(inputs: Inputs, model: BuiltModel, cv: str, leading: str) -> ResultFolder:
    """Return the folder under --out for one model on one kind of folds. It need not exist yet."""
    args = inputs.args
    metrics = metrics_for(inputs, model.estimator, leading)
    manifest_checksum = None
    if args.folds:
        manifest_checksum = hashlib.sha256((args.folds / MANIFEST).read_bytes()).hexdigest()
    settings = {
        "model": model.name,
        "steps": model.steps,
        "cv": cv,
        "stored_folds": manifest_checksum,
        "seed": args.seed,
        "undersample": args.undersample,
        "no_scale": args.no_scale,
        "verify": args.verify,
        "grid": args.grid,
        "permutations": args.permutations,
        "task": inputs.facts["task"],
        "scoring": metrics,
    }
    # fastcv 0.1 worked these two out in another way. The extra settings change the digest, so its
    # folders are not reused, and stay.
    if any(name.startswith(("roc_auc", "average_precision")) for name in metrics):
        settings["ranking"] = "comparable scores"
    if (args.grid or args.permutations) and needs_pooling(leading):
        settings["tuned_and_tested"] = "pooled"
    if args.permutations and what_to_permute(inputs) == "groups":  # earlier folders have no p-value
        settings["permute"] = "groups"
    settings["reading"] = reading_in_digest(args)
    return ResultFolder(out=args.out, facts=inputs.facts, settings=settings)


@dataclass(frozen=True)
class ResultFolder:
    """The place of one result under --out."""

    out: Path
    facts: dict[str, Any]
    """What was read, as `Inputs.facts` gives it."""
    settings: dict[str, Any]
    """All that decides the result, beside the file's content."""

    @cached_property
    def path(self) -> Path:
        """The folder, named for the model, the folds, and a digest of the file and settings."""
        words = [self.settings["model"], self.settings["cv"]]
        identity = [self.facts["sha256"], self.settings]
        path = self.out / name_with_digest(words, identity)
        reading = [self.facts[fact] for fact in _FACTS_OF_READING]
        with suppress(OSError, ValueError, KeyError, TypeError):  # `stored` names a damaged one
            stored_facts = read_json(path / "summary.json")["data"]
            if [stored_facts[fact] for fact in _FACTS_OF_READING] != reading:
                # Another release read the file in another way, and its result stays.
                return self.out / name_with_digest(words, [*identity, reading])
        return path

    def stored(self) -> tuple[Report, dict[str, FloatArray]] | None:
        """Return the report and each metric's scores, (folds,), if this run was done before."""
        if not self.path.exists():
            return None
        with self._explaining_damage():
            report = read_json(self.path / "summary.json")["result"]
            scores = _read_csv_exactly(self.path / "scores.csv")
        metrics = scores.columns[2:]  # after "repeat" and "fold"
        return report, {name: scores[name].to_numpy(float) for name in metrics}

    def squared_errors(self, folds: Folds) -> FloatArray:
        """Return each fold's mean squared residual in a stored regression, (folds, targets)."""
        paths = sorted(self.path.rglob("predictions.csv"))
        with self._explaining_damage():
            predictions = pd.concat(map(_read_csv_exactly, paths))
            repeat = predictions["repeat"].to_numpy(int) - 1
            fold = folds.repeat_starts[repeat] + predictions["fold"].to_numpy(int) - 1
            residuals = predictions.filter(regex=r"^residual(_\d+)?$").to_numpy(float)
        return mean_squares(residuals, fold, len(folds))

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        """Turn an error in reading the folder's files into a ValueError with advice."""
        try:
            yield
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(
                f"{self.path} can't be reused ({error}); --force replaces it"
            ) from error

    def open_journal(self, *, afresh: bool) -> FileJournal:
        """Return the journal, with what a killed run of the same data and settings had finished.

        Say on stderr if the run goes on from there, or warn if a similar run's journal is no use.
        """
        journal = FileJournal(self.out / f".{self.path.name}.unfinished", _versions())
        if afresh:
            journal.discard()
            return journal
        if journal.steps:
            print(f"fastcv: going on from the finished folds in {journal.path}", file=sys.stderr)
            return journal
        model_and_cv, _, _ = self.path.name.rpartition("_")
        for path in self.out.glob(f".{model_and_cv}_*.unfinished"):
            if path != journal.path or journal.is_outdated:
                warn(f"Starting afresh: the run in {path} had other data, settings or versions.")
                break
        return journal

    def check_replaceable(self) -> None:
        """Raise a ValueError if the folder holds a file that fastcv did not write."""
        for path in contents(self.path):
            if not _WRITTEN_BY_RUN.fullmatch(path.name):
                raise ValueError(f"--force would delete your own {path}; move it first")

    def write(self, data: Dataset, folds: Folds, result: CVResult, report: Report) -> None:
        """Write the folder, which appears whole or not at all, and add a line to the log."""
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        summary = {
            "format_version": FORMAT_VERSION,
            "created": now,
            "versions": _versions(),
            "seed": self.settings["seed"],
            "settings": self.settings,
            "data": self.facts,
            "result": report,
        }
        with atomically(self.path) as staging:
            staging.mkdir()
            (staging / "summary.json").write_text(to_json(summary), encoding="utf-8")
            _write_tables(staging, data, folds, result)
            if can_plot():
                for kind in result._plot_kinds():
                    save_plot(staging / f"{kind}.png", partial(result.plot, kind))
        self._append_to_log(report, now)

    def _append_to_log(self, report: Report, now: str) -> None:
        """Add a line with the time, the model, the folds, the scores and the folder's name."""
        scores = []
        for name, score in report["scores"].items():
            value = headline_value(score)
            if value is not None:
                scores.append(f"{name}={number(value)}")
        cv = f"cv={folds_in_words(report)}"
        line = "  ".join([now, report["model"], cv, " ".join(scores), self.path.name])
        path = self.out / "log.txt"
        with naming_in_errors(path), path.open("a", encoding="utf-8") as log:
            log.write(line + "\n")


def _read_csv_exactly(path: Path) -> pd.DataFrame:
    """Return a table's cells as text, from which floats come back to the last digit."""
    return pd.read_csv(path, dtype=object)


def _versions() -> dict[str, str]:
    """Return the versions of fastcv, Python and the libraries on which a result depends."""
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"fastcv": __version__, "python": platform.python_version(), **libraries}


def _write_tables(folder: Path, data: Dataset, folds: Folds, result: CVResult) -> None:
    """Write scores.csv, and the predictions: in a folder per fold, or in one file for many."""
    repeats, numbers = fold_numbers(folds)
    fold_names = pd.DataFrame({"repeat": repeats, "fold": numbers})
    scores = fold_names.assign(**result.fold_scores)
    scores.to_csv(folder / "scores.csv", index=False)

    held_out = result.predictions
    predictions = _prediction_table(held_out, data, fold_names)
    if len(folds) > _MAX_FOLD_FOLDERS or folds.test_sets.single_rows:
        predictions.to_csv(folder / "predictions.csv", index=False)
        return
    for fold, fold_predictions in predictions.groupby(held_out["fold"].to_numpy()):
        fold_folder = repeat_folder(folder, folds, repeats[fold]) / f"fold_{numbers[fold]}"
        fold_folder.mkdir(parents=True)
        fold_predictions.to_csv(fold_folder / "predictions.csv", index=False)
        scores.iloc[[fold]].to_csv(fold_folder / "scores.csv", index=False)


def _prediction_table(
    held_out: pd.DataFrame, data: Dataset, fold_names: pd.DataFrame
) -> pd.DataFrame:
    """Return `CVResult.predictions` with the file's row numbers and ignored columns in front.

    `fold_names` has each fold's "repeat" and "fold", counted from 1.
    """
    rows = held_out["row"].to_numpy()
    renames = {name: f"{name}_id" for name in data.ids.columns if name in held_out.columns}
    parts = [
        pd.DataFrame({"row": data.rows[rows]}),
        data.ids.iloc[rows].rename(columns=renames),
        fold_names.iloc[held_out["fold"].to_numpy()],
        held_out.iloc[:, 3:],  # after its own row, repeat and fold
    ]
    return escape_formulas(pd.concat([part.reset_index(drop=True) for part in parts], axis=1))
