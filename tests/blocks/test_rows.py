"""Memory maps, which the ridge and logistic engines read a block at a time."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import fastcv
from fastcv.blocks import rows
from fastcv.blocks.workers import start_workers
from tests import naive
from tests.cases import assert_within_contract, scaled, two_classes

MODELS = {
    "logistic": LogisticRegression(),
    "scaled logistic": scaled(LogisticRegression()),
    "ridge": make_pipeline(MaxAbsScaler(), Ridge()),
    "scaled ridge": scaled(Ridge()),
}
FOLDS = {
    "loo": "loo",
    "2x3": "2x3",
    "two windows": ms.TimeSeriesSplit(2),
    "eight windows": ms.TimeSeriesSplit(8),
    "rolling windows": ms.TimeSeriesSplit(40, max_train_size=5000, test_size=150),
}


def mapped(folder, X):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("cv", FOLDS.values(), ids=FOLDS)
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "C"), (">f8", "F"), ("i2", "C")])
def test_a_map_is_read_in_blocks_and_equals_refits(tmp_path, monkeypatch, model, cv, dtype, order):
    X, y = two_classes(12_000, 8)
    X = mapped(tmp_path, np.array(4 * X, dtype, order=order))
    dense = rows._dense
    init = rows.Rows.__init__
    read = []
    held = []
    monkeypatch.setattr(rows, "_MAX_ENTRIES", 2**13)
    monkeypatch.setattr(rows, "_dense", lambda block: read.append(block.size) or dense(block))
    monkeypatch.setattr(rows.Rows, "__init__", lambda *args: held.append(args[1]) or init(*args))
    result = fastcv.evaluate(model, X, y, cv=cv, engine="fast")
    assert np.shares_memory(next(one for one in held if one.size), X)
    assert max(read) < X.size / 4

    folds = result._details.folds
    method = "predict" if "Ridge" in repr(model) else "decision_function"
    chosen = np.array([0, len(folds) - 1])
    splits = [(folds.train(fold), folds.test_sets[fold]) for fold in chosen]
    expected = naive.responses(naive.converged(model), np.array(X, float), y, splits, method)
    ours = result._details.held.responses[method][folds.test_sets.positions(chosen)].ravel()
    assert_within_contract(ours, expected, 1e-9 if method == "predict" else 1e-6)


def test_another_engine_converts_a_map(tmp_path):
    X, y = two_classes()
    X = mapped(tmp_path, X.astype("f4"))
    model = LinearDiscriminantAnalysis()
    ours = fastcv.cross_val_predict(model, X, y, method="decision_function")
    theirs = ms.cross_val_predict(model, np.array(X, float), y, method="decision_function")
    assert_within_contract(ours, theirs, 1e-9)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "contains NaN"), (np.inf, "infinity")])
def test_a_map_is_checked_to_its_last_row(tmp_path, monkeypatch, value, message):
    X, y = two_classes()
    X[-1, -1] = value
    monkeypatch.setattr(rows, "_MAX_ENTRIES", 30)
    with pytest.raises(ValueError, match=message):
        fastcv.evaluate(Ridge(), mapped(tmp_path, X.astype("f4")), y)


@pytest.mark.parametrize(("size", "expected"), [(None, [150]), (150, [150]), (50, [50, 50, 50])])
def test_a_small_pass_is_not_split_among_threads(size, expected):
    with start_workers(2) as workers:
        small = rows.Rows(np.zeros((150, 4)), workers)
        sizes = []
        small.visit(lambda _, count: sizes.append(count), len, [], cost=100, size=size)
    assert sizes == expected
