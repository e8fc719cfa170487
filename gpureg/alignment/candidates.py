"""Candidate transforms that compete to be each pair's answer."""

from typing import NamedTuple

import numpy as np

from gpureg.alignment.pairs import PairSet
from gpureg.arrays import Flags, Floats

_SHORTLIST = 12  # times the number wanted: no more of the best are compared with each other


class Candidates(NamedTuple):
    """(pairs, k) matrices and their scores. A score of -inf marks a place that holds no candidate."""

    matrices: Floats
    scores: Floats

    @classmethod
    def unscored(cls, matrices: Floats, valid: Flags | bool = True) -> "Candidates":
        """Candidates where `valid`."""
        return cls(matrices, np.where(valid, np.zeros(matrices.shape[:2]), -np.inf))

    @property
    def valid(self) -> Flags:
        """Which places hold a candidate."""
        return self.scores > -np.inf

    @property
    def best(self) -> Floats:
        """Each pair's matrix with the highest score."""
        return np.asarray(self.matrices[np.arange(len(self.scores)), self.scores.argmax(axis=1)])

    def within_limits(self, pairs: PairSet) -> "Candidates":
        """Without those that the pairs' limits forbid."""
        owners = np.arange(len(pairs)).repeat(self.scores.shape[1])
        allowed = pairs.allows(self.matrices.reshape(len(owners), *self.matrices.shape[2:]), owners)
        return Candidates(self.matrices, np.where(allowed.reshape(self.scores.shape), self.scores, -np.inf))

    def distinct(self, pairs: PairSet, count: int, apart: Floats) -> "Candidates":
        """Non-maximum suppression: each pair's best `count`, in order, none within `apart` of a better."""
        rows = np.arange(len(pairs))
        order = np.argsort(-self.scores, axis=1, kind="stable")[:, : _SHORTLIST * count]
        matrices, scores = self.matrices[rows[:, None], order], self.scores[rows[:, None], order]
        places, least = pairs.embedded(matrices), apart[:, None] ** 2
        alive, kept, found = scores > -np.inf, [], []
        for _ in range(min(count, order.shape[1])):
            kept.append(alive.argmax(axis=1))
            found.append(alive[rows, kept[-1]])
            offsets = places - places[rows, kept[-1], None]
            alive &= np.vecdot(offsets, offsets) > least
            if not alive.any():
                break
        chosen = rows[:, None], np.array(kept).T
        return Candidates(matrices[chosen], np.where(np.array(found).T, scores[chosen], -np.inf))
