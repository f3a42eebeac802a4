"""What a `CVResult` prints."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.results.table import Table, duration, number

if TYPE_CHECKING:
    from fastcv.results.cv_result import CVResult

_LISTED_CHOICES = 5
_CERTAIN = (
    "Some probabilities are exactly 0 or 1. Their logits count as ±36, and decide the calibration "
    "slope if any is wrong, so read the calibration plot instead."
)


def table_of(result: CVResult) -> Table:
    folds = result._details.folds
    count = f"{len(folds):,} fold{'s' * (len(folds) > 1)}"
    count += f" in {len(folds.repeats)} repeats" if len(folds.repeats) > 1 else ""
    count += f" of {len(folds.tests.rows):,} held-out rows" if len(folds) == 1 else ""
    title = f"{count}, {folds.n_rows:,} rows, engine: {result.engine}, {duration(result.seconds)}"
    rows = [[name, *map(number, result._summary(name))] for name in result.fold_scores]
    return Table(title, ["metric", "mean", "std over folds", "pooled"], rows, notes_of(result))


def notes_of(result: CVResult) -> list[str]:
    details, notes = result._details, []
    n_folds, held = len(details.folds), details.held
    if held is not None and details.classes is None:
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
    if result.verify_gap is not None:
        notes.append(
            f"Largest gap to {result.n_verified} converged refits: {result.verify_gap:.1e}."
        )
    notes += details.notes
    if held is not None and any(name.startswith("calibration") for name in details.metrics):
        notes += [_CERTAIN] * bool(np.isin(held.responses.get("predict_proba", ()), (0, 1)).any())
    if held is not None and details.classes is not None and held.n_classes == 2:
        notes.append(f"Positive class: {details.classes[held.positive]}.")
    for name, metric in details.metrics.items():
        undefined = np.count_nonzero(np.isnan(result.fold_scores[name][details.kept]))
        if np.isnan(result._summary(name)[0]):
            notes.append(f"{name} is undefined on each fold alone: use the pooled value.")
            if metric and "decision_function" in metric.methods:
                notes[-1] += (
                    " It is biased low when the signal is weak, as leaving a row out shifts "
                    "the class prior against it."
                )
        elif undefined:
            notes.append(
                f"{name} is undefined on {undefined} of {n_folds} folds, which its mean omits."
            )
    return notes


def _in_words(params: dict[str, Any]) -> str:
    values = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in params.items()}
    return ", ".join(f"{key.rpartition('__')[2]}={value}" for key, value in values.items())
