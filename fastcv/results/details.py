"""`Details`: what a `CVResult` keeps for its tables, intervals and plots."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, indices
from fastcv.folds.comparable import Pairing
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import Ranked, is_ranking, join_folds
from fastcv.results.bootstrap import Scorer, lists_of

# Times the cube root of the rows, which is how the best length of a bootstrap's blocks grows.
_BLOCK_LENGTH = 1.5


@dataclass
class Ranking:
    """The scores that ranking metrics compare. A second run for them waits until it is needed."""

    pairing: Pairing
    gather: Callable[[], Ranked] | None
    is_quick: bool = True
    """Whether it is worth gathering them only to pickle them."""
    found: Ranked | None = None

    @property
    def ranked(self) -> Ranked:
        if self.found is None:
            if self.gather is None:
                raise ValueError(
                    "on these folds, AUC and the curves need a second run, and this result was "
                    "pickled without one; name 'roc_auc' in scoring when you evaluate"
                )
            self.found = self.gather()
            self.gather = None  # it holds X
        return self.found

    def __reduce__(self) -> tuple[Any, ...]:
        found = self.found
        if self.is_quick:
            with suppress(ValueError):  # X has changed, and all else is still worth keeping
                found = self.ranked
        return Ranking, (self.pairing, None, False, found)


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
    ranking: Ranking | None = None
    """None where there are no scores to rank, and in what fastcv 0.1 pickled."""
    ranking_names: tuple[str, ...] = ()
    """The keys of the metrics that compare the scores of different rows."""
    pool_starts: IntArray | None = None
    """Those of the folds. None in what fastcv 0.1 pickled, which pooled each repeat alone."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Lazy responses, lazy training rows and some scorers are closures, which don't pickle.
        held = self.held and replace(self.held, responses=dict(self.held.responses))
        plain = replace(self, folds=replace(self.folds, trains=None), held=held, scorers={})
        return Details, tuple(getattr(plain, part.name) for part in fields(self))

    @property
    def ranked(self) -> Ranked:
        """The held-out rows in sets whose scores can be compared."""
        assert self.held is not None
        if self.ranking is None:  # the stored scores were pooled in this way
            return Ranked.by_repeat(self.held, np.searchsorted(self.kept, self.folds.repeat_starts))
        return self.ranking.ranked

    def repeats(self) -> list[HeldOut]:
        """The held-out rows of each repeat that has a fitted fold."""
        return self._runs(self.folds.repeat_starts)

    def pools(self) -> list[HeldOut]:
        """The held-out rows behind each pooled score."""
        return self.repeats() if self.pool_starts is None else self._runs(self.pool_starts)

    def _runs(self, starts: IntArray) -> list[HeldOut]:
        if self.held is None:
            return []
        return lists_of(join_folds(self.held, np.searchsorted(self.kept, starts)))

    def pooled(self, metric: Metric) -> float:
        """Its mean over the repeats in which it is defined."""
        if is_ranking(metric):
            scores = self.ranked.scores(metric)
        else:
            scores = np.concatenate([metric(held) for held in self.pools()])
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
        """For each row of X, a number that it shares with the rows that it is not independent of.

        Those are its group, or under folds in time order a block of its neighbours in time.
        """
        if self.groups is not None:
            from pandas import factorize

            return factorize(self.groups.ravel())[0]
        if not self.folds.in_time_order:
            return indices(self.folds.n_rows)
        tested = np.zeros(self.folds.n_rows, dtype=bool)
        tested[self.folds.tests.rows] = True
        length = math.ceil(_BLOCK_LENGTH * np.count_nonzero(tested) ** (1 / 3))
        return (np.cumsum(tested) - tested) // length
