"""`PCA`: each fold's leading eigenvectors, as linear combinations of the source's columns.

Rounding turns an eigenvector by about ε × the size of the matrix / the gap to the next eigenvalue.
A component is *accurate* if that angle is negligible, and a fold that keeps any other is doubtful.

The source matrix A is shared by all folds, and such combinations are its *mixed* columns. A fold
that is marked *doubtful* is refitted by scikit-learn. X passes through the steps once, as a
`TracedTable`. What depends on the fold is recorded in the `Trace` as an `Operation`, and is fitted
later on each batch of folds. A step is *on a path* if a search's candidates differ in its `k` or
`n_components`, its *count*.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.path_cache import PathCache
from fastcv.preprocessing.maps.trace import Operation, Trace, TracedTable
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.stages import Mapped, Projection, Stage
from fastcv.preprocessing.transformers.base import TransformerSpec

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns
    from fastcv.preprocessing.maps.fold_map import Map

# The angle by which rounding may turn a component: a tenth of the tightest tolerance.
_MAX_ANGLE = 1e-10
# scikit-learn makes a component's largest loading positive. Rounding can swap two that are so near.
_TIED_LOADINGS = 10 * _MAX_ANGLE
# A deviation under this part of the first component's is the rounding error of zero.
_ZERO_DEVIATION = 1e-14
# The rounding error of a cumulative share of the variance, with room to spare.
_SHARE_ERROR = 1e-11
# A few eigenpairs take a third of the time of all, from this size and this size for each. But SciPy
# finds them on one thread at a time, so more folds than these would lose on many cores.
_MIN_PARTIAL_SIZE = 150
_SIZE_PER_PARTIAL_PAIR = 10
_FEW_FOLDS = 25


class PCASpec(TransformerSpec):
    """Projects the centred rows onto their leading principal components."""

    kinds = ("sklearn.PCA",)
    parameters = ("n_components", "whiten", "svd_solver", "copy", "random_state")
    path = "n_components"
    selects_or_projects = True
    mixes_columns = True

    def check_parameters(self) -> None:
        super().check_parameters()
        solver = self.estimator.svd_solver
        if solver in ("randomized", "arpack"):
            raise self.refitted_with(f"svd_solver={solver!r}, which is iterative; 'auto' is fast")
        n_components = self.estimator.n_components
        if n_components in ("mle", 0):
            raise self.refitted_with(
                f"n_components={n_components!r}; a count or a share above 0 is fast"
            )

    def stage(self, n_rows: int, *, has_shared_input: bool) -> Stage:
        """Return a `Projection`, unless the number of components follows a share of variance."""
        if self.estimator.n_components is None or self.count is not None:
            return Projection(self.step, self.count, whiten=bool(self.estimator.whiten))
        return Mapped(self.step)

    def converged(self, *, dense: bool) -> dict[str, Any]:
        return {"svd_solver": "full"}

    @property
    def _largest_request(self) -> Any:
        """The largest count on the path, or else `n_components`: a count, a share or None."""
        return max(self.step.counts, default=self.estimator.n_components)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        """Count on all components being kept, unless a number of them is asked for."""
        n_components = min(sketch.n_columns, sketch.n_rows)
        if isinstance(self._largest_request, Integral):
            n_components = min(n_components, int(self._largest_request))
        return Sketch(sketch.n_rows, n_components)

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Record a projection for each fold, and return the table with the components as outputs.

        Enough components for the largest count are found once, and all candidates share them.
        Raises `Declined` for sparse input that scikit-learn would refuse.
        """
        table = trace.vary_all_values(self.step, table, allow_nan=False)
        max_rank = min(len(table.output_ids), trace.folds.n_rows)
        requested = self._largest_request
        if isinstance(requested, Integral):
            n_components = min(int(requested), max_rank)
            variance_share = None
        else:
            n_components = max_rank
            variance_share = requested

        data = table.data
        if sparse.issparse(data):
            # scikit-learn takes sparse columns only for fewer components than there could be.
            if not (n_components < max_rank and self.estimator.svd_solver == "auto"):
                raise Declined(
                    f"{self.step.title} gets sparse columns; make them dense for the fast path"
                )
            data = data.toarray()

        component_ids = trace.new_ids(n_components)
        trace.mixed_ids.extend(component_ids)
        # A component has a factor for each of A's columns, and a few numbers besides.
        entries_per_component = len(table.ids) + len(trace.imputations) + 3
        components = PathCache(
            compute=partial(
                _fit_components, table.output_ids, trace.folds, n_components, variance_share
            ),
            step=self.step,
            n_folds=len(trace.folds),
            entries_per_fold=n_components * entries_per_component,
        )
        feeds_penalty = trace.prefix_before_penalty == self.step.prefix
        drops_constant = feeds_penalty and not self.estimator.whiten
        trace.operations.append(_Project(self, component_ids, components, drops_constant))
        return replace(table, data=data, output_ids=component_ids, selected_by=self.step.name)


