import re

import numba
import numpy as np
import pytest

from fastcv.kernels.compiler import _OPTIONS
from fastcv.kernels.vector_math import exp_negative, log1p_unit


def looped(function):
    @numba.njit(**_OPTIONS)
    def loop(values, out):
        for i in range(len(values)):
            out[i] = function(values[i])
        return out

    return loop


@pytest.mark.parametrize(
    ("function", "exact", "top"),
    [(exp_negative, lambda x: np.exp(-x), 600), (log1p_unit, np.log1p, 1)],
)
def test_function_is_accurate(function, exact, top):
    x = np.r_[np.linspace(0, top, 20_001), np.geomspace(1e-200, 1, 999)]
    loop = looped(function)
    error = np.abs(loop(x, np.empty_like(x)) - exact(x))
    assert (error <= 2 * np.finfo(float).eps * (1 + x) * exact(x)).all()


def test_exp_takes_the_other_sign():
    x = np.linspace(0, 700, 20_001)
    error = np.abs(looped(exp_negative)(-x, np.empty_like(x)) / np.exp(x) - 1)
    assert (error <= 2 * np.finfo(float).eps * (1 + x)).all()


def test_exp_vectorises():
    loop = looped(exp_negative)
    loop(np.ones(8), np.empty(8))
    assert re.search(
        r"fmul [a-z ]*<(vscale x )?\d+ x double>", loop.inspect_llvm(loop.signatures[0])
    )
