"""A bootstrap of pooled scores. The models stay fixed, and the held-out rows are drawn again.

A resample is a count for each block: a row, a group, or a random set of those if they are many.
fastcv's own metrics depend on the rows only through sums, so each block is summed once, and all
resamples are then one matrix product.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastcv.arrays import (
    EPS,
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    Segments,
    indices,
    split_evenly,
)
from fastcv.metrics import calibration, ranking, regression
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut, Responses

Scorer = Callable[[HeldOut], FloatArray]
"""Any function that gives a score for each fold of some held-out rows."""

# With this many resamples, an end of a 95% interval is off by about 2% of the width.
_RESAMPLES = 1000
# A scikit-learn scorer is called on each resample of each repeat, at a millisecond or more.
_SCORER_RESAMPLES = 200
# Merging rows into this many blocks changes the width by about 2%.
_MAX_BLOCKS = 1000
# Ranks are counted at up to this many scores of positive rows: steps of 0.5% in sensitivity.
_MAX_THRESHOLDS = 200
# Cells of confusion matrices that are scored at a time: some tens of MB.
_CELLS_AT_ONCE = 2**20
# A dense product is about this many times quicker for each entry than a sparse one.
_DENSE_GAIN = 20


@dataclass(frozen=True)
class _Resamples:
    """The resamples of one repeat's held-out rows. The first is the sample itself."""

    held: HeldOut
    block_of_row: IntArray
    """(held-out rows,)"""
    block_counts: FloatArray
    """(resamples, blocks): how often each block is drawn."""

    def __len__(self) -> int:
        return len(self.block_counts)

    def means(self, *tables: Array) -> list[FloatArray]:
        """Return the column means of each table of (held-out rows, columns) in every resample.

        Each result is (resamples, columns).
        """
        sum_by_block = partial(np.bincount, self.block_of_row, minlength=self.block_counts.shape[1])
        block_sizes = sum_by_block(weights=None)
        n_drawn_rows = self.block_counts @ block_sizes[:, None]
        means = []
        for table in tables:
            block_sums = np.column_stack([sum_by_block(weights=column) for column in table.T])
            means.append(self.block_counts @ block_sums / n_drawn_rows)
        return means

    def count_by_block(self, codes: IntArray, n_codes: int) -> FloatArray | sparse.sparray:
        """Return how many held-out rows of each block have each code, (blocks, codes).

        `block_counts` times this is the same count for each resample. It is sparse if that makes
        the product quicker.
        """
        shape = self.block_counts.shape[1], n_codes
        table = sparse.coo_array((np.ones(len(codes)), (self.block_of_row, codes)), shape=shape)
        if _DENSE_GAIN * len(codes) > np.prod(shape):
            return table.toarray()
        return table.tocsc()


def resampled_scores(
    repeats: Sequence[HeldOut], units: IntArray, metric: Metric | Scorer, pooled: float
) -> FloatArray:
    """Return the score of each resample in which it is defined, as a mean over the repeats.

    `units` has a number for each row of X; rows with one number are drawn together, in all repeats
    alike. `pooled` is the score of the sample itself. With under two units the result is empty.
    """
    if isinstance(metric, Metric) and metric.function in (calibration.slope, calibration.intercept):
        metric = metric.__call__  # these are no sums, and are fitted on each resample
    tested_units = _tested_units(repeats, units)
    if len(tested_units) < 2:
        return np.empty(0)
    rng = np.random.default_rng(0)
    n_blocks = min(len(tested_units), _MAX_BLOCKS)
    block_of_unit = np.zeros(units.max() + 1, dtype=np.int16)
    block_of_unit[tested_units] = rng.permutation(len(tested_units)) % n_blocks
    block_of_row = block_of_unit[units]
    n_resamples = _RESAMPLES if isinstance(metric, Metric) else _SCORER_RESAMPLES
    block_counts = _draw_blocks(rng, n_resamples, n_blocks)
    scores = np.empty((len(repeats), len(block_counts)))
    with np.errstate(divide="ignore", invalid="ignore"):
        for repeat, held in enumerate(repeats):
            blocks = block_of_row[held.folds.rows].astype(np.int64)
            scores[repeat] = _score_resamples(_Resamples(held, blocks, block_counts), metric)
        means = np.nansum(scores, axis=0) / np.count_nonzero(~np.isnan(scores), axis=0)
    if isinstance(metric, Metric) and metric.function in _RANKING_SCORERS:
        # Counting ranks at few thresholds biases every score, by as much as the sample's own.
        means = np.clip(means + (pooled - means[0]), 0, 1)
    resampled = means[1:]
    return resampled[np.isfinite(resampled)]


