"""Every family. Importing its `Model` here is all that it takes to be used."""

from fastcv.models.counts.spec import CountingBayes
from fastcv.models.discriminant.spec import Discriminant
from fastcv.models.family import Model
from fastcv.models.forest.spec import Forest
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.glm.logistic.tuned import TunedLogistic
from fastcv.models.glm.tweedie.spec import Tweedie
from fastcv.models.gradient_descent.spec import GradientDescent
from fastcv.models.kernel_regression.spec import NadarayaWatson
from fastcv.models.kernel_ridge.spec import KernelRidge
from fastcv.models.lasso.spec import ElasticNet, SparseLogistic
from fastcv.models.lasso.tuned import TunedElasticNet
from fastcv.models.naive_bayes.spec import GaussianBayes
from fastcv.models.neighbours.spec import Neighbours
from fastcv.models.pcr.spec import PCR
from fastcv.models.pls.spec import PLS
from fastcv.models.ridge.spec import Ridge
from fastcv.models.ridge.tuned import TunedRidge
from fastcv.models.svm.linear import SquaredHinge
from fastcv.models.svm.spec import SupportVectors

FAMILIES: list[type[Model]] = Model.__subclasses__()
