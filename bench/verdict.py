"""What the verdict's constants rest on, and how it fares on traps: `python -m bench.verdict [DRAWS]`.

The first table gives what chance reaches between unrelated images beside the constant in
`gpureg.alignment.verdict` that stands for it. Refit a constant when features or levels change.
"""

import sys
from itertools import permutations

import numpy as np
from scipy import ndimage
from skimage import color, data

import gpureg
from gpureg.alignment import verdict
from gpureg.alignment.answers import ImagePair, Options, pair_set
from gpureg.alignment.blocks import match_blocks
from gpureg.alignment.global_alignment import whole_level
from gpureg.alignment.search import search
from gpureg.alignment.trace import Trace
from gpureg.backends.selection import get_backend
from gpureg.geometry.models import MODELS
from gpureg.imaging.matched import matched
from tests import traps
from tests.scenes import texture

PHOTOGRAPHS = "camera", "astronaut", "coins", "brick", "grass", "gravel", "moon", "page", "coffee", "cell"


def photographs() -> list[np.ndarray]:
    """Those that come with scikit-image, in grey."""
    images = (getattr(data, name)() for name in PHOTOGRAPHS)
    return [255 * color.rgb2gray(own) if own.ndim == 3 else own.astype(float) for own in images]


def blob(seed: int) -> np.ndarray:
    """A textured volume with a curved outline, which matches any other's somewhere."""
    outline = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(64, 64, 64)), 12)
    return (0.5 + texture((64, 64, 64), seed)) * (outline > np.median(outline))


def chance(images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For every two of the images: the best z-score of each pass, and of each block at the best match."""
    backend, ndim = get_backend("cpu"), images[0].ndim
    held = [matched(own, own.grid, None, None, backend) for own in map(gpureg.Image.from_array, images)]
    both = [ImagePair(*own, np.eye(ndim + 1)) for own in permutations(held, 2)]
    pairs, _ = pair_set(both, Options(MODELS["rigid"], backend))
    found = search(pairs, Trace())
    passes = np.concatenate([own.z_scores.max(axis=1) for own in found.finalists.values()])
    blocks = match_blocks(pairs, whole_level(pairs, pairs.rows.start_scales), found.verdicts().matrices)
    each = verdict.block_z_scores(blocks.best, blocks)
    return passes[passes > 0], each[each > 0]


def error_ratios(draws: int) -> np.ndarray:
    """`result.error` over the true misfit of the answer, on photographs that are bent by 1 to 20 pixels."""
    random, images, ratios = np.random.default_rng(0), [own for own in photographs() if len(own) >= 400], []
    for index, size in enumerate(np.geomspace(1, 20, draws)):
        image = images[index % len(images)]
        field = traps.bend(random, image.shape, size)
        result = gpureg.register(traps.bent(image, field), image)
        points = np.indices(image.shape)[::-1].reshape(2, -1).T
        misses = result.transform(points) - points - field[::-1].reshape(2, -1).T
        ratios.append(result.error / np.sqrt((misses**2).sum(axis=1).mean()))
    return np.array(ratios)


def main(draws: int = 12) -> None:
    """Print the three tables."""
    volumes = [blob(seed) for seed in range(5)]
    print("| Constant | Is | Chance reaches |\n|---|---|---|")
    for ndim, images in ((2, photographs()), (3, volumes)):
        for name, z_scores, odds in zip(("CHANCE", "BLOCK_CHANCE"), chance(images), (10, 200), strict=True):
            reached = np.quantile(z_scores, 1 - 1 / odds)
            print(f"| `{name}[{ndim}]` | {getattr(verdict, name)[ndim]} | {reached:.1f} in 1 of {odds} |")
    print("\n| Trap | Solved | Wrong |\n|---|---|---|")
    totals = []
    for index, (name, kind) in enumerate(traps.KINDS.items()):
        outcomes = [kind(np.random.default_rng([1, index, draw])) for draw in range(draws)]
        solved = np.mean([own.solved for own in outcomes]) if outcomes[0].solvable else np.nan
        totals.append((solved, np.mean([own.wrong for own in outcomes])))
        print(f"| {name} | {solved:.0%} | {totals[-1][1]:.0%} |".replace("nan%", ""), flush=True)
    print("| All | {:.1%} | {:.1%} |".format(*np.nanmean(totals, axis=0)))
    within = np.mean(np.abs(np.log2(error_ratios(8 * draws))) < 1)
    print(f"\n`error` is within a factor of two of the true misfit in {within:.0%} of {8 * draws} bends.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
