"""How each of scikit-learn's multiclass strategies splits the labels, and joins the logits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from scipy.special import expit
from sklearn.metrics import pairwise_distances_argmin

from fastcv.arrays import Array, FloatArray, IntArray, indices
from fastcv.compat.versions import ONE_VS_REST_TIES_GO_FIRST
from fastcv.metrics.held_out import Link
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.links import LOGITS, SCORES


@dataclass(frozen=True)
class Strategy:
    codes: IntArray
    """(fits, classes): each class's code in each of the fits, or −1 where it is left out."""
    labels: Array | None
    """What those fits call their two codes, unless they get y itself."""
    link: Link
    """From the fits' logits, side by side if there are several."""


def strategy_of(model: Logistic, n_classes: int) -> Strategy:
    classes = indices(n_classes)
    zero_one = indices(2)
    if model.strategy == "softmax":
        return Strategy(classes[None], None, LOGITS)
    if model.strategy == "one-vs-rest":
        if n_classes == 2:
            return Strategy(classes[None], zero_one, LOGITS)
        link = {**SCORES, "predict": _best_of_the_rest, "predict_proba": _normalised}
        return Strategy(np.eye(n_classes, dtype=np.int64), zero_one, link)
    if model.strategy == "one-vs-one":
        pairs = list(combinations(range(n_classes), 2))
        codes = np.array([(classes == i) + 2 * (classes == j) - 1 for i, j in pairs])
        scores = partial(_votes, codes)
        link = {
            "decision_function": scores if n_classes > 2 else lambda logits: scores(logits)[:, 1],
            "predict": lambda logits: scores(logits).argmax(axis=1),
        }
        return Strategy(codes, zero_one, link)
    book = model.code_book(n_classes)
    return Strategy(
        (book.T > 0).astype(np.int64), np.array([-1, 1]), {"predict": partial(_nearest, book)}
    )


def _best_of_the_rest(logits: FloatArray) -> IntArray:
    if ONE_VS_REST_TIES_GO_FIRST:
        return logits.argmax(axis=1)
    return logits.shape[1] - 1 - logits[:, ::-1].argmax(axis=1)  # the last of a tie


def _normalised(logits: FloatArray) -> FloatArray:
    shares = expit(logits)
    total = shares.sum(axis=1, keepdims=True)
    return shares / np.where(total > 0, total, 1.0)


def _votes(codes: IntArray, logits: FloatArray) -> FloatArray:
    """Votes, with ties broken by each class's summed logits squeezed into (−⅓, ⅓)."""
    logits = logits.reshape(len(logits), -1)
    first = 1.0 * (codes == 0)
    second = 1.0 * (codes == 1)
    confidence = logits @ (second - first)
    votes = (logits > 0) @ second + (logits <= 0) @ first
    return votes + confidence / (3 * (np.abs(confidence) + 1))


def _nearest(book: FloatArray, logits: FloatArray) -> IntArray:
    return pairwise_distances_argmin(logits.reshape(len(logits), -1), book)
