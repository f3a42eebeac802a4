"""Small jobs on which the work around the solving can cost more than the solving."""

import subprocess
import sys

import numpy as np
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge

import fastcv
from benchmarks import datasets, peers, report
from benchmarks.test_logistic import SCALED
from tests import naive

TREE_SCRIPT = """
import sys, pandas
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier
table = pandas.read_csv(sys.argv[1])
cross_val_score(DecisionTreeClassifier(), table.drop(columns="y"), table["y"], cv=3)
"""


def test_a_grid_of_thresholds(race):
    X, y = datasets.generated(5000, 50)
    model = ms.FixedThresholdClassifier(SCALED)
    grid = {"threshold": np.linspace(0.02, 0.98, 25)}

    def search(package, model=model, grid=grid):
        return package.GridSearchCV(model, grid, scoring="f1", refit=False).fit(X, y)

    def error(ours):
        converged = ms.FixedThresholdClassifier(naive.converged(SCALED))
        expected = search(ms, converged, {"threshold": grid["threshold"][::6]}).cv_results_
        return np.abs(ours.cv_results_["mean_test_score"][::6] - expected["mean_test_score"]).max()

    race(
        "25 thresholds on scaler + logistic, 5,000 × 50",
        lambda: search(fastcv),
        lambda: peers.Peer("`GridSearchCV`", peers.at_best(lambda: search(ms), 1)),
        error,
        table="shapes",
    )


def test_a_metric_with_no_twin(race):
    X, y = datasets.regression(500, 20)

    def scores(package):
        return package.cross_val_score(Ridge(), X, y, cv=peers.LOO, scoring="neg_max_error")

    race(
        "Ridge, LOO by `neg_max_error`, 500 × 20",
        lambda: scores(fastcv),
        lambda: peers.Peer("`cross_val_score`", peers.at_best(lambda: scores(ms), 1)),
        lambda ours: np.abs(ours - scores(ms)).max(),
        table="shapes",
    )


def test_the_command_on_a_tiny_table(record, tmp_path):
    X, y = datasets.generated(36, 3)
    path = tmp_path / "tiny.csv"
    np.savetxt(path, np.c_[X, y], fmt="%.4g", delimiter=",", header="a,b,c,y", comments="")

    def seconds(*arguments):
        command = [sys.executable, *arguments]
        return peers.best_seconds(lambda: subprocess.run(command, check=True, capture_output=True))

    ours = seconds("-m", "fastcv", "run", path, "--label", "y", "--model", "tree", "--cv", "3")
    peer = peers.Peer("a script", seconds("-c", TREE_SCRIPT, path), unit="times")
    *cells, _ = report.race_cells(ours, peer, error=None, peak_bytes=0)
    record("`fastcv run --model tree --cv 3`, 36 rows, whole process", *cells, "-", table="shapes")
