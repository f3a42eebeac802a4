"""The command compares models on stored folds that are in time order."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastcv.cli import run
from fastcv.cli.comparing import ModelRun, compare_runs


def write_backtest(cli, labels):
    """Write a data file, and fold files whose windows overlap."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(90, 3)), columns=["a", "b", "c"])
    table["y"] = table["a"] + rng.normal(size=90)
    if labels:
        table["y"] = np.where(table["y"] > 0, "up", "down")
    table.to_csv("series.csv", index=False)
    cli("split series.csv --cv 5 --out folds")
    path = Path("folds/folds.json")
    manifest = json.loads(path.read_text())
    rows = manifest["rows"]
    for entry, stop in zip(manifest["folds"], range(30, 80, 10), strict=True):
        entry.update(train=rows[:stop], test=rows[stop : stop + 15][::-1])
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("models", "metric"),
    [
        ("ridge --model knn", "rmse"),
        ("logistic --model knn", "accuracy"),
        ("logistic --model lda", "log_loss"),
    ],
)
def test_stored_predictions_give_the_test_of_the_results(cli, monkeypatch, models, metric):
    write_backtest(cli, labels=metric != "rmse")
    monkeypatch.setattr("fastcv.cli.result_folder.can_plot", lambda: False)
    line = f"run series.csv --folds folds --model {models} --scoring {metric} --json"
    (fresh,) = cli(f"{line} --out results")["comparisons"]
    (reused,) = cli(f"{line} --out results")["comparisons"]
    assert fresh["test"] == "Diebold-Mariano test"
    assert reused["pairs"][0] == pytest.approx(fresh["pairs"][0])

    results = []
    evaluate = run._evaluate

    def keeping(*arguments, **options):
        results.append(evaluate(*arguments, **options))
        return results[-1]

    def from_results(inputs, _, folds):
        runs = [ModelRun(report, kept.fold_scores, None, result=kept) for kept, report in results]
        return compare_runs(inputs, runs, folds)

    monkeypatch.setattr(run, "_evaluate", keeping)
    monkeypatch.setattr(run, "compare_runs", from_results)
    (in_memory,) = cli(line)["comparisons"]
    assert in_memory["pairs"][0] == pytest.approx(reused["pairs"][0])
