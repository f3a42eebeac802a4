"""Each fold's infrequent and dropped levels come from its own training rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, RobustScaler, StandardScaler

import fastcv
from fastcv.blocks.workers import start_workers
from fastcv.folds.folds import Folds
from fastcv.models.contract import Status
from fastcv.models.ridge import mapped_leave_one_out
from fastcv.models.ridge.mapped_leave_one_out import ClosedForm
from fastcv.preprocessing.lowering import lower_mapped_stages
from fastcv.preprocessing.maps import spare_columns
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Mapped
from fastcv.routes import RouteName, planning
from tests.preprocessing.tables import MEAN, MEDIAN, MODE, SPLITTERS, check

pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories")

# The first level has one row, two are just at a threshold of 3, and two tie for fourth place.
TOWNS = {"a": 1, "b": 12, "c": 3, "d": 9, "e": 2, "f": 1, "g": 8, "h": 3, "i": 1}
# It is binary in the fold that lacks "z".
KINDS = {"x": 20, "y": 19, "z": 1}
N_ROWS = 40
# Columns: two numbers, a town and a kind.
_stream = np.random.default_rng(0)
X = np.column_stack(
    [
        _stream.normal(size=(N_ROWS, 2)).astype(object),
        *(_stream.permutation(np.repeat(list(c), list(c.values()))) for c in (TOWNS, KINDS)),
    ]
)
y = (X[:, 0] + (X[:, 2] < "d") - (X[:, 3] == "x") + _stream.normal(size=N_ROWS)).astype(float)
LABELS = 1 * (y > np.median(y))
POOLING = OneHotEncoder(min_frequency=3, handle_unknown="ignore")
LOO = SPLITTERS["loo"]


def beside_numbers(*text, numbers="passthrough", sparse_threshold=0):
    return make_column_transformer(
        (numbers, [0, 1]), (make_pipeline(*text), [2, 3]), sparse_threshold=sparse_threshold
    )


@st.composite
def encoders(draw):
    return OneHotEncoder(
        categories=draw(st.sampled_from(["auto", "auto", [[0.0, 1.0, 2.0, 4.0, 9.0]] * 2])),
        drop=draw(st.sampled_from([None, "first", "if_binary", [1.0, 2.0]])),
        min_frequency=draw(st.sampled_from([None, 1, 2, 3, 0.1, 0.25])),
        max_categories=draw(st.sampled_from([None, None, 1, 2, 3, 5])),
        handle_unknown=draw(st.sampled_from(["error", "ignore", "infrequent_if_exist", "warn"])),
        sparse_output=False,
    )


def encoded(steps, train, rows):
    """Return the rows after scikit-learn's steps, or nothing if those raise."""
    try:
        return clone(make_pipeline(*steps)).fit(train).transform(rows)
    except ValueError:
        return np.empty(0)


@settings(max_examples=40, phases=[Phase.generate])
@given(
    encoder=encoders(),
    seed=st.integers(0, 10_000),
    cv=st.sampled_from(list(SPLITTERS)),
    imputes=st.booleans(),
)
def test_a_map_gives_the_columns_of_the_folds_own_encoder(encoder, seed, cv, imputes):
    stream = np.random.default_rng(seed)
    codes = (stream.zipf(1.4, size=(21, 2)) % [7, 3]).astype(float)
    codes[stream.random(codes.shape) < 0.1] = np.nan
    steps = [MODE] * imputes + [encoder]
    assume(encoded(steps, codes, codes).size)
    splits = list(SPLITTERS[cv].split(codes))
    folds = Folds.from_pairs(splits, len(codes))
    with start_workers(1) as workers:
        stages = [Mapped(Step(step)) for step in steps]
        maps = lower_mapped_stages(stages, codes, None, folds, workers).maps()
        fitted = maps.fit_folds(np.arange(len(folds)))
        for fold, (train, test) in enumerate(splits):
            rows = np.concatenate([train, test])
            theirs = encoded(steps, codes[train], codes[rows])
            if fitted.doubtful[fold]:
                # An imputed column that is constant in a fold is in doubt too.
                assert theirs.size == 0 or imputes
            else:
                np.testing.assert_array_equal(fitted.rows_of(fold, rows), theirs)


