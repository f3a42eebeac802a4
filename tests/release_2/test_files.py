"""What the second release wrote must keep opening. Never rewrite files/ to make this pass."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from fastcv.cli import run
from fastcv.cli.main import main

STORED = Path(__file__).parent / "files"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def results_of(command, capsys):
    assert main([*command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def folders(root):
    return {path.parent.name for path in root.glob("results/*/summary.json")}


def test_stored_folds_give_the_stored_scores(capsys):
    (summary,) = STORED.glob("results/logistic_stored_*/summary.json")
    stored = json.loads(summary.read_text())["result"]["scores"]
    (result,) = results_of("run classes.csv --folds folds", capsys)["results"]
    for name, score in stored.items():
        assert result["scores"][name]["mean"] == pytest.approx(score["mean"])


@pytest.mark.parametrize(
    "command",
    [
        "run classes.csv --cv 2 --scoring accuracy",
        "run numbers.csv --cv 4 --model ridge --model ridge:alpha=100",
    ],
)
def test_a_result_that_means_the_same_is_reused(command, capsys, monkeypatch):
    fresh = results_of(command, capsys)
    monkeypatch.setattr(run, "evaluate_request", None)
    reused = results_of(f"{command} --out results", capsys)
    assert folders(Path()) == folders(STORED)
    for old, new in zip(reused["results"], fresh["results"], strict=True):
        for name, score in new["scores"].items():
            assert old["scores"][name] == pytest.approx(score)
    for old, new in zip(reused["comparisons"], fresh["comparisons"], strict=True):
        assert old["pairs"][0] == pytest.approx(new["pairs"][0])
    assert main([*command.split(), "--out", "results"]) == 0
    assert "Reused" in capsys.readouterr().out


@pytest.mark.parametrize(
    "command",
    [
        "run classes.csv --folds folds",
        "run classes.csv --cv loo",
        "run classes.csv --cv 2 --scoring SN --grid C=0.1,1 --permutations 9",
        "run flags.csv --cv 2 --scoring SN,SP",
        "run ids.csv --cv 2 --scoring accuracy",
    ],
    ids=["auc", "auc under leave-one-out", "tuned", "positive class", "id column"],
)
def test_a_result_whose_meaning_changed_stays_and_a_new_one_stands_beside_it(command, capsys):
    (fresh,) = results_of(command, capsys)["results"]
    (written,) = results_of(f"{command} --out results", capsys)["results"]
    assert written["scores"] == fresh["scores"]
    (new,) = folders(Path()) - folders(STORED)
    for path in STORED.glob("results/*/**/*.*"):
        assert path.relative_to(STORED).read_bytes() == path.read_bytes()

    before = pd.read_csv(STORED / "results/summary.csv", index_col="folder")
    after = pd.read_csv("results/summary.csv", index_col="folder")
    pd.testing.assert_frame_equal(after.loc[before.index, before.columns], before)
    assert set(after.index[after["fastcv"] != "0.1.0"]) == {new}

    assert main([*command.split(), "--out", "results"]) == 0
    assert f"Reused {Path('results', new)}" in capsys.readouterr().out
