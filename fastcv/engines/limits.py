"""Refuses a classification that would take gigabytes, before any of it is done.

These are errors and not `Declined`, as the refits' probabilities or models would be as large.
"""

from fastcv.blocks.memory import require_memory
from fastcv.folds.folds import Folds

# Five times ImageNet's. With only two rows in each, a table of rows by classes then takes 400 MB.
_MOST_CLASSES = 5000
# One-vs-one on 316 classes, which takes scikit-learn minutes for each fold.
_MOST_FITS = 50_000
# An engine's values, a copy that is joined from their pieces, and the responses.
_TABLES = 3


def check_classes(n_classes: int, folds: Folds, n_fits: int = 1) -> None:
    """`n_fits` is the number of models that a multiclass strategy fits in each fold."""
    n_held_out = len(folds.tests.rows)
    advice = "If y holds quantities, use a regressor; otherwise merge or drop rare classes."
    if n_classes > _MOST_CLASSES:
        raise ValueError(
            f"y has {n_classes:,} classes, and the limit is {_MOST_CLASSES:,}. {advice}"
        )
    if n_fits > _MOST_FITS:
        raise ValueError(
            f"This strategy fits {n_fits:,} models in each fold for {n_classes:,} classes, and "
            f"the limit is {_MOST_FITS:,}. OneVsRestClassifier fits one for each class."
        )
    if n_classes > 2:
        width = max(n_classes, n_fits)
        what = f"{width:,} scores for each of {n_held_out:,} held-out rows"
        require_memory(8.0 * _TABLES * n_held_out * width, what)
