import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fastcv
from tests.cases import scaled

RUN = "run patients.csv --scoring auc,calibration_slope"


@pytest.fixture
def table(cli):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 3))
    label = (values[:, 0] + rng.normal(size=120) > 0).astype(int)
    wards = np.arange(120) // 4
    table = pd.DataFrame(values).add_prefix("c").assign(ward=wards, label=label)
    table.to_csv("patients.csv", index=False)
    return table


@pytest.mark.parametrize("flag", ["--ignore", "--group"])
def test_the_report_has_the_optimism_of_evaluate(cli, table, flag):
    (report,) = cli(f"{RUN} {flag} ward --cv bootstrap:20 --json")["results"]
    expected = fastcv.evaluate(
        scaled(LogisticRegression()),
        table[["c0", "c1", "c2"]],
        table["label"],
        cv="bootstrap:20",
        scoring=["roc_auc", "calibration_slope"],
        groups=table["ward"] if flag == "--group" else None,
    ).optimism
    assert pd.DataFrame(report["optimism"]).T.to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.usefixtures("table")
def test_the_optimism_is_printed_stored_and_reused(cli):
    line = f"{RUN} --ignore ward --cv bootstrap:5 --cv 3 --out results"
    printed = cli(line)
    again = cli(line)
    corrected = pd.read_csv("results/summary.csv").set_index("cv")["roc_auc_corrected"]
    row, slope_row = printed.partition("Optimism of logistic, bootstrap:5")[2].splitlines()[2:4]
    assert row.split()[4] == f"{corrected['bootstrap:5']:.4f}"
    assert slope_row.split()[1::4] == ["-", "-"]
    assert "bootstrap:5, out of bag" in printed
    assert "Reused" in again
    assert row in again


@pytest.mark.usefixtures("table")
def test_stored_resamples_give_the_same_optimism(cli):
    cli("split patients.csv --ignore ward --cv bootstrap:5 --out folds")
    (stored,) = cli(f"{RUN} --folds folds --json")["results"]
    (made,) = cli(f"{RUN} --ignore ward --cv bootstrap:5 --json")["results"]
    assert stored["optimism"]["roc_auc"] == pytest.approx(made["optimism"]["roc_auc"])


@pytest.mark.usefixtures("table")
def test_a_grid_is_not_tuned_on_copies_of_its_training_rows(cli):
    line = "run patients.csv --ignore ward --model knn --grid n_neighbors=1,15 --cv bootstrap:10"
    (report,) = cli(f"{line} --json")["results"]
    assert sum(params["n_neighbors"] == 15 for params in report["best_params"]) >= 6


@pytest.mark.usefixtures("table")
def test_a_selection_is_validated_on_resamples(cli):
    printed = cli("select patients.csv --ignore ward --features 1 --cv bootstrap:5")
    assert "Optimism of with selection" in printed
    line = "select patients.csv --ignore ward --features 1 --cv bootstrap:5 --scoring log_loss"
    nested = cli(f"{line} --json")["nested"]
    assert 0 < nested["optimism"]["log_loss"]["apparent"] < 1


@pytest.mark.usefixtures("table")
def test_resamples_are_not_undersampled(mistake):
    assert "bootstrap" in mistake(f"{RUN} --cv bootstrap:5 --undersample")
