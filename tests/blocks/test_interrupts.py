"""A long kernel returns early after Ctrl-C."""

import queue
import signal
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.svm import SVR

import fastcv
from fastcv.blocks import interrupts
from fastcv.blocks.workers import serial_workers
from fastcv.models.lasso import from_rows
from fastcv.models.lasso.kernels import grams
from fastcv.models.svm.kernels import dual, working_set
from tests import naive
from tests.cases import TABLE

X, NUMBERS, LABELS = TABLE
WIDE = np.random.default_rng(0).normal(size=(120, 130))


def becomes_set(stop):
    """The limit is only there so that a failure does not hang."""
    for _ in range(6000):
        if stop[0]:
            return True
        threading.Event().wait(0.01)
    return False


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    ("model", "X", "y", "module", "name"),
    [
        (LogisticRegression(solver="saga", **naive.l1()), X, LABELS, from_rows, "fit_folds"),
        (Lasso(0.1), WIDE, NUMBERS, from_rows, "fit_folds"),
        (Lasso(0.1), X, NUMBERS, grams, "from_grams"),
        (SVR(gamma=0.3), X, NUMBERS, dual, "solve_duals"),
        (SVR(), X, NUMBERS, working_set, "solve_folds"),
    ],
    ids=["logistic", "wide lasso", "lasso", "one kernel", "own kernels"],
)
def test_an_interrupt_stops_a_running_kernel(model, X, y, module, name, n_jobs, monkeypatch):
    def run():
        return fastcv.cross_val_predict(model, X, y, cv=4, n_jobs=n_jobs)

    expected = run()
    kernel = getattr(module, name)
    first = threading.Lock()
    outcomes = queue.Queue()

    def interrupted(*args):
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        was_set = becomes_set(args[-1])
        stopped = kernel(*args)
        whole = kernel(*args[:-1], np.zeros(1, dtype=np.int64))
        pairs = zip(stopped, whole, strict=True)
        outcomes.put((was_set, all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)))
        return stopped

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with monkeypatch.context() as patch:
        patch.setattr(interrupts, "_MIN_ENTRIES", 0)
        patch.setattr(module, name, interrupted)
        with pytest.raises(KeyboardInterrupt):
            run()
    was_set, has_finished = outcomes.get(timeout=120)
    assert was_set
    assert not has_finished
    np.testing.assert_array_equal(run(), expected)


def test_a_kernel_stops_when_its_workers_are_cancelled():
    workers = serial_workers()
    outcomes = []

    def cancelling(stop):
        workers.cancelled = True
        outcomes.append(becomes_set(stop))

    with pytest.raises(CancelledError):
        interrupts.interruptibly(workers, cancelling, entries=10**9)
    assert outcomes == [True]
