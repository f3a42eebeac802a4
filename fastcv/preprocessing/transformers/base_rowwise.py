"""What the transformers that treat each row on its own share. They run once, on all rows.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds. An `Imputation` has a
column's missing rows and each fold's fill value. A fold that is marked *doubtful* is refitted by
scikit-learn.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from fastcv.arrays import BoolArray
from fastcv.errors import declining
from fastcv.preprocessing.in_place import safe_for
from fastcv.preprocessing.maps.trace import Imputation, Trace, TracedTable, Variation
from fastcv.preprocessing.stages import Mapped, RowwiseStage, Stage
from fastcv.preprocessing.transformers.base import TransformerSpec
from fastcv.tables import in_double_precision

# A relative change of a fill value that is as large as the tightest tolerance.
_JUMP = 1e-9


class RowwiseSpec(TransformerSpec):
    """A transformer that learns nothing from the rows that it is fitted on."""

    is_modelled = False
    treats_new_rows_alike = True

    def check_parameters(self) -> None:
        """Accept any parameters, because scikit-learn itself runs the step."""

    @property
    def elementwise_function(self) -> np.ufunc | None:
        """NumPy's function, such as `log1p`, if the step only applies that to each value."""
        return None

    @property
    def keeps_columns_apart(self) -> bool:
        return self.elementwise_function is not None

    def stage(self, n_rows: int, *, has_shared_input: bool) -> Stage:
        """Return a stage that runs once up front or, after a fitted step, as a part of the maps."""
        if has_shared_input:
            return RowwiseStage(self.step)
        return Mapped(self.step)

    def apply(self, X: Any) -> Any:
        """Return all rows of X after the step, leaving X alone. Raises `Declined` if it fails."""
        with declining(f"{self.step.title} failed"):
            return self.fit_transform(X)

    def fit_transform(self, X: Any) -> Any:
        """Return X after a fresh copy of the step, which gets a copy of X if it may write in it."""
        X = safe_for(self.estimator, X)
        return clone(self.estimator).fit(X).transform(X)

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Apply the step to all rows. Only an elementwise one may follow a fitted imputer.

        Its function is then applied to each fold's fill values too. Raises `Declined` if the input
        differs between folds in any other way.
        """
        function = self.elementwise_function
        if function is None:
            table = trace.require_same_columns(self.step, table, Variation.NONE)
            return trace.table_of(self.apply(in_double_precision(table.data)))
        table = trace.require_same_columns(self.step, table, Variation.FILL_VALUE)
        for number in table.imputation_numbers[table.variation == Variation.FILL_VALUE]:
            trace.imputations[number], may_jump = _apply_to_fills(
                function, trace.imputations[number]
            )
            trace.doubtful |= may_jump
        output = trace.table_of(self.apply(in_double_precision(table.data)))
        return replace(
            output, variation=table.variation, imputation_numbers=table.imputation_numbers
        )


def _apply_to_fills(function: np.ufunc, imputation: Imputation) -> tuple[Imputation, BoolArray]:
    """Return the imputation with the function applied to its fill values, and a mask of folds.

    The mask marks the folds to refit, as rounding of the fill value could change the result. For
    example, `floor` jumps at a mean of 3, and `sign` at a mean of 0.
    """
    with np.errstate(all="ignore"):
        # Multiplying by 1.0 turns a function's booleans into numbers.
        fills = 1.0 * function(imputation.fills + 0.0)  # adding 0 turns −0 into 0
        from_below = 1.0 * function(imputation.fills - imputation.error)
        from_above = 1.0 * function(imputation.fills + imputation.error)
        errors = np.abs(from_above - from_below)
    may_jump = ~(errors <= _JUMP * np.maximum(np.abs(fills), 1))
    return Imputation(imputation.rows, fills, errors), may_jump
