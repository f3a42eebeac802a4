"""`FoldModels`: each fold's fitted estimator, and their predictions for new rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.devices import on_host
from fastcv.pickles.format import State
from fastcv.preprocessing.in_place import copy_of, may_work_in_place, safe_for
from fastcv.preprocessing.matrix import as_matrix
from fastcv.tables import in_double_precision

# While they are iterated over, estimators are made so many at a time, which keeps workers busy.
_FOLDS_AT_A_TIME = 256


@dataclass(frozen=True)
class LinearForm:
    """Many folds' linear regressions as one matrix, so that none has to be built to predict.

    If z is a row after the `steps`, a fold's linear predictor is
    ((z − centre) · scales, 1) · coefs. Its fields are stored in pickles under their names.
    """

    steps: Sequence[Any]
    """The transformers, fitted on all rows."""
    centre: FloatArray
    scales: FloatArray
    """Both are (columns,)."""
    folds: IntArray
    coefs: FloatArray
    """(folds, targets, columns + 1)."""
    has_log_link: bool
    target_transformer: Any
    """The fitted `FunctionTransformer` of y, or None."""

    def predict(self, X: Any) -> FloatArray:
        """Return each of its folds' predictions for these rows, (rows, folds, targets)."""
        X = in_double_precision(safe_for(self.steps, X))
        for step in self.steps:
            X = step.transform(X)
        matrix = as_matrix(X)
        if sparse.issparse(matrix):
            matrix = matrix.toarray()
        design = np.column_stack([(matrix - self.centre) * self.scales, np.ones(len(matrix))])
        n_folds, n_targets, n_coefs = self.coefs.shape
        values = (design @ self.coefs.reshape(-1, n_coefs).T).reshape(-1, n_targets)
        if self.has_log_link:
            values = np.exp(values)
        if self.target_transformer is not None:
            values = np.asarray(self.target_transformer.inverse_transform(values))
        return values.reshape(len(matrix), n_folds, n_targets)


class FoldModels(Sequence[Any]):
    """Each fold's fitted estimator, or None where the fit failed. One is made when it is read.

    By itself it is pickled as a list.
    """

    def __init__(
        self,
        n_folds: int,
        make: Callable[[IntArray], Sequence[Any]],
        make_linear_form: Callable[[], LinearForm | None],
        n_jobs: int | None = None,
    ) -> None:
        """`make` returns the estimators of the folds with the given numbers."""
        self._n_folds = n_folds
        self._make = make
        self._make_linear_form = make_linear_form
        self._made: dict[int, Any] = {}
        self.n_jobs = n_jobs

    def __len__(self) -> int:
        return self._n_folds

    @overload
    def __getitem__(self, fold: int) -> Any: ...

    @overload
    def __getitem__(self, fold: slice) -> list[Any]: ...

    def __getitem__(self, fold: int | slice) -> Any:
        if isinstance(fold, slice):
            return self._of(indices(self._n_folds)[fold])
        if not -self._n_folds <= fold < self._n_folds:
            raise IndexError(f"there is no fold {fold} among {self._n_folds}")
        (estimator,) = self._of(np.array([fold % self._n_folds]))
        return estimator

    def __iter__(self) -> Iterator[Any]:
        for folds in split_evenly(indices(self._n_folds), _FOLDS_AT_A_TIME):
            yield from self._of(folds)

    def __repr__(self) -> str:
        return f"<the fitted estimators of {self._n_folds:,} folds>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _of(self, folds: IntArray) -> list[Any]:
        """Return the estimators of these folds, and keep any that are new."""
        missing = sorted(set(folds.tolist()) - self._made.keys())
        if missing:
            self._made.update(zip(missing, self._make(np.array(missing)), strict=True))
        return [self._made[fold] for fold in folds.tolist()]

    @cached_property
    def _linear_form(self) -> LinearForm | None:
        return self._make_linear_form()

    @property
    def width(self) -> int:
        """How many dense columns `predict` makes of each row, apart from its predictions."""
        return 0 if self._linear_form is None else len(self._linear_form.centre)

    def predict(self, X: Any, folds: IntArray) -> FloatArray:
        """Return these regressors' predictions, (rows, folds, targets). The folds must increase."""
        form = self._linear_form
        if form is None:
            return self._predict_one_by_one(X, folds)
        # A real estimator gives scikit-learn's own errors, as for other columns or a missing value.
        self._predict_one_by_one(X, form.folds[:1])
        from_form = form.predict(X)
        if np.array_equal(folds, form.folds):
            return from_form
        others = np.setdiff1d(folds, form.folds)
        predictions = np.empty((len(from_form), self._n_folds, from_form.shape[2]))
        predictions[:, form.folds] = from_form
        if len(others):
            predictions[:, others] = self._predict_one_by_one(X, others)
        return predictions[:, folds]

    def _predict_one_by_one(self, X: Any, folds: IntArray) -> FloatArray:
        """Return what `predict` does, from each fold's own estimator."""
        estimators = self._of(folds)
        needs_copies = may_work_in_place(estimators[0])
        predictions = []
        for estimator in estimators:
            rows = copy_of(X) if needs_copies else X
            predicted = np.asarray(on_host(estimator.predict(rows)))
            predictions.append(predicted.reshape(len(predicted), -1))
        return np.stack(predictions, axis=1, dtype=np.float64)

    def to_plain(self) -> State:
        """Return every estimator and the linear form, for a result's pickle."""
        form = self._linear_form
        return {"estimators": list(self), "linear_form": None if form is None else vars(form)}

    @classmethod
    def from_plain(cls, plain: State) -> FoldModels:
        """Return the models that `to_plain` stored."""
        estimators = plain["estimators"]
        form = None if plain["linear_form"] is None else LinearForm(**plain["linear_form"])
        return cls(
            n_folds=len(estimators),
            make=lambda folds: [estimators[fold] for fold in folds],
            make_linear_form=lambda: form,
        )
