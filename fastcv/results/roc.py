"""The ROC curve of a `RankedSets`, and the interval of the area under it.

A `RankedSets` has the held-out rows in *sets*, and only rows of one set are compared. A
`ClassRanking` puts one class, the positive *side*, against the rest. The curve and the interval
both come from each row's *placement*: how many rows of the other side outrank it in its set.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from fastcv.arrays import BoolArray, FloatArray, IntArray
from fastcv.metrics import ranking
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import ClassRanking, RankedSets

Points = tuple[FloatArray, FloatArray]
"""The x and the y of a curve's corners."""

# Near chance, each row's label also moves the other rows' scores, and that doubles the variance.
# The excess has halved at this many standard errors from chance. Fitted to scripts/simulate.py.
_HALF_EXCESS = 4.0
# A few rows of a rare class can lie close together by chance. So the variance that they show is
# averaged with that of scores which rank at random, which counts as this many degrees of freedom.
_PRIOR_DEGREES_OF_FREEDOM = 4.0


@dataclass
class _Placements:
    """For each held-out row, counts of the rows of the other side in its set."""

    above: FloatArray
    """Those with a higher score."""
    tied: FloatArray
    """Those with the same score."""
    total: FloatArray
    """All of them, which is the number of pairs that the row is in."""

    def ordered_pairs(self, class_ranking: ClassRanking) -> FloatArray:
        """Return how many of each row's pairs have the positive row on top. A tie counts half."""
        outranking = self.above + self.tied / 2
        return np.where(class_ranking.is_positive, self.total - outranking, outranking)


def _place_within_folds(
    held: HeldOut, class_ranking: ClassRanking, positions: IntArray | slice
) -> _Placements:
    """Return the placements of the ranking's rows, where each fold of `held` is a set.

    `held` has the ranking's rows at `positions`. The ranking's other rows get counts of 0.
    """
    n_rows = len(class_ranking.scores)
    if len(held.folds) == 0:
        return _Placements(above=np.zeros(n_rows), tied=np.zeros(n_rows), total=np.zeros(n_rows))
    is_positive = class_ranking.is_positive[positions]
    # The curve has a point for each distinct score of each set, from the highest down.
    curve = ranking.curve(held, class_ranking.scores[positions], is_positive)
    point_of_row = np.empty(len(is_positive), dtype=np.int64)
    point_of_row[curve.ties.rows] = curve.ties.list_numbers

    def of_other_side(positives: FloatArray, negatives: FloatArray) -> FloatArray:
        """Give each row the other side's count at the row's point of the curve."""
        counts = np.zeros(n_rows)
        counts[positions] = np.where(is_positive, negatives[point_of_row], positives[point_of_row])
        return counts

    def before_each_point(counts: FloatArray) -> FloatArray:
        return curve.cumulative(counts) - counts

    def in_whole_set(counts: FloatArray) -> FloatArray:
        return curve.points.spread(curve.points.reduce(counts))

    return _Placements(
        above=of_other_side(before_each_point(curve.positives), before_each_point(curve.negatives)),
        tied=of_other_side(curve.positives, curve.negatives),
        total=of_other_side(in_whole_set(curve.positives), in_whole_set(curve.negatives)),
    )


def _place(ranked: RankedSets, class_ranking: ClassRanking) -> _Placements:
    """Return every row's placement. Equal rows of X that different models scored count as tied."""
    placements = _place_within_folds(ranked.held, class_ranking, slice(None))
    if ranked.copies is not None:
        equal_rows, positions, _ = ranked.split_by(ranked.copies)
        among_copies = _place_within_folds(equal_rows, class_ranking, positions)
        placements.above -= among_copies.above
        placements.tied += among_copies.total - among_copies.tied
    return placements


def mean_curves(ranked: RankedSets, class_ranking: ClassRanking) -> list[Points]:
    """Return a ROC curve for each repeat with a pair: 1 − specificity, and the mean sensitivity.

    The mean is over the repeat's sets, weighted by their pairs, so the area under a curve is its
    repeat's score.
    """
    placements = _place(ranked, class_ranking)
    repeat_of_row = ranked.held.folds.spread(ranked.pool_of_set)
    is_paired_positive = class_ranking.is_positive & (placements.total > 0)
    curves = []
    for repeat in np.unique(repeat_of_row[is_paired_positive]):
        positives = is_paired_positive & (repeat_of_row == repeat)
        n_negatives = placements.total[positives]
        # A positive row lifts the curve while the threshold passes the negatives that it ties with.
        starts = placements.above[positives] / n_negatives
        ends = (placements.above[positives] + placements.tied[positives]) / n_negatives
        curves.append(_sum_of_ramps(starts, ends, heights=n_negatives / n_negatives.sum()))
    return curves