def _tested_units(repeats: Sequence[HeldOut], units: IntArray) -> IntArray:
    """Return the sorted numbers of the units of which some repeat holds out a row."""
    is_tested = np.zeros(len(units), dtype=bool)
    for held in repeats:
        if is_tested.all():
            break
        is_tested[held.folds.rows] = True
    return np.flatnonzero(np.bincount(units[is_tested]))


def _draw_blocks(rng: np.random.Generator, n_resamples: int, n_blocks: int) -> FloatArray:
    """Return how often each block is drawn, (1 + resamples, blocks). The first line is all ones."""
    n_draws = n_resamples * n_blocks
    draws_by_resample = Segments.sized(indices(n_draws), np.full(n_resamples, n_blocks))
    counts = draws_by_resample.tally(rng.integers(n_blocks, size=n_draws), n_blocks)
    return np.vstack([np.ones(n_blocks), counts])


def split_by_fold(held: HeldOut) -> list[HeldOut]:
    """Return the held-out rows of each fold on their own."""
    return [_as_one_fold(held, slice(start, stop)) for start, stop in pairwise(held.folds.starts)]


def _as_one_fold(held: HeldOut, positions: Array | slice) -> HeldOut:
    """Return the held-out rows at these positions as one fold. Responses are cut on first use."""
    rows = held.folds.rows[positions]
    link = {method: partial(_cut_response, held, method, positions) for method in held.responses}
    return replace(
        held,
        folds=Segments(rows, np.array([0, len(rows)])),
        truth=held.truth[positions],
        responses=Responses(rows, link),
    )


def _cut_response(held: HeldOut, method: str, positions: Array | slice, _rows: Array) -> Array:
    """Return one method's responses at these positions. `Responses` passes the unused `_rows`."""
    return held.responses[method][positions]


def _score_resamples(resamples: _Resamples, metric: Metric | Scorer) -> FloatArray:
    """Return the score of each resample, (resamples,), in the quickest way that the metric has."""
    held = resamples.held
    if not isinstance(metric, Metric):
        return _score_one_by_one(resamples, metric)
    if metric.row_mean:
        each_row_alone = Segments(held.folds.rows, indices(len(held.truth) + 1))
        row_scores = metric(replace(held, folds=each_row_alone))
        (means,) = resamples.means(row_scores[:, None])
        return means[:, 0]
    if metric.function is regression.rmse:
        (mean_squared_errors,) = resamples.means((held.truth - held.responses["predict"]) ** 2)
        return metric.sign * np.sqrt(mean_squared_errors).mean(axis=1)
    if metric.function is regression.r2:
        return _r2(resamples)
    if metric.function in _RANKING_SCORERS:
        return _RANKING_SCORERS[metric.function](resamples)
    return _score_confusion_matrices(resamples, metric)


def _score_one_by_one(resamples: _Resamples, scorer: Scorer) -> FloatArray:
    """Return the scorer's value on the rows of each resample, or NaN for a resample with none."""
    all_positions = indices(len(resamples.block_of_row))
    scores = np.full(len(resamples), np.nan)
    for resample, counts in enumerate(resamples.block_counts):
        positions = np.repeat(all_positions, counts[resamples.block_of_row].astype(int))
        if len(positions):
            scores[resample] = scorer(_as_one_fold(resamples.held, positions))[0]
    return scores


def _r2(resamples: _Resamples) -> FloatArray:
    """Return each resample's R², as a mean over the targets.

    As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0.
    """
    truth = resamples.held.truth
    # An outlier would pull the mean far from the resamples that lack it, whose variance cancels.
    centred = truth - np.median(truth, axis=0)
    residuals = truth - resamples.held.responses["predict"]
    squared_error, mean, mean_square = resamples.means(residuals**2, centred, centred**2)
    variance = mean_square - mean**2
    is_constant = variance <= _MAX_BLOCKS * EPS * mean_square
    return np.where(is_constant, squared_error == 0, 1 - squared_error / variance).mean(axis=1)


