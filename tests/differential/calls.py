"""One seed gives one call of a drop-in, on tame numbers but with many options at once."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn import model_selection as sk
from sklearn.base import is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import has_fit_parameter

import fastcv
from tests import naive
from tests.differential.dice import Dice
from tests.differential.steps import set_copy

SEARCHES = [name for name in ("GridSearchCV", "RandomizedSearchCV") if name in fastcv.__all__]
FUNCTIONS = (
    *("cross_val_score", "cross_validate", "cross_val_predict"),
    *("validation_curve", "permutation_test_score"),
)
_LABELS = ([0, 1, 2], [1, 2, 3], [-1, 1, 5], [2.0, 7.0, 1.0], ["no", "yes", "Other"])
_OF_NUMBERS = ("r2", "neg_mean_squared_error", "neg_mean_absolute_error", "explained_variance")
_OF_CLASSES = ("accuracy", "balanced_accuracy", "f1_macro", "matthews_corrcoef", "neg_log_loss")
_OF_TWO_CLASSES = ("roc_auc", "average_precision", "neg_brier_score", "f1", "precision")


@dataclass
class Call:
    entry: str
    estimator: Any
    X: np.ndarray
    y: Any
    options: dict = field(default_factory=dict)
    """The keywords of the function, or those of the search's constructor."""
    metadata: dict = field(default_factory=dict)
    """`params`, or the keywords of the search's `fit`."""
    groups: np.ndarray | None = None
    traits: set = field(default_factory=set)

    def make(self, library, X):
        """Call fastcv's function of this name, or that of `sklearn.model_selection`."""
        entry, groups = getattr(library, self.entry), {}
        if self.groups is not None:
            groups = {"groups": self.groups}
        if self.entry in SEARCHES:
            search = entry(self.estimator, **self.options)
            return search.fit(X, self.y, **self.metadata | groups)
        return entry(self.estimator, X, self.y, params=self.metadata, **self.options, **groups)

    def __str__(self):
        words = (
            f"{self.entry}({self.estimator}, {self.options}) metadata={list(self.metadata)} "
            f"X{self.X.shape} y={np.ravel(self.y)[:4]}... {sorted(self.traits)}"
        )
        return " ".join(words.split())


def uses_routing(seed):
    return Dice((seed, 1)).chance(0.35)


def draw_call(seed, library):
    """Routing must be on if the seed uses it.

    A nested search comes from `library`. Only fastcv gets `copy=False`, as scikit-learn would
    score rows that the fit or another metric has overwritten.
    """
    call = _Draw(seed, library).call()
    estimator = call.estimator.estimator if "nested" in call.traits else call.estimator
    if library is fastcv and Dice((seed, 2)).chance(0.25) and set_copy(estimator, False):
        call.traits.add("copy=False")
    return call


