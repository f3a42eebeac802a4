import errno
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from fastcv.cli import files, result_folder, run
from fastcv.cli.main import main
from fastcv.cli.models import parse_spec
from fastcv.cli.table import delimited
from tests import naive
from tests.cases import scaled


def test_two_kinds_of_folds_stand_side_by_side(cli):
    out = cli("run iris.data --cv 10 --cv loo")
    assert "150 rows, 4 features" in out
    assert "setosa (50)" in out
    assert "scaler + logistic" in out
    (errors,) = (line.split()[2:] for line in out.splitlines() if line.startswith("error rate"))
    assert (errors[1], errors[3]) == ("±", "0.0467")


def test_json_equals_refits_and_repeats_itself(cli):
    first, second = (cli("run iris.data --cv 2x5 --seed 3 --json") for _ in range(2))
    X, y = load_iris(return_X_y=True)
    splits = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=3).split(X, y)
    model = naive.converged(scaled(LogisticRegression()))
    expected = naive.scores(model, X, y, splits, lambda fit, X, y: fit.score(X, y))
    accuracy = first["results"][0]["scores"]["accuracy"]
    assert (accuracy["mean"], accuracy["std"]) == pytest.approx((expected.mean(), expected.std()))
    assert (first["format_version"], first["data"]["rows"]) == (1, 150)
    for output in (first, second):
        del output["results"][0]["seconds"]
    assert first == second


def test_a_continuous_label_gets_ridge_and_press(cli):
    (result,) = cli("run diabetes.csv --cv loo --json")["results"]
    X, y = (part[:60] for part in load_diabetes(return_X_y=True))
    errors = naive.responses(scaled(Ridge()), X, y, naive.leave_out(range(60), 60)) - y
    assert (result["model"], list(result["scores"])) == ("ridge", ["rmse", "q2", "press"])
    assert result["scores"]["press"]["pooled"] == pytest.approx(errors @ errors)


def test_several_models_are_compared(cli):
    output = cli("run iris.data --cv 2x5 --model logistic-ovo --model tree:max_depth=1 --json")
    (pair,) = output["comparisons"][0]["pairs"]
    means = [result["scores"]["accuracy"]["mean"] for result in output["results"]]
    assert pair["difference"] == pytest.approx(means[0] - means[1])
    assert pair["p_holm"] < 0.01


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("iris.data", "logistic-ovr logistic-gd:learning_rate=0.001 ridge lda qda knn svc"),
        ("diabetes.csv", "linear pls pcr:n_components=3 svr knn tree sklearn.linear_model.Lasso"),
    ],
)
def test_every_short_name_runs(cli, file, names):
    output = cli(f"run {file} --cv 3 --json --model " + " --model ".join(names.split()))
    assert [result["model"] for result in output["results"]] == names.split()


def test_parameters_are_literals_or_words():
    spec = parse_spec("logistic:solver=newton-cg,C=inf,class_weight={1:2,-1:1},warm_start=true")
    expected = {"solver": "newton-cg", "C": np.inf, "class_weight": {1: 2, -1: 1}}
    assert spec.params == {**expected, "warm_start": True}


SITES = (
    "run sites.tsv --ignore 1-3 --undersample --cv 4 --model random-forest:n_estimators=9 --out o"
)


def test_a_result_folder_keeps_each_folds_rows(cli):
    (result,) = cli(f"{SITES} --json")["results"]
    (folder,) = Path("o").glob("random-forest*")
    tables = [pd.read_csv(folder / f"fold_{i}/predictions.csv") for i in (1, 2, 3, 4)]
    table = pd.concat(tables).sort_values("row")
    assert table["row"].tolist() == list(range(1, 84))
    assert table.iloc[:, 1].tolist() == [f"'=a{1001 + i}" for i in range(83)]
    sensitivity = (table["prediction"][table["truth"] == 1] == 1).mean()
    assert result["scores"]["sensitivity"]["pooled"] == pytest.approx(sensitivity)
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["seed"], len(summary["data"]["sha256"])) == (0, 64)
    assert (folder / "roc.png").stat().st_size > 1000


def test_the_same_run_is_reused_and_another_is_added(cli, monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda _: None)
    first = cli(f"{SITES} --json")
    with monkeypatch.context() as patch:
        patch.setattr(run, "evaluate_request", None)
        assert cli(f"{SITES} --json") == first
    assert "plot" in cli(f"{SITES} --seed 1").splitlines()[-1]
    assert cli(f"{SITES} --json --force") != first
    assert len(Path("o/log.txt").read_text().splitlines()) == 3
    assert len(list(Path("o").iterdir())) == 4  # two folders, the log and the summary


def test_force_spares_the_users_own_files(cli, mistake):
    cli("run diabetes.csv --cv 2 --out o")
    (next(Path("o").glob("ridge*")) / "notes.txt").write_text("mine")
    assert "notes.txt" in mistake("run diabetes.csv --cv 2 --out o --force")


