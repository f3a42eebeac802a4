"""`OneHotEncoder`.

scikit-learn encodes all rows once. A fold whose training rows make other categories infrequent, or
another one the first, has other columns: `one_hot_codings.py` works out which. Those that all rows
lack are *spare*. A fold that is marked *doubtful* is refitted by scikit-learn.
"""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import OneHotEncoder

from fastcv.arrays import IntArray, indices
from fastcv.errors import warn
from fastcv.preprocessing.maps.optional_columns import mark_optional
from fastcv.preprocessing.maps.spare_columns import KeepCoding, check_room
from fastcv.preprocessing.maps.trace import SpareColumns, Trace, TracedTable
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_encoder import EncoderSpec, folds_lacking_a_category
from fastcv.preprocessing.transformers.one_hot_codings import CodingRule, FoldCodings, fold_codings


class OneHotEncoderSpec(EncoderSpec):
    """Makes a column of each frequent category and one of the rest, less any that it drops."""

    kinds = ("sklearn.OneHotEncoder",)
    parameters = (
        "categories",
        "drop",
        "handle_unknown",
        "sparse_output",
        "min_frequency",
        "max_categories",
        "feature_name_combiner",
    )
    compared_parameters = ("categories", "drop")

    @property
    def treats_new_rows_alike(self) -> bool:
        encoder = self.estimator
        options = (encoder.drop, encoder.min_frequency, encoder.max_categories)
        return all(option is None for option in options)

    def converged(self, *, dense: bool) -> dict[str, Any]:
        """Return the parameters for a refit: dense output, if that is asked for."""
        if dense:
            return {"sparse_output": False}
        return {}

    def code_widths(self, fitted: BaseEstimator) -> IntArray:
        widths = np.array([len(categories) for categories in fitted.categories_])
        if self._pools_levels:
            for position, infrequent in enumerate(fitted.infrequent_categories_):
                if infrequent is not None:
                    widths[position] -= len(infrequent) - 1
        if fitted.drop_idx_ is not None:
            drops_one = np.array([dropped is not None for dropped in fitted.drop_idx_])
            widths[drops_one] -= 1
        return widths

    @property
    def _pools_levels(self) -> bool:
        return self.estimator.min_frequency is not None or self.estimator.max_categories is not None

    @property
    def _warns_of_unknown(self) -> bool:
        handle_unknown = self.estimator.handle_unknown
        if self.estimator.drop is None:
            return bool(handle_unknown == "warn")
        return bool(handle_unknown != "error")

    def fit_to_folds(
        self, fitted: BaseEstimator, table: TracedTable, codes: TracedTable, trace: Trace
    ) -> TracedTable:
        """Record which columns each fold has, and return the codes with any spare columns."""
        if not self._pools_levels:
            lacks_category = folds_lacking_a_category(fitted, table, trace)
            if not lacks_category.any():
                return codes
            if fitted.drop is None and fitted.handle_unknown in ("ignore", "infrequent_if_exist"):
                return mark_optional(codes, lacks_category, trace)

        levels = _levels_of_rows(fitted, table.data)
        by_input = []
        for position, number in enumerate(table.imputation_numbers):
            imputation = trace.imputations[number] if number >= 0 else None
            rule = CodingRule(fitted, position)
            by_input.append(fold_codings(rule, levels[position], imputation, trace.folds))
        self._report_special_folds(by_input, trace)

        lacks_column = np.any([codings.lacks_column for codings in by_input], axis=0)
        codes = mark_optional(codes, lacks_column, trace)
        is_recoded = np.any([codings.coding_of_fold > 0 for codings in by_input], axis=0)
        if not is_recoded.any():
            return codes
        trace.recoded |= is_recoded
        codes = replace(codes, fold_drops_columns=lacks_column | is_recoded)
        usual_ids = np.split(codes.ids, np.cumsum(self.code_widths(fitted))[:-1])
        return _with_spare_columns(codes, usual_ids, by_input, levels, table, trace)

    def _report_special_folds(self, by_input: list[FoldCodings], trace: Trace) -> None:
        """Mark as doubtful the folds on which scikit-learn raises, and warn once where it warns."""
        trace.doubtful |= sum(codings.n_columns for codings in by_input) == 0
        for codings in by_input:
            trace.doubtful |= codings.fails
            if self.estimator.handle_unknown == "error":
                trace.doubtful |= codings.meets_unknown
        with_unknown = [i for i, codings in enumerate(by_input) if codings.meets_unknown.any()]
        # A value that is not among the listed categories has had scikit-learn's own warning.
        if with_unknown and self._warns_of_unknown and isinstance(self.estimator.categories, str):
            warn(
                f"Found unknown categories in columns {with_unknown} during transform. Some folds "
                f"hold out all rows of a category, which {self.step.title} then encodes as "
                f"handle_unknown={self.estimator.handle_unknown!r} says."
            )

    def sketch_output(self, sketch: Sketch) -> Sketch | None:
        """Predict the output's width and density, or return None if the categories are unknown."""
        n_categories = self._predict_widths(sketch)
        if n_categories is None:
            return None
        width = sum(n_categories) - self._count_dropped(n_categories)
        codes = Sketch(sketch.n_rows, width, n_code_columns=width)
        if not self.estimator.sparse_output:
            return codes
        density = min(1.0, sketch.n_columns / max(1, width))
        return replace(codes, is_sparse=True, density=density)

    def _predict_widths(self, sketch: Sketch) -> list[int] | None:
        """Return each input's number of columns before `drop`, or None if that is unknown."""
        if isinstance(self.estimator.categories, str):
            widths = sketch.count_levels()
        else:
            widths = [len(categories) for categories in self.estimator.categories]
        if widths is None:
            return None
        min_count = self.estimator.min_frequency
        if min_count is not None:
            if not isinstance(min_count, Integral):
                min_count *= sketch.n_rows
            n_frequent = sketch.count_levels(min_count) or widths
            widths = np.minimum(widths, np.add(n_frequent, 1)).tolist()
        most = self.estimator.max_categories
        return [min(width, most or width) for width in widths]

    def _count_dropped(self, n_categories: list[int]) -> int:
        """Return how many columns `drop` takes out, given each input's number of categories."""
        drop = self.estimator.drop
        if drop is None:
            return 0
        if isinstance(drop, str) and drop == "if_binary":
            return n_categories.count(2)
        return len(n_categories)