class _Draw:
    def __init__(self, seed, library):
        self.dice = dice = Dice(seed)
        self.library, self.routing = library, uses_routing(seed)
        self.entry = dice.pick(*FUNCTIONS, "cross_validate", *[dice.pick(*SEARCHES)] * 3)
        self.n_classes = dice.pick(0, 0, 2, 2, 2, 3)
        self.labels = np.array(dice.pick(*_LABELS)[: self.n_classes])
        self.n_rows = 6 * dice.between(4, 7)
        chances = {"nested": 0.2, "weights": 0.45, "groups": 0.3, "swaps": 0.3, "failures": 0.2}
        self.traits = {name for name, chance in chances.items() if dice.chance(chance)}
        self.traits |= {"routing"} if self.routing else set()
        if self.entry not in (*SEARCHES, "validation_curve") and "nested" not in self.traits:
            self.traits.discard("swaps")
        if self.entry in (*SEARCHES, "validation_curve"):
            self.traits.discard("nested")
        self.weighted = "weights" in self.traits
        self.fits_weights = self.weighted and (not self.routing or dice.chance(0.75))

    def call(self):
        dice, (X, y) = self.dice, self.data()
        estimator, grid = self.estimator()
        call = Call(self.entry, estimator, X, y, traits=self.traits)
        if self.weighted:
            name = "model__" * (isinstance(estimator, Pipeline) and not self.routing)
            call.metadata[f"{name}sample_weight"] = self.weights(call)
        if "groups" in self.traits:
            groups = np.arange(self.n_rows) // 6
            if self.routing or "nested" in self.traits:
                call.metadata["groups"] = groups
            call.groups = None if self.routing else groups
        if "nested" in self.traits:
            kind, is_ours = dice.pick(*SEARCHES), dice.chance(0.5)
            # With several metrics, scikit-learn's own search may itself give wrong scores.
            options = self.search_options(kind, grid, self.scoring(is_ours), True)
            call.estimator = getattr(self.library if is_ours else sk, kind)(estimator, **options)
        call.options = self.options(call, grid)
        if call.metadata and "failures" in self.traits and dice.chance(0.15):
            self.traits.add("wrong length")
            name = dice.pick(*call.metadata)
            call.metadata[name] = call.metadata[name][:-3]
        call.y = dice.pick(*[y] * 6, y.tolist(), pd.Series(y, index=np.arange(len(y))[::-1]))
        return call

    def data(self):
        """Any six rows in a row hold every class, unless folds are meant to fail."""
        dice = self.dice
        X = dice.standard_normal((self.n_rows, dice.between(2, 4)))
        if not self.n_classes:
            return X, X @ dice.standard_normal(X.shape[1]) + dice.standard_normal(len(X))
        codes = dice.permuted(np.arange(len(X)).reshape(-1, 6) % self.n_classes, axis=1).ravel()
        if "failures" in self.traits and not self.weighted and dice.chance(0.4):
            self.traits.add("sorted labels")
            codes.sort()
        return X + 0.6 * dice.standard_normal((self.n_classes, X.shape[1]))[codes], self.labels[
            codes
        ]

    def weights(self, call):
        dice, weights = self.dice, self.dice.uniform(0.2, 3, self.n_rows)
        # A fit that is not told the weights would be swamped by an extreme value.
        can_mask = self.fits_weights and not {"swaps", "scaler"} & self.traits
        kind = dice.pick("plain", "wide", "fading", "fading", *["masked"] * 2 * can_mask)
        self.traits.add(f"{kind} weights")
        if kind == "wide":
            weights *= 10 ** dice.uniform(-3, 3, self.n_rows)
        elif kind == "fading":
            weights[-self.n_rows // 3 :] *= dice.power(-30, -6)
        elif kind == "masked":
            row = dice.integers(self.n_rows)
            weights[row], call.X[row, 0] = 0, dice.pick(-9999, 1e10, 1e22, -1e30)
            if not self.n_classes and self.entry != "permutation_test_score" and dice.chance(0.5):
                call.y[row] = dice.pick(-9999, 1e22)
        return weights

    def model(self, n_classes):
        """A converged model, the name of a parameter, good values of it and one that fails."""
        dice = self.dice
        powers = [dice.power(-2, 0), dice.power(0, 1), dice.power(1, 2)]
        [strength] = naive.strength(1)
        if n_classes:
            logistic = LogisticRegression(solver="newton-cholesky", tol=1e-12, max_iter=1000)
            options = [
                *[(logistic, strength, powers, -1.0)] * 4,
                *[(RidgeClassifier(), "alpha", powers, -1.0)] * 2,
                (LinearDiscriminantAnalysis(), "solver", ["svd", "lsqr"], "none"),
                (KNeighborsClassifier(3), "n_neighbors", [1, 3, 5], 99),
                (GaussianNB(), "var_smoothing", [1e-9, 0.1, 1.0], -1.0),
            ]
        else:
            options = [
                *[(Ridge(), "alpha", powers, -1.0)] * 4,
                (KernelRidge(kernel="rbf"), "alpha", powers, -1.0),
                (PLSRegression(1), "n_components", [1, 2], 99),
                (KNeighborsRegressor(3), "n_neighbors", [1, 3, 5], 99),
                (DecisionTreeRegressor(max_depth=2, random_state=0), "max_depth", [1, 2], 0),
            ]
        if self.weighted:
            options = [one for one in options if has_fit_parameter(one[0], "sample_weight")]
        model, *rest = dice.pick(*options)
        if self.routing and self.weighted:
            model.set_fit_request(sample_weight=self.fits_weights)
            model.set_score_request(sample_weight=dice.chance(0.7))
        return model, *rest

    def scaler(self):
        self.traits.add("scaler")
        scaler = self.dice.pick(StandardScaler(), StandardScaler(), MinMaxScaler())
        if self.routing and isinstance(scaler, StandardScaler):
            scaler.set_fit_request(sample_weight=self.weighted and self.dice.chance(0.5))
        return scaler

    def estimator(self):
        """The estimator and a grid for it, whose last key takes the values of a curve."""
        dice, fails = self.dice, "failures" in self.traits
        model, name, values, bad = self.model(self.n_classes)
        values = values[: 2 if "nested" in self.traits else dice.between(2, 3)]
        if fails and dice.chance(0.6):
            values = dice.pick([bad, *values[1:]], [*values[1:], bad], [bad])
        if "swaps" not in self.traits:
            if dice.chance(0.8):
                return model, {name: values}
            return Pipeline([("front", self.scaler()), ("model", model)]), {
                f"model__{name}": values
            }
        pipeline = Pipeline([("front", "passthrough"), ("model", model)])
        if dice.chance(0.4):
            degree = 0 if fails else 2
            fronts = ["passthrough", self.scaler(), PolynomialFeatures(degree, include_bias=False)]
            del fronts[dice.integers(3)]
            return pipeline, {f"model__{name}": values[:1], "front": fronts}
        # A regressor can stand in for a classifier, where the labels are numbers.
        mixes = self.n_classes and self.labels.dtype.kind != "U" and dice.chance(0.4)
        other = self.model(0 if mixes else self.n_classes)[0]
        if mixes:
            self.traits.add("mixed kinds")
            if dice.chance(0.5):
                return pipeline.set_params(model=other), {"model": [model, other]}
        if self.entry == "validation_curve" or dice.chance(0.5):
            return pipeline, {"model": [model, other]}
        return pipeline, [{f"model__{name}": values[:1]}, {"model": [other]}]

    def splitter(self, is_inner=False):
        dice, seed = self.dice, {"random_state": self.dice.between(0, 99)}
        costly = "nested" in self.traits or self.entry == "permutation_test_score"
        k = 2 if is_inner else dice.pick(2, 2, 3) if costly else 3
        if "groups" in self.traits:
            few_groups = self.n_rows == 24 and not costly
            return sk.LeaveOneGroupOut() if few_groups else sk.GroupKFold(k)
        if is_inner and "failures" in self.traits and dice.chance(0.3):
            return sk.TimeSeriesSplit(2, test_size=self.n_rows // 5)  # too long for a short fold
        options = [sk.KFold(k, shuffle=True, **seed), *[k, k, sk.KFold(k)] * (not is_inner)]
        if self.entry != "cross_val_predict" and not is_inner:
            options.append(sk.ShuffleSplit(2, test_size=0.3, **seed))
            options += [sk.TimeSeriesSplit(2)] * (1 + 3 * ({"nested", "failures"} <= self.traits))
        return dice.pick(*options)

    def scorer(self):
        dice, names = self.dice, _OF_NUMBERS
        if self.n_classes and "mixed kinds" not in self.traits:
            names = _OF_CLASSES + (_OF_TWO_CLASSES * 2 if self.n_classes == 2 else ("roc_auc_ovr",))
        scorer = name = dice.pick(*names)
        if name in ("f1", "average_precision") and dice.chance(0.6):
            method = "predict" if name == "f1" else ("decision_function", "predict_proba")
            function, label = getattr(metrics, f"{name}_score"), dice.pick(*self.labels.tolist())
            scorer = metrics.make_scorer(function, response_method=method, pos_label=label)
        if self.routing and self.weighted:
            scorer = metrics.get_scorer(scorer).set_score_request(sample_weight=dice.chance(0.8))
        return scorer

    def scoring(self, may_be_several):
        dice = self.dice
        if not (may_be_several and dice.chance(0.5)):
            return None if dice.chance(0.25) else self.scorer()
        self.traits.add("several metrics")
        scorers = [self.scorer() for _ in range(dice.between(2, 3))]
        if self.n_classes == 2 and not self.weighted and dice.chance(0.4):
            # Their positive labels may differ, while they read the same output.
            scorers = dice.permutation(["roc_auc", "average_precision"]).tolist()
        if all(isinstance(scorer, str) for scorer in scorers):
            return list(dict.fromkeys(scorers))
        return dict(zip("abc", scorers, strict=False))

    def error_score(self):
        return self.dice.pick(np.nan, np.nan, -7.0, "raise")

    def search_options(self, kind, grid, scoring, is_inner):
        dice = self.dice
        refit = dice.pick(*scoring) if isinstance(scoring, list | dict) else True
        options = {"param_grid": grid}
        if kind == "RandomizedSearchCV":
            options = {
                "param_distributions": grid,
                "n_iter": 2,
                "random_state": dice.between(0, 99),
            }
        options |= {"scoring": scoring, "cv": self.splitter(is_inner)}
        options["refit"] = dice.pick(*[refit] * 4, _runner_up, *[False] * (not is_inner))
        options["return_train_score"] = not is_inner and dice.chance(0.25)
        return options | {"error_score": self.error_score()}

    def options(self, call, grid):
        dice, entry = self.dice, self.entry
        if entry in SEARCHES:
            return self.search_options(entry, grid, self.scoring(True), False)
        options = {"cv": self.splitter()}
        if entry == "cross_val_predict":
            methods = ["predict_proba", "decision_function"] * is_classifier(call.estimator)
            return options | {"method": dice.pick("predict", *methods)}
        options["scoring"] = self.scoring(entry == "cross_validate")
        if entry == "permutation_test_score":
            count = 1 if "nested" in self.traits else 2
            return options | {"n_permutations": count, "random_state": dice.between(0, 99)}
        if entry == "cross_validate":
            for extra in ("train_score", "estimator", "indices"):
                options[f"return_{extra}"] = dice.chance(0.35)
        if entry == "validation_curve":
            name, values = list(grid.items())[-1]
            options |= {"param_name": name, "param_range": values[:2]}
        return options | {"error_score": self.error_score()}


def _runner_up(cv_results):
    """A `refit` of the user's own."""
    ranks = next(column for key, column in cv_results.items() if key.startswith("rank_"))
    return int(np.argsort(ranks, kind="stable")[:2][-1])
