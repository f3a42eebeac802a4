import pytest
from sklearn.datasets import load_iris

from fastcv.cli.models import parse_spec

NAMES = ["logistic", "logistic-ovr", "logistic-ovo", "sklearn.linear_model.LogisticRegression"]


def results(cli, flags):
    return cli(f"run iris.data --cv 3 --json {flags}")["results"]


@pytest.mark.parametrize("name", NAMES)
def test_alpha_is_one_over_c(cli, name):
    by_c, by_alpha, default = results(
        cli, f"--model {name}:C=0.01 --model {name}:alpha=100 --model {name}"
    )
    assert by_c["scores"] == by_alpha["scores"] != default["scores"]
    assert (by_alpha["model"], by_c["reason"]) == (f"{name}:alpha=100", None)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("grid", "best"), [("C=1e-4,49", "C=49"), ("alpha=1e4,0.03", "alpha=0.03")]
)
def test_a_grid_reports_the_parameter_as_it_was_typed(cli, name, grid, best):
    (tuned,), (fixed,) = (
        results(cli, f"--model {name}{x}") for x in (f" --grid {grid}", f":{best}")
    )
    parameter, value = best.split("=")
    assert tuned["best_params"] == [{parameter: float(value)}] * 3
    assert f"Chosen (in how many folds): {best} (3)." in tuned["notes"]
    assert tuned["scores"]["accuracy"] == fixed["scores"]["accuracy"]
    assert tuned["engine"] == fixed["engine"]


@pytest.mark.parametrize(
    ("flags", "tuned"),
    [
        ("--grid C=1,9 --model svc --model logistic", [["C"], ["C"]]),
        ("--grid alpha=1,9 --model ridge --model logistic", [["alpha"], ["alpha"]]),
        ("--grid alpha=1,9 --grid C=1,9 --model ridge --model logistic", [["alpha"], ["C"]]),
        ("--grid alpha=1,9 --model ridge --model logistic:C=2", [["alpha"], []]),
        ("--grid C=1,9 --model svc --model logistic:alpha=2", [["C"], []]),
    ],
)
def test_each_model_takes_its_own_share_of_the_grid(cli, flags, tuned):
    found = results(cli, flags)
    assert [list((result["best_params"] or [{}])[0]) for result in found] == tuned


def coefficients(params):
    X, y = load_iris(return_X_y=True)
    (model,) = parse_spec(f"logistic:{params}").variants(seed=0, scale=True)
    return model.fit((X - X.mean(axis=0))[50:], y[50:]).coef_[0]


@pytest.mark.filterwarnings("ignore:The solver 'liblinear' was deprecated")
@pytest.mark.parametrize(
    ("params", "n_zeros"),
    [
        ("penalty=l1,solver=liblinear,C=0.1", 3),
        ("penalty=l2,C=0.1", 0),
        ("penalty=elasticnet,l1_ratio=1,solver=saga,alpha=10", 3),
    ],
)
def test_penalty_chooses_the_norm(params, n_zeros):
    assert (coefficients(params) == 0).sum() == n_zeros


@pytest.mark.parametrize("params", ["penalty=none", "alpha=0", "C=inf"])
def test_there_are_three_ways_to_no_penalty(params):
    tight = "solver=newton-cholesky,tol=1e-10"
    assert coefficients(f"{params},{tight}") == pytest.approx(coefficients(f"C=1e12,{tight}"))


def test_penalty_can_be_tuned(cli):
    model = "logistic:solver=saga,C=0.001,max_iter=999"
    (result,) = results(cli, f"--model {model} --grid penalty=l1,l2")
    assert result["best_params"] == [{"penalty": "l2"}] * 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model logistic:C=1,alpha=1", "not both"),
        ("--model logistic:C=0", "'C' parameter must be a number above 0"),
        ("--model logistic:alpha=big", "'alpha' parameter"),
        ("--grid C=1,-1", "'C' parameter"),
        ("--grid C=1,2 --grid alpha=1,2", "given already"),
        ("--model logistic:alpha=2 --grid C=1,2", "given already"),
        ("--model logistic:penalty=l3", "l3"),
    ],
)
def test_a_bad_strength_is_named_as_it_was_typed(mistake, flags, cause):
    assert cause in mistake(f"run iris.data --cv 2 {flags}")
