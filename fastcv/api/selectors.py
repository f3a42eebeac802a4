"""What fastcv's two feature selectors share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sklearn.utils import Tags
from sklearn.utils.metadata_routing import process_routing

from fastcv.api.routing import for_routing
from fastcv.compat.private import validate
from fastcv.compat.versions import routing_enabled
from fastcv.pickles.format import Picklable
from fastcv.preprocessing.pipelines import steps_of
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.request import Request, check_engine
from fastcv.runner.plan.scorers import SINGLE, named_metrics
from fastcv.runner.score.auto_pooling import pool_unrankable_metrics, warn_of_pooling
from fastcv.runner.search.search import without_strings


class FastSelector(Picklable):
    """A base of the selectors. scikit-learn's class, the next base, has the parameters."""

    def _check_arguments(self: Any, X: Any, params: Mapping[str, Any]) -> None:
        """Raise an error for a parameter of the selector, or of its `fit`, that is not valid."""
        name = type(self).__name__
        check_engine(self.engine)
        if named_metrics(self.scoring) is not None:
            raise ValueError(f"{name} takes one metric in scoring")
        validate(without_strings(self))
        never_gather(X, "each subset of its columns would read it again")
        if routing_enabled():
            process_routing(self, "fit", **params)
        elif params.keys() - {"groups"}:
            raise ValueError(
                f"Passing extra keyword arguments to {name}.fit is only supported if "
                "enable_metadata_routing=True, which you can set using `sklearn.set_config`. "
                f"Extra parameters passed are: {set(params)}"
            )

    def _request(self: Any, X: Any, y: Any, scoring: Any, params: Mapping[str, Any]) -> Request:
        """Return the request of `fit`. A metric that can't rank subsets on its folds is pooled."""
        params = dict(params)
        groups = None if routing_enabled() else params.pop("groups", None)
        request = read_request(
            type(self).__name__,
            self.estimator,
            X,
            y,
            cv=self.cv,
            groups=groups,
            params=params,
            scoring={SINGLE: scoring},
            engine=self.engine,
            n_jobs=self.n_jobs,
        )
        if self.engine != "refit":  # scikit-learn's own numbers are never pooled
            request, pooled_names = pool_unrankable_metrics(request)
            warn_of_pooling(pooled_names, chooser="selector")
        return request

    def get_metadata_routing(self: Any) -> Any:
        """Return where metadata such as `groups` and `sample_weight` goes, as in scikit-learn.

        A `cv` string asks for `groups`, and fastcv's own metrics ask for what `"recall"` does.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter

        Examples
        --------
        >>> from fastcv import RFECV
        >>> from sklearn.linear_model import Ridge
        >>> RFECV(Ridge(), cv="5").get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        return super(FastSelector, for_routing(self)).get_metadata_routing()  # type: ignore[misc]

    def __sklearn_tags__(self: Any) -> Tags:
        """Allow missing values if the estimator is a pipeline with an imputer."""
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        if any(hasattr(step, "missing_values") for step in steps_of(self.estimator)[:-1]):
            tags.input_tags.allow_nan = True
        return tags