def _sum_of_ramps(starts: FloatArray, ends: FloatArray, heights: FloatArray) -> Points:
    """Return the corners of a sum of ramps on [0, 1], scaled to end at 1.

    Ramp i is flat but for rising by `heights[i]` from `starts[i]` to `ends[i]`. If those are equal
    it is a jump, so each x is listed twice: with the y before its jumps, and after them.
    """
    x = np.unique(np.concatenate([[0.0, 1.0], starts, ends]))
    first_corner = np.searchsorted(x, starts)
    last_corner = np.searchsorted(x, ends)
    is_jump = first_corner == last_corner
    jumps = np.bincount(first_corner[is_jump], weights=heights[is_jump], minlength=len(x))
    ramp_slopes = np.divide(heights, ends - starts, out=np.zeros(len(heights)), where=~is_jump)
    slope_gained = np.bincount(first_corner, weights=ramp_slopes, minlength=len(x))
    slope_lost = np.bincount(last_corner, weights=ramp_slopes, minlength=len(x))
    slope_after_corner = np.cumsum(slope_gained - slope_lost)
    rises = np.append(0.0, slope_after_corner[:-1] * np.diff(x))
    y = np.column_stack([rises, jumps]).ravel().cumsum()
    return np.repeat(x, 2), y / y[-1]


def area_interval(
    ranked: RankedSets, metric: Metric, units: IntArray, level: float
) -> tuple[float, float]:
    """Return Wilson's interval for an AUC, with the variance that resampling the units would show.

    `units` has a number for each row of X; rows with one number are drawn together. The variance is
    the sum of the units' squared influences, which is DeLong's for one set of independent rows.
    """
    areas = ranked.scores(metric)
    unit_of_row = units[ranked.held.folds.rows]
    if np.isnan(areas).all() or np.count_nonzero(np.bincount(unit_of_row)) < 2:
        return np.nan, np.nan
    area = float(np.nanmean(areas))
    class_rankings = ranked.class_rankings(metric)
    shares = np.array([class_ranking.share for class_ranking in class_rankings], dtype=np.float64)
    shares /= shares.sum()
    influences = [
        _influences(ranked, class_ranking, units, np.isfinite(areas))
        for class_ranking in class_rankings
    ]
    variance, observed_freedom = _variance(shares @ influences, unit_of_row, ranked.held.truth)
    degrees_of_freedom = observed_freedom + _PRIOR_DEGREES_OF_FREEDOM
    n_units = _count_units_by_side(class_rankings, unit_of_row)
    if 0 < area < 1:
        # The rows of a unit lie somewhere between independent and all alike.
        n_rows = _count_units_by_side(class_rankings, ranked.held.folds.rows)
        if_independent = _variance_at_random(area, shares, n_rows)
        if_alike = _variance_at_random(area, shares, n_units)
        prior = min(max(variance, if_independent), if_alike)
        weighted_sum = observed_freedom * variance + _PRIOR_DEGREES_OF_FREEDOM * prior
        variance = weighted_sum / degrees_of_freedom
        if ranked.cross_trained:
            variance *= variance_inflation_near_chance(area, variance)
        # A share of n trials has the variance p (1 − p) / n.
        inverse_n_trials = variance / (area * (1 - area))
    else:  # no pair shows the spread, so take the most that so few units allow (Birnbaum and Klose)
        inverse_n_trials = 1 / n_units.min()
    quantile = special.stdtrit(degrees_of_freedom, (1 + level) / 2)
    return wilson_interval(area, quantile**2 * inverse_n_trials)


def _variance_at_random(area: float, shares: FloatArray, side_sizes: IntArray) -> float:
    """Return the variance of a mean of AUCs, for scores that rank at random.

    An area A between m and n independent rows is given A (1 − A) (1/m + 1/n) / 3, which at chance
    is the Mann–Whitney variance. `side_sizes` is (rankings, 2), and `shares` weights the rankings.
    """
    return area * (1 - area) * np.square(shares) @ (1 / side_sizes).sum(axis=1) / 3


