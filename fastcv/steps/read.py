"""Reads a pipeline's steps into stages."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

from fastcv.errors import Declined
from fastcv.steps.parameters import check_parameters, kind_of
from fastcv.steps.pipelines import Step
from fastcv.steps.samplers import read_sampler
from fastcv.steps.scalers import ENCODERS, SCALERS, read_scaler
from fastcv.steps.stages import Opaque, Projection, Rowwise, Sampler, Stage

_ROWWISE = {"sklearn.PolynomialFeatures", "sklearn.Normalizer", "fastcv.Rowwise"}
MODELLED = {*SCALERS, "sklearn.PCA"}
"""The steps whose mathematics is fastcv's own. scikit-learn runs all others."""


def read_stages(steps: Sequence[Step], n_rows: int) -> list[Stage]:
    """A stage for each step but the last, which is the model."""
    stages: list[Stage] = []
    for position, step in enumerate(steps[:-1]):
        if hasattr(step.estimator, "fit_resample"):
            stages.append(read_sampler(step, steps[position + 1 :]))
            continue
        try:
            same_in_every_fold = all(isinstance(stage, Rowwise | Sampler) for stage in stages)
            stages.append(_read_transformer(step, same_in_every_fold, n_rows))
        except Declined as reason:
            stages.append(Opaque(step, str(reason)))
    return stages


def _read_transformer(step: Step, same_in_every_fold: bool, n_rows: int) -> Stage:
    """`same_in_every_fold` is whether the X that reaches it is."""
    kind = kind_of(step.estimator)
    if kind in SCALERS or (kind in ENCODERS and same_in_every_fold):
        return read_scaler(step, n_rows)
    if kind not in _ROWWISE | MODELLED:
        raise Declined(f"no fast engine handles the pipeline step {step.name}")
    if step.fit_params:
        raise Declined(f"no fast engine handles fit parameters of {step.name}")
    if kind not in _ROWWISE:
        return _read_pca(step)
    if not same_in_every_fold:
        raise Declined(f"{step.name} follows a fitted step; put it first for the fast path")
    return Rowwise(step)


def _read_pca(step: Step) -> Projection:
    pca = step.estimator
    check_parameters(pca, {"n_components", "whiten", "svd_solver", "copy", "random_state"})
    if pca.svd_solver in ("randomized", "arpack"):
        raise Declined(f"svd_solver={pca.svd_solver!r} is iterative; 'auto' is fast")
    count = pca.n_components
    if count is not None and not (isinstance(count, Integral) and int(count) > 0):
        raise Declined(f"PCA(n_components={count!r}) is refitted; a whole number above 0 is fast")
    return Projection(step, None if count is None else int(count), bool(pca.whiten))
