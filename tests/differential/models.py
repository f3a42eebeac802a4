"""Random estimators, each with a grid of candidates along its path."""

from dataclasses import dataclass

import numpy as np
from sklearn.covariance import OAS
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeClassifier,
    RidgeClassifierCV,
    RidgeCV,
    TweedieRegressor,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC

from fastcv import GradientDescentLogistic, KernelRegression, PLSClassifier
from tests import naive


@dataclass
class Model:
    steps: list
    """The steps that one engine solves together. `grid` is for the first."""
    grid: dict
    n_classes: int = 0
    scalers: str = "none"
    """Which ones keep it fast: "any", "standard" or "none"."""
    takes_weights: bool = False
    takes_sparse: bool = False
    ignores_shifts: bool = False
    """Whether adding a constant to a column changes no prediction, in exact arithmetic."""
    rtol: float = 1e-9
    max_rows: int = 10_000
    tame: bool = False
    """Whether its oracle needs columns of like scale to converge."""
    positive: str = ""
    """Which of X and y must not be negative."""


def _powers(dice, least, most):
    return [dice.power(least, most) for _ in range(dice.between(2, 4))]


def strengths(Cs, prefix=""):
    [name] = naive.strength(1)
    return {prefix + name: [naive.strength(C)[name] for C in Cs]}


def _counts(dice, most):
    return sorted({dice.between(1, most) for _ in range(4)})


def _n_classes(dice):
    return dice.pick(2, 2, 3, 4)


def _logistic_regression(dice, may_be_liblinear):
    solver = dice.pick("lbfgs", "newton-cg", "newton-cholesky", "liblinear")
    C = dice.pick(1.0, dice.power(-4, 4), dice.power(-2, 2))
    model = LogisticRegression(
        **naive.strength(C),
        fit_intercept=dice.chance(0.85),
        class_weight=dice.pick(None, None, None, "balanced", {1: 3.0}),
    )
    if solver != "liblinear":
        return model.set_params(solver=solver, **naive.strength(np.inf if dice.chance(0.1) else C))
    if may_be_liblinear:
        model.set_params(solver=solver, intercept_scaling=dice.pick(1, 0.1, 10), random_state=0)
    return model


def _around_logistic(estimator, regression, grid, n_classes, **traits):
    free_intercept = regression.fit_intercept and regression.solver != "liblinear"
    traits |= {"ignores_shifts": free_intercept, "rtol": 1e-6}
    return Model([estimator], grid, n_classes, **traits)


def logistic(dice, n_columns):
    n_classes = _n_classes(dice)
    model = _logistic_regression(dice, n_classes == 2)
    traits = {"scalers": "any", "takes_weights": True, "takes_sparse": True}
    return _around_logistic(model, model, strengths(_powers(dice, -3, 3)), n_classes, **traits)


def multiclass_strategy(dice, n_columns):
    model = _logistic_regression(dice, True)
    inside = dice.chance(0.25)
    inner = make_pipeline(StandardScaler(), model) if inside else model
    wrapper = dice.pick(
        OneVsRestClassifier(inner),
        OneVsOneClassifier(inner),
        OutputCodeClassifier(inner, code_size=dice.pick(1.5, 2), random_state=dice.between(0, 99)),
    )
    grid = strengths(_powers(dice, -3, 3), f"estimator__{'logisticregression__' * inside}")
    traits = {} if inside else {"scalers": "any", "takes_sparse": True}
    return _around_logistic(wrapper, model, grid, dice.pick(2, 3, 3, 4), **traits)


def gradient_descent(dice, n_columns):
    model = GradientDescentLogistic(
        dice.power(-4, -1.5), dice.pick(1, 30, 300), dice.pick(0, 1e-3, 1e-2), dice.pick(0, 1, -0.5)
    )
    grid = dice.pick({"learning_rate": _powers(dice, -4, -2)}, {"max_iter": _counts(dice, 99)})
    return Model([model], grid, _n_classes(dice), "standard", rtol=1e-6)


