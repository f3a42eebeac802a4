"""Turns the decision values of `SVC`'s pairs of classes into its outputs.

A pair's value is positive for its first class. With three classes or more, and the default
`decision_function_shape`, only each class's *score* is kept: its votes, and a fraction to break
ties. The pairs of a hundred classes would take fifty times the memory.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments
from fastcv.metrics.held_out import Link
from fastcv.models.svm.spec import SupportVectors

# The bits kept of a pair's values: steps of 2e-9, or 200 times the solver's gap.
_KEPT_BITS = 30


class ClassOutputs:
    """What is kept of the pairs' values, and how each method's output follows from that."""

    def __init__(self, model: SupportVectors, n_classes: int) -> None:
        self._model = model
        self._keeps_scores = n_classes > 2 and not model.by_pair
        first_classes, second_classes = np.triu_indices(n_classes, k=1)
        # These two are (pairs, classes).
        self._is_second = np.eye(n_classes)[second_classes]
        self._signs = np.eye(n_classes)[first_classes] - self._is_second
        self.width = n_classes if self._keeps_scores else len(first_classes)
        """How many values are kept for a row."""

    def kept(self, values: FloatArray, test_sets: Segments) -> FloatArray:
        """Return what is kept of (candidates, rows of `test_sets`, pairs), which is overwritten.

        Several sets of labels have their pairs side by side, and so does the result.
        """
        for fold in np.flatnonzero(test_sets.sizes > 1):  # one held-out row has no ties to keep
            _round_to_keep_ties(values[:, test_sets.starts[fold] : test_sets.starts[fold + 1]])
        if not self._keeps_scores:
            return values
        pairs = values.reshape(-1, len(self._signs))
        # scikit-learn adds the summed values, squashed into (−1/3, 1/3) to only break ties.
        confidence = pairs @ self._signs
        scores = self._votes(pairs) + confidence / (3 * (np.abs(confidence) + 1))
        n_label_sets = values.shape[2] // len(self._signs)
        return scores.reshape(*values.shape[:2], n_label_sets * self.width)

    def may_change_label(self, values: FloatArray, error: float) -> BoolArray:
        """Return where such an error in the pairs' values, (..., pairs), could change the label."""
        is_close = np.abs(values) <= error
        unsure = np.asarray(is_close.any(axis=-1))
        if not self._model.break_ties:
            # The leader is safe if it wins even when every close pair goes against it.
            close_pairs = is_close[unsure]
            sure_votes = (values[unsure] > error) @ (self._signs > 0).astype(float)
            sure_votes += (values[unsure] < -error) @ self._is_second
            possible_votes = sure_votes + close_pairs @ np.abs(self._signs)
            n_in_reach = (possible_votes >= sure_votes.max(axis=1, keepdims=True)).sum(axis=1)
            unsure[unsure.copy()] = n_in_reach > 1
        return unsure

    @property
    def link(self) -> Link:
        """The functions from the kept values, (rows, `width`), to each method's output."""
        return {"decision_function": self._decision_function, "predict": self._predict}

    def _decision_function(self, kept: FloatArray) -> FloatArray:
        return -kept[:, 0] if self.width == 1 else kept

    def _predict(self, kept: FloatArray) -> IntArray:
        """Return the class with most votes. Unless `break_ties` is set, the first of them wins."""
        if not self._keeps_scores:
            return self._votes(kept).argmax(axis=1)
        if self._model.break_ties:
            return kept.argmax(axis=1)
        return np.rint(kept).argmax(axis=1)

    def _votes(self, values: FloatArray) -> FloatArray:
        """Return how many pairs each class wins, (rows, classes)."""
        return (values > 0) @ self._signs + self._is_second.sum(axis=0)


def _round_to_keep_ties(values: FloatArray) -> None:
    """Round one fold's (candidates, held-out rows, pairs) in place, to a small part of its range.

    On discrete columns, many different rows have one true value, such as ±1 on the margin. The
    solver's last digits would rank them, and those depend on the labels that it started from.
    """
    _, range_exponents = np.frexp(np.minimum(np.ptp(values, axis=1, keepdims=True), 1.0))
    exponents = _KEPT_BITS - range_exponents
    # Scaling by a power of two is exact.
    rounded = np.ldexp(values, exponents)
    np.rint(rounded, out=rounded)
    np.ldexp(rounded, -exponents, out=rounded)
    np.copyto(values, rounded, where=np.isfinite(rounded))
