"""What a `CVResult` prints: a line for each metric, and notes on how to read them."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.folds.comparable import PairSource
from fastcv.results.details import ResultDetails
from fastcv.results.optimism import PRINTED_COLUMNS, out_of_bag_misleads, printed_estimates
from fastcv.results.table import TextTable, duration, number

if TYPE_CHECKING:
    import pandas as pd

    from fastcv.results.cv_result import CVResult

# A note lists this many choices or classes, so that it stays about a line long.
_MAX_LISTED = 5
_UNDEFINED = number(np.nan)
_CERTAIN_PROBABILITIES = (
    "Some probabilities are exactly 0 or 1. Their logits count as ±36, and decide the calibration "
    "slope if any is wrong, so read the calibration plot instead."
)
_SECOND_RUNS = {
    PairSource.REBALANCED: "a second run, in which all folds train on the same class counts",
    PairSource.BUNDLED: "a second run, which holds out folds of different classes together",
    PairSource.IN_TIME: (
        "a second run, in which each model also scores the rows of the next few folds"
    ),
}
_TOO_FEW_FOLDS = "To rank the rows, each class must be in two folds or more."


def table_of(result: CVResult) -> TextTable:
    """Return the result's table. It has only the pooled scores if no metric has a mean to show."""
    if result.optimism is not None:
        return _optimism_table(result, result.optimism)
    header = ["metric", "pooled", "mean", "std over folds"]
    rows = [_metric_row(result, name) for name in result.fold_scores]
    if all(mean == _UNDEFINED for _, _, mean, _ in rows):
        header = header[:2]
        rows = [row[:2] for row in rows]
    return TextTable(_title(result), header, rows, notes_of(result))


def _optimism_table(result: CVResult, optimism: pd.DataFrame) -> TextTable:
    """Return the bootstrap's table: each metric's out-of-bag score, and its line of `optimism`."""
    rows = []
    for name, line in optimism.iterrows():
        summary = result._summary(name)
        out_of_bag = summary.mean if np.isnan(summary.pooled) else summary.pooled
        estimates = printed_estimates(result._details.metrics[name], out_of_bag, line)
        rows.append([name, *map(number, estimates)])
    return TextTable(_title(result), ["metric", *PRINTED_COLUMNS], rows, notes_of(result))


def _title(result: CVResult) -> str:
    """Return a line such as "100 folds in 10 repeats, 442 rows, engine: ridge, 3.1 ms"."""
    folds = result._details.folds
    if len(folds) == 1:
        layout = f"1 fold of {len(folds.test_sets.rows):,} held-out rows"
    elif folds.is_bootstrap:
        layout = f"{len(folds):,} bootstrap resamples"
    elif folds.in_time_order:
        layout = f"Backtest of {len(folds.test_sets.rows):,} forecasts from {len(folds):,} origins"
    elif len(folds.pools) > 1:
        layout = f"{len(folds):,} folds in {len(folds.repeats)} repeats"
    else:
        layout = f"{len(folds):,} folds"
    return f"{layout}, {folds.n_rows:,} rows, engine: {result.engine}, {duration(result.seconds)}"


def _metric_row(result: CVResult, name: str) -> list[str]:
    """Return a metric's name, pooled score, and mean and standard deviation over the folds."""
    summary = result._summary(name)
    if _mean_misleads(result, name):
        return [name, number(summary.pooled), _UNDEFINED, _UNDEFINED]
    return [name, number(summary.pooled), number(summary.mean), number(summary.std)]


def _mean_misleads(result: CVResult, name: str) -> bool:
    """Return whether a metric's mean over small folds is far from its pooled score, for any model.

    fastcv's own metrics say so. Any other scorer of a regressor is judged by its values here.
    """
    details = result._details
    pooled = result._summary(name).pooled
    if np.isnan(pooled):
        return False
    metric = details.metrics[name]
    if metric is not None:
        return metric.only_pooled
    if details.classes is not None:
        return False
    scores = result.fold_scores[name][details.kept]
    fold_sizes = details.folds.test_sets.sizes[details.kept]
    return not np.isclose(np.average(scores, weights=fold_sizes), pooled)


def notes_of(result: CVResult) -> list[str]:
    """Return the sentences that are printed under the result's table."""
    details = result._details
    return [
        *_note_on_press(result),
        *_notes_on_fits(result),
        *_note_on_untested_classes(details),
        *_note_on_verification(result),
        *details.notes,
        *_note_on_bootstrapped_slope(details),
        *_note_on_certain_probabilities(details),
        *_note_on_positive_class(details),
        *_notes_on_undefined_scores(result),
        *_note_on_ranking(result),
    ]


