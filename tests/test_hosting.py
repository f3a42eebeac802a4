"""fastcv inside other people's threads and processes."""

import _thread
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_info, threadpool_limits

import fastcv
from fastcv.blocks import rows, workers
from fastcv.models.glm.logistic.kernels import binary
from tests.cases import run_python, scaled, two_classes

X, y = two_classes(3000, 8)
MODELS = [scaled(LogisticRegression()), Ridge()] * 3


def predict(model):
    return fastcv.evaluate(model, X, y, cv="loo", engine="fast").predictions.iloc[:, -2].to_numpy()


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_threads_get_the_same_answers_and_global_state_is_left_alone():
    expected = list(map(predict, MODELS))
    states = (random.getstate(), np.random.get_state()[1].copy())
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = blas_threads()
        np.testing.assert_allclose(list(pool.map(predict, MODELS)), expected)
        assert blas_threads() == before
    fastcv.evaluate(MODELS[0], X, y, cv=fastcv.Undersampled("2x3"), verify=2).interval("accuracy")
    assert random.getstate() == states[0]
    np.testing.assert_array_equal(np.random.get_state()[1], states[1])


def test_joblib_workers_get_the_same_answers():
    jobs = (joblib.delayed(fastcv.cross_val_score)(model, X, y) for model in MODELS[:2])
    expected = [fastcv.cross_val_score(model, X, y) for model in MODELS[:2]]
    np.testing.assert_allclose(joblib.Parallel(2)(jobs), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_in_the_middle_of_another_threads_call_works():
    code = """
import os, threading, fastcv
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from fastcv.blocks.blas import serial_blas
from fastcv.blocks.workers import start_workers

def errors():
    data = load_breast_cancer(return_X_y=True)
    return int((1 - fastcv.cross_val_score(LogisticRegression(), *data, cv="loo")).sum())

def busy():
    with start_workers(2):
        inside.set()
        done.wait()

errors()
inside, done = threading.Event(), threading.Event()
threading.Thread(target=busy).start()
inside.wait()
if (child := os.fork()) == 0:
    os._exit(errors() + serial_blas._n_running_calls)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
done.set()
"""
    assert run_python(code) == "26"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_thread_count_respects_affinity_and_joblibs_limit(monkeypatch):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert workers.thread_count(-1) == 1
    finally:
        os.sched_setaffinity(0, allowed)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (workers.thread_count(None), workers.thread_count(3)) == (1, 3)


def test_an_interrupt_inside_a_kernel_stays_a_keyboard_interrupt():
    n = 100_000
    rows = np.zeros((n, 40))
    ones = np.ones(n)
    whitener = np.eye(40)
    arguments = rows, ones, ones, rows[0], rows[0], whitener, 0.0
    binary.row_terms(*arguments)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def until_interrupted():
        threading.Timer(0.01, _thread.interrupt_main).start()
        while True:
            binary.row_terms(*arguments)

    with pytest.raises(KeyboardInterrupt):
        until_interrupted()


def test_an_interrupt_drops_the_remaining_blocks_and_leaves_the_library_usable(monkeypatch):
    def run():
        return fastcv.cross_val_score(MODELS[0], X, y, n_jobs=2)

    expected = run()
    calls = []
    kernel = binary.fold_gradients

    def interrupting(*args):
        calls.append(1)
        if len(calls) == 1:
            _thread.interrupt_main()
        return kernel(*args)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with monkeypatch.context() as patch:
        patch.setattr(rows, "_MAX_ENTRIES", 80)  # 300 blocks to a pass
        patch.setattr(binary, "fold_gradients", interrupting)
        with pytest.raises(KeyboardInterrupt):
            run()
    assert len(calls) < 20
    np.testing.assert_array_equal(run(), expected)
