import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.utils import _safe_indexing

import fastcv
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import start_workers
from fastcv.compat.versions import LEAST_SQUARES_HEEDS_TOL, sklearn_is_at_least
from fastcv.fold_stats.scales import FoldScales
from fastcv.folds.folds import Folds
from fastcv.preprocessing.stages import Scaler, Scaling
from tests import naive
from tests.cases import assert_within_contract, logits_of, two_classes

SPLITTERS = {
    "loo": ms.LeaveOneOut(),
    "blocks": ms.KFold(3),
    "shuffle": ms.ShuffleSplit(3, test_size=0.2, train_size=0.7, random_state=0),
}
MODELS = [Ridge(3.0), LogisticRegression()]
X, y = two_classes(30)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    colour=np.resize(["red", "green", "blue"], 30), shape=np.resize(list("oxxoo"), 30)
)
RARE = FRAME.assign(colour=["amber", *FRAME.colour[1:]])


def by_column(**options):
    return make_column_transformer(
        (OneHotEncoder(**options), ["colour", "shape"]),
        (MinMaxScaler(), ["b"]),
        (StandardScaler(), [0]),
        remainder="passthrough",
    )


def check(front, model, X, y, cv="loo", rescued=0):
    model = make_pipeline(front, model)
    splits = [(train, np.sort(test)) for train, test in SPLITTERS[cv].split(y)]
    result = fastcv.evaluate(model, X, y, cv=splits)
    classifies = is_classifier(model)
    assert (result.engine, result.n_rescued) == ("logistic" if classifies else "ridge", rescued)
    oracle, theirs = naive.converged(model), []
    for name in oracle.get_params():
        if name.endswith("sparse_output"):
            oracle.set_params(**{name: False})
    for train, test in splits:
        fit = clone(oracle).fit(_safe_indexing(X, train), y[train])
        theirs.append(
            (fit.decision_function if classifies else fit.predict)(_safe_indexing(X, test))
        )
    ours = logits_of(result) if classifies else result._details.held.responses["predict"].ravel()
    assert_within_contract(ours, np.concatenate(theirs), 1e-6 if classifies else 1e-9)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("scaler", [MinMaxScaler((-1, 3)), MaxAbsScaler()], ids=str)
def test_a_wild_held_out_row_does_not_set_its_own_folds_scale(scaler, model, cv):
    wild = np.column_stack([X, np.arange(30.0), np.arange(30) == 4, np.full(30, 2.0)])
    wild[0, 0], wild[17, 1] = 40, -60
    check(scaler, model, wild, y, cv)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("model", [Ridge(3.0), LinearRegression()], ids=str)
def test_wide_data_equals_refits(model, cv):
    check(MinMaxScaler(), model, *two_classes(12, 20), cv)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("model", [*MODELS, LinearRegression()], ids=str)
def test_a_column_transformer_equals_refits(model, cv):
    check(by_column(), model, FRAME, y, cv)


@pytest.mark.parametrize(
    "columns", [make_column_selector(dtype_exclude="number"), [3, 4], [False] * 3 + [True] * 2]
)
def test_columns_may_be_chosen_in_any_way(columns):
    front = make_column_transformer(
        (OneHotEncoder(drop="if_binary"), columns),
        (StandardScaler(), []),
        (OneHotEncoder(), []),
        ("drop", [0]),
        remainder=MaxAbsScaler(),
    )
    check(front, Ridge(), FRAME, y, "blocks")
    if not callable(columns):
        check(front, Ridge(), FRAME.to_numpy(), y, "blocks")


@pytest.mark.skipif(not sklearn_is_at_least(1, 7), reason="the refits fail on today's polars")
def test_a_polars_frame_equals_refits():
    polars = pytest.importorskip("polars")
    check(by_column(), Ridge(), polars.DataFrame(FRAME.to_dict("list")), y, "blocks")


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    ("model", "drop", "rescued"),
    [
        (Ridge(), None, 0),
        (MODELS[1], None, 0),
        (Ridge(), "first", 0),
        (LinearRegression(), None, int(not LEAST_SQUARES_HEEDS_TOL)),  # else its rank is in doubt
    ],
)
def test_an_unseen_category_is_solved_by_the_engine(model, drop, rescued):
    encoder = OneHotEncoder(handle_unknown="ignore", drop=drop)
    check(encoder, model, RARE[["colour", "shape"]], y, rescued=rescued)
    check(by_column(handle_unknown="ignore", drop=drop), model, RARE, y, "blocks", rescued)


def test_an_unseen_category_fails_as_in_scikit_learn():
    with pytest.raises(ValueError, match="unknown categories"):
        fastcv.cross_val_predict(make_pipeline(by_column(), Ridge()), RARE, y, cv=3)


def test_verify_refits_the_original_frame_with_a_direct_solver():
    front = by_column().set_params(sparse_threshold=1.0)
    fastcv.evaluate(make_pipeline(front, Ridge(1e-3)), FRAME, y, cv=3, verify=3, rtol=1e-9)


@pytest.mark.parametrize(
    "steps",
    [
        (MinMaxScaler(clip=True), Ridge()),
        (OneHotEncoder(dtype=np.uint8, handle_unknown="ignore"), Ridge()),
        (make_column_transformer((StandardScaler(), lambda X: [X.var(0).argmax()])), Ridge()),
    ],
)
def test_other_steps_are_refitted(steps):
    assert fastcv.evaluate(make_pipeline(*steps), X, y, cv=3).engine == "refit"


@given(st.integers(0, 999), st.sampled_from(list(SPLITTERS)), st.booleans())
def test_scales_come_from_the_training_rows_that_have_weight(seed, cv, ranged):
    rng = np.random.default_rng(seed)
    data = np.sort(rng.integers(-20, 20, (30, 3)), axis=0) * rng.integers(0, 3, 3).astype(float)
    weight = 1.0 * (rng.random(30) < 0.85)
    folds = Folds.from_pairs(SPLITTERS[cv].split(data), 30)
    how = Scaling("range" if ranged else "magnitude")
    with start_workers(1) as workers:
        scales = FoldScales(
            Rows(data, workers), Scaler(None, ranged, True, weight, parts=(how,)), folds
        )
        ours, bounds = (
            scales.of(np.arange(len(folds))),
            scales.change_bounds(np.ones(3), np.ones(3)),
        )
    for fold, squares in enumerate(ours):
        seen = data[folds.train(fold)][weight[folds.train(fold)] > 0]
        size = np.ptp(seen, axis=0) if ranged else np.abs(seen).max(axis=0)
        np.testing.assert_allclose(squares, np.where(size > 0, size, 1) ** 2)
    if cv == "loo":
        assert (bounds[0] >= np.abs(ours / scales.overall - 1).sum(axis=1) - 1e-12).all()
