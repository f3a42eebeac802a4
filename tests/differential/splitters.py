"""Random splitters and index pairs."""

import numpy as np
from sklearn import model_selection as sk

import fastcv
from tests import naive

# Beyond this many rows, leave-one-out takes a few of them, lest every fold be refitted.
_MOST_LEFT_OUT = 30


def draw_partition(dice, data, has_classes):
    """A `cv` that holds out each row once."""
    k, shuffled = dice.between(2, 6), {"shuffle": True, "random_state": dice.between(0, 99)}
    options = [sk.KFold(k), sk.KFold(k, **shuffled), sk.GroupKFold(k), sk.LeaveOneGroupOut()]
    if len(data.X) <= _MOST_LEFT_OUT:
        options += [sk.LeaveOneOut()] * 5
    if has_classes:
        stratified = sk.StratifiedKFold(2 if dice.chance(0.5) else 3, **shuffled)
        options += [stratified, fastcv.Undersampled(dice.pick(*options), dice.pick(1, 1.5))]
    return dice.pick(*options)


def draw_splitter(dice, data, has_classes):
    if dice.chance(0.4):
        return draw_partition(dice, data, has_classes)
    n_rows, seed = len(data.X), {"random_state": dice.between(0, 99)}
    repeated = sk.RepeatedStratifiedKFold if has_classes else sk.RepeatedKFold
    some_rows = np.union1d(dice.integers(n_rows, size=8), data.odd_row)
    return dice.pick(
        repeated(n_splits=3, n_repeats=2, **seed),
        sk.ShuffleSplit(4, test_size=dice.pick(1, 2, 0.3), **seed),
        sk.ShuffleSplit(3, test_size=0.2, train_size=0.5, **seed),
        sk.GroupShuffleSplit(3, test_size=2, **seed),
        sk.TimeSeriesSplit(3, gap=dice.pick(0, 1)),
        sk.PredefinedSplit(dice.permutation(np.arange(n_rows) % 4 - 1)),
        *[naive.leave_out(some_rows, n_rows)] * 3,
        *[[_odd_pair(dice, n_rows) for _ in range(dice.between(1, 4))]] * 2,
    )


def draw_origins(dice, n_rows):
    """A backtest on expanding or rolling windows, whose test windows may overlap."""
    n_origins = max(2, min(dice.between(8, 16), n_rows // 2))
    step = dice.between(1, n_rows // (2 * n_origins))
    gap = dice.pick(0, 0, 1)
    longest = dice.pick(None, dice.between(n_rows // 4 + 2, n_rows // 2 + 2))
    if dice.chance(0.5):
        return sk.TimeSeriesSplit(n_origins, max_train_size=longest, test_size=step, gap=gap)
    rows = np.arange(n_rows)
    horizon = dice.between(1, 2 * step + 1)
    origins = range(n_rows - n_origins * step, n_rows, step)
    return [(rows[: at - gap][-(longest or n_rows) :], rows[at : at + horizon]) for at in origins]


def _odd_pair(dice, n_rows):
    rows, cut = dice.permutation(n_rows), dice.between(1, n_rows // 3)
    train, test = rows[cut:], rows[:cut]
    return dice.pick(
        (train, test),
        (train - n_rows, test - n_rows),
        (dice.choice(train, n_rows), test),
        (train, np.repeat(test, 2)),
        (rows, test),
        (train, rows[: 2 * cut]),
    )
