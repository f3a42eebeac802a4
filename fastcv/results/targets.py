"""The names and the scores of each of a regressor's targets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.results.details import ResultDetails
from fastcv.results.table import TextTable, number

# The printed result has a line for this many targets at most.
_MAX_PRINTED = 12


def names_in(y: Any) -> tuple[Any, ...] | None:
    """Return the names of a table's columns or of a series, or None if y has none."""
    for attribute in ("column_names", "columns"):  # an Arrow table's `columns` are its data
        if hasattr(type(y), attribute):
            return tuple(getattr(y, attribute))
    name = getattr(y, "name", None)
    if name is None or name == "":
        return None
    return (name,)


def target_names(details: ResultDetails) -> list[Any]:
    """Return y's own name for each target, or else its number."""
    assert details.held is not None
    return list(details.target_names or range(details.held.truth.shape[1]))


def scores_by_target(details: ResultDetails, n_targets: int | None = None) -> dict[str, FloatArray]:
    """Return each metric's pooled score of each target, or of the first `n_targets`.

    A scorer that is not fastcv's gets NaN if it needs the fitted model, was lost in pickling, or
    can't score one target alone.
    """
    pools = details.pools()
    targets = range(len(target_names(details)))[:n_targets]
    scores = {name: np.full(len(targets), np.nan) for name in details.metrics}
    for target in targets:
        alone = [_one_target(pool, target) for pool in pools]
        for name, metric in details.metrics.items():
            scorer = metric or details.scorers.get(name)
            if scorer is None:
                continue
            try:
                by_pool = np.concatenate([scorer(pool) for pool in alone])
            except (ValueError, IndexError):  # such as a scorer with a weight for each target
                if isinstance(scorer, Metric):
                    raise
                continue
            if not np.isnan(by_pool).all():
                scores[name][target] = np.nanmean(by_pool)
    return scores


def _one_target(held: HeldOut, target: int) -> HeldOut:
    """Return the held-out rows as if this were the only target."""
    predicted = held.responses["predict"][:, [target]]
    return replace(held, truth=held.truth[:, [target]], responses={"predict": predicted})


def target_table(details: ResultDetails) -> TextTable | None:
    """Return a line for each target, or None unless the model is a regressor of several."""
    if details.held is None or details.classes is not None or details.held.truth.shape[1] == 1:
        return None
    names = target_names(details)
    scores = scores_by_target(details, _MAX_PRINTED)
    rows = [
        [str(name), *(number(column[target]) for column in scores.values())]
        for target, name in enumerate(names[:_MAX_PRINTED])
    ]
    notes = []
    if len(names) > _MAX_PRINTED:
        notes.append(f"target_scores has all {len(names):,} targets.")
    return TextTable("Pooled scores of each target", ["target", *scores], rows, notes)
