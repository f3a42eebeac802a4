"""The changes to Numba's compiler keep what a kernel means, and compile each part once."""

import os

import numba
import numpy as np
import pytest

from fastcv.kernels.compiler import HAS_OWN_PIPELINE, Kernel, Vector, allocating, subroutine
from tests.cases import run_python

pytestmark = pytest.mark.skipif(not HAS_OWN_PIPELINE, reason="Numba's own compiler is in use")


@pytest.fixture(autouse=True)
def _cache(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def constructors(n: int) -> tuple:
    return (
        np.zeros((n, 3)),
        np.ones(n, np.float32),
        np.ones((2, n, 2), np.int32),
        np.ones(n, np.bool_),
        np.zeros(n, dtype=np.int64),
        np.arange(n),
        np.arange(n - 3),
        np.empty((n, 0)),
    )


def test_arrays_are_made_as_by_numpy():
    kernel = Kernel(constructors)
    for n in (0, 5):
        for ours, expected in zip(kernel(n), constructors(n), strict=True):
            np.testing.assert_array_equal(ours, expected, strict=True)
    assert kernel(5)[0].ctypes.data % 64 == 0
    with pytest.raises(ValueError, match="negative dimensions"):
        kernel(-1)
    with pytest.raises(MemoryError):
        kernel(2**55)
    with pytest.raises(ValueError, match="too big"):
        kernel(2**61)


def extremes(a: float, b: float) -> tuple:
    return min(a, b), max(a, b), min(a, 1), max(a, b, 2.0)


def test_min_and_max_treat_nan_as_python_does():
    kernel = Kernel(extremes)
    for pair in [(0.5, 3.0), (3.0, -np.inf), (np.nan, 1.0), (1.0, np.nan)]:
        np.testing.assert_array_equal(kernel(*pair), extremes(*pair))


@subroutine
def entry(values, position):
    return values[position]


def three_entries(values: Vector, position: int) -> float:
    return entry(values, 0) + entry(values, position) + entry(np.ones(3), 2)


def test_constants_and_writable_arrays_share_a_subroutines_signature():
    assert Kernel(three_entries)(np.array([10.0, 20.0]), 1) == 31
    assert len(entry.signatures) == 1
    with pytest.raises(TypeError, match="only a kernel"):
        entry(np.ones(1), 0)


@allocating
def tail(values):
    return values[1:]


def write_through_a_view(values: Vector) -> float:
    first = tail(values)[0]
    own = np.zeros(2)
    tail(own)[0] = first
    return own[1]


def test_a_view_of_a_writable_array_stays_writable():
    assert Kernel(write_through_a_view)(np.array([10.0, 20.0])) == 20


def test_the_users_own_functions_are_compiled_as_ever():
    Kernel(extremes)(0.0, 1.0)
    users = numba.njit(lambda n: np.zeros(n))
    with pytest.raises(ValueError, match="negative dimensions not allowed"):
        users(-1)
    (result,) = users.overloads.values()
    assert type(result.library).__module__.startswith("numba")
    assert "optnone" not in result.library.get_llvm_str()


PRODUCT = """
import numpy as np
from fastcv.kernels.compiler import kernel
from fastcv.kernels.products import multiply

@kernel
def product(n: int) -> float:
    result = np.empty((2, 8))
    multiply(np.ones((2, n)), np.ones((n, 8)), result, False)
    return result[1, 7]
"""


@pytest.fixture
def _product_module(monkeypatch, tmp_path):
    """Lets a new process import a kernel that calls the shared product, with an empty cache."""
    (tmp_path / "product.py").write_text(PRODUCT)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.long
@pytest.mark.usefixtures("_product_module")
def test_an_untested_numba_compiles_in_its_own_way():
    code = """if True:
        import sys, numba
        numba.__version__ = "0.999.0rc1"
        sys.modules["fastcv.kernels.pipeline"] = sys.modules["fastcv.kernels.in_line"] = None
        from fastcv.kernels.compiler import all_kernels
        from product import product
        print(product(3), len(all_kernels()) > 0)"""
    assert run_python(code) == "3.0 True"


@pytest.mark.long
@pytest.mark.usefixtures("_product_module")
def test_a_cached_kernel_finds_the_shared_product_even_if_that_is_lost(tmp_path):
    code = """if True:
        from product import product
        print(product(3), len(product.compiled().stats.cache_hits))"""
    assert run_python(code) == "3.0 0"
    (shared,) = tmp_path.rglob("*multiply*.nbc")
    shared.write_bytes(b"damaged")
    assert run_python(code) == "3.0 1"
