"""`ResultDetails`: what a `CVResult` keeps for its tables, intervals and plots."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, indices
from fastcv.folds.comparable import PairSource
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import RankedSets, is_ranking, join_folds
from fastcv.results.backtest import blocks_in_time, period_of_row
from fastcv.results.bootstrap import Scorer, split_by_fold


@dataclass
class LazyRanking:
    """The scores that ranking metrics compare. A second run for them waits until it is needed."""

    pairing: PairSource
    """Where the metrics find their pairs of rows."""
    gather: Callable[[], RankedSets] | None
    """Makes the second run. None if that is done, is not needed, or was lost in pickling."""
    is_quick: bool = True
    """Whether the second run is quick enough to make only so that a pickle has its scores."""
    found: RankedSets | None = None
    """The scores, once they are known."""
    source: str | None = None
    """Where the scores came from, for the printed table, if `pairing` does not tell."""

    @property
    def ranked(self) -> RankedSets:
        """Return the scores, after making the second run if it is still waiting."""
        if self.found is None:
            if self.gather is None:
                raise ValueError(
                    "on these folds, AUC and the curves need a second run, and this result was "
                    "pickled without one; name 'roc_auc' in scoring when you evaluate"
                )
            self.found = self.gather()
            self.gather = None  # it holds X
        return self.found


@dataclass(frozen=True)
class ResultDetails:
    """The folds and the held-out responses behind a `CVResult`. `stored.py` pickles them."""

    folds: Folds
    kept: IntArray
    """The numbers of the folds that were fitted. `held` covers these alone."""
    metrics: Mapping[str, Metric | None]
    """For each key of the scores, fastcv's metric, or None for any other scorer."""
    held: HeldOut | None
    """The truth and the responses. None unless y is one column of labels, or numbers."""
    classes: Array | None
    """A classifier's labels, sorted."""
    leverage: FloatArray | None
    """Each row's leverage in the fit on all rows, (rows,)."""
    groups: Array | None = None
    """Each row's group, if the user gave any."""
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    """How to score other rows, for each metric that has a pooled value. Lost in pickling."""
    whole: Array | None = None
    """For each row of X, the decision value or else the prediction of the fit on all rows."""
    name: str = "model"
    """What the plots call the model."""
    notes: tuple[str, ...] = ()
    """Sentences to print under the table."""
    ranking: LazyRanking | None = None
    """None unless the model is a classifier with probabilities or scores."""
    ranking_names: tuple[str, ...] = ()
    """The keys of the metrics that compare the scores of different rows."""
    pool_starts: IntArray | None = None
    """The first fold behind each pooled score, then the number of folds. None if `held` is."""
    origins: IntArray | None = None
    """Each fold's last training row, if the folds are in time order. Older pickles lack it."""
    origin_dates: Array | None = None
    """The dates of the origins, if X has a time index."""
    target_names: tuple[Any, ...] | None = None
    """The names of a regressor's targets, if y has any."""
    has_smooth_rows: bool = False
    """Whether the coefficients are those of columns that lie along an axis, as a spectrum's do."""

    @property
    def ranked(self) -> RankedSets:
        """Return the held-out rows in sets whose scores can be compared."""
        assert self.ranking is not None
        return self.ranking.ranked

    @property
    def has_binary_scores(self) -> bool:
        """Return whether there are probabilities or decision values of exactly two classes."""
        if self.held is None or self.held.n_classes != 2:
            return False
        return any(method != "predict" for method in self.held.responses)

    def repeats(self) -> list[HeldOut]:
        """Return the held-out rows of each repeat that has a fitted fold."""
        return self._join_runs(self.folds.repeat_starts)

    def pools(self) -> list[HeldOut]:
        """Return the held-out rows behind each pooled score."""
        assert self.pool_starts is not None
        return self._join_runs(self.pool_starts)

    def _join_runs(self, first_folds: IntArray) -> list[HeldOut]:
        """Return the held-out rows of the folds from each of `first_folds` up to the next."""
        if self.held is None:
            return []
        first_fitted_folds = np.searchsorted(self.kept, first_folds)
        return split_by_fold(join_folds(self.held, first_fitted_folds))

    def pooled(self, metric: Metric) -> float:
        """Return the metric's pooled score, averaged over the repeats in which it is defined."""
        if is_ranking(metric):
            scores = self.ranked.scores(metric)
        else:
            scores = np.concatenate([metric(pool) for pool in self.pools()])
        if not np.isfinite(scores).any():
            return np.nan
        return float(np.nanmean(scores))

    def influence(self) -> FloatArray | None:
        """Return how far holding out each fold moves its rows' responses at most, (folds,).

        It is NaN for a fold that failed, and None if the fit on all rows is not known.
        """
        held = self.held
        if self.whole is None or held is None:
            return None
        method = "decision_function" if held.n_classes else "predict"
        changes = np.abs(held.responses[method] - self.whole[held.folds.rows])
        largest_in_row = changes.reshape(len(changes), -1).max(axis=1)
        influence = np.full(len(self.folds), np.nan)
        influence[self.kept] = held.folds.reduce(largest_in_row, np.maximum)
        return influence

    def resampling_units(self) -> IntArray:
        """Return for each row of X a number that it shares with the rows it depends on, (rows,).

        Those are its group or, under folds in time order, a block of its neighbours in time.
        """
        if self.time_blocks is not None:
            return self.time_blocks
        if self.groups is not None:
            from pandas import factorize

            return factorize(self.groups.ravel())[0]
        return indices(self.folds.n_rows)

    @cached_property
    def time_blocks(self) -> IntArray | None:
        """For each row of X, its block of time, (rows,).

        It is None unless the folds are in time order, and any groups are periods of time.
        """
        if self.held is None or not self.folds.in_time_order:
            return None
        periods = period_of_row(self.groups, self.folds.n_rows)
        if periods is None:
            return None
        return blocks_in_time(self.held, periods)
