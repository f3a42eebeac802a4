"""What a metric sees: the truth and the responses on the held-out rows of several folds.

A *response* is the output of an estimator's method, such as `predict` or `predict_proba`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, Segments

ResponseFunction = Callable[[FloatArray], Array]
"""Turns an engine's values for one candidate, (rows, ...), into the response of one method.

A classifier's "predict" gives integer class numbers, (rows,), and every other response is float64.
A regressor's "predict" gives (rows, targets). "predict_proba" and "predict_log_proba" give
(rows, classes). "decision_function" has scikit-learn's shape, which is (rows,) for two classes.
"""
Link = Mapping[str, ResponseFunction]
"""For the name of each method that an engine stands in for, the function that gives its response.

For example, a logistic engine's values are logits, and its link maps "predict_proba" to a softmax.
"""


class Responses(Mapping[str, Array]):
    """Maps each method's name in `link` to its response, `link[method](values)`.

    A response is computed when it is first read, and then kept.
    """

    def __init__(self, values: Array, link: Link) -> None:
        self._values = values
        self._link = link
        self._computed: dict[str, Array] = {}

    def __getitem__(self, method: str) -> Array:
        if method not in self._computed:
            self._computed[method] = self._link[method](self._values)
        return self._computed[method]

    def __contains__(self, method: object) -> bool:
        """Return whether the link has this method, without computing its response."""
        return method in self._link

    def __iter__(self) -> Iterator[str]:
        return iter(self._link)

    def __len__(self) -> int:
        return len(self._link)


@dataclass
class HeldOut:
    """The truth and one model's responses on the held-out rows of some folds.

    The arrays have one entry for each entry of `folds.rows`, in that order. Classes are numbered
    from 0 in sorted order, both in `truth` and in `responses["predict"]`. Without weights, every
    "weight" below is a count of rows.
    """

    folds: Segments
    """The held-out rows of each fold. A metric gives one score for each of these lists."""
    truth: Array
    """Class numbers, (entries,), or numeric targets, (entries, targets)."""
    responses: Mapping[str, Array]
    """The response, (entries, ...), for each method's name. `ResponseFunction` has the shapes."""
    weight: FloatArray | None = None
    """(entries,): the weights of the rows in the score, or None for equal ones."""
    n_classes: int = 0
    """It is 0 for a numeric target."""
    positive: int = 1
    """The number of the positive class, of two."""

    @cached_property
    def total_weight(self) -> Array:
        """The weight of each fold's rows, (folds,)."""
        if self.weight is None:
            return self.folds.sizes
        return self.folds.reduce(self.weight)

    def mean(self, values: Array) -> FloatArray:
        """Return each fold's weighted mean of `values`: (entries, ...) gives (folds, ...)."""
        if self.weight is None and values.dtype == bool and len(self.folds) == 1:
            return np.array([np.count_nonzero(values) / len(values)])
        values = values.astype(np.float64, copy=False)
        if self.weight is None and self.folds.single_rows:
            return values
        # Transposing lets the weights broadcast along the first axis.
        if self.weight is not None:
            values = (values.T * self.weight).T
        return (self.folds.reduce(values).T / self.total_weight).T

    @cached_property
    def class_totals(self) -> Array:
        """The weight of the rows that are truly in each class, (folds, classes)."""
        return self.folds.tally(self.truth, self.n_classes, self.weight)

    @cached_property
    def predicted(self) -> Array:
        """The weight of the rows that are predicted to be in each class, (folds, classes)."""
        return self.folds.tally(self.responses["predict"], self.n_classes, self.weight)

    @cached_property
    def present(self) -> BoolArray:
        """Whether each class is the truth or the prediction for any row, (folds, classes).

        A row of no weight counts too.
        """
        if self.weight is None:
            return self.class_totals + self.predicted > 0
        return replace(self, weight=None).present

    @cached_property
    def true_positives(self) -> Array:
        """The weight of the rows that are rightly predicted in each class, (folds, classes)."""
        weight_if_right = (self.truth == self.responses["predict"]).astype(np.float64)
        if self.weight is not None:
            weight_if_right = weight_if_right * self.weight
        return self.folds.tally(self.truth, self.n_classes, weight_if_right)

    # Counts can be subtracted exactly. Weights can't, so with them the following are summed anew.

    @cached_property
    def false_negatives(self) -> Array:
        """The weight of each class's rows that are predicted in another, (folds, classes)."""
        if self.weight is None:
            return self.class_totals - self.true_positives
        return self._tally_errors(self.truth)

    @cached_property
    def false_positives(self) -> Array:
        """The weight of the rows that are wrongly predicted in each class, (folds, classes)."""
        if self.weight is None:
            return self.predicted - self.true_positives
        return self._tally_errors(self.responses["predict"])

    def _tally_errors(self, classes: Array) -> Array:
        """Sum the weights of the misclassified rows by `classes`, and return (folds, classes)."""
        is_wrong = self.truth != self.responses["predict"]
        return self.folds.tally(classes, self.n_classes, is_wrong * self.weight)

    def of_other_classes(self, tally: Array) -> Array:
        """Return, for each entry of `tally`, (folds, classes), the sum over the other classes."""
        if self.weight is None:
            return tally.sum(axis=1, keepdims=True) - tally
        others = np.zeros_like(tally)
        others[:, 1:] = tally[:, :-1].cumsum(axis=1)  # the classes before each
        others[:, :-1] += tally[:, :0:-1].cumsum(axis=1)[:, ::-1]  # and those after it
        return others

    def of_folds(self, first: int, stop: int) -> HeldOut:
        """Return the folds from `first` up to `stop`, with "predict" as their only response."""
        starts = self.folds.starts[first : stop + 1]
        entries = slice(starts[0], starts[-1])
        return replace(
            self,
            folds=Segments(self.folds.rows[entries], starts - starts[0]),
            truth=self.truth[entries],
            responses={"predict": self.responses["predict"][entries]},
            weight=None if self.weight is None else self.weight[entries],
        )
