"""The lasso engine's working sets, sparse columns and expansion, against naive refits."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.compose import make_column_transformer
from sklearn.linear_model import ElasticNet, Lasso, LassoCV, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

import fastcv
from fastcv.models.lasso import costs, from_columns, methods, sparse_model
from fastcv.models.lasso.costs import Method
from tests import naive
from tests.cases import (
    FOLDS,
    assert_within_contract,
    check_engine,
    check_path,
    expect_deprecations_of,
    logits_of,
    scaled,
    strengths,
    two_classes,
)


def sparse_data(n_rows=45, n_columns=20, seed=0):
    """Return a CSR matrix with a fifth of its entries, numbers, and labels."""
    stream = np.random.default_rng(seed)
    X = stream.exponential(size=(n_rows, n_columns)) * (stream.random((n_rows, n_columns)) < 0.2)
    numbers = X @ stream.normal(size=n_columns) + stream.normal(size=n_rows)
    return sparse.csr_array(X), numbers, (numbers > np.median(numbers)) * 1


def codes(n_rows, n_levels, n_columns=1):
    """Return columns of levels, most of which are rare, and numbers that depend on them."""
    stream = np.random.default_rng(0)
    shares = 1 / np.arange(1, n_levels + 1)
    X = stream.choice(n_levels, (n_rows, n_columns), p=shares / shares.sum())
    return X, stream.normal(size=n_levels)[X].sum(axis=1) + stream.normal(size=n_rows)


def one_hot(model):
    return make_pipeline(OneHotEncoder(handle_unknown="ignore"), model)


def l1_logistic(solver, C=1.0, l1_ratio=1, **options):
    penalty = {**naive.l1(l1_ratio), **naive.strength(C)}
    return LogisticRegression(solver=solver, random_state=0, **penalty, **options)


X, NUMBERS, LABELS = sparse_data()
WEIGHT = np.arange(45) % 4 * 0.7


@pytest.fixture
def folds_given(monkeypatch):
    """How many folds each method that ran was given."""
    counts = {}

    def counted(method, solver):
        def solve(task, objective, pending, values):
            counts[method] = counts.get(method, 0) + len(pending)
            return solver(task, objective, pending, values)

        return solve

    for method, solver in methods.SOLVERS.items():
        monkeypatch.setitem(methods.SOLVERS, method, counted(method, solver))
    return counts


def keep_to_columns(monkeypatch):
    """Have any matrix solved by its columns, with no dense method behind that."""
    monkeypatch.setattr(methods, "choose_methods", lambda *_: [Method.COLUMNS])
    monkeypatch.setattr(from_columns, "fits_as_dense", lambda *_: False)


@pytest.fixture
def _by_columns(monkeypatch):
    keep_to_columns(monkeypatch)


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([0.0, 2.0]), st.sampled_from([0.5, 1.0]))
def test_a_wide_path_in_any_order_has_the_scores_of_refits(seed, shared, l1_ratio):
    stream = np.random.default_rng(seed)
    wide = stream.normal(size=(45, 150)) + shared * stream.normal(size=(45, 1))
    y = wide[:, :5].sum(axis=1) + stream.normal(size=45)
    grid = {"alpha": stream.permutation([3.0, 0.5, 0.4, 0.1])}
    check_path("lasso", ElasticNet(l1_ratio=l1_ratio), grid, wide, y, "r2")


def test_a_column_that_screening_misses_is_found_by_the_last_check():
    """The second column says nothing about y until the first has a coefficient."""
    stream = np.random.default_rng(0)
    wide = stream.normal(size=(40, 80))
    y = stream.normal(size=40)
    y -= y.mean()
    wide[:, 1] -= y * (wide[:, 1] @ y) / (y @ y)
    wide[:, 0] = y + wide[:, 1]
    check_engine("lasso", Lasso(0.1), wide, y, "k-fold")
    assert Lasso(0.1).fit(wide, y).coef_[1] < -0.1


def test_tall_data_with_a_small_support_needs_no_gram_matrix(folds_given):
    stream = np.random.default_rng(0)
    tall = stream.normal(size=(3000, 200))
    y = tall[:, 0] + stream.normal(size=3000)
    check_path("lasso", Lasso(), {"alpha": [0.5]}, tall, y, "r2")
    assert list(folds_given) == [Method.ROWS]
    folds_given.clear()
    fastcv.cross_val_score(Lasso(0.001), tall, y, cv=20)
    assert list(folds_given) == [Method.GRAMS]


@pytest.mark.usefixtures("_by_columns")
@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize(
    "model",
    [
        Lasso(0.02),
        ElasticNet(0.05, fit_intercept=False),
        scaled(Lasso(0.1), with_mean=False),
        make_pipeline(MaxAbsScaler(), ElasticNet(0.02)),
    ],
)
def test_a_regression_on_sparse_columns(model, folds):
    weight = WEIGHT if folds == "k-fold" else None
    check_engine("lasso", model, X, NUMBERS, folds, weight, oracle=(model, X.toarray()))


@pytest.mark.usefixtures("_by_columns")
@pytest.mark.parametrize("folds", ["k-fold", "bootstrap"])
@pytest.mark.parametrize(
    "model",
    [
        l1_logistic("liblinear", intercept_scaling=5),
        l1_logistic("liblinear", C=5, fit_intercept=False),
        l1_logistic("saga", l1_ratio=0.5, class_weight="balanced"),
    ],
)
def test_logistic_regression_on_sparse_columns(model, folds):
    check_engine("logistic_l1", model, X, LABELS, folds, WEIGHT + 0.5, oracle=(model, X.toarray()))


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([8, 60]), st.sampled_from([0.1, 0.5]))
def test_sparse_columns_of_any_scale_beside_a_year(seed, n_columns, alpha):
    stream = np.random.default_rng(seed)
    entries, y, _ = sparse_data(80, n_columns, seed)
    scales = 10 ** stream.uniform(-1, 1, n_columns)
    dense = np.c_[entries.toarray() * scales, 2000 + y + stream.normal(size=80)]
    model = Lasso(alpha)
    with pytest.MonkeyPatch.context() as monkeypatch:
        keep_to_columns(monkeypatch)
        check_engine("lasso", model, sparse.csc_array(dense), y, "k-fold", oracle=(model, dense))


@pytest.mark.usefixtures("_by_columns")
def test_paths_on_sparse_columns():
    grid = {"alpha": [0.1, 1, 0.02], "l1_ratio": [0.3, 1]}
    check_path("lasso", ElasticNet(), grid, X.toarray(), NUMBERS, "r2")
    model = l1_logistic("liblinear")
    check_path("logistic_l1", model, strengths([2, 0.3, 9]), X.toarray(), LABELS, "neg_log_loss")


@pytest.mark.usefixtures("_by_columns")
def test_sparse_columns_give_each_folds_coefficients():
    dense = np.c_[X.toarray(), 2000 + LABELS]
    splits = list(ms.KFold(3).split(dense))
    result = fastcv.evaluate(Lasso(0.05), dense, NUMBERS, cv=splits, coefficients=True)
    refits = naive.refits(naive.converged(Lasso(0.05)), dense, NUMBERS, splits)
    assert (result.engine, result.n_rescued) == ("lasso", 0)
    theirs = [fitted.coef_ for fitted, _ in refits]
    np.testing.assert_allclose(result.coefficients, theirs, atol=1e-6)


@pytest.mark.usefixtures("_by_columns")
def test_sparse_columns_that_only_a_held_out_row_tells_apart_are_rescued():
    twin = X[:, [0]].toarray()
    twin[7] += 1
    y = NUMBERS + 5 * X[:, [0]].toarray()[:, 0]
    y[7] = np.median(y)
    dense = np.c_[X.toarray(), twin]
    check_engine("lasso", Lasso(0.02), dense, y, rescued=1)


@pytest.mark.usefixtures("_by_columns")
def test_a_full_one_hot_code_gives_one_prediction():
    levels = np.c_[np.arange(90) % 4, np.arange(90) // 2 % 5]
    y = levels @ [1.0, -2.0] + np.random.default_rng(0).normal(size=90)
    check_engine("lasso", one_hot(Lasso(0.001)), levels, y, "k-fold")


def test_a_fold_that_fails_on_sparse_columns_goes_on_to_dense_rows(monkeypatch):
    monkeypatch.setattr(methods, "choose_methods", lambda *_: [Method.COLUMNS])
    monkeypatch.setattr(from_columns, "_MAX_STEPS", 1)
    check_engine("lasso", Lasso(0.02), X.toarray(), NUMBERS, "k-fold")
    monkeypatch.setattr(from_columns, "fits_as_dense", lambda *_: False)
    assert "ill-conditioned" in fastcv.evaluate(Lasso(0.02), X, NUMBERS, cv=4).reason


@pytest.mark.usefixtures("_by_columns")
def test_a_probe_that_does_not_converge_vouches_for_nothing(monkeypatch):
    monkeypatch.setattr(sparse_model, "_MAX_STEPS", 2)
    check_engine("lasso", Lasso(0.02), X.toarray(), NUMBERS, "k-fold", rescued=8)


@pytest.mark.parametrize("has_numbers", [False, True])
def test_many_levels_stay_sparse(has_numbers, folds_given):
    levels, y = codes(8000, 2000)
    model = one_hot(Lasso(0.001))
    if has_numbers:
        levels = np.c_[levels, y + np.random.default_rng(1).normal(size=len(y))]
        model = make_pipeline(
            make_column_transformer((model[0], [0]), (StandardScaler(), [1])), model[1]
        )
    theirs = ms.cross_val_score(naive.converged(model), levels, y, cv=3)
    fastcv.evaluate(model, levels, y, cv=3)  # so that compiling is not traced
    tracemalloc.start()
    result = fastcv.evaluate(model, levels, y, cv=ms.KFold(3), scoring="r2")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result.engine, result.n_rescued, list(folds_given)) == ("lasso", 0, [Method.COLUMNS])
    assert peak_bytes < 20e6  # the dense codes take 90 MB
    np.testing.assert_allclose(np.ravel(result.fold_scores["r2"]), theirs, atol=1e-9)


def test_leave_one_out_on_few_sparse_columns_keeps_its_closed_form(folds_given):
    levels, y = codes(40_000, 60)
    coded = OneHotEncoder().fit_transform(levels)
    ours = fastcv.cross_val_predict(Lasso(0.002), coded, y, cv="loo")
    assert folds_given.pop(Method.CLOSED_FORM) == 40_000
    assert sum(folds_given.values()) < 2000
    splits = naive.leave_out([0, 1, int(levels.argmax())], len(y))
    for fitted, row in naive.refits(naive.converged(Lasso(0.002)), coded, y, splits):
        assert_within_contract(ours[row], fitted.predict(coded[row]))


def test_a_model_that_tunes_itself_is_refitted_as_given_on_sparse_codes():
    levels, y = codes(200, 30)
    model = one_hot(LassoCV(cv=2, alphas=[0.1, 0.01]))
    assert "sparse_output=False is fast" in fastcv.evaluate(model, levels, y, cv=3).reason
    ours = fastcv.cross_val_score(model, levels, y, cv=3)
    np.testing.assert_array_equal(ours, ms.cross_val_score(model, levels, y, cv=3))


def leave_one_out_logits(model, X, y, weight=None):
    result = fastcv.evaluate(model, X, y, cv="loo", sample_weight=weight, engine="fast")
    assert (result.engine, result.n_rescued) == ("logistic_l1", 0)
    return logits_of(result).ravel()


@pytest.mark.parametrize(
    "model",
    [
        l1_logistic("liblinear", C=0.05, intercept_scaling=3),
        l1_logistic("liblinear", fit_intercept=False),
        scaled(l1_logistic("saga", C=0.02, l1_ratio=0.5, class_weight={0: 1, 1: 2})),
    ],
)
def test_the_expansion_settles_most_rows_as_refits_would(model, folds_given):
    tall, y = two_classes(3000, 4)
    ours = leave_one_out_logits(model, tall, y)
    assert folds_given[Method.EXPANSION] == 3000
    assert folds_given.get(Method.ROWS, 0) < 1000
    rows = [0, 1, int(np.argmin(ours * (2 * y - 1)))]
    with expect_deprecations_of(model):
        refits = list(naive.refits(naive.converged(model), tall, y, naive.leave_out(rows, 3000)))
    for fitted, row in refits:
        assert_within_contract(ours[row], fitted.decision_function(tall[row]))


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([3, 30]), st.sampled_from([0.1, 10.0]))
def test_the_expansion_accepts_no_wrong_row(seed, degrees_of_freedom, C):
    """The rows are few and their tails heavy, so the bound decides. Newton's method is checked."""
    stream = np.random.default_rng(seed)
    tall = stream.standard_t(degrees_of_freedom, size=(400, 4))
    y = tall[:, 0] + stream.logistic(size=400) > 0
    weight = stream.choice([0, 1, 3], 400)
    model = l1_logistic("saga", C)
    by_newton = leave_one_out_logits(model, tall, y, weight)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(costs, "_EXPANSION_ROWS", 0)
        assert_within_contract(leave_one_out_logits(model, tall, y, weight), by_newton)


@pytest.mark.parametrize("class_weight", [None, "balanced"], ids=["collinear", "balanced"])
def test_the_expansion_leaves_what_it_cannot_model(class_weight, folds_given, monkeypatch):
    monkeypatch.setattr(costs, "_EXPANSION_ROWS", 0)
    monkeypatch.setattr(costs, "_EXPANSION_ROWS_PER_COLUMN", 0)
    tall, y = two_classes(40)
    if class_weight is None:
        tall = np.c_[tall, tall[:, 0] / 2]
    check_engine("logistic_l1", l1_logistic("liblinear", class_weight=class_weight), tall, y)
    assert folds_given[Method.ROWS] >= folds_given[Method.EXPANSION] == 40
