"""The verdict: what makes an answer reliable, and every constant and reason that goes with it.

An answer is reliable when it passes three tests.

1. **It stands out.** Matches are compared by their z-score: Fisher's transform of the correlation of edge
   directions, times the square root of the pixels that it rests on. The best of a global search between
   unrelated images reaches 5 to 11 on that scale, whatever the resolution; in 3D more, because any two curved
   surfaces match somewhere. The peak ratio is the best z-score over that of the best other placement or of
   chance. One pass must show a clear ratio, or several must agree.
2. **No rival that the search does not try is clearly better:** the mirror image, or another period of a
   lattice. Nor may it rest on what is fixed to the frame.
3. **It holds locally.** Each block of the overlap is matched on its own. A block whose best match is
   beyond chance measures the misfit there, and one that matches nowhere says nothing. The root mean square
   of those misfits is the error, which must be under `MISFIT`.

`python -m bench.verdict` measures what chance reaches in the first test and the third.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpureg.alignment.blocks import BlockMatches
from gpureg.alignment.significance import z_scores
from gpureg.arrays import Flags, Floats, Integers

# Standing out.
CLEAR_RATIO = 1.6  # over the best rival; lower passes more coincidences, higher runs more passes
SAME_ANSWER = 0.04  # of the smaller image's side: nearer answers are the same answer
CHANCE = {2: 9.0, 3: 32.0}  # the least z-score that a rival counts for when one pass decides alone
REAL = 2.0  # times chance: a z-score beyond this is a real likeness
TOGETHER = 0.78  # times chance: the least that a rival counts for when several passes agree
SUPPORT = 0.7  # what agreeing passes' ratios above 1 and the cross-check's must add up to
MOST_CROSS_CHECK = 0.3  # so that the cross-check cannot decide alone
PERFECT = 0.9  # correlations above this differ by resampling alone
OVERLAP_POWER = 0.65  # 0.5 would suit noise; more, because a sliver can match by one long edge
AS_GOOD = 0.8  # of the global search's peak ratio: a match near stated geometry that has this is preferred
DECISIVE = 2.4  # the peak ratio that overrules georeferencing
INTENSITY_GAIN = 1.5  # by which mutual information must prefer another answer to overrule doubtful edges

# Rivals.
MIRROR_RATIO = 1.3  # in z-score; on a head, which is nearly symmetric, the two tie
# Of the blocks. A mirrored slice of a head gets a third at most, but a volume's larger blocks may all match.
MIRROR_SUPPORT = {2: 0.6, 3: np.inf}
BEST_FOR_MIRROR = 0.95  # correlations above this count alike
LIKE = 0.45  # the correlation of edges at which another placement may be a period of a pattern
LATTICE_RESIDUAL = 0.3  # 1 - r of the intensities, under which it is one
RESIDUAL_FLOOR = 0.001  # added to each 1 - r; interpolation alone moves it by about so much
PERIOD_RATIO = 2.0  # of the next period's 1 - r to the best one's
_FEW_SPOTS = 12  # so few can half match by chance
_SPOT_CHANCE = np.log(1e-6)
_SPOT_SHARE = 0.25

# Holding locally.
MISFIT = 0.01  # of the smaller image's side
BLOCK_CHANCE = {2: 8.0, 3: 20.0}  # the z-score that about one block in 200 of unrelated images reaches
_ELSEWHERE = {2: 3.0, 3: 8.0}  # by which a block's best z-score must beat that at the answer to lie elsewhere
_PRESENT = 0.3  # of the energy of a pair's fuller blocks; with less, a block holds little
_LEAST_STRAYS = 3  # blocks that lie elsewhere; fewer may be chance, or something that moved, and do not count
_LEAST_BLOCKS = 4  # over which the squares of misfits are averaged, however few are measured
WIDE_SUPPORT = 0.85  # of the blocks: with so many matching, neither frame nor noise carries the answer
CLEAR_LIKENESS = 0.7  # below it, much of what was matched may be noise
_STRONG = 0.35  # the correlation of matching blocks, beside which the lack of a match needs explaining
_PIECE = 0.12  # of the blocks, at least

NO_OVERLAP = "no placement within the limits makes the images overlap"
FAINT = "the match is faint, but stands out from every other placement"
AMBIGUOUS = (
    "another placement matches almost as well: the images may be periodic, symmetric or too plain; "
    "give a start with --initial, and limits that leave one placement"
)
UNRELATED = "no placement matches much better than chance: the images may not show the same scene"
BY_INTENSITIES = (
    "no placement's edges match much better than chance, so this is where mutual information is highest: "
    "check it in the report"
)
MIRRORED = "a mirror image matches much better; if one image is flipped, pass --mirror (mirror=True)"
ONLY_THE_FRAME = "only what is fixed to the frame matches: the images may not show the same scene"
FEW_FEATURES = "the match rests on a few spots while the others have no partner, which may be chance"
AGAINST_THE_MAP = (
    "the best match is far from where the georeferencing says, and not decisive; if the georeferencing is "
    "wrong, give a start with --initial"
)
MISFITS = "parts of the images match elsewhere"


class Verdicts(NamedTuple):
    """Each pair's chosen matrix, and what is known of it."""

    matrices: Floats
    reliable: Flags
    ratios: Floats  #: the peak ratio, chance counting as a rival; zero if no placement overlaps
    correlations: Floats  #: on the level that it was verified on
    reasons: NDArray[np.object_]

    def doubt(self, rows: Integers | int, reason: str) -> None:
        """Mark these pairs as not reliable."""
        self.reliable[rows], self.reasons[rows] = False, reason


