"""`fastcv.rowwise`: any transformer that the user declares to treat each row on its own."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastcv.arrays import Array, indices
from fastcv.errors import Declined, warn
from fastcv.preprocessing.in_place import safe_for
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_rowwise import RowwiseSpec
from fastcv.preprocessing.transformers.function_transformer import ufunc_of
from fastcv.tables import count_rows, narrowest_float, take_rows

# About how many rows the user's claim is tried on.
_TRIAL_ROWS = 32
# Among other rows a sum may be taken in another order, which leaves this share of the digits.
_SHARE_OF_DIGITS = 0.64


class DeclaredRowwiseSpec(RowwiseSpec):
    """Runs the user's step once, and tries on a few rows whether it really is row-wise."""

    kinds = ("fastcv.Rowwise",)

    @property
    def elementwise_function(self) -> np.ufunc | None:
        return ufunc_of(self.estimator.step)

    @property
    def has_unknown_types(self) -> bool:
        return self.elementwise_function is None

    def converged(self, *, dense: bool) -> dict[str, Any]:
        """Return parameters that make the wrapped step exact in a refit, and dense if asked.

        They are found by name, because the step can be of any kind.
        """
        exact: dict[str, Any] = {"svd_solver": "full"}
        if dense:
            exact["sparse_output"] = False
        parameters = {}
        for name in self.estimator.get_params():
            innermost_name = name.rpartition("__")[2]
            if innermost_name in exact:
                parameters[name] = exact[innermost_name]
        return parameters

    def fit_transform(self, X: Any) -> Any:
        """Return X after the step. Warn and decline if a few rows alone come out differently.

        Declining has every fold refitted by scikit-learn.
        """
        n_rows = count_rows(X)
        sample = indices(n_rows)[:: max(2, n_rows // _TRIAL_ROWS)]
        sample_output = clone(self.estimator).fit_transform(take_rows(X, sample))
        output = clone(self.estimator).fit_transform(safe_for(self.estimator, X))
        alone = _as_array(sample_output)
        among_others = _as_array(take_rows(output, sample))
        precision = narrowest_float(X) or narrowest_float(output) or np.float64
        if _agree(alone, among_others, rtol=np.finfo(precision).eps ** _SHARE_OF_DIGITS):
            return output
        reason = "a step wrapped in rowwise() gives a row other values among other rows"
        warn(f"Each fold is refitted, as {reason}.")
        raise Declined(reason)

    def sketch_output(self, sketch: Sketch) -> Sketch | None:
        """Run the step on the first few rows, which shows its width."""
        if self.elementwise_function is not None:
            return sketch
        if sketch.source is None:
            return None
        output = clone(self.estimator).fit_transform(sketch.head(_TRIAL_ROWS))
        of_head = Sketch.of(output)
        return Sketch(sketch.n_rows, of_head.n_columns, of_head.is_sparse, of_head.density)


def _as_array(table: Any) -> Array:
    """Return a sparse matrix, a frame or any other table as a dense array."""
    if sparse.issparse(table):
        return table.toarray()
    return np.asarray(table)


def _agree(first: Array, second: Array, rtol: float | np.floating[Any]) -> bool:
    """Return whether two arrays have one shape and, if they hold numbers, nearly the same ones.

    The tolerance is relative to the largest number in the first.
    """
    if first.shape != second.shape:
        return False
    if first.dtype.kind not in "biuf":
        return True
    largest = np.abs(np.nan_to_num(first)).max()
    return np.allclose(first, second, rtol=0, atol=rtol * largest, equal_nan=True)
