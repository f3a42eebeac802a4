"""The sampler of an imbalanced-learn pipeline, read without importing imbalanced-learn."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.base import clone

from fastcv.arrays import Array, IntArray
from fastcv.errors import Declined, declining
from fastcv.folds.folds import Folds
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Sampler

# They pick rows by their labels alone.
_PICK_ROWS = {"imblearn.RandomUnderSampler", "imblearn.RandomOverSampler"}


def read_sampler(step: Step, later: Sequence[Step]) -> Sampler:
    """Declines a sampler that no engine models: it can't be fitted in front of one either."""
    if kind_of(step.estimator) not in _PICK_ROWS:
        raise Declined(
            f"no fast engine handles the sampler {step.name}; RandomUnderSampler and "
            "RandomOverSampler keep the fast path"
        )
    check_parameters(step.estimator, {"sampling_strategy", "random_state", "replacement"})
    if callable(step.estimator.sampling_strategy):
        raise Declined(f"no fast engine handles a function as {step.name}'s sampling_strategy")
    if any(hasattr(one.estimator, "fit_resample") for one in later):
        raise Declined("no fast engine handles more than one sampler")
    pipeline = "".join(f"{name}__" for name in step.prefix.split("__")[:-2])
    if not later[-1].prefix.startswith(pipeline):
        raise Declined(f"{step.name} is in a pipeline that does not end in the model")
    if any(one.fit_params for one in (step, *later)):
        raise Declined(f"{step.name} does not resample the fit parameters of later steps")
    unseeded = step.estimator.random_state is None
    return Sampler(step, int(np.random.randint(2**31 - 1)) if unseeded else None)


def resampled(sampler: Sampler, folds: Folds, labels: Array) -> Folds:
    """The same folds, training on the rows that the sampler picks."""
    seed = {} if sampler.seed is None else {"random_state": sampler.seed}

    def draw(fold: int) -> IntArray:
        train = folds.train(fold)
        fresh = clone(sampler.step.estimator).set_params(**seed)
        with declining("the sampler failed"):  # with row numbers for X, its result names the rows
            return fresh.fit_resample(train[:, None], labels[train])[0].ravel()

    return folds.with_training_rows(draw)
