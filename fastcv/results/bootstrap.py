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

import numpy as np
from scipy import sparse

from fastcv.arrays import EPS, Array, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.metrics import calibration, ranking, regression
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut, Responses

Scorer = Callable[[HeldOut], FloatArray]

# With this many resamples, an end of a 95% interval is off by about 2% of the width.
_RESAMPLES = 1000
# A scikit-learn scorer is called on each resample of each repeat, at a millisecond or more.
_SCORER_RESAMPLES = 200
# Merging rows into this many blocks changes the width by about 2%.
_MOST_BLOCKS = 1000
# Ranks are counted at up to this many scores of positive rows: steps of 0.5% in sensitivity.
_MOST_THRESHOLDS = 200
# Cells of confusion matrices that are scored at a time: some tens of MB.
_CELLS_AT_ONCE = 2**20
# A dense product is about this many times quicker for each entry than a sparse one.
_DENSE_GAIN = 20


@dataclass(frozen=True)
class _Resamples:
    """Of one repeat. The first is the sample itself."""

    held: HeldOut
    block: IntArray
    """The block of each held-out row."""
    counts: FloatArray
    """(resamples, blocks)"""

    def means(self, *tables: Array) -> list[FloatArray]:
        """For each table of (rows, columns), its means as (resamples, columns)."""
        by_block = partial(np.bincount, self.block, minlength=self.counts.shape[1])
        sizes = self.counts @ by_block()[:, None]
        return [self.counts @ np.column_stack([*map(by_block, t.T)]) / sizes for t in tables]

    def tally(self, codes: IntArray, n_codes: int) -> Callable[[IntArray], FloatArray]:
        """Gives (chosen resamples, codes): how many of the drawn rows have each code."""
        shape = self.counts.shape[1], n_codes
        table = sparse.coo_array((np.ones(len(codes)), (self.block, codes)), shape=shape)
        table = table.toarray() if _DENSE_GAIN * len(codes) > np.prod(shape) else table.tocsc()
        return lambda chosen: self.counts[chosen] @ table


def resampled_scores(
    repeats: Sequence[HeldOut], units: IntArray, metric: Metric | Scorer, pooled: float
) -> FloatArray:
    """The score of each resample where it is defined, as a mean over the repeats.

    `units` numbers the rows of X; rows with one number are drawn together. `pooled` is the score
    of the sample itself.
    """
    stream = np.random.default_rng(0)
    if isinstance(metric, Metric) and metric.function in (calibration.slope, calibration.intercept):
        metric = metric.__call__  # these are no sums, and are fitted on each resample
    tested = np.zeros(len(units), dtype=bool)
    for held in repeats:
        if not tested.all():
            tested[held.folds.rows] = True
    members = np.flatnonzero(np.bincount(units[tested]))
    if len(members) < 2:
        return np.empty(0)
    n_blocks = min(len(members), _MOST_BLOCKS)
    blocks = np.zeros(units.max() + 1, dtype=np.int16)
    blocks[members] = stream.permutation(len(members)) % n_blocks
    blocks = blocks[units]
    size = _RESAMPLES if isinstance(metric, Metric) else _SCORER_RESAMPLES
    draws = Segments.sized(indices(size * n_blocks), np.full(size, n_blocks))
    drawn = draws.tally(stream.integers(n_blocks, size=size * n_blocks), n_blocks)
    counts = np.vstack([np.ones(n_blocks), drawn])
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = (_Resamples(h, blocks[h.folds.rows].astype(np.int64), counts) for h in repeats)
        scores = np.array([_scores(part, metric) for part in parts])
        means = np.nansum(scores, axis=0) / np.count_nonzero(~np.isnan(scores), axis=0)
    if isinstance(metric, Metric) and metric.function in _RANKINGS:
        means = np.clip(means + (pooled - means[0]), 0, 1)  # undoes the bias of few thresholds
    return means[1:][np.isfinite(means[1:])]


def part_of(held: HeldOut, positions: Array | slice) -> HeldOut:
    """Some of the held-out rows, as one list."""
    rows = held.folds.rows[positions]
    link = {name: partial(_response, held, name, positions) for name in held.responses}
    one_list = Segments(rows, np.array([0, len(rows)]))
    return replace(
        held, folds=one_list, truth=held.truth[positions], responses=Responses(rows, link)
    )


def split_by_fold(held: HeldOut) -> list[HeldOut]:
    """Each of its folds alone."""
    return [part_of(held, slice(*ends)) for ends in pairwise(held.folds.starts)]


def _response(held: HeldOut, method: str, positions: Array | slice, _rows: Array) -> Array:
    return held.responses[method][positions]


