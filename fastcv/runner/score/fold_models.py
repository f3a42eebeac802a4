"""Makes `result.models` from what one cross-validation has left: coefficients, and refits.

The *shared matrix* is the one that an engine reads for all folds, before any scaler.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import clone

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.preprocessing.in_place import safe_for
from fastcv.preprocessing.matrix import as_matrix
from fastcv.preprocessing.precision import count_needing_own_types
from fastcv.preprocessing.stages import Stage
from fastcv.preprocessing.transform import fit_step
from fastcv.preprocessing.transformers.registry import specs_within
from fastcv.results.fold_models import FoldModels, LinearForm
from fastcv.runner.execute.fold_estimators import FoldEstimators
from fastcv.runner.execute.solutions import LinearFits, SharedMatrix
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan
from fastcv.runner.score.collect import Collected
from fastcv.tables import in_double_precision
from fastcv.warning_filters import ignoring

# The steps' output is lined up with the shared matrix on about so many rows.
_SAMPLED_ROWS = 101
# They must agree to this part of a column's size, which leaves room for rounding alone.
_MAX_GAP = 1e-12


def fold_models(plan: Plan, collected: Collected) -> FoldModels:
    """Return the sequence of the folds' estimators. None is built or refitted yet."""
    maker = _ModelMaker(plan, collected)
    request = plan.request
    return FoldModels(len(request.folds), maker.make, maker.linear_form, request.options.n_jobs)


class _ModelMaker:
    """Makes a result's estimators and its `LinearForm` when they are asked for.

    It does so under the configuration that scikit-learn had when the folds were run.
    """

    def __init__(self, plan: Plan, collected: Collected) -> None:
        assert collected.coverage.solutions is not None
        self._plan = plan
        self._solutions = collected.coverage.solutions
        self._coverage = collected.coverage
        self._config = get_config()
        failed = np.flatnonzero(~collected.fitted).tolist()
        self._made = {**collected.estimators, **dict.fromkeys(failed)}

    @cached_property
    def _estimators(self) -> FoldEstimators:
        return FoldEstimators(self._plan, self._coverage)

    def make(self, folds: IntArray) -> list[Any]:
        """Return the estimators of these folds. Raises `ValueError` if a refit fails now."""
        missing = np.array([fold for fold in folds.tolist() if fold not in self._made])
        if len(missing):
            with config_context(**self._config):
                for result in self._estimators.results(missing, Needs(estimators=True)):
                    if result.failure:
                        raise ValueError(f"fold {result.fold} can't be refitted:\n{result.failure}")
                    self._made[result.fold] = result.estimator
        return [self._made[fold] for fold in folds.tolist()]

    def linear_form(self) -> LinearForm | None:
        """Return the regressions of the folds that share one matrix, or None if there are none."""
        request = self._plan.request
        folds = np.flatnonzero(self._estimators.has_solution[0])
        if len(folds) == 0 or request.target is None or request.target.n_classes:
            return None
        recipe = self._plan.recipe_of(0)
        batch_of = self._solutions.batch_of[0]
        transformers = [stage.step.estimator for stage in recipe.stages]
        specs = [spec for stage in recipe.stages for spec in specs_within(stage.step)]
        if not all(spec.treats_new_rows_alike for spec in specs):
            return None
        if count_needing_own_types(transformers, request.X):
            return None
        batches = [self._solutions.batches[number] for number in np.unique(batch_of[folds])]
        first = next((fits for fits in batches if fits.mapped_slopes is None), None)
        if first is None:
            return None
        with config_context(**self._config), ignoring():
            steps, output = _fitted_on_all_rows(recipe.stages, request.X, request.y)
            transform = recipe.target_transform
            target_transformer = transform.fitted_transformer(request.y) if transform else None
        scales = first.matrix.scales
        overall_scales = np.ones(first.matrix.rows.n_columns)
        if scales is not None:
            overall_scales = np.sqrt(scales.overall)
        centre = _centre_after_steps(first, output, overall_scales)
        if centre is None:
            return None
        folds, coefs = self._coefs_on(first.matrix, first.on_matrix.centre, folds)
        return LinearForm(
            steps=steps,
            centre=centre,
            scales=overall_scales,
            folds=folds,
            coefs=coefs,
            has_log_link=recipe.models[0].has_log_link,
            target_transformer=target_transformer,
        )

    def _coefs_on(
        self, matrix: SharedMatrix, centre: FloatArray, folds: IntArray
    ) -> tuple[IntArray, FloatArray]:
        """Return those of the folds that were solved on this matrix, and their coefficients.

        These are (folds, targets, columns + 1), and their intercepts are at `centre`.
        """
        solutions = self._solutions
        is_on_matrix = np.array([fits.matrix is matrix for fits in solutions.batches])
        folds = folds[is_on_matrix[solutions.batch_of[0, folds]]]
        batch_of_fold = solutions.batch_of[0, folds]
        shape = solutions.batches[batch_of_fold[0]].on_matrix.values.shape[2:]
        coefs = np.empty((len(folds), *shape))
        for batch in np.unique(batch_of_fold):
            on_matrix = solutions.batches[batch].on_matrix
            is_in_batch = batch_of_fold == batch
            values = on_matrix.values[0, solutions.positions[0, folds[is_in_batch], 1]]
            values[..., -1] += values[..., :-1] @ (centre - on_matrix.centre)
            coefs[is_in_batch] = values
        return folds, coefs


def _fitted_on_all_rows(stages: Sequence[Stage], X: Any, y: Any) -> tuple[list[Any], Any]:
    """Return fitted copies of the stages' transformers, and the matrix that they make of X."""
    steps = [clone(stage.step.estimator) for stage in stages]
    X = in_double_precision(safe_for(steps, X))
    for stage, step in zip(stages, steps, strict=True):
        (X,) = fit_step(step, y, stage.step.fit_params, X)
    return steps, as_matrix(X)


def _centre_after_steps(fits: LinearFits, output: Any, scales: FloatArray) -> FloatArray | None:
    """Return what the steps make of the engine's centre, (columns,).

    It is None unless their `output` is the shared matrix, shifted and divided by `scales`.
    """
    rows = fits.matrix.rows
    if output.shape != (rows.n_rows, rows.n_columns):
        return None
    sample = indices(rows.n_rows)[:: 1 + rows.n_rows // _SAMPLED_ROWS]
    after_steps = output[sample]
    if sparse.issparse(after_steps):
        after_steps = after_steps.toarray()
    shared = rows.take(sample)
    centres = after_steps - (shared - fits.on_matrix.centre) / scales
    centre = np.median(centres, axis=0)
    size = np.abs(after_steps).max(axis=0) + np.abs(shared).max(axis=0) / scales
    if not (np.abs(centres - centre) <= _MAX_GAP * size).all():
        return None
    return centre