def test_predicting_one_class_throughout_has_an_mcc_of_zero(cli):
    (result,) = cli("run sites.tsv --ignore 1-3 --cv 3 --model logistic:C=1e-9 --json")["results"]
    assert result["scores"]["matthews_corrcoef"] == {"mean": 0, "std": 0, "pooled": 0}


def test_leave_one_out_writes_one_table(cli):
    cli("run diabetes.csv --cv loo --out o")
    (table,) = Path("o").rglob("predictions.csv")
    assert len(pd.read_csv(table)) == 60


def test_a_failed_write_leaves_what_was_there(tmp_path):
    (target := tmp_path / "kept").write_text("old")

    def write():
        with files.atomically(target) as path:
            path.write_text("new")
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_only_text_that_a_spreadsheet_would_run_is_guarded():
    table = files.escape_formulas(
        pd.DataFrame({"@a": ["=1", "-1", "-x", "+1e3", "a=b"], "b": -1.5})
    )
    assert table.to_dict("list") == {"'@a": ["'=1", "-1", "'-x", "+1e3", "a=b"], "b": [-1.5] * 5}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run nothing.csv", "nothing.csv"),
        ("run iris.data --cv often", "unknown cv"),
        ("run iris.data --cv 200", "n_splits=200"),
        ("run iris.data --model forest", "unknown model"),
        ("run iris.data --model os.system", "not a scikit-learn estimator"),
        ("run iris.data --model svc:C=print(1)", "literal"),
        ("run iris.data --model svc:depth=1", "depth"),
        ("run iris.data --model svc:C=-1", "'C' parameter"),
        ("run iris.data --model pls", "can't predict classes"),
        ("run iris.data --scoring acuracy", "accuracy"),
        ("run iris.data --model lda --model knn:n_neighbors=200", "knn:n_neighbors=200, 10x10:"),
        ("run iris.data --grid C=1,2 --grid C=3", "twice"),
        ("run iris.data --grid c=1,2", "there are C, "),
        ("run iris.data --model svc:C=5 --grid C=1,2", "fixes C"),
        ("run iris.data --permutations 0", "--permutations"),
        ("run iris.data --scoring calibration_slope --permutations 9", "higher or lower is better"),
        ("run iris.data --seed -1", "--seed"),
        ("run diabetes.csv --undersample", "needs classes"),
        ("run iris.data --folds .", "folds.json"),
        ("components iris.data", "is text"),
        ("split iris.data", "--out"),
    ],
)
def test_a_mistake_gets_one_line(mistake, line, cause):
    assert cause in mistake(line)


def test_components_prints_the_table_and_saves_it(cli, mistake):
    out = cli("components diabetes.csv --model pcr --max 4 --out o")
    assert "<- chosen" in out
    assert pd.read_csv("o/pcr_press.csv")["components"].tolist() == [0, 1, 2, 3, 4]
    assert Path("o/pcr_press.png").exists()
    assert "--force" in mistake("components diabetes.csv --model pcr --out o")


def test_a_spreadsheets_day_numbers_are_dates(cli):
    pd.read_csv("diabetes.csv").assign(visit_date=range(45000, 45060)).to_csv("d.csv", index=False)
    assert "Ignored as dates: visit_date" in cli("run d.csv --label target --cv 2")


def test_a_grid_is_tuned_in_each_fold_and_permutations_give_a_p_value(cli, mistake):
    line = "run iris.data --cv 3 --grid C=0.0001,10 --permutations 19"
    (result,) = cli(f"{line} --json")["results"]
    assert (result["engine"], result["best_params"]) == ("logistic", [{"C": 10}] * 3)
    assert result["permutation_test"]["p_value"] == 0.05
    assert result["permutation_test"]["score"] == pytest.approx(
        result["scores"]["accuracy"]["mean"]
    )
    assert "p-value, 19 permutations" in cli(line)
    assert "depth" in mistake("run iris.data --grid depth=1,2")


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:Only one class")
def test_a_metric_that_some_folds_lack_is_tested_as_it_is_shown(cli):
    line = "run sites.tsv --ignore 1-3 --cv 40 --scoring auc --permutations 3"
    (result,) = cli(f"{line} --json")["results"]
    test = result["permutation_test"]
    assert test["score"] == pytest.approx(result["scores"]["roc_auc"]["pooled"])
    assert test["p_value"] == 1 / 4


def test_a_permutation_test_follows_the_positive_class(cli):
    line = "run sites.tsv --ignore 1-3 --cv 3 --positive -1 --scoring specificity --permutations 3"
    (result,) = cli(f"{line} --json")["results"]
    assert result["permutation_test"]["score"] == pytest.approx(
        result["scores"]["specificity"]["pooled"]
    )


