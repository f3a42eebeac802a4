"""The time from starting Python to the first result."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import fastcv
from benchmarks.peers import best_seconds
from fastcv.results.table import duration

IMPORTS = """
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
"""
CALL = """
import fastcv
model = make_pipeline(StandardScaler(), LogisticRegression())
fastcv.evaluate(model, *load_breast_cancer(return_X_y=True), cv="loo", engine="fast")
"""


def test_cold_and_warm_start(record, tmp_path):
    def run(code):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)

    record("Import scikit-learn alone", duration(best_seconds(lambda: run(IMPORTS))))
    cold = best_seconds(lambda: run(IMPORTS + CALL), rounds=1)
    assert any(tmp_path.iterdir())
    record("Import, then LOO on wdbc: first time ever, compiling", duration(cold))
    record("The same in a later process", duration(best_seconds(lambda: run(IMPORTS + CALL))))


def test_the_delay_after_ctrl_c(record, load):
    X, y = load("1,000,000 × 20")
    delays = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for model in (LogisticRegression(), RidgeClassifier()):
        fastcv.evaluate(model, X[:20_000], y[:20_000])
        for after in (0.1, 0.4, 0.8, 1.5):
            threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
            started = time.perf_counter()
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                while True:
                    fastcv.evaluate(model, X, y)
            delays.append(time.perf_counter() - started - after)
    record(
        "Longest wait after Ctrl-C, in 8 runs of 10×10-fold on 1,000,000 × 20",
        duration(max(delays)),
    )
