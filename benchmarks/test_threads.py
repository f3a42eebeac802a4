"""How well the logistic engine uses the machine."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import fastcv
from benchmarks.peers import best_seconds
from fastcv.models.glm.logistic.kernels.binary import fold_gradients


@pytest.mark.parametrize(
    ("cv", "name"), [("loo", "100,000 × 50"), ("loo", "1,000,000 × 20"), ("10x10", "100,000 × 50")]
)
def test_two_threads_against_one(record, load, cv, name):
    X, y = load(name)

    def seconds(n_jobs):
        return best_seconds(
            lambda: fastcv.evaluate(LogisticRegression(), X, y, cv=cv, n_jobs=n_jobs), 1
        )

    one, two = np.min([(seconds(1), seconds(2)) for _ in range(8)], axis=0)
    record(f'Two threads against one, `cv="{cv}"`, {name}', f"{one / two:.2f}×")


def test_two_threads_of_gemm_against_one(record):
    """The most that this machine gives two threads."""
    square = np.ones((1500, 1500))

    def seconds(n_threads):
        with threadpool_limits(n_threads):
            return best_seconds(lambda: square @ square.copy(), 1)

    one, two = np.min([(seconds(1), seconds(2)) for _ in range(8)], axis=0)
    record("Two threads against one, BLAS's GEMM", f"{one / two:.2f}×")


def test_the_pass_against_gemm(record, load):
    X, y = load("100,000 × 50")
    ones, folds, square = np.ones(len(y)), np.arange(100), np.ones((1500, 1500))
    holder = (np.arange(len(y), dtype=np.int32) % 100)[None]
    coefs = np.random.default_rng(0).normal(0, 0.1, (100, 51))
    per_row = 1.0 * y, ones, ones, ones, holder
    arguments = *per_row, 0 * folds, folds, np.zeros(50), coefs, np.ones((100, 2)), 0.1, 2.0, 0.0
    with threadpool_limits(1):
        gemm = 2 * 1500**3 / best_seconds(lambda: square @ square.copy(), 8)
        ours = 4 * coefs.size * len(y) / best_seconds(lambda: fold_gradients(X, *arguments), 8)
    record("BLAS's GEMM on one core", f"{gemm / 1e9:.0f} GFLOP/s")
    work = "The pass for 100 folds of 100,000 × 50 on one core, counting only its two products"
    record(work, f"{ours / 1e9:.0f} GFLOP/s, {ours / gemm:.0%} of GEMM")
