"""Builds the estimator for a --model, which is a short name or an import path with parameters."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from fastcv.cli import logistic
from fastcv.cli.inputs import Inputs
from fastcv.cli.parameters import parse_parameters
from fastcv.cli.table.dataset import Dataset
from fastcv.compat.logistic import lasso_penalty

_LOGISTIC = "sklearn.linear_model.LogisticRegression"
# Each name's classifier and regressor. Where a label could be either, the first one is preferred.
_IMPORT_PATHS = {
    "logistic": [_LOGISTIC],
    "logistic-ovr": [_LOGISTIC],
    "logistic-ovo": [_LOGISTIC],
    "logistic-gd": ["fastcv.GradientDescentLogistic"],
    "ridge": ["sklearn.linear_model.Ridge", "sklearn.linear_model.RidgeClassifier"],
    "linear": ["sklearn.linear_model.LinearRegression"],
    "pls": ["sklearn.cross_decomposition.PLSRegression"],
    "pcr": ["sklearn.decomposition.PCA"],
    "lda": ["sklearn.discriminant_analysis.LinearDiscriminantAnalysis"],
    "qda": ["sklearn.discriminant_analysis.QuadraticDiscriminantAnalysis"],
    "knn": ["sklearn.neighbors.KNeighborsClassifier", "sklearn.neighbors.KNeighborsRegressor"],
    "logistic-l1": [_LOGISTIC],
    "lasso": ["sklearn.linear_model.Lasso"],
    "elastic-net": ["sklearn.linear_model.ElasticNet"],
    "poisson": ["sklearn.linear_model.PoissonRegressor"],
    "naive-bayes": ["sklearn.naive_bayes.GaussianNB"],
    "pls-da": ["fastcv.PLSClassifier"],
    "linear-svc": ["sklearn.svm.LinearSVC"],
    "svc": ["sklearn.svm.SVC"],
    "svr": ["sklearn.svm.SVR"],
    "tree": ["sklearn.tree.DecisionTreeClassifier", "sklearn.tree.DecisionTreeRegressor"],
    "random-forest": [
        "sklearn.ensemble.RandomForestClassifier",
        "sklearn.ensemble.RandomForestRegressor",
    ],
}
# For these names, the estimator that takes the parameters is only a part of the model.
_WRAPPERS = {
    "logistic-ovr": OneVsRestClassifier,
    "logistic-ovo": OneVsOneClassifier,
    "pcr": lambda pca: make_pipeline(pca, LinearRegression()),
}
# These give the same predictions without a scaler, or have one of their own.
_UNSCALED = {"pls", "pls-da", "lda", "tree", "random-forest"}
_DOTTED_NAME = re.compile(r"\w+(\.\w+)+")


@dataclass(frozen=True)
class ModelSpec:
    """One --model, parsed."""

    text: str
    """As it was typed."""
    name: str
    """A short name or an import path."""
    params: dict[str, Any]

    def variants(self, *, seed: int, scale: bool) -> list[BaseEstimator]:
        """Return the estimators that the name can stand for: a classifier, a regressor, or both.

        `scale` is passed to those that scale the columns by themselves.
        """
        estimators = []
        for path in _IMPORT_PATHS.get(self.name, [self.name]):
            estimator = self._with_defaults(self._construct(path), seed=seed, scale=scale)
            if self.name in _WRAPPERS:
                estimator = _WRAPPERS[self.name](estimator)
            estimators.append(estimator)
        return estimators

    def _import_class(self, module_name: str, class_name: str) -> type[BaseEstimator]:
        """Import an estimator class. Anything else is a ValueError."""
        try:
            imported = getattr(import_module(module_name), class_name)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"--model {self.name} can't be imported: {error}") from error
        is_estimator = hasattr(imported, "fit") and hasattr(imported, "get_params")
        if not (isinstance(imported, type) and is_estimator):
            raise ValueError(f"--model {self.name} is not a scikit-learn estimator class")
        return imported

    def _construct(self, path: str) -> BaseEstimator:
        """Return the estimator at an import path, with the typed parameters, which it must have."""
        module_name, _, class_name = path.rpartition(".")
        estimator_class = self._import_class(module_name, class_name)
        params = self.params
        if estimator_class is LogisticRegression:
            params = logistic.translate(params)
        accepted = inspect.signature(estimator_class).parameters
        unknown = sorted(params.keys() - accepted.keys())
        if unknown and "kwargs" not in accepted:
            raise ValueError(
                f"{class_name} has no parameter {unknown[0]!r}; it has {', '.join(accepted)}"
            )
        if self.name == "logistic-l1":
            params = lasso_penalty() | params
        return estimator_class(**params)

    def _with_defaults(self, estimator: BaseEstimator, *, seed: int, scale: bool) -> BaseEstimator:
        """Set the command's defaults for the estimator's parameters that were not typed."""
        defaults: dict[str, object] = {"random_state": seed}
        if self.name in ("pls", "pls-da"):
            defaults["scale"] = scale
        if self.name == "pcr":
            defaults["n_components"] = 2
        untyped = estimator.get_params(deep=False).keys() - self.params.keys()
        return estimator.set_params(
            **{name: defaults[name] for name in defaults if name in untyped}
        )


class GridPoint(NamedTuple):
    """One combination of the values in --grid."""

    params: dict[str, Any]
    """As the estimator's `set_params` takes them."""
    typed: dict[str, Any]
    """As they were typed."""


