"""Reads `FixedThresholdClassifier`, which changes nothing but how a score becomes a label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray
from fastcv.errors import Declined
from fastcv.metrics.held_out import Link
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.preprocessing.pipelines import Step, flatten


@dataclass(frozen=True)
class Threshold:
    """A row is positive where its response is at least the level."""

    level: float
    method: str
    pos_label: Any

    def positive(self, classes: Array | None) -> int:
        labels = [] if classes is None else classes.tolist()
        if len(labels) != 2 or self.pos_label not in (None, *labels):
            raise Declined("FixedThresholdClassifier needs two classes, with its pos_label in y")
        return 1 if self.pos_label is None else labels.index(self.pos_label)

    def excess(self, link: Link, positive: int, values: FloatArray) -> FloatArray:
        """How far each row is above the level."""
        if self.method not in link:
            raise Declined(f"the threshold is on {self.method}, which the engine leaves to refits")
        response = link[self.method](values)
        scores = response[:, positive] if response.ndim == 2 else response * (2 * positive - 1)
        return scores - self.level

    def link(self, link: Link, positive: int) -> Link:
        def predict(values: FloatArray) -> Array:
            return np.where(self.excess(link, positive, values) >= 0, positive, 1 - positive)

        return {**link, "predict": predict}


def without_threshold(steps: Sequence[Step]) -> tuple[Sequence[Step], Threshold | None]:
    """The steps, with those inside a last `FixedThresholdClassifier` in its place."""
    if not steps or kind_of(wrapper := steps[-1].estimator) != "sklearn.FixedThresholdClassifier":
        return steps, None
    check_parameters(wrapper, {"estimator", "threshold", "pos_label", "response_method"})
    if steps[-1].fit_params:
        raise Declined("no fast engine handles fit parameters of FixedThresholdClassifier")
    method = wrapper.response_method
    level = wrapper.threshold
    if method == "auto":
        method = "predict_proba" if hasattr(wrapper, "predict_proba") else "decision_function"
    if not hasattr(wrapper.estimator, method):
        raise Declined(f"the threshold is on {method}, which the model lacks")
    level = 0.5 * (method == "predict_proba") if level == "auto" else float(level)
    inner = flatten(wrapper.estimator, {}, f"{steps[-1].prefix}estimator__")
    return [*steps[:-1], *inner], Threshold(level, method, wrapper.pos_label)
