"""Settings in which an engine can solve rightly, and what is done around it still go wrong."""

from dataclasses import dataclass, field

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, chi2, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge, TweedieRegressor
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.svm import SVC, LinearSVC

from tests import naive
from tests.differential import models
from tests.differential.data import Data, draw_data_for
from tests.differential.models import Model
from tests.differential.oracle import RANKING_METRICS

# float32 rounds the first three up and the last two down.
_DECIMALS = (0.1, 0.3, 0.6, 0.7, 0.9)


@dataclass
class Setting:
    model: Model
    data: Data
    front: list = field(default_factory=list)
    """The named steps before the model."""
    grid: dict | list | None = None
    """For the whole pipeline, in place of the model's own."""
    entries: tuple = ()
    """The entry points to choose from, if not all."""
    scoring: str | None = None
    typed_steps: int = 0
    """How many leading steps select by type or compare with a number, or come before one."""
    must_rescue: bool = False
    """Whether rounding decides a step, so that only a refit can give the answer."""
    checks_each_candidate: bool = False


def _any_model(dice, n_columns, suits=lambda model: True, families=None):
    while True:
        family = dice.pick(*(families or models.FAMILIES + models.LATER_FAMILIES))
        if suits(model := family(dice, n_columns)):
            return model


def _tame_data(dice, model, n_columns):
    n_rows = min(dice.between(24, 90), model.max_rows)
    return draw_data_for(dice, model, n_rows, n_columns, tame=True)


def _any_setting(dice):
    """With at least three columns, and a model that can do with two."""
    model = _any_model(dice, 2, lambda model: model.positive != "X")
    return Setting(model, _tame_data(dice, model, dice.between(3, 6)))


def _maybe_scaler(dice):
    return [("scaler", StandardScaler())] * dice.chance(0.5)


# Types


def _narrow(dice, data, compared):
    """Hand X over in float32, or as a frame in which some columns are."""
    n_columns = data.X.shape[1]
    data.compared = compared
    data.types = [np.float32] * n_columns
    data.is_frame = dice.chance(0.6)
    if data.is_frame and dice.chance(0.5):
        data.types[dice.integers(n_columns)] = np.float64


def _mixed(dice, data):
    """Hand X over as a frame of floats of both sizes and whole numbers."""
    kinds = [np.float32, np.float64, np.int64]
    types = kinds + [dice.pick(*kinds) for _ in range(data.X.shape[1] - len(kinds))]
    if dice.chance(0.3):
        absent = dice.pick(*kinds)
        types = [kinds[kinds.index(kind) - (kind is absent)] for kind in types]
    data.types = list(dice.permutation(types))
    data.is_frame = True
    is_whole = np.array([kind is np.int64 for kind in data.types])
    data.X[:, is_whole] = np.round(2 * data.X[:, is_whole])
    data.compared = np.broadcast_to(is_whole, data.X.shape)


def _by_type(dice):
    kind = dice.pick("float64", "float64", "float32", "int64", np.floating)
    chosen = make_column_selector(dtype_include=kind)
    others = make_column_selector(dtype_exclude=kind)
    return make_column_transformer(
        (dice.pick(StandardScaler(), "passthrough"), chosen),
        (dice.pick(MinMaxScaler(), MinMaxScaler(), "drop"), others),
    )


def fill_value(dice):
    setting = _any_setting(dice)
    data = setting.data
    fill = dice.pick(-9.9, 0.1, *[-999.9] * (not setting.model.tame))
    gaps = dice.random(data.X.shape) < 0.15
    data.X[gaps] = fill
    _narrow(dice, data, gaps)
    strategy = dice.pick("mean", "median", "most_frequent", "constant")
    imputer = SimpleImputer(missing_values=fill, strategy=strategy, add_indicator=dice.chance(0.2))
    if dice.chance(0.3):
        imputer = make_column_transformer((imputer, [0, 1]), remainder="passthrough")
    setting.front = [("imputer", imputer), *_maybe_scaler(dice)]
    setting.typed_steps = 1
    return setting


def listed_categories(dice):
    setting = _any_setting(dice)
    data = setting.data
    levels = sorted(dice.permutation(_DECIMALS)[:3].tolist())
    data.X[:, 0] = dice.choice(levels, len(data.X))
    _narrow(dice, data, np.arange(data.X.shape[1]) == 0)
    encoder = dice.pick(
        OneHotEncoder(categories=[levels], handle_unknown="ignore"),
        OneHotEncoder(categories=[levels], drop=dice.pick(None, "first")),
        OrdinalEncoder(categories=[levels]),
    )
    rest = dice.pick(StandardScaler(), "passthrough")
    columns = make_column_transformer((encoder, [0]), remainder=rest, sparse_threshold=0)
    setting.front = [("columns", columns)]
    setting.typed_steps = 1
    return setting


