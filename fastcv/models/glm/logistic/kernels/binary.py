"""The logistic loss log(1 + e^t) − y t of a logit t and a target y of 0 or 1."""

from fastcv.kernels.compiler import specialise, subroutine
from fastcv.kernels.vector_math import exp_negative, log1p_unit
from fastcv.models.glm.kernels import scalar


@subroutine
def exponential(logit: float) -> float:
    """Return the tail e^−|t|, which can't overflow, for `value` and `derivatives` to share."""
    return exp_negative(abs(logit))


@subroutine
def value(logit: float, target: float, tail: float, _: float) -> float:
    """Return the loss, from the `tail` e^−|t|."""
    wrong_side = (1.0 - 2.0 * target) * logit
    return log1p_unit(tail) + (wrong_side if wrong_side > 0.0 else 0.0)


@subroutine
def derivatives(logit: float, target: float, tail: float, _: float) -> tuple[float, float]:
    """Return σ − y and σ' without cancellation, from the `tail` e^−|t|."""
    larger = 1.0 / (1.0 + tail)
    sign = 1.0 - 2.0 * target
    smaller = tail * larger
    return sign * (smaller if sign * logit < 0.0 else larger), smaller * larger


newton_terms = specialise(scalar.newton_terms, exponential, value, derivatives)
row_terms = specialise(scalar.row_terms, exponential, derivatives)
fold_gradients = specialise(scalar.fold_gradients, exponential, derivatives)
slopes = specialise(scalar.slopes, exponential, derivatives)
sparse_fold_gradients = specialise(scalar.sparse_fold_gradients, exponential, derivatives)
