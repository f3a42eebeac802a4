"""`Comparison`, and the tests between models that fill it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcv.metrics.ranked import is_ranking
from fastcv.pickles.format import Picklable, State
from fastcv.results import diebold_mariano
from fastcv.results.class_plots import draw_roc
from fastcv.results.cv_result import CVResult
from fastcv.results.gaps import Entry, Gaps
from fastcv.results.paired_tests import (
    LEVEL,
    UNTESTED,
    PairedTest,
    Significance,
    holm,
    paired_test,
    why_no_test,
)
from fastcv.results.plots import GUIDE_STYLE, axes_or_new, short_label
from fastcv.results.standings import Standings, standings_of
from fastcv.results.table import PrintsAsTable, TextTable, number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Scores that agree to this share of their size differ by rounding alone.
_ROUNDING = 1e-10
_UNTESTABLE = "the differences are undefined on too many folds, or do not vary between folds"
_ONLY_POOLED = "The differences are those of the scores pooled over all folds."
_NO_DIFFERENCE = Significance(low=0.0, high=0.0, p_value=1.0)
# On a figure of the default size, this many pairs have room for labels of two lines.
_MAX_TWO_LINE_LABELS = 10
# The height, in points, that the labels of all pairs share.
_LABEL_POINTS = 220


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(Picklable, PrintsAsTable):
    """What `compare` returns. Print it for each model's score, and then the differences.

    Attributes
    ----------
    metric : str
        The metric that was compared.
    test : str or None
        The name of the test, or None if no valid test exists.
    reason : str or None
        Why no valid test exists.
    differences : DataFrame
        A line for each pair of models: `first`, `second`, `difference` (first minus second), the
        ends `low` and `high` of its 95% interval, `p_value`, and `p_holm`, which is adjusted for
        the number of pairs. The last four are NaN where there is no valid test.
    results : dict of str to CVResult
        Each model's own result.

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> models = {"light": Ridge(0.1), "heavy": Ridge(10)}
    >>> comparison = fastcv.compare(models, *load_diabetes(return_X_y=True))
    >>> comparison.test
    'Nadeau-Bengio corrected t-test'
    >>> bool(comparison.differences["high"][0] < 0)  # the first model's RMSE is the lower
    True
    """

    metric: str
    test: str | None
    reason: str | None
    differences: pd.DataFrame
    results: dict[str, CVResult] = field(default_factory=dict)
    _notes: tuple[str, ...] = ()
    _standings: Standings | None = None

    _pickle_kind = "Comparison"

    def plot(self, kind: Any = None, ax: Axes | None = None) -> Axes:
        """Draw the differences between the models, or their ROC curves.

        Parameters
        ----------
        kind : {"differences", "roc"}, default "differences"
            Each pair's difference and interval, or the curves of all the models of two classes.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure. The axes may also be the first argument.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        ValueError
            If the kind is unknown, or is `"roc"` and a model has no scores of two classes.
        ImportError
            If matplotlib is not installed.

        Examples
        --------
        >>> import fastcv
        >>> from matplotlib.figure import Figure
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> models = {"light": Ridge(0.1), "heavy": Ridge(10)}
        >>> comparison = fastcv.compare(models, *load_diabetes(return_X_y=True))
        >>> comparison.plot(ax=Figure().subplots()).get_xlabel()
        'difference in rmse'
        """
        if hasattr(kind, "figure"):
            ax = kind
            kind = None
        if kind not in (None, "differences", "roc"):
            raise ValueError(f"kind must be 'differences' or 'roc', got {kind!r}")
        if kind != "roc":
            ax = axes_or_new(ax)
            self._draw_differences(ax)
            return ax
        results = [result._named(name) for name, result in self.results.items()]
        if not (results and all(result._details.has_binary_scores for result in results)):
            raise ValueError("'roc' needs two classes, and each model's probabilities or scores")
        ax = axes_or_new(ax)
        draw_roc(ax, *results)
        return ax

    def _draw_differences(self, ax: Axes) -> None:
        """Draw a point and an interval for each pair, one pair below the other."""
        pairs = self.differences
        heights = np.arange(len(pairs))
        ax.axvline(0, **GUIDE_STYLE)
        ax.hlines(heights, pairs["low"], pairs["high"])
        ax.plot(pairs["difference"], heights, "o")
        minus = "\n− " if len(pairs) <= _MAX_TWO_LINE_LABELS else " − "
        labels = [
            short_label(first, max_length=36) + minus + short_label(second, max_length=36)
            for first, second in zip(pairs["first"], pairs["second"], strict=True)
        ]
        ax.set_yticks(heights, labels, fontsize=min(9, _LABEL_POINTS / len(pairs)))
        ax.set_ylim(len(pairs) - 0.5, -0.5)
        ax.set_xlabel(f"difference in {short_label(self.metric, max_length=40)}")
        ax.locator_params(axis="x", nbins=5)
        title = f"{LEVEL:.0%} intervals, {self.test}" if self.test else "No valid test"
        ax.set_title(title, fontsize="medium", loc="right")

    def _tables(self) -> list[TextTable]:
        """Return the models' own scores, and then their differences."""
        if self._standings is None:
            return [self._table()]
        return [self._standings.table(self.metric), self._table()]

    def _table(self) -> TextTable:
        """Return a line for each pair, without the columns that would say nothing."""
        header = ["first", "second", "difference"]
        if self.test is None:
            verdict = f"No p-value: {self.reason}."
        else:
            verdict = f"{self.test}, which is approximate."
            header += [f"{LEVEL:.0%} interval", "p"]
            if len(self.differences) != 1:
                header.append("p (Holm)")
        rows = []
        for first, second, difference, low, high, *p_values in self.differences.to_numpy():
            cells = [str(first), str(second), number(difference), _interval_text(low, high)]
            cells += [_p_value_text(p_value) for p_value in p_values]
            rows.append(cells[: len(header)])
        title = f"Differences in {self.metric}, first minus second"
        return TextTable(title, header, rows, notes=[verdict, *self._notes])

    def _to_plain(self, attributes: State) -> State:
        attributes["notes"] = attributes.pop("_notes")
        standings = attributes.pop("_standings")
        attributes["standings"] = None if standings is None else standings._asdict()
        return attributes

    def _from_plain(self, state: State) -> State:
        state["_notes"] = state.pop("notes")
        standings = state.pop("standings", None)
        if standings is None:  # an older pickle
            state["_standings"] = _standings_from(state["results"], state["metric"])
        else:
            state["_standings"] = Standings(**standings)
        return state


