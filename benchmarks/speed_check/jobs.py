"""Draws a job from a seed: a family, steps, folds, sometimes a grid, and data."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn import model_selection as ms
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from benchmarks.speed_check import data
from benchmarks.speed_check.families import FAMILIES
from tests import naive
from tests.differential.dice import Dice

# Each kind of folds, with its share of the draws and its number of folds.
_FOLDS = {
    "5-fold": (0.45, 5),
    "10-fold": (0.2, 10),
    "3-fold": (0.05, 3),
    "holdout": (0.03, 1),
    "5×5-fold": (0.06, 25),
    "10×10-fold": (0.06, 100),
    "time series": (0.05, 5),
    "LOO": (0.1, None),
}
# A job loses rows until scikit-learn would take about this long, so that hundreds can be timed.
_MOST_SECONDS = 3
_FEWEST_ROWS = 50
# Above this, the converged fit of a logistic regression uses no Hessian, as fastcv's oracle does.
_MAX_FACTORED = 3000


@dataclass(frozen=True)
class Job:
    family: str
    shape: data.Shape
    steps: str
    folds: str
    model: object
    X: object
    y: np.ndarray
    cv: object
    scoring: str | None
    grid: dict | None

    def __str__(self):
        parts = [self.steps + self.family, str(self.shape), self.folds]
        if self.grid:
            parts.append(f"{len(ms.ParameterGrid(self.grid))} candidates")
        return "; ".join([*parts, self.scoring] if self.scoring else parts)

    def run(self, package):
        """Return the scores, (candidates, folds), from fastcv or `sklearn.model_selection`."""
        options = {"cv": self.cv, "scoring": self.scoring, "error_score": "raise"}
        if not self.grid:
            return package.cross_val_score(self.model, self.X, self.y, **options)[None]
        search = package.GridSearchCV(self.model, self.grid, refit=False, **options)
        results = search.fit(self.X, self.y).cv_results_
        return np.column_stack([results[f"split{k}_test_score"] for k in range(search.n_splits_)])

    def converged(self):
        """Return the job with solvers that run to the optimum."""
        model = naive.converged(self.model)
        last_step = model[-1] if isinstance(model, Pipeline) else model
        n_coefficients = self.shape.n_columns * max(1, self.shape.n_classes - 1)
        if self.family == "logistic" and n_coefficients > _MAX_FACTORED:
            last_step.set_params(solver="newton-cg")
        elif self.family in ("ridge", "RidgeClassifier"):
            last_step.set_params(tol=1e-14)
        return replace(self, model=model)

    def first_fit(self):
        """Return the job of the first candidate on the first fold, in float64."""
        cv = ms.check_cv(self.cv, self.y, classifier=is_classifier(self.model))
        grid = self.grid and {name: values[:1] for name, values in self.grid.items()}
        X = self.X.astype(np.float64) if self.shape.kind == "embeddings" else self.X
        model = self.model
        if self.family == "least squares":  # scikit-learn's sparse solver stops 1e-5 short
            thresholds = [name for name in model.get_params() if name.endswith("sparse_threshold")]
            model = clone(model).set_params(**dict.fromkeys(thresholds, 0))
        return replace(self, model=model, X=X, cv=[next(cv.split(self.X, self.y))], grid=grid)


def make_job(seed):
    dice = Dice(seed)
    weights = np.array([family.weight for family in FAMILIES])
    family = FAMILIES[dice.choice(len(FAMILIES), p=weights / weights.sum())]
    is_classification = is_classifier(family.model)
    shape = data.draw_shape(dice, family.kinds, is_classification)
    shape = replace(shape, n_classes=min(shape.n_classes, family.most_classes))
    folds = str(dice.choice(list(_FOLDS), p=[share for share, _ in _FOLDS.values()]))
    n_candidates = dice.pick(3, 5, 10, 20) if family.grid and dice.chance(0.3) else 1
    shape = fit_to_time(family, shape, folds, n_candidates)

    X, y = draw_data(dice, family, shape)
    steps_name, steps = draw_steps(dice, shape, may_reduce=family.name != "PLS")
    grid = None
    if n_candidates > 1:
        grid = {f"model__{name}": values for name, values in family.grid(n_candidates).items()}
        if family.name == "PLS":
            grid = {name: values[: shape.n_columns] for name, values in grid.items()}
    named_steps = [(f"step{k}", step) for k, step in enumerate(steps)]
    model = Pipeline([*named_steps, ("model", clone(family.model))])
    return Job(
        family=family.name,
        shape=shape,
        steps=steps_name,
        folds=folds,
        model=model,
        X=X,
        y=y,
        cv=make_splitter(folds, is_classification),
        scoring=draw_scoring(dice, model, shape, folds),
        grid=grid,
    )


def count_folds(folds, shape):
    return _FOLDS[folds][1] or shape.n_rows


def fit_to_time(family, shape, folds, n_candidates):
    """Return the shape with no more rows than scikit-learn can fit in the usual time."""
    while shape.n_rows >= 2 * _FEWEST_ROWS:
        n_fits = n_candidates * count_folds(folds, shape)
        if n_fits * _rough_seconds(family, shape) < _MOST_SECONDS:
            break
        shape = shape.with_rows(shape.n_rows * 2 // 3)
    return shape


def draw_data(dice, family, shape):
    X, y = data.make_data(dice, shape)
    if family.name == "Poisson":
        y = dice.poisson(np.exp(np.minimum(y, 3) / 2))
    return X, y


def _rough_seconds(family, shape):
    """Guess the time of one of scikit-learn's fits."""
    n_entries = shape.n_rows * shape.entries_per_row
    if family.compares_rows:
        return 0.004 + 3e-10 * shape.n_rows * (n_entries + 50 * shape.n_rows)
    n_predictors = shape.n_classes if shape.n_classes > 2 else 1
    each_pass = 1e-9 * n_entries * np.sqrt(n_predictors) + 2e-8 * shape.n_rows * n_predictors
    return 0.004 + family.passes * each_pass


