"""The objective that every fold minimises.

    F_f(β) = Σ_j c_fj · loss(z_j·β, y_j) + ½ Σ_k Λ_fk β_k²

z_j is row j less a fixed centre, followed by a 1 for the intercept, and z_j·β is its linear
*predictor*. c_fj is the row's weight, or 0 if fold f holds it out. An in-fold scaler only changes
the diagonal penalty Λ_f. A row may also have K predictors that sum to zero: β is then K − 1
vectors, end to end.

A *whitener* of a Hessian H is a matrix W with WWᵀ = H⁻¹, and a row's *whitened norm* is |zW|. An
argument `base` holds the rows' terms at the fit on all rows. A *pass* reads each row of X once. A
*stratum* is the rows of one class, which a fold may reweight by a factor, as balanced class weights
do.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows, Sums, cut
from fastcv.fold_stats.linear import design, responses
from fastcv.fold_stats.scales import FoldScales
from fastcv.models.glm.kernels import tensor
from fastcv.models.glm.routes import EXP_WORK

if TYPE_CHECKING:
    from fastcv.models.glm.base import BaseFit
    from fastcv.models.glm.remainder import SingleRows

# Loading a row into a tile, in the multiply-adds for each coefficient that take as long,
LOADING_WORK = 20
# and in the folds of a pass for gradients that take as long.
_LOADING_FOLDS = 4


@dataclass(frozen=True)
class DiagonalPenalty:
    """Λ_f = strength × the fold's ratio × its squared column scales.

    The ratio is the fold's own strength divided by `strength`, and the scales are its in-fold
    scaler's.
    """

    strength: float
    n_columns: int
    intercept_penalty: float | None
    """Takes the place of a squared scale for the intercept. It is 0 for a free intercept, and None
    if there is no intercept."""
    n_predictors: int
    scales: FoldScales | None
    ratios: FloatArray | None
    """(folds,), or None where every fold has the same strength."""
    on_redundant_columns: FloatArray | float = 0.0
    """Added to each vector's Λ: see `collinear.py`."""

    @property
    def n_vectors(self) -> int:
        """The number of vectors of coefficients in β."""
        return max(1, self.n_predictors - 1)

    @cached_property
    def overall(self) -> FloatArray:
        """Λ for the fit on all rows, (coefficients,)."""
        if self.scales is None:
            return self.from_scales(np.ones((1, self.n_columns)))[0]
        return self.from_scales(self.scales.overall[None])[0]

    def of_folds(self, chosen: IntArray) -> FloatArray:
        """Return Λ for the chosen folds, (folds, coefficients). It may be read-only."""
        if self.scales is None:
            penalties = np.broadcast_to(self.overall, (len(chosen), len(self.overall)))
        else:
            penalties = self.from_scales(self.scales.of(chosen))
        if self.ratios is None:
            return penalties
        return penalties * self.ratios[chosen, None]

    def without_folds(self) -> DiagonalPenalty:
        """Return a copy with no scales or ratios, which is small enough to send with a pass."""
        return replace(self, scales=None, ratios=None)

    def from_scales(self, squared_scales: FloatArray) -> FloatArray:
        """Return Λ without the ratios, (folds, coefficients), for scales of (folds, columns)."""
        width = self.n_columns
        if self.intercept_penalty is not None:
            width += 1
        penalties = np.empty((len(squared_scales), self.n_vectors, width))
        penalties[:, :, : self.n_columns] = self.strength * squared_scales[:, None]
        if self.intercept_penalty is not None:
            penalties[:, :, -1] = self.strength * self.intercept_penalty
        return (penalties + self.on_redundant_columns).reshape(len(penalties), -1)


@dataclass(frozen=True)
class RowTerms:
    """Each row at one β. The residuals and curvatures are multiplied by the row's weight."""

    predictors: FloatArray
    """(rows,), or (rows, K)."""
    residuals: FloatArray
    """The loss's first derivative in each predictor."""
    curvatures: FloatArray
    """Its second derivative. With K predictors, (K, rows) of numbers that the row's Hessian grows
    with."""
    norms: FloatArray
    """(rows,): the whitened norm, which bounds how far a whitened step of length 1 moves the
    predictor. With K predictors, it bounds how far such a step moves any two apart."""


