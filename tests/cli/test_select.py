from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import (
    RepeatedKFold,
    RepeatedStratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from fastcv.cli.main import main
from fastcv.cli.selection_path import PathStep, SelectionPath
from fastcv.cli.table import matrix


def write_signal(path="signal.csv"):
    """Write 90 rows whose label depends on the columns a and c, and return their table."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(90, 5)), columns=[*"abcde"])
    table["label"] = (2 * table["a"] - table["c"] + rng.normal(size=90) > 0).astype(int)
    table.to_csv(path, index=False)
    return table


def nested_score(output):
    return output["nested"]["scores"][output["metric"]]["pooled"]


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_path_and_nested_score_are_scikit_learns_with_imputation_in_each_fold(cli, direction):
    table = write_signal()
    table.loc[::4, "a"] = np.nan
    table.to_csv("signal.csv", index=False)
    output = cli(
        f"select signal.csv --missing impute --scoring log_loss --features 3 --cv 2 --seed 4 "
        f"--direction {direction} --json"
    )

    X = table.drop(columns="label")
    y = table["label"]
    converged = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    model = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), converged)
    inner = RepeatedStratifiedKFold(n_splits=5, n_repeats=1, random_state=4)
    outer = RepeatedStratifiedKFold(n_splits=2, n_repeats=1, random_state=4)

    def select(X, y):
        selector = TolerantSelector(
            model, n_features_to_select=3, direction=direction, scoring="neg_log_loss", cv=inner
        )
        return selector.fit(X, y).get_feature_names_out().tolist()

    selected = select(X, y)
    assert output["selected"] == selected
    inner_scores = cross_val_score(model, X[selected], y, cv=inner, scoring="neg_log_loss")
    assert output["path"][-1]["score"] == pytest.approx(-inner_scores.mean(), rel=1e-5)

    held_out = np.empty((len(y), 2))
    for train, test in outer.split(X, y):
        columns = X[select(X.iloc[train], y[train])]
        held_out[test] = model.fit(columns.iloc[train], y[train]).predict_proba(columns.iloc[test])
    assert nested_score(output) == pytest.approx(log_loss(y, held_out), rel=1e-5)


class TolerantSelector(SequentialFeatureSelector):
    """scikit-learn's selector, which lets missing values through to a pipeline's imputer."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def test_on_noise_the_path_looks_good_and_the_nested_score_is_chance(cli):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(80, 150))).add_prefix("x")
    noise.assign(label=np.arange(80) % 2).to_csv("noise.csv", index=False)
    output = cli("select noise.csv --features 6 --json")
    assert max(step["score"] for step in output["path"]) > 0.7
    assert nested_score(output) == pytest.approx(0.5, abs=0.12)


def test_the_score_on_all_features_is_that_of_run(cli):
    flags = "sites.tsv --ignore 1-3 --positive -1 --scoring SP --undersample --cv 3 --seed 2 --json"
    (result,) = cli(f"run {flags}")["results"]
    baseline = cli(f"select {flags}")["all_features"]
    assert baseline["scores"] == result["scores"]
    assert baseline["undersampled"]


def test_stored_folds_give_the_same_selection_as_the_flags_that_made_them(cli):
    flags = "--ignore 1-3 --undersample --cv 3"
    cli(f"split sites.tsv {flags} --out folds")
    stored = cli("select sites.tsv --folds folds --json")
    direct = cli(f"select sites.tsv {flags} --json")
    assert stored["path"] == direct["path"]
    assert nested_score(stored) == nested_score(direct)


def test_groups_stay_whole_in_the_inner_folds_too(cli, monkeypatch):
    write_signal().assign(site=np.arange(90) // 6).to_csv("signal.csv", index=False)
    make_request = fastcv.SequentialFeatureSelector._request
    inner_folds = []

    def record(*arguments):
        request = make_request(*arguments)
        inner_folds.append((request.folds, request.split_params["groups"]))
        return request

    monkeypatch.setattr(fastcv.SequentialFeatureSelector, "_request", record)
    cli("select signal.csv --group site --cv 3 --features 1")
    assert {folds.n_rows == 90 for folds, _ in inner_folds} == {True, False}
    for folds, groups in inner_folds:
        for fold in range(len(folds)):
            assert set(groups[folds.train(fold)]).isdisjoint(groups[folds.test_sets[fold]])


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_without_a_number_it_keeps_no_feature_that_gains_nothing(cli, direction):
    write_signal().assign(b=1.0, d=2.0, e=3.0).to_csv("signal.csv", index=False)
    output = cli(f"select signal.csv --direction {direction} --scoring auc --cv 2 --json")
    assert output["selected"] == ["a", "c"]
    assert output["path"][0]["action"] == {"forward": "add", "backward": "start"}[direction]


def test_the_units_of_the_label_do_not_change_where_it_stops(cli):
    table = pd.read_csv("diabetes.csv")
    table.assign(target=table["target"] * 1e-9).to_csv("small.csv", index=False)
    flags = "--scoring mse --cv 2 --json"
    selected = cli(f"select diabetes.csv {flags}")["selected"]
    assert len(selected) > 1
    assert cli(f"select small.csv {flags}")["selected"] == selected


def test_floating_undoes_a_step(cli):
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.normal(size=(4, 60))
    label = a + b + 0.3 * c
    columns = {"a": a, "b": b, "c": c, "proxy": a + b + 0.7 * noise, "d": rng.normal(size=60)}
    table = pd.DataFrame(columns).assign(label=label + 0.01 * rng.normal(size=60))
    table.to_csv("d.csv", index=False)
    path = cli("select d.csv --model linear --features 4 --floating --cv 2 --json")["path"]
    assert ("drop", "proxy") in [(step["action"], step["feature"]) for step in path]


def test_rmse_is_pooled_over_the_inner_folds(cli):
    output = cli("select diabetes.csv --features 2 --cv 2 --json")
    table = pd.read_csv("diabetes.csv")
    model = make_pipeline(StandardScaler(), Ridge())
    inner = RepeatedKFold(n_splits=5, n_repeats=1, random_state=0)
    predicted = cross_val_predict(model, table[output["selected"]], table["target"], cv=inner)
    rmse = np.sqrt(mean_squared_error(table["target"], predicted))
    assert output["metric"] == "rmse"
    assert output["path"][-1]["score"] == pytest.approx(rmse)


@pytest.mark.parametrize(
    ("flags", "metric"),
    [
        ("diabetes.csv --scoring neg_mean_absolute_error", "mae"),
        ("diabetes.csv --scoring neg_median_absolute_error", "median_absolute_error"),
        ("iris.data --scoring error_rate", "error_rate"),
    ],
)
def test_a_loss_has_its_natural_name_and_sign(cli, flags, metric):
    output = cli(f"select {flags} --features 2 --cv 3 --json")
    assert output["metric"] == metric
    assert nested_score(output) > 0
    assert output["path"][-1]["score"] == pytest.approx(nested_score(output), rel=0.6)
    assert "neg_" not in cli(f"select {flags} --features 2 --cv 3")


def test_auc_selects_where_a_class_is_rare(cli):
    table = write_signal()
    table.assign(label=(table["a"] > 1).astype(int)).to_csv("signal.csv", index=False)
    assert "Report the nested score: AUC" in cli("select signal.csv --cv 2")


def test_the_output_calls_the_path_optimistic_and_ends_with_the_nested_score(cli):
    out = cli("select iris.data --features 1 --cv 3")
    score = nested_score(cli("select iris.data --features 1 --cv 3 --json"))
    assert "These scores are optimistic" in out
    assert "Selected 1 feature: column 4\n" in out
    assert out.endswith(f"Report the nested score: accuracy {score:.4f}\n")


def test_it_says_when_only_the_last_feature_was_left_out(cli):
    write_signal()
    assert "always leaves out" in cli("select signal.csv --ignore b,d,e --cv 2")


def test_a_tree_is_refitted(cli):
    output = cli("select iris.data --model tree --features 1 --cv 2 --jobs 1 --json")
    assert output["nested"]["engine"] == "refit"
    assert "DecisionTreeClassifier" in output["nested"]["reason"]


def test_a_sparse_libsvm_file_gives_the_selection_of_a_dense_one(cli, monkeypatch):
    table = write_signal()
    dump_svmlight_file(table.drop(columns="label"), table["label"], "d.svm", zero_based=False)
    monkeypatch.setattr(matrix, "_MAX_DENSE_CELLS", 0)
    output = cli("select d.svm --features 2 --scoring auc --cv 2 --json")
    assert output["selected"] == ["feature 1", "feature 3"]


def test_pls_goes_backward(cli):
    output = cli("select diabetes.csv --model pls --direction backward --features 8 --cv 2 --json")
    assert [step["n_features"] for step in output["path"]] == [10, 9, 8]


@pytest.mark.filterwarnings("ignore:qda has no score", "ignore:The covariance matrix")
def test_a_model_that_fails_on_all_features_can_still_go_forward(cli):
    table = write_signal()
    table.assign(e=table["a"]).to_csv("signal.csv", index=False)
    assert cli("select signal.csv --model qda --features 1 --cv 2 --json")["selected"] == ["a"]


def test_out_gets_the_path_and_a_plot_and_is_not_overwritten(cli, mistake):
    write_signal().rename(columns={"a": "=cmd()\x1b[2J $^$"}).to_csv("signal.csv", index=False)
    line = "select signal.csv --features 2 --cv 2 --out o"
    assert cli(line).replace("\n", "").isprintable()
    written = pd.read_csv("o/logistic_forward.csv")
    assert written.columns.tolist() == ["step", "action", "feature", "n_features", "accuracy"]
    assert written["feature"][0].startswith("'=cmd()")
    assert Path("o/logistic_forward.png").exists()
    assert "--force" in mistake(line)
    assert len(cli(f"{line} --force --json")["selected"]) == 2


def test_names_in_the_plot_are_plain_text():
    step = PathStep(1, "add", feature="$x$\x1b", n_features=1, score=0.5)
    ax = Figure().subplots()
    SelectionPath("accuracy", [step], selected=[]).plot(ax, nested_score=None)
    assert [text.get_text() for text in ax.texts] == [r"+ \$x\$\x1b"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("iris.data --features 0", "--features"),
        ("iris.data --features 7", "--features is 7, and iris.data has 4 features"),
        ("iris.data --features 4", "at most 3"),
        ("iris.data --ignore 1-3", "only one feature"),
        ("sites.tsv --label 3", "'column 3' has only one class"),
        ("iris.data --scoring acuracy", "Did you mean 'accuracy'"),
        ("diabetes.csv --scoring bogus", "unknown metric"),
        ("iris.data --scoring rmse", "needs a regressor"),
        ("iris.data --scoring acc,auc", "one metric"),
        ("sites.tsv --scoring calibration_slope", "not better"),
        ("diabetes.csv --scoring press", "--scoring mse"),
        ("iris.data --model lda --model knn", "one --model"),
        ("diabetes.csv --model pls", "--direction backward with --features 2"),
        ("diabetes.csv --model pcr --direction backward", "pcr:n_components=1"),
        ("iris.data --out iris.data/o", "can't write"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(cli, capsys, flags, cause):
    try:
        status = main(["select", *flags.split()])
    except SystemExit as stop:
        status = stop.code
    out, err = capsys.readouterr()
    (message,) = err.splitlines()
    assert status == 2
    assert out == ""
    assert cause in message


@pytest.mark.parametrize(
    ("model", "cause"), [("svc:C=-1", "'C' parameter"), ("knn:n_neighbors=200", "n_neighbors")]
)
def test_a_model_that_cannot_be_fitted_gives_its_own_error(mistake, model, cause):
    message = mistake(f"select iris.data --model {model} --jobs 1")
    assert cause in message
    assert "fits failed" not in message


@pytest.mark.filterwarnings("default")
def test_a_subset_that_cannot_be_fitted_is_passed_over_without_a_traceback(cli, capsys):
    write_signal().assign(b=0.0).to_csv("signal.csv", index=False)
    assert main(["select", "signal.csv", "--model=lda", "--cv=2", "--features=1"]) == 0
    printed = capsys.readouterr()
    assert "Selected 1 feature: a" in printed.out
    assert "fits failed" in printed.err
    assert 'File "' not in printed.err
