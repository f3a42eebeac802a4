"""exp, log1p and order as branch-free arithmetic, so that loops which call them vectorise."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastcv.kernels.compiler import subroutine

_LOG2_E = 1 / math.log(2)
_LN_2 = math.log(2)
# Taylor coefficients, highest first. Each series is cut where its next term is under 2e-16.
_EXP_EVEN = tuple(1 / math.factorial(k) for k in range(12, -1, -2))
_EXP_ODD = tuple(1 / math.factorial(k) for k in range(11, 0, -2))
_ATANH_EVEN = tuple(1 / k for k in range(29, 0, -4))
_ATANH_ODD = tuple(1 / k for k in range(31, 0, -4))


@intrinsic
def _power_of_two(_typing_context: Any, exponent: Any) -> Any:
    """Return 2 ** exponent for a whole float in [-1022, 1023], by writing the exponent bits."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        # Adding 2**52 leaves the whole number in the low bits of the float.
        biased = builder.fadd(args[0], context.get_constant(types.float64, 2.0**52 + 1023))
        bits = builder.bitcast(biased, context.get_value_type(types.int64))
        shifted = builder.shl(bits, context.get_constant(types.int64, 52))
        return builder.bitcast(shifted, context.get_value_type(types.float64))

    return types.float64(types.float64), generate


@subroutine
def exp_negative(x: float) -> float:
    """Return e^(−x) for x ≥ −700, to a relative 2e-16 (1 + |x|). It levels off at e^(−600).

    The floor keeps products of the result clear of the slow subnormal numbers. With
    −x = k ln 2 + reduced, the result is 2^k times the Taylor series of e^reduced.
    """
    x = -600.0 if x > 600.0 else -x
    k = np.floor(x * _LOG2_E + 0.5)
    reduced = x - k * _LN_2
    # Even and odd terms apart: two short chains of dependent operations, not one long one.
    square = reduced * reduced
    even = _EXP_EVEN[0]
    odd = _EXP_ODD[0]
    for coefficient in _EXP_EVEN[1:]:
        even = even * square + coefficient
    for coefficient in _EXP_ODD[1:]:
        odd = odd * square + coefficient
    return (even + reduced * odd) * _power_of_two(k)  # type: ignore[call-arg]


@subroutine
def exp(x: float) -> float:
    """Return e^x, which levels off at e^±600."""
    return exp_negative(-600.0 if x > 600.0 else -x)


@subroutine
def log1p_unit(x: float) -> float:
    """Return log(1 + x) for 0 ≤ x ≤ 1, by the series of 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    square = ratio * ratio
    fourth = square * square
    even = _ATANH_EVEN[0]
    odd = _ATANH_ODD[0]
    for coefficient in _ATANH_EVEN[1:]:
        even = even * fourth + coefficient
    for coefficient in _ATANH_ODD[1:]:
        odd = odd * fourth + coefficient
    return 2.0 * ratio * (even + square * odd)


@subroutine
def ordered_bits(x: float) -> Any:
    """Return an integer that grows with x. A loop that takes the largest of these vectorises.

    It is the bits of x, with all but the sign flipped if x is negative.
    """
    bits = np.float64(x).view(np.int64)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@subroutine
def from_ordered_bits(rank: Any) -> Any:
    """Return the float whose `ordered_bits` is this integer."""
    return np.int64(rank ^ ((rank >> 63) & 0x7FFFFFFFFFFFFFFF)).view(np.float64)
