"""The pictures of a `CVResult`. Each function draws on the matplotlib axes that it is given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, indices
from fastcv.metrics import ranking
from fastcv.metrics.held_out import HeldOut
from fastcv.results.plots import plain
from fastcv.results.table import number

# More marks than this make a blot, and a slow file.
_MOST_POINTS = 5000
# matplotlib's cycle has this many colours.
_MOST_COLOURS = 10
# What stays legible on a figure of the default size.
_MOST_WRITTEN_CLASSES = 12
_MOST_TICKS = 30


def draw_folds(ax: Any, scores: Mapping[str, FloatArray]) -> None:
    """A strip of points for each metric. Each has its own scale, as their units differ."""
    stream, size = np.random.default_rng(0), min(9, 70 / len(scores))
    for place, values in enumerate(scores.values()):
        known = values[np.isfinite(values)]
        span = np.ptp(known)
        across = (known - known.min()) / span if span else np.full(len(known), 0.5)
        shown = across[_sample(len(known), _MOST_POINTS)]
        heights = place + stream.uniform(-0.15, 0.15, len(shown))
        ax.plot(shown, heights, "o", markersize=4, alpha=0.5, color="C0", markeredgewidth=0)
        ax.vlines(across.mean(), place - 0.2, place + 0.2, color="black", zorder=3)
        text = {"ha": "center", "size": size}
        ax.text(across.mean(), place - 0.22, f"mean {number(known.mean())}", va="bottom", **text)
        for end, value in enumerate([known.min(), known.max()] if span else []):
            ax.text(end, place + 0.22, number(value), va="top", color="dimgray", **text)
    ax.set_yticks(range(len(scores)), [plain(name) for name in scores])
    ax.set(xlim=(-0.13, 1.13), ylim=(len(scores) - 0.4, -0.6), xticks=[], title="Scores per fold")
    ax.set_xlabel("each metric from its lowest score to its highest")


def draw_roc(ax: Any, repeats: list[HeldOut], classes: Array) -> None:
    """A curve for each repeat; or, of many classes, for each against the rest in one repeat."""
    ax.plot([0, 1], [0, 1], color="gray", linestyle="--", linewidth=1)
    held = repeats[0]
    if len(classes) == 2:
        curves = [(h, ranking.positive_scores(h), h.positive) for h in repeats[:_MOST_COLOURS]]
        for curve in curves:
            _roc_line(ax, *curve, color="C0", alpha=max(0.4, 1 / len(curves)))
        title = f"ROC, positive class: {plain(classes[held.positive])}"
        title += f"\n{len(curves)} repeats, a curve each" * (len(curves) > 1)
    else:
        few = len(classes) <= _MOST_COLOURS
        style = {} if few else {"color": "C0", "alpha": 0.3}
        chances = held.responses["predict_proba"]
        lines = [_roc_line(ax, held, chances[:, k], k, **style) for k in range(len(classes))]
        if few:
            legend = ax.legend(lines, ["class"] * len(lines), loc="lower right")
            # Set afterwards, as a legend may drop a label that starts with an underscore.
            for text, label in zip(legend.get_texts(), classes, strict=True):
                text.set_text(plain(label))
        title = "ROC, each class against the rest" + "\nfirst repeat" * (len(repeats) > 1)
    ax.set(xlabel="1 − specificity", ylabel="sensitivity", title=title, aspect="equal")


def _roc_line(ax: Any, held: HeldOut, scores: FloatArray, positive: int, **style: Any) -> Any:
    steps = ranking.curve(held, scores, held.truth == positive)
    with np.errstate(invalid="ignore"):
        x, y = (np.append(0, w.cumsum()) / w.sum() for w in (steps.negatives, steps.positives))
    # Even steps along the curve, with the point before each, so that a long tie keeps both ends.
    ends = np.searchsorted(x + y, np.linspace(0, 2, _MOST_POINTS // 4)).clip(1, len(x) - 1)
    shown = np.union1d(ends - 1, ends)
    return ax.plot(x[shown], y[shown], linewidth=1.2, **style)[0]


def draw_confusion(ax: Any, counts: IntArray, classes: Array) -> None:
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    if len(classes) <= _MOST_WRITTEN_CLASSES:
        size = min(10, 280 / (len(classes) * len(f"{counts.max():,}")))
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=size)
    ticks = indices(len(classes))[:: -(-len(classes) // _MOST_TICKS)]
    labels = [plain(label, 16) for label in classes[ticks]]
    crowded = len(labels) * (max(map(len, labels)) + 1) > 40
    size = 10 if len(labels) <= _MOST_WRITTEN_CLASSES else 7
    ax.set_xticks(ticks, labels, rotation=90 * crowded, fontsize=size)
    ax.set_yticks(ticks, labels, fontsize=size)
    ax.set(xlabel="predicted class", ylabel="true class", title="Held-out rows, over all folds")


def draw_predicted(ax: Any, repeats: list[HeldOut]) -> None:
    """Predicted against observed in the first repeat. Thinning keeps the largest errors."""
    truth, predicted = repeats[0].truth, repeats[0].responses["predict"]
    n_rows, n_targets = truth.shape
    room = max(10, _MOST_POINTS // n_targets)
    for k in range(n_targets):
        shown = _sample(n_rows, room)
        if n_rows > room:
            worst = np.argpartition(-np.abs(truth[:, k] - predicted[:, k]), room // 100)
            shown = np.union1d(shown, worst[: room // 100 + 1])
        style = {"markersize": 4, "alpha": 0.5, "markeredgewidth": 0, "label": f"target {k}"}
        ax.plot(truth[shown, k], predicted[shown, k], "o", **style)
    middle = float(truth.mean())
    ax.axline((middle, middle), slope=1, color="gray", linestyle="--", linewidth=1)
    if 1 < n_targets <= _MOST_COLOURS:
        ax.legend(loc="upper left")
    notes = ["first repeat"] * (len(repeats) > 1)
    notes += [f"{room:,} of {n_rows:,} rows, and the largest errors"] * (n_rows > room)
    title = f"Held-out predictions\n{'; '.join(notes)}".strip()
    ax.set(xlabel="observed", ylabel="predicted", title=title)


def _sample(count: int, most: int) -> IntArray:
    if count <= most:
        return indices(count)
    return np.random.default_rng(0).choice(count, most, replace=False)
