"""Generated and bundled data, and readers for the public files in a data folder."""

import ast
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer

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


def classes(n_rows, n_columns, n_classes):
    """The generated columns, with classes that overlap."""
    X, rng = generated(n_rows, n_columns)[0], np.random.default_rng(0)
    signal = X @ rng.standard_normal((n_columns, n_classes))
    return X, np.argmax(1.5 * signal / signal.std() + rng.gumbel(size=signal.shape), axis=1)


def tf_idf(n_rows, n_terms, n_classes=2, seed=0):
    """Texts of 80 words with Zipf's frequencies, and classes that depend on them."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, n_terms + 1)
    words = rng.choice(n_terms, 80 * n_rows, p=shares / shares.sum()).astype(np.int32)
    cells = np.arange(len(words), dtype=np.int32) // 80, words
    counts = sparse.csr_matrix((np.ones(len(words)), cells), (n_rows, n_terms))
    X = TfidfTransformer().fit_transform(counts)
    signal = X @ rng.standard_normal((n_terms, n_classes))
    signal = (signal - signal.mean(axis=0)) / signal.std(axis=0)
    return X, np.argmax(2 * signal + rng.gumbel(size=signal.shape), axis=1)


def zipf_texts(n_rows, n_words=150, n_terms=30_000, seed=0):
    """Texts whose words have Zipf's frequencies, which differ a little between two classes."""
    rng = np.random.default_rng(seed)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    terms = np.array(["".join(rng.choice(letters, size)) for size in rng.integers(3, 10, n_terms)])
    shares = rng.lognormal(sigma=0.15, size=(2, n_terms)) / np.arange(1, n_terms + 1)
    y = rng.integers(2, size=n_rows)
    words = np.empty((n_rows, n_words), dtype=int)
    for label, share in enumerate(shares / shares.sum(axis=1, keepdims=True)):
        words[y == label] = rng.choice(n_terms, (np.sum(y == label), n_words), p=share)
    return [" ".join(terms[row]) for row in words], y


def docstrings(n_rows, packages=("numpy", "pandas", "scipy", "sklearn")):
    """Real English: docstrings of 20 words or more from installed packages, labelled by package."""
    labels = {}
    for label, package in enumerate(packages):
        for path in sorted(Path(find_spec(package).origin).parent.rglob("*.py")):
            if "tests" in path.parts:
                continue
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                    text = ast.get_docstring(node) or ""
                    if len(text.split()) >= 20:
                        labels[text] = label
    texts = list(labels)
    chosen = [texts[row] for row in np.random.default_rng(0).permutation(len(texts))[:n_rows]]
    return chosen, np.array([labels[text] for text in chosen])


def embeddings(n_rows, n_columns, n_classes, seed=0, distance=3.5):
    """Float32 vectors with variances 1/k under a random rotation, and classes that overlap.

    Two classes' means are about `distance` standard deviations apart, mostly along the first axes.
    """
    rng = np.random.default_rng(seed)
    deviations = 1 / np.sqrt(np.arange(1, n_columns + 1))
    means = rng.standard_normal((n_classes, n_columns)) * deviations
    means *= distance / np.sqrt(2 * np.sum(deviations**2))
    y = rng.permutation(n_rows) % n_classes
    rotation = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
    X = (means[y] + rng.standard_normal((n_rows, n_columns))) * deviations @ rotation
    return X.astype(np.float32), y


def spectra(n_rows, n_columns, seed=0):
    """Smooth curves, which are sums of broad peaks written to five decimals, and a target."""
    rng = np.random.default_rng(seed)
    wavelengths = np.linspace(0, 1, n_columns)
    centres = rng.uniform(size=(40, 1))
    widths = rng.uniform(0.04, 0.3, size=(40, 1))
    peaks = np.exp(-0.5 * np.square((wavelengths - centres) / widths))
    amounts = rng.lognormal(sigma=0.3, size=(n_rows, 40)) / np.arange(1, 41)
    y = amounts[:, :4] @ [1.0, -2.0, 3.0, 4.0] + 0.05 * rng.standard_normal(n_rows)
    return np.round(amounts @ peaks, 5), y


def zipf_codes(n_rows, n_levels, n_columns=1, seed=0):
    """Columns of category numbers, most of them rare, and a target that depends on them."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, n_levels + 1)
    codes = rng.choice(n_levels, (n_rows, n_columns), p=shares / shares.sum())
    effects = rng.standard_normal((n_levels, n_columns))
    signal = np.take_along_axis(effects, codes, axis=0).sum(axis=1)
    return codes, signal / signal.std() + rng.standard_normal(n_rows)


def rare_categories():
    """60,000 rows of four one-hot columns with 35 values each, whose sizes follow Zipf's law."""
    rng, shares = np.random.default_rng(0), np.arange(1, 36) ** -2.2
    codes = rng.choice(35, (60_000, 4), p=shares / shares.sum())
    X = np.eye(35)[codes].reshape(len(codes), -1)
    return X, (X @ rng.normal(0, 0.5, 140) + rng.logistic(size=len(X)) > 0).astype(int)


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
