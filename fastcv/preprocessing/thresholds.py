"""Reads `FixedThresholdClassifier`, which changes nothing but how a score becomes a label.

A *response* is a probability or a decision value, and the *level* is the threshold on it. A *link*
maps each method's name to the function that turns an engine's values into that method's output.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.arrays import Array, FloatArray
from fastcv.errors import Declined
from fastcv.metrics.held_out import Link
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.preprocessing.pipelines import Step, flatten


@dataclass(frozen=True)
class Threshold:
    """A rule that labels a row positive if its response is at least the level."""

    level: float
    method: str
    """The response: "predict_proba" or "decision_function"."""
    pos_label: Any
    """The positive label, or None for the second of the sorted labels."""
    parameter: str
    """The level's name among the parameters of the whole estimator."""

    def positive(self, classes: Array | None) -> int:
        """Return the positive label's position, 0 or 1, among the sorted labels.

        Raises `Declined` unless there are two labels, of which `pos_label` is one.
        """
        labels = [] if classes is None else classes.tolist()
        if len(labels) != 2 or self.pos_label not in (None, *labels):
            raise Declined("FixedThresholdClassifier needs two classes, with its pos_label in y")
        if self.pos_label is None:
            return 1
        return labels.index(self.pos_label)

    def excess(self, link: Link, positive: int, values: FloatArray) -> FloatArray:
        """Return how far each row's response for the positive class is above the level, (rows,).

        `link` turns the engine's `values` into responses.
        """
        if self.method not in link:
            raise Declined(f"the threshold is on {self.method}, which the engine leaves to refits")
        response = link[self.method](values)
        if response.ndim == 2:
            return response[:, positive] - self.level
        if positive == 0:  # a single decision value speaks for the second class
            return -response - self.level
        return response - self.level

    def link(self, link: Link, positive: int) -> Link:
        """Return the engine's link, with a `predict` that gives class numbers by this rule."""
        negative = 1 - positive

        def predict(values: FloatArray) -> Array:
            return np.where(self.excess(link, positive, values) >= 0, positive, negative)

        return {**link, "predict": predict}


def without_threshold(steps: Sequence[Step]) -> tuple[Sequence[Step], Threshold | None]:
    """Return the steps with a final `FixedThresholdClassifier` opened, and its threshold.

    If the last step is anything else, return the steps as they are, and None.
    """
    if not steps or kind_of(steps[-1].estimator) != "sklearn.FixedThresholdClassifier":
        return steps, None
    *earlier, last = steps
    wrapper = last.estimator
    check_parameters(wrapper, {"estimator", "threshold", "pos_label", "response_method"})
    if last.fit_params:
        raise Declined("no fast engine handles fit parameters of FixedThresholdClassifier")
    threshold = _read_threshold(wrapper, last.prefix)
    inner = flatten(wrapper.estimator, {}, prefix=f"{last.prefix}estimator__")
    return [*earlier, *inner], threshold


def _read_threshold(wrapper: BaseEstimator, prefix: str) -> Threshold:
    """Return a `FixedThresholdClassifier`'s rule, with each "auto" resolved as it would be."""
    method = wrapper.response_method
    if method == "auto":
        method = "predict_proba" if hasattr(wrapper, "predict_proba") else "decision_function"
    if not hasattr(wrapper.estimator, method):
        raise Declined(f"the threshold is on {method}, which the model lacks")
    if wrapper.threshold != "auto":
        level = float(wrapper.threshold)
    elif method == "predict_proba":
        level = 0.5
    else:
        level = 0.0
    return Threshold(level, method, wrapper.pos_label, f"{prefix}threshold")
