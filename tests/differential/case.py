"""One seed gives one case: a model, its data, its folds and the function to call."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import LeaveOneOut, ParameterGrid, check_cv

from tests import naive
from tests.differential import pipelines
from tests.differential.data import Data, draw_data_for, draw_weights, masked_row, wild_weights
from tests.differential.dice import Dice
from tests.differential.hazards import HAZARDS
from tests.differential.models import FAMILIES, LATER_FAMILIES
from tests.differential.splitters import draw_origins, draw_partition, draw_splitter
from tests.differential.steps import set_copy

_ENTRIES = (*["evaluate"] * 4, "cross_val_predict", "cross_val_score", *["GridSearchCV"] * 2)
_METHODS = ("decision_function", "predict_proba", "predict")
# Hazards, `copy=False` and final models have dice of their own, so other seeds keep their cases.
_STREAM = 28
# So have backtests, which take the place of the folds in this share of the cases.
_BACKTEST_STREAM = 47
_BACKTEST_CHANCE = 0.05


@dataclass
class Case:
    seed: int
    entry: str
    estimator: Any
    grid: dict | list
    data: Data
    X: Any
    """`data.X`, as it is handed over."""
    params: dict
    cv: Any
    groups: np.ndarray
    splits: list
    classes: np.ndarray | None
    method: str
    """The output that `cross_val_predict` asks for, or that `scoring` reads."""
    scoring: Any
    rtol: float
    ignores_shifts: bool
    typed_steps: int = 0
    """This and the next two are those of a hazard's `Setting`."""
    must_rescue: bool = False
    checks_each_candidate: bool = False
    refit: bool = False
    """Whether the final model is asked for."""
    traits: list[str] = field(default_factory=list)

    @property
    def candidates(self):
        return _candidates(self.estimator, self.grid)

    def __str__(self):
        cv = f"{len(self.cv)} pairs" if isinstance(self.cv, list) else self.cv
        types = map(str, self.X.dtypes if self.data.is_frame else [self.X.dtype])
        words = (
            f"{self.entry}({self.estimator}, cv={cv}) grid={self.grid} weights={list(self.params)} "
            f"{type(self.X).__name__}{self.X.shape} {' '.join(types)} "
            f"{self.data.flaws + self.traits}"
        )
        return " ".join(words.split())


def make_case(seed, pinned=False):
    """A `pinned` case leaves out all later kinds of draws, so it stays as a test knows it."""
    if pinned:
        return _general_case(seed, pinned)
    dice = Dice((seed, _STREAM))
    is_hazardous = dice.chance(0.25)
    works_in_place = dice.chance(0.2)
    refit = dice.chance(0.3)
    case = _hazardous_case(dice, seed) if is_hazardous else _general_case(seed, pinned)
    if works_in_place and set_copy([case.estimator, case.grid], False):
        case.traits.append("copy=False")
        refit = True
    if refit and case.entry in ("evaluate", "GridSearchCV"):
        case.refit = True
        case.traits.append("final model")
    return case


def _general_case(seed, pinned):
    dice, extra = Dice(seed), Dice((seed, 1))
    if extra.chance(0.003):
        return _tall_leave_one_out(dice, seed)
    n_rows = dice.pick(*[dice.between(12, 30)] * 5, *[dice.between(31, 300)] * 4, 2100)
    is_wide = n_rows < 60 and dice.chance(0.2)
    n_columns = dice.between(n_rows - 3, 2 * n_rows) if is_wide else dice.between(1, 7)
    family = dice.pick(*FAMILIES)
    if (later := Dice((seed, 2))).chance(0.03 * len(LATER_FAMILIES)) and not pinned:
        family = later.pick(*LATER_FAMILIES)
    model = family(dice, n_columns)
    n_rows = min(n_rows, 300) if "kernel" in family.__name__ else min(n_rows, model.max_rows)
    data = draw_data_for(dice, model, n_rows, n_columns, model.tame)
    is_sparse = dice.chance(0.15 if model.takes_sparse else 0.01)
    if not (is_sparse or pinned) and later.chance(0.3):
        front = pipelines.draw_fitted(later, model, data)
    else:
        front = pipelines.draw_front(dice, model, data, is_sparse)
    entry = dice.pick(*_ENTRIES)
    estimator, grid, params = _estimator(dice, model, front, entry, n_rows)
    if params and not model.tame and extra.chance(0.4):
        # A step in front that is not told the weights would be swamped by a fill value.
        is_bare = not front and len(model.steps) == 1
        flaw = extra.pick(wild_weights, *[masked_row] * 2 * is_bare)
        flaw(extra, data, next(iter(params.values())))
        data.flaws.append(flaw.__name__)

    backtest = None if pinned else _backtest(seed, data)
    cv, groups, splits = _folds(dice, entry, model, data, backtest)
    classes = np.unique(data.y) if model.n_classes else None
    method = dice.pick(*[name for name in _METHODS if hasattr(estimator, name)])
    return Case(
        seed=seed,
        entry=entry,
        estimator=estimator,
        grid=grid,
        data=data,
        X=_container(dice, data, is_sparse),
        params=params,
        cv=cv,
        groups=groups,
        splits=splits,
        classes=classes,
        method=method,
        scoring=_scoring(dice, method, model.n_classes),
        rtol=model.rtol,
        ignores_shifts=model.ignores_shifts and pipelines.ignores_shifts(front),
    )


