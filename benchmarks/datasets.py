"""Generated and bundled data, and readers for the public files in a data folder."""

import numpy as np
import pandas as pd
from sklearn import datasets

from fastcv.cli.demo import generated

BUNDLED = {
    "wdbc": datasets.load_breast_cancer,
    "iris": datasets.load_iris,
    "wine": datasets.load_wine,
    "digits": datasets.load_digits,
}


def built_in(name):
    if name in BUNDLED:
        return BUNDLED[name](return_X_y=True)
    return generated(*(int(size.replace(",", "")) for size in name.split("×")))


def regression(n_rows, n_columns):
    """The generated columns, with a linear target and noise."""
    X, _ = generated(n_rows, n_columns)
    rng = np.random.default_rng(1)
    signal = X @ rng.standard_normal(n_columns)
    return X, signal / signal.std() + 0.5 * rng.standard_normal(n_rows)


def table(name, label=-1, drop=(), **options):
    """A reader for a file. Text columns are one-hot encoded."""

    def read(folder):
        frame = pd.read_csv(folder / name, **{"header": None, "skipinitialspace": True, **options})
        y = frame.pop(frame.columns[label]).to_numpy()
        X = pd.get_dummies(frame.drop(columns=list(drop))).to_numpy(dtype=float).copy(order="C")
        return X, y if y.dtype.kind == "f" else pd.factorize(y, sort=True)[0]

    return read


FILES = {
    "sonar": table("sonar.all-data"),
    "ionosphere": table("ionosphere.data"),
    "spambase": table("spambase.data"),
    "magic": table("magic04.data"),
    "mammography": table("mammography.csv"),
    "glass": table("glass.data", drop=[0]),
    "ecoli": table("ecoli.data", drop=[0], sep=r"\s+"),
    "letter": table("letter-recognition.data", label=0),
    "colon": table("colon_alon.csv", label=0, header=0),
    "adult": table("adult.data"),
}
