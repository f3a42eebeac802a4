"""Finds the class that takes a model's smaller ensembles from its largest."""

from __future__ import annotations

from fastcv.preprocessing.parameters import kind_of
from fastcv.runner.ensembles.largest_fit import LargestFit
from fastcv.runner.ensembles.of_lightgbm import LightGBMFit
from fastcv.runner.ensembles.of_sklearn import AdaBoostFit, HistGradientBoostingFit, TreesFit
from fastcv.runner.ensembles.of_xgboost import XGBoostFit

_FIT_CLASSES: tuple[type[LargestFit], ...] = (
    TreesFit,
    AdaBoostFit,
    HistGradientBoostingFit,
    XGBoostFit,
    LightGBMFit,
)
_BY_KIND = {kind: fit_class for fit_class in _FIT_CLASSES for kind in fit_class.kinds}


def fit_class_of(model: object) -> type[LargestFit] | None:
    """Return the class that serves this model, or None. A subclass of a known model has none."""
    return _BY_KIND.get(kind_of(model))