def _scores(drawn: _Resamples, metric: Metric | Scorer) -> FloatArray:
    held = drawn.held
    if not isinstance(metric, Metric):
        everyone = indices(len(drawn.block))
        samples = (np.repeat(everyone, line[drawn.block].astype(int)) for line in drawn.counts)
        return np.array([metric(part_of(held, at))[0] if len(at) else np.nan for at in samples])
    if metric.row_mean:
        alone = Segments(held.folds.rows, indices(len(held.truth) + 1))
        return drawn.means(metric(replace(held, folds=alone))[:, None])[0][:, 0]
    if metric.function is regression.rmse:
        (errors,) = drawn.means((held.truth - held.responses["predict"]) ** 2)
        return metric.sign * np.sqrt(errors).mean(axis=1)
    if metric.function is regression.r2:
        return _r2(drawn)
    if metric.function in _RANKINGS:
        return _RANKINGS[metric.function](drawn)
    return _of_labels(drawn, metric)


def _r2(drawn: _Resamples) -> FloatArray:
    truth = drawn.held.truth
    # An outlier would pull the mean far from the resamples that lack it, whose variance cancels.
    centred = truth - np.median(truth, axis=0)
    errors = truth - drawn.held.responses["predict"]
    error, mean, square = drawn.means(errors**2, centred, centred**2)
    variance = square - mean**2
    constant = variance <= _MOST_BLOCKS * EPS * square
    return np.where(constant, error == 0, 1 - error / variance).mean(axis=1)


def _of_labels(drawn: _Resamples, metric: Metric) -> FloatArray:
    """Each cell of a resample's confusion matrix stands as one row, weighted by its count."""
    held = drawn.held
    codes = held.truth * held.n_classes + held.responses["predict"]
    few = held.n_classes**2 <= len(codes)  # counting beats sorting, if its table is small
    cells = np.flatnonzero(np.bincount(codes)) if few else np.unique(codes)
    tally = drawn.tally(np.searchsorted(cells, codes), len(cells))
    scores = np.full(len(drawn.counts), np.nan)
    for chosen in split_evenly(indices(len(scores)), _CELLS_AT_ONCE // len(cells)):
        weights = tally(chosen)
        line, cell = np.nonzero(weights)
        filled, sizes = np.unique(line, return_counts=True)
        truth, predicted = np.divmod(cells[cell], held.n_classes)
        lists = Segments.sized(cell, sizes)
        labels = {"predict": predicted}
        weighted = HeldOut(lists, truth, labels, weights[line, cell], held.n_classes, held.positive)
        scores[chosen[filled]] = metric(weighted)
    return scores


def _ranked(drawn: _Resamples, scores: FloatArray, positive: Array) -> tuple[Array, Array]:
    """(resamples, steps) twice: positive and negative rows, from the highest score down.

    The steps are the scores of positive rows, and the stretches between them.
    """
    cuts = np.sort(-scores[positive])
    if len(cuts) > _MOST_THRESHOLDS:
        cuts = cuts[np.linspace(0, len(cuts) - 1, _MOST_THRESHOLDS).astype(int)]
    cuts = np.append(np.unique(cuts), np.inf)
    above = np.searchsorted(cuts, -scores)
    step = 2 * above + (cuts[above] == -scores)
    n_steps = 2 * len(cuts)
    counts = drawn.tally(step + n_steps * positive, 2 * n_steps)(indices(len(drawn.counts)))
    return counts[:, n_steps:], counts[:, :n_steps]


def _area(positives: Array, negatives: Array) -> FloatArray:
    outranked = np.einsum("rs,rs->r", negatives, positives.cumsum(axis=1) - positives / 2)
    return outranked / (positives.sum(axis=1) * negatives.sum(axis=1))


def _of_positive_class(drawn: _Resamples) -> tuple[Array, Array]:
    held = drawn.held
    return _ranked(drawn, ranking.positive_scores(held), held.truth == held.positive)


def _average_precision(drawn: _Resamples) -> FloatArray:
    positives, negatives = _of_positive_class(drawn)
    found = positives.cumsum(axis=1)
    precision = found / np.maximum(found + negatives.cumsum(axis=1), 1)
    return (positives * precision).sum(axis=1) / found[:, -1]


def _against_the_rest(drawn: _Resamples, weigh: Callable[[Array], Array]) -> FloatArray:
    """The mean of each class's area, with `weigh` applied to the class sizes."""
    held = drawn.held
    areas = []
    sizes = []
    for k in range(held.n_classes) if held.n_classes > 2 else [1]:
        steps = _ranked(drawn, held.responses["predict_proba"][:, k], held.truth == k)
        areas.append(_area(*steps))
        sizes.append(steps[0].sum(axis=1))
    weights = weigh(np.array(sizes))
    return (np.array(areas) * weights).sum(axis=0) / weights.sum(axis=0)


_RANKINGS: dict[Scorer, Callable[[_Resamples], FloatArray]] = {
    ranking.roc_auc: lambda drawn: _area(*_of_positive_class(drawn)),
    ranking.average_precision: _average_precision,
    ranking.roc_auc_ovr: partial(_against_the_rest, weigh=np.ones_like),
    ranking.roc_auc_ovr_weighted: partial(_against_the_rest, weigh=np.asarray),
}