def _ridge(dice, kind=Ridge):
    alpha = dice.pick(1.0, dice.power(-3, 3), dice.power(-10, 6))
    return kind(alpha, fit_intercept=dice.chance(0.85), solver=dice.pick("auto", "auto", "svd"))


def least_squares(dice, n_columns):
    n_classes, grid = 0, {"alpha": _powers(dice, -6, 4)}
    model = dice.pick(
        _ridge(dice),
        _ridge(dice),
        _ridge(dice, RidgeClassifier),
        LinearRegression(fit_intercept=dice.chance(0.85)),
    )
    if isinstance(model, RidgeClassifier):
        n_classes = _n_classes(dice)
    if isinstance(model, LinearRegression):
        grid = {"fit_intercept": [model.fit_intercept]}
    traits = {"takes_weights": True, "ignores_shifts": model.fit_intercept}
    return Model([model], grid, n_classes, "any", **traits)


def principal_components(dice, n_columns):
    most = min(n_columns, 8)
    count = dice.between(1, most) if dice.chance(0.9) else None
    pca = PCA(count, whiten=dice.chance(0.3), random_state=0)
    steps = [pca, dice.pick(LinearRegression(fit_intercept=dice.chance(0.85)), _ridge(dice))]
    grid = {"n_components": _counts(dice, most)}
    return Model(steps, grid, 0, "standard", takes_weights=True, ignores_shifts=True)


def partial_least_squares(dice, n_columns):
    most = min(n_columns, 6)
    model = PLSRegression(dice.between(1, most), scale=dice.chance(0.5))
    return Model([model], {"n_components": _counts(dice, most)}, 0, "standard", ignores_shifts=True)


def kernel_ridge(dice, n_columns):
    model = KernelRidge(
        dice.pick(1.0, dice.power(-6, 2)),
        kernel=dice.pick("linear", "rbf", "rbf", "laplacian", "poly", "sigmoid", "cosine"),
        gamma=dice.pick(None, dice.power(-3, 1)),
        degree=dice.pick(2, 3),
    )
    traits = {"takes_weights": True, "ignores_shifts": model.kernel in ("rbf", "laplacian")}
    return Model([model], {"alpha": _powers(dice, -5, 2)}, **traits)


def kernel_regression(dice, n_columns):
    model, grid = KernelRegression(dice.power(-2, 2)), {"bandwidth": _powers(dice, -2, 2)}
    return Model([model], grid, takes_weights=True, ignores_shifts=True)


def discriminant(dice, n_columns):
    n_classes = _n_classes(dice)
    priors = dice.pick(None, None, dice.dirichlet(np.full(n_classes, 3)))
    if dice.chance(0.4):
        model = QuadraticDiscriminantAnalysis(priors=priors, reg_param=dice.pick(0, 0.01, 0.5))
        return Model([model], {"reg_param": [0.0, 0.1]}, n_classes, ignores_shifts=True)
    model = LinearDiscriminantAnalysis(dice.pick("svd", "svd", "lsqr", "eigen"), priors=priors)
    scalers = "standard" if model.solver == "svd" else "none"
    relative = model.solver == "svd" or n_classes == 2  # other scores hold a term in the origin
    return Model([model], {"tol": [1e-4, 1e-8]}, n_classes, scalers, ignores_shifts=relative)


def neighbours(dice, n_columns):
    n_classes = dice.pick(0, _n_classes(dice))
    model = (KNeighborsClassifier if n_classes else KNeighborsRegressor)(
        dice.between(1, 9),
        weights=dice.pick("uniform", "distance"),
        algorithm=dice.pick("auto", "auto", "brute", "kd_tree", "ball_tree"),
        **dice.pick({}, {}, {"p": 1}, {"p": 3}, {"metric": "chebyshev"}),
    )
    return Model([model], {"n_neighbors": _counts(dice, 12)}, n_classes)


