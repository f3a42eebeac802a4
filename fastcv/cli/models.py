"""`--model`: a short name or an import path, with parameters that are never evaluated."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from fastcv.cli import logistic
from fastcv.cli.table.dataset import Dataset
from fastcv.compat.logistic import lasso_penalty

_LOGISTIC = "sklearn.linear_model.LogisticRegression"
# Each name's classifier and regressor. A numeric label is a quantity to the first one listed.
_NAMES = {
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
_AROUND = {
    "logistic-ovr": OneVsRestClassifier,
    "logistic-ovo": OneVsOneClassifier,
    "pcr": lambda pca: make_pipeline(pca, LinearRegression()),
}
# These give the same predictions without a scaler, or have one of their own.
_UNSCALED = {"pls", "pls-da", "lda", "tree", "random-forest"}
_WORD = re.compile(r"[A-Za-z_][\w-]*")


@dataclass(frozen=True)
class Spec:
    text: str
    name: str
    params: dict[str, Any]

    def variants(self, seed: int, scale: bool) -> list[Any]:
        """The estimators that the name can stand for."""
        estimators = [self._make(path, seed, scale) for path in _NAMES.get(self.name, [self.name])]
        return [_AROUND.get(self.name, lambda bare: bare)(estimator) for estimator in estimators]

    def _make(self, path: str, seed: int, scale: bool) -> Any:
        module, _, name = path.rpartition(".")
        try:
            kind = getattr(import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"--model {self.name} can't be imported: {error}") from error
        if not (isinstance(kind, type) and hasattr(kind, "fit") and hasattr(kind, "get_params")):
            raise ValueError(f"--model {self.name} is not a scikit-learn estimator class")
        takes = inspect.signature(kind).parameters
        params = logistic.translated(self.params) if kind is LogisticRegression else self.params
        if unknown := [] if "kwargs" in takes else sorted(params.keys() - takes):
            raise ValueError(f"{name} has no parameter {unknown[0]!r}; it has {', '.join(takes)}")
        estimator = kind(**(lasso_penalty() if self.name == "logistic-l1" else {}) | params)
        known = estimator.get_params(deep=False)
        defaults: dict[str, Any] = {"random_state": seed}
        defaults |= {"scale": scale} if self.name in ("pls", "pls-da") else {}
        defaults |= {"n_components": 2} if self.name == "pcr" else {}
        return estimator.set_params(
            **{k: v for k, v in defaults.items() if k in known.keys() - self.params}
        )


@dataclass(frozen=True)
class Model:
    """What one `--model` stands for, once it is built."""

    name: str
    estimator: Any
    steps: str
    candidates: Sequence[tuple[dict[str, Any], dict[str, Any]]] = ()
    """Each point of `--grid`, as the estimator takes it and as it was typed."""

    def as_typed(self, chosen: dict[str, Any]) -> dict[str, Any]:
        return next(typed for taken, typed in self.candidates if taken == chosen)


def parse_spec(text: str) -> Spec:
    name, _, params = (part.strip() for part in text.partition(":"))
    name = name.lower() if name.lower() in _NAMES else name
    if name not in _NAMES and not re.fullmatch(r"\w+(\.\w+)+", name):
        raise ValueError(
            f"unknown model {name!r}: use one of {', '.join(_NAMES)}, or an import path such as "
            "sklearn.naive_bayes.GaussianNB, and repeat --model for several"
        )
    call = _parse(f"f({params})", text)
    if not isinstance(call, ast.Call) or call.args or not all(k.arg for k in call.keywords):
        raise ValueError(f"write the parameters in {text!r} as name=value,name=value")
    return Spec(text, name, {str(k.arg): _literal(k.value, text) for k in call.keywords})


def _parse(source: str, text: str) -> ast.expr:
    try:
        return ast.parse(source, mode="eval").body
    except SyntaxError:
        raise ValueError(f"can't read the parameters in {text!r}") from None


def _literal(node: ast.expr, text: str) -> Any:
    """A Python literal, or a bare word such as `rbf`, `newton-cg`, `inf` or `true`."""
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        word = ast.unparse(node).replace(" - ", "-")
    if not _WORD.fullmatch(word):
        raise ValueError(f"{word} in {text!r} is not a number, a word or another literal")
    return {"inf": float("inf"), "true": True, "false": False, "none": None}.get(word, word)


def parse_grid(texts: list[str]) -> dict[str, list[Any]]:
    grid = {}
    for text in texts:
        name, _, values = text.partition("=")
        listed = _parse(f"[{values}]", text)
        if not (name.strip().isidentifier() and isinstance(listed, ast.List) and listed.elts):
            raise ValueError(f"write --grid {text} as name=value,value,...")
        if name.strip() in grid:
            raise ValueError(f"--grid names {name.strip()} twice; list all its values in one flag")
        grid[name.strip()] = [_literal(node, text) for node in listed.elts]
    return grid


def predicts_numbers(specs: list[Spec], data: Dataset) -> bool:
    """The task. Whole numbers can be classes or a quantity, and then the models decide."""
    if data.numbers is None or data.classes is None:
        return data.classes is None
    variants = [spec.variants(0, True) for spec in specs]
    can_regress = all(any(map(is_regressor, some)) for some in variants)
    if data.continuous or not variants:
        return data.continuous and can_regress
    must = not all(any(map(is_classifier, some)) for some in variants)
    prefers = data.positive is None and any(is_regressor(some[0]) for some in variants)
    return can_regress and (must or prefers)


def build(spec: Spec, data: Dataset, numbers: bool, seed: int, scale: bool) -> tuple[Any, str]:
    """The estimator behind its imputer and scaler, and those steps in words."""
    suits = is_regressor if numbers else is_classifier
    estimator = next(filter(suits, spec.variants(seed, scale)), None)
    if estimator is None:
        kind = "a quantity" if numbers else "classes"
        raise ValueError(
            f"--model {spec.name} can't predict {kind}, as the label {data.label!r} needs"
        )
    front = {}
    if data.has_missing:
        front["median imputer"] = SimpleImputer(strategy="median", keep_empty_features=True)
    # Centred columns are negative, which a model of counts refuses.
    counts = hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.positive_only
    if scale and spec.name not in _UNSCALED and not (counts and not sparse.issparse(data.X)):
        front["scaler"] = StandardScaler(with_mean=not sparse.issparse(data.X))
    steps = [step for _, step in getattr(estimator, "steps", [(None, estimator)])]
    return make_pipeline(*front.values(), *steps), " + ".join([*front, spec.text])
