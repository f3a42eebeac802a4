import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastcv.warning_filters import ignoring, raising
from tests.cases import run_python


def _outcome(category=UserWarning, text="text"):
    try:
        warnings.warn(text, category, stacklevel=1)
    except category:
        return "raised"
    return "passed"


@pytest.mark.filterwarnings("ignore")
def test_a_rule_holds_only_in_its_own_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with raising(UserWarning):
            assert _outcome() == "raised"
            assert _outcome(FutureWarning) == "passed"
            assert pool.submit(_outcome).result() == "passed"


def test_the_innermost_rule_wins():
    with ignoring():
        with raising(FutureWarning):
            assert (_outcome(FutureWarning), _outcome()) == ("raised", "passed")
            with ignoring(FutureWarning, message="known"):
                assert _outcome(FutureWarning, "known text") == "passed"
                assert _outcome(FutureWarning, "other text") == "raised"
        assert _outcome(FutureWarning) == "passed"
    assert _outcome() == "raised"


def test_a_warning_that_was_shown_before_is_raised():
    with warnings.catch_warnings(record=True, action="default"), ignoring(FutureWarning):
        assert _outcome() == "passed"
        with raising(UserWarning):
            assert _outcome() == "raised"


def test_blocks_that_overlap_leave_the_filters_as_found():
    before = list(warnings.filters)
    entered = threading.Event()
    left = threading.Event()

    def outlast():
        with ignoring():
            entered.set()
            left.wait(30)
            return _outcome()

    with ThreadPoolExecutor(1) as pool:
        with raising(UserWarning):
            later = pool.submit(outlast)
            entered.wait(30)
        left.set()
        assert later.result() == "passed"
    assert warnings.filters == before


def test_threads_may_swap_the_filters_while_others_warn():
    """A marker that matched by Python code would crash the interpreter here."""
    code = """
import sys, warnings
from concurrent.futures import ThreadPoolExecutor
from fastcv.warning_filters import ignoring

def swap_and_warn(count):
    for _ in range(count):
        with warnings.catch_warnings():
            pass
        warnings.warn("text")
    return count

warnings.simplefilter("ignore")
sys.setswitchinterval(1e-5)
with ignoring(), ThreadPoolExecutor(4) as pool:
    swap_and_warn(1)
    print(sum(pool.map(swap_and_warn, [20_000] * 4)))
"""
    assert run_python(code) == "80000"
