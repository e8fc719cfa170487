"""The optimizers that can be asked for by name."""

from gpureg.optimizers.alopex_harmony import HarmonyAlopex
from gpureg.optimizers.cma import CmaEs
from gpureg.optimizers.differential import DifferentialEvolution
from gpureg.optimizers.genetic import GeneticAlgorithm
from gpureg.optimizers.gradient import RegularStepGradient
from gpureg.optimizers.harmony import GlobalBestHarmonySearch, HarmonySearch
from gpureg.optimizers.one_plus_one import OnePlusOne
from gpureg.optimizers.powell import Powell
from gpureg.optimizers.protocol import Optimizer
from gpureg.optimizers.session_harmony import SessionHarmonySearch
from gpureg.optimizers.strategy import EvolutionStrategy
from gpureg.optimizers.swarm import ParticleSwarm

OPTIMIZERS: dict[str, type[Optimizer]] = {
    "ga": GeneticAlgorithm,
    "hs": HarmonySearch,
    "ghs": GlobalBestHarmonySearch,
    "har": HarmonyAlopex,
    "session-hs": SessionHarmonySearch,
    "de": DifferentialEvolution,
    "pso": ParticleSwarm,
    "es": EvolutionStrategy,
    "cma-es": CmaEs,
    "one-plus-one": OnePlusOne,
    "rsgd": RegularStepGradient,
    "powell": Powell,
}
