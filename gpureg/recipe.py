"""The methods that a user names for a job."""

from typing import NamedTuple

from gpureg.methods import method
from gpureg.metrics.protocol import Metric
from gpureg.metrics.sampling import SAMPLINGS, Sampling
from gpureg.optimizers.protocol import Optimizer
from gpureg.surrogates.schedule import Surrogate, population_of


class Recipe(NamedTuple):
    """None leaves a choice to the job."""

    metric: Metric | None = None
    optimizer: Optimizer | None = None
    surrogate: Surrogate | None = None
    sampling: Sampling | None = None

    @classmethod
    def of(
        cls,
        metric: object = None,
        optimizer: object = None,
        surrogate: object = None,
        sampling: object = None,
    ) -> "Recipe":
        """From names or objects; `auto`, `none` and None leave the choice open."""
        if all(map(_is_open, (metric, optimizer, surrogate, sampling))):
            return cls()  # and a default run starts without loading every method
        from gpureg.metrics.catalogue import METRICS
        from gpureg.optimizers.catalogue import OPTIMIZERS
        from gpureg.surrogates.catalogue import SURROGATES

        recipe = cls(
            None if _is_open(metric) else method("metric", metric, METRICS, Metric),
            None if _is_open(optimizer) else method("optimizer", optimizer, OPTIMIZERS, Optimizer),
            None if _is_open(surrogate) else method("surrogate", surrogate, SURROGATES, Surrogate),
            None if _is_open(sampling) else method("sampling", sampling, SAMPLINGS, Sampling),
        )
        if recipe.surrogate is not None:
            population_of(recipe.optimizer)
        return recipe


def _is_open(given: object) -> bool:
    return given is None or (isinstance(given, str) and given.lower() in ("auto", "none"))
