"""Keeps each fold's rows after fitted steps, for the other candidates that have the same steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

MAX_CACHED_BYTES = 2**30
# A stored entry of a sparse matrix takes a float64 and an index, and a dense one less.
_BYTES_PER_ENTRY = 12


class StepCache:
    """Transformed rows, under a fold and a key of the steps that transformed them.

    An entry is a list of tables, such as a fold's training rows and its held-out rows.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[Hashable, int], Sequence[Any]] = {}
        self._n_bytes = 0

    def get(self, steps_key: Hashable, fold: int) -> Sequence[Any] | None:
        """Return the tables that were kept, or None. The caller must not change them."""
        return self._entries.get((steps_key, fold))

    def put(self, steps_key: Hashable, fold: int, tables: Sequence[Any]) -> None:
        """Keep the tables, however large they are."""
        self._entries[steps_key, fold] = tables

    def put_if_room(self, steps_key: Hashable, fold: int, matrices: Sequence[np.ndarray]) -> None:
        """Keep dense or sparse matrices, unless that would take more than `MAX_CACHED_BYTES`."""
        n_bytes = _BYTES_PER_ENTRY * sum(matrix.size for matrix in matrices)
        if self._n_bytes + n_bytes < MAX_CACHED_BYTES:
            self._n_bytes += n_bytes
            self.put(steps_key, fold, matrices)
