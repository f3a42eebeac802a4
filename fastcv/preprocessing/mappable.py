"""Which fitted steps are an affine map in each fold, and with which parameters."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from sklearn.feature_selection import f_classif, f_regression

from fastcv.errors import Declined
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.preprocessing.pipelines import Step, flatten
from fastcv.preprocessing.scalers import SCALERS, check_scaler
from fastcv.preprocessing.transform import elementwise_function

BY_COLUMN = "by column"
_EFFECTS = {
    "sklearn.ColumnTransformer": BY_COLUMN,
    **dict.fromkeys(("sklearn.PolynomialFeatures", "sklearn.Normalizer"), "row-wise"),
    "fastcv.Rowwise": "row-wise",
    "sklearn.SimpleImputer": "imputer",
    **dict.fromkeys(("sklearn.OneHotEncoder", "sklearn.OrdinalEncoder"), "encoder"),
    **dict.fromkeys(SCALERS, "scaler"),
    "sklearn.VarianceThreshold": "variance",
    **dict.fromkeys(("sklearn.SelectKBest", "sklearn.SelectPercentile"), "score"),
    "sklearn.PCA": "components",
}
MODELLED = {kind for kind, effect in _EFFECTS.items() if effect not in (BY_COLUMN, "row-wise")}
"""The steps whose mathematics is partly fastcv's own. scikit-learn runs all others."""

_UNDERSTOOD = {
    BY_COLUMN: {
        *("transformers", "remainder", "sparse_threshold"),
        *("n_jobs", "verbose", "verbose_feature_names_out", "force_int_remainder_cols"),
    },
    "imputer": {
        *("missing_values", "strategy", "fill_value"),
        *("copy", "add_indicator", "keep_empty_features"),
    },
    "encoder": {
        *("categories", "handle_unknown", "drop", "sparse_output", "feature_name_combiner"),
        *("unknown_value", "encoded_missing_value"),
    },
    "variance": {"threshold"},
    "score": {"score_func", "k", "percentile"},
    "components": {"n_components", "whiten", "svd_solver", "copy", "random_state"},
}
# For a step that no engine models, by a word in its module's or its own name.
_INSTEAD = {
    "Imput": "SimpleImputer is fast",
    "Encoder": "OneHotEncoder and OrdinalEncoder are fast",
    "FunctionTransformer": "if it treats each row on its own, fastcv.rowwise(step) is fast",
    "feature_selection": "VarianceThreshold, SelectKBest and SelectPercentile are fast",
    "decomposition": "PCA is fast",
    "Spline": "with an array as its knots, fastcv.rowwise(step) is fast",
    "Discretizer": "with fixed edges, numpy.digitize in fastcv.rowwise is fast",
    ".Binarizer": "fastcv.rowwise(step) is fast",
    "preprocessing": "StandardScaler, RobustScaler, MinMaxScaler and MaxAbsScaler are fast",
    "": "imputers, scalers, encoders, PCA, selection and steps in fastcv.rowwise are fast",
}


def effect_of(estimator: Any) -> str:
    """Empty for a step that no engine models."""
    return "row-wise" if elementwise_function(estimator) else _EFFECTS.get(kind_of(estimator), "")


def check_mappable(step: Step) -> None:
    estimator = step.estimator
    effect = effect_of(step.estimator)
    if not effect:
        path = f"{type(estimator).__module__}.{step.name}"
        instead = next(advice for word, advice in _INSTEAD.items() if word in path)
        raise Declined(f"no fast engine handles the pipeline step {step.title}; {instead}")
    if step.fit_params and kind_of(estimator) != "sklearn.StandardScaler":
        raise Declined(f"no fast engine handles fit parameters of {step.title}")
    if effect == "scaler":
        check_scaler(estimator)
    elif effect != "row-wise":
        plain_type = getattr(estimator, "dtype", None) in (int, float)
        check_parameters(estimator, _UNDERSTOOD[effect] | ({"dtype"} if plain_type else set()))
    if reason := _limit(estimator, effect):
        raise Declined(f"{step.title} is refitted with {reason}")
    for _, steps, _ in branches_of(step) if effect == BY_COLUMN else ():
        for inner in steps or ():
            check_mappable(inner)


def _limit(estimator: Any, effect: str) -> str | None:
    if effect == "imputer" and callable(estimator.strategy):
        return "a function as its strategy; the mean, median, most frequent and constant are fast"
    if effect == "score" and estimator.score_func not in (f_classif, f_regression):
        return "this score_func; f_classif and f_regression are fast"
    if effect == "components" and estimator.svd_solver in ("randomized", "arpack"):
        return f"svd_solver={estimator.svd_solver!r}, which is iterative; 'auto' is fast"
    if effect == "components" and estimator.n_components in ("mle", 0):
        return f"n_components={estimator.n_components!r}; a count or a share above 0 is fast"
    return None


def branches_of(step: Step) -> Iterator[tuple[str, list[Step] | None, Any]]:
    """A `ColumnTransformer`'s names, steps and columns. The steps are None for "drop"."""
    whole = step.estimator
    if not all(isinstance(entry, tuple | list) and len(entry) == 3 for entry in whole.transformers):
        raise Declined("a ColumnTransformer takes a list of (name, transformer, columns)")
    for name, inner, columns in [*whole.transformers, ("remainder", whole.remainder, None)]:
        if callable(columns) and kind_of(columns) != "sklearn.make_column_selector":
            raise Declined("a function may pick other columns in each fold; list them instead")
        if inner in ("drop", "passthrough"):
            yield name, None if inner == "drop" else [], columns
        else:
            yield name, flatten(inner, {}, f"{step.prefix}{name}__"), columns


def selects_by_y(step: Step) -> bool:
    parts = (step.estimator, *step.estimator.get_params().values())
    return any(effect_of(part) == "score" for part in parts)


def count_of(estimator: Any) -> tuple[str, int] | None:
    """The parameter that can be a path, as it says how many leading columns a step keeps."""
    name = {"components": "n_components", "score": "k"}.get(effect_of(estimator), "")
    count: Any = getattr(estimator, name, None)
    return (name, int(count)) if isinstance(count, Integral) else None


def converged(step: Step, dense: bool) -> dict[str, Any]:
    """Parameters that make each PCA in the step exact and, if asked, each encoder `dense`."""
    exact = {"svd_solver": "full"} | ({"sparse_output": False} if dense else {})
    names = ((name, name.rpartition("__")[2]) for name in step.estimator.get_params())
    return step.prefixed({name: exact[last] for name, last in names if last in exact})