def threshold(dice):
    level = dice.pick(*_DECIMALS)
    if dice.chance(0.3):
        setting = _any_setting(dice)
        setting.front = [("binarizer", Binarizer(threshold=level))]
        setting.typed_steps = 1
    else:
        bayes = BernoulliNB(binarize=level)
        model = Model([bayes], {"alpha": [0.1, 1.0]}, dice.pick(2, 3), takes_weights=True)
        setting = Setting(model, _tame_data(dice, model, dice.between(2, 6)))
        setting.front = [("imputer", SimpleImputer())] * dice.chance(0.3)
        setting.typed_steps = len(setting.front) + 1
    equal = dice.random(setting.data.X.shape) < 0.2
    setting.data.X[equal] = level
    _narrow(dice, setting.data, equal)
    return setting


def dtype_selector(dice):
    setting = _any_setting(dice)
    _mixed(dice, setting.data)
    setting.front = [("columns", _by_type(dice))]
    setting.typed_steps = 1
    return setting


def dtype_selector_after_scaler(dice):
    setting = dtype_selector(dice)
    some = make_column_transformer(
        (StandardScaler(), [0, 1]), remainder="passthrough", verbose_feature_names_out=False
    )
    first = dice.pick(StandardScaler(), MinMaxScaler(), some).set_output(transform="pandas")
    setting.front.insert(0, ("first", first))
    setting.typed_steps = 2
    return setting


# Rounding


def _linear_classifier(dice, n_columns):
    model = SVC(kernel="linear", C=dice.power(-2, 1))
    if dice.chance(0.5):
        return Model([model], {"C": [0.01, 1.0]}, 2, takes_weights=True, rtol=1e-4)
    families = (models.logistic, models.least_squares, models.squared_hinge)
    return _any_model(dice, n_columns, _can_rank, families)


def _can_rank(model):
    methods = ("decision_function", "predict_proba")
    return model.n_classes == 2 and any(hasattr(model.steps[-1], name) for name in methods)


def repeated_rows(dice):
    """A few patterns of columns, each of which comes with both labels."""
    n_rows = dice.between(30, 60)
    is_wide = dice.chance(0.3)
    n_columns = dice.between(n_rows, 2 * n_rows) if is_wide else dice.between(1, 4)
    if is_wide or dice.chance(0.5):
        model = _linear_classifier(dice, n_columns)
    else:
        model = _any_model(dice, n_columns, _can_rank)
    n_patterns = dice.between(2, 8)
    patterns = dice.standard_normal((n_patterns, n_columns))
    if model.positive == "X" or dice.chance(0.4):
        patterns = (patterns > 0) * 1.0
    drawn = dice.integers(n_patterns, size=n_rows)
    y = dice.binomial(1, dice.uniform(0.15, 0.85, n_patterns)[drawn])
    y[dice.permutation(n_rows)[:6]] = [0, 1] * 3
    return Setting(
        model,
        Data(patterns[drawn], y, int(dice.integers(n_rows)), np.zeros(n_columns)),
        front=_maybe_scaler(dice) * (model.scalers != "none"),
        entries=("evaluate", "cross_val_predict", *["cross_val_score", "GridSearchCV"] * 2),
        scoring=dice.pick(*RANKING_METRICS),
    )


def value_on_threshold(dice):
    """A scaler takes the middle of a range, or an imputed mean, to the threshold."""
    is_imputed = dice.chance(0.5)
    bayes = BernoulliNB(binarize=0.0 if is_imputed else 0.5)
    model = Model([bayes], {"alpha": [0.1, 1.0]}, 2)
    data = _tame_data(dice, model, dice.between(2, 5))
    if is_imputed:
        data.X[dice.random(data.X.shape) < 0.15] = np.nan
        front = [("imputer", SimpleImputer()), ("scaler", StandardScaler())]
    else:
        data.X = np.clip(np.round(3 * data.X + 5), 1, 11)
        front = [("scaler", MinMaxScaler())]
    return Setting(model, data, front, must_rescue=True)


def tied_loadings(dice):
    """Two standardised columns load alike, and the model depends on the components' signs."""
    model = dice.pick(
        Model([Ridge(fit_intercept=False)], {"alpha": [0.1, 1.0]}),
        Model([LinearSVC(random_state=0)], {"C": [0.1, 1.0]}, 2, rtol=1e-6),
    )
    data = _tame_data(dice, model, 2)
    data.X += dice.standard_normal(data.X.shape)
    front = [("steps", make_pipeline(StandardScaler(), PCA(2), MinMaxScaler()))]
    return Setting(model, data, dice.pick(front, front[0][1].steps), must_rescue=True)


