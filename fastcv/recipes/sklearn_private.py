"""Every private part of scikit-learn that fastcv uses.

Refits go through scikit-learn's own per-fold functions, so that their results, warnings and
errors are scikit-learn's.
"""

from sklearn.metrics._scorer import _MultimetricScorer as MultimetricScorer
from sklearn.metrics._scorer import _Scorer as MetricScorer
from sklearn.model_selection._search import _yield_masked_array_for_each_param as parameter_columns
from sklearn.model_selection._validation import _fit_and_predict as fit_and_predict
from sklearn.model_selection._validation import _fit_and_score as fit_and_score
from sklearn.model_selection._validation import _score as score
from sklearn.model_selection._validation import _warn_or_raise_about_fit_failures as report_failures
from sklearn.utils.metaestimators import _safe_split as safe_split
from sklearn.utils.validation import _check_method_params as cut_params
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "MetricScorer",
    "MultimetricScorer",
    "count_rows",
    "cut_params",
    "fit_and_predict",
    "fit_and_score",
    "parameter_columns",
    "report_failures",
    "safe_split",
    "score",
]
