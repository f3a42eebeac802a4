"""A transformer that fastcv does not know becomes fast through one class and one registry entry."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

import fastcv
from fastcv.arrays import IntArray
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.trace import Operation
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.transformers.base import TransformerSpec
from fastcv.preprocessing.transformers.base_rowwise import RowwiseSpec
from fastcv.preprocessing.transformers.registry import TRANSFORMERS
from tests.preprocessing.tables import MEDIAN, NUMBERS, SPLITTERS, check, patients

FRAME, QUANTITY, LABELS = patients(48)
GAPS = FRAME[NUMBERS].to_numpy()


class DivideByMean(TransformerMixin, BaseEstimator):
    """Divides each column by a power of its mean."""

    _parameter_constraints: ClassVar = {"power": [float], "verbose": [bool]}

    def __init__(self, power=1.0, verbose=False):
        self.power = power
        self.verbose = verbose

    def fit(self, X, y=None):
        self.divisor_ = np.asarray(X).mean(axis=0) ** self.power
        return self

    def transform(self, X):
        return np.asarray(X) / self.divisor_


class DivideByMeanSpec(TransformerSpec):
    kinds = (kind_of(DivideByMean()),)
    parameters = ("power",)

    def lower_to_map(self, table, trace):
        trace.operations.append(Divide(table.output_ids, trace.folds, self.estimator.power))
        return trace.vary_all_values(self.step, table, allow_nan=False)


@dataclass(frozen=True)
class Divide(Operation):
    ids: IntArray
    folds: Folds
    power: float

    def fit(self, columns):
        positions = columns.layout.positions_of(self.ids)
        raw_mean = columns.moments(positions, self.folds).mean
        divisor = columns.current_values(positions, raw_mean) ** self.power
        columns.scale[:, positions] /= divisor
        columns.shift[:, positions] /= divisor
        columns.is_scaled[positions] = True


@pytest.fixture
def _registered(monkeypatch):
    monkeypatch.setitem(TRANSFORMERS, DivideByMeanSpec.kinds[0], DivideByMeanSpec)


def test_it_is_refitted_until_it_is_registered():
    result = fastcv.evaluate(make_pipeline(MEDIAN, DivideByMean(), Ridge()), GAPS, QUANTITY, cv=3)
    assert "no fast engine handles the pipeline step DivideByMean" in result.reason


@pytest.mark.usefixtures("_registered")
@pytest.mark.parametrize("folds", SPLITTERS)
def test_once_registered_it_gets_an_engine_and_the_refits_numbers(folds):
    model = make_pipeline(MEDIAN, DivideByMean(power=0.5), Ridge())
    check(model, GAPS, QUANTITY, SPLITTERS[folds], "ridge")


@pytest.mark.usefixtures("_registered")
def test_it_is_fast_inside_a_column_transformer_too():
    columns = make_column_transformer((DivideByMean(), ["d", "e"]), (MEDIAN, ["a"]))
    model = make_pipeline(columns, LogisticRegression())
    check(model, FRAME, LABELS, SPLITTERS["loo"], "logistic")


@pytest.mark.usefixtures("_registered")
def test_a_parameter_that_its_spec_does_not_list_is_declined():
    model = make_pipeline(MEDIAN, DivideByMean(verbose=True), Ridge())
    assert "DivideByMean(verbose=True)" in fastcv.evaluate(model, GAPS, QUANTITY, cv=3).reason


def test_a_new_rowwise_step_that_works_in_place_leaves_x_alone(monkeypatch):
    class BinarizerSpec(RowwiseSpec):
        kinds = ("sklearn.Binarizer",)

    monkeypatch.setitem(TRANSFORMERS, "sklearn.Binarizer", BinarizerSpec)
    given = np.random.default_rng(0).normal(size=(48, 3))
    X = given.copy()
    fastcv.evaluate(make_pipeline(Binarizer(copy=False), Ridge()), X, QUANTITY, engine="fast")
    np.testing.assert_array_equal(X, given)