def variance_inflation_near_chance(area: float, variance: float) -> float:
    """Return the factor, from 1 to 2, by which a cross-validated AUC varies more than it seems to.

    `variance` is what its rows show. The factor is 2 at an AUC of one half.
    """
    if not variance > 0:
        return 1.0
    return 1 + 1 / (1 + (area - 0.5) ** 2 / (variance * _HALF_EXCESS**2))


def _count_units_by_side(class_rankings: list[ClassRanking], unit_of_row: IntArray) -> IntArray:
    """Return how many different units the positive and the negative rows are in, (rankings, 2)."""
    counts = np.empty((len(class_rankings), 2), dtype=np.int64)
    for position, class_ranking in enumerate(class_rankings):
        counts[position, 0] = np.count_nonzero(np.bincount(unit_of_row[class_ranking.is_positive]))
        counts[position, 1] = np.count_nonzero(np.bincount(unit_of_row[~class_ranking.is_positive]))
    return counts


def _variance(influence: FloatArray, unit_of_row: IntArray, truth: IntArray) -> tuple[float, float]:
    """Return the variance that the units' influences give, and Satterthwaite's degrees of freedom.

    The squared influences are summed in a stratum for each class, with Bessel's correction. A unit
    is in the stratum of the rarest class that it has. `influence` is (units,), and the other two
    have an entry for each held-out row.
    """
    rank_by_size = np.argsort(np.argsort(np.bincount(truth), kind="stable"))
    n_strata = len(rank_by_size)
    # A unit with no held-out row stays in one more stratum, which is dropped.
    stratum_of_unit = np.full(len(influence), n_strata)
    np.minimum.at(stratum_of_unit, unit_of_row, rank_by_size[truth])
    n_units = np.bincount(stratum_of_unit)[:n_strata]
    degrees_of_freedom = np.maximum(n_units - 1, 1)
    sums_of_squares = np.bincount(stratum_of_unit, weights=np.square(influence))[:n_strata]
    variances = sums_of_squares * n_units / degrees_of_freedom
    variance = float(variances.sum())
    if variance == 0:
        return variance, float(degrees_of_freedom.sum())
    return variance, float(1 / (np.square(variances / variance) / degrees_of_freedom).sum())


def wilson_interval(share: Any, z2_over_n: Any) -> tuple[Any, Any]:
    """Return the ends of Wilson's interval for a share of n trials, or for an array of shares.

    `z2_over_n` is the squared quantile of the confidence level, divided by n.
    """
    middle = (share + z2_over_n / 2) / (1 + z2_over_n)
    half_width = np.sqrt(z2_over_n * (share * (1 - share) + z2_over_n / 4)) / (1 + z2_over_n)
    return np.clip(middle - half_width, 0, share), np.clip(middle + half_width, share, 1)


def _influences(
    ranked: RankedSets, class_ranking: ClassRanking, units: IntArray, has_area: BoolArray
) -> FloatArray:
    """Return the derivative of the mean AUC by the number of times that a unit is drawn, (units,).

    `units` has a number for each row of X. The mean is over the repeats that `has_area` marks.
    """
    held = ranked.held
    n_units = units.max() + 1
    placements = _place(ranked, class_ranking)
    ordered_pairs = placements.ordered_pairs(class_ranking)
    all_pairs = placements.total
    repeat_of_row = held.folds.spread(ranked.pool_of_set)
    pairs_in_repeat = np.bincount(repeat_of_row, weights=all_pairs, minlength=len(has_area)) / 2
    if n_units < len(units):
        # A pair within one unit is drawn with that unit, and is counted at both of its rows.
        by_unit, positions, _ = ranked.split_by(units)
        within_unit = _place_within_folds(by_unit, class_ranking, positions)
        ordered_pairs = ordered_pairs - within_unit.ordered_pairs(class_ranking) / 2
        all_pairs = all_pairs - within_unit.total / 2
    # A row raises its repeat's area as far as more of its pairs are in order than is usual there.
    surplus = ordered_pairs - ranked.areas(class_ranking)[repeat_of_row] * all_pairs
    counted = has_area[repeat_of_row]
    row_influences = surplus[counted] / pairs_in_repeat[repeat_of_row[counted]] / has_area.sum()
    unit_of_row = units[held.folds.rows[counted]]
    return np.bincount(unit_of_row, weights=row_influences, minlength=n_units).astype(float)
