"""A classifier's pictures. Each function draws on the matplotlib axes that it is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.arrays import FloatArray, indices
from fastcv.metrics import ranking
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import Ranked
from fastcv.results.bootstrap import split_by_fold
from fastcv.results.plots import GUIDE, MOST_COLOURS, MOST_POINTS, legend, plain
from fastcv.results.roc import mean_curves, wilson_interval

if TYPE_CHECKING:
    from fastcv.results.cv_result import CVResult

# What stays legible on a figure of the default size.
_MOST_WRITTEN_CLASSES = 12
_MOST_TICKS = 30
# A calibration plot has up to this many points, each of at least this many rows.
_MOST_BINS = 10
_LEAST_ROWS = 15

# With fewer rows in a fold, one negative row moves its specificity by 5% or more.
_FEW_ROWS = 40

Points = tuple[FloatArray, FloatArray]
_NO_CURVE = np.full(2, np.nan), np.full(2, np.nan)


def _pooled(result: CVResult, metric: str) -> float:
    return result._details.pooled(METRICS[metric])


def _titled(kind: str, result: CVResult, note: str) -> str:
    held = result._held(kind)
    classes = np.asarray(result.classes)
    count = len(result._details.pools())
    title = f"{kind}, positive class: {plain(classes[held.positive])}"
    return title + f"\n{note.format(count=count, shown=min(count, MOST_COLOURS))}" * (count > 1)


def _precision_recall(held: HeldOut) -> Points:
    steps = ranking.curve(held, ranking.positive_scores(held), held.truth == held.positive)
    found = steps.positives.cumsum()
    precision = found / (found + steps.negatives.cumsum())
    with np.errstate(invalid="ignore"):
        return np.append(0, found) / found[-1], np.append(precision[0], precision)


def _line(ax: Any, points: Points, **style: Any) -> Any:
    x, y = points
    # Even steps along the curve, with the point before each, so that a long tie keeps both ends.
    along = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    ends = np.searchsorted(along, np.linspace(0, along[-1], MOST_POINTS // 4)).clip(1, len(x) - 1)
    shown = np.union1d(np.union1d(ends - 1, ends), [len(x) - 1])
    return ax.plot(x[shown], y[shown], **style)[0]


def _repeats(ax: Any, curves: Sequence[Points], **style: Any) -> Any:
    """A curve for each repeat, with the first in full colour. That one is returned."""
    lines: list[Any] = []
    for points in curves[:MOST_COLOURS] or [_NO_CURVE]:
        weight = {"alpha": 0.25, "linewidth": 0.8} if lines else {"linewidth": 1.6, "zorder": 3}
        lines.append(_line(ax, points, **style, **weight))
    return lines[0]


def _to_draw(ranked: Ranked) -> Ranked:
    """Small folds are averaged at each threshold, and not at each specificity.

    With three negatives in a fold, a positive above them all would count at specificity 1.
    """
    sets = ranked.held.folds
    if len(sets) == len(ranked.aligned.folds) or sets.sizes.mean() >= _FEW_ROWS:
        return ranked
    return Ranked(ranked.aligned, indices(len(ranked.aligned.folds) + 1))


def _roc_curves(result: CVResult) -> list[Points]:
    ranked = _to_draw(result._details.ranked)
    (contest,) = ranked.contests(METRICS["roc_auc"])
    return mean_curves(ranked, contest)


def draw_roc(ax: Any, *results: CVResult) -> None:
    """Each model's curves; or, of one model and many classes, each class against the rest."""
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    if len(classes := np.asarray(results[0].classes)) > 2:
        _each_class(ax, results[0]._details.ranked, classes, results[0]._details.name)
        return
    lines = [_repeats(ax, _roc_curves(one), color=f"C{k}") for k, one in enumerate(results)]
    labels = [f"{plain(r._details.name, 32)}, AUC {_pooled(r, 'roc_auc'):.3f}" for r in results]
    legend(ax, lines, labels, loc="lower right")
    ax.set_title(_titled("ROC", results[0], "{shown} repeats, a curve each"))


