"""`Comparison`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.metrics.ranked import is_ranking
from fastcv.pickles.format import Picklable, State
from fastcv.results.class_plots import draw_roc
from fastcv.results.cv_result import CVResult
from fastcv.results.gaps import Entry, Gaps
from fastcv.results.paired_tests import LEVEL, NO_VERDICT, holm, obstacle, paired_test
from fastcv.results.plots import GUIDE, axes_or_new, plain
from fastcv.results.table import Shown, Table, number

if TYPE_CHECKING:
    import pandas as pd

# Scores that agree to this share of their size differ by rounding alone.
_ROUNDING = 1e-10
_UNTESTABLE = "the differences are undefined on too many folds, or do not vary between folds"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(Picklable, Shown):
    """What `compare` returns. Print it for a short table.

    Attributes
    ----------
    metric : str
        The metric that was compared.
    test : str or None
        The name of the test, or None if no valid test exists.
    reason : str or None
        Why no valid test exists.
    differences : DataFrame
        A line for each pair of models: `first`, `second`, `difference` (first less second), the
        ends `low` and `high` of its 95% interval, `p_value`, and `p_holm`, which is adjusted for
        the number of pairs. The last four are NaN where there is no valid test.
    results : dict of str to CVResult
        Each model's own result.
    """

    metric: str
    test: str | None
    reason: str | None
    differences: pd.DataFrame
    results: dict[str, CVResult] = field(default_factory=dict)
    _notes: tuple[str, ...] = ()

    _pickle_kind = "Comparison"

    def _to_plain(self, attributes: State) -> State:
        attributes["notes"] = attributes.pop("_notes")
        return attributes

    def _from_plain(self, state: State) -> State:
        state["_notes"] = state.pop("notes")
        return state

    def plot(self, kind: Any = None, ax: Any = None) -> Any:
        """Draw a picture, and return the matplotlib axes, which may also come first.

        The kinds are `"differences"`, the default, with each pair's difference and interval, and
        `"roc"`, with the curves of all the models of two classes.
        """
        if hasattr(kind, "figure"):
            kind, ax = None, kind
        if kind not in (None, "differences", "roc"):
            raise ValueError(f"kind must be 'differences' or 'roc', got {kind!r}")
        if kind != "roc":
            return self._draw_differences(axes_or_new(ax))
        results = [result._named(name) for name, result in self.results.items()]
        if not (results and all(result._details.has_binary_scores for result in results)):
            raise ValueError("'roc' needs two classes, and each model's probabilities or scores")
        draw_roc(ax := axes_or_new(ax), *results)
        return ax

    def _draw_differences(self, ax: Any) -> Any:
        pairs = self.differences
        places = np.arange(len(pairs))
        ax.axvline(0, **GUIDE)
        ax.hlines(places, pairs["low"], pairs["high"])
        ax.plot(pairs["difference"], places, "o")
        between = "\n− " if len(pairs) <= 10 else " − "
        names = zip(pairs["first"], pairs["second"], strict=True)
        labels = [plain(first, 36) + between + plain(second, 36) for first, second in names]
        ax.set_yticks(places, labels, fontsize=min(9, 220 / len(pairs)))
        ax.set(ylim=(len(pairs) - 0.5, -0.5), xlabel=f"difference in {plain(self.metric, 40)}")
        ax.locator_params(axis="x", nbins=5)
        title = f"{LEVEL:.0%} intervals, {self.test}" if self.test else "No valid test"
        ax.set_title(title, fontsize="medium", loc="right")
        return ax

    def _table(self) -> Table:
        header = ["first", "second", "difference", f"{LEVEL:.0%} interval", "p", "p (Holm)"]
        rows = [
            [str(first), str(second), number(difference), _span(low, high), *map(_chance, p)]
            for first, second, difference, low, high, *p in self.differences.to_numpy()
        ]
        shown = 3 if self.test is None else 5 if len(rows) == 1 else 6
        title = f"Differences in {self.metric}, first less second"
        verdict = f"{self.test}, which is approximate." if self.test else None
        notes = [verdict or f"No p-value: {self.reason}.", *self._notes]
        return Table(title, header[:shown], [row[:shown] for row in rows], notes)


def _span(low: float, high: float) -> str:
    return "-" if np.isnan(low) else f"{number(low)} to {number(high)}"


def _chance(p_value: float) -> str:
    return "<0.0001" if p_value < 1e-4 else "-" if np.isnan(p_value) else f"{p_value:.4f}"


def compare_scores(entries: Mapping[str, Entry], gaps: Gaps) -> Comparison:
    """Compare models by their scores on the same folds."""
    import pandas as pd

    folds = gaps.folds
    only_pooled = gaps.why_only_pooled(list(entries.values()))
    reason = obstacle(folds) or only_pooled
    test = None if reason else paired_test(folds, ranks=is_ranking(gaps.metric))
    notes = []
    if only_pooled or (folds.tests.single_rows and not gaps.is_row_mean):
        notes.append("The differences are those of the scores pooled over all folds.")
    lines = []
    for first, second in combinations(entries, 2):
        if only_pooled:
            difference = entries[first].pooled - entries[second].pooled
            lines.append((first, second, difference, *NO_VERDICT))
            continue
        difference, by_fold = gaps.between(entries[first], entries[second])
        known = ~np.isnan(by_fold)
        pair = f"{first} and {second}"
        if not known.all():
            left_out = f"{np.count_nonzero(~known)} of {len(folds)} folds"
            notes.append(f"{pair}: {left_out} are left out, where a score is undefined.")
        rounding = _ROUNDING * max(_size(entries[first]), _size(entries[second]))
        verdict = NO_VERDICT
        if known.sum() > 1 and np.abs(by_fold[known]).max() <= rounding:
            notes.append(f"{pair} have the same score on every fold.")
            difference = 0.0
            verdict = (0.0, 0.0, 1.0) if test else NO_VERDICT
        elif test:
            low, high, p_value = test.run(by_fold, rounding)
            # A mean of roots is not quite the root of the mean, from which RMSE's gaps come.
            shift = difference - by_fold[known].mean() if known.any() else 0.0
            verdict = low + shift, high + shift, p_value
            if np.isnan(p_value) and len(entries) > 2:
                notes.append(f"{pair} have no p-value: {_UNTESTABLE}.")
        lines.append((first, second, difference, *verdict))
    table = pd.DataFrame(lines, columns=["first", "second", "difference", "low", "high", "p_value"])
    table["p_holm"] = holm(table["p_value"].to_numpy())
    if test and table["p_value"].isna().all():
        test = None
        reason = _UNTESTABLE
    name = test.name if test else None
    return Comparison(
        metric=gaps.name, test=name, reason=reason, differences=table, _notes=tuple(notes)
    )


def _size(entry: Entry) -> float:
    """The largest absolute score, which sets how small a difference is only rounding."""
    scores = entry.fold_scores if entry.squared_errors is None else np.array([entry.pooled])
    return float(np.abs(scores[np.isfinite(scores)]).max(initial=0))