# Grids


def _search(model, data, front=(), grid=None):
    return Setting(
        model, data, list(front), grid, entries=("GridSearchCV",), checks_each_candidate=True
    )


def _shuffled(dice, values):
    return [values[number] for number in dice.permutation(len(values))]


def parameter_changes_family(dice):
    sparse = LogisticRegression(solver="saga", random_state=0, **naive.l1(dice.pick(1, 0.5)))
    mixed = LogisticRegression(solver="saga", random_state=0, **naive.l1(0.5))
    strengths = models.strengths([np.inf, dice.power(-1, 1)])
    model = dice.pick(
        *[Model([sparse], strengths, 2, rtol=1e-6)] * 3,
        Model([mixed], {"l1_ratio": [0.0, 0.5, 1.0]}, 2, rtol=1e-6),
        Model([LogisticRegression()], strengths, dice.pick(2, 3), rtol=1e-6),
        Model([ElasticNet()], {"alpha": [0.0, 0.1], "l1_ratio": [0.0, 1.0]}, rtol=1e-6),
        Model([Ridge()], {"alpha": [0.0, 1.0], "solver": ["auto", "lsqr"]}),
        Model([TweedieRegressor()], {"power": [0, 1, 2]}, rtol=1e-6, positive="y"),
        Model([LinearSVC(random_state=0)], {"penalty": ["l1", "l2"]}, 2, rtol=1e-6),
        Model([SVC()], {"kernel": ["linear", "rbf", "sigmoid"]}, 2, rtol=1e-4),
        Model([LinearDiscriminantAnalysis("lsqr")], {"shrinkage": [None, 0.2, "auto"]}, 3),
    )
    model.grid = {name: _shuffled(dice, values) for name, values in model.grid.items()}
    data = _tame_data(dice, model, dice.between(1, 3))
    data.X += dice.standard_normal(data.X.shape)  # saga is slow to leave separable classes
    return _search(model, data, _maybe_scaler(dice))


def swapped_models(dice):
    n_columns = dice.between(2, 4)

    def is_plain(model):
        return len(model.steps) == 1 and not model.positive and model.max_rows >= 90

    first = _any_model(dice, n_columns, is_plain)
    second = _any_model(
        dice, n_columns, lambda model: is_plain(model) and model.n_classes == first.n_classes
    )
    grid = {"model": first.steps + second.steps}
    if dice.chance(0.6):
        grid = [
            {"model": one.steps, **{f"model__{name}": one.grid[name][:2] for name in one.grid}}
            for one in (first, second)
        ]
    both = Model(
        [dice.pick(*first.steps, *second.steps)],
        {},
        first.n_classes,
        takes_weights=first.takes_weights and second.takes_weights,
        rtol=max(first.rtol, second.rtol),
    )
    front = [("scaler", dice.pick(StandardScaler(), "passthrough"))]
    return _search(both, _tame_data(dice, both, n_columns), front, grid)


def changed_steps(dice):
    """A list of grids, each with its own values for the steps in front."""
    model = _any_model(dice, 1, lambda model: len(model.steps) == 1 and model.scalers == "any")
    score = f_classif if model.n_classes else f_regression
    front = [("scaler", StandardScaler()), ("selector", SelectKBest(score)), ("reducer", PCA())]
    first, second, third = dice.permutation([2, 3, 4]).tolist()
    counts = dice.pick([1, None], [1, None], [1, 2], [None, 1])
    other = dice.pick(
        {"scaler": [dice.pick(MinMaxScaler(), "passthrough")]},
        {"scaler__with_std": [False]},
        {"reducer__whiten": [True]},
    )
    grid = [
        {"selector__k": [first], "reducer__n_components": counts},
        {"selector__k": [second], "reducer__n_components": counts[-1:]},
    ]
    grid.insert(dice.between(0, 2), {"selector__k": [third], **other})
    return _search(model, _tame_data(dice, model, 5), front, grid)


def held_out_beyond_range(dice):
    """Only held-out rows are negative, which `fit` would refuse and `predict` accepts."""
    model = Model([MultinomialNB()], {}, dice.pick(2, 3))
    selector = SelectKBest(dice.pick(chi2, f_classif), k=2)
    front = [("scaler", MinMaxScaler()), *[("selector", selector)] * dice.chance(0.7)]
    return _search(model, _tame_data(dice, model, 4), front, {"model__alpha": [0.1, 1.0]})


HAZARDS = (
    *[fill_value, dtype_selector] * 2,
    *(listed_categories, threshold, dtype_selector_after_scaler),
    *[repeated_rows] * 4,
    *(value_on_threshold, tied_loadings, held_out_beyond_range),
    *[parameter_changes_family, swapped_models, changed_steps] * 2,
)
