"""`Ranked`: held-out rows in sets whose scores can be compared, and their ranking metrics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy import special

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.metrics import ranking
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut, Responses

AREAS = (ranking.roc_auc, ranking.roc_auc_ovr, ranking.roc_auc_ovr_weighted)
# Sets are moved to a common level only where their shifts stand out this clearly from chance.
_CONFIDENCE = 0.99
# Class indicators add up to 1, so one direction among them is only rounding.
_RANK_CUTOFF = 1e-9


def is_area(metric: object) -> bool:
    """Whether it is an area under ROC curves, and so a share of pairs."""
    return isinstance(metric, Metric) and metric.function in AREAS


def is_ranking(metric: object) -> bool:
    """Whether it compares the scores of different rows."""
    return isinstance(metric, Metric) and metric.function in (*AREAS, ranking.average_precision)


@dataclass(frozen=True)
class Contest:
    """One class against the rest, with an entry for each held-out row."""

    scores: FloatArray
    is_positive: BoolArray
    share: float
    """Its part in the metric, before the parts are scaled to add up to 1."""


@dataclass(frozen=True)
class Ranked:
    held: HeldOut
    """Each of its folds is one set: only rows of one set are compared."""
    repeat_starts: IntArray
    """Repeat r is the sets from `repeat_starts[r]` up to the next. It may have none."""
    copies: IntArray | None = None
    """Where different models scored them, a number for each set of equal rows of X, or else −1.

    Any one model would give equal rows one score, so their pairs count as ties.
    """
    mutual: bool = False
    """Whether each row was scored by a model that was trained on other held-out rows."""

    @classmethod
    def by_repeat(cls, held: HeldOut, repeat_starts: IntArray) -> Ranked:
        """With all the folds of a repeat as one set."""
        filled = np.append(0, np.cumsum(np.diff(repeat_starts) > 0))
        return cls(join_folds(held, repeat_starts), filled)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        held = replace(self.held, responses=dict(self.held.responses))  # lazy ones don't pickle
        return Ranked, (held, self.repeat_starts, self.copies, self.mutual)

    def scores(self, metric: Metric | Callable[[HeldOut], FloatArray]) -> FloatArray:
        """The metric's value in each repeat, or NaN."""
        values = np.full(len(self.repeat_starts) - 1, np.nan)
        if len(self.held.folds) == 0:
            return values
        if not (isinstance(metric, Metric) and is_area(metric)):
            values[np.diff(self.repeat_starts) > 0] = metric(self.aligned)
            return values
        contests = self.contests(metric)
        shares = [contest.share for contest in contests]
        return np.average([self.areas(contest) for contest in contests], axis=0, weights=shares)

    def contests(self, metric: Metric) -> list[Contest]:
        """The one-against-the-rest rankings whose AUCs this metric averages."""
        held = self.held
        if metric.function is ranking.roc_auc:
            return [Contest(ranking.positive_scores(held), held.truth == held.positive, 1.0)]
        chances = held.responses["predict_proba"]
        shares = np.ones(held.n_classes)
        if metric.function is ranking.roc_auc_ovr_weighted and held.n_classes > 2:
            shares = held.actual.sum(axis=0)
        classes = range(held.n_classes) if held.n_classes > 2 else [1]
        return [Contest(chances[:, k], held.truth == k, shares[k]) for k in classes]

    def areas(self, contest: Contest) -> FloatArray:
        """For each repeat, the share of the pairs within its sets that are in the right order."""
        won, pairs = _count_pairs(self.held, contest)
        if self.copies is not None:
            parts, positions, owners = self.split_by(self.copies)
            own = replace(
                contest,
                scores=contest.scores[positions],
                is_positive=contest.is_positive[positions],
            )
            won_by_copies, pairs_of_copies = _count_pairs(parts, own)
            won = won + np.bincount(owners, pairs_of_copies / 2 - won_by_copies, len(won))
        n_repeats = len(self.repeat_starts) - 1
        won_in_repeat = np.bincount(self.repeat_of_set, won, n_repeats)
        with np.errstate(invalid="ignore"):
            return won_in_repeat / np.bincount(self.repeat_of_set, pairs, n_repeats)

    @cached_property
    def repeat_of_set(self) -> IntArray:
        return np.repeat(indices(len(self.repeat_starts) - 1), np.diff(self.repeat_starts))

    def split_by(self, labels: IntArray) -> tuple[HeldOut, IntArray, IntArray]:
        """The sets, cut into parts whose rows of X share a label. A negative one is left out.

        Returns the parts, the position in `held` of each of their rows, and each part's set.
        """
        held = self.held
        own = labels[held.folds.rows]
        keys = held.folds.owners * (labels.max() + 1) + own
        labelled = np.flatnonzero(own >= 0)
        positions = labelled[np.argsort(keys[labelled], kind="stable")]
        firsts = np.flatnonzero(np.diff(keys[positions], prepend=-1))
        parts = HeldOut(
            folds=Segments(held.folds.rows[positions], np.append(firsts, len(positions))),
            truth=held.truth[positions],
            responses={},
            weight=None if held.weight is None else held.weight[positions],
        )
        return parts, positions, held.folds.owners[positions[firsts]]

    @cached_property
    def aligned(self) -> HeldOut:
        """Each repeat that has rows as one list, with the sets' scores moved to a common level.

        It serves the metrics that are no share of pairs, such as average precision, whose mean over
        small folds is too high.
        """
        joined = join_folds(self.held, self.repeat_starts)
        if len(joined.folds) == len(self.held.folds):
            return joined
        link = {method: partial(self._levelled, method) for method in self.held.responses}
        return replace(joined, responses=Responses(joined.truth, link))

    def _levelled(self, method: str, _truth: Array) -> Array:
        held = self.held
        if method == "predict":
            return held.responses[method]
        scores = np.array(held.responses[method], dtype=np.float64)
        columns = scores.reshape(len(scores), -1)
        for first, stop in pairwise(self.repeat_starts):
            starts = held.folds.starts[first : stop + 1]
            span = slice(starts[0], starts[-1])
            sets = Segments(held.folds.rows[span], starts - starts[0])
            if len(sets) > 1:
                columns[span] -= sets.spread(_offsets(sets, columns[span], held.truth[span]))
        return scores


