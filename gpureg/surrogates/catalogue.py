"""The surrogates that can be asked for by name."""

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
