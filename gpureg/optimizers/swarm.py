"""Particle swarm optimization (the thesis's algorithm 13)."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.evolution import Evolution, Pool
from gpureg.optimizers.protocol import Problem
from gpureg.settings import require_number


@dataclass(frozen=True, kw_only=True)
class ParticleSwarm(Evolution):
    """Particles are drawn to their own best place and to the swarm's.

    A member's columns are its best place, its present place and its velocity.

    Attributes:
        inertia: The share of its velocity that a particle keeps.
        own_pull: Towards its own best place.
        swarm_pull: Towards the swarm's.
    """

    inertia: float = 0.7298
    own_pull: float = 1.4962
    swarm_pull: float = 1.4962

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in (("inertia", 1), ("own_pull", 4), ("swarm_pull", 4)):
            require_number(name, getattr(self, name), 0, most)

    def first(self, problem: Problem) -> Floats:
        places = problem.anywhere(self.population)
        return np.concatenate([places, places, 2 * problem.anywhere(self.population)], axis=2)

    def vary(self, pool: Pool, problem: Problem, progress: float) -> Floats:
        own, place, velocity = np.split(pool.members, 3, axis=2)
        best = own[np.arange(problem.runs), pool.scores.argmax(axis=1), None]
        pulls = problem.random.uniform(2, self.population, problem.size)
        velocity = (
            self.inertia * velocity
            + self.own_pull * pulls[:, 0] * (own - place)
            + self.swarm_pull * pulls[:, 1] * (best - place)
        )
        place = problem.confine(place + velocity)
        return np.concatenate([place, place, velocity], axis=2)

    def select(self, pool: Pool, offspring: Pool) -> Pool:
        members, size = offspring.members, pool.members.shape[2] // 3
        np.copyto(
            members[..., :size], pool.members[..., :size], where=(offspring.scores <= pool.scores)[..., None]
        )
        return Pool(members, np.maximum(pool.scores, offspring.scores))
