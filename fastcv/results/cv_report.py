"""What a `CVResult` prints."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.folds.comparable import Pairing
from fastcv.results.table import Table, duration, number

if TYPE_CHECKING:
    from fastcv.results.cv_result import CVResult

_LISTED_CHOICES = 5
_CERTAIN = (
    "Some probabilities are exactly 0 or 1. Their logits count as ±36, and decide the calibration "
    "slope if any is wrong, so read the calibration plot instead."
)
_SECOND_RUNS = {
    Pairing.REBALANCED: "a second run, in which all folds train on the same class counts",
    Pairing.BUNDLED: "a second run, which holds out folds of different classes together",
    Pairing.IN_TIME: "a second run, in which each model also scores the rows of the next few folds",
}
_TOO_FEW_FOLDS = "To rank the rows, each class must be in two folds or more."


def table_of(result: CVResult) -> Table:
    folds = result._details.folds
    count = f"{len(folds):,} fold{'s' * (len(folds) > 1)}"
    count += f" in {len(folds.repeats)} repeats" if len(folds.pools) > 1 else ""
    count += f" of {len(folds.tests.rows):,} held-out rows" if len(folds) == 1 else ""
    title = f"{count}, {folds.n_rows:,} rows, engine: {result.engine}, {duration(result.seconds)}"
    rows = [_line(result, name) for name in result.fold_scores]
    header = ["metric", "pooled", "mean", "std over folds"]
    if all(row[2] == number(np.nan) for row in rows):
        header = header[:2]
    return Table(title, header, [row[: len(header)] for row in rows], notes_of(result))


def _line(result: CVResult, name: str) -> list[str]:
    summary = result._summary(name)
    if result._mean_misleads(name):
        return [name, number(summary.pooled), number(np.nan), number(np.nan)]
    return [name, number(summary.pooled), number(summary.mean), number(summary.std)]


def notes_of(result: CVResult) -> list[str]:
    details = result._details
    notes = []
    n_folds = len(details.folds)
    held = details.held
    # Random splits have no repeats to average PRESS over.
    has_press = len(details.folds.pools) == len(details.folds.repeats)
    if held is not None and details.classes is None and has_press:
        pooled_r2 = " Pooled r2 is Q²." if "r2" in details.metrics else ""
        notes.append(f"PRESS: {number(result.press)}.{pooled_r2}")
    if result.reason:
        notes.append(f"Refitted: {result.reason}.")
    if result.best_params:
        counts = Counter(_in_words(chosen) for chosen in result.best_params if chosen)
        listed = [f"{words} ({count})" for words, count in counts.most_common(_LISTED_CHOICES)]
        more = "; ..." * (len(counts) > _LISTED_CHOICES)
        notes.append(f"Chosen (in how many folds): {'; '.join(listed)}{more}.")
    if result.n_rescued:
        notes.append(f"{result.n_rescued} of {n_folds} folds were refitted alone.")
    if len(details.kept) < n_folds:
        notes.append(f"Left out: {n_folds - len(details.kept)} of {n_folds} folds failed to fit.")
    if held is not None and details.classes is not None:
        untested = details.classes[np.bincount(held.truth, minlength=held.n_classes) == 0]
        if len(untested):
            listed = [str(label) for label in untested[:_LISTED_CHOICES]]
            more = ", ..." * (len(untested) > _LISTED_CHOICES)
            notes.append(f"The scores leave out these classes: {', '.join(listed)}{more}.")
    if result.verify_gap is not None:
        notes.append(
            f"Largest gap to {result.n_verified} converged refits: {result.verify_gap:.1e}."
        )
    notes += details.notes
    if held is not None and any(name.startswith("calibration") for name in details.metrics):
        notes += [_CERTAIN] * bool(np.isin(held.responses.get("predict_proba", ()), (0, 1)).any())
    if held is not None and details.classes is not None and held.n_classes == 2:
        notes.append(f"Positive class: {details.classes[held.positive]}.")
    for name in details.metrics:
        undefined = np.count_nonzero(np.isnan(result.fold_scores[name][details.kept]))
        summary = result._summary(name)
        if np.isnan(summary.mean) and np.isnan(summary.pooled):
            notes.append(f"{name} is undefined on these folds.")
        elif undefined and not (np.isnan(summary.mean) or result._mean_misleads(name)):
            notes.append(
                f"{name} is undefined on {undefined} of {n_folds} folds, which its mean omits."
            )
    notes += _on_ranking(result)
    return notes


def _on_ranking(result: CVResult) -> list[str]:
    """Where the ranking metrics come from, unless it is the folds that were asked for."""
    details = result._details
    if details.ranking is None:
        return []
    names = details.ranking_names
    source = details.ranking.source or _SECOND_RUNS.get(details.ranking.pairing)
    if not (names and source):
        return []
    if all(np.isnan(result._summary(name).pooled) for name in names):
        return [_TOO_FEW_FOLDS] if source == _SECOND_RUNS[Pairing.BUNDLED] else []
    return [f"{', '.join(names)} came from {source}."]


def _in_words(params: dict[str, Any]) -> str:
    values = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in params.items()}
    return ", ".join(f"{key.rpartition('__')[2]}={value}" for key, value in values.items())
