"""What the transformers that treat each row on its own share. They run once, on all rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from fastcv.arrays import BoolArray
from fastcv.errors import declining
from fastcv.preprocessing.maps.trace import Gap, Trace, TracedTable, Variation
from fastcv.preprocessing.stages import Mapped, RowwiseStage, Stage
from fastcv.preprocessing.transformers.base import TransformerSpec
from fastcv.tables import in_double_precision

# A relative change of a fill value that is as large as the tightest tolerance.
_JUMP = 1e-9


class RowwiseSpec(TransformerSpec):
    """A transformer that learns nothing from the rows that it is fitted on."""

    is_modelled = False

    def check_parameters(self) -> None:
        """Accept any parameters, because scikit-learn itself runs the step."""

    @property
    def elementwise_function(self) -> np.ufunc | None:
        """NumPy's function, such as `log1p`, if the step only applies that to each value."""
        return None

    def stage(self, n_rows: int, *, has_shared_input: bool) -> Stage:
        if has_shared_input:
            return RowwiseStage(self.step)
        return Mapped(self.step)

    def apply(self, X: Any) -> Any:
        """Return all rows of X behind the step, leaving X alone. Raises `Declined` if it fails."""
        with declining(f"{self.step.title} failed"):
            return self.fit_transform(X)

    def fit_transform(self, X: Any) -> Any:
        """Return X behind a fresh copy of the step."""
        return clone(self.estimator).fit(X).transform(X)

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Apply the step to all rows. Only an elementwise one may follow a fitted imputer."""
        function = self.elementwise_function
        if function is None:
            table = trace.require_same_columns(self.step, table, Variation.NONE)
            return trace.table_of(self.apply(in_double_precision(table.data)))
        table = trace.require_same_columns(self.step, table, Variation.FILL_VALUE)
        for number in table.gap_numbers[table.variation == Variation.FILL_VALUE]:
            trace.gaps[number], may_jump = _apply_to_fills(function, trace.gaps[number])
            trace.doubtful |= may_jump
        output = trace.table_of(self.apply(in_double_precision(table.data)))
        return replace(output, variation=table.variation, gap_numbers=table.gap_numbers)


def _apply_to_fills(function: np.ufunc, gap: Gap) -> tuple[Gap, BoolArray]:
    """Return the gap with the function of its fill values, and the folds where rounding matters.

    For example, `floor` jumps at a mean of 3, and `sign` at a mean of 0.
    """
    with np.errstate(all="ignore"):
        # Multiplying by 1.0 turns a function's booleans into numbers.
        fills = 1.0 * function(gap.fills + 0.0)  # adding 0 turns −0 into 0
        from_below = 1.0 * function(gap.fills - gap.error)
        from_above = 1.0 * function(gap.fills + gap.error)
        errors = np.abs(from_above - from_below)
    may_jump = ~(errors <= _JUMP * np.maximum(np.abs(fills), 1))
    return Gap(gap.rows, fills, errors), may_jump
