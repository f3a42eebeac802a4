"""Poisson's loss e^t − y t, which needs one exponential where other powers need two."""

from fastcv.kernels.compiler import specialise, subroutine
from fastcv.kernels.vector_math import exp
from fastcv.models.glm.kernels import scalar


@subroutine
def exponential(log_mean: float) -> float:
    return exp(log_mean)


@subroutine
def value(log_mean: float, count: float, mean: float, _: float) -> float:
    return mean - count * log_mean


@subroutine
def derivatives(log_mean: float, count: float, mean: float, _: float) -> tuple[float, float]:
    return mean - count, mean


newton_terms = specialise(scalar.newton_terms, exponential, value, derivatives)
row_terms = specialise(scalar.row_terms, exponential, derivatives)
fold_gradients = specialise(scalar.fold_gradients, exponential, derivatives)
slopes = specialise(scalar.slopes, exponential, derivatives)
sparse_fold_gradients = specialise(scalar.sparse_fold_gradients, exponential, derivatives)
