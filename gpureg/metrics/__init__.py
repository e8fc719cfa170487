"""Similarity metrics. Each is a small frozen object that carries its own settings."""

from gpureg.metrics.information import MutualInformation, NormalizedMutualInformation, Renyi
from gpureg.metrics.intensity import Correlation, MeanSquaredDifference
from gpureg.metrics.orientation import Orientation
from gpureg.metrics.protocol import Metric

METRICS: dict[str, type[Metric]] = {
    "mi": MutualInformation,
    "nmi": NormalizedMutualInformation,
    "renyi": Renyi,
    "ncc": Correlation,
    "msd": MeanSquaredDifference,
    "orientation": Orientation,
}
