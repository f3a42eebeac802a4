"""Random data, with the flaws that break shortcuts."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


@dataclass
class Data:
    X: np.ndarray
    y: np.ndarray
    odd_row: int
    """Where a flaw of a single row goes."""
    offset: np.ndarray
    """What was added to each column."""
    flaws: list[str] = field(default_factory=list)
    types: list | None = None
    """The type in which each column is handed over, where the case is about types."""
    is_frame: bool = False
    compared: np.ndarray | bool = False
    """The entries that must stay exact: whole numbers, or those that equal a step's constant."""

    @cached_property
    def row_ids(self):
        """A number for each row, which equal rows share."""
        return np.unique(self.X, axis=0, return_inverse=True)[1].ravel()


def wild_scales(dice, data):
    data.X *= 10 ** dice.uniform(-4, 4, data.X.shape[1])


def other_units(dice, data):
    data.X *= dice.power(-5, 5)


def outlier(dice, data):
    data.X[data.odd_row, dice.integers(data.X.shape[1])] *= dice.power(1, 9)


def constant_column(dice, data):
    data.X[:, dice.integers(data.X.shape[1])] = dice.pick(0, 1, 0.1)


def once_nonzero_column(dice, data):
    column = dice.integers(data.X.shape[1])
    data.X[:, column] = np.arange(len(data.X)) == data.odd_row


def duplicate_column(dice, data):
    data.X[:, 0] = data.X[:, -1] * dice.pick(1, -2)


def nearly_collinear(dice, data):
    data.X[:, 0] = data.X[:, -1] + dice.power(-7, -1) * data.X[:, 0]


def duplicate_rows(dice, data):
    copies = dice.integers(len(data.X), size=len(data.X) // 3)
    data.X[: len(copies)] = data.X[copies]


def ties(dice, data):
    data.X = data.X.round()


def many_zeros(dice, data):
    data.X[dice.random(data.X.shape) < 0.6] = 0


def offset(dice, data):
    data.offset = data.X.std(axis=0) * 10 ** dice.uniform(1, 8, data.X.shape[1])
    data.X += data.offset


# In the order in which they are applied.
FLAWS = (
    *(ties, many_zeros, nearly_collinear, wild_scales, other_units, outlier, duplicate_rows),
    *(constant_column, once_nonzero_column, duplicate_column, offset),
)


def draw_data(dice, n_rows, n_columns, n_classes, tame=False):
    """With no classes, y is numbers."""
    X = dice.standard_normal((n_rows, n_columns)) + 0.5 * dice.standard_normal((n_rows, 1))
    odd_row = int(dice.integers(n_rows))
    y = _labels(dice, X, n_classes, odd_row) if n_classes else _numbers(dice, X, odd_row)
    data = Data(X + dice.pick(0, 1), y, odd_row, np.zeros(n_columns))
    if tame and not n_classes:
        data.y = y.reshape(n_rows, -1)[:, 0]
        data.y = (data.y - data.y.mean()) / data.y.std()
    for number in np.sort(dice.permutation(len(FLAWS))[: dice.pick(0, 1, 1, 2, 3)]):
        if tame and FLAWS[number] in (nearly_collinear, wild_scales, other_units, outlier, offset):
            continue
        FLAWS[number](dice, data)
        data.flaws.append(FLAWS[number].__name__)
    return data


def draw_data_for(dice, model, n_rows, n_columns, tame):
    """With no negative number where the model would refuse one."""
    data = draw_data(dice, n_rows, n_columns, model.n_classes, tame)
    if model.positive == "X":
        data.X = np.abs(data.X)
    elif model.positive == "y":
        y = data.y.reshape(n_rows, -1)[:, 0]
        data.y = np.exp((y - y.mean()) / y.std() + dice.uniform(-3, 5))
    return data


def _signal(dice, X, count):
    return X @ dice.standard_normal((X.shape[1], count)) / np.sqrt(X.shape[1])


def _labels(dice, X, n_classes, odd_row):
    utility = dice.pick(0, 1, 1, 4) * _signal(dice, X, n_classes)
    utility += dice.gumbel(size=utility.shape) + dice.pick(0, 0, 1) * dice.normal(size=n_classes)
    codes = utility.argmax(axis=1)
    others = dice.permutation(np.delete(np.arange(len(X)), odd_row))
    codes[others[: 2 * n_classes]] = np.arange(2 * n_classes) // 2
    if dice.chance(0.1):
        codes[codes == n_classes - 1] = 0
        codes[[odd_row, *others[len(others) - dice.between(0, 2) :]]] = n_classes - 1
    names = np.array(["no", "yes", "maybe", "Other", "never"])
    return dice.pick(codes, codes, 2 * codes - 1, codes + 1.0, names[codes])


def _numbers(dice, X, odd_row):
    y = _signal(dice, X, dice.pick(1, 1, 1, 2, 3))
    y += dice.pick(1, 1, 0.1, 1e-6) * dice.standard_normal(y.shape)
    if dice.chance(0.1):
        y = y.round()
    if dice.chance(0.1):
        y[odd_row] *= dice.power(1, 6)
    if dice.chance(0.15):
        y += dice.power(1, 6)
    if dice.chance(0.2):
        y *= 10 ** dice.uniform(-4, 4, y.shape[1])
    return y[:, 0] if y.shape[1] == 1 and dice.chance(0.9) else y


def draw_weights(dice, n_rows):
    weights = dice.pick(
        dice.uniform(0.2, 3, n_rows),
        dice.integers(1, 4, n_rows).astype(float),
        10 ** dice.uniform(-3, 3, n_rows),
    )
    return weights * (dice.random(n_rows) >= dice.pick(0, 0.2))


def wild_weights(dice, data, weights):
    weights *= 10 ** -dice.uniform(0, dice.pick(8, 16, 30), len(weights))


def masked_row(dice, data, weights):
    """A fill value, in a row whose weight of 0 says that it does not count."""
    weights[data.odd_row] = 0
    data.X[data.odd_row, 0] = dice.pick(-9999, 1e10, 1e22, -1e30)
