"""Tweedie's loss e^((2 − p) t) / (2 − p) + y e^((1 − p) t) / (p − 1), for 1 < p ≤ 2."""

from fastcv.kernels.compiler import specialise, subroutine
from fastcv.kernels.vector_math import exp
from fastcv.models.glm.kernels import scalar


@subroutine
def exponential(log_mean: float) -> float:
    return exp(log_mean)


@subroutine
def value(log_mean: float, target: float, mean: float, power: float) -> float:
    """Return the loss, given `mean` = e^t. At a power of 2 its first term is t."""
    falling = exp((1.0 - power) * log_mean)
    first = log_mean if power == 2.0 else mean * falling / (2.0 - power)
    return first + target * falling / (power - 1.0)


@subroutine
def derivatives(log_mean: float, target: float, mean: float, power: float) -> tuple[float, float]:
    """Return the loss's first and second derivatives in t, given `mean` = e^t."""
    falling = exp((1.0 - power) * log_mean)
    return (mean - target) * falling, ((2.0 - power) * mean + (power - 1.0) * target) * falling


newton_terms = specialise(scalar.newton_terms, exponential, value, derivatives)
row_terms = specialise(scalar.row_terms, exponential, derivatives)
fold_gradients = specialise(scalar.fold_gradients, exponential, derivatives)
slopes = specialise(scalar.slopes, exponential, derivatives)
sparse_fold_gradients = specialise(scalar.sparse_fold_gradients, exponential, derivatives)
