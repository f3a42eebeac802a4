import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize(("name", "step"), [("Id", 1), ("patient_id", 17)])
def test_an_id_does_not_give_a_sorted_label_away(cli, name, step):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=[*"abc"])
    noise.insert(0, name, np.arange(1, 101) * step)
    noise.assign(y=np.arange(100) // 50).to_csv("d.csv", index=False)

    def accuracy(flags):
        out = cli(f"run d.csv --model lda --cv 5 --scoring accuracy --json {flags}")
        return out["results"][0]["scores"]["accuracy"]["pooled"]

    assert accuracy("") == accuracy("--ignore 1") < 0.65
    assert accuracy(f"--keep {name}") > 0.9


def test_fold_files_remember_how_the_columns_were_read(cli):
    frame = pd.DataFrame({"id": range(20), "k": [1, 2, 3, -9] * 5, "y": [0] * 10 + [1] * 10})
    frame.to_csv("d.csv", index=False)
    flags = "--keep id --categorical k --missing-value -9 --missing drop"
    cli(f"split d.csv --cv 2 --out folds {flags}")
    data = cli("run d.csv --folds folds --model tree --jobs 1 --json")["data"]
    assert (data["rows"], data["encoded_features"]) == (15, 4)
