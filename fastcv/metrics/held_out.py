"""What a metric sees: the truth and the responses on the held-out rows of several folds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, Segments

Link = Mapping[str, Callable[[Array], Array]]
"""For each method of an estimator, the function that gives its output from an engine's values."""


class Responses(Mapping[str, Array]):
    """The output of each method that a link covers, computed on first use."""

    def __init__(self, values: Array, link: Link) -> None:
        self.values_ = values
        self.link = link
        self._known: dict[str, Array] = {}

    def __getitem__(self, method: str) -> Array:
        if method not in self._known:
            self._known[method] = self.link[method](self.values_)
        return self._known[method]

    def __contains__(self, method: object) -> bool:
        return method in self.link

    def __iter__(self) -> Iterator[str]:
        return iter(self.link)

    def __len__(self) -> int:
        return len(self.link)


@dataclass
class HeldOut:
    """Arrays with one entry for each entry of `folds.rows`.

    Classes are numbered from 0 in sorted order, in `truth` and in `responses["predict"]`.
    """

    folds: Segments
    truth: Array
    responses: Mapping[str, Array]
    weight: FloatArray | None = None
    n_classes: int = 0
    positive: int = 1

    @cached_property
    def total_weight(self) -> Array:
        return self.folds.sizes if self.weight is None else self.folds.reduce(self.weight)

    def mean(self, values: Array) -> FloatArray:
        """Weighted mean over each fold of one value, or one row of values, per held-out row."""
        if self.weight is None and values.dtype == bool and len(self.folds) == 1:
            return np.array([np.count_nonzero(values) / len(values)])
        values = values.astype(np.float64, copy=False)
        if self.weight is None and self.folds.single_rows:
            return values
        if self.weight is not None:
            values = (values.T * self.weight).T
        return (self.folds.reduce(values).T / self.total_weight).T

    @cached_property
    def actual(self) -> Array:
        """(folds, classes): the weight of rows in each class."""
        return self.folds.tally(self.truth, self.n_classes, self.weight)

    @cached_property
    def predicted(self) -> Array:
        """(folds, classes): the weight of rows predicted to be in each class."""
        return self.folds.tally(self.responses["predict"], self.n_classes, self.weight)

    @cached_property
    def present(self) -> BoolArray:
        """(folds, classes): whether a row, even of no weight, is or is predicted in each class."""
        if self.weight is None:
            return self.actual + self.predicted > 0
        return replace(self, weight=None).present

    @cached_property
    def hits(self) -> Array:
        """(folds, classes): the weight of rows rightly predicted to be in each class."""
        right = (self.truth == self.responses["predict"]).astype(np.float64)
        weight = right if self.weight is None else right * self.weight
        return self.folds.tally(self.truth, self.n_classes, weight)

    # Counts can be subtracted exactly. Weights can't, so each of the following is a sum of its own.

    @cached_property
    def misses(self) -> Array:
        """(folds, classes): the weight of rows in each class that are predicted in another."""
        return self.actual - self.hits if self.weight is None else self._errors(self.truth)

    @cached_property
    def false_alarms(self) -> Array:
        """(folds, classes): the weight of rows wrongly predicted to be in each class."""
        if self.weight is None:
            return self.predicted - self.hits
        return self._errors(self.responses["predict"])

    def _errors(self, codes: Array) -> Array:
        wrong = self.truth != self.responses["predict"]
        return self.folds.tally(codes, self.n_classes, wrong * self.weight)

    def of_other_classes(self, tally: Array) -> Array:
        """For each entry of (folds, classes), the sum of the others in its fold."""
        if self.weight is None:
            return tally.sum(axis=1, keepdims=True) - tally
        others = np.zeros_like(tally)
        others[:, 1:] = tally[:, :-1].cumsum(axis=1)
        others[:, :-1] += tally[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return others

    def of_folds(self, first: int, stop: int) -> HeldOut:
        """A run of the folds, with their predicted labels."""
        starts = self.folds.starts[first : stop + 1]
        span = slice(starts[0], starts[-1])
        return replace(
            self,
            folds=Segments(self.folds.rows[span], starts - starts[0]),
            truth=self.truth[span],
            responses={"predict": self.responses["predict"][span]},
            weight=None if self.weight is None else self.weight[span],
        )