def _standings_from(results: Mapping[str, CVResult], key: str) -> Standings | None:
    """Return the models' scores in the metric of this key, or None if there are no results."""
    if not results:
        return None
    entries = {
        name: Entry(result.fold_scores[key], result._summary(key).pooled)
        for name, result in results.items()
    }
    details = next(iter(results.values()))._details
    return standings_of(entries, details.metrics[key], details.folds)


def _interval_text(low: float, high: float) -> str:
    if np.isnan(low):
        return "-"
    return f"{number(low)} to {number(high)}"


def _p_value_text(p_value: float) -> str:
    if np.isnan(p_value):
        return "-"
    if p_value < 0.0001:
        return "<0.0001"
    return f"{p_value:.4f}"


class _PairResult(NamedTuple):
    """The comparison of two models."""

    difference: float
    significance: Significance
    notes: list[str]
    """Sentences to print under the table."""


class _Findings(NamedTuple):
    """The comparisons of all pairs of models."""

    test_name: str | None
    reason: str | None
    """Why there is no test."""
    pairs: list[_PairResult]
    notes: list[str]
    """Sentences about all pairs."""


def compare_scores(entries: Mapping[str, Entry], gaps: Gaps) -> Comparison:
    """Return the comparison of every pair of models, from their scores on the same folds.

    `entries` has the scores by the model's name. The comparison's `results` are left empty.
    """
    import pandas as pd

    if gaps.folds.in_time_order:
        findings = _compare_in_time(entries, gaps)
    else:
        findings = _compare_by_folds(entries, gaps)
    test_name, reason, pairs, notes = findings
    lines = []
    for (first, second), pair in zip(combinations(entries, 2), pairs, strict=True):
        lines.append((first, second, pair.difference, *pair.significance))
        notes += pair.notes
    table = pd.DataFrame(lines, columns=["first", "second", "difference", "low", "high", "p_value"])
    table["p_holm"] = holm(table["p_value"].to_numpy())
    if test_name is not None and table["p_value"].isna().all():
        test_name = None
        reason = _UNTESTABLE
    return Comparison(
        metric=gaps.name,
        test=test_name,
        reason=reason,
        differences=table,
        _notes=tuple(notes),
        _standings=standings_of(entries, gaps.metric, gaps.folds),
    )


