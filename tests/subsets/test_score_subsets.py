"""`score_subsets`: its arguments, its metrics, and the route of subsets that share nothing."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning, UndefinedMetricWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.metrics import fbeta_score, get_scorer, make_scorer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import fastcv
from fastcv import score_subsets
from fastcv.routes import RouteName, planning
from tests.cases import run_python, scaled
from tests.subsets.problems import FOLDS, N_ROWS, SQUARED, TARGETS, WEIGHTS, X, scores_by_refits

NUMBERS = TARGETS["numbers"]
LABELS = TARGETS["two classes"]
FRAME = pd.DataFrame(X, columns=list("abcdef"))
SUBSETS = [[0, 2], [1, 4, 5]]
MASKS = np.array([[1, 0, 1, 0, 0, 0], [0, 1, 0, 0, 1, 1]], dtype=bool)


@pytest.mark.parametrize(
    ("table", "subsets"),
    [
        (X, lambda: [(0, 2), np.array([1, 4, 5], dtype=np.uint8)]),
        (X, lambda: [slice(0, 3, 2), [1, -2, -1]]),
        (X, lambda: ({2, 0}, iter([1, 4, 5]))),
        (X, lambda: iter(SUBSETS)),
        (X, lambda: MASKS),
        (X, lambda: sparse.csr_array(MASKS)),
        (X, lambda: pd.DataFrame(MASKS)),
        (X.tolist(), lambda: MASKS.tolist()),
        (np.asfortranarray(X), lambda: SUBSETS),
        (FRAME, lambda: [["a", "c"], FRAME.columns[[1, 4, 5]]]),
        (FRAME, lambda: [["a", 2], pd.Series(MASKS[1], index=FRAME.columns)]),
        (pl.DataFrame(X, schema=list("abcdef")), lambda: [["a", "c"], ["b", "e", "f"]]),
    ],
)
def test_columns_are_given_by_number_name_or_mask(table, subsets, work):
    expected = scores_by_refits(Ridge(), X, NUMBERS, SUBSETS, cv=None, scoring=None)
    np.testing.assert_allclose(score_subsets(Ridge(), table, NUMBERS, subsets()), expected)
    assert work == {"shared": 1}


@pytest.mark.parametrize(
    ("table", "subsets", "message"),
    [
        (X, [[0], []], r"subsets\[1\] is empty"),
        (X, [np.zeros(6, dtype=bool)], r"subsets\[0\] is empty"),
        (X, [], "subsets is empty"),
        (X, [[0], [1, 6]], r"subsets\[1\] has the column 6, and X's are numbered from 0 to 5"),
        (X, [[-7]], "has the column -7"),
        (X, [0, 1], r"subsets\[0\] is 0; give each subset as a list"),
        (X, [[0.5]], "has 0.5, which is no whole number or name"),
        (X, [[True, False]], "is a mask of 2 entries, and X has 6 columns"),
        (X, [["a"]], "X has no names"),
        (X, [[[0, 1]]], "has 2 dimensions"),
        (X, "ab", "must be a list of subsets"),
        (X[:, 0], [[0]], "X must be a table"),
        (FRAME, ["a", "b"], r"subsets\[0\] is 'a'"),
        (FRAME, [["a", "z"]], "names the column 'z', and X has none of that name"),
        (FRAME.rename(columns={"b": "a"}), [["a"]], "X has 2 of that name"),
    ],
)
def test_a_bad_subset_is_named_before_any_work(table, subsets, message, work):
    with pytest.raises(ValueError, match=message):
        score_subsets(Ridge(), table, NUMBERS, subsets)
    assert not work


def test_a_zero_one_matrix_is_not_taken_for_column_numbers():
    with pytest.raises(ValueError, match="has the column 0 twice"):
        score_subsets(Ridge(), X, NUMBERS, MASKS.astype(int))


def test_columns_that_no_subset_has_may_hold_anything(work):
    frame = FRAME.assign(d=np.nan, name="text")
    expected = scores_by_refits(Ridge(), X, NUMBERS, SUBSETS, cv=None, scoring=None)
    np.testing.assert_allclose(score_subsets(Ridge(), frame, NUMBERS, SUBSETS), expected)
    assert work == {"shared": 1}


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_subset_on_which_every_fit_fails_is_named(n_jobs):
    with_gaps = X.copy()
    with_gaps[:, 4] = np.nan
    with pytest.raises(ValueError, match="NaN") as raised:
        score_subsets(Ridge(), with_gaps, NUMBERS, SUBSETS, n_jobs=n_jobs)
    assert "columns [1, 4, 5]" in raised.value.__notes__[0]


def test_some_failed_fits_give_nan_and_one_warning(work):
    y = (np.arange(N_ROWS) == FOLDS[0][1][0]) * 1
    with pytest.warns(FitFailedWarning, match="2 fits failed out of a total of 6") as caught:
        scores = score_subsets(LogisticRegression(), X, y, SUBSETS, cv=FOLDS)
    assert len(caught) == 1
    assert np.isnan(scores).tolist() == [[True, False, False]] * 2


@pytest.mark.parametrize(
    "scoring",
    ["f1", "balanced_accuracy", "average_precision", "jaccard", make_scorer(fbeta_score, beta=2)],
)
def test_any_scorer_that_reads_responses_shares_the_work(scoring, work):
    ours = score_subsets(LogisticRegression(), X, LABELS, SUBSETS, scoring=scoring)
    theirs = scores_by_refits(LogisticRegression(), X, LABELS, SUBSETS, None, scoring)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    assert work == {"shared": 1}


@pytest.mark.parametrize("cv", ["loo", "2x3", ms.ShuffleSplit(4, random_state=0)])
@pytest.mark.parametrize("metric", ["r2", "rmse", "f1", "roc_auc"])
@pytest.mark.parametrize("many_rows", [False, True])
def test_a_pooled_score_is_that_of_cross_val_score(metric, cv, many_rows, work, request):
    if many_rows:
        request.getfixturevalue("_as_many_rows")
    is_regression = metric in ("r2", "rmse")
    model, y = (Ridge(), NUMBERS) if is_regression else (scaled(LogisticRegression()), LABELS)
    options = {"cv": cv, "scoring": fastcv.pooled(metric)}
    table = X.copy()
    table[:, [0, 2]] = table[:, [0, 2]].round()  # the first subset has equal rows, and X has none
    ours = score_subsets(model, table, y, SUBSETS, **options)
    assert work["shared"] > 0
    assert work["apart"] == 0
    with planning(forced=[RouteName.APART]):
        apart = score_subsets(model, table, y, SUBSETS, **options)
        theirs = [fastcv.cross_val_score(model, table[:, s], y, **options) for s in SUBSETS]
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    np.testing.assert_allclose(apart, theirs, rtol=1e-9)


def test_a_metric_with_no_value_on_one_row_warns(work):
    with pytest.warns(UndefinedMetricWarning, match="fastcv.pooled"):
        scores = score_subsets(Ridge(), X, NUMBERS, SUBSETS, cv="loo")
    assert np.isnan(scores).all()


def test_groups_reach_the_splitter(work):
    groups = np.arange(N_ROWS) % 4
    splits = list(ms.LeaveOneGroupOut().split(X, groups=groups))
    ours = score_subsets(Ridge(), X, NUMBERS, SUBSETS, cv=ms.LeaveOneGroupOut(), groups=groups)
    np.testing.assert_allclose(ours, scores_by_refits(Ridge(), X, NUMBERS, SUBSETS, splits, None))


def test_routed_weights_reach_the_scaler_the_model_and_the_scorer(work):
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        ridge = Ridge().set_fit_request(sample_weight=True)
        model = make_pipeline(scaler, ridge)
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
        params = {"sample_weight": WEIGHTS}
        ours = score_subsets(model, X, NUMBERS, SUBSETS, scoring=scorer, params=params)
        theirs = scores_by_refits(model, X, NUMBERS, SUBSETS, None, scorer, params)
    np.testing.assert_allclose(ours, theirs)
    assert work == {"shared": 1}


def plain_scorer(estimator, X, y):
    return -np.abs(estimator.predict(X) - y).mean()


@pytest.mark.parametrize(
    ("model", "table", "scoring"),
    [
        (Lasso(0.01), X, None),
        (make_pipeline(PCA(1), Ridge()), X, None),
        (Ridge(), sparse.csr_array(X), None),
        (Ridge(), X, plain_scorer),
    ],
)
def test_subsets_that_share_nothing_still_get_the_converged_scores(model, table, scoring, work):
    ours = score_subsets(model, table, NUMBERS, SUBSETS, scoring=scoring)
    theirs = scores_by_refits(model, X, NUMBERS, SUBSETS, None, scoring)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert work == {"apart": 1}


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_model_with_no_engine_gets_scikit_learns_own_scores(n_jobs):
    tree = DecisionTreeRegressor(max_features=1, random_state=0)
    ours = score_subsets(tree, FRAME, NUMBERS, SUBSETS, n_jobs=n_jobs)
    np.testing.assert_array_equal(ours, scores_by_refits(tree, X, NUMBERS, SUBSETS, None, None))
    with pytest.raises(fastcv.NoFastPathError, match="DecisionTreeRegressor"):
        score_subsets(tree, X, NUMBERS, SUBSETS, engine="fast")


def test_refit_gives_the_numbers_of_the_model_as_given():
    options = {"scoring": "neg_log_loss"}
    ours = score_subsets(LogisticRegression(), X, LABELS, SUBSETS, engine="refit", **options)
    theirs = [ms.cross_val_score(LogisticRegression(), X[:, s], LABELS, **options) for s in SUBSETS]
    np.testing.assert_array_equal(ours, theirs)


def test_a_subset_of_a_precomputed_kernel_is_refused_as_scikit_learn_does():
    with pytest.raises(ValueError, match="square kernel matrix"):
        score_subsets(SVC(kernel="precomputed"), X @ X.T, LABELS, SUBSETS)


@pytest.mark.parametrize("model", [Ridge(), KNeighborsRegressor(), scaled(Ridge())])
def test_the_scores_do_not_depend_on_how_the_work_is_cut(model, work, monkeypatch):
    subsets = [[a, b] for a in range(6) for b in range(a)]
    whole = score_subsets(model, X, NUMBERS, subsets, scoring=SQUARED, n_jobs=1)
    monkeypatch.setattr("fastcv.api.subsets._SUBSETS_AT_A_TIME", 4)
    monkeypatch.setattr("fastcv.runner.subsets.shared._PIECE_SECONDS", 1e-7)
    monkeypatch.setattr("fastcv.runner.subsets.shared._MIN_PIECE_SECONDS", 1e-7)
    in_pieces = score_subsets(model, X, NUMBERS, subsets, scoring=SQUARED, n_jobs=2)
    np.testing.assert_allclose(in_pieces, whole, rtol=1e-13)
    assert work == {"shared": 5}


def test_the_data_is_left_alone(work):
    table = X.astype(np.float32)
    table.flags.writeable = False
    model = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False))
    ours = score_subsets(model, table, NUMBERS, SUBSETS)
    theirs = scores_by_refits(model, table.astype(float), NUMBERS, SUBSETS, None, None)
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.usefixtures("_fresh_process")
def test_a_small_job_in_a_fresh_process_is_refitted_and_a_large_one_is_not():
    small = fastcv.SequentialFeatureSelector(Ridge(), n_features_to_select=1, cv=2).fit(X, NUMBERS)
    assert small.engine_ == "refit"
    wide = np.random.default_rng(0).standard_normal((N_ROWS, 300))
    large = fastcv.SequentialFeatureSelector(Ridge(), n_features_to_select=2).fit(wide, NUMBERS)
    assert (large.engine_, large.reason_) == ("ridge", None)


def test_without_a_compiler_every_name_refits():
    code = (
        "import os; os.environ['NUMBA_DISABLE_JIT'] = '1'; import fastcv\n"
        "from fastcv.routes import KernelState, planning\n"
        "from tests.subsets.problems import Ridge, TARGETS, X\n"
        "with planning(kernels=KernelState.LOADED):\n"
        "    for selector in (fastcv.SequentialFeatureSelector, fastcv.RFECV):\n"
        "        print(selector(Ridge()).fit(X, TARGETS['numbers']).engine_)"
    )
    assert run_python(code).split() == ["refit", "refit"]