def draw_steps(dice, shape, may_reduce):
    """Return words for the steps in front of the model, and the steps."""
    if shape.kind == "tf-idf":
        return "", []
    if shape.kind == "table":
        numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
        columns = make_column_transformer(
            (numbers, data.NUMBER_COLUMNS),
            (OneHotEncoder(handle_unknown="ignore"), data.TEXT_COLUMNS),
        )
        return "imputer, scaler and one-hot + ", [columns]
    choice = dice.random()
    if choice < (0.15 if shape.kind == "raw scales" else 0.35):
        return "", []
    if choice < 0.75 or not may_reduce:
        return "scaler + ", [StandardScaler()]
    if choice < 0.8:
        return "min-max scaler + ", [MinMaxScaler()]
    if choice < 0.85:
        return "imputer + scaler + ", [SimpleImputer(), StandardScaler()]
    count = min(dice.pick(5, 10, 20, 50), shape.n_columns - 1, shape.n_rows // 10)
    if choice < 0.93:
        return f"scaler + PCA({count}) + ", [StandardScaler(), PCA(count, random_state=0)]
    selector = SelectKBest(f_classif if shape.n_classes else f_regression, k=count)
    return f"scaler + best {count} + ", [StandardScaler(), selector]


def make_splitter(folds, is_classification):
    repeated = ms.RepeatedStratifiedKFold if is_classification else ms.RepeatedKFold
    return {
        "holdout": ms.ShuffleSplit(1, test_size=0.2, random_state=0),
        "5×5-fold": repeated(n_splits=5, n_repeats=5, random_state=0),
        "10×10-fold": repeated(n_splits=10, n_repeats=10, random_state=0),
        "time series": ms.TimeSeriesSplit(),
        "LOO": ms.LeaveOneOut(),
    }.get(folds, _FOLDS[folds][1])


def draw_scoring(dice, model, shape, folds):
    """Most calls keep the estimator's own score. Others read its probabilities or its ranking."""
    if not shape.n_classes:
        return "neg_mean_squared_error" if folds == "LOO" or dice.chance(0.5) else None
    may_lack_a_class = folds in ("LOO", "holdout", "time series")
    if may_lack_a_class or dice.chance(0.6):
        return None
    options = ["f1_macro"]
    if shape.n_classes == 2:
        options.append("roc_auc")
    if hasattr(model, "predict_proba"):
        options.append("neg_log_loss")
    return dice.pick(*options)