def _hazardous_case(dice, seed):
    hazard = dice.pick(*HAZARDS)
    setting = hazard(dice)
    model = setting.model
    data = setting.data
    entry = dice.pick(*setting.entries or _ENTRIES)
    estimator, grid, params = _estimator(dice, model, setting.front, entry, len(data.X))
    grid = setting.grid or grid
    cv, groups, splits = _folds(dice, entry, model, data, _backtest(seed, data))
    if setting.scoring and grid and any(np.ptp(data.y[test]) == 0 for _, test in splits):
        # A fold of one class has no score, so a search would pool the metric.
        entry = "cross_val_score"
        grid = {}
    candidates = _candidates(estimator, grid)
    methods = [name for name in _METHODS if all(hasattr(one, name) for one in candidates)]
    method = dice.pick(*methods)
    if setting.scoring or setting.checks_each_candidate:
        method = methods[0]  # labels rank nothing, and seldom tell candidates apart
    return Case(
        seed=seed,
        entry=entry,
        estimator=estimator,
        grid=grid,
        data=data,
        X=_typed(data),
        params=params,
        cv=cv,
        groups=groups,
        splits=splits,
        classes=np.unique(data.y) if model.n_classes else None,
        method=method,
        scoring=setting.scoring or _scoring(dice, method, model.n_classes),
        rtol=model.rtol,
        ignores_shifts=False,
        typed_steps=setting.typed_steps,
        must_rescue=setting.must_rescue,
        checks_each_candidate=setting.checks_each_candidate,
        traits=[hazard.__name__],
    )


def _candidates(estimator, grid):
    return [clone(estimator).set_params(**clone(one, safe=False)) for one in ParameterGrid(grid)]


def _backtest(seed, data):
    """The folds of a backtest for some seeds, and None for the others."""
    dice = Dice((seed, _BACKTEST_STREAM))
    return draw_origins(dice, len(data.X)) if dice.chance(_BACKTEST_CHANCE) else None


def _folds(dice, entry, model, data, backtest):
    """The `cv`, its groups and its splits."""
    draw_cv = draw_partition if entry == "cross_val_predict" else draw_splitter
    cv = draw_cv(dice, data, model.n_classes > 0)
    if backtest is not None and entry != "cross_val_predict":
        cv = backtest
    groups = dice.permutation(np.arange(len(data.X)) % 7)
    with warnings.catch_warnings(action="ignore"):
        return cv, groups, list(check_cv(cv).split(data.X, data.y, groups))


def _tall_leave_one_out(dice, seed):
    """Every row is left out, on data that is tall enough for the logistic engine's expansions."""
    n_rows, estimator = 3000, LogisticRegression(**naive.strength(dice.power(-2, 2)))
    X = dice.standard_normal((n_rows, dice.between(1, 3)))
    y = np.digitize(2 * X[:, 0] + dice.logistic(size=n_rows), dice.pick([0], [1], [-1, 1]))
    data = Data(X, y, int(dice.integers(n_rows)), np.zeros(X.shape[1]))
    weights = dice.uniform(0.2, 3, n_rows)
    masked_row(dice, data, weights)
    data.flaws.append("masked_row")
    return Case(
        seed=seed,
        entry="evaluate",
        estimator=estimator,
        grid={},
        data=data,
        X=data.X,
        params={"sample_weight": weights},
        cv=LeaveOneOut(),
        groups=None,
        splits=list(LeaveOneOut().split(data.X)),
        classes=np.unique(data.y),
        method="predict",
        scoring="accuracy",
        rtol=1e-6,
        ignores_shifts=False,
    )


def _estimator(dice, model, front, entry, n_rows):
    """The whole estimator, its grid and its fit parameters."""
    names, grid = dict(front), model.grid if entry == "GridSearchCV" else {}
    weighted = model.takes_weights and "sampler" not in names and dice.chance(0.35)
    weights = {"sample_weight": draw_weights(dice, n_rows)} if weighted else {}
    # A search would hand a bare model's weights to the scorer too, in some versions.
    if not front and len(model.steps) == 1 and not (grid and weights):
        return model.steps[0], grid, weights
    own = list(zip(("pca", "model")[-len(model.steps) :], model.steps, strict=True))
    params = {f"model__{name}": value for name, value in weights.items()}
    if weighted and entry != "evaluate" and hasattr(names.get("scaler"), "with_std"):
        params |= dice.pick({}, {"scaler__sample_weight": weights["sample_weight"]})
    grid = {f"{own[0][0]}__{name}": values for name, values in grid.items()}
    for name, step in front if grid else ():
        if counted := {"PCA": "n_components", "SelectKBest": "k"}.get(type(step).__name__):
            grid[f"{name}__{counted}"] = [getattr(step, counted), 1]
    return pipelines.assemble(front + own), grid, params


def _container(dice, data, is_sparse):
    if dice.chance(0.08) and not data.offset.any():
        data.X = data.X.astype(np.float32)
    if is_sparse:
        return dice.pick(sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array)(data.X)
    strided = np.repeat(data.X, 2, axis=1)[:, ::2]
    return dice.pick(data.X.copy(), data.X.copy(), np.asfortranarray(data.X), strided)


def _typed(data):
    if not data.is_frame:
        return data.X.astype(data.types[0] if data.types else np.float64)
    columns = zip(data.X.T, data.types, strict=True)
    return pd.DataFrame({f"x{n}": values.astype(kind) for n, (values, kind) in enumerate(columns)})


def _scoring(dice, method, n_classes):
    """No score here moves further than the response that moves furthest."""
    if not n_classes:
        return dice.pick("neg_mean_absolute_error", "neg_root_mean_squared_error")
    return "accuracy" if method == "predict" else make_scorer(_probe, response_method=method)


def _probe(y, response):
    return np.mean(np.cos(np.arange(response.size)) * response.ravel())
