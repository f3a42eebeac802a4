"""The time from starting Python to the first result."""

import os
import signal
import subprocess
import sys
import tempfile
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
from sklearn.model_selection import LeaveOneOut, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from {} import {} as call
model = make_pipeline(StandardScaler(), LogisticRegression())
call(model, *load_breast_cancer(return_X_y=True), cv={})
"""
# So many more calls repay compiling all of the engine.
REPEATING = """
for _ in range(20):
    call(model, *load_breast_cancer(return_X_y=True), cv=LeaveOneOut())
"""
REPEATED = "RepeatedStratifiedKFold(n_splits=10, n_repeats=20, random_state=0)"


def test_whole_scripts(record, tmp_path):
    def run(cache, *call, script=SCRIPT):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
        code = script.format(*call)
        return best_seconds(
            lambda: subprocess.run([sys.executable, "-c", code], env=environment, check=True), 1
        )

    def race(case, name, cv, peers_cv, cache=None):
        """Each round has an empty cache of its own, unless one is given."""
        rounds = []
        for _ in range(2):
            folder = cache or tempfile.mkdtemp(dir=tmp_path)
            ours = run(folder, "fastcv", name, cv)
            theirs = run(folder, "sklearn.model_selection", "cross_val_score", peers_cv)
            rounds.append((ours, theirs))
        ours, theirs = np.min(rounds, axis=0)
        record(case, duration(ours), duration(theirs), f"{ours / theirs:.2f}")

    race("`cross_val_score`, 5-fold, nothing compiled", "cross_val_score", 5, 5)
    race("`cross_val_score`, 20 × 10 folds, first time ever", "cross_val_score", REPEATED, REPEATED)
    assert not any(tmp_path.rglob("*.nbi"))
    race("`evaluate`, LOO, first time ever, against 5-fold", "evaluate", "LeaveOneOut()", 5)
    assert any(tmp_path.rglob("*.nbi"))

    compiled = tmp_path / "compiled"
    run(compiled, "fastcv", "evaluate", "LeaveOneOut()", script=SCRIPT + REPEATING)
    race("`evaluate`, LOO, compiled, against 5-fold", "evaluate", "LeaveOneOut()", 5, compiled)
    race("`cross_val_score`, 5-fold, compiled", "cross_val_score", 5, 5, compiled)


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
