"""The time from starting Python to the first result."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import fastcv
from benchmarks.peers import best_seconds
from fastcv.results.table import duration

SCRIPT = """
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from {} import {} as call
model = make_pipeline(StandardScaler(), LogisticRegression())
call(model, *load_breast_cancer(return_X_y=True), cv={})
"""


def test_whole_scripts(record, tmp_path):
    def run(*call):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        code = SCRIPT.format(*call)
        return best_seconds(
            lambda: subprocess.run([sys.executable, "-c", code], env=environment, check=True), 1
        )

    def race(case, name, cv, rounds=4):
        peer = "sklearn.model_selection", "cross_val_score", cv
        ours, theirs = np.min([(run("fastcv", name, cv), run(*peer)) for _ in range(rounds)], 0)
        record(case, duration(ours), duration(theirs), f"{ours / theirs:.2f}")

    race("`cross_val_score`, 5-fold, nothing compiled", "cross_val_score", 5)
    assert not any(tmp_path.iterdir())
    race("`evaluate`, LOO, first time ever", "evaluate", "LeaveOneOut()", 1)
    assert any(tmp_path.iterdir())
    race("`evaluate`, LOO, compiled", "evaluate", "LeaveOneOut()")
    race("`cross_val_score`, 5-fold, compiled", "cross_val_score", 5)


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
        table="threads",
    )
