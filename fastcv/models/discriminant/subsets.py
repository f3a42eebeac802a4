"""LDA on subsets of the columns, from each fold's pooled covariance matrix Σ.

A class with the mean m has the score (z − centre)·Σ⁻¹(m − centre) − ½ (m − centre)·Σ⁻¹(m − centre)
+ log prior. Of two classes only the difference is needed, and the second term cancels if the
centre is midway between them.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray
from fastcv.errors import Declined
from fastcv.kernels.compiler import frozen
from fastcv.models.contract import Task
from fastcv.models.discriminant.covariance import TOL_MARGIN
from fastcv.models.discriminant.spec import Discriminant
from fastcv.models.links import LOGITS
from fastcv.models.subset_contract import SubsetFit, Subsets, SubsetSolver, SubsetValues
from fastcv.models.subsets.columns import ClassMoments, SharedColumns
from fastcv.models.subsets.gram import NO_GRAMS, GramSolution, GramSystems, diagonal_and_sizes
from fastcv.models.subsets.kernels.gram import FoldSystems

# Under this condition number, the solvers that work in the columns' own units find full rank.
_MAX_CONDITION = 1e13


class DiscriminantSubsets(SubsetSolver):
    """Gives each class's score, or the second's less the first's if there are two."""

    def __init__(self, task: Task[Discriminant]) -> None:
        model = task.models[0]
        n_classes = task.n_classes
        if n_classes < 2 or (model.priors is not None and len(model.priors) != n_classes):
            raise Declined("LDA needs two classes or more, and one prior for each")
        if model.n_components >= n_classes:
            raise Declined("n_components is more than n_classes - 1")
        self._model = model
        self._test_sets = task.folds.test_sets
        self.n_outputs = 1 if n_classes == 2 else n_classes
        self.shares_base = not model.shrinkage
        # The other solvers measure the scores of many classes from the origin of the raw columns.
        self.has_slopes = n_classes == 2 or model.solver == "svd"
        self.link = {method: LOGITS[method] for method in ("predict", "predict_proba")}
        if self.has_slopes:
            self.link["decision_function"] = LOGITS["decision_function"]

        columns = SharedColumns(task, centred=True)
        moments = columns.moments(columns.data, n_classes)
        counts = moments.totals
        n_train = counts.sum(axis=1, keepdims=True)
        self.fittable = columns.sound_folds & counts.all(axis=1) & (n_train[:, 0] > n_classes)
        self._priors = counts / n_train
        if model.priors is not None:
            self._priors = np.broadcast_to(model.priors, counts.shape)
        if model.solver == "svd":
            class_factors = np.ones_like(counts) / (n_train - model.ddof * n_classes)
        else:
            class_factors = self._priors / counts
        data = frozen(columns.data._replace(class_factors=class_factors))
        systems = self._equations(moments, class_factors, columns.shift)
        self._systems = GramSystems(data, systems, task.rows.workers, model.shrinkage)

    def _equations(
        self, moments: ClassMoments, class_factors: FloatArray, shift: FloatArray
    ) -> FoldSystems:
        """Return each fold's equations. Σ is the classes' scatters times their `class_factors`."""
        means = moments.means
        log_priors = np.log(self._priors)
        if self.n_outputs == 1:
            centre = means.mean(axis=1)
            right_sides = np.diff(means, axis=1)
            offsets = np.diff(log_priors, axis=1)
        else:
            centre = np.einsum("fk,fkc->fc", self._priors, means)
            right_sides = means - centre[:, None]
            offsets = log_priors
        variance = np.einsum("fk,fkc->fc", class_factors, moments.squares)
        mean_square = variance + np.einsum("fk,fkc->fc", class_factors * moments.totals, means**2)
        # Only a whole number is sure to be its own mean in scikit-learn, and so to have no spread.
        is_whole = (np.ptp(means, axis=1) == 0) & ((means[:, 0] + shift) % 1 == 0)
        diagonal, sizes = diagonal_and_sizes(
            variance, mean_square, is_ignored=is_whole & self._model.drops_directions
        )
        if self._model.shrinkage:  # it gives every column some variance
            sizes = np.nan_to_num(sizes)
        return FoldSystems(
            grams=NO_GRAMS,
            means=means,
            centre=centre,
            diagonal=diagonal,
            sizes=sizes,
            right_sides=right_sides,
            right_sizes=np.ones_like(offsets),
            offsets=offsets,
            units=np.ones_like(offsets),
        )

    def prepare(self, size: int, n_subsets: float, is_step: bool) -> None:
        self._systems.prepare(size, n_subsets, is_step and self.shares_base)

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        solution = self._systems.solve(subsets, folds, wants_products=self.n_outputs > 1)
        return self._values_of(solution, subsets, folds)

    def fit_fold(self, columns: IntArray, fold: int, start: FloatArray | None) -> SubsetFit:
        subsets = Subsets.of_one(columns)
        folds = np.array([fold])
        solution = self._systems.solve(subsets, folds, wants_products=self.n_outputs > 1)
        held_out = self._values_of(solution, subsets, folds)
        return SubsetFit(held_out, solution.slopes, solution.slope_error)

    def _values_of(self, solution: GramSolution, subsets: Subsets, folds: IntArray) -> SubsetValues:
        """Return the scores, with infinite errors where scikit-learn may find a lower rank."""
        model = self._model
        sizes = subsets.changes.sizes[:, None] * (-1 if subsets.drops else 1) + len(subsets.base)
        is_regular = sizes >= model.n_components
        if model.drops_directions:
            is_regular = is_regular & (2 * TOL_MARGIN * model.tol**2 * solution.inflation < 1)
        else:
            is_regular = is_regular & (solution.condition < _MAX_CONDITION)
        values = solution.values
        if self.n_outputs > 1:
            squared_lengths = np.einsum("sfkk->sfk", solution.products)
            values = values - np.repeat(squared_lengths, self._test_sets.sizes[folds], axis=1) / 2
            if model.drops_directions:
                is_regular &= self._keeps_directions(solution.products, sizes, folds)
        return SubsetValues(values, np.where(is_regular, solution.errors, np.inf))

    def _keeps_directions(
        self, products: FloatArray, sizes: IntArray, folds: IntArray
    ) -> BoolArray:
        """Return where the svd solver keeps each direction between the means, (subsets, folds).

        `products` are those of the whitened means, and `sizes`, (subsets, 1), counts the columns.
        """
        roots = np.sqrt(self._priors[folds])
        weighted = products * roots[:, :, None] * roots[:, None, :]
        eigenvalues = np.linalg.eigvalsh(np.nan_to_num(weighted, posinf=0.0, neginf=0.0))
        rank = np.minimum(sizes, self.n_outputs - 1)
        smallest = np.take_along_axis(eigenvalues, (self.n_outputs - rank)[..., None], axis=2)
        return smallest[..., 0] > (TOL_MARGIN * self._model.tol) ** 2 * eigenvalues[..., -1]