def test_a_large_file_that_pandas_opens_itself_reads_the_same(cli, monkeypatch):
    # Before pandas 3.1, the parser for large files rounds numbers of 17 digits differently.
    lines = pd.read_csv("diabetes.csv").to_csv(index=False, float_format="%.6f").splitlines(True)
    Path("d.csv").write_text("".join(['"A title"\n', "\n", *lines[:9], "\n", *lines[9:]]))
    small = cli("run d.csv --cv 3 --json")
    monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)
    large = cli("run d.csv --cv 3 --json")
    assert (large["data"], large["results"][0]["scores"]) == (
        small["data"],
        small["results"][0]["scores"],
    )


@pytest.mark.parametrize("command", ["run", "split", "components"])
def test_an_unusable_folder_is_noticed_before_any_work(cli, capsys, command):
    assert main(f"{command} diabetes.csv --cv 2 --out iris.data/o".split()) == 2
    out, err = capsys.readouterr()
    assert (out, "can't write" in err, "iris.data" in err) == ("", True, True)


def test_a_failed_write_still_prints_the_scores(cli, capsys, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(result_folder, "_write_tables", full)
    assert main(["run", "iris.data", "--cv", "2", "--out", "o"]) == 2
    out, err = capsys.readouterr()
    assert ("error rate" in out, "Wrote" in out) == (True, False)
    assert re.search(r"can't write o.logistic_2_\w+: No space", err)


def test_failing_models_leave_the_others_results(cli, capsys, monkeypatch):
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda *_: 1 / 0)
    models = "--jobs 1 --model tree --model lda --model knn:n_neighbors=200 --model qda"
    assert main(f"run iris.data --cv 3 --json {models}".split()) == 2
    out, err = capsys.readouterr()
    assert [result["model"] for result in json.loads(out)["results"]] == ["lda", "qda"]
    assert len(json.loads(out)["comparisons"]) == 1
    assert [line.split()[2] for line in err.splitlines()] == ["tree,", "knn:n_neighbors=200,"]


def test_a_result_of_another_reading_stays_and_is_not_reused(cli):
    cli("run diabetes.csv --cv 2 --out o")
    (summary,) = Path("o").glob("*/summary.json")
    summary.write_text(summary.read_text().replace('features": 10', 'features": 9'))
    assert "Wrote" in cli("run diabetes.csv --cv 2 --out o")
    assert len([*Path("o").glob("*/summary.json")]) == 2


def test_a_file_managers_traces_do_not_block_force(cli):
    cli("run diabetes.csv --cv 2 --out o")
    (summary,) = Path("o").glob("*/summary.json")
    (summary.parent / ".DS_Store").touch()
    assert "Wrote" in cli("run diabetes.csv --cv 2 --out o --force")


def test_least_squares_takes_columns_of_any_scale(cli):
    table = pd.read_csv("diabetes.csv")
    table.assign(bmi=table["bmi"] * 1e-9).to_csv("tiny.csv", index=False)
    (plain,) = cli("run diabetes.csv --model linear --cv loo --json")["results"]
    (tiny,) = cli("run tiny.csv --model linear --cv loo --json")["results"]
    assert tiny["engine"] == "ridge"
    assert tiny["scores"]["press"] == pytest.approx(plain["scores"]["press"])


def test_a_reason_names_what_the_command_can_change(cli):
    line = "run iris.data --cv loo --model random-forest:n_estimators=1"
    assert "with random_state=None" in cli(line)
    assert "exact in distribution" in cli(f"{line},random_state=None")


def test_neighbours_behind_the_scaler_are_fast(cli):
    assert "neighbours" in cli("run iris.data --model knn --cv loo").partition("engine")[2]


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *[("linear-svc", "linear_svm"), ("svc", "svm"), ("pls-da", "pls")],
        *[("logistic-l1:C=2", "logistic_l1"), ("naive-bayes", "naive_bayes")],
        *[("lasso:alpha=0.1", "lasso"), ("elastic-net", "lasso"), ("poisson", "glm")],
    ],
)
def test_each_short_name_has_its_engine(cli, name, engine):
    data = "diabetes.csv" if engine in ("lasso", "glm") else "sites.tsv --ignore 1-3"
    assert cli(f"run {data} --model {name} --cv 3 --json")["results"][0]["engine"] == engine


def test_a_model_of_counts_gets_no_scaler(cli):
    out = cli("run iris.data --model sklearn.naive_bayes.MultinomialNB --cv 3 --json")
    assert out["results"][0]["engine"] == "naive_bayes"


def test_several_targets_keep_their_names(cli):
    line = "run diabetes.csv --label bmi,target --cv 3"
    (report,) = cli(f"{line} --json")["results"]
    by_target = {line["target"]: line["scores"]["rmse"] for line in report["target_scores"]}
    assert by_target["bmi"] < 0.1
    assert by_target["target"] > 10
    assert f"target  {by_target['target']:.4f}" in cli(line)
