import numba
import numpy as np
import pytest

from fastcv.kernels.compiler import Kernel, Vector


def probe(values: Vector) -> tuple:
    return np.isnan(values[0]), 1.0 / values[1]


VALUES = np.array([np.nan, 0.0])


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def test_nan_checks_survive_and_one_signature_serves_read_only_arrays():
    kernel = Kernel(probe)
    assert kernel(VALUES) == kernel(np.broadcast_to(VALUES, 2)) == (True, np.inf)
    assert len(kernel.compiled().signatures) == 1


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_damaged_cache_is_survived(cache, pattern):
    Kernel(probe)(VALUES)
    (path,) = cache.rglob(pattern)
    path.write_bytes(path.read_bytes()[:20])
    assert Kernel(probe)(VALUES) == (True, np.inf)


def test_kernel_with_nowhere_to_cache_is_compiled(monkeypatch):
    def refuse(_):
        raise RuntimeError("cannot cache function: no locator available")

    monkeypatch.setattr(numba.core.dispatcher.Dispatcher, "enable_caching", refuse)
    assert Kernel(probe)(VALUES) == (True, np.inf)
