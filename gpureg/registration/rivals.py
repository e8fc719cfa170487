"""Candidate transforms that compete to be the answer."""

from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.registration.scene import Scene


class Rivals(NamedTuple):
    """Candidate matrices and their scores."""

    matrices: Floats
    scores: Floats

    def take(self, index: Integers | slice) -> "Rivals":
        """Some of them."""
        return Rivals(self.matrices[index], self.scores[index])

    @classmethod
    def join(cls, parts: "list[Rivals]") -> "Rivals":
        """All of them together."""
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def distinct(self, scene: Scene, count: int, apart: float) -> "Rivals":
        """The best `count`, best first, leaving out any within `apart` of a better one."""
        order = np.argsort(-self.scores, kind="stable")[: 12 * count]
        order = order[np.isfinite(self.scores[order])]
        if len(order) == 0:
            return self.take(order)
        places = scene.landmarks(self.matrices[order])
        alive, kept = np.ones(len(order), bool), list[int]()
        while len(kept) < count and alive.any():
            kept.append(int(alive.argmax()))
            offsets = places - places[kept[-1]]
            alive &= np.einsum("nk,nk->n", offsets, offsets) > apart**2
        return self.take(order[kept])
