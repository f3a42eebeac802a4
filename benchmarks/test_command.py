"""The command against the least that a script would do."""

import contextlib
import io
import json

import pandas as pd

import fastcv
from benchmarks import peers
from benchmarks.test_logistic import SCALED
from fastcv.cli.main import main

METRICS = ["accuracy", "error_rate", "sensitivity", "specificity", "matthews_corrcoef", "roc_auc"]


def test_a_large_file(race, load, tmp_path):
    X, y = load("1,000,000 × 20")
    path = tmp_path / "large.csv"
    pd.DataFrame(X.round(6)).add_prefix("x").assign(y=y).to_csv(path, index=False)
    script_results = []

    def command():
        with contextlib.redirect_stdout(io.StringIO()) as out:
            assert main(["run", str(path), "--cv", "loo", "--json"]) == 0
        return json.loads(out.getvalue())["results"][0]["scores"]["roc_auc"]["pooled"]

    def script():
        table = pd.read_csv(path)
        result = fastcv.evaluate(SCALED, table.iloc[:, :-1], table["y"], cv="loo", scoring=METRICS)
        script_results.append(result.pooled_scores["roc_auc"][0])

    race(
        "`fastcv run --cv loo`, a CSV file of 1,000,000 × 20",
        command,
        lambda: peers.Peer("`read_csv` and `evaluate`", peers.best_seconds(script), unit="times"),
        lambda auc: abs(auc - script_results[0]),
    )
