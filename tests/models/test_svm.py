"""Support-vector machines against naive refits."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC

import fastcv
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import start_workers
from fastcv.folds.folds import Folds
from fastcv.models.contract import Task, Workload
from fastcv.models.dispatch import run_engine
from fastcv.models.svm import duals, solver
from fastcv.models.svm.costs import Method, method_costs
from fastcv.models.svm.spec import SupportVectors
from fastcv.routes import Budget, OverBudget
from tests import naive
from tests.cases import (
    FOLDS,
    LABELS,
    LINE,
    TABLE,
    assert_within_contract,
    check_engine,
    check_path,
    scaled,
)

X, NUMBERS, TWO = (part[:48] for part in TABLE)
THREE, WEIGHT = np.digitize(NUMBERS, [-1, 1]), np.arange(48) % 4 * 0.7
check = partial(check_engine, "svm", rtol=1e-4)


@pytest.fixture
def only(monkeypatch):
    """Makes the engine use one method."""
    return lambda method: monkeypatch.setattr(solver, "_quickest_method", lambda _: method)


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("y", [TWO, THREE, NUMBERS], ids=["two", "three", "numbers"])
@pytest.mark.parametrize(
    "options",
    [{}, {"gamma": 0.3, "C": 10}, {"kernel": "linear"}, {"kernel": "poly", "coef0": 1}],
    ids=str,
)
def test_every_kernel(options, y, folds):
    check((SVR if y is NUMBERS else SVC)(**options), X, y, folds)


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (scaled(SVC(class_weight="balanced")), THREE),
        (SVC(gamma="auto", class_weight={1: 3}, decision_function_shape="ovo"), THREE),
        (make_pipeline(PCA(2), SVC(kernel="linear")), TWO),
        (scaled(SVR(epsilon=0)), NUMBERS),
    ],
)
def test_steps_and_weights(model, y, folds):
    check(model, X, y, folds, WEIGHT)


@pytest.mark.parametrize(
    ("model", "expected"),
    [(SVC(), 0.018184), (SVC(gamma=0.5, class_weight="balanced"), -0.771046)],
)
def test_gamma_and_balance_are_the_folds_own(model, expected):
    assert check(model, LINE, LABELS)[0] == pytest.approx(expected, abs=1e-5)


def test_with_no_free_support_vector_the_intercept_is_the_middle_of_its_range():
    everything = [(np.arange(6), np.arange(6))]
    result = fastcv.evaluate(SVC(kernel="linear", C=0.01), LINE, LABELS, cv=everything)
    assert (result.engine, result.n_rescued) == ("svm", 0)
    assert result._details.held.responses["decision_function"][0] == pytest.approx(-0.175)


@given(st.integers(0, 999), st.sampled_from([0.01, 1, 30]), st.sampled_from(["linear", "rbf"]))
def test_repeated_rows_on_a_grid(seed, C, kernel):
    stream = np.random.default_rng(seed)
    X, y = stream.integers(4, size=(24, 2)).astype(float), stream.permutation(24) % 2
    check(SVC(kernel=kernel, C=C, gamma=0.5), X, y)


@pytest.mark.parametrize("break_ties", [False, True])
def test_votes_are_libsvms(break_ties):
    stream, model = np.random.default_rng(0), SVC(kernel="linear", break_ties=break_ties)
    X, y = stream.normal(size=(60, 5)), np.arange(60) % 5
    ours = fastcv.evaluate(model, X, y, cv="loo", engine="fast").predictions["prediction"]
    theirs = naive.responses(naive.converged(model), X, y, ms.LeaveOneOut().split(X))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("y", [THREE, NUMBERS], ids=["three", "numbers"])
@pytest.mark.parametrize("whole_set_rows", [0, 100])
def test_a_working_set_grows_to_the_support(y, whole_set_rows, only, monkeypatch):
    monkeypatch.setattr(duals, "_FIRST_ROWS", 5)
    monkeypatch.setattr(duals, "_WHOLE_SET_ROWS", whole_set_rows)
    only(Method.WORKING_SETS)
    model = (SVR if y is NUMBERS else SVC)(gamma=0.1, C=5)
    check(model, X, y, "k-fold")
    check_path("svm", model, {"C": [3, 0.1]}, X, y, None, atol=1e-4)


@pytest.mark.parametrize("y", [TWO, NUMBERS], ids=["two", "numbers"])
def test_a_lone_fold_needs_no_fit_on_all_rows(y, only):
    only(Method.WORKING_SETS)
    model = scaled((SVR if y is NUMBERS else SVC)())
    splits = [(np.arange(36), np.arange(36, 48))]
    method = "predict" if y is NUMBERS else "decision_function"
    result = fastcv.evaluate(model, X, y, cv=splits, engine="fast")
    assert (result.engine, result.n_rescued) == ("svm", 0)
    theirs = naive.responses(naive.converged(model), X, y, splits, method)
    assert_within_contract(result._details.held.responses[method].ravel(), theirs, 1e-4)


@pytest.mark.parametrize("method", Method)
@pytest.mark.parametrize("folds", ["k-fold", "bootstrap"])
def test_every_method_solves_many_classes(method, folds, only):
    only(method)
    model = SVC(gamma=0.3, class_weight={1: 3}, decision_function_shape="ovo")
    check(model, X, np.arange(48) % 5, folds, WEIGHT + 0.5)


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 7), st.sampled_from(["rbf", "linear", "poly"]))
def test_class_pairs_equal_refits(seed, n_classes, kernel):
    stream = np.random.default_rng(seed)
    y = np.arange(56) % n_classes
    X = stream.normal(size=(56, 4)) + stream.normal(size=(n_classes, 4))[y]
    model = scaled(SVC(kernel=kernel, decision_function_shape="ovo"))
    with mock.patch.object(solver, "_quickest_method", return_value=Method.CLASS_PAIRS):
        check(model, X, y, "k-fold")


@pytest.mark.parametrize("method", Method)
def test_only_the_scores_of_the_classes_are_kept(method, only):
    only(method)
    model = SVC(gamma=0.3)
    with mock.patch.object(solver, "Batch", wraps=solver.Batch) as batch:
        check(model, X, np.arange(48) % 6, "k-fold")
    assert {call.kwargs["values"].shape[2] for call in batch.call_args_list} == {6}


def test_many_classes_share_one_kernel_in_each_fold():
    workload = Workload([SupportVectors()], Folds.leave_one_out(1000), n_columns=384, n_classes=50)
    costs = method_costs(workload)
    assert min(costs, key=lambda method: costs[method].seconds) is Method.CLASS_PAIRS


def test_leaving_one_of_two_classes_out_forms_only_the_kernel_near_the_margin():
    folds = Folds.leave_one_out(569)
    workload = Workload([SupportVectors()], folds, n_columns=30, n_classes=2, n_source_columns=30)
    costs = method_costs(workload)
    assert min(costs, key=lambda method: costs[method].seconds) is Method.WORKING_SETS


def test_many_sets_of_labels_are_quicker_than_their_refits():
    model = SupportVectors(kernel="linear")
    folds = Folds.leave_one_out(62)
    workload = Workload([model], folds, n_columns=2000, n_classes=2, n_targets=1000)
    assert model.engine_cost(workload).seconds < len(folds) * model.refit_cost(workload).seconds


WORDS = sparse.csr_matrix(np.hstack([X, np.random.default_rng(0).random((48, 150)) < 0.04]))


@pytest.mark.parametrize("method", Method)
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_sparse_rows(method, kernel, only, monkeypatch):
    monkeypatch.setattr("fastcv.blocks.rows._MAX_ENTRIES", 1000)  # or X is made dense at once
    only(method)
    gamma = 0.2 if method is Method.SHARED_KERNEL else "scale"
    check(SVC(kernel=kernel, gamma=gamma), WORDS, THREE, "bootstrap", WEIGHT + 0.5)


def test_a_regression_on_sparse_rows():
    check(SVR(), WORDS, NUMBERS, "k-fold")


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("y", [TWO, NUMBERS], ids=["two", "numbers"])
def test_a_lone_sparse_fold_turns_its_products_into_its_kernel(y, kernel, monkeypatch):
    monkeypatch.setattr("fastcv.models.svm.kernel_function._MIN_BLOCK_ROWS", 5)
    monkeypatch.setattr("fastcv.blocks.batch_sizes.CORE_CACHE_ENTRIES", 100)
    model = SVR(kernel=kernel) if y is NUMBERS else SVC(kernel=kernel, class_weight="balanced")
    method = "predict" if y is NUMBERS else "decision_function"
    splits = [(np.r_[0:30, 0:5], np.arange(36, 48))]
    shared = mock.Mock(wraps=solver.solve_on_shared_kernel)
    monkeypatch.setattr(solver, "solve_on_shared_kernel", shared)
    result = fastcv.evaluate(model, WORDS, y, cv=splits, engine="fast")
    assert (result.engine, result.n_rescued) == ("svm", 0)
    assert shared.called
    theirs = naive.responses(naive.converged(model), WORDS, y, splits, method)
    assert_within_contract(result._details.held.responses[method].ravel(), theirs, 1e-4)


def test_long_sparse_rows_are_centred_if_dense_and_else_declined(monkeypatch):
    far = WORDS.toarray()
    far[:, 0] += 1e6
    check(SVC(gamma=0.2), far, TWO, "k-fold", oracle=(SVC(gamma=0.2), WORDS.toarray()))
    monkeypatch.setattr("fastcv.blocks.rows._MAX_ENTRIES", 1000)
    with pytest.raises(fastcv.NoFastPathError, match="too long"):
        fastcv.evaluate(SVC(gamma=0.2), sparse.csr_matrix(far), TWO, cv=3, engine="fast")


def test_a_kernel_that_wont_fit_is_refitted(only, monkeypatch):
    only(Method.WORKING_SETS)
    monkeypatch.setattr(duals, "max_rows", lambda _: 5)
    assert "won't fit in memory" in fastcv.evaluate(SVC(), X, TWO, cv=3).reason


@pytest.mark.parametrize("gamma", [0.3, "scale"], ids=["one kernel", "own kernels"])
def test_the_solver_stops_once_its_budget_is_spent(gamma):
    def run(budget):
        with start_workers(2) as workers:
            models = [SupportVectors(gamma=gamma)]
            folds = Folds.leave_one_out(len(X))
            task = Task(models, Rows(X, workers), THREE, np.arange(3), folds, budget=budget)
            return list(run_engine(task))

    assert len(run(Budget(seconds=1.0))) == 1
    with pytest.raises(OverBudget):
        run(Budget(seconds=1e-5))


def test_a_precomputed_kernel():
    model, K = SVC(kernel="precomputed"), rbf_kernel(X, gamma=0.3)
    check(model, K, THREE, oracle=(SVC(gamma=0.3), X))
    assert "not positive" in fastcv.evaluate(model, K - 0.9 * np.eye(48), TWO, cv=3).reason
    with pytest.raises(ValueError, match="square"):
        fastcv.evaluate(model, K[:, :40], TWO, cv=3)


@pytest.mark.parametrize("model", [SVC(gamma=0.3), SVC(), LinearSVC()], ids=str)
def test_a_path_of_c(model):
    engine = "svm" if isinstance(model, SVC) else "linear_svm"
    check_path(engine, model, {"C": [3, 0.1, 1]}, X, TWO, "roc_auc")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_only_probabilities_are_refitted():
    model = SVC(probability=True, random_state=0)
    for scoring, engine in (("accuracy", "svm"), ("roc_auc", "svm"), ("neg_log_loss", "refit")):
        search = fastcv.GridSearchCV(model, {"C": [1]}, scoring=scoring, refit=False)
        assert search.fit(X, TWO).engine_ == engine


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.long
def test_permutations_share_the_kernel(y, solves):
    options = {"cv": ms.KFold(4), "n_permutations": 6}
    ours = fastcv.permutation_test_score(SVC(kernel="linear"), X, y, **options)
    theirs = ms.permutation_test_score(naive.converged(SVC(kernel="linear")), X, y, **options)
    np.testing.assert_allclose(ours[1], theirs[1])
    assert len(solves) == 2


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(dual=True),
        scaled(LinearSVC(class_weight="balanced", intercept_scaling=3)),
        LinearSVC(fit_intercept=False, class_weight={1: 2}),
        LinearSVC(penalty="l1", C=0.3),
    ],
)
def test_the_squared_hinge(model, y, folds):
    check_engine("linear_svm", model, X, y, folds, WEIGHT + 0.5)


def test_the_squared_hinge_on_more_columns_than_rows():
    wide = np.random.default_rng(0).normal(size=(20, 50))
    for model in (LinearSVC(), scaled(LinearSVC())):
        check_engine("linear_svm", model, wide, TWO[:20])


@pytest.mark.parametrize(("height", "expected"), [(1, -0.616822), (100, -0.942807)])
def test_the_squared_hinge_penalises_its_intercept(height, expected):
    values = check_engine("linear_svm", LinearSVC(intercept_scaling=height), LINE, LABELS)
    assert values[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore:Solver terminated early")
def test_a_refit_that_runs_out_of_iterations_is_not_kept(monkeypatch):
    monkeypatch.setattr(SupportVectors, "converged", lambda _: {"tol": 1e-10, "max_iter": 2})
    model, cv = scaled(SVR()), ms.KFold(3)
    with pytest.warns(UserWarning, match="its own tol"):
        ours = fastcv.cross_val_predict(ms.GridSearchCV(model, {"svr__C": [1]}), X, NUMBERS, cv=cv)
    np.testing.assert_allclose(ours, naive.responses(model, X, NUMBERS, cv.split(X)))


def test_an_ill_conditioned_problem_warns_before_its_refits():
    with pytest.warns(UserWarning, match="very long"), pytest.raises(fastcv.NoFastPathError):
        fastcv.evaluate(SVC(kernel="linear"), 1e7 * X, TWO, cv=3, engine="fast")


@pytest.mark.parametrize("model", [SVC(decision_function_shape="ovo"), LinearSVC()], ids=str)
def test_a_fold_that_lacks_a_class_has_no_scores(model):
    y = np.where(np.arange(48) == 5, 3, THREE)
    result = fastcv.evaluate(model, X, y, cv=ms.LeaveOneOut())
    missing = np.isnan(result._details.held.responses["decision_function"]).any(axis=1)
    assert (result.n_rescued, np.flatnonzero(missing).tolist()) == (1, [5])


@pytest.mark.parametrize("model", [SVC(), SVC(gamma=0.3), LinearSVC()], ids=str)
def test_a_class_of_no_weight_is_named_as_the_reason(model):
    with pytest.raises(fastcv.NoFastPathError, match="give it no weight"):
        fastcv.evaluate(model, X, THREE, sample_weight=1.0 * (THREE > 0), cv=3, engine="fast")
