from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fastcv
from tests.cases import scaled

RUN = "run rare.csv --cv 2x3 --model logistic --model naive-bayes"


@pytest.fixture(autouse=True)
def _rare_file(cli):
    label = (np.arange(300) % 20 == 0).astype(int)
    values = np.random.default_rng(0).normal(size=(300, 3)) + label[:, None]
    pd.DataFrame(values).add_prefix("c").assign(label=label).to_csv("rare.csv", index=False)


def test_the_printed_interval_and_comparison_lead_with_auc(cli):
    printed = cli(RUN)
    assert "pooled AUC, 95%" in printed
    assert "Differences in roc_auc" in printed
    assert "Differences in accuracy" in cli(f"{RUN} --scoring acc,auc")


def test_json_leads_with_auc(cli):
    found = cli(f"{RUN} --json")
    first = found["results"][0]
    assert first["interval"]["metric"] == "roc_auc"
    assert first["auc_interval"] == first["interval"]
    assert found["auc_comparisons"] == found["comparisons"]
    areas = [result["scores"]["roc_auc"]["pooled"] for result in found["results"]]
    (pair,) = found["auc_comparisons"][0]["pairs"]
    assert pair["difference"] == pytest.approx(areas[0] - areas[1])


def test_auc_tunes_and_tests_too(cli):
    line = "run rare.csv --cv 3 --grid C=0.01,0.001 --permutations 19 --json"
    (found,) = cli(line)["results"]
    (by_auc,) = cli(f"{line} --scoring AUC")["results"]
    assert found["best_params"] == by_auc["best_params"]
    assert found["permutation_test"] == by_auc["permutation_test"]
    assert found["permutation_test"]["p_value"] == 1 / 20


@pytest.mark.parametrize("cv", ["loo", "2x3"])
def test_the_command_and_python_agree(cli, cv):
    table = pd.read_csv("rare.csv")
    table["label"] = table["label"].map({0: 2, 1: 1})
    table.to_csv("coded.csv", index=False)
    (printed,) = cli(f"run coded.csv --cv {cv} --json")["results"]
    model = scaled(LogisticRegression())
    X = table.drop(columns="label")
    result = fastcv.evaluate(model, X, table["label"], cv=cv, scoring=[*printed["scores"]])
    for name, score in printed["scores"].items():
        assert score["pooled"] == pytest.approx(result.pooled_scores[name].mean())
    interval = printed["interval"]
    assert (interval["low"], interval["high"]) == pytest.approx(result.interval("roc_auc"))


def test_short_names_are_taken_in_any_case(cli):
    scores = cli("run rare.csv --cv 3 --json --scoring ACC,Sn,sp,MCC,AUC")["results"][0]["scores"]
    assert [*scores] == ["accuracy", "sensitivity", "specificity", "matthews_corrcoef", "roc_auc"]
    assert "AUC (one-vs-rest)" in cli("run iris.data --cv 3 --scoring AUC")


def test_the_summary_has_every_run_in_the_folder(cli):
    results = cli(f"{RUN} --out results --json")["results"]
    cli("run rare.csv --cv 3 --model lda --out results")
    table = pd.read_csv("results/summary.csv", index_col="model")
    assert [*table.index] == ["lda", "logistic", "naive-bayes"]
    for result in results:
        line = table.loc[result["model"]]
        assert line["roc_auc_mean"] == pytest.approx(result["scores"]["roc_auc"]["mean"])
        assert line["roc_auc_low"] == pytest.approx(result["auc_interval"]["low"])


@pytest.mark.filterwarnings("default:.*is not fastcv")
def test_a_summary_of_the_users_own_is_kept(cli):
    Path("results").mkdir()
    Path("results/summary.csv").write_text("mine\n")
    cli("run rare.csv --cv 3 --out results")
    assert Path("results/summary.csv").read_text() == "mine\n"


def test_permutations_pool_a_metric_that_one_row_lacks(cli):
    (result,) = cli("run rare.csv --cv loo --scoring auc --permutations 4 --json")["results"]
    assert result["permutation_test"]["score"] == pytest.approx(
        result["scores"]["roc_auc"]["pooled"]
    )
