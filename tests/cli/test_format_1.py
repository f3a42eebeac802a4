"""What the first release wrote must keep opening. Never rewrite format_1/ to make this pass."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

STORED = Path(__file__).parent / "format_1"


@pytest.fixture
def accuracy(cli):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    (scores,) = Path("results").glob("*/scores.csv")
    return pytest.approx(pd.read_csv(scores)["accuracy"].mean())


def test_stored_folds_give_the_stored_scores(cli, accuracy):
    (result,) = cli("run data.csv --folds folds --json")["results"]
    assert result["scores"]["accuracy"]["mean"] == accuracy


def test_a_stored_result_stays_beside_one_with_a_new_auc(cli, accuracy):
    (old,) = Path("results").glob("*/summary.json")
    assert "Wrote" in cli("run data.csv --folds folds --out results")
    assert old.read_bytes() == (STORED / old).read_bytes()
    table = pd.read_csv("results/summary.csv")
    assert old.parent.name in set(table["folder"])
    assert table["accuracy_mean"].tolist() == [accuracy, accuracy]


@pytest.mark.parametrize(("choice", "done"), [("merge", "Reused"), ("keep", "Wrote")])
def test_a_result_has_its_spellings_merged(cli, accuracy, choice, done):
    cli("run data.csv --folds folds --out results")
    assert done in cli(f"run data.csv --folds folds --out results --spellings {choice}")
