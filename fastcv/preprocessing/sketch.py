"""A table in outline: enough to predict the shape of each step's output without fitting it.

A column's *levels* are its distinct values.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from fastcv.arrays import Array, IntArray, indices
from fastcv.tables import is_chunked, take_rows


@dataclass(frozen=True)
class Sketch:
    """The shape of a table and, while its columns can be traced back to X's, which those are."""

    n_rows: int
    n_columns: int
    is_sparse: bool = False
    density: float = 1.0
    """The share of the entries that are stored."""
    source: Any = None
    """X, if each column still has the levels and missing rows of one of X's, even if rescaled."""
    source_positions: IntArray | None = None
    """(columns,): which of X's columns those are."""
    missing_is_a_level: bool = True
    """False once an imputer has filled the missing values with one of the other levels."""
    n_code_columns: int = 0
    """How many of the columns are one-hot codes that no step has changed since."""

    @classmethod
    def of(cls, X: Any) -> Sketch:
        """Return the outline of a table that has a `shape` of two dimensions."""
        n_rows, n_columns = X.shape
        if sparse.issparse(X):
            density = X.nnz / max(1, n_rows * n_columns)
            return cls(n_rows, n_columns, is_sparse=True, density=density)
        if is_chunked(X):
            return cls(n_rows, n_columns)
        return cls(n_rows, n_columns, source=X, source_positions=indices(n_columns))

    def with_new_columns(self, n_columns: int) -> Sketch:
        """Return a table that is as sparse as this one, of columns whose values are unknown."""
        return Sketch(self.n_rows, n_columns, self.is_sparse, self.density)

    def subset(self, positions: IntArray) -> Sketch:
        """Return the outline of some of the columns."""
        if self.source_positions is None:
            return self.with_new_columns(len(positions))
        source_positions = self.source_positions[positions]
        return replace(self, n_columns=len(positions), source_positions=source_positions)

    def head(self, n_rows: int) -> Any:
        """Return a copy of the first rows of X's columns, or zeros if the columns are not X's."""
        if self.source_positions is None:
            return np.zeros((n_rows, self.n_columns))
        first_rows = take_rows(self.source, indices(min(n_rows, self.n_rows)))
        return _safe_indexing(first_rows, self.source_positions.tolist(), axis=1)

    def count_levels(self, min_count: float = 1) -> list[int] | None:
        """Return how many levels of each column have so many rows, or None if that is unknown."""
        import pandas as pd

        if self.source is None:
            return None
        counts = []
        for values in self._source_columns():
            codes, _ = pd.factorize(values, use_na_sentinel=not self.missing_is_a_level)
            counts.append(int(np.count_nonzero(np.bincount(codes[codes >= 0]) >= min_count)))
        return counts

    def count_columns_with_missing(self) -> int | None:
        """Return how many columns have missing values in X, or None if that is unknown."""
        import pandas as pd

        if self.source is None:
            return None
        return sum(bool(pd.isna(values).any()) for values in self._source_columns())

    def _source_columns(self) -> Iterator[Array]:
        """Yield the values that each column has in X, (rows,)."""
        assert self.source_positions is not None
        for position in self.source_positions.tolist():
            yield np.asarray(_safe_indexing(self.source, position, axis=1))