def _each_class(ax: Any, ranked: Ranked, classes: Any, name: str) -> None:
    few = len(classes) <= MOST_COLOURS
    contests = ranked.contests(METRICS["roc_auc_ovr"])
    style = {} if few else {"color": "C0", "alpha": 0.3}
    drawn = _to_draw(ranked)
    curves = [
        mean_curves(drawn, one) or [_NO_CURVE] for one in drawn.contests(METRICS["roc_auc_ovr"])
    ]
    lines = [_line(ax, own[0], **style) for own in curves]
    areas = np.array([ranked.areas(contest).mean() for contest in contests])
    labels = [f"{plain(label)}, AUC {area:.3f}" for label, area in zip(classes, areas, strict=True)]
    mean = [f"mean AUC {areas.mean():.3f}"]
    legend(ax, lines if few else lines[:1], labels if few else mean, loc="lower right")
    first = ", curves of the first repeat" * (len(ranked.repeat_starts) > 2)
    ax.set_title(f"ROC of {plain(name, 32)}\neach class against the rest{first}")


def draw_precision_recall(ax: Any, result: CVResult) -> None:
    held = result._held("the plot")
    area = _pooled(result, "average_precision")
    curves = [_precision_recall(one) for one in split_by_fold(result._details.ranked.aligned)]
    line = _repeats(ax, curves, color="C0", drawstyle="steps-pre")
    chance = ax.axhline(share := np.mean(held.truth == held.positive), **GUIDE)
    labels = [f"{plain(result._details.name, 32)}, AP {area:.3f}", f"chance, {share:.3f}"]
    legend(ax, [line, chance], labels, loc="best")
    ax.set(xlabel="recall (sensitivity)", ylabel="precision", ylim=(-0.02, 1.02), aspect="equal")
    ax.set_title(_titled("Precision and recall", result, "{shown} repeats, a curve each"))


def draw_calibration(ax: Any, result: CVResult) -> None:
    """Rows in bins of equal size, with Wilson's interval. A row's repeats count as one row."""
    held = result._held("the plot")
    chances = ranking.chances_or_scores(held)
    truth = held.truth == held.positive
    n_rows = np.count_nonzero(np.bincount(held.folds.rows))
    n_bins = int(np.clip(n_rows // _LEAST_ROWS, 2, _MOST_BINS))
    edges = np.quantile(chances, indices(n_bins)[1:] / n_bins)
    _, bins, counts = np.unique(np.searchsorted(edges, chances), False, True, True)
    predicted, observed = (np.bincount(bins, values) / counts for values in (chances, truth))
    low, high = wilson_interval(observed, 1.96**2 / (counts * n_rows / len(truth)))
    top = min(1.0, 1.05 * max(predicted.max(), high.max()))
    guide = ax.plot([0, top], [0, top], **GUIDE)[0]
    ax.vlines(predicted, low, high, color="C0", linewidth=1)
    line = ax.plot(predicted, observed, "o-", color="C0", markersize=5)[0]
    fit = (_pooled(result, f"calibration_{part}") for part in ("slope", "intercept"))
    label = plain(result._details.name, 32) + "\nslope {:.2f}, intercept {:z.2f}".format(*fit)
    legend(ax, [line, guide], [label, "perfect calibration"], loc="upper left")
    ax.set(xlabel="predicted probability", ylabel="observed share, 95% interval", aspect="equal")
    ax.set_title(_titled("Calibration", result, "{count} repeats together"))


def draw_confusion(ax: Any, result: CVResult) -> None:
    """With repeats, the counts are those of an average one."""
    classes = np.asarray(result.classes)
    n_repeats = len(result._details.repeats())
    counts = result.confusion_matrix / n_repeats
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1 / n_repeats)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    if len(classes) <= _MOST_WRITTEN_CLASSES:
        written = f"{{:,.{int(n_repeats > 1)}f}}".format
        style = {"size": min(11, 280 / (len(classes) * len(written(counts.max()))))}
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            ax.text(column, row, written(count), ha="center", va="center", color=colour, **style)
    ticks = indices(len(classes))[:: -(-len(classes) // _MOST_TICKS)]
    labels = [plain(label, 16) for label in classes[ticks]]
    crowded = len(labels) * (max(map(len, labels)) + 1) > 40
    size = 10 if len(labels) <= _MOST_WRITTEN_CLASSES else 7
    ax.set_xticks(ticks, labels, rotation=90 * crowded, fontsize=size)
    ax.set_yticks(ticks, labels, fontsize=size)
    title = "Held-out rows" + f", mean of {n_repeats} repeats" * (n_repeats > 1)
    ax.set(xlabel="predicted class", ylabel="true class", title=title)
