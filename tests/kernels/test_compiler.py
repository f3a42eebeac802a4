import tempfile

import numba
import numpy as np
import pytest

from fastcv.kernels.compiler import Kernel, Vector
from tests.cases import run_python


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


@pytest.fixture
def forbid_writes(monkeypatch):
    """As file permissions would, which don't bind root."""

    def refuse(*_, **__):
        raise PermissionError

    return lambda: monkeypatch.setattr(tempfile, "TemporaryFile", refuse)


def test_a_warmed_cache_is_read_when_it_cannot_be_written(cache, forbid_writes):
    Kernel(probe)(VALUES)
    forbid_writes()
    kernel = Kernel(probe)
    assert kernel(VALUES) == (True, np.inf)
    assert sum(kernel.compiled().stats.cache_hits.values()) == 1
    assert kernel.compiled().stats.cache_path.startswith(str(cache))


def test_a_damaged_cache_that_cannot_be_written_is_survived(cache, forbid_writes):
    Kernel(probe)(VALUES)
    next(cache.rglob("*.nbc")).write_bytes(b"damaged")
    forbid_writes()
    assert Kernel(probe)(VALUES) == (True, np.inf)


def test_without_the_compiler_folds_are_refitted_and_what_cannot_be_says_why(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    code = """
import fastcv, numpy as np, pytest, sys
from sklearn import model_selection
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, Ridge
from fastcv.cli.main import main
from tests.cases import scaled, two_classes

X, y = two_classes()
for model in LogisticRegression(), scaled(Ridge()), PLSRegression():
    assert "NUMBA_DISABLE_JIT" in fastcv.evaluate(model, X, y, cv="loo").reason
    expected = model_selection.cross_val_score(model, X, y)
    np.testing.assert_array_equal(fastcv.cross_val_score(model, X, y), expected)
for model in fastcv.KernelRegression(), fastcv.GradientDescentLogistic():
    with pytest.raises(ValueError, match=f"{type(model).__name__} can't run: NUMBA_DISABLE_JIT"):
        fastcv.evaluate(model, X, y, cv=3)
sys.stderr = sys.stdout
print(main(["warmup"]))
"""
    message, status = run_python(code).splitlines()
    assert "warmup can't run: NUMBA_DISABLE_JIT is set" in message
    assert status == "2"


def test_compiling_is_announced_only_to_someone_who_watches(tmp_path):
    code = f"""if True:
        import io, os, sys
        os.environ["NUMBA_CACHE_DIR"] = {str(tmp_path)!r}
        import numpy as np
        from fastcv.kernels.dealing import deal_groups
        sys.stderr = io.StringIO()
        sys.stderr.isatty = lambda: True
        deal_groups(np.ones((2, 2)), np.ones(2), 2)
        print(sys.stderr.getvalue().count("compiling"))"""
    assert [run_python(code), run_python(code)] == ["1", "0"]
