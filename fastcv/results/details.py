"""`Details`: what a `CVResult` keeps for its tables, intervals and plots."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, indices
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.results.bootstrap import Scorer, part_of


@dataclass(frozen=True)
class Details:
    folds: Folds
    kept: IntArray
    """The folds that were fitted. `held` covers these alone."""
    metrics: Mapping[str, Metric | None]
    held: HeldOut | None
    classes: Array | None
    leverage: FloatArray | None
    groups: Array | None = None
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    """How to score other rows, for each metric that has a pooled value. Lost in pickling."""
    whole: Array | None = None
    """For each row of X, the rawest response under the fit on all rows."""
    name: str = "model"
    notes: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # Lazy responses, lazy training rows and some scorers are closures, which don't pickle.
        held = self.held and replace(self.held, responses=dict(self.held.responses))
        folds = replace(self.folds, trains=None)
        rest: Any = self.classes, self.leverage, self.groups, {}, self.whole, self.name, self.notes
        return Details, (folds, self.kept, self.metrics, held, *rest)

    def repeats(self) -> list[HeldOut]:
        """The held-out rows of each repeat that has a fitted fold."""
        if self.held is None:
            return []
        firsts = np.unique(np.searchsorted(self.kept, self.folds.repeat_starts))
        return [
            part_of(self.held, slice(*ends)) for ends in pairwise(self.held.folds.starts[firsts])
        ]

    def pooled(self, metric: Metric) -> float:
        """Its mean over the repeats in which it is defined."""
        scores = np.concatenate([metric(held) for held in self.repeats()])
        return float(np.nanmean(scores)) if np.isfinite(scores).any() else np.nan

    @property
    def ranks(self) -> bool:
        """Whether it has the probabilities or the scores of two classes."""
        held = self.held
        return held is not None and held.n_classes == 2 and bool({*held.responses} - {"predict"})

    def influence(self) -> FloatArray | None:
        if self.whole is None or (held := self.held) is None:
            return None
        method = "decision_function" if held.n_classes else "predict"
        moves = np.abs(held.responses[method] - self.whole[held.folds.rows])
        values = np.full(len(self.folds), np.nan)
        values[self.kept] = held.folds.reduce(moves.reshape(len(moves), -1).max(1), np.maximum)
        return values

    def units(self) -> IntArray:
        """For each row of X, the number of its group, or its own if there are no groups."""
        if self.groups is None:
            return indices(self.folds.n_rows)
        from pandas import factorize

        return factorize(self.groups.ravel())[0]
