"""`GradientDescentLogistic`, against the same descent in a NumPy loop over the folds."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import peers
from tests.textbook_descent import held_out_logits


@pytest.mark.parametrize(
    ("work", "scaled", "stable"),
    [
        ("LOO, iris, with a scaler", True, {}),
        # The default rate is chaotic here. The smaller tol keeps the path about as long.
        (
            "LOO, raw iris (unstable; the error is at a stable rate)",
            False,
            {"learning_rate": 8e-4, "tol": 8e-4},
        ),
    ],
)
def test_loo_on_iris(race, work, scaled, stable):
    X, y = load_iris(return_X_y=True)

    def ours(**schedule):
        model = fastcv.GradientDescentLogistic(**schedule)
        model = make_pipeline(StandardScaler(), model) if scaled else model
        return fastcv.cross_val_predict(model, X, y, cv=LeaveOneOut(), method="decision_function")

    def theirs(**schedule):
        return held_out_logits(X, y, LeaveOneOut().split(X), scaled, scaled, **schedule)

    def error(_):
        expected = theirs(**stable)
        gap = np.max(np.abs(ours(**stable) - expected) / np.maximum(1, np.abs(expected)))
        assert gap <= 1e-6
        return gap

    race(work, ours, lambda: peers.Peer("NumPy loop", peers.best_seconds(theirs)), error)
