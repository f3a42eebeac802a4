"""A whole loss for the cascade: Poisson's e^t − y t, of a log mean t and a count y."""

import sys

from fastcv.kernels.compiler import specialise, subroutine
from fastcv.kernels.vector_math import exp_negative
from fastcv.models.glm.kernels import scalar
from fastcv.models.glm.scalar import Scalar


@subroutine
def exponential(log_mean):
    return exp_negative(-600.0 if log_mean > 600.0 else -log_mean)


@subroutine
def value(log_mean, count, mean):
    return mean - count * log_mean


@subroutine
def derivatives(log_mean, count, mean):
    return mean - count, mean


newton_terms = specialise(scalar.newton_terms, exponential, value, derivatives)
row_terms = specialise(scalar.row_terms, exponential, derivatives)
fold_gradients = specialise(scalar.fold_gradients, exponential, derivatives)


class Poisson(Scalar):
    kernels = sys.modules[__name__]
    steepness = 1.0

    @staticmethod
    def skews(predictors, target, curvatures):
        return curvatures