class _FittedComponents(NamedTuple):
    """The leading components of a batch of folds. Arrays are (folds, components) unless noted."""

    factors: FloatArray
    """(folds, components, A's columns + 1): each component's score as an affine map of A's row."""
    deviations: FloatArray
    is_accurate: BoolArray
    has_arbitrary_sign: BoolArray
    """Where rounding picks the component's sign."""
    counts: IntArray
    """(folds,): how many components there are, or how many explain the share of variance."""


@dataclass(frozen=True)
class _Project(Operation):
    """Makes each fold's leading components its mixed columns, and keeps as many as are wanted."""

    pca: PCASpec
    ids: IntArray
    """Of the components."""
    components: PathCache
    """Gives the fields of `_FittedComponents`."""
    drops_constant: bool
    """Whether a component with no variance, whose direction is arbitrary, can be left out."""

    def fit(self, columns: FoldColumns) -> None:
        """Put each fold's components into `columns`, and keep this candidate's number of them.

        A fold becomes doubtful if it has too few, or keeps one that is not accurate.
        """
        positions = columns.layout.positions_of(self.ids)
        fitted = _FittedComponents(*self.components.get(columns))
        counts = fitted.counts
        requested = self.pca.path_value(columns)
        if isinstance(requested, Integral):
            columns.doubtful |= counts < int(requested)  # scikit-learn would raise
            counts = np.full_like(counts, requested)
        kept = indices(len(positions)) < counts[:, None]
        if self.drops_constant:
            kept &= fitted.deviations > _ZERO_DEVIATION * fitted.deviations[:, :1]
        columns.doubtful |= (kept & ~fitted.is_accurate).any(axis=1)

        assert columns.mixed is not None
        columns.mixed[:, positions - columns.source.n_value_columns] = fitted.factors
        columns.kept[:, positions] = kept
        columns.has_arbitrary_sign[:, positions] = fitted.has_arbitrary_sign
        if self.pca.estimator.whiten:
            columns.scale[:, positions] = 1 / np.maximum(fitted.deviations, EPS)
        else:
            columns.scale[:, positions] = 1.0


class _Eigenpairs:
    """The eigenpairs of each fold's scatter matrix, in decreasing order. They start as zeros."""

    def __init__(self, n_folds: int, n_inputs: int, n_components: int, may_skip: bool) -> None:
        """With `may_skip`, the eigenvalues after the first that is not kept may stay zero."""
        self.n_components = n_components
        self._n_found = n_components + 1 if may_skip else None
        self.n_rows = np.zeros(n_folds)
        """(folds,): the number of training rows."""
        self.mean = np.zeros((n_folds, n_inputs))
        self.values = np.zeros((n_folds, max(n_inputs, n_components) + 1))
        """All eigenvalues, and then at least one 0 for the last to be compared with."""
        self.vectors = np.zeros((n_folds, n_components, n_inputs))
        self.is_accurate = np.zeros((n_folds, n_components), dtype=bool)

    def fit_from_scatter(self, inputs: Map, folds: Folds) -> None:
        """Fill in all folds, by decomposing the scatter matrices of their mapped training rows."""
        n_inputs = inputs.kept.shape[1]
        sums = inputs.scatter(folds)
        scatters = np.nan_to_num(sums.matrix, posinf=0.0, neginf=0.0)
        values, vectors = _largest_eigenpairs(scatters, self._n_found)
        self.n_rows = np.rint(sums.weight)
        self.mean = sums.mean
        self.values[:, : values.shape[1]] = values
        self.vectors[:, :n_inputs] = vectors.swapaxes(1, 2)[:, : self.n_components]
        matrix_size = row_norms(sums.uncancelled_norms) ** 2
        self.is_accurate = _is_separated(self.values, matrix_size)[:, : self.n_components]

    def fit_from_rows(self, i: int, inputs: Map, folds: Folds) -> None:
        """Fill in the batch's i-th fold anew, from its mapped training rows, which is slower.

        It is for wide data, and for folds whose scatter matrix leaves a component inaccurate.
        """
        fold_map = inputs.select(np.array([i]))
        rows = fold_map.rows(folds.train_lists(fold_map.fold_numbers))
        norm = float(row_norms(row_norms(rows)))
        self.n_rows[i] = len(rows)
        self.mean[i] = rows.mean(axis=0)
        rows -= self.mean[i]
        values, vectors, is_accurate = _decompose_rows(rows, norm, self.n_components, self._n_found)
        self.values[i] = 0.0
        self.values[i, : len(values)] = values
        self.vectors[i, : len(vectors)] = vectors
        self.is_accurate[i] = False
        self.is_accurate[i, : len(vectors)] = is_accurate

    def count_for(self, variance_share: float | None, limit: IntArray) -> IntArray:
        """Return how many components each fold needs to explain more than a share of the variance.

        `limit`, (folds,), is the most that a fold has, and the answer if there is no share.
        """
        if variance_share is None:
            return limit
        explained = np.cumsum(self.values, axis=1)
        n_too_few = (explained <= variance_share * explained[:, -1:]).sum(axis=1)
        return np.minimum(limit, n_too_few + 1)


