"""Whether the best match stands out from its rivals and from chance.

Matches are compared by their evidence: Fisher's transform of the correlation of edge directions,
times the square root of the pixels it rests on. The best of a global search between unrelated images
reaches 5 to 11 on that scale, whatever the resolution. In 3D it is higher, because any two curved
surfaces match somewhere.
"""

from typing import NamedTuple

import numpy as np

from gpureg.arrays import Flags, Floats
from gpureg.geometry.matrices import translation
from gpureg.geometry.rotations import quarter_turns, small_turns
from gpureg.registration.scene import Scene
from gpureg.registration.stage import Stage

CLEAR_MARGIN = 1.6  # over the best rival; lower passes more coincidences, higher runs more rounds
APART = 0.04  # of the smaller image's side: nearer answers are the same answer
_CHANCE = {2: 9.0, 3: 32.0}  # the least that a rival counts for when one look decides alone
_REAL = 2.0  # times chance: evidence beyond this is a real likeness
_TOGETHER = 0.78  # of that, when several looks agree
_SUPPORT = (
    0.68  # what the margins above 1 of agreeing looks and the witness must add up to, on a full overlap
)
_MOST_TESTIMONY = 0.3  # so that the witness cannot decide alone
_PERFECT = 0.9  # correlations above this differ by resampling alone
_OVERLAP_POWER = 0.65  # 0.5 would suit noise; more, because a sliver can match by one long edge
_SLIDE = 4.0  # pixels: past the width of a true peak


class Matches(NamedTuple):
    """Distinct matches found by one way of looking at the images."""

    matrices: Floats
    evidence: Floats
    overlaps: Floats
    slid: Floats  #: the most evidence left after a small shift: all of it, along a lone straight edge


class Verdict(NamedTuple):
    """The chosen matrix, how it compares with the best rival, and what that means."""

    matrix: Floats
    reliable: bool
    margin: float
    reason: str


def weigh(judge: Stage, matrices: Floats) -> Matches:
    """The evidence for each matrix, the best of which comes first."""
    ndim = judge.scene.ndim
    directions = (quarter_turns(ndim) @ small_turns(ndim, 24)[:, None])[..., 0].reshape(-1, ndim)
    slides = matrices[0] @ translation(_SLIDE * judge.resolution * directions)
    scores = judge.measure(np.concatenate([matrices, slides]), limited=False)
    overlaps, count = judge.overlap(scores), len(matrices)
    evidence = (
        np.arctanh(np.clip(scores.values, 0, _PERFECT)) * overlaps**_OVERLAP_POWER * np.sqrt(judge.pixels)
    )
    return Matches(matrices, evidence[:count], overlaps[:count], np.full(count, evidence[count:].max()))


class Contest:
    """The matches of every round so far, by what the round looked at."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._chance = scene, _CHANCE[scene.ndim]
        self.looks: dict[str, Matches] = {}
        self._testimony = 0.0

    def add(self, look: str, matches: Matches) -> None:
        """Enter a round's finalists."""
        known = [self.looks[look]] if look in self.looks else []
        self.looks[look] = Matches(*map(np.concatenate, zip(*known, matches, strict=True)))

    def leaders(self) -> Floats:
        """The best match of each look."""
        side = self._scene.ndim + 1
        return np.array([m.matrices[m.evidence.argmax()] for m in self.looks.values()]).reshape(
            -1, side, side
        )

    def is_decided(self, lead: float) -> bool:
        """Whether one look has a clear winner, at least `lead` times as strong as its rival."""
        standings = map(self._best_and_rival, self.looks.values())
        return any(
            best > max(CLEAR_MARGIN * max(rival, self._chance), lead * rival) for best, rival in standings
        )

    def hear(self, witness: Stage, leader: Floats) -> None:
        """Note how far another metric puts the leader above or below every other finalist."""
        finalists = np.concatenate([matches.matrices for matches in self.looks.values()])
        scores, same = np.maximum(witness.score(finalists), 1e-9), self.same(finalists, leader)
        if not same.all():
            self._testimony = min(scores[same].max() / scores[~same].max() - 1, _MOST_TESTIMONY)

    def verdict(self) -> Verdict:
        """The clear winner of one look, or else the match that most looks back."""
        if not self.looks:
            reason = "no placement within the limits makes the images overlap"
            return Verdict(self._scene.start, False, 0.0, reason)
        best, rival = np.array([self._best_and_rival(matches) for matches in self.looks.values()]).T
        leaders, margins = self.leaders(), best / np.maximum(rival, self._chance)
        if margins.max() > CLEAR_MARGIN:
            reason = f"the match is {margins.max():.1f} times as strong as any other placement"
            return Verdict(leaders[margins.argmax()], True, float(margins.max()), reason)
        backing = np.maximum(best / np.maximum(rival, _TOGETHER * self._chance) - 1, 1e-3 * best)
        support = np.array([backing[self.same(leaders, leader)].sum() for leader in leaders])
        chosen = int(np.argmax(support + 1e-6 * backing))
        # Looks can outvote chance, but all see the same real rival, and the same long edge in a sliver.
        own = list(self.looks.values())[chosen]
        backed = (support[chosen] + self._testimony) * np.sqrt(own.overlaps[own.evidence.argmax()]) > _SUPPORT
        if reliable := bool(backed and rival[chosen] < _REAL * self._chance):
            reason = "the match is faint, but stands out from every other placement"
        elif best[chosen] > CLEAR_MARGIN * self._chance:
            reason = (
                "another placement matches almost as well: the images may be periodic, symmetric or too plain"
            )
        else:
            reason = "no placement matches much better than chance: the images may not show the same scene"
        return Verdict(leaders[chosen], reliable, float(margins[chosen]), reason)

    def same(self, matrices: Floats, matrix: Floats) -> Flags:
        """Which matrices are the same answer as `matrix`."""
        scale = float(self._scene.scale_of(matrix))
        distances = np.linalg.norm(
            self._scene.landmarks(matrices) - self._scene.landmarks(matrix[None]), axis=1
        )
        return np.asarray(distances <= APART * self._scene.side(scale) * scale)

    def _best_and_rival(self, matches: Matches) -> tuple[float, float]:
        best = matches.evidence.argmax()
        # A smaller overlap is no excuse for overruling a real likeness: that would pick one period
        # of a pattern with confidence.
        real = np.maximum(matches.evidence - _REAL * self._chance, 0)
        levelled = matches.evidence + real * (
            np.maximum(matches.overlaps[best] / matches.overlaps, 1) ** _OVERLAP_POWER - 1
        )
        rival = levelled[~self.same(matches.matrices, matches.matrices[best])].max(initial=matches.slid[best])
        return float(matches.evidence[best]), float(rival)
