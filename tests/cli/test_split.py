from collections import Counter
from pathlib import Path

import pytest


def lines(path):
    return Path(path).read_text().splitlines()


def test_each_row_is_in_one_test_file_and_only_training_is_thinned(cli):
    cli("split sites.tsv --ignore 1-3 --cv 10 --undersample --out f")
    tests = [lines(f"f/test_{i}.tsv") for i in range(1, 11)]
    assert sorted(line for test in tests for line in test) == sorted(lines("sites.tsv"))
    for i, test in enumerate(tests, 1):
        train = lines(f"f/train_{i}.tsv")
        counts = Counter(line.split()[-1] for line in train)
        assert counts["1"] == counts["-1"] == 17 - sum(line.endswith("\t1") for line in test)
        assert not set(train) & set(test)
        assert lines(f"f/split_{i}.tsv") == test


def test_repeats_get_a_folder_each_and_files_keep_the_header(cli):
    cli("split diabetes.csv --cv 2x3 --out f")
    train, test = (lines(f"f/repeat_2/{name}_3.csv") for name in ("train", "test"))
    assert train[0] == test[0] == lines("diabetes.csv")[0]
    assert sorted(train + test[1:]) == sorted(lines("diabetes.csv"))


@pytest.mark.parametrize("folds", ["--cv 2x3", "--cv 4 --undersample", "--cv holdout:0.3"])
def test_stored_folds_give_the_same_scores(cli, folds):
    cli(f"split sites.tsv --ignore 1-3 {folds} --seed 5 --out f")
    line = "run sites.tsv --ignore 1-3 --model random-forest:n_estimators=3 --seed 5 --json"
    stored, made = (cli(f"{line} {how}")["results"][0] for how in ("--folds f", folds))
    assert stored["scores"] == made["scores"]


def test_nothing_is_overwritten_or_mixed_up(cli, mistake):
    cli("split iris.data --out f")
    assert "--force" in mistake("split iris.data --out f")
    assert "another file" in mistake("run diabetes.csv --folds f")
    cli("split iris.data --cv 2 --out f --force")
    assert len(list(Path("f").iterdir())) == 7
    Path("f/notes.txt").write_text("mine")
    assert "other files" in mistake("split iris.data --out f --force")


def test_a_file_managers_traces_do_not_block_the_folder(cli):
    Path("f").mkdir()
    Path("f/.DS_Store").touch()
    cli("split iris.data --cv 2x2 --out f")
    Path("f/repeat_1/.DS_Store").touch()
    cli("split iris.data --cv 2 --out f --force")
    assert len(list(Path("f").iterdir())) == 7


def test_stored_folds_bring_their_column_flags_and_say_they_are_undersampled(cli):
    cli("split sites.tsv --ignore 1-4 --cv 3 --undersample --out f")
    out = cli("run sites.tsv --folds f --model ridge")
    assert "3 features" in out
    assert "stored, undersampled" in out
    assert "sensitivity" in out


def test_the_choice_of_spellings_is_stored_only_when_made(cli):
    cli("split iris.data --out plain")
    assert "spellings" not in Path("plain/folds.json").read_text()
    Path("d.data").write_text(Path("iris.data").read_text().replace("virginica", "Setosa"))
    cli("split d.data --spellings keep --out f")
    assert "3 classes" in cli("run d.data --folds f")
