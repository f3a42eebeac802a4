"""Links: for each method of an estimator, how its output follows from an engine's values."""

from __future__ import annotations

import numpy as np
from scipy.special import expit, logsumexp

from fastcv.arrays import FloatArray, IntArray
from fastcv.metrics.held_out import Link


def decision(scores: FloatArray) -> FloatArray:
    """Two classes have one score, which scikit-learn gives as a flat array."""
    return scores[:, 0] if scores.shape[1:] == (1,) else scores


def winners(scores: FloatArray) -> IntArray:
    """A tie goes to the first class."""
    scores = decision(scores)
    return (scores > 0).astype(np.int64) if scores.ndim == 1 else scores.argmax(axis=1)


def probabilities(logits: FloatArray) -> FloatArray:
    if logits.ndim == 1:
        second = expit(logits)
        return np.column_stack([1 - second, second])
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _log_probabilities(densities: FloatArray) -> FloatArray:
    """As scikit-learn rounds them, which decides which probabilities near 1 are tied."""
    return densities - logsumexp(densities, axis=1, keepdims=True)


NUMBERS: Link = {"predict": lambda values: values}
"""Of a regressor, whose values are (rows, targets) of predictions."""
SCORES: Link = {"decision_function": decision, "predict": winners}
LOGITS: Link = {
    **SCORES,
    "predict_proba": probabilities,
    "predict_log_proba": lambda logits: np.log(probabilities(logits)),
}
SHARES: Link = {"predict_proba": lambda shares: shares, "predict": lambda shares: shares.argmax(-1)}
JOINT: Link = {
    "predict": winners,
    "predict_proba": lambda densities: np.exp(_log_probabilities(densities)),
    "predict_log_proba": _log_probabilities,
}
"""Of naive Bayes, whose values are the logarithms of joint densities."""