def _compare_in_time(entries: Mapping[str, Entry], gaps: Gaps) -> _Findings:
    """Compare every pair of models on folds in time order, forecast by forecast."""
    names = list(combinations(entries, 2))
    reason = diebold_mariano.why_no_backtest_test(gaps, list(entries.values()))
    if reason is None:
        pairs = [_compare_forecasts(first, second, entries, gaps) for first, second in names]
        return _Findings(diebold_mariano.NAME, None, pairs, notes=[])
    if gaps.why_only_pooled(list(entries.values())) is None:
        pairs = [_compare_pair(first, second, entries, gaps, None) for first, second in names]
        return _Findings(None, reason, pairs, notes=[])
    return _Findings(None, reason, _pooled_differences(entries), notes=[_ONLY_POOLED])


def _compare_forecasts(
    first: str, second: str, entries: Mapping[str, Entry], gaps: Gaps
) -> _PairResult:
    """Compare the two models of these names by the Diebold–Mariano test."""
    differences, steps = diebold_mariano.loss_differences(entries[first], entries[second], gaps)
    names = f"{first} and {second}"
    notes = []
    n_forecasts = len(gaps.folds.test_sets.rows)
    if len(differences) < n_forecasts:
        left_out = f"{n_forecasts - len(differences)} of {n_forecasts} forecasts"
        notes.append(f"{names}: {left_out} are left out, where a score is undefined.")
    if len(differences) == 0:
        return _PairResult(np.nan, UNTESTED, notes)
    rounding = _ROUNDING * max(_largest_score(entries[first]), _largest_score(entries[second]))
    if np.abs(differences).max() <= rounding:
        notes.append(f"{names} have the same score on every row.")
        return _PairResult(0.0, _NO_DIFFERENCE, notes)
    significance = diebold_mariano.diebold_mariano(differences, steps, rounding)
    if np.isnan(significance.p_value) and len(entries) > 2:
        notes.append(f"{names} have no p-value: {_UNTESTABLE}.")
    return _PairResult(float(differences.mean()), significance, notes)


def _compare_by_folds(entries: Mapping[str, Entry], gaps: Gaps) -> _Findings:
    """Compare every pair of models on folds that are not in time order, fold by fold."""
    folds = gaps.folds
    why_only_pooled = gaps.why_only_pooled(list(entries.values()))
    reason = why_no_test(folds) or why_only_pooled
    if why_only_pooled:
        return _Findings(None, reason, _pooled_differences(entries), notes=[_ONLY_POOLED])
    test = None
    if not reason:
        test = paired_test(folds, is_ranking_metric=is_ranking(gaps.metric))
    notes = []
    if folds.test_sets.single_rows and not gaps.is_row_mean:
        notes.append(_ONLY_POOLED)
    pairs = [
        _compare_pair(first, second, entries, gaps, test)
        for first, second in combinations(entries, 2)
    ]
    return _Findings(None if test is None else test.name, reason, pairs, notes)


def _pooled_differences(entries: Mapping[str, Entry]) -> list[_PairResult]:
    """Return the difference of the pooled scores of every pair, with no test."""
    return [
        _PairResult(first.pooled - second.pooled, UNTESTED, notes=[])
        for first, second in combinations(entries.values(), 2)
    ]


def _compare_pair(
    first: str, second: str, entries: Mapping[str, Entry], gaps: Gaps, test: PairedTest | None
) -> _PairResult:
    """Compare the two models of these names fold by fold, with the test if there is one."""
    difference, by_fold = gaps.between(entries[first], entries[second])
    defined = by_fold[~np.isnan(by_fold)]
    names = f"{first} and {second}"
    notes = []
    if len(defined) < len(by_fold):
        left_out = f"{len(by_fold) - len(defined)} of {len(gaps.folds)} folds"
        notes.append(f"{names}: {left_out} are left out, where a score is undefined.")
    rounding = _ROUNDING * max(_largest_score(entries[first]), _largest_score(entries[second]))
    if len(defined) > 1 and np.abs(defined).max() <= rounding:
        notes.append(f"{names} have the same score on every fold.")
        significance = UNTESTED if test is None else _NO_DIFFERENCE
        return _PairResult(0.0, significance, notes)
    if test is None:
        return _PairResult(difference, UNTESTED, notes)
    low, high, p_value = test.run(by_fold, rounding)
    if len(defined):
        # A mean of roots is not quite the root of the mean, from which RMSE's differences come.
        shift = difference - defined.mean()
        low += shift
        high += shift
    if np.isnan(p_value) and len(entries) > 2:
        notes.append(f"{names} have no p-value: {_UNTESTABLE}.")
    return _PairResult(difference, Significance(low, high, p_value), notes)


def _largest_score(entry: Entry) -> float:
    """Return the largest absolute score, which sets how small a difference is only rounding."""
    scores = entry.fold_scores
    if entry.squared_errors is not None:
        scores = np.array([entry.pooled])
    return float(np.abs(scores[np.isfinite(scores)]).max(initial=0))
