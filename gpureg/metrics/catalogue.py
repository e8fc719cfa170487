"""The metrics that can be asked for by name."""

from gpureg.metrics.components import EmpcaMutualInformation, PcaMutualInformation
from gpureg.metrics.cosine import Orientation
from gpureg.metrics.information import (
    GradientMutualInformation,
    MutualInformation,
    NormalizedMutualInformation,
    Renyi,
    Tsallis,
)
from gpureg.metrics.intensity import Correlation, MeanSquaredDifference
from gpureg.metrics.protocol import Metric
from gpureg.metrics.regional import RegionalMutualInformation

METRICS: dict[str, type[Metric]] = {
    "mi": MutualInformation,
    "nmi": NormalizedMutualInformation,
    "renyi": Renyi,
    "tsallis": Tsallis,
    "empca-mi": EmpcaMutualInformation,
    "pca-mi": PcaMutualInformation,
    "rmi": RegionalMutualInformation,
    "gmi": GradientMutualInformation,
    "ncc": Correlation,
    "msd": MeanSquaredDifference,
    "orientation": Orientation,
}
