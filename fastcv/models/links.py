"""How each method's output, such as `predict_proba`'s, follows from an engine's raw values.

A link is a mapping from a method's name to the function that does that.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit, logsumexp

from fastcv.arrays import FloatArray, IntArray
from fastcv.metrics.held_out import Link


def decision(scores: FloatArray) -> FloatArray:
    """Return the scores as `decision_function` does: 1-D for two classes, which have one score."""
    if scores.shape[1:] == (1,):
        return scores[:, 0]
    return scores


def winners(scores: FloatArray) -> IntArray:
    """Return each row's predicted class number, (rows,). A tie goes to the first class.

    `scores` is (rows, classes), or has the second class's score alone if there are two.
    """
    scores = decision(scores)
    if scores.ndim == 1:
        return (scores > 0).astype(np.int64)
    return scores.argmax(axis=1)


def probabilities(logits: FloatArray) -> FloatArray:
    """Return probabilities, (rows, classes): the softmax of 2-D logits, or sigmoid of 1-D ones."""
    if logits.ndim == 1:
        second_class = expit(logits)
        return np.column_stack([1 - second_class, second_class])
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _log_posteriors(log_densities: FloatArray) -> FloatArray:
    """Return the log-probabilities from joint log-densities. Both are (rows, classes).

    They are rounded as in scikit-learn, which decides which probabilities near 1 are tied.
    """
    return log_densities - logsumexp(log_densities, axis=1, keepdims=True)


IDENTITY: Link = {"predict": lambda values: values}
"""The link of a regressor, whose values are its predictions, (rows, targets)."""

SCORES: Link = {"decision_function": decision, "predict": winners}
"""The link of a classifier whose values are decision scores, and which has no probabilities."""

LOGITS: Link = {
    **SCORES,
    "predict_proba": probabilities,
    "predict_log_proba": lambda logits: np.log(probabilities(logits)),
}
"""The link of a classifier whose values are logits: (rows, classes), or (rows,) for two."""

SHARES: Link = {
    "predict_proba": lambda shares: shares,
    "predict": lambda shares: shares.argmax(axis=-1),
}
"""The link of a classifier whose values are each class's share of the votes."""

JOINT: Link = {
    "predict": winners,
    "predict_proba": lambda log_densities: np.exp(_log_posteriors(log_densities)),
    "predict_log_proba": _log_posteriors,
}
"""The link of naive Bayes, whose values are the logarithms of joint densities."""
