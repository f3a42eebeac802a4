"""What the encoders share. scikit-learn encodes all rows once.

That gives a fold its own codes as long as its training rows have every category, and the encoder
pools none as infrequent.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds. A fold that is marked
*doubtful* is refitted by scikit-learn.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing

from fastcv.arrays import BoolArray, FloatArray, IntArray
from fastcv.errors import Declined
from fastcv.preprocessing.maps.trace import Trace, TracedTable, Variation
from fastcv.preprocessing.parameters import check_parameters
from fastcv.preprocessing.transformers.base import TransformerSpec


class EncoderSpec(TransformerSpec):
    """A transformer that turns each column's categories into one or more columns of codes."""

    def code_widths(self, fitted: BaseEstimator) -> IntArray:
        """Return how many columns the fitted encoder makes of each input column, (inputs,)."""
        raise NotImplementedError

    def check_parameters(self) -> None:
        understood = set(self.parameters)
        if self.estimator.dtype in (int, float):
            understood.add("dtype")
        check_parameters(self.estimator, understood)

    @property
    def has_unknown_types(self) -> bool:
        return self.estimator.dtype in (np.float16, np.float32)

    def trial_input(self, X: FloatArray) -> FloatArray:
        """Return two categories in each column."""
        return (X > 1).astype(np.float64)

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Encode all rows, and deal with the folds whose own encoder would differ.

        A value that a most-frequent imputer fills in later gets the codes of the row that the fold
        copies it from.
        """
        table = trace.require_same_columns(self.step, table, Variation.DONOR_ROW)
        encoder = clone(self.estimator)
        codes = trace.table_of(encoder.fit_transform(table.data))
        widths = self.code_widths(encoder)
        codes = replace(
            codes,
            variation=table.variation.repeat(widths),
            imputation_numbers=table.imputation_numbers.repeat(widths),
        )
        return self.fit_to_folds(encoder, table, codes, trace)

    def fit_to_folds(
        self, fitted: BaseEstimator, table: TracedTable, codes: TracedTable, trace: Trace
    ) -> TracedTable:
        """Return the `codes` that the `fitted` encoder made of the table, as each fold has them.

        By default, a fold whose training rows lack a category becomes doubtful.
        """
        trace.doubtful |= folds_lacking_a_category(fitted, table, trace)
        return codes


def folds_lacking_a_category(fitted: BaseEstimator, table: TracedTable, trace: Trace) -> BoolArray:
    """Return whether each fold's training rows lack a category of some column, (folds,).

    The encoder is `fitted` on all rows of the table. Categories that the user lists are the same
    in all folds.
    """
    import pandas as pd

    data = table.data
    if isinstance(data, list):
        data = np.asarray(data, dtype=object)
    lacks_category = np.zeros(len(trace.folds), dtype=bool)
    if not isinstance(fitted.categories, str):
        return lacks_category
    for column, column_categories in enumerate(fitted.categories_):
        values = np.asarray(_safe_indexing(data, column, axis=1))
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        if len(levels) != len(column_categories):
            raise Declined("a column marks its gaps both by None and by NaN; use one of them")
        lacks_category |= ~trace.folds.trains_on_all(codes, len(levels))
        imputation_number = table.imputation_numbers[column]
        if imputation_number >= 0:
            # Missing rows hold a placeholder, whose category counts only where it was observed.
            is_missing = trace.imputations[imputation_number].rows
            has_placeholder = codes == codes[is_missing.argmax()]
            lacks_category |= ~trace.folds.trains_on_any(has_placeholder & ~is_missing)
    return lacks_category
