"""Draws a job on subsets of X's columns: `score_subsets`, or one of the two selectors."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn import feature_selection
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import fastcv
from benchmarks.speed_check import data, jobs
from benchmarks.speed_check.families import DENSE, FAMILIES, Family
from tests.differential.dice import Dice

NAMES = ("score_subsets", "SequentialFeatureSelector", "RFECV")

# These jobs have dice of their own, so they are independent of the seed's other job.
_STREAM = 1
_SHARE = 0.12
_TREES = [
    Family("tree", 6, DecisionTreeClassifier(random_state=0), passes=1000),
    Family("regression tree", 3, DecisionTreeRegressor(random_state=0), passes=1000),
    Family("forest", 3, RandomForestClassifier(10, random_state=0), kinds=DENSE, passes=3000),
]
_WITH_IMPORTANCES = {
    "logistic",
    "L1 logistic",
    "Poisson",
    "least squares",
    "ridge",
    "RidgeClassifier",
    "RidgeCV",
    "lasso",
    "elastic net",
    "LinearSVC",
    "LDA",
    *(family.name for family in _TREES),
}
# One fit of the first two takes too long to repeat for each subset, and PLS(5) needs five columns.
_LEFT_OUT = ("LassoCV", "LogisticRegressionCV", "PLS")
_FOLDS = (*["5-fold"] * 12, *["3-fold"] * 3, *["10-fold"] * 2, "holdout", "time series", "LOO")
# A job starts with at most so many of scikit-learn's fits, whose calls alone take two seconds.
_MOST_FITS = 500
_LEFT_OUT_ROWS = 50


@dataclass(frozen=True)
class SubsetJob:
    name: str
    job: jobs.Job
    """The cross-validation on all columns."""
    options: dict
    """The keywords that only this function or selector has."""

    def __str__(self):
        if self.name == "score_subsets":
            subsets = self.options["subsets"]
            words = f"{len(subsets)} subsets of {len(subsets[0]):,}"
        else:
            shown = self.options.keys() - {"importance_getter"}
            words = ", ".join(f"{name}={self.options[name]}" for name in sorted(shown))
        return f"{self.name}({words}) of {self.job}"

    def run(self, package):
        """Return the scores, (subsets, folds), from fastcv or `sklearn.model_selection`.

        A selector gives only the score of its first fit, or NaN if it keeps none.
        """
        job = self.job
        options = {"cv": job.cv, "scoring": job.scoring, **self.options}
        if self.name == "score_subsets" and package is fastcv:
            return fastcv.score_subsets(job.model, job.X, job.y, **options)
        if self.name == "score_subsets":
            subsets = self.options["subsets"]
            return np.vstack([replace(job, X=job.X[:, one]).run(package) for one in subsets])
        selector = getattr(fastcv if package is fastcv else feature_selection, self.name)
        fitted = selector(job.model, **options).fit(job.X, job.y)
        if self.name == "RFECV":
            return fitted.cv_results_["split0_test_score"][None, -1:]
        return np.full((1, 1), np.nan)

    def converged(self):
        """Return the job with solvers that run to the optimum."""
        return replace(self, job=self.job.converged())

    def first_fit(self):
        """Return the job of the first score, or None if there is no such score."""
        if self.name == "SequentialFeatureSelector":
            return None
        job = self.job
        if self.name == "score_subsets":
            job = replace(job, X=job.X[:, self.options["subsets"][0]])
        return job.first_fit()


def draws_subsets(seed):
    """Return whether this seed has a job on subsets beside its other one."""
    return Dice((seed, _STREAM, 0)).chance(_SHARE)


def make_subset_job(seed):
    dice = Dice((seed, _STREAM, 1))
    name = dice.pick(*NAMES)
    family = _draw_family(dice, name)
    is_classification = is_classifier(family.model)
    kinds = [kind for kind in family.kinds if kind != "table"]  # whose steps name their columns
    shape = data.draw_shape(dice, kinds, is_classification)
    shape = replace(shape, n_classes=min(shape.n_classes, family.most_classes))
    folds = dice.pick(*_FOLDS)
    if folds == "LOO":
        shape = shape.with_rows(_LEFT_OUT_ROWS)
    most_subsets = _MOST_FITS // jobs.count_folds(folds, shape)
    if name == "SequentialFeatureSelector":
        shape = replace(shape, n_columns=min(shape.n_columns, most_subsets // dice.pick(1, 2, 4)))
        shape = replace(shape, n_columns=max(shape.n_columns, 3))
    draw = {NAMES[0]: _draw_subsets, NAMES[1]: _draw_sequential, NAMES[2]: _draw_elimination}[name]
    options, sizes = draw(dice, shape.n_columns, most_subsets)
    mean_size = int(np.mean(sizes))
    n_rows = jobs.fit_to_time(family, replace(shape, n_columns=mean_size), folds, len(sizes)).n_rows
    shape = shape.with_rows(n_rows)

    X, y = jobs.draw_data(dice, family, shape)
    steps_name, steps = jobs.draw_steps(dice, shape, may_reduce=False)
    model = clone(family.model)
    if steps:
        model = Pipeline([("scaler", *steps), ("model", model)])
    if steps and name == "RFECV":
        attribute = "feature_importances_" if family in _TREES else "coef_"
        options["importance_getter"] = f"named_steps.model.{attribute}"
    job = jobs.Job(
        family=family.name,
        shape=shape,
        steps=steps_name,
        folds=folds,
        model=model,
        X=X,
        y=y,
        cv=jobs.make_splitter(folds, is_classification),
        scoring=jobs.draw_scoring(dice, model, shape, folds),
        grid=None,
    )
    if name == "RFECV" and job.scoring is None and not is_classification:
        job = replace(job, scoring="r2")  # its default, where a Poisson model's own score is D²
    return SubsetJob(name, job, options)


def _draw_family(dice, name):
    families = [family for family in FAMILIES + _TREES if family.name not in _LEFT_OUT]
    if name == "RFECV":
        families = [family for family in families if family.name in _WITH_IMPORTANCES]
    weights = np.array([family.weight for family in families])
    return families[dice.choice(len(families), p=weights / weights.sum())]


# Each of these returns the call's keywords, and the size of each subset that scikit-learn fits.


def _draw_subsets(dice, n_columns, most_subsets):
    n_subsets = data.log_uniform(dice, 2, most_subsets)
    size = data.log_uniform(dice, 2, n_columns - 1)
    subsets = [np.sort(dice.permutation(n_columns)[:size]) for _ in range(n_subsets)]
    return {"subsets": subsets}, [size] * n_subsets


def _draw_sequential(dice, n_columns, most_subsets):
    direction = dice.pick("forward", "forward", "backward")
    n_steps = dice.between(1, min(n_columns - 1, most_subsets // n_columns))
    sizes = [step + 1 for step in range(n_steps) for _ in range(n_columns - step)]
    if direction == "backward":
        sizes = [n_columns - size for size in sizes]
    return {"direction": direction, "n_features_to_select": sizes[-1]}, sizes


def _draw_elimination(dice, n_columns, most_subsets):
    n_steps = dice.pick(5, 10, 20, most_subsets, most_subsets)
    step = int(np.ceil(n_columns / min(n_steps, most_subsets)))
    return {"step": step}, [*range(n_columns, 1, -step), 1]