def naive_bayes(dice, n_columns):
    n_classes = _n_classes(dice)
    priors = dice.pick(None, None, dice.dirichlet(np.full(n_classes, 3)))
    model = GaussianNB(priors=priors, var_smoothing=dice.pick(1e-9, dice.power(-12, 0)))
    grid = {"var_smoothing": _powers(dice, -12, 0)}
    return Model([model], grid, n_classes, takes_weights=True, ignores_shifts=True)


def with_options(dice, n_columns):
    """Class weights for ridge regression, and shrinkage for LDA."""
    if dice.chance(0.5):
        model = _ridge(dice, RidgeClassifier).set_params(class_weight=dice.pick("balanced", {1: 3}))
        traits = {"takes_weights": True, "ignores_shifts": model.fit_intercept}
        return Model([model], {"alpha": _powers(dice, -3, 3)}, _n_classes(dice), "any", **traits)
    shrinkage, n_classes = dice.pick(1.0, dice.power(-3, 0), dice.power(-1, 0)), _n_classes(dice)
    model = LinearDiscriminantAnalysis(dice.pick("lsqr", "eigen"), shrinkage)
    return Model([model], {"shrinkage": [0.1, 0.5]}, n_classes, ignores_shifts=n_classes == 2)


def self_tuning(dice, n_columns):
    alphas, cv, grid = _powers(dice, -2, 3), dice.pick(None, None, 3), {"fit_intercept": [True]}
    traits = {"ignores_shifts": True, "takes_weights": cv is None, "max_rows": 100}
    if dice.chance(0.5):
        model = RidgeCV(alphas, cv=cv, scoring=dice.pick(None, None, "neg_mean_absolute_error"))
        return Model([model], grid, **traits)
    if dice.chance(0.6):
        model = RidgeClassifierCV(alphas, cv=cv, class_weight=dice.pick(None, None, "balanced"))
        return Model([model], grid, _n_classes(dice), **traits)
    model = LogisticRegressionCV(cv=3, scoring=dice.pick("accuracy", "neg_log_loss"))
    model.set_params(**{"alphas" if hasattr(model, "alphas") else "Cs": _powers(dice, -2, 2)})
    return Model([model], grid, _n_classes(dice), ignores_shifts=True, rtol=1e-6, max_rows=60)


def support_vectors(dice, n_columns):
    n_classes, kernel = dice.pick(0, 2, 2, 3), dice.pick("rbf", "rbf", "linear", "poly")
    gamma = dice.pick("scale", "auto", dice.power(-2, 0))
    model = (SVC if n_classes else SVR)(kernel=kernel, C=dice.power(-2, 1.5), gamma=gamma, degree=2)
    if n_classes:
        model.set_params(class_weight=dice.pick(None, None, "balanced", {1: 3.0}))
    traits = {"takes_weights": True, "rtol": 1e-4, "max_rows": 120, "tame": True}
    return Model([model], {"C": _powers(dice, -2, 1)}, n_classes, "any", **traits)


def squared_hinge(dice, n_columns):
    model = LinearSVC(
        dice.pick("l2", "l2", "l1"),
        C=dice.power(-2, 1),
        random_state=0,
        fit_intercept=dice.chance(0.85),
        class_weight=dice.pick(None, None, "balanced", {1: 3.0}),
    )
    traits = {"takes_weights": True, "rtol": 1e-6, "max_rows": 120, "tame": True}
    return Model([model], {"C": _powers(dice, -2, 1)}, _n_classes(dice), "any", **traits)


def lasso(dice, n_columns):
    alpha, intercept = dice.power(-2.5, 0), dice.chance(0.85)
    model = ElasticNet(alpha, l1_ratio=dice.pick(1.0, 1.0, 0.5), fit_intercept=intercept)
    traits = {"takes_weights": True, "rtol": 1e-6, "ignores_shifts": intercept}
    if dice.chance(0.15):
        return Model([LassoCV(cv=3, eps=0.05)], {"cv": [2, 3]}, rtol=1e-6, max_rows=40, tame=True)
    return Model([model], {"alpha": _powers(dice, -2, 0)}, 0, "any", takes_sparse=True, **traits)


