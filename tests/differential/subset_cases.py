"""One seed gives one small call of `score_subsets` or of a selector, from a numerical case."""

import inspect
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests.differential import pipelines
from tests.differential.case import Case, make_case
from tests.differential.dice import Dice
from tests.differential.steps import steps_in

NAMES = ("score_subsets", "SequentialFeatureSelector", "RFECV")

_STREAM = 30
# The oracle refits every subset on every fold, so the cases are small.
_MOST_ROWS = 300
_MOST_COLUMNS = 7
_MOST_FOLDS = 6
_MOST_LEFT_OUT = 20
# Of the cases with a step that mixes columns, so that subsets share no work, this share is kept.
_MIXING_SHARE = 0.2
_LINEAR_MODELS = {
    "ElasticNet",
    "Lasso",
    "LassoCV",
    "LinearDiscriminantAnalysis",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "PLSRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "TweedieRegressor",
}


@dataclass
class SubsetCall:
    name: str
    case: Case
    """A call of `cross_val_score` on all columns."""
    options: dict
    """The keywords that only this function or selector has."""
    subsets: list
    """For `score_subsets`, each subset's column numbers. `options` has them as they are given."""

    @property
    def uses_routing(self):
        """A selector takes weights only by metadata routing."""
        return self.name != "score_subsets" and bool(self.case.params)

    def __str__(self):
        case = replace(self.case, entry=self.name)
        return " ".join(f"{case} scoring={case.scoring} {self.options}".split())


def draw_subset_call(seed):
    dice = Dice((seed, _STREAM))
    name = dice.pick(*NAMES)
    case = _draw_case(dice, name)
    _draw_scoring(dice, case)
    call = SubsetCall(name, case, options={}, subsets=[])
    if name == "score_subsets":
        call.subsets = _draw_subsets(dice, case.X.shape[1])
        call.options = {"subsets": [_as_given(dice, case.X, one) for one in call.subsets]}
    elif name == "RFECV":
        call.options = _elimination_options(dice, case)
    else:
        call.options = _sequential_options(dice, case.X.shape[1])
    if call.uses_routing and type(model_of(case.estimator)).__name__.endswith("CV"):
        case.params = {}  # under routing, its own scorer would have to ask for them too
    if call.uses_routing:
        _request_weights(case)
    return call


def on_columns(case, columns):
    """Return the case as it would be with only these columns of X."""
    data = case.data
    types = data.types and [data.types[column] for column in columns]
    narrowed = replace(
        data,
        X=data.X[:, columns],
        offset=data.offset[columns],
        types=types,
        compared=np.broadcast_to(data.compared, data.X.shape)[:, columns],
    )
    X = case.X.iloc[:, columns] if hasattr(case.X, "iloc") else case.X[:, columns]
    return replace(case, data=narrowed, X=X)


def model_of(estimator):
    return estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator


def _draw_case(dice, name):
    """Draw numerical cases until one suits, and keep one of its candidates and a few folds."""
    while True:
        case = make_case(dice.between(0, 2**31))
        case = replace(
            case,
            entry="cross_val_score",
            estimator=dice.pick(*case.candidates),
            grid={},
            refit=False,
            checks_each_candidate=False,
            traits=[trait for trait in case.traits if trait != "final model"],
        )
        if _suits(dice, case, name):
            break
    n_folds = len(case.splits)
    leaves_one_out = n_folds == len(case.data.y) <= _MOST_LEFT_OUT
    if n_folds > _MOST_FOLDS and not leaves_one_out:
        case.splits = case.splits[:_MOST_FOLDS]
        case.cv = case.splits
    if dice.chance(0.7):  # or most subsets would have too few columns
        for step in steps_in(case.estimator):
            if isinstance(getattr(step, "n_components", None), int):
                step.n_components = min(step.n_components, dice.pick(1, 1, 2))
    if case.estimator is model_of(case.estimator) and dice.chance(0.04):
        tree = DecisionTreeRegressor if case.classes is None else DecisionTreeClassifier
        case.estimator = tree(max_depth=3, random_state=0)
        case.ignores_shifts = False
        case.method = "predict"
        case.scoring = "neg_mean_absolute_error" if case.classes is None else "accuracy"
    return case


