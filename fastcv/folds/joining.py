"""The two routes for many small cross-validations: as the folds of one, or each by itself."""

from __future__ import annotations

import math

from fastcv.folds.folds import Folds
from fastcv.routes import Cost, Route, RouteName

# Planning, preparing and scoring cost this much for a cross-validation that runs by itself.
_SECONDS_PER_CALL = 3e-3
# Joined folds are each solved from their own rows. This many multiply-adds for their Gram matrices
# take as long as that call.
_MULTIPLY_ADDS_PER_CALL = 2e7
# All else that is done for a row costs about as much as this many more columns.
_OVERHEAD_COLUMNS = 8
# The estimate holds only for folds with more rows than this for each column.
_ROWS_PER_COLUMN = 4

APART = Route(RouteName.APART, Cost(seconds=_SECONDS_PER_CALL))
"""The route on which each cross-validation is a call of its own, with the cost of one call."""


def joining_routes(folds: Folds, n_columns: int, obstacle: str | None = None) -> list[Route]:
    """Return both routes for cross-validations like `folds`, with what each adds to one of them.

    `obstacle` says why they can't be joined, if they can't.
    """
    if folds.n_rows > _ROWS_PER_COLUMN * n_columns:
        multiply_adds = len(folds) * folds.n_rows * (n_columns + _OVERHEAD_COLUMNS) ** 2
        seconds = _SECONDS_PER_CALL * (multiply_adds / _MULTIPLY_ADDS_PER_CALL)
    else:
        seconds = math.inf
    return [APART, Route(RouteName.JOINED, Cost(seconds=seconds), obstacle)]
