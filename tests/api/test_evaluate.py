import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.svm import SVC

from fastcv import evaluate
from tests import naive
from tests.cases import assert_within_contract, logits_of, scaled, two_classes

X, y = two_classes()
X = X.round()  # exact in every dtype
MODEL = scaled(LogisticRegression())
INPUTS = {
    "plain": (X, y),
    "fortran": (np.asfortranarray(X), y),
    "strided": (np.repeat(X, 2, axis=1)[:, ::2], y.astype(float)),
    "float32": (X.astype(np.float32), y.astype(np.uint8)),
    "integers": (X.astype(int), y.astype(bool)),
    "big-endian": (X.astype(">f8"), y),
    "read-only": (np.broadcast_to(X, X.shape), np.broadcast_to(y, y.shape)),
    "lists": (X.tolist(), np.array(["a", "b"])[y].tolist()),
    "pandas": (pd.DataFrame(X, index=range(60, 0, -1)), pd.Series(y).map({0: "a", 1: "b"})),
    "categorical": (pd.DataFrame(X).astype("Float64"), pd.Series(y, dtype="category")),
    "object labels": (X, pd.Series(y == 1, dtype="boolean")),
    "polars": (pl.DataFrame(X), pl.Series(np.array(["a", "b"])[y])),
}


@pytest.mark.parametrize("data", INPUTS.values(), ids=INPUTS)
def test_every_kind_of_input_gives_the_same_and_is_unchanged(data):
    weight = 1.0 + np.arange(60) % 2
    before = [np.array(part) for part in (*data, weight)]
    result = evaluate(MODEL, *data, cv="loo", sample_weight=weight, verify=1)
    assert (result.engine, result.n_rescued, result.n_verified) == ("logistic", 0, 1)
    expected = evaluate(MODEL, X, y, cv="loo", sample_weight=weight)
    assert_within_contract(logits_of(result), logits_of(expected))
    assert result.predictions["truth"].tolist() == list(data[1])
    for now, then in zip((*data, weight), before, strict=True):
        assert_array_equal(np.array(now), then)


def test_model_is_unchanged():
    model = scaled(LogisticRegression())
    before = pickle.dumps(model)
    evaluate(model, X, y, cv=3, verify=2)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": np.where(X == 1, np.nan, X)}, "NaN"),
        ({"X": np.where(X == 1, np.inf, X)}, "infinity"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"X": X[:, 0]}, "2D"),
        ({"y": np.where(y, np.nan, 0)}, "NaN"),
        ({"y": np.zeros(60)}, "one class"),
        ({"y": y[1:]}, "y has length 59"),
        ({"groups": y[1:]}, "groups has length 59"),
        ({"sample_weight": np.full(60, np.nan)}, "sample_weight"),
        ({"cv": 61}, "n_splits=61"),
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": "lou"}, "unknown cv 'lou'"),
        ({"cv": None}, "unknown cv None"),
        ({"cv": 0.3}, "unknown cv 0.3"),
        ({"cv": "2x3", "scoring": make_scorer(f1_score, pos_label=7)}, "pos_label=7"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0, 1], [60])]}, "row 60"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"pos_label": 2}, "pos_label=2"),
        ({"engine": "quick"}, "engine"),
        ({"rtol": 0}, "rtol"),
        ({"verify": -1}, "verify"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"model": LogisticRegression(**naive.strength(-1))}, "'{}'".format(*naive.strength(-1))),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate(**{"model": MODEL, "X": X, "y": y, "cv": 3, **change})


def test_iris_holdout_matches_the_scikit_learn_guide():
    result = evaluate(SVC(kernel="linear", C=1), *load_iris(return_X_y=True), cv="holdout:0.4")
    assert (result.engine, round(result.fold_scores["accuracy"][0], 4)) == ("svm", 0.9667)