def _fit_components(
    input_ids: IntArray,
    folds: Folds,
    n_components: int,
    variance_share: float | None,
    columns: FoldColumns,
) -> _FittedComponents:
    """Return the leading components of the columns with these ids, in each fold of the batch.

    `variance_share` is what the kept components must explain, if PCA was given a share. A fold in
    which rounding could change how many that takes becomes doubtful.
    """
    inputs = columns.as_map(columns.layout.positions_of(input_ids)).unshifted()
    n_folds, n_inputs = inputs.kept.shape
    may_skip = variance_share is None and len(folds) <= _FEW_FOLDS
    eigenpairs = _Eigenpairs(n_folds, n_inputs, n_components, may_skip)
    if n_inputs < folds.n_rows:
        eigenpairs.fit_from_scatter(inputs, folds)
    # Where the scatter matrix was too wide to form, or leaves too few digits, use the rows.
    n_needed = eigenpairs.count_for(variance_share, limit=np.full(n_folds, n_inputs))
    is_needed = indices(n_components) < n_needed[:, None]
    lacks_digits = (is_needed & ~eigenpairs.is_accurate).any(axis=1)
    for i in np.flatnonzero(lacks_digits & ~columns.doubtful).tolist():
        eigenpairs.fit_from_rows(i, inputs, folds)

    vectors = eigenpairs.vectors
    has_arbitrary_sign = _orient(vectors)
    has_arbitrary_sign |= inputs.has_arbitrary_sign.any(axis=1, keepdims=True)
    factors = inputs.combined(vectors)
    factors[..., -1] -= (vectors @ eigenpairs.mean[..., None])[..., 0]

    max_rank = np.minimum(inputs.kept.sum(axis=1), eigenpairs.n_rows).astype(np.int64)
    if variance_share is not None:
        fewest = eigenpairs.count_for(variance_share - _SHARE_ERROR, max_rank)
        most = eigenpairs.count_for(variance_share + _SHARE_ERROR, max_rank)
        columns.doubtful |= fewest != most
    squares = np.maximum(eigenpairs.values[:, :n_components], 0)
    return _FittedComponents(
        factors=factors,
        deviations=np.sqrt(squares / (eigenpairs.n_rows[:, None] - 1)),
        is_accurate=eigenpairs.is_accurate,
        has_arbitrary_sign=has_arbitrary_sign,
        counts=eigenpairs.count_for(variance_share, max_rank),
    )


def _orient(vectors: FloatArray) -> BoolArray:
    """Make each vector's largest loading positive, in place, as scikit-learn does.

    `vectors` is (folds, components, inputs). Return where a negative loading is as large, so that
    rounding picks the sign, as (folds, components).
    """
    largest_position = np.abs(vectors).argmax(axis=2)[..., None]
    vectors *= np.sign(np.take_along_axis(vectors, largest_position, axis=2))
    return vectors.max(axis=2) + vectors.min(axis=2) < _TIED_LOADINGS


def _decompose_rows(
    centred: FloatArray, norm: float, n_components: int, n_found: int | None
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the scatter's eigenvalues, its leading eigenvectors as rows, and which are accurate.

    `centred` is one fold's (rows, inputs), and `norm` is its Frobenius norm before it was centred.
    `n_found` is as in `_largest_eigenpairs`.
    """
    n_rows, n_inputs = centred.shape
    if n_components < n_rows - 1 < n_inputs:  # the rows' Gram matrix takes a tenth of an SVD's time
        (values,), (left_vectors,) = _largest_eigenpairs((centred @ centred.T)[None], n_found)
        is_accurate = _is_separated(values, norm**2)[:n_components]
        if is_accurate.all():
            leading = left_vectors[:, :n_components] / np.sqrt(values[:n_components])
            return values, leading.T @ centred, is_accurate
    _, singular_values, right_vectors = np.linalg.svd(centred, full_matrices=False)
    is_accurate = _is_separated(np.append(singular_values, 0.0), norm)
    return singular_values**2, right_vectors[:n_components], is_accurate[:n_components]


def _largest_eigenpairs(matrices: FloatArray, n_found: int | None) -> tuple[FloatArray, FloatArray]:
    """Return the decreasing eigenvalues of each of a stack of matrices, and the vectors as columns.

    They are all of them, or only the first `n_found` where that is quicker.
    """
    size = matrices.shape[1]
    if n_found is None or size < max(_MIN_PARTIAL_SIZE, _SIZE_PER_PARTIAL_PAIR * n_found):
        values, vectors = np.linalg.eigh(matrices)
    else:
        wanted = (size - n_found, size - 1)
        pairs = [eigh(matrix, subset_by_index=wanted, check_finite=False) for matrix in matrices]
        values, vectors = map(np.array, zip(*pairs, strict=True))
    return values[:, ::-1], vectors[..., ::-1]


def _is_separated(values: FloatArray, matrix_size: FloatArray | float) -> BoolArray:
    """Return whether each decreasing value but the last is far enough above the next one.

    It is if an error of ε × `matrix_size` in the matrix turns its vector by under `_MAX_ANGLE`.
    """
    gaps = -np.diff(values)
    return gaps * _MAX_ANGLE > EPS * np.asarray(matrix_size)[..., None]
