from .api.compare import compare as compare
from .api.components import select_components as select_components
from .api.drop_ins import cross_val_predict as cross_val_predict
from .api.drop_ins import cross_val_score as cross_val_score
from .api.drop_ins import cross_validate as cross_validate
from .api.drop_ins import validation_curve as validation_curve
from .api.evaluate import evaluate as evaluate
from .api.one_standard_error import one_standard_error as one_standard_error
from .api.permutation import permutation_test_score as permutation_test_score
from .api.rfecv import RFECV as RFECV
from .api.scoring import pooled as pooled
from .api.search import GridSearchCV as GridSearchCV
from .api.search import RandomizedSearchCV as RandomizedSearchCV
from .api.sequential import SequentialFeatureSelector as SequentialFeatureSelector
from .api.subsets import score_subsets as score_subsets
from .errors import NoFastPathError as NoFastPathError
from .errors import SlowPathWarning as SlowPathWarning
from .estimators.gradient_descent import GradientDescentLogistic as GradientDescentLogistic
from .estimators.kernel_regression import KernelRegression as KernelRegression
from .estimators.pls_classifier import PLSClassifier as PLSClassifier
from .estimators.rowwise import rowwise as rowwise
from .folds.undersampled import Undersampled as Undersampled
from .pickles.format import restore_pickled as restore_pickled
from .results.comparison import Comparison as Comparison
from .results.components import ComponentSelection as ComponentSelection
from .results.cv_result import CVResult as CVResult

__version__: str
