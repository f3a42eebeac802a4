"""Splits the labels, and joins the logits, as each of scikit-learn's multiclass strategies does."""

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
    """The logistic regressions that make up one classifier, and how their logits are read."""

    codes: IntArray
    """(fits, classes): each class's code in each of the fits, or −1 where it is left out."""
    labels: Array | None
    """What those fits call their two codes, unless they get y itself."""
    link: Link
    """By method name, what turns the fits' logits, side by side, into predictions."""


def strategy_of(model: Logistic, n_classes: int) -> Strategy:
    """Return the fits that the model makes for this many classes."""
    if model.strategy == "softmax":
        return Strategy(codes=indices(n_classes)[None], labels=None, link=LOGITS)
    if model.strategy == "one-vs-rest":
        return _one_vs_rest(n_classes)
    if model.strategy == "one-vs-one":
        return _one_vs_one(n_classes)
    code_book = model.code_book(n_classes)
    return Strategy(
        codes=(code_book.T > 0).astype(np.int64),
        labels=np.array([-1, 1]),
        link={"predict": partial(_nearest_code, code_book)},
    )


def _one_vs_rest(n_classes: int) -> Strategy:
    """Return a fit for each class against all others. Two classes need only one fit."""
    if n_classes == 2:
        return Strategy(codes=indices(2)[None], labels=indices(2), link=LOGITS)
    link = {**SCORES, "predict": _largest_logit, "predict_proba": _normalised_probabilities}
    return Strategy(codes=np.eye(n_classes, dtype=np.int64), labels=indices(2), link=link)


def _one_vs_one(n_classes: int) -> Strategy:
    """Return a fit for each pair of classes, which then vote."""
    pairs = np.array(list(combinations(range(n_classes), 2)))
    fits = indices(len(pairs))
    codes = np.full((len(pairs), n_classes), -1, dtype=np.int64)
    codes[fits, pairs[:, 0]] = 0
    codes[fits, pairs[:, 1]] = 1

    def decision_function(logits: FloatArray) -> FloatArray:
        votes = _votes(codes, logits)
        return votes if n_classes > 2 else votes[:, 1]

    def predict(logits: FloatArray) -> IntArray:
        return _votes(codes, logits).argmax(axis=1)

    link = {"decision_function": decision_function, "predict": predict}
    return Strategy(codes=codes, labels=indices(2), link=link)


def _largest_logit(logits: FloatArray) -> IntArray:
    """Return each row's class. A tie goes to the first or the last, as in this scikit-learn."""
    if ONE_VS_REST_TIES_GO_FIRST:
        return logits.argmax(axis=1)
    return logits.shape[1] - 1 - logits[:, ::-1].argmax(axis=1)


def _normalised_probabilities(logits: FloatArray) -> FloatArray:
    """Return each class's probability against the rest, scaled so that a row sums to 1."""
    proba = expit(logits)
    total = proba.sum(axis=1, keepdims=True)
    return proba / np.where(total > 0, total, 1.0)


def _votes(codes: IntArray, logits: FloatArray) -> FloatArray:
    """Return each class's votes from the pairs, (rows, classes).

    Ties are broken by the class's summed logits, squeezed into (−⅓, ⅓).
    """
    logits = logits.reshape(len(logits), -1)
    is_first = (codes == 0).astype(np.float64)
    is_second = (codes == 1).astype(np.float64)
    confidence = logits @ (is_second - is_first)
    votes = (logits > 0) @ is_second + (logits <= 0) @ is_first
    return votes + confidence / (3 * (np.abs(confidence) + 1))


def _nearest_code(code_book: FloatArray, logits: FloatArray) -> IntArray:
    """Return for each row the class whose line of the code book is nearest to its logits."""
    return pairwise_distances_argmin(logits.reshape(len(logits), -1), code_book)
