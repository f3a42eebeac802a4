"""What the caller of a plan wants from each fold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from fastcv.errors import Declined
from fastcv.runner.plan.scorers import Measure


@dataclass(frozen=True)
class Needs:
    """What a consumer wants of each fold."""

    methods: Sequence[str] = ()
    """The responses on the held-out rows, such as "predict_proba"."""
    measures: Mapping[str, Measure] = field(default_factory=dict)
    """Scores. An engine gives the responses for them, and a refit the scores themselves."""
    training: bool = False
    """Whether the training rows are scored too."""
    estimators: bool = False
    """Whether each fold's fitted estimator is kept."""
    models: bool = False
    """Whether each fold's fitted estimator may be asked for later."""
    leverage: bool = False
    """Whether each row's leverage is wanted, from an engine that has it."""
    risk: bool = False
    """Whether the engine should say on which folds an error is likeliest, for `verify`."""
    coefficients: bool = False
    """Whether each fold's coefficients are kept."""
    features: Sequence[str] = ()
    """The names of the columns that those coefficients belong to."""

    @property
    def why_estimators(self) -> str | None:
        """Why the call itself needs each fold's estimator, or None if responses are enough."""
        for key, measure in self.measures.items():
            if measure.methods is None:
                return f"the scorer {key!r} needs each fold's fitted estimator"
        if self.estimators:
            return "the fitted estimators themselves are needed"
        return None

    @property
    def keeps_estimators(self) -> bool:
        """Whether a fold's fitted estimator is handed to the user."""
        return self.estimators or self.models

    @property
    def wants_estimators(self) -> bool:
        """Whether the user sees each fold's fitted estimator, now or later."""
        return self.models or self.why_estimators is not None

    @property
    def reads_responses(self) -> bool:
        """Whether anything is needed that responses alone can give."""
        return bool(self.methods) or any(measure.methods for measure in self.measures.values())

    @property
    def of_estimators(self) -> Needs:
        """The needs that only a fitted estimator can meet, and not an engine's responses."""
        measures = {key: each for key, each in self.measures.items() if each.methods is None}
        return Needs(measures=measures, training=self.training, estimators=self.keeps_estimators)

    @property
    def by_fold(self) -> dict[str, Measure]:
        """The measures that score each fold separately, and so are not pooled."""
        return {key: measure for key, measure in self.measures.items() if not measure.pooled}

    @property
    def pooled_methods(self) -> list[str]:
        """The responses that a pooled measure may read."""
        pooled = [measure for measure in self.measures.values() if measure.pooled]
        return [method for measure in pooled for method in measure.methods or ()]

    @property
    def only_labels(self) -> bool:
        """Whether nothing is read but `predict` on the held-out rows."""
        if self.training or self.risk:
            return False
        methods = set(self.methods)
        for measure in self.measures.values():
            methods.update(measure.methods or ())
        return methods == {"predict"}

    def check_offered(self, is_offered: Callable[[str], bool]) -> None:
        """Raise `Declined` if a needed response is not offered.

        A measure lists the methods that it can read, and any one of them will do.
        """
        alternatives = [measure.methods for measure in self.measures.values() if measure.methods]
        alternatives += [(method,) for method in self.methods]
        for methods in alternatives:
            if not any(is_offered(method) for method in methods):
                raise Declined(
                    f"{methods[0]} is needed, which the model lacks or its engine leaves to refits"
                )