class LossTerms(NamedTuple):
    """The loss of some lists of rows, and its derivatives in β, without the penalty."""

    loss: FloatArray
    """(lists,)."""
    gradient: FloatArray
    """(lists, coefficients)."""
    hessian: FloatArray
    """(lists, coefficients, coefficients)."""


@dataclass(frozen=True)
class GlmProblem(ABC):
    """A loss on the rows of one matrix, with the passes over X that the solvers need.

    Each loss is a subclass. One that has a single predictor derives from `ScalarProblem`.
    """

    kernels: ClassVar[ModuleType]
    """The loss's module, with `newton_terms` and `fold_gradients`."""
    steepness: ClassVar[float]
    """M, which bounds how fast the curvature changes with the predictor: the loss's third and
    fourth derivatives are within M and M² times the second."""

    rows: Rows
    target: Array
    weight: FloatArray
    centre: FloatArray
    penalty: DiagonalPenalty
    factors: FloatArray | None = None
    """(folds, strata): each fold's own factor on the weights of the rows of target 0, 1, ..."""
    loss_parameter: float = 0.0
    """Such as Tweedie's power."""

    @property
    def extra_kernel_arguments(self) -> tuple[float, ...]:
        """What this loss's kernels take after the arguments that all losses share."""
        return ()

    @property
    def n_coefs(self) -> int:
        """The length of β."""
        return len(self.penalty.overall)

    @property
    def width(self) -> int:
        """The length of z."""
        return self.n_coefs // self.penalty.n_vectors

    @property
    def strata(self) -> IntArray:
        """(rows,): which of a fold's `factors` each row takes."""
        if self.penalty.n_predictors > 1:
            return self.target
        return (self.target > 0).astype(np.int64)

    @property
    def gradient_cost(self) -> float:
        """The multiply-adds for one row and one fold in a pass of `fold_gradients`."""
        return self.penalty.n_predictors * (2 * self.width + EXP_WORK)

    @property
    def tensor_cost(self) -> float:
        """The multiply-adds for one row in a pass of `third_derivative_sums`."""
        return self.penalty.n_predictors * tensor.row_cost(self.n_coefs)

    @property
    def has_single_rows(self) -> bool:
        """Whether this loss, on these rows, can take descent's passes in single precision."""
        return False

    def single_rows(self, base: BaseFit) -> SingleRows:
        """Return the rows in single precision, if it `has_single_rows`. That takes a pass."""
        raise NotImplementedError

    def of_rows(self, rows: IntArray | slice) -> GlmProblem:
        """Return the same loss on only these rows, which are numbered from 0."""
        target, weight = cut([self.target, self.weight], rows)
        return replace(self, rows=self.rows.of_rows(rows), target=target, weight=weight)

    def design(self, rows: IntArray) -> FloatArray:
        """Return z for a few rows, (rows, width)."""
        return design(self.rows.take(rows), self.centre, self.width)

    def zero_weightless(self, rows: IntArray | slice, values: FloatArray) -> FloatArray:
        """Return these rows' `values`, (rows, anything), with zeros for the rows of no weight.

        Such a row may hold huge numbers, which would overflow before its weight could cancel them.
        """
        has_weight = self.weight[rows] > 0
        if has_weight.all():
            return values
        return np.where(has_weight[:, None], values, 0.0)

    def unit_factors(self, n_folds: int) -> FloatArray:
        """Return `factors` that leave every weight as it is, (folds, strata)."""
        return np.ones((n_folds, self.penalty.n_vectors + 1))

    def factors_of(self, chosen: IntArray) -> FloatArray:
        """Return the chosen folds' `factors`, (folds, strata)."""
        if self.factors is None:
            return self.unit_factors(len(chosen))
        return self.factors[chosen]

    def by_predictor(self, coefs: FloatArray) -> FloatArray:
        """Turn β, (fits, coefficients), into each predictor's own, (fits, predictors, width)."""
        return coefs[:, None]

    def by_vector(self, values: FloatArray) -> FloatArray:
        """Apply the transpose of `by_predictor`, which turns its gradients into gradients in β.

        It takes (fits, predictors × anything), and gives (fits, vectors × anything).
        """
        return values

    def predictors(self, lists: Segments, coefs: FloatArray) -> FloatArray:
        """Return each listed row's predictors under its own list's β, (rows,) or (rows, K)."""
        values = responses(self.rows, lists, self.centre, self.by_predictor(coefs))
        if values.shape[1] == 1:
            return values[:, 0]
        return values

    def newton_terms(
        self, lists: Segments | None, coefs: FloatArray, factors: FloatArray
    ) -> LossTerms:
        """Return the loss, gradient and Hessian of each list of rows, without the penalty.

        Each list has its own line of `coefs` and of `factors`. None stands for one list of all
        rows.
        """
        cost = self.n_coefs**2 + LOADING_WORK * self.n_coefs
        cost += 4 * EXP_WORK * self.penalty.n_predictors
        loss, gradient, hessian = self.rows.sum_lists(
            self.kernels.newton_terms,
            lists,
            [self.target, self.weight],
            self.centre,
            coefs,
            factors,
            *self.extra_kernel_arguments,
            cost=cost,
        )
        return LossTerms(loss, gradient, hessian)

    def newton_terms_at(self, lists: Segments | None, coef: FloatArray) -> LossTerms:
        """Return `newton_terms` with the same β for every list, and no factors on the weights."""
        n_lists = 1 if lists is None else len(lists)
        return self.newton_terms(lists, np.tile(coef, (n_lists, 1)), self.unit_factors(n_lists))

    def gradient_kernel(self, n_folds: int) -> Callable[..., Sums]:
        """Return the kernel of `fold_gradients` that is quickest for a batch of this size."""
        return self.kernels.fold_gradients

    def fold_gradients(
        self,
        base: RowTerms,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        coefs: FloatArray,
        band: tuple[float, float],
    ) -> tuple[FloatArray, FloatArray]:
        """Return each chosen fold's training gradient at its own β, and its drift in curvature.

        The gradient is (folds, coefficients), without the penalty. The drift is (folds,). It sums,
        over the rows, the squared whitened norm times the amount by which the curvature lies
        outside `band` times its value in `base`. That bounds how far the whitened Hessian has left
        the band, which the proofs need. `holders` is a table of which fold holds out each row, and
        each chosen fold's line of that table.
        """
        holder_table, table_lines = holders
        low, high = band
        gradients, drift = self.rows.sum(
            self.gradient_kernel(len(chosen)),
            [self.target, self.weight, base.curvatures, base.norms, holder_table],
            table_lines,
            chosen,
            self.centre,
            self.by_predictor(coefs).reshape(-1, self.width),
            self.factors_of(chosen),
            low,
            high,
            *self.extra_kernel_arguments,
            cost=(len(chosen) + _LOADING_FOLDS) * self.gradient_cost,
        )
        return self.by_vector(gradients.reshape(len(chosen), -1)), drift

    @abstractmethod
    def derivatives(self, predictors: FloatArray) -> Sums:
        """Return the unweighted slopes and curvatures at (folds, predictors, rows) of predictors.

        `BatchDerivatives` says what the curvatures are where a row has several predictors.
        """

    @abstractmethod
    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms:
        """Return every row's terms at this β, with its norm under this whitener."""

    @abstractmethod
    def third_derivative_sums(
        self, base: RowTerms, whitener: FloatArray, max_norm: float
    ) -> FloatArray:
        """Return the loss's third derivative in whitened coordinates, a symmetric tensor T.

        It is taken at `base`, over the rows whose whitened norm is at most `max_norm`, for the
        Taylor series of `taylor.py`. The result is packed: T_abc is in the line of the pair b ≤ c
        and in column a, and only the entries with a ≤ b are filled in.
        """

    @abstractmethod
    def row_gradients(self, rows: IntArray, predictors: FloatArray, Z: FloatArray) -> FloatArray:
        """Return each row's weighted gradient, (rows, coefficients), from its predictors and z."""

    @abstractmethod
    def step_lengths(self, base: RowTerms, rows: IntArray) -> FloatArray:
        """Estimate how far leaving out each row moves the optimum, whitened, up to its sign.

        The result is (rows,). It only guides the choice of method, and enters no proof.
        """

    @abstractmethod
    def low_rank_terms(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return what each of these rows adds to the gradient and to the Hessian at `base`.

        The first is (rows, coefficients). The second is V, (rows, rank, coefficients), such that
        VᵀV is the row's whitened Hessian. `Z` has the rows' z.
        """
