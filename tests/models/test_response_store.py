import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastcv.arrays import Segments
from fastcv.models.contract import Batch
from fastcv.models.links import SCORES
from fastcv.models.response_store import ResponseStore

TESTS = Segments.of([np.array([4, 0]), np.array([2]), np.array([1, 3])])


def batch(folds, value, candidates=(0,)):
    """Candidate k has `value + k` on every row. The values can't be written to."""
    folds = np.array(folds)
    candidates = np.array(candidates)
    shape = (len(candidates), len(TESTS.positions(folds)), 1)
    values = np.broadcast_to(float(value) + candidates[:, None, None], shape)
    return Batch(candidates, folds, values, SCORES, np.zeros((len(candidates), len(folds))))


@pytest.fixture
def store():
    return ResponseStore(TESTS)


def test_batches_are_put_together_for_each_candidate(store):
    store.add_batch(batch([1], 10, candidates=[0, 1]))
    store.add_batch(batch([0, 2], -20, candidates=[1]))
    assert_array_equal(store.response(0, "decision_function"), [0, 0, 10, 0, 0])
    assert_array_equal(store.response(1, "decision_function"), [-19, -19, 11, -19, -19])
    assert_array_equal(store.response(1, "predict"), [0, 0, 1, 0, 0])


def test_a_batch_of_all_folds_is_not_copied(store):
    whole = batch([0, 1, 2], 1)
    store.add_batch(whole)
    assert np.shares_memory(store.response(0, "decision_function"), whole.values)


@pytest.mark.parametrize("first", [[0, 1, 2], [0, 1]])
@pytest.mark.parametrize("second", [[0, 1, 2], [1, 2]])
def test_a_later_batch_replaces_what_its_cells_held(store, first, second):
    store.add_batch(batch(first, 1))
    store.add_refit(0, 1, {"decision_function": np.array([7.0])})
    store.add_batch(batch(second, 2))
    in_first_fold = 2 if 0 in second else 1
    assert_array_equal(store.response(0, "decision_function"), [in_first_fold] * 2 + [2] * 3)


def test_a_refit_replaces_its_fold_and_leaves_the_engines_values_alone(store):
    store.add_batch(batch([0, 1, 2], 1))
    store.add_refit(0, 2, {"decision_function": np.array([7.0, 8.0])})
    assert_array_equal(store.response(0, "decision_function"), [1, 1, 1, 7, 8])
    assert (store.engine_output(0).values == 1).all()


def test_a_method_counts_only_if_every_source_has_it(store):
    assert store.first_method(0, ["predict"]) is None
    store.add_refit(0, 1, {"predict_proba": np.ones((1, 2)), "predict": np.ones(1, int)})
    assert store.first_method(0, ["decision_function", "predict_proba"]) == "predict_proba"
    store.add_batch(batch([0, 2], 1))
    assert store.first_method(0, ["decision_function", "predict_proba", "predict"]) == "predict"
