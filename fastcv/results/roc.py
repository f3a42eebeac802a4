"""The ROC curve of a `Ranked`, and the interval of the area under it.

Both come from each row's *placement*: how many rows of the other side outrank it in its set.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray, IntArray
from fastcv.metrics import ranking
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import Contest, Ranked

# Near chance, each row's label also moves the other rows' scores, and that doubles the variance.
# The excess has halved at this many standard errors from chance. Fitted to scripts/simulate.py.
_HALF_EXCESS = 4.0
# A few rows of a rare class can lie close together by chance. So the variance that they show is
# averaged with that of scores which rank at random, which counts as this many degrees of freedom.
_PRIOR_FREEDOM = 4.0


@dataclass
class _Placements:
    """For each held-out row, counts of the rows of the other side in its set."""

    above: FloatArray
    tied: FloatArray
    total: FloatArray

    def won(self, contest: Contest) -> FloatArray:
        """How many of each row's pairs are in the right order."""
        outranking = self.above + self.tied / 2
        return np.where(contest.is_positive, self.total - outranking, outranking)


def _place(held: HeldOut, contest: Contest, positions: IntArray | slice) -> _Placements:
    """`held` has the contest's rows at these positions. The counts are in the contest's order."""
    if len(held.folds) == 0:
        return _Placements(*np.zeros((3, len(contest.scores))))
    is_positive = contest.is_positive[positions]
    steps = ranking.curve(held, contest.scores[positions], is_positive)
    point = np.empty(len(is_positive), dtype=np.int64)
    point[steps.ties.rows] = steps.ties.owners

    def of_other_side(positives: FloatArray, negatives: FloatArray) -> FloatArray:
        counts = np.zeros(len(contest.scores))
        counts[positions] = np.where(is_positive, negatives[point], positives[point])
        return counts

    sides = steps.positives, steps.negatives
    return _Placements(
        above=of_other_side(*(steps.running(side) - side for side in sides)),
        tied=of_other_side(*sides),
        total=of_other_side(*(steps.points.spread(steps.points.reduce(side)) for side in sides)),
    )


def _placements(ranked: Ranked, contest: Contest) -> _Placements:
    places = _place(ranked.held, contest, slice(None))
    if ranked.copies is not None:
        parts, positions, _ = ranked.split_by(ranked.copies)
        copies = _place(parts, contest, positions)
        places.above -= copies.above
        places.tied += copies.total - copies.tied
    return places


def mean_curves(ranked: Ranked, contest: Contest) -> list[tuple[FloatArray, FloatArray]]:
    """For each repeat with a pair, 1 − specificity and the sets' mean sensitivity there.

    The sets are weighted by their pairs, so the area under a curve is its repeat's score.
    """
    places = _placements(ranked, contest)
    repeat = ranked.held.folds.spread(ranked.repeat_of_set)
    paired = contest.is_positive & (places.total > 0)
    curves = []
    for number in np.unique(repeat[paired]):
        own = paired & (repeat == number)
        total = places.total[own]
        first = places.above[own] / total
        last = (places.above[own] + places.tied[own]) / total
        curves.append(_sum_of_ramps(first, last, total / total.sum()))
    return curves


