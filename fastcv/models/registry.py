"""Every family. Importing its `Model` here is all that it takes to be used."""

from fastcv.models.discriminant.spec import Discriminant
from fastcv.models.family import Model
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.glm.logistic.tuned import TunedLogistic
from fastcv.models.gradient_descent.spec import GradientDescent
from fastcv.models.kernel_regression.spec import KernelRegression
from fastcv.models.kernel_ridge.spec import KernelRidge
from fastcv.models.naive_bayes.spec import GaussianBayes
from fastcv.models.neighbours.spec import Neighbours
from fastcv.models.pcr.spec import PCR
from fastcv.models.pls.spec import PLS
from fastcv.models.ridge.spec import Ridge
from fastcv.models.ridge.tuned import TunedRidge

FAMILIES: list[type[Model]] = Model.__subclasses__()
