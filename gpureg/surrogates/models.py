"""The thesis's five regressions. All but the perceptron are sums of Gaussian kernels."""

import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpureg.arrays import Floats
from gpureg.settings import require_integer, require_number
from gpureg.surrogates.schedule import Predictor, Surrogate


@dataclass(frozen=True, kw_only=True)
class _Kernel(Surrogate):
    """A Gaussian kernel exp(-gamma d^2) on standardised inputs, and a `ridge` against noise."""

    gamma: float = 1.0
    ridge: float = 0.03

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("gamma", "ridge"):
            require_number(name, getattr(self, name), 1e-12, 1e6)

    def kernel(self, first: Floats, second: Floats) -> Floats:
        squares = np.einsum("ij,ij->i", first, first)[:, None] + np.einsum("ij,ij->i", second, second)
        return np.asarray(np.exp(self.gamma * (2 * first @ second.T - squares)))

    def expansion(self, centres: Any, weights: Any, offset: Any = 0.0) -> Predictor:
        """Predicts with NumPy alone: a library's own checks cost more than one harmony's prediction."""
        centres, weights, offset = np.asarray(centres), np.ravel(weights), np.ravel(offset)[0]
        return lambda inputs: self.kernel(inputs, centres) @ weights + offset


def _use_cuml(on_gpu: bool) -> bool:
    return on_gpu and find_spec("cuml") is not None


@dataclass(frozen=True, kw_only=True)
class SupportVectorRegression(_Kernel):
    """Epsilon-SVR with C = 1 / ridge; errors within `epsilon` deviations cost nothing."""

    epsilon: float = 0.03

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("epsilon", self.epsilon, 0, 1)

    def fit_standardised(self, inputs: Floats, targets: Floats, *, on_gpu: bool) -> Predictor:
        if _use_cuml(on_gpu):
            from cuml.svm import SVR
        else:
            from sklearn.svm import SVR
        model = SVR(kernel="rbf", gamma=self.gamma, C=1 / self.ridge, epsilon=self.epsilon).fit(
            inputs, targets
        )
        return self.expansion(inputs[np.asarray(model.support_, int)], model.dual_coef_, model.intercept_)


@dataclass(frozen=True, kw_only=True)
class KernelRidge(_Kernel):
    """Kernel ridge regression."""

    def fit_standardised(self, inputs: Floats, targets: Floats, *, on_gpu: bool) -> Predictor:
        if _use_cuml(on_gpu):
            from cuml.kernel_ridge import KernelRidge as Regression
        else:
            from sklearn.kernel_ridge import KernelRidge as Regression
        return self.expansion(
            inputs,
            Regression(kernel="rbf", gamma=self.gamma, alpha=self.ridge).fit(inputs, targets).dual_coef_,
        )


@dataclass(frozen=True, kw_only=True)
class KernelRecursiveLeastSquares(_Kernel):
    """Engel's KRLS: a point becomes a centre if those before leave more than `ridge` of it unexplained.

    The recursion for the weights ends at a least-squares solution, which is here solved for directly.
    """

    def fit_standardised(self, inputs: Floats, targets: Floats, *, on_gpu: bool) -> Predictor:
        gram, centres = self.kernel(inputs, inputs), list[int]()
        explained = np.zeros((len(inputs), len(inputs)))  # the Cholesky factor of the centres' kernel
        for index in range(len(inputs)):
            basis = explained[: len(centres)]
            if (left := 1 - basis[:, index] @ basis[:, index]) > min(self.ridge, 0.99):
                explained[len(centres)] = (gram[index] - basis[:, index] @ basis) / np.sqrt(left)
                centres.append(index)
        return self.expansion(inputs[centres], np.linalg.lstsq(gram[:, centres], targets)[0])


@dataclass(frozen=True, kw_only=True)
class RadialBasisNetwork(_Kernel):
    """Kernels at `units` k-means centres, with a linear output layer."""

    units: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("units", self.units, 1)

    def fit_standardised(self, inputs: Floats, targets: Floats, *, on_gpu: bool) -> Predictor:
        from sklearn.cluster import KMeans
        from sklearn.linear_model import Ridge

        units = min(self.units, len(np.unique(inputs.round(3), axis=0)))
        centres = KMeans(units, random_state=0).fit(inputs).cluster_centers_
        output = Ridge(self.ridge).fit(self.kernel(inputs, centres), targets)
        return self.expansion(centres, output.coef_, output.intercept_)


@dataclass(frozen=True, kw_only=True)
class Perceptron(Surrogate):
    """One hidden layer of `units` tanh units."""

    units: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("units", self.units, 1)

    def fit_standardised(self, inputs: Floats, targets: Floats, *, on_gpu: bool) -> Predictor:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPRegressor

        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = MLPRegressor(
                hidden_layer_sizes=(self.units,), activation="tanh", solver="lbfgs", random_state=0
            ).fit(inputs, targets)
        hidden, output = model.coefs_
        hidden_bias, output_bias = model.intercepts_
        return lambda x: (np.tanh(x @ hidden + hidden_bias) @ output + output_bias)[:, 0]
