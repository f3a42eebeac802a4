"""Draws data of the kinds that users have."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, sparse

from benchmarks import datasets

# For each kind: its share of the draws, and the ranges of its rows and its columns. A table's
# columns are the levels of its text columns.
KINDS = {
    "plain": (0.25, (200, 100_000), (5, 200)),
    "raw scales": (0.15, (200, 50_000), (5, 100)),
    "embeddings": (0.15, (500, 20_000), (128, 768)),
    "table": (0.15, (500, 50_000), (20, 3000)),
    "tf-idf": (0.1, (500, 20_000), (1000, 20_000)),
    "spectra": (0.1, (60, 1000), (100, 1000)),
    "wide": (0.1, (50, 500), (500, 8000)),
}
NUMBER_COLUMNS = [f"number {k}" for k in range(6)]
TEXT_COLUMNS = [f"text {k}" for k in range(3)]
# A class has at least this many rows, on average.
_ROWS_PER_CLASS = 20


@dataclass(frozen=True)
class Shape:
    kind: str
    n_rows: int
    n_columns: int
    n_classes: int
    """0 for a numeric target."""

    @property
    def entries_per_row(self):
        """The numbers that scikit-learn stores for one row."""
        return {"tf-idf": 60, "table": 10}.get(self.kind, self.n_columns)

    def __str__(self):
        classes = f", {self.n_classes} classes" if self.n_classes else ""
        return f"{self.kind} {self.n_rows:,} × {self.n_columns:,}{classes}"

    def with_rows(self, n_rows):
        """Return the shape with so many rows, and no more classes than they can fill."""
        n_classes = min(self.n_classes, max(2, n_rows // _ROWS_PER_CLASS))
        return Shape(self.kind, n_rows, self.n_columns, n_classes)


def log_uniform(dice, least, most):
    return round(dice.power(np.log10(least), np.log10(most)))


def draw_shape(dice, kinds, is_classification):
    """Draw one of these kinds and a size. Half of all classifications have over two classes."""
    shares = np.array([KINDS[kind][0] for kind in kinds])
    kind = kinds[dice.choice(len(kinds), p=shares / shares.sum())]
    _, rows, columns = KINDS[kind]
    n_rows = log_uniform(dice, *rows)
    n_classes = 0
    if is_classification:
        n_classes = 2 if dice.chance(0.5) else log_uniform(dice, 3, 100)
    return Shape(kind, n_rows, log_uniform(dice, *columns), n_classes).with_rows(n_rows)


def make_data(dice, shape):
    """Return X and y. A numeric y has unit variance."""
    seed = dice.between(0, 2**31)
    n_rows, n_columns = shape.n_rows, shape.n_columns
    if shape.kind == "embeddings":
        distance = dice.uniform(2, 6)
        X, y = datasets.embeddings(n_rows, n_columns, max(1, shape.n_classes), seed, distance)
        if dice.chance(0.5):
            X /= np.linalg.norm(X, axis=1, keepdims=True)
        return X, y if shape.n_classes else _target(dice, X, 0)
    if shape.kind == "table":
        return _table(dice, shape, seed)
    if shape.kind == "tf-idf":
        X = datasets.tf_idf(n_rows, n_columns, seed=seed)[0]
    elif shape.kind == "spectra":
        X = datasets.spectra(n_rows, n_columns, seed)[0]
    else:
        X = _correlated(dice, n_rows, n_columns)
    y = _target(dice, X, shape.n_classes)
    if shape.kind == "raw scales":
        X = _with_raw_scales(dice, X)
    return X, y


def _correlated(dice, n_rows, n_columns):
    """Gaussian columns with correlation r^|i − j|."""
    r = dice.uniform(0, 0.9)
    noise = dice.standard_normal((n_rows, n_columns))
    return signal.lfilter([np.sqrt(1 - r**2)], [1, -r], noise)


def _with_raw_scales(dice, X):
    """Skew a third of the columns, and give all of them means and units over five decades."""
    n_columns = X.shape[1]
    X = np.where(dice.random(n_columns) < 1 / 3, np.exp(X), X)
    return (X + dice.uniform(0, 5, n_columns)) * 10 ** dice.uniform(-2, 3, n_columns)


def _table(dice, shape, seed):
    """A frame of numbers with gaps, and of text columns in which most levels are rare."""
    n_levels = shape.n_columns // len(TEXT_COLUMNS)
    codes, _ = datasets.zipf_codes(shape.n_rows, n_levels, len(TEXT_COLUMNS), seed)
    numbers = _correlated(dice, shape.n_rows, len(NUMBER_COLUMNS))
    one_hot = [sparse.eye(n_levels, format="csr")[column] for column in codes.T]
    y = _target(dice, sparse.hstack([numbers / 3, *one_hot], format="csr"), shape.n_classes)
    numbers = _with_raw_scales(dice, numbers)
    numbers[:, ::2][dice.random(numbers[:, ::2].shape) < 0.05] = np.nan
    frame = pd.DataFrame(numbers, columns=NUMBER_COLUMNS)
    frame[TEXT_COLUMNS] = np.char.add("level ", codes.astype(str))
    return frame, y


def _target(dice, X, n_classes):
    """Classes that overlap, or numbers with noise. Half the time only ten columns matter."""
    slopes = dice.standard_normal((X.shape[1], max(1, n_classes)))
    if dice.chance(0.5) and not sparse.issparse(X):
        slopes[dice.permutation(len(slopes))[10:]] = 0.0
    effects = X @ slopes
    effects = (effects - effects.mean(axis=0)) / effects.std(axis=0)
    strength = dice.uniform(1, 4)
    if not n_classes:
        y = strength * effects[:, 0] + dice.standard_normal(len(effects))
        return y / y.std()
    y = np.argmax(strength * effects + dice.gumbel(size=effects.shape), axis=1)
    # Every class gets enough rows for ten stratified folds.
    y[dice.permutation(len(y))[: 10 * n_classes]] = np.arange(10 * n_classes) % n_classes
    return y
