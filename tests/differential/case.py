"""One seed gives one case: a model, its data, its folds and the function to call."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import LeaveOneOut, ParameterGrid, check_cv

from tests import naive
from tests.differential import pipelines
from tests.differential.data import Data, draw_data, draw_weights, masked_row, wild_weights
from tests.differential.dice import Dice
from tests.differential.models import FAMILIES, LATER_FAMILIES
from tests.differential.splitters import draw_partition, draw_splitter

_ENTRIES = (*["evaluate"] * 4, "cross_val_predict", "cross_val_score", *["GridSearchCV"] * 2)
_METHODS = ("decision_function", "predict_proba", "predict")


@dataclass
class Case:
    seed: int
    entry: str
    estimator: Any
    grid: dict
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

    @property
    def candidates(self):
        return [clone(self.estimator).set_params(**one) for one in ParameterGrid(self.grid)]

    def __str__(self):
        cv = f"{len(self.cv)} pairs" if isinstance(self.cv, list) else self.cv
        words = (
            f"{self.entry}({self.estimator}, cv={cv}) grid={self.grid} weights={list(self.params)} "
            f"{type(self.X).__name__}{self.X.shape} {self.X.dtype} {self.data.flaws}"
        )
        return " ".join(words.split())


def make_case(seed, pinned=False):
    """A `pinned` case leaves out the later families and steps, so it stays as a test knows it."""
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
    n_rows = min(n_rows, 300) if "kernel" in family.__name__ else min(n_rows, model.most_rows)
    data = draw_data(dice, n_rows, n_columns, model.n_classes, model.tame)
    if model.positive == "X":
        data.X = np.abs(data.X)
    elif model.positive == "y":
        y = data.y.reshape(n_rows, -1)[:, 0]
        data.y = np.exp((y - y.mean()) / y.std() + dice.uniform(-3, 5))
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

    draw_cv = draw_partition if entry == "cross_val_predict" else draw_splitter
    cv, groups = draw_cv(dice, data, model.n_classes > 0), dice.permutation(np.arange(n_rows) % 7)
    with warnings.catch_warnings(action="ignore"):
        splits = list(check_cv(cv).split(data.X, data.y, groups))
    classes = np.unique(data.y) if model.n_classes else None
    method = dice.pick(*[name for name in _METHODS if hasattr(estimator, name)])
    return Case(
        *(seed, entry, estimator, grid, data, _container(dice, data, is_sparse), params),
        *(cv, groups, splits, classes, method, _scoring(dice, method, model.n_classes), model.rtol),
        model.ignores_shifts and pipelines.ignores_shifts(front),
    )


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
        *(seed, "evaluate", estimator, {}, data, data.X, {"sample_weight": weights}),
        *(LeaveOneOut(), None, list(LeaveOneOut().split(data.X)), np.unique(data.y)),
        *("predict", "accuracy", 1e-6, False),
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


def _scoring(dice, method, n_classes):
    """No score here moves further than the response that moves furthest."""
    if not n_classes:
        return dice.pick("neg_mean_absolute_error", "neg_root_mean_squared_error")
    return "accuracy" if method == "predict" else make_scorer(_probe, response_method=method)


def _probe(y, response):
    return np.mean(np.cos(np.arange(response.size)) * response.ravel())