def _sum_of_ramps(
    first: FloatArray, last: FloatArray, height: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The corners of a sum of lines that each rise by `height` between `first` and `last`."""
    x = np.unique(np.concatenate([[0.0, 1.0], first, last]))
    start = np.searchsorted(x, first)
    end = np.searchsorted(x, last)
    sudden = start == end
    jumps = np.bincount(start[sudden], height[sudden], len(x))
    slope = np.divide(height, last - first, out=np.zeros(len(height)), where=~sudden)
    slopes = np.cumsum(np.bincount(start, slope, len(x)) - np.bincount(end, slope, len(x)))
    rises = np.append(0.0, slopes[:-1] * np.diff(x))
    y = np.column_stack([rises, jumps]).ravel().cumsum()
    return np.repeat(x, 2), y / y[-1]


def area_interval(
    ranked: Ranked, metric: Metric, units: IntArray, level: float
) -> tuple[float, float]:
    """Wilson's interval for an area, with the variance that resampling the units would show.

    `units` numbers the rows of X; rows with one number are drawn together. The variance is the sum
    of the units' squared influences, which is DeLong's for one set of independent rows.
    """
    areas = ranked.scores(metric)
    own_units = units[ranked.held.folds.rows]
    if np.isnan(areas).all() or np.count_nonzero(np.bincount(own_units)) < 2:
        return np.nan, np.nan
    area = float(np.nanmean(areas))
    contests = ranked.contests(metric)
    shares = np.array([one.share for one in contests], dtype=np.float64)
    shares /= shares.sum()
    influences = [_influences(ranked, one, units, np.isfinite(areas)) for one in contests]
    variance, freedom = _variance(shares @ influences, own_units, ranked.held.truth)
    n_units = _count_sides(contests, own_units)
    if 0 < area < 1:
        spread = area * (1 - area)
        # The rows of a unit lie somewhere between independent and all alike.
        n_rows = _count_sides(contests, ranked.held.folds.rows)
        least = spread * np.square(shares) @ (1 / n_rows).sum(axis=1) / 3
        most = spread * np.square(shares) @ (1 / n_units).sum(axis=1) / 3
        at_random = min(max(variance, least), most)
        variance = (freedom * variance + _PRIOR_FREEDOM * at_random) / (freedom + _PRIOR_FREEDOM)
        if ranked.mutual:
            variance *= excess_near_chance(area, variance)
        per_trial = variance / spread
    else:  # no pair shows the spread, so take the most that so few units allow (Birnbaum and Klose)
        per_trial = 1 / n_units.min()
    quantile = special.stdtrit(freedom + _PRIOR_FREEDOM, (1 + level) / 2)
    return wilson_interval(area, quantile**2 * per_trial)


def excess_near_chance(area: float, variance: float) -> float:
    """The factor, from 1 to 2, by which a cross-validated area varies more than its rows show."""
    if not variance > 0:
        return 1.0
    return 1 + 1 / (1 + (area - 0.5) ** 2 / (variance * _HALF_EXCESS**2))


def _count_sides(contests: list[Contest], units: IntArray) -> IntArray:
    """(contests, 2): how many different units the held-out rows of each side are in."""
    counts = np.empty((len(contests), 2), dtype=np.int64)
    for own, contest in zip(counts, contests, strict=True):
        own[0] = np.count_nonzero(np.bincount(units[contest.is_positive]))
        own[1] = np.count_nonzero(np.bincount(units[~contest.is_positive]))
    return counts


def _variance(influence: FloatArray, units: IntArray, truth: IntArray) -> tuple[float, float]:
    """The sum of the squared influences, class by class, and Satterthwaite's degrees of freedom.

    `units` and `truth` are those of the held-out rows. A unit counts for the rarest class it has.
    """
    by_size = np.argsort(np.argsort(np.bincount(truth), kind="stable"))
    stratum = np.full(len(influence), len(by_size))
    np.minimum.at(stratum, units, by_size[truth])
    counts = np.bincount(stratum)[: len(by_size)]
    freedoms = np.maximum(counts - 1, 1)
    parts = np.bincount(stratum, np.square(influence))[: len(by_size)] * counts / freedoms
    variance = float(parts.sum())
    if variance == 0:
        return variance, float(freedoms.sum())
    return variance, float(1 / (np.square(parts / variance) / freedoms).sum())


def wilson_interval(share: Any, width: Any) -> tuple[Any, Any]:
    """`width` is the squared quantile over the number of trials."""
    middle = (share + width / 2) / (1 + width)
    reach = np.sqrt(width * (share * (1 - share) + width / 4)) / (1 + width)
    return np.clip(middle - reach, 0, share), np.clip(middle + reach, share, 1)


def _influences(ranked: Ranked, contest: Contest, units: IntArray, defined: Any) -> FloatArray:
    """For each unit, the derivative of the mean area by the number of times that it is drawn."""
    held = ranked.held
    places = _placements(ranked, contest)
    won = places.won(contest)
    pairs = places.total
    repeat = held.folds.spread(ranked.repeat_of_set)
    n_pairs = np.bincount(repeat, pairs, len(defined)) / 2
    if units.max() + 1 < len(units):
        # A pair within one unit is drawn with that unit, and is counted at both of its rows.
        parts, positions, _ = ranked.split_by(units)
        inner = _place(parts, contest, positions)
        won = won - inner.won(contest) / 2
        pairs = pairs - inner.total / 2
    excess = won - ranked.areas(contest)[repeat] * pairs
    counted = defined[repeat]
    shares = excess[counted] / n_pairs[repeat[counted]] / defined.sum()
    return np.bincount(units[held.folds.rows[counted]], shares, units.max() + 1).astype(float)
