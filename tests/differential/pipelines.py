"""Random steps in front of a model."""

from importlib.util import find_spec

import numpy as np
from sklearn import pipeline
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import (
    SelectKBest,
    SelectPercentile,
    VarianceThreshold,
    f_classif,
    f_regression,
)
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

import fastcv
from tests.differential.dice import Dice

SAMPLERS = ()
if find_spec("imblearn"):
    from imblearn import pipeline as imbalanced
    from imblearn.over_sampling import RandomOverSampler
    from imblearn.under_sampling import RandomUnderSampler

    SAMPLERS = (RandomOverSampler, RandomUnderSampler)
_BLIND_TO_SHIFTS = (StandardScaler, MinMaxScaler, RobustScaler, *SAMPLERS)


def draw_front(dice, model, data, sparse):
    """Named steps. For an encoder, this turns the last column of `data.X` into categories."""
    steps = []
    if dice.chance(0.12):
        steps.append(("rowwise", _rowwise(dice, data.X.shape[1], sparse)))
    if model.scalers == "any" and not steps and not sparse and dice.chance(0.15):
        steps.append(("columns", _columns(dice, data)))
    elif dice.chance(0.04 if model.scalers == "none" else 0.5):
        steps.append(("scaler", _scaler(dice, model, sparse)))
    if model.n_classes and dice.chance(0.12) and SAMPLERS:
        sampler = dice.pick(*SAMPLERS)(random_state=dice.between(0, 99))
        steps.insert(dice.between(0, len(steps)), ("sampler", sampler))
    return steps


def draw_fitted(dice, model, data):
    """Named steps that are a map in each fold. This may put gaps and categories in `data.X`."""
    n_rows, width = data.X.shape
    steps, coded = [], dice.chance(0.3)
    if coded:
        width -= 1
        data.X[:, -1], data.offset[-1] = dice.integers(3, size=n_rows), 0
        data.X[data.odd_row, -1] += dice.pick(0, 0, 3)
    if has_gaps := dice.chance(0.6):
        rates = dice.pick(0.02, 0.1, 0.4) * dice.integers(2, size=len(data.offset))
        data.X[dice.random(data.X.shape) < rates] = np.nan
        data.flaws.append("gaps")
        strategy = dice.pick("mean", "mean", "median", "median", "most_frequent", "constant")
        steps.append(SimpleImputer(strategy=strategy, add_indicator=dice.chance(0.2)))
    if dice.chance(0.7):
        scalers = [*[StandardScaler()] * 3, RobustScaler(), MinMaxScaler(), MaxAbsScaler()]
        steps.insert(len(steps) * dice.chance(0.85), dice.pick(*scalers))
    score, count = f_classif if model.n_classes else f_regression, dice.between(1, min(width, 6))
    reducers = [
        *[PCA(count, whiten=dice.chance(0.3))] * 2,
        PCA(0.8),
        *[SelectKBest(score, k=count)] * 2,
        SelectPercentile(score, percentile=dice.between(30, 100)),
        VarianceThreshold(dice.pick(0.0, 0.5)),
    ]
    if dice.chance(0.5 if steps else 1.0):
        steps.append(dice.pick(*reducers[: 3 if data.y.ndim > 1 else None]))
        steps += [StandardScaler()] * dice.chance(0.15)
    if not coded:
        return [(f"step{number}", step) for number, step in enumerate(steps)]
    encoder = dice.pick(
        *[OneHotEncoder(handle_unknown="ignore")] * 2, OneHotEncoder(drop="first"), OrdinalEncoder()
    )
    encoder = _or_rare_levels(dice, data, encoder)
    text = [SimpleImputer(strategy="most_frequent")] * has_gaps + [encoder]
    parts = [
        ("numbers", pipeline.make_pipeline(*steps), list(range(width))),
        ("categories", pipeline.make_pipeline(*text), [width]),
    ]
    return [("columns", ColumnTransformer(parts, sparse_threshold=0))]


def _or_rare_levels(dice, data, encoder):
    """The encoder or, half the time, one that pools or drops the last column's new rare levels."""
    dice = Dice(dice.bit_generator.seed_seq.spawn(1)[0])  # so that all else keeps its draws
    if dice.chance(0.5):
        return encoder
    n_levels = dice.pick(3, 6, 12, 60)
    levels = dice.permutation(n_levels)[
        (dice.zipf(dice.pick(1.1, 1.7), len(data.X)) - 1) % n_levels
    ]
    data.X[:, -1] = np.where(np.isnan(data.X[:, -1]), np.nan, levels)
    listed = [np.arange(1.0, n_levels + 1)]
    return OneHotEncoder(
        categories=dice.pick("auto", "auto", "auto", listed),
        drop=dice.pick(None, None, "first", "if_binary", [np.bincount(levels).argmax()]),
        min_frequency=dice.pick(None, None, 2, 3, 0.05),
        max_categories=dice.pick(None, None, None, 2, 4),
        handle_unknown=dice.pick("error", "warn", *["ignore", "infrequent_if_exist"] * 3),
    )


def ignores_shifts(front):
    steps = [step for _, step in front]
    if columns := dict(front).get("columns"):
        steps[steps.index(columns)] = columns.transformers[0][1]  # the other parts all do
    return all(isinstance(step, _BLIND_TO_SHIFTS) for step in steps)


def assemble(steps):
    return (imbalanced if "sampler" in dict(steps) else pipeline).Pipeline(steps)


def _rowwise(dice, n_columns, sparse):
    if n_columns <= 4 and dice.chance(0.5):
        return PolynomialFeatures(2, include_bias=dice.chance(0.5))
    return Normalizer() if sparse or dice.chance(0.5) else fastcv.rowwise(np.arcsinh)


def _scaler(dice, model, sparse):
    uncentred = StandardScaler(with_mean=False)
    if sparse:
        return dice.pick(uncentred, MaxAbsScaler())
    standard = [*[StandardScaler()] * 4, uncentred, StandardScaler(with_std=False)]
    others = [MinMaxScaler(), MinMaxScaler((-1, 2)), MaxAbsScaler(), MaxAbsScaler(), RobustScaler()]
    return dice.pick(*standard, *(others if model.scalers == "any" else []))


def _columns(dice, data):
    n_rows, last = len(data.X), data.X.shape[1] - 1
    data.X[:, last], data.offset[last] = dice.integers(3, size=n_rows), 0
    if dice.chance(0.5):
        data.X[data.odd_row, last] = dice.pick(-1, 3)
    encoder = dice.pick(
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(categories=[np.unique(data.X[:, last])], drop=dice.pick(None, "first")),
        OneHotEncoder(drop=dice.pick(None, "first")),
    )
    encoder = _or_rare_levels(dice, data, encoder)
    cut = dice.between(0, last)
    parts = [
        ("first", dice.pick(StandardScaler(), MinMaxScaler(), MaxAbsScaler()), list(range(cut))),
        ("second", dice.pick(StandardScaler(), "passthrough", "drop"), list(range(cut, last))),
        ("categories", encoder, [last]),
    ]
    return ColumnTransformer(parts, sparse_threshold=0)