def sparse_logistic(dice, n_columns):
    solver, ratio = dice.pick(("liblinear", 1), ("saga", 1), ("saga", 0.5))
    model = LogisticRegression(solver=solver, random_state=0, **naive.l1(ratio))
    model.set_params(class_weight=dice.pick(None, "balanced"), **naive.strength(dice.power(-1, 1)))
    traits = {"takes_weights": True, "rtol": 1e-6, "max_rows": 60, "tame": True}
    return Model([model], strengths(_powers(dice, -1, 1)), 2, "any", takes_sparse=True, **traits)


def log_linear(dice, n_columns):
    power, intercept = dice.pick(1, 1, 1.3, 2), dice.chance(0.85)
    model = TweedieRegressor(power=power, alpha=dice.power(-3, 1), fit_intercept=intercept)
    traits = {"takes_weights": True, "takes_sparse": True, "ignores_shifts": intercept}
    return Model(
        [model], {"alpha": _powers(dice, -3, 1)}, 0, "any", rtol=1e-6, positive="y", **traits
    )


def counts(dice, n_columns):
    model = dice.pick(
        MultinomialNB(), ComplementNB(norm=dice.chance(0.5)), BernoulliNB(binarize=1.0)
    )
    traits = {"takes_weights": True, "takes_sparse": True, "positive": "X"}
    grid = {"alpha": _powers(dice, -6, 1)}
    return Model([model.set_params(alpha=dice.power(-4, 1))], grid, _n_classes(dice), **traits)


def pls_classifier(dice, n_columns):
    most = min(n_columns, 6)
    model, grid = PLSClassifier(dice.between(1, most)), {"n_components": _counts(dice, most)}
    return Model([model], grid, _n_classes(dice), "standard", ignores_shifts=True)


def ledoit_wolf(dice, n_columns):
    n_classes = _n_classes(dice)
    priors = dice.pick(None, None, dice.dirichlet(np.full(n_classes, 3)))
    model = LinearDiscriminantAnalysis(dice.pick("lsqr", "eigen"), "auto", priors)
    return Model([model], {"shrinkage": [0.1, "auto"]}, n_classes, ignores_shifts=n_classes == 2)


def cosine_neighbours(dice, n_columns):
    n_classes = dice.pick(0, _n_classes(dice))
    model = (KNeighborsClassifier if n_classes else KNeighborsRegressor)(
        dice.between(1, 9),
        weights=dice.pick("uniform", "distance"),
        algorithm=dice.pick("auto", "brute"),
        metric="cosine",
    )
    return Model([model], {"n_neighbors": _counts(dice, 12)}, n_classes, takes_sparse=True)


def declined(dice, n_columns):
    with_own_covariance = LinearDiscriminantAnalysis("lsqr", covariance_estimator=OAS())
    return dice.pick(
        Model([Lasso(0.1, positive=True)], {"alpha": [0.1, 1]}),
        Model([Ridge(solver="lsqr")], {"solver": ["lsqr", "sparse_cg"]}),
        Model([NearestCentroid()], {"shrink_threshold": [None, 0.1]}, 3),
        Model([LogisticRegression(tol=0.1)], strengths([0.1, 1]), 2),
        Model([RidgeClassifier(positive=True)], {"alpha": [0.1, 1]}, 2),
        Model([with_own_covariance], {"solver": ["lsqr", "eigen"]}, 3),
    )


FAMILIES = (
    *[logistic] * 6,
    *[least_squares] * 5,
    *[multiclass_strategy, principal_components, partial_least_squares] * 2,
    *[kernel_ridge, discriminant, neighbours] * 2,
    *(gradient_descent, kernel_regression, declined),
)
# These take over a few seeds each, but none that a test has pinned.
LATER_FAMILIES = (
    naive_bayes,
    with_options,
    self_tuning,
    support_vectors,
    support_vectors,
    squared_hinge,
    lasso,
    lasso,
    sparse_logistic,
    log_linear,
    counts,
    pls_classifier,
    ledoit_wolf,
    cosine_neighbours,
)
