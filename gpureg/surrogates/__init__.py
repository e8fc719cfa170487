"""Surrogates: regressions that predict some of an objective's scores. They know nothing of images."""

from gpureg.surrogates.models import (
    KernelRecursiveLeastSquares,
    KernelRidge,
    Perceptron,
    RadialBasisNetwork,
    SupportVectorRegression,
)
from gpureg.surrogates.schedule import Surrogate

SURROGATES: dict[str, type[Surrogate]] = {
    "svr": SupportVectorRegression,
    "krr": KernelRidge,
    "krls": KernelRecursiveLeastSquares,
    "rbf": RadialBasisNetwork,
    "mlp": Perceptron,
}