def _note_on_press(result: CVResult) -> list[str]:
    """Give a regressor's PRESS. In a backtest it is only the sum over however many forecasts."""
    details = result._details
    if details.held is None or details.classes is not None or details.folds.in_time_order:
        return []
    if len(details.folds.pools) != len(details.folds.repeats):
        return []  # random splits have no repeats to average PRESS over
    note = f"PRESS: {number(result.press)}."
    if "r2" in details.metrics:
        note += " Pooled r2 is Q²."
    return [note]


def _notes_on_fits(result: CVResult) -> list[str]:
    """Say why folds were refitted, what a nested search chose, and how many folds failed."""
    n_folds = len(result._details.folds)
    n_failed = n_folds - len(result._details.kept)
    notes = []
    if result.reason:
        notes.append(f"Refitted: {result.reason.removesuffix('.')}.")
    if result.best_params:
        counts = Counter(_params_text(params) for params in result.best_params if params)
        choices = [f"{text} ({count})" for text, count in counts.most_common()]
        notes.append(f"Chosen (in how many folds): {_first_few(choices, separator='; ')}.")
    if result.n_rescued:
        notes.append(f"{result.n_rescued} of {n_folds} folds were refitted alone.")
    if n_failed:
        notes.append(f"Left out: {n_failed} of {n_folds} folds failed to fit.")
    return notes


def _note_on_untested_classes(details: ResultDetails) -> list[str]:
    """Name the classes of which no fitted fold holds out a row."""
    if details.held is None or details.classes is None:
        return []
    class_counts = np.bincount(details.held.truth, minlength=details.held.n_classes)
    untested = [str(label) for label in details.classes[class_counts == 0]]
    if not untested:
        return []
    return [f"The scores leave out these classes: {_first_few(untested, separator=', ')}."]


def _note_on_verification(result: CVResult) -> list[str]:
    """Give what `verify` found."""
    if result.verify_gap is None:
        return []
    return [f"Largest gap to {result.n_verified} converged refits: {result.verify_gap:.1e}."]


def _note_on_bootstrapped_slope(details: ResultDetails) -> list[str]:
    """Say why the bootstrap's table has gaps in the line of the calibration slope."""
    if details.folds.is_bootstrap and any(map(out_of_bag_misleads, details.metrics.values())):
        return ["Report the corrected calibration slope. Out of bag, a slope comes out too low."]
    return []


def _note_on_certain_probabilities(details: ResultDetails) -> list[str]:
    """Warn where a probability of exactly 0 or 1 may decide a calibration metric."""
    if details.held is None or not any(name.startswith("calibration") for name in details.metrics):
        return []
    probabilities = details.held.responses.get("predict_proba", ())
    if not np.isin(probabilities, (0, 1)).any():
        return []
    return [_CERTAIN_PROBABILITIES]


def _note_on_positive_class(details: ResultDetails) -> list[str]:
    """Name the positive class of two."""
    if details.held is None or details.classes is None or details.held.n_classes != 2:
        return []
    return [f"Positive class: {details.classes[details.held.positive]}."]


def _notes_on_undefined_scores(result: CVResult) -> list[str]:
    """Name the metrics that have no value at all, and those whose mean leaves out some folds."""
    details = result._details
    notes = []
    for name in details.metrics:
        n_undefined = np.count_nonzero(np.isnan(result.fold_scores[name][details.kept]))
        summary = result._summary(name)
        if np.isnan(summary.mean):
            if np.isnan(summary.pooled):
                notes.append(f"{name} is undefined on these folds.")
        elif n_undefined and not _mean_misleads(result, name):
            folds = f"{n_undefined} of {len(details.folds)} folds"
            notes.append(f"{name} is undefined on {folds}, which its mean omits.")
    return notes


def _note_on_ranking(result: CVResult) -> list[str]:
    """Say where the ranking metrics come from, unless it is the folds that were asked for."""
    ranking = result._details.ranking
    names = result._details.ranking_names
    if ranking is None or not names:
        return []
    source = ranking.source or _SECOND_RUNS.get(ranking.pairing)
    if source is None:
        return []
    if not all(np.isnan(result._summary(name).pooled) for name in names):
        return [f"{', '.join(names)} came from {source}."]
    if ranking.pairing is PairSource.BUNDLED:
        return [_TOO_FEW_FOLDS]
    return []


def _first_few(items: list[str], *, separator: str) -> str:
    """Return the first few items as one text, which ends in "..." if there are more."""
    if len(items) > _MAX_LISTED:
        items = [*items[:_MAX_LISTED], "..."]
    return separator.join(items)


def _params_text(params: dict[str, Any]) -> str:
    """Return parameters as "alpha=0.1, degree=2", without the names of their pipeline steps."""
    settings = []
    for name, value in params.items():
        if isinstance(value, float):
            value = f"{value:.4g}"
        settings.append(f"{name.rpartition('__')[2]}={value}")
    return ", ".join(settings)
