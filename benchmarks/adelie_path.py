"""Times adelie on one fold of a lasso path, at ever tighter tolerances, and prints the last.

adelie needs NumPy 1, so it has an environment of its own, and this script imports no fastcv:

    python -m venv adelie-env && adelie-env/bin/pip install adelie
    ADELIE_PYTHON=adelie-env/bin/python pytest benchmarks/test_lasso.py -k adelie

The argument is a file with X, y, the alphas, and the exact predictions of the first of ten folds.
"""

import json
import sys
import time

import adelie
import numpy as np
from sklearn.model_selection import KFold

# fastcv's contract for a prediction.
RTOL = 1e-6
# A tolerance that takes longer is the last, even if it misses that.
MOST_SECONDS = 3


def predict(X, y, alphas, split, tol):
    """Return one fold's held-out predictions, (alphas, rows)."""
    train, test = split
    state = adelie.grpnet(
        np.asfortranarray(X[train]),
        adelie.glm.gaussian(y[train]),
        lmda_path=alphas,
        tol=tol,
        max_iters=10**8,
        early_exit=False,
        progress_bar=False,
    )
    return state.betas @ X[test].T + state.intercepts[:, None]


def main(path):
    with np.load(path) as arrays:
        X, y, alphas, exact = (arrays[name] for name in ("X", "y", "alphas", "exact"))
    split = next(KFold(10).split(X))
    for tol in (1e-7, 1e-10, 1e-12, 1e-14, 1e-16, 1e-18, 1e-20):
        started = time.process_time()
        predictions = predict(X, y, alphas, split, tol)
        seconds = time.process_time() - started
        error = np.max(np.abs(predictions - exact) / np.maximum(1, np.abs(exact)))
        print(f"tol={tol:.0e}: {seconds:.2f} s, error {error:.0e}", file=sys.stderr)
        if error <= RTOL or seconds > MOST_SECONDS:
            break
    print(json.dumps({"seconds": seconds, "tol": tol, "error": error}))


if __name__ == "__main__":
    main(sys.argv[1])