def _levels_of_rows(fitted: BaseEstimator, data: Any) -> IntArray:
    """Return each value's position in its column's `categories_`, as (input columns, rows).

    A value that is not among them gets the position after the last.
    """
    plain = OneHotEncoder(categories=fitted.categories, handle_unknown="ignore")
    ones = plain.set_output(transform="default").fit_transform(data).tocoo()
    n_categories = np.array([len(categories) for categories in plain.categories_])
    first_columns = np.cumsum(n_categories) - n_categories
    inputs = indices(len(n_categories)).repeat(n_categories)[ones.col]
    levels = np.tile(n_categories[:, None], ones.shape[0])
    levels[inputs, ones.row] = ones.col - first_columns[inputs]
    return levels


def _with_spare_columns(
    codes: TracedTable,
    usual_ids: list[IntArray],
    by_input: list[FoldCodings],
    levels: IntArray,
    table: TracedTable,
    trace: Trace,
) -> TracedTable:
    """Add to the `codes` of all rows the columns that only some folds make of the `table`.

    `usual_ids` has the ids of each input column's codes, and `levels` is (input columns, rows).
    """
    output_ids = []
    spare = []
    n_entries = 0
    for position, codings in enumerate(by_input):
        is_spare = ~codings.kept[0]
        ids = np.empty(len(is_spare), dtype=np.int64)
        ids[~is_spare] = usual_ids[position]
        ids[is_spare] = trace.new_ids(int(is_spare.sum()))
        output_ids.append(ids)
        if len(codings.kept) > 1:
            trace.operations.append(KeepCoding(ids, codings.kept, codings.coding_of_fold))
        if is_spare.any():
            by_level = codings.levels_of_columns[np.flatnonzero(is_spare)].T.tocsr()
            n_entries += np.diff(by_level.indptr)[levels[position]].sum()
            check_room(n_entries)
            imputation_number = table.imputation_numbers[position]
            spare.append(SpareColumns(by_level[levels[position]], ids[is_spare], imputation_number))
    if not spare:
        return codes
    return replace(codes, output_ids=np.concatenate(output_ids), spare=tuple(spare))
