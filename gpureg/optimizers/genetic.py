"""The thesis's elitist genetic algorithm."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Flags, Floats, Integers
from gpureg.errors import choose
from gpureg.optimizers.evolution import WORST, Evolution, Pool
from gpureg.optimizers.protocol import Problem
from gpureg.settings import require_integer, require_number

_SELECTIONS = dict.fromkeys(("roulette", "tournament", "truncation", "universal"))
_CROSSOVERS = dict.fromkeys(("single-point", "k-point", "even-odd", "uniform", "blend"))
_MUTATIONS = dict.fromkeys(("staged", "uniform", "cauchy", "gaussian", "swap"))


@dataclass(frozen=True, kw_only=True)
class GeneticAlgorithm(Evolution):
    """Select, cross and mutate; the elites pass unchanged.

    Attributes:
        elites: How many of the best pass to the next generation.
        selection: `roulette`, `tournament`, `truncation` or `universal` (stochastic universal sampling).
        crossover: `single-point`, `k-point`, `even-odd`, `uniform` or `blend`.
        mutation: `uniform`, `cauchy`, `gaussian`, `swap`, or `staged`: the first three, by thirds of the run.
        crossover_rate: The chance that two parents are crossed.
        mutation_rate: The chance that a gene mutates.
        sigma: The width of a Cauchy or Gaussian mutation, as a share of the range's half-width.
        tournament: How many compete in a tournament.
        truncation: The share of the population that breeds under truncation.
        points: The cuts of a k-point crossover.
        blend: How far past its parents a blended gene may lie, as a share of their distance.
    """

    population: int = 100
    elites: int = 5
    selection: str = "roulette"
    crossover: str = "uniform"
    mutation: str = "staged"
    crossover_rate: float = 0.6
    mutation_rate: float = 0.2
    sigma: float = 0.02
    tournament: int = 3
    truncation: float = 0.5
    points: int = 2
    blend: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, known in (("selection", _SELECTIONS), ("crossover", _CROSSOVERS), ("mutation", _MUTATIONS)):
            choose(name, getattr(self, name), known)
            object.__setattr__(self, name, getattr(self, name).lower())
        for name in ("crossover_rate", "mutation_rate", "sigma", "truncation", "blend"):
            require_number(name, getattr(self, name), 0, 1)
        require_integer("elites", self.elites, 0, self.population - 1)
        require_integer("tournament", self.tournament, 1, self.population)
        require_integer("points", self.points, 1, 100)

    def vary(self, pool: Pool, problem: Problem, progress: float) -> Floats:
        count = self.population - self.elites
        couples = (count + 1) // 2
        parents = pool.take(self.parents(pool.scores, problem, 2 * couples)).members
        children = self.cross(parents[:, :couples], parents[:, couples:], problem)
        return self.mutate(children[:, :count], problem, progress)

    def select(self, pool: Pool, offspring: Pool) -> Pool:
        return pool.best(self.elites).joined(offspring)

    def parents(self, scores: Floats, problem: Problem, count: int) -> Integers:
        """(runs, count) indices of those who breed."""
        random, (runs, size) = problem.random, scores.shape
        if self.selection == "tournament":
            entrants = random.integers(size, count, self.tournament)
            winners = scores[np.arange(runs)[:, None, None], entrants].argmax(axis=2)
            return np.take_along_axis(entrants, winners[..., None], axis=2)[..., 0]
        if self.selection == "truncation":
            ranks = random.integers(max(round(self.truncation * size), 1), count)
            return np.take_along_axis(np.argsort(-scores, axis=1, kind="stable"), ranks, axis=1)
        spins = random.uniform(count)
        if self.selection == "universal":  # evenly spaced pointers, in random order so that couples mix
            spins = (spins.argsort(axis=1) + random.uniform(1)) / count
        least = scores.min(axis=1, where=scores > WORST, initial=-WORST, keepdims=True)
        wheel = np.cumsum(np.maximum(scores - least, 0) + 1e-300, axis=1)
        # Whole numbers, so that all the runs' wheels go end to end into one search without rounding.
        offsets = np.arange(runs)[:, None]
        edges, pointers = (
            (share * 2**32).astype(np.int64) + (offsets << 33) for share in (wheel / wheel[:, -1:], spins)
        )
        return np.asarray(np.searchsorted(edges.ravel(), pointers, side="right") - offsets * size)

    def cross(self, first: Floats, second: Floats, problem: Problem) -> Floats:
        """Two children of each couple."""
        random, (_, couples, size) = problem.random, first.shape
        if self.crossover == "blend":
            shares = random.uniform(2, couples, size).swapaxes(0, 1) * (1 + 2 * self.blend) - self.blend
        else:
            swapped = self._swapped(problem, couples)
            shares = np.array([swapped, ~swapped], float)
        shares = np.where(
            random.uniform(couples, 1) < self.crossover_rate, shares, np.arange(2.0)[:, None, None, None]
        )
        return np.concatenate(first * (1 - shares) + second * shares, axis=1)

    def _swapped(self, problem: Problem, couples: int) -> Flags:
        """Which genes each couple exchanges."""
        random, size = problem.random, problem.size
        if self.crossover == "uniform":
            return random.uniform(couples, size) < 0.5
        if self.crossover == "even-odd":
            return np.broadcast_to(np.arange(size) % 2 == 1, (problem.runs, couples, size))
        cuts = self.points if self.crossover == "k-point" else 1
        gaps = random.uniform(couples, size - 1).argsort(axis=2) < cuts
        return np.pad(gaps.cumsum(axis=2) % 2 == 1, ((0, 0), (0, 0), (1, 0)))

    def mutate(self, children: Floats, problem: Problem, progress: float) -> Floats:
        """The children with some genes changed."""
        random, (_, count, size) = problem.random, children.shape
        kind = (
            ("uniform", "cauchy", "gaussian")[min(int(3 * progress), 2)]
            if self.mutation == "staged"
            else self.mutation
        )
        mutating = random.uniform(count, size) < self.mutation_rate
        if kind == "uniform":
            changed = problem.anywhere(count)
        elif kind == "swap":  # of two genes, each in proportion to its own range
            genes, one = np.arange(size), random.integers(size, count, 1)
            other = (one + 1 + random.integers(size - 1, count, 1)) % size
            order = np.where(genes == one, other, np.where(genes == other, one, genes))
            changed = (
                np.take_along_axis(children / np.maximum(problem.reach, 1e-300), order, axis=2)
                * problem.reach
            )
            mutating = mutating[..., :1]
        else:
            draw = random.cauchy if kind == "cauchy" else random.normal
            changed = children + draw(count, size) * (self.sigma * problem.reach)
        return np.where(mutating, changed, children)