def _suits(dice, case, name):
    n_rows, n_columns = case.X.shape
    if n_rows > _MOST_ROWS or n_columns < 2:
        return False
    if name == "SequentialFeatureSelector" and n_columns > _MOST_COLUMNS:
        return False
    front = [step for _, step in getattr(case.estimator, "steps", [])[:-1]]
    for step in front:
        selects_by_type = isinstance(step, ColumnTransformer) and callable(step.transformers[0][2])
        if isinstance(step, ColumnTransformer) and not (selects_by_type and name == NAMES[0]):
            return False  # it names columns that a subset lacks
    mixes_columns = not all(map(_keeps_columns, front))
    if name == "RFECV":
        return _has_slopes(model_of(case.estimator)) and not mixes_columns
    return not mixes_columns or dice.chance(_MIXING_SHARE)


def _keeps_columns(step):
    kind = type(step).__name__
    if kind == "SimpleImputer":
        return not step.add_indicator
    if kind.endswith("Scaler") or kind in ("Binarizer", "str"):
        return True
    return isinstance(step, pipelines.SAMPLERS)


def _has_slopes(model):
    kind = type(model).__name__
    return kind in _LINEAR_MODELS or (kind in ("SVC", "SVR") and model.kernel == "linear")


def _draw_scoring(dice, case):
    """Half of the cases take one of the usual metrics in place of their own."""
    if case.scoring in ("roc_auc", "average_precision") or dice.chance(0.5):
        return
    if case.classes is None:
        case.scoring = dice.pick("r2", "neg_mean_squared_error")
        return
    metrics = {"accuracy": "predict", "balanced_accuracy": "predict", "f1_macro": "predict"}
    y = case.data.y
    has_every_class = all(
        len(np.unique(y[rows])) == len(case.classes) for split in case.splits for rows in split
    )
    methods = [
        method
        for method in ("decision_function", "predict_proba")
        if hasattr(case.estimator, method)
    ]
    if has_every_class and "predict_proba" in methods:
        metrics["neg_log_loss"] = "predict_proba"
    if has_every_class and methods and set(case.classes.tolist()) == {0, 1}:
        metrics["roc_auc"] = methods[0]
    case.scoring = dice.pick(*metrics)
    case.method = metrics[case.scoring]


def _draw_subsets(dice, n_columns):
    """A few lists of columns, of which some are out of order."""
    subsets = []
    for _ in range(dice.between(1, 5)):
        columns = dice.permutation(n_columns)[: dice.between(1, n_columns)]
        subsets.append(np.sort(columns) if dice.chance(0.7) else columns)
    return subsets


def _as_given(dice, X, columns):
    """Return the subset in one of the forms that `score_subsets` takes."""
    n_columns = X.shape[1]
    forms = [columns.tolist(), columns.copy(), (columns - n_columns).tolist()]
    if (np.diff(columns) > 0).all():
        forms.append(np.isin(np.arange(n_columns), columns))
    if hasattr(X, "columns"):
        forms.append(X.columns[columns].tolist())
    return dice.pick(*forms)


def _sequential_options(dice, n_columns):
    direction = dice.pick("forward", "backward")
    options = {"direction": direction, "floating": dice.chance(0.15)}
    if dice.chance(0.3):
        tols = [0.0, dice.power(-4, -1)]
        if direction == "backward":
            tols.append(-dice.power(-4, -1))
        options["tol"] = dice.pick(*tols)
    else:
        count = dice.between(1, n_columns - 1)
        options["n_features_to_select"] = dice.pick("auto", count, count, 0.6)
    return options


def _elimination_options(dice, case):
    n_columns = case.X.shape[1]
    options = {"min_features_to_select": dice.pick(1, 1, dice.between(1, n_columns))}
    if n_columns > _MOST_COLUMNS:
        options["step"] = dice.pick(0.2, 0.35, n_columns // 4)
    else:
        options["step"] = dice.pick(1, 1, 1, 2, 0.4)
    if hasattr(case.estimator, "steps"):
        options["importance_getter"] = f"named_steps.{case.estimator.steps[-1][0]}.coef_"
    if sparse.issparse(case.X) and hasattr(model_of(case.estimator), "kernel"):
        case.X = case.X.toarray()  # scikit-learn can't rank sparse coefficients
    return options


def _request_weights(case):
    """Have the steps that `case.params` names ask for the weights, and nothing else."""
    steps = getattr(case.estimator, "steps", [("", case.estimator)])
    with config_context(enable_metadata_routing=True):
        for name, step in steps:
            if hasattr(step, "fit") and "sample_weight" in inspect.signature(step.fit).parameters:
                key = f"{name}__sample_weight".removeprefix("__")
                step.set_fit_request(sample_weight=key in case.params)
    case.cv = case.splits  # so that no splitter has to ask for the groups
