"""`SimpleImputer`.

scikit-learn fills all rows once, which leaves one *placeholder* in each column's missing rows. Each
fold's own fill value is worked out here, and kept in an `Imputation`. The fold later adds its
*offset*, the fill value less the placeholder. A most frequent value may be text, so it is given as
a *donor row* that has it.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds. A fold that is marked
*doubtful* is refitted by scikit-learn.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.optional_columns import mark_optional
from fastcv.preprocessing.maps.trace import Imputation, Operation, Trace, TracedTable, Variation
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base import TransformerSpec

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns

# A fill value this many deviations from the placeholder would be rounded in its fourth-last digit.
_MAX_DEVIATIONS = 1e4
# The rounding error of a mean, as a part of its terms' size, with room to spare.
_MEAN_ROUNDING = 1e-13
# How a column that each strategy has filled differs between folds.
_VARIATION = {
    "mean": Variation.FILL_VALUE,
    "median": Variation.FILL_VALUE,
    "most_frequent": Variation.DONOR_ROW,
    "constant": Variation.NONE,
}


class SimpleImputerSpec(TransformerSpec):
    """Fills missing values with the column's mean, median or most frequent value, or a constant."""

    kinds = ("sklearn.SimpleImputer",)
    parameters = (
        "missing_values",
        "strategy",
        "fill_value",
        "copy",
        "add_indicator",
        "keep_empty_features",
    )
    compared_parameters = ("missing_values", "fill_value")

    def check_parameters(self) -> None:
        super().check_parameters()
        if callable(self.estimator.strategy):
            raise self.refitted_with(
                "a function as its strategy; the mean, median, most frequent and constant are fast"
            )

    @property
    def keeps_columns_apart(self) -> bool:
        return not self.estimator.add_indicator

    def trial_input(self, X: FloatArray) -> FloatArray:
        """Return the matrix with missing values in one column, for a trial of the step."""
        with_missing = X.copy()
        with_missing[::5, 1] = np.nan
        return with_missing

    def sketch_output(self, sketch: Sketch) -> Sketch | None:
        if self.estimator.add_indicator:
            n_indicators = sketch.count_columns_with_missing()
            if n_indicators is None:
                return None
            return sketch.with_new_columns(sketch.n_columns + n_indicators)
        if self.estimator.strategy == "most_frequent":
            return replace(sketch, missing_is_a_level=False)
        return sketch

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Fill all rows with placeholders, record each fold's fill values, and return the table."""
        table = self._check_input(table, trace)
        imputer = self._fresh_imputer()
        output = imputer.fit_transform(table.data)

        # The output has the input columns that the imputer keeps, and then an indicator for each
        # one with missing values. An entirely missing column is dropped if its statistic is NaN.
        is_kept = imputer.statistics_ == imputer.statistics_
        kept_inputs = np.flatnonzero(is_kept)
        n_kept = len(kept_inputs)
        inputs_with_missing = imputer.indicator_.features_
        is_missing = np.asarray(_take_columns(output, slice(n_kept, None))).astype(bool)
        if not is_kept.all():
            table = table.subset(kept_inputs, table.data)

        is_empty = is_missing.all(axis=0)
        kept_empty_inputs = np.intersect1d(kept_inputs, inputs_with_missing[is_empty])
        if len(kept_empty_inputs):
            # These now hold a constant, which no earlier step's operation may go on to change.
            empty_columns = table.subset(np.searchsorted(kept_inputs, kept_empty_inputs), data=None)
            trace.require_same_columns(self.step, empty_columns, Variation.NONE)

        partly_missing = np.flatnonzero(~is_empty)
        if len(partly_missing):
            inputs = inputs_with_missing[partly_missing]
            positions = np.searchsorted(kept_inputs, inputs)
            values = np.asarray(_take_columns(output, positions.tolist()))
            variation = table.variation[positions]
            imputations = self._fit_folds(values, is_missing[:, partly_missing], variation, trace)
            if self.estimator.strategy == "median":
                # The first fold's medians make better placeholders than the means do.
                imputer.statistics_[inputs] = np.nan_to_num(
                    [imputation.fills[0] for imputation in imputations]
                )
                output = imputer.transform(table.data)
            table = self._record_imputations(
                table, trace, positions, imputations, imputer.statistics_[inputs]
            )

        if self.estimator.add_indicator and len(inputs_with_missing):
            return TracedTable.side_by_side(output, [table, _indicators(is_missing, trace)])
        return replace(table, data=_take_columns(output, slice(0, n_kept)))

    def _check_input(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Return the table, or raise `Declined` if what is missing may differ between folds.

        Stacked or combined columns, and `add_indicator`, also need all folds to have the same
        columns.
        """
        import pandas as pd

        if sparse.issparse(table.data):
            raise Declined(f"{self.step.title} is fast on dense columns, and these are sparse")
        if not pd.isna(self.estimator.missing_values):
            # Whether a value equals the marker could depend on the fold, unless no value does.
            return trace.require_same_columns(self.step, table, Variation.NONE)
        if table.is_stacked_or_mixed or self.estimator.add_indicator:
            return trace.require_same_columns(self.step, table, Variation.ALL_VALUES)
        return table

    def _fresh_imputer(self) -> BaseEstimator:
        """Return an unfitted copy that also marks missing values, and leaves its input alone."""
        strategy = self.estimator.strategy
        if strategy == "median":
            strategy = "mean"  # sorting all rows for their median would take longer than the rest
        return clone(self.estimator).set_params(strategy=strategy, add_indicator=True, copy=True)

    def _fit_folds(
        self, values: Array, is_missing: BoolArray, variation: IntArray, trace: Trace
    ) -> list[Imputation]:
        """Return each column's `Imputation`, with what every fold fills in.

        `values` has the placeholders in its missing rows. It and `is_missing` are (rows, columns),
        and `variation` says how each column differs between folds before this step. A fold becomes
        doubtful if it trains on no observed value of a column, or its fill value is too rounded.
        """
        strategy = self.estimator.strategy
        for rows in is_missing.T:  # a fold with no observed value drops the column, and warns
            trace.doubtful |= ~trace.folds.trains_on_any(~rows)
        if strategy == "constant":
            return [Imputation(rows, fills=np.empty(0)) for rows in is_missing.T]
        if strategy == "most_frequent":
            return [
                Imputation(rows, _donor_rows(column, rows, trace.folds))
                for column, rows in zip(values.T, is_missing.T, strict=True)
            ]
        scaled = values[:, variation == Variation.ALL_VALUES]
        if scaled.size:
            # Behind a scaler, scikit-learn's fill value is not rounded at the size of an offset.
            has_large_offset = np.abs(scaled.mean(axis=0)) > _MAX_DEVIATIONS * scaled.std(axis=0)
            trace.doubtful |= has_large_offset.any()
        if strategy == "mean":
            return _fill_with_means(values, is_missing, trace)
        return _fill_with_medians(values, is_missing, trace)

    def _record_imputations(
        self,
        table: TracedTable,
        trace: Trace,
        positions: IntArray,
        imputations: list[Imputation],
        placeholders: Array,
    ) -> TracedTable:
        """Add the imputations of these columns to the trace, and return the new table.

        One needs no record if every fold fills in the placeholder, and no earlier step has made the
        column depend on the fold.
        """
        fill_variation = _VARIATION[self.estimator.strategy]
        variation = table.variation.copy()
        imputation_numbers = table.imputation_numbers.copy()
        first_number = len(trace.imputations)
        for position, imputation, placeholder in zip(
            positions, imputations, placeholders, strict=True
        ):
            keeps_placeholder = _all_folds_keep(placeholder, imputation, fill_variation)
            if keeps_placeholder and variation[position] == Variation.NONE:
                continue
            if fill_variation == Variation.NONE:
                imputation = Imputation(imputation.rows, fills=np.full(1, float(placeholder)))
            variation[position] = max(variation[position], fill_variation)
            imputation_numbers[position] = len(trace.imputations)
            trace.imputations.append(imputation)
        new_numbers = range(first_number, len(trace.imputations))
        if new_numbers:
            trace.operations.append(_FillMissing(trace.imputations, new_numbers, fill_variation))
        return replace(table, variation=variation, imputation_numbers=imputation_numbers)


@dataclass(frozen=True)
class _FillMissing(Operation):
    """Sets each fold's offset, its fill value less the placeholder, in the imputed columns."""

    imputations: list[Imputation]
    """The trace's own list, in which a later elementwise step may replace the fill values."""
    imputation_numbers: range
    """The positions in that list of this imputer's own."""
    variation: Variation
    """How to read their fills. `NONE` stands for a constant, in the units of any scaler before."""

    def fit(self, columns: FoldColumns) -> None:
        source = columns.source
        for number in self.imputation_numbers:
            positions = np.flatnonzero(columns.layout.imputation_numbers == number)
            fills = self.imputations[number].fills
            if self.variation == Variation.NONE:
                centred = (fills - columns.shift[:, positions]) / columns.scale[:, positions]
                raw_fills = centred + columns.centre[positions]
            elif self.variation == Variation.DONOR_ROW:
                raw_fills = source.rows.take(fills[columns.fold_numbers])[:, positions]
            else:
                raw_fills = fills[columns.fold_numbers, None]
            columns.offset[:, positions] = raw_fills - source.placeholder[positions]


def _take_columns(data: Any, chosen: slice | list[int]) -> Any:
    """Return some columns of an array or a frame, by their positions."""
    return _safe_indexing(data, chosen, axis=1)


def _indicators(is_missing: BoolArray, trace: Trace) -> TracedTable:
    """Return `add_indicator`'s columns. A fold lacks those that are 0 in its training rows."""
    trains_on_missing = [trace.folds.trains_on_any(rows) for rows in is_missing.T]
    fold_drops_columns = ~np.all(trains_on_missing, axis=0)
    return mark_optional(trace.table_of(is_missing), fold_drops_columns, trace)


def _all_folds_keep(placeholder: Any, imputation: Imputation, fill_variation: Variation) -> bool:
    """Return whether every fold's fill value is the placeholder that the column holds already."""
    if fill_variation == Variation.NONE:
        return True
    if fill_variation == Variation.DONOR_ROW:
        first_missing_row = imputation.rows.argmax()
        return bool((imputation.fills == first_missing_row).all())
    return bool((imputation.fills == placeholder).all())


def _fill_with_means(values: FloatArray, is_missing: BoolArray, trace: Trace) -> list[Imputation]:
    """Return each column's imputation, with each fold's mean of the observed training values.

    Both arrays are (rows, columns). The folds in which a mean is too rounded become doubtful.
    """
    from fastcv.fold_stats.moments import FoldMoments  # it loads Numba

    folds = trace.folds
    n_columns = is_missing.shape[1]
    placeholder = values[is_missing.argmax(axis=0), indices(n_columns)]
    # Less the placeholder the missing rows are 0, so they add nothing to a sum.
    moments = FoldMoments(Rows(np.hstack([values - placeholder, is_missing]), trace.workers), None)

    def means_of(batch: IntArray) -> FloatArray:
        """Return the means of some folds, as (columns, folds)."""
        of_batch = moments.of_folds(folds, batch)
        above_placeholder = of_batch.mean[:, :n_columns]
        missing_share = of_batch.mean[:, n_columns:]
        observed_share = 1 - missing_share
        variance_from_missing = above_placeholder**2 * missing_share / observed_share
        deviation = np.sqrt(np.maximum(of_batch.variance[:, :n_columns] - variance_from_missing, 0))
        rounding = _MEAN_ROUNDING * np.abs(placeholder)
        # The placeholder is the mean of all rows, which a held-out outlier may have dragged away.
        is_rounded = np.abs(above_placeholder) > _MAX_DEVIATIONS * deviation + rounding
        # The mean of equal fractions is rounded, and a later step could magnify that.
        is_rounded |= (deviation <= rounding) & (placeholder % 1 > 0)
        trace.doubtful[batch] |= is_rounded.any(axis=1)
        return (placeholder + above_placeholder / observed_share).T

    batch_size = batch_sizes.SHARED_CACHE_ENTRIES // (folds.rows_listed_for_sums * n_columns)
    batches = split_evenly(indices(len(folds)), batch_size)
    means = np.hstack(list(trace.workers.map_nested(means_of, batches)))
    return [
        Imputation(rows, fills, error=_MEAN_ROUNDING * float(np.abs(column).mean()))
        for rows, fills, column in zip(is_missing.T, means, values.T, strict=True)
    ]


def _fill_with_medians(values: FloatArray, is_missing: BoolArray, trace: Trace) -> list[Imputation]:
    """Return each column's imputation, with each fold's median of the observed training values.

    Both arrays are (rows, columns).
    """
    from fastcv.fold_stats.order import FoldQuantiles  # it loads Numba

    n_folds = len(trace.folds)
    by_column = np.array(np.where(is_missing, np.nan, values).T, order="C")
    quantiles = FoldQuantiles(by_column, trace.folds, trace.workers)
    unfilled = np.broadcast_to(np.nan, (n_folds, len(by_column)))
    medians = quantiles.of(indices(n_folds), [0.5], unfilled)[0].T
    imputations = []
    for rows, fills, column in zip(is_missing.T, medians, values.T, strict=True):
        is_between_values = ~np.isin(fills, column)  # only such a median is rounded
        imputations.append(
            Imputation(rows, fills, error=_MEAN_ROUNDING * np.abs(fills) * is_between_values)
        )
    return imputations


def _donor_rows(column: Array, is_missing: BoolArray, folds: Folds) -> IntArray:
    """Return for each fold a row that has its most frequent value, or the least of several.

    Where that value is also the most frequent of all rows, it is the placeholder, and the row is
    the first missing one. `column` and `is_missing` are (rows,), and the result is (folds,).
    """
    import pandas as pd

    codes, levels = pd.factorize(column, sort=True)
    if codes.min() < 0:
        raise Declined("a column marks its gaps both by None and by NaN; use one of them")
    row_of_level = np.empty(len(levels), dtype=np.int64)
    row_of_level[codes] = indices(len(codes))
    first_missing_row = is_missing.argmax()
    row_of_level[codes[first_missing_row]] = first_missing_row

    counts = np.bincount(codes[~is_missing], minlength=len(levels))
    contenders = _possible_modes(counts, folds)
    n_contenders = len(contenders)
    if n_contenders == 1:
        return np.broadcast_to(row_of_level[contenders], len(folds))
    # The contenders are tallied under their positions, and all other rows under one last code.
    tally_code = np.full(len(levels), n_contenders)
    tally_code[contenders] = indices(n_contenders)
    row_codes = np.where(is_missing, n_contenders, tally_code[codes])
    tally = folds.train_tally(row_codes, n_contenders + 1)
    return row_of_level[contenders[tally[:, :-1].argmax(axis=1)]]


def _possible_modes(counts: IntArray, folds: Folds) -> IntArray:
    """Return, in increasing order, the levels that could be the most frequent in some fold.

    `counts` says how often each level occurs among all rows. Levels are a column's distinct values.
    The others need no tally in each fold.
    """
    by_frequency = np.argsort(-counts, kind="stable")
    if folds.complementary:
        # A fold takes rows from at most this many levels, and at most this many from any one.
        n_held_out = folds.test_sets.largest
        by_frequency = by_frequency[: n_held_out + 1]
        by_frequency = by_frequency[counts[by_frequency] >= counts.max() - n_held_out]
    return np.sort(by_frequency)
