"""A classifier's pictures. Each function draws on the matplotlib axes that it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.arrays import FloatArray, indices
from fastcv.metrics import ranking
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from fastcv.results.plots import GUIDE, MOST_COLOURS, MOST_POINTS, legend, plain

if TYPE_CHECKING:
    from fastcv.results.cv_result import CVResult

# What stays legible on a figure of the default size.
_MOST_WRITTEN_CLASSES = 12
_MOST_TICKS = 30
# A calibration plot has up to this many points, each of at least this many rows.
_MOST_BINS, _LEAST_ROWS = 10, 15

Points = Callable[[ranking.Curve], tuple[FloatArray, FloatArray]]


def _pooled(result: CVResult, metric: str) -> float:
    return result._details.pooled(METRICS[metric])


def _titled(kind: str, result: CVResult, note: str) -> str:
    held, classes = result._held(kind), np.asarray(result.classes)
    count = len(result._details.repeats())
    title = f"{kind}, positive class: {plain(classes[held.positive])}"
    return title + f"\n{note.format(count=count, shown=min(count, MOST_COLOURS))}" * (count > 1)


def _roc(steps: ranking.Curve) -> tuple[FloatArray, FloatArray]:
    x, y = (np.append(0, w.cumsum()) / w.sum() for w in (steps.negatives, steps.positives))
    return x, y


def _precision_recall(steps: ranking.Curve) -> tuple[FloatArray, FloatArray]:
    found = steps.positives.cumsum()
    precision = found / (found + steps.negatives.cumsum())
    return np.append(0, found) / found[-1], np.append(precision[0], precision)


def _line(ax: Any, points: Points, steps: ranking.Curve, **style: Any) -> Any:
    with np.errstate(invalid="ignore"):
        x, y = points(steps)
    # Even steps along the curve, with the point before each, so that a long tie keeps both ends.
    along = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    ends = np.searchsorted(along, np.linspace(0, along[-1], MOST_POINTS // 4)).clip(1, len(x) - 1)
    shown = np.union1d(np.union1d(ends - 1, ends), [len(x) - 1])
    return ax.plot(x[shown], y[shown], **style)[0]


def _repeats(ax: Any, points: Points, result: CVResult, **style: Any) -> Any:
    """A curve for each repeat, with the first in full colour. That one is returned."""
    lines: list[Any] = []
    for held in result._details.repeats()[:MOST_COLOURS]:
        steps = ranking.curve(held, ranking.positive_scores(held), held.truth == held.positive)
        weight = {"alpha": 0.25, "linewidth": 0.8} if lines else {"linewidth": 1.6, "zorder": 3}
        lines.append(_line(ax, points, steps, **style, **weight))
    return lines[0]


def draw_roc(ax: Any, *results: CVResult) -> None:
    """Each model's curves; or, of one model and many classes, each class against the rest."""
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    if len(classes := np.asarray(results[0].classes)) > 2:
        _each_class(ax, results[0]._details.repeats(), classes, results[0]._details.name)
        return
    lines = [_repeats(ax, _roc, one, color=f"C{k}") for k, one in enumerate(results)]
    labels = [f"{plain(r._details.name, 32)}, AUC {_pooled(r, 'roc_auc'):.3f}" for r in results]
    legend(ax, lines, labels, loc="lower right")
    ax.set_title(_titled("ROC", results[0], "{shown} repeats, a curve each"))


def _each_class(ax: Any, repeats: Sequence[HeldOut], classes: Any, name: str) -> None:
    held, few = repeats[0], len(classes) <= MOST_COLOURS
    chances = held.responses["predict_proba"].T
    curves = [ranking.curve(held, own, held.truth == k) for k, own in enumerate(chances)]
    style = {} if few else {"color": "C0", "alpha": 0.3}
    lines = [_line(ax, _roc, steps, **style) for steps in curves]
    with np.errstate(invalid="ignore"):
        areas = np.concatenate([*map(ranking.area_under, curves)])
    labels = [f"{plain(label)}, AUC {area:.3f}" for label, area in zip(classes, areas, strict=True)]
    mean = [f"mean AUC {areas.mean():.3f}"]
    legend(ax, lines if few else lines[:1], labels if few else mean, loc="lower right")
    first = ", first repeat" * (len(repeats) > 1)
    ax.set_title(f"ROC of {plain(name, 32)}\neach class against the rest{first}")


def draw_precision_recall(ax: Any, result: CVResult) -> None:
    held, area = result._held("the plot"), _pooled(result, "average_precision")
    line = _repeats(ax, _precision_recall, result, color="C0", drawstyle="steps-pre")
    chance = ax.axhline(share := np.mean(held.truth == held.positive), **GUIDE)
    labels = [f"{plain(result._details.name, 32)}, AP {area:.3f}", f"chance, {share:.3f}"]
    legend(ax, [line, chance], labels, loc="best")
    ax.set(xlabel="recall (sensitivity)", ylabel="precision", ylim=(-0.02, 1.02), aspect="equal")
    ax.set_title(_titled("Precision and recall", result, "{shown} repeats, a curve each"))


def draw_calibration(ax: Any, result: CVResult) -> None:
    """Rows in bins of equal size, with Wilson's interval. A row's repeats count as one row."""
    held = result._held("the plot")
    chances, truth = ranking.chances_or_scores(held), held.truth == held.positive
    n_rows = np.count_nonzero(np.bincount(held.folds.rows))
    n_bins = int(np.clip(n_rows // _LEAST_ROWS, 2, _MOST_BINS))
    edges = np.quantile(chances, indices(n_bins)[1:] / n_bins)
    _, bins, counts = np.unique(np.searchsorted(edges, chances), False, True, True)
    predicted, observed = (np.bincount(bins, values) / counts for values in (chances, truth))
    pull = 1.96**2 / (counts * n_rows / len(truth))
    middle = (observed + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * (observed * (1 - observed) + pull / 4)) / (1 + pull)
    top = min(1.0, 1.05 * max(predicted.max(), (middle + reach).max()))
    guide = ax.plot([0, top], [0, top], **GUIDE)[0]
    ax.vlines(predicted, middle - reach, middle + reach, color="C0", linewidth=1)
    line = ax.plot(predicted, observed, "o-", color="C0", markersize=5)[0]
    fit = (_pooled(result, f"calibration_{part}") for part in ("slope", "intercept"))
    label = plain(result._details.name, 32) + "\nslope {:.2f}, intercept {:z.2f}".format(*fit)
    legend(ax, [line, guide], [label, "perfect calibration"], loc="upper left")
    ax.set(xlabel="predicted probability", ylabel="observed share, 95% interval", aspect="equal")
    ax.set_title(_titled("Calibration", result, "{count} repeats together"))


def draw_confusion(ax: Any, result: CVResult) -> None:
    """With repeats, the counts are those of an average one."""
    classes, n_repeats = np.asarray(result.classes), len(result._details.repeats())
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
