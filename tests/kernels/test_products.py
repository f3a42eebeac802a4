import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcv.kernels.products import multiply
from fastcv.models.glm.kernels import tensor


@numba.njit
def product(A, B, C, add):
    multiply(A, B, C, add)


@given(st.integers(1, 20), st.integers(0, 9), st.integers(1, 9), st.booleans())
def test_multiply_equals_matmul_and_stays_inside_its_output(rows, inner, vectors, add):
    rng = np.random.default_rng(0)
    width = 8 * vectors
    A = rng.normal(size=(12, 25))[:inner, :rows].T
    B = rng.normal(size=(inner, width))
    canvas = rng.normal(size=(rows + 2, width + 16))
    expected = canvas.copy()
    expected[1:-1, 8:-8] = A @ B + add * canvas[1:-1, 8:-8]
    product(A, B, canvas[1:-1, 8:-8], add)
    np.testing.assert_allclose(canvas, expected, atol=1e-13)


@pytest.mark.parametrize("q", [1, 7, 35])
def test_tensor_kernels_equal_einsum(q):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, q))
    skew = rng.normal(size=500)
    full = np.einsum("j,ja,jb,jc->abc", skew, X, X, X)
    (sums,) = tensor.accumulate(X, skew, np.zeros(q), np.eye(q))
    b, c = np.triu_indices(q)
    complete = np.arange(q) <= b[:, None]
    np.testing.assert_allclose(sums[:, :q][complete], full[b, c][complete], atol=1e-3)
    table = (full[b, c] * np.where(b == c, 1, 2)[:, None]).astype(np.float32)
    expected = np.einsum("abc,fb,fc->fa", full, X, X)
    atol = 1e-5 * np.abs(expected).max()
    np.testing.assert_allclose(tensor.contract(table, X), expected, atol=atol)
