"""`Bootstrap`: the splitter behind `cv="bootstrap:200"`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import MetadataRequest

from fastcv.arrays import IntArray, Segments, indices
from fastcv.blocks.memory import require_memory
from fastcv.folds.folds import Folds
from fastcv.folds.groups import group_codes
from fastcv.folds.pairs import check_count
from fastcv.tables import count_rows

# For each row and resample, `evaluate` keeps row numbers, the truth and the responses.
_BYTES_PER_ROW = 80


@dataclass
class Bootstrap:
    """A splitter that trains on a resample with replacement, and tests on the rows that it missed.

    A resample draws as many rows as X has or, if `grouped`, as many whole groups as there are. One
    that misses nothing has no rows to test on, and is drawn again.
    """

    n_resamples: int
    grouped: bool
    random_state: Any

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of resamples."""
        return self.n_resamples

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield each resample's rows, and the rows that it missed."""
        folds = self._make_folds(X, y, codes=None, params={"groups": groups})
        for fold in range(len(folds)):
            yield folds.train(fold), folds.test_sets[fold]

    def get_metadata_routing(self) -> Any:
        """Request `groups`, if whole groups are drawn."""
        request = MetadataRequest(owner=type(self).__name__)
        if self.grouped:
            request.split.add_request(param="groups", alias=True)
        return request

    def _make_folds(self, X: Any, y: Any, codes: IntArray | None, params: dict[str, Any]) -> Folds:
        """Return the folds, of which each is a repeat of its own. `make_folds` calls this."""
        n_rows = count_rows(X)
        check_count(self.n_resamples, n_rows)
        n_bytes = _BYTES_PER_ROW * self.n_resamples * n_rows
        require_memory(n_bytes, f"{self.n_resamples:,} resamples of {n_rows:,} rows")
        unit_of_row = _by_first_row(params["groups"]) if self.grouped else indices(n_rows)
        n_units = int(unit_of_row.max()) + 1
        if n_units < 2:
            units = "groups" if self.grouped else "rows"
            raise ValueError(f"the bootstrap needs at least 2 {units}, and there is only one")

        rng = check_random_state(self.random_state)
        counts = np.array([_draw(n_units, rng)[unit_of_row] for _ in range(self.n_resamples)])
        all_rows = np.tile(indices(n_rows), self.n_resamples)
        is_missed = counts == 0
        # With the rows in order, a model's own unshuffled folds keep a row's copies together.
        trains = Segments.sized(np.repeat(all_rows, counts.ravel()), counts.sum(axis=1))
        return Folds(
            n_rows=n_rows,
            test_sets=Segments.sized(all_rows[is_missed.ravel()], is_missed.sum(axis=1)),
            repeat_starts=indices(self.n_resamples + 1),
            trains=trains.__getitem__,
            complementary=False,
            is_bootstrap=True,
        )


def _by_first_row(groups: Any) -> IntArray:
    """Number each row's group in order of appearance, so that 10 and "10" give the same draws."""
    from pandas import factorize

    return factorize(group_codes(groups))[0]


def _draw(n_units: int, rng: np.random.RandomState) -> IntArray:
    """Return how often one resample draws each row or group, (units,). It misses at least one."""
    while True:
        counts = np.bincount(rng.randint(n_units, size=n_units), minlength=n_units)
        if not counts.all():
            return counts