def join_folds(held: HeldOut, firsts: IntArray) -> HeldOut:
    """The same rows, with the folds from each of `firsts` up to the next as one fold."""
    starts = held.folds.starts[np.unique(firsts)]
    return replace(held, folds=Segments(held.folds.rows, starts))


def _count_pairs(held: HeldOut, contest: Contest) -> tuple[FloatArray, FloatArray]:
    """For each fold, its pairs in the right order, with a tie as a half, and all its pairs."""
    if len(held.folds) == 0:
        return np.zeros(0), np.zeros(0)
    if len(held.folds) == 1 and held.weight is None and not np.isnan(contest.scores).any():
        # Sorting values is several times quicker than sorting their positions, as a curve does.
        positives = np.sort(contest.scores.compress(contest.is_positive))
        negatives = np.sort(contest.scores.compress(~contest.is_positive))
        beaten = np.searchsorted(negatives, positives, side="left")
        has_tie = np.append(negatives, np.nan)[beaten] == positives
        ties = np.searchsorted(negatives, positives[has_tie], side="right") - beaten[has_tie]
        won = beaten.sum() + ties.sum() / 2
        return np.array([won]), np.array([len(positives) * len(negatives)])
    steps = ranking.curve(held, contest.scores, contest.is_positive)
    won, pairs = ranking.count_pairs(steps)
    if not steps.weighted:
        return won, pairs
    size = np.square(held.total_weight)  # a curve's weights are shares of their fold
    return np.nan_to_num(won * size), np.nan_to_num(pairs * size)


def _offsets(sets: Segments, scores: FloatArray, truth: IntArray) -> FloatArray:
    """(sets, columns): how far each set's model shifts all of its scores.

    The classes' effects on the score are fitted within the sets. A set's mean residual is then its
    shift, plus the chance of which rows it got. The shift has a part that follows the set's class
    shares, as holding those out moved the prior, and a part that does not. Each is taken out only
    if an F-test shows it, since a shift that is mere chance would break ties by the true labels.
    """
    _, codes = np.unique(truth, return_inverse=True)
    indicators = np.eye(codes.max() + 1)[codes]
    sizes = sets.sizes[:, None]
    shares = sets.reduce(indicators) / sizes
    means = sets.reduce(scores) / sizes
    contrasts = indicators - sets.spread(shares)
    deviations = scores - sets.spread(means)
    effects, _, n_effects, _ = np.linalg.lstsq(contrasts, deviations, rcond=_RANK_CUTOFF)
    freedom = len(scores) - len(sets) - n_effects
    if freedom < 1:
        return np.zeros_like(means)
    within = np.square(deviations - contrasts @ effects).sum() / freedom

    def excess(parts: FloatArray, n_terms: int) -> float:
        """Their mean square over that of chance, or 1 if the test doesn't show an excess."""
        between = (sizes * np.square(parts)).sum() / max(n_terms, 1)
        if n_terms < 1 or not between > within * special.fdtri(n_terms, freedom, _CONFIDENCE):
            return 1.0
        return between / within if within > 0 else np.inf

    residuals = means - shares @ effects
    residuals -= np.average(residuals, axis=0, weights=sets.sizes)
    root = np.sqrt(sizes)
    slopes, _, n_slopes, _ = np.linalg.lstsq(root * shares, root * residuals, rcond=_RANK_CUTOFF)
    by_prior = shares @ slopes
    rest = residuals - by_prior
    # Of the rest, the sets keep as much as chance would give them.
    offsets = rest * (1 - excess(rest, len(sets) - int(n_slopes)) ** -0.5)
    return offsets + by_prior if excess(by_prior, int(n_slopes) - 1) > 1 else offsets