@pytest.mark.parametrize(
    ("options", "cv"),
    [
        ({"min_frequency": 3, "handle_unknown": "ignore"}, "loo"),
        ({"min_frequency": 3, "handle_unknown": "infrequent_if_exist", "drop": "first"}, "loo"),
        ({"drop": "first", "handle_unknown": "ignore"}, "loo"),
        ({"drop": "if_binary", "handle_unknown": "warn"}, "loo"),
        ({"drop": ["b", "y"], "min_frequency": 0.08, "handle_unknown": "warn"}, "k-fold"),
        ({"max_categories": 5, "handle_unknown": "ignore"}, "time series"),
    ],
    ids=str,
)
def test_ridge_rescues_no_fold(options, cv):
    front = beside_numbers(OneHotEncoder(**options), numbers=StandardScaler())
    with planning(forced=[RouteName.SHARED_ROWS, RouteName.MAPS]):
        check(make_pipeline(front, Ridge()), X, y, SPLITTERS[cv], "ridge")


@pytest.mark.parametrize(
    ("model", "target", "engine"),
    [
        (LogisticRegression(), LABELS, "logistic"),
        (LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2), LABELS, "discriminant"),
        (BernoulliNB(), LABELS, "naive_bayes"),
        (KernelRidge(kernel="rbf"), y, "kernel_ridge"),
        (KNeighborsRegressor(3), y, "neighbours"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_models_rescue_no_fold(model, target, engine):
    check(make_pipeline(beside_numbers(POOLING), model), X, target, LOO, engine)


def test_least_squares_with_a_dropped_level_rescues_no_fold():
    front = beside_numbers(OneHotEncoder(drop="first", handle_unknown="ignore"))
    check(make_pipeline(front, LinearRegression()), X, y, LOO, "ridge")


@pytest.mark.parametrize("route", [RouteName.MAPS, RouteName.MAPPED_MATRICES])
@pytest.mark.parametrize(
    "later",
    [StandardScaler(), RobustScaler(), PCA(3), SelectKBest(f_regression, k=4)],
    ids=lambda step: type(step).__name__,
)
def test_imputers_may_come_before_and_other_steps_after(later, route):
    gaps = X.copy()
    gaps[::7, 0] = np.nan
    gaps[np.flatnonzero(X[:, 2] == "b")[:3], 2] = np.nan  # two towns now tie as the most frequent
    front = beside_numbers(MODE, POOLING, numbers=MEDIAN)
    with planning(forced=[route]):
        check(make_pipeline(front, later, Ridge()), gaps, y, SPLITTERS["k-fold"], "ridge")


@pytest.fixture
def closed_form_statuses(monkeypatch):
    """The statuses that ridge's closed form gives, even on so few fixed columns."""
    statuses = []
    real = ClosedForm.solve

    def record(*arguments):
        batch = real(*arguments)
        statuses.extend(batch.status.ravel().tolist())
        return batch

    monkeypatch.setattr(ClosedForm, "solve", record)
    monkeypatch.setattr(mapped_leave_one_out, "has_enough_fixed_columns", lambda *_: True)
    return statuses


@pytest.mark.parametrize(
    "encoder", [POOLING, OneHotEncoder(drop="first", handle_unknown="ignore")], ids=str
)
def test_ridge_eliminates_the_codes_once_beside_imputed_numbers(closed_form_statuses, encoder):
    gaps = X.copy()
    gaps[::7, 0] = np.nan
    gaps[np.flatnonzero(X[:, 2] == "b")[:3], 2] = np.nan
    front = beside_numbers(MODE, encoder, numbers=make_pipeline(MEAN, StandardScaler()))
    targets = np.column_stack([y, y[::-1]])
    with planning(forced=[RouteName.MAPS]):
        check(make_pipeline(front, Ridge(0.1)), gaps, targets, LOO, "ridge")
    assert closed_form_statuses == [Status.SOLVED] * N_ROWS


def test_the_closed_form_takes_weights_and_a_path(closed_form_statuses):
    model = make_pipeline(beside_numbers(POOLING, numbers=RobustScaler()), Ridge())
    weight = np.arange(N_ROWS) % 4 / 2
    scores = []
    for package in (fastcv, ms):
        search = package.GridSearchCV(
            model, {"ridge__alpha": [0.01, 5]}, cv=LOO, scoring="neg_mean_absolute_error"
        )
        with planning(forced=[RouteName.MAPS]):
            search.fit(X, y, ridge__sample_weight=weight)
        scores.append(search.cv_results_["mean_test_score"])
    np.testing.assert_allclose(*scores, atol=1e-10)
    assert closed_form_statuses == [Status.SOLVED] * 2 * N_ROWS


def test_the_closed_form_leaves_a_row_that_alone_decides_a_slope(closed_form_statuses):
    outlying = X.copy()
    outlying[5, 1] = 1e3
    model = make_pipeline(beside_numbers(POOLING, numbers=StandardScaler()), Ridge())
    with planning(forced=[RouteName.MAPS]):
        check(model, outlying, y, LOO, "ridge")
    assert np.flatnonzero(closed_form_statuses).tolist() == [5]


def test_sparse_codes_may_be_scaled():
    steps = [POOLING, StandardScaler(with_mean=False), Ridge()]
    oracle = make_pipeline(clone(POOLING).set_params(sparse_output=False), *steps[1:])
    check(make_pipeline(*steps), X[:, 2:], y, LOO, "ridge", oracle=oracle)


def test_a_step_that_needs_the_same_columns_has_the_other_folds_rescued():
    model = make_pipeline(beside_numbers(POOLING), Normalizer(), Ridge())
    # They hold out a level that is at the threshold, or that has one row.
    n_recoded = np.isin(X[:, 2:], list("chafiz")).any(axis=1).sum()
    assert check(model, X, y, LOO, "ridge", most_rescued=n_recoded).n_rescued == n_recoded


@pytest.mark.parametrize("model", [Ridge(), KernelRidge()], ids=str)
def test_training_scores_are_those_of_refits(model):
    model = make_pipeline(beside_numbers(POOLING), model)
    options = {"cv": LOO, "scoring": "neg_mean_absolute_error", "return_train_score": True}
    ours = fastcv.cross_validate(model, X, y, engine="fast", **options)
    theirs = ms.cross_validate(model, X, y, **options)
    for name in ("train_score", "test_score"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-9)


@pytest.mark.parametrize("route", [RouteName.SHARED_ROWS, RouteName.MAPS])
def test_coefficients_keep_their_names_where_two_levels_swap(route):
    frame = pd.DataFrame(X[:, 2:], columns=["town", "kind"])
    encoder = OneHotEncoder(max_categories=5, handle_unknown="infrequent_if_exist")
    model = make_pipeline(encoder.set_params(sparse_output=False), Ridge())
    with planning(forced=[route]):
        result = fastcv.evaluate(model, frame, y, cv=LOO, engine="fast", coefficients=True)
    assert result.engine == "ridge"
    for fold, (train, _) in enumerate(LOO.split(frame)):
        fit = clone(model).fit(frame.iloc[train], y[train])
        ours = result.coefficients.loc[fold, fit[0].get_feature_names_out()]
        np.testing.assert_allclose(ours, fit[-1].coef_, atol=1e-9)


def test_leverage_is_that_of_the_fit_on_all_rows():
    front = beside_numbers(POOLING)
    result = fastcv.evaluate(make_pipeline(front, Ridge()), X, y, cv=LOO, engine="fast")
    Z = clone(front).fit_transform(X).astype(float)
    Z -= Z.mean(axis=0)
    hat = 1 / N_ROWS + Z @ np.linalg.solve(Z.T @ Z + np.eye(Z.shape[1]), Z.T)
    np.testing.assert_allclose(result.leverage, hat.diagonal(), atol=1e-10)


def test_unknown_categories_get_one_warning():
    model = make_pipeline(OneHotEncoder(drop="first", handle_unknown="ignore"), Ridge())
    with pytest.warns(UserWarning, match=r"unknown categories in columns \[0, 1\]") as caught:
        fastcv.cross_val_predict(model, X[:, 2:], y, cv=LOO, engine="fast")
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_frequency": 3}, "unknown categories"),
        ({"min_frequency": 3, "drop": ["c", "x"], "handle_unknown": "ignore"}, "infrequent|item"),
    ],
)
def test_a_fold_fails_as_in_scikit_learn(options, message):
    model = make_pipeline(OneHotEncoder(**options), Ridge())
    with pytest.raises((ValueError, AttributeError), match=message):
        fastcv.cross_val_predict(model, X[:, 2:], y, cv=LOO, engine="fast")


def test_scikit_learn_fits_the_steps_where_spare_columns_have_no_room(monkeypatch):
    monkeypatch.setattr(spare_columns, "_MAX_ENTRIES", 20)
    monkeypatch.setattr(spare_columns.KeepCoding, "fit", lambda *_: pytest.fail("it made maps"))
    model = make_pipeline(beside_numbers(POOLING), Ridge())
    check(model, X, y, SPLITTERS["k-fold"], "ridge")