def _score_confusion_matrices(resamples: _Resamples, metric: Metric) -> FloatArray:
    """Return a metric of predicted labels for each resample, from the resample's confusion matrix.

    The metric is given each resample as a fold, and each cell as a row, weighted by its count.
    """
    held = resamples.held
    cell_of_row = held.truth * held.n_classes + held.responses["predict"]
    if held.n_classes**2 <= len(cell_of_row):  # counting beats sorting, if its table is small
        cells = np.flatnonzero(np.bincount(cell_of_row))
    else:
        cells = np.unique(cell_of_row)
    by_block = resamples.count_by_block(np.searchsorted(cells, cell_of_row), len(cells))
    scores = np.full(len(resamples), np.nan)
    for batch in split_evenly(indices(len(resamples)), _CELLS_AT_ONCE // len(cells)):
        cell_counts = resamples.block_counts[batch] @ by_block
        resample, cell = np.nonzero(cell_counts)
        resamples_with_rows, n_filled_cells = np.unique(resample, return_counts=True)
        truth, predicted = np.divmod(cells[cell], held.n_classes)
        cells_as_rows = HeldOut(
            folds=Segments.sized(cell, n_filled_cells),
            truth=truth,
            responses={"predict": predicted},
            weight=cell_counts[resample, cell],
            n_classes=held.n_classes,
            positive=held.positive,
        )
        scores[batch[resamples_with_rows]] = metric(cells_as_rows)
    return scores


class _ScoreBins(NamedTuple):
    """Each resample's rows by score, from the highest down. Both are (resamples, bins)."""

    positives: FloatArray
    negatives: FloatArray


def _bin_scores(resamples: _Resamples, scores: FloatArray, is_positive: BoolArray) -> _ScoreBins:
    """Count each resample's positive and negative rows in bins of their scores.

    The thresholds are scores of positive rows. Bin 2k + 1 has the rows exactly at threshold k, and
    bin 2k those between it and the threshold before.
    """
    # The scores are negated, so that sorting puts the highest first.
    thresholds = np.sort(-scores[is_positive])
    if len(thresholds) > _MAX_THRESHOLDS:
        thresholds = thresholds[np.linspace(0, len(thresholds) - 1, _MAX_THRESHOLDS).astype(int)]
    thresholds = np.append(np.unique(thresholds), np.inf)
    n_higher_thresholds = np.searchsorted(thresholds, -scores)
    is_at_threshold = thresholds[n_higher_thresholds] == -scores
    bin_of_row = 2 * n_higher_thresholds + is_at_threshold
    n_bins = 2 * len(thresholds)
    # One product counts both sides: the negative rows' bins come first, then the positive rows'.
    code_of_row = bin_of_row + n_bins * is_positive
    counts = resamples.block_counts @ resamples.count_by_block(code_of_row, 2 * n_bins)
    return _ScoreBins(positives=counts[:, n_bins:], negatives=counts[:, :n_bins])


def _area_under_roc(bins: _ScoreBins) -> FloatArray:
    """Return each resample's share of pairs in the right order, where a shared bin counts half."""
    positives, negatives = bins
    positives_above = positives.cumsum(axis=1) - positives / 2
    ordered_pairs = np.einsum("rb,rb->r", negatives, positives_above)
    return ordered_pairs / (positives.sum(axis=1) * negatives.sum(axis=1))


def _bin_positive_class(resamples: _Resamples) -> _ScoreBins:
    """Return `_bin_scores` for the positive class of two."""
    held = resamples.held
    return _bin_scores(resamples, ranking.positive_scores(held), held.truth == held.positive)


def _roc_auc(resamples: _Resamples) -> FloatArray:
    """Return each resample's AUC, of two classes."""
    return _area_under_roc(_bin_positive_class(resamples))


def _average_precision(resamples: _Resamples) -> FloatArray:
    """Return each resample's mean, over its positive rows, of the precision at the row's bin."""
    positives, negatives = _bin_positive_class(resamples)
    true_positives = positives.cumsum(axis=1)
    precision = true_positives / np.maximum(true_positives + negatives.cumsum(axis=1), 1)
    return (positives * precision).sum(axis=1) / true_positives[:, -1]


def _roc_auc_ovr(resamples: _Resamples, *, weighted: bool) -> FloatArray:
    """Return each resample's mean AUC of a class against the rest, plain or by class size."""
    held = resamples.held
    classes = range(held.n_classes) if held.n_classes > 2 else [1]
    areas = np.empty((len(classes), len(resamples)))
    weights = np.ones_like(areas)
    for position, code in enumerate(classes):
        bins = _bin_scores(resamples, held.responses["predict_proba"][:, code], held.truth == code)
        areas[position] = _area_under_roc(bins)
        if weighted:
            weights[position] = bins.positives.sum(axis=1)
    return (areas * weights).sum(axis=0) / weights.sum(axis=0)


# For the function of each ranking metric, the one that scores all resamples at once.
_RANKING_SCORERS: dict[Scorer, Callable[[_Resamples], FloatArray]] = {
    ranking.roc_auc: _roc_auc,
    ranking.average_precision: _average_precision,
    ranking.roc_auc_ovr: partial(_roc_auc_ovr, weighted=False),
    ranking.roc_auc_ovr_weighted: partial(_roc_auc_ovr, weighted=True),
}
