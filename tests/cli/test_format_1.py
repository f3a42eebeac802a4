"""What the first release wrote must keep opening. Never rewrite format_1/ to make this pass."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from fastcv.cli import run

STORED = Path(__file__).parent / "format_1"


@pytest.fixture
def accuracy(cli):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    (scores,) = Path("results").glob("*/scores.csv")
    return pytest.approx(pd.read_csv(scores)["accuracy"].mean())


def test_stored_folds_give_the_stored_scores(cli, accuracy):
    (result,) = cli("run data.csv --folds folds --json")["results"]
    assert result["scores"]["accuracy"]["mean"] == accuracy


def test_a_stored_result_is_reused(cli, accuracy, monkeypatch):
    monkeypatch.setattr(run, "evaluate_request", None)
    assert "Reused" in cli("run data.csv --folds folds --out results")
    (result,) = cli("run data.csv --folds folds --out results --json")["results"]
    assert result["scores"]["accuracy"]["mean"] == accuracy


@pytest.mark.parametrize(("choice", "done"), [("merge", "Reused"), ("keep", "Wrote")])
def test_a_stored_result_had_its_spellings_merged(cli, accuracy, choice, done):
    assert done in cli(f"run data.csv --folds folds --out results --spellings {choice}")
