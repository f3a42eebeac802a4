"""Fitted steps as a small affine map for each fold. docs/methods/steps.md has the mathematics.

X is written once as the source matrix A, which all folds share. If a is a row of A, the row that
one fold's fitted steps make of it is z = T (a − centre, 1), for a small matrix T of that fold.

1. X goes through the steps once (`trace.py`). What differs between folds is recorded as operations.
2. For a batch of folds, the operations are fitted in turn on `FoldColumns` (`columns.py`).
3. The result is a `Map` (`fold_map.py`), which engines get from `FoldMaps` (`fitted.py`).

A fold is *doubtful* if scikit-learn would warn or raise on it, or if rounding could make its result
differ from the map's. The runner refits those folds.
"""
