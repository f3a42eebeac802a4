import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

from fastcv import evaluate
from fastcv.blocks.workers import start_workers
from fastcv.routes import KernelState, planning
from tests.cases import logits_of, run_python, two_classes


def run(_=None):
    with planning(kernels=KernelState.LOADED):  # a new thread doesn't inherit the tests' planner
        return logits_of(evaluate(LogisticRegression(), *two_classes(3000, 8), cv="loo", n_jobs=2))


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_calls_from_two_threads_agree():
    with ThreadPoolExecutor(2) as pool:
        assert_allclose(list(pool.map(run, range(2))), [run()] * 2, atol=1e-12)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_call_works_in_a_child_forked_after_a_call():
    expected = run()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_allclose(pool.apply_async(run).get(timeout=60), expected, atol=1e-12)


def test_blas_is_serial_while_workers_run_and_then_restored():
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        with start_workers(2):
            assert blas_threads() == {1}
        assert blas_threads() == before


def test_overlapping_calls_and_other_threads_limits_leave_blas_as_it_was():
    # The thread that runs the tests holds a limit, so this needs a process of its own.
    code = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_limits
from fastcv.blocks.workers import start_workers
from tests.blocks.test_workers import blas_threads

def on(thread, function, *args):
    return thread.submit(function, *args).result() if thread else function(*args)

def overlap(first, second):
    calls = {first: start_workers(2), second: start_workers(2)}
    for thread, call in calls.items():
        on(thread, call.__enter__)
    for thread, call in calls.items():
        on(thread, call.__exit__, None, None, None)
        print(*on(second, blas_threads))

def limited():
    with threadpool_limits(1, "blas"):
        return blas_threads()

threadpool_limits(2, "blas")
with threadpool_limits():
    a, b = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
overlap(a, b)
overlap(None, a)
with start_workers(2) as workers:
    print(*set.union(*workers.map(lambda _: blas_threads(), range(4))))
print(*on(a, limited), *blas_threads())
"""
    assert run_python(code).split() == ["1", "2", "1", "2", "1", "1", "2"]
