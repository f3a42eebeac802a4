"""The mapped stages as one object for the runner, and the prediction of their output's shape."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, Normalizer, OneHotEncoder, StandardScaler

import fastcv
from fastcv.arrays import indices
from fastcv.blocks.workers import start_workers
from fastcv.folds.folds import Folds
from fastcv.preprocessing.lowering import lower_mapped_stages
from fastcv.preprocessing.output_shape import output_shape
from fastcv.preprocessing.pipelines import Step, flatten
from fastcv.preprocessing.read import read_stages
from fastcv.preprocessing.stages import Mapped
from tests.cases import run_python
from tests.preprocessing.tables import MEAN, MODE, NUMBERS, SPLITTERS, usual
from tests.preprocessing.test_steps import FRAME, GAPS, ON_FRAMES, ON_NUMBERS, QUANTITY

FULL = FRAME[["d", "e"]].to_numpy()
CODES = np.arange(96).reshape(48, 2) % [24, 5]
# How many columns these keep depends on the values.
ONLY_BOUNDED = ("whitened share", "variance")
CASES = {
    **{name: (steps, GAPS) for name, steps in ON_NUMBERS.items() if name not in ONLY_BOUNDED},
    **{name: (steps, FRAME) for name, steps in ON_FRAMES.items() if name != "by name, twice over"},
    "sparse codes": ([OneHotEncoder(), MaxAbsScaler()], CODES),
    "a list of rows": ([OneHotEncoder(drop="first")], CODES.tolist()),
    "binary codes": ([usual(text=(MODE, OneHotEncoder(drop="if_binary")))], FRAME),
    "too dense to stay sparse": ([usual(sparse_threshold=0.3)], FRAME),
    "sparse enough": ([usual(sparse_threshold=0.9)], FRAME),
    "sparse X": ([Normalizer(), SelectKBest(f_regression, k=1)], sparse.csr_array(FULL)),
    "declared row-wise": ([fastcv.rowwise(lambda X: np.c_[X, X**2]), StandardScaler()], FULL),
}


def stages_of(steps):
    return read_stages(flatten(make_pipeline(*steps, Ridge()), {}), n_rows=len(FRAME))


@pytest.mark.parametrize("name", CASES)
def test_the_predicted_shape_is_that_of_a_fit_on_all_rows(name):
    steps, X = CASES[name]
    output = clone(make_pipeline(*steps)).fit_transform(X, QUANTITY)
    predicted = output_shape(stages_of(steps), X)
    assert (predicted.n_columns, predicted.is_sparse) == (output.shape[1], sparse.issparse(output))


def test_codes_count_as_unchanged_until_a_scaler_follows():
    assert output_shape(stages_of([usual()]), FRAME).n_code_columns == 5
    assert output_shape(stages_of([usual(), StandardScaler()]), FRAME).n_code_columns == 0


@pytest.mark.parametrize("name", ONLY_BOUNDED)
def test_a_step_that_decides_by_the_values_counts_as_keeping_every_column(name):
    assert output_shape(stages_of(ON_NUMBERS[name]), GAPS).n_columns == len(NUMBERS)


@pytest.mark.parametrize(
    ("steps", "X"),
    [
        ([KNNImputer()], GAPS),
        ([PCA(1), OneHotEncoder()], FULL),
        ([usual()], GAPS),
        ([MEAN], QUANTITY),
    ],
)
def test_a_shape_that_cannot_be_told_is_none(steps, X):
    assert output_shape(stages_of(steps), X) is None


def test_reading_steps_and_predicting_their_shape_loads_no_numba():
    code = """if True:
        import sys, numpy as np
        from sklearn.preprocessing import OneHotEncoder
        import fastcv.preprocessing.lowering
        from fastcv.preprocessing.output_shape import output_shape
        from fastcv.preprocessing.pipelines import Step
        from fastcv.preprocessing.read import read_stages
        stages = read_stages([Step(OneHotEncoder()), Step(None)], 3)
        print(output_shape(stages, np.eye(3)).n_columns, "numba" in sys.modules)"""
    assert run_python(code) == "6 False"


def lowered(steps, X, workers):
    folds = Folds.from_pairs(SPLITTERS["loo"].split(X), len(X))
    stages = [Mapped(Step(step)) for step in steps]
    return lower_mapped_stages(stages, X, QUANTITY, folds, workers, is_penalised=True)


def test_steps_that_only_encode_and_scale_come_to_a_penalty():
    with start_workers(1) as workers:
        steps = lowered([OneHotEncoder(), MaxAbsScaler()], CODES, workers)
    assert (steps.is_sparse, steps.rows.n_columns) == (True, 17)
    assert steps.penalty.scaler.parts[0].statistic == "magnitude"
    assert not steps.penalty.doubtful.any()


def test_other_steps_come_to_a_map_for_each_fold():
    with start_workers(1) as workers:
        steps = lowered([MEAN, StandardScaler()], GAPS, workers)
        mapped = steps.maps().fit_folds(np.array([0])).rows_of(0, indices(len(GAPS)))
    assert (steps.is_sparse, steps.penalty) == (False, None)
    fitted = clone(make_pipeline(MEAN, StandardScaler())).fit(GAPS[1:])
    np.testing.assert_allclose(mapped, fitted.transform(GAPS), atol=1e-12)
