import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

from fastcv import evaluate
from fastcv.blocks.workers import start_workers
from tests.cases import logits_of, two_classes


def run(_=None):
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
