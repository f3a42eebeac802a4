"""The sampler of an imbalanced-learn pipeline, read without importing imbalanced-learn."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.base import clone

from fastcv.arrays import Array, IntArray
from fastcv.errors import Declined, declining
from fastcv.folds.folds import Folds
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.preprocessing.pipelines import Step, is_sampler
from fastcv.preprocessing.stages import Sampler

# These pick rows by their labels alone, and make up no new ones.
_KNOWN_SAMPLERS = {"imblearn.RandomUnderSampler", "imblearn.RandomOverSampler"}
# Seeds are drawn below this, so that they fit a 32-bit integer.
_SEED_LIMIT = 2**31 - 1


def read_sampler(step: Step, later: Sequence[Step]) -> Sampler:
    """Return the stage of a sampler. `later` has the steps after it, the model included.

    Raises `Declined` for a sampler that no engine models. Unlike a transformer, such a sampler
    can't be fitted in front of an engine either. One without a seed is given one, so that refits
    pick the rows that the engine did.
    """
    sampler = step.estimator
    if kind_of(sampler) not in _KNOWN_SAMPLERS:
        raise Declined(
            f"no fast engine handles the sampler {step.name}; RandomUnderSampler and "
            "RandomOverSampler keep the fast path"
        )
    check_parameters(sampler, {"sampling_strategy", "random_state", "replacement"})
    if callable(sampler.sampling_strategy):
        raise Declined(f"no fast engine handles a function as {step.name}'s sampling_strategy")
    if any(is_sampler(later_step.estimator) for later_step in later):
        raise Declined("no fast engine handles more than one sampler")
    # A prefix such as "outer__inner__sampler__" is split into its names and a last empty string.
    enclosing_names = step.prefix.split("__")[:-2]
    pipeline_prefix = "".join(f"{name}__" for name in enclosing_names)
    if not later[-1].prefix.startswith(pipeline_prefix):
        raise Declined(f"{step.name} is in a pipeline that does not end in the model")
    if step.fit_params or any(later_step.fit_params for later_step in later):
        raise Declined(f"{step.name} does not resample the fit parameters of later steps")
    if sampler.random_state is None:
        return Sampler(step, seed=int(np.random.randint(_SEED_LIMIT)))
    return Sampler(step, seed=None)


def resampled(sampler: Sampler, folds: Folds, labels: Array) -> Folds:
    """Return the same folds, training on the rows that the sampler picks by these `labels`.

    The sampler runs whenever a fold's training rows are asked for.
    """

    def draw_training_rows(fold: int) -> IntArray:
        train = folds.train(fold)
        fresh = clone(sampler.step.estimator)
        if sampler.seed is not None:
            fresh.set_params(random_state=sampler.seed)
        with declining("the sampler failed"):
            # With the row numbers as its X, the sampler's result names the rows that it picks.
            picked = fresh.fit_resample(train[:, None], labels[train])[0]
            return picked.ravel()

    return folds.with_training_rows(draw_training_rows)