class LocalFit(NamedTuple):
    """What each pair's blocks say of its answer. Lengths are in the fixed image's world.

    Attributes:
        errors: The root mean square misfit.
        support: The share of the blocks that hold something which match where the answer puts them.
        likeness: Their mean correlation there. Both count a third of all blocks at least.
        strays: How many match further than `MISFIT` from there.
        centres: (pairs, blocks, d).
        unexplained: (pairs, blocks): which hold as much as those that match well, but match nowhere.
        widths: Of a block.
    """

    errors: Floats
    support: Floats
    likeness: Floats
    strays: Integers
    centres: Floats
    unexplained: Flags
    widths: Floats


def block_z_scores(correlations: Floats, blocks: BlockMatches) -> Floats:
    """Of (pairs, blocks) correlations; zero for a block that holds little."""
    fuller = np.sort(blocks.energies, axis=1)[:, [int(0.8 * blocks.energies.shape[1])]]
    present = blocks.energies > _PRESENT * np.maximum(
        fuller, 0.1 * blocks.energies.max(axis=1, keepdims=True)
    )
    return np.where(present, np.maximum(z_scores(correlations, blocks.pixels[:, None], 0.95), 1e-9), 0)


def local_fit(blocks: BlockMatches, sides: Floats, resolutions: Floats) -> LocalFit:
    """From the blocks of a level of these resolutions, for smaller images of these sides."""
    ndim, (best, here) = (
        blocks.shifts.shape[2],
        (block_z_scores(own, blocks) for own in (blocks.best, blocks.here)),
    )
    measured, matching, present = best > BLOCK_CHANCE[ndim], here > BLOCK_CHANCE[ndim], best > 0
    distances = np.linalg.norm(blocks.shifts, axis=2)
    # A peak that is no higher than the answer's own place is that place, or lies along an edge through it.
    distances = np.where(
        best - here > _ELSEWHERE[ndim], distances, np.minimum(distances, resolutions[:, None])
    )
    counts, counted = measured.sum(axis=1), np.maximum(present.sum(axis=1), present.shape[1] / 3)
    strays = measured & (distances > MISFIT * sides[:, None])
    kept = measured & ~(strays & (strays.sum(axis=1, keepdims=True) < _LEAST_STRAYS))
    errors = np.sqrt((kept * distances**2).sum(axis=1) / np.maximum(counts, _LEAST_BLOCKS))
    errors = np.where(counts > 0, errors, np.minimum(resolutions, MISFIT * sides))  # as fine as was looked
    energy, correlation = (
        (matching * own).sum(axis=1, keepdims=True) / np.maximum(matching.sum(axis=1, keepdims=True), 1)
        for own in (blocks.energies, blocks.here)
    )
    unexplained = (
        present & (blocks.here < correlation / 3) & (blocks.energies > energy / 3) & (correlation > _STRONG)
    )
    return LocalFit(
        errors=errors,
        support=matching.sum(axis=1) / counted,
        likeness=(present * blocks.here).sum(axis=1) / counted,
        strays=strays.sum(axis=1),
        centres=blocks.centres,
        unexplained=unexplained & (unexplained.sum(axis=1) > _PIECE * present.sum(axis=1))[:, None],
        widths=blocks.pixels ** (1 / ndim) * resolutions,
    )


def judge_locally(verdicts: Verdicts, fit: LocalFit, sides: Floats, model: str) -> None:
    """Doubt the reliable answers that do not hold locally."""
    remedy = "" if model in ("affine", "projective") else "try --transform affine, or "
    for row in np.flatnonzero(verdicts.reliable & (fit.errors > MISFIT * sides)).tolist():
        verdicts.doubt(
            row,
            f"{MISFITS}, by {fit.errors[row] / sides[row]:.1%} of their side: the scene may bend or have "
            f"come apart; {remedy}mask all but the part that matters",
        )


def match_equally(correlations: Floats, best: float) -> Flags:
    """Which periods of a pattern cannot be told from the best, by what they leave unexplained."""
    residuals = 1 - correlations + RESIDUAL_FLOOR
    return (residuals < PERIOD_RATIO * (1 - best + RESIDUAL_FLOOR)) & (correlations > AS_GOOD * best)


def two_pieces(misfit: float) -> str:
    """The reason for a scene of which one part has moved against the rest, by this share of its side."""
    return (
        f"{MISFITS}, by {misfit:.1%} of their side: the scene has pieces that moved apart; register each "
        "with a mask of its own"
    )


def rests_on_few_spots(matched: int, spots: tuple[int, int]) -> bool:
    """Whether, of two patterns with these numbers of spots, no more have a partner than chance gives some."""
    return max(spots) < _FEW_SPOTS and matched < min(0.75 * min(spots), 5)


def judge_spots(matched: int, share: float, log_chance: float, rival: int) -> str | None:
    """Why a match of two patterns of spots is reliable, or None if it is not."""
    if log_chance < _SPOT_CHANCE and share > _SPOT_SHARE and matched > CLEAR_RATIO * rival:
        return f"{matched} spots have a partner, which is {share:.0%} of those in the overlap"
    return None
