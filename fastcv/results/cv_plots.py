"""The pictures of any `CVResult`. Each function draws on the matplotlib axes that it is given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray, indices
from fastcv.folds.folds import Folds
from fastcv.results.plots import GUIDE, MOST_COLOURS, MOST_POINTS, plain, sample
from fastcv.results.table import number

if TYPE_CHECKING:
    from fastcv.results.cv_result import CVResult

_LABELLED_ROWS = 5
_MOST_FEATURES = 20
_LEVEL = 0.95
_DOTS = {"markersize": 4, "alpha": 0.5, "markeredgewidth": 0}


def draw_folds(ax: Any, result: CVResult) -> None:
    """A strip of points for each metric, on one axis. Those far beyond 1 get one of their own."""
    scores = {name: own[np.isfinite(own)] for name, own in result._scores_to_draw().items()}
    large = [bool(np.abs(np.median(values)) > 2) for values in scores.values()]
    stream = np.random.default_rng(0)
    axes = [ax, ax.twiny()] if len({*large}) > 1 else [ax]
    labels = []
    for place, (name, values) in enumerate(scores.items()):
        side = int(large[place] != large[-1])
        shown = values[sample(len(values), MOST_POINTS)]
        own = axes[side]
        heights = place + stream.uniform(-0.15, 0.15, len(shown))
        own.plot(shown, heights, "o", color=f"C{side}", **_DOTS)
        pooled = result._summary(name).pooled
        kind, centre = ("mean", values.mean()) if np.isnan(pooled) else ("pooled", pooled)
        own.vlines(centre, place - 0.22, place + 0.22, color="black", zorder=3)
        labels.append(f"{plain(name)}\n{kind} {number(centre)}")
    ax.set_yticks(range(len(scores)), labels, fontsize=min(10, 80 / len(scores)))
    ax.set(ylim=(len(scores) - 0.5, -0.5), xlabel="score", title="Scores per fold")
    ax.grid(axis="x", alpha=0.3 * (len(axes) == 1))
    for side, own in enumerate(axes) if len(axes) > 1 else ():
        names = [
            name for name, big in zip(scores, large, strict=True) if (big != large[-1]) == side
        ]
        own.set_xlabel(plain(", ".join(names), 60), color=f"C{side}")
        own.tick_params(axis="x", colors=f"C{side}")


def draw_predicted(ax: Any, result: CVResult) -> None:
    """Predicted against observed in the first repeat. Thinning keeps the largest errors."""
    repeats = result._details.repeats()
    truth = repeats[0].truth
    predicted = repeats[0].responses["predict"]
    n_rows, n_targets = truth.shape
    room = max(10, MOST_POINTS // n_targets)
    for k in range(n_targets):
        shown = sample(n_rows, room)
        if n_rows > room:
            worst = np.argpartition(-np.abs(truth[:, k] - predicted[:, k]), room // 100)
            shown = np.union1d(shown, worst[: room // 100 + 1])
        ax.plot(truth[shown, k], predicted[shown, k], "o", label=f"target {k}", **_DOTS)
    middle = float(truth.mean())
    ax.axline((middle, middle), slope=1, **GUIDE)
    if 1 < n_targets <= MOST_COLOURS:
        ax.legend(loc="upper left")
    notes = ["first repeat"] * (len(repeats) > 1)
    notes += [f"{room:,} of {n_rows:,} rows, and the largest errors"] * (n_rows > room)
    title = f"Held-out predictions\n{'; '.join(notes)}".strip()
    ax.set(xlabel="observed", ylabel="predicted", title=title)


def draw_influence(ax: Any, result: CVResult) -> None:
    """Of each row under leave-one-out, or else of each fold. Thinning keeps the largest."""
    values = np.nan_to_num(np.asarray(result.influence))
    tests = result._details.folds.tests
    places = tests.rows if tests.single_rows else indices(len(values))
    largest = np.argsort(-values)[: MOST_POINTS // 2]
    shown = np.union1d(largest, sample(len(values), MOST_POINTS // 2))
    ax.vlines(places[shown], 0, values[shown], color="C0", linewidth=0.8)
    top = largest[:_LABELLED_ROWS]
    ax.plot(places[top], values[top], "o", color="C3", markersize=4)
    room = np.diff(np.sort(places[top]), prepend=-np.inf, append=np.inf)
    for rank, fold in enumerate(top[np.argsort(places[top])]):  # each faces its wider gap
        left = room[rank] > room[rank + 1]
        side = {"xytext": (-4, 2), "ha": "right"} if left else {"xytext": (4, 2)}
        ax.annotate(places[fold], (places[fold], values[fold]), textcoords="offset points", **side)
    unit = "prediction" if result.classes is None else "decision value"
    what = "row" if tests.single_rows else "fold"
    ax.set(xlabel=f"{what}, counted from 0", ylabel=f"largest change in its own {unit}")
    ax.set(title=f"Influence of holding out each {what}", ylim=(0, 1.08 * values.max() or 1))
    ax.margins(x=0.08)
    ax.xaxis.get_major_locator().set_params(integer=True)


def draw_coefficients(ax: Any, result: CVResult) -> None:
    """The largest in the mean, each with its jackknife interval."""
    table: Any = result.coefficients
    means = table.mean().to_numpy()
    chosen = np.argsort(-np.abs(means), kind="stable")[:_MOST_FEATURES]
    shown = table.iloc[:, chosen]
    places = indices(len(chosen))
    ax.axvline(0, **GUIDE)
    # Some of the largest are large by chance, so their level is raised (Benjamini and Yekutieli).
    level = 1 - (1 - _LEVEL) * len(chosen) / len(means)
    reach = _jackknife_reach(shown, result._details.folds, level)
    if reach is not None:
        ax.hlines(places, means[chosen] - reach, means[chosen] + reach, color="C0")
    ax.plot(means[chosen], places, "o", color="C0", markersize=5)
    names = (": ".join(map(str, n)) if isinstance(n, tuple) else n for n in shown.columns)
    ax.set_yticks(places, [plain(name, 36) for name in names], fontsize=9)
    some = f": the {len(chosen)} largest of {len(means):,}" * (len(chosen) < len(means))
    ax.set(ylim=(len(chosen) - 0.5, -0.5), title=f"Coefficients{some}")
    two = result.classes is not None and len(result.classes) == 2
    towards = f"\npositive values favour {plain(np.asarray(result.classes)[1])}" if two else ""
    bars = ", which give no intervals"
    if reach is not None:
        bars = f", and {100 * level:.4g}% jackknife interval"
    ax.set_xlabel(f"mean over {len(table):,} folds{bars}{towards}")


def _jackknife_reach(table: Any, folds: Folds, level: float) -> FloatArray | None:
    """Half the width of each column's interval, or None where the folds are no jackknife.

    With d of n rows held out, the variance is (n − d) / d times the folds' mean squared deviation.
    """
    n_fitted = int(table.notna().any(axis=1).sum())
    if n_fitted < 2 or folds.in_time_order:
        return None
    held_out = folds.tests.sizes.mean()
    # The folds of a partition deviate from their mean as far as from the fit on all rows.
    variance = table.var(ddof=0 if folds.are_partitions else 1) * (folds.n_rows / held_out - 1)
    freedom = min(n_fitted, folds.n_rows) - 1
    return special.stdtrit(freedom, (1 + level) / 2) * np.sqrt(variance.to_numpy())