@dataclass(frozen=True)
class BuiltModel:
    """What one --model stands for, ready to be cross-validated."""

    name: str
    """The --model as it was typed."""
    estimator: BaseEstimator
    """A pipeline or, under --grid, a search over one."""
    steps: str
    """The pipeline in words, such as "scaler + svc:C=10"."""
    grid_points: Sequence[GridPoint] = ()

    def as_typed(self, best_params: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters that the search chose in the names and values of --grid."""
        return next(point.typed for point in self.grid_points if point.params == best_params)


def parse_spec(text: str) -> ModelSpec:
    """Parse a --model such as "svc:kernel=linear,C=10". A short name may be in any letter case."""
    name, _, assignments = text.partition(":")
    name = name.strip()
    if name.lower() in _IMPORT_PATHS:
        name = name.lower()
    elif not _DOTTED_NAME.fullmatch(name):
        raise ValueError(
            f"unknown model {name!r}: use one of {', '.join(_IMPORT_PATHS)}, or an import path "
            "such as sklearn.naive_bayes.GaussianNB, and repeat --model for several"
        )
    return ModelSpec(text, name, parse_parameters(assignments.strip(), text))


def is_regression_task(specs: list[ModelSpec], data: Dataset) -> bool:
    """Return whether to read the label as a quantity.

    Whole numbers can be classes or a quantity, and then the models decide.
    """
    if data.classes is None:
        return True
    if data.numbers is None:
        return False
    if not specs:
        return data.continuous
    variants_by_spec = [spec.variants(seed=0, scale=True) for spec in specs]
    all_can_regress = all(any(map(is_regressor, variants)) for variants in variants_by_spec)
    if not all_can_regress:
        return False
    if data.continuous:
        return True
    all_can_classify = all(any(map(is_classifier, variants)) for variants in variants_by_spec)
    if not all_can_classify:
        return True
    has_two_values = data.positive is not None
    return not has_two_values and any(is_regressor(variants[0]) for variants in variants_by_spec)


def default_spec(inputs: Inputs) -> ModelSpec:
    """Return the model to use without --model."""
    return parse_spec("ridge" if inputs.is_regression else "logistic")


def build_model(spec: ModelSpec, inputs: Inputs) -> BuiltModel:
    """Return the estimator that suits the task, behind any imputer and scaler that it needs."""
    data = inputs.data
    scale = not inputs.args.no_scale
    estimator = _variant_for_task(spec, inputs, scale=scale)

    preprocessors = {}
    if data.has_missing:
        preprocessors["median imputer"] = SimpleImputer(strategy="median", keep_empty_features=True)
    centres = not sparse.issparse(data.X)
    # Centred columns are negative, which a model of counts refuses.
    refuses_scaler = centres and _needs_positive_input(estimator)
    if scale and spec.name not in _UNSCALED and not refuses_scaler:
        preprocessors["scaler"] = StandardScaler(with_mean=centres)

    if hasattr(estimator, "steps"):
        last_steps = [step for _, step in estimator.steps]
    else:
        last_steps = [estimator]
    return BuiltModel(
        name=spec.text,
        estimator=make_pipeline(*preprocessors.values(), *last_steps),
        steps=" + ".join([*preprocessors, spec.text]),
    )


def _variant_for_task(spec: ModelSpec, inputs: Inputs, *, scale: bool) -> BaseEstimator:
    """Return the model's regressor or its classifier, or raise a ValueError if it has none."""
    suits_task = is_regressor if inputs.is_regression else is_classifier
    for estimator in spec.variants(seed=inputs.args.seed, scale=scale):
        if suits_task(estimator):
            return estimator
    kind = "a quantity" if inputs.is_regression else "classes"
    raise ValueError(
        f"--model {spec.name} can't predict {kind}, as the label {inputs.data.label!r} needs"
    )


def _needs_positive_input(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.positive_only
