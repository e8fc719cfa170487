"""Ordinary data that invites a confident wrong answer. Each kind draws one problem from a generator.

The tests run a few draws, and `python -m bench.verdict` many.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

import gpureg
from tests.scenes import error, motion, moved, texture

SIDE = 320


class Outcome(NamedTuple):
    """`miss` is the worst error of the reliable answers in tolerances, or infinite if none can be right."""

    miss: float
    reliable: bool
    reason: str = ""
    solvable: bool = True

    @property
    def solved(self):
        return self.reliable and self.miss < 1

    @property
    def wrong(self):
        return self.reliable and self.miss > 3


def scene(random, side=480, blur=2.5):
    """Soft, so that whatever is drawn over it has the sharper edges."""
    return 40 + 150 * ndimage.gaussian_filter(texture((side, side), int(random.integers(2**31))), blur)


def honeycomb(random, side=480, dirt=6.0):
    y, x, period = *np.indices((side, side)), random.uniform(20, 40)
    waves = sum(
        np.cos(2 * np.pi * (x * np.cos(a) + y * np.sin(a)) / period) for a in np.radians([0, 60, 120])
    )
    grain = ndimage.gaussian_filter(random.normal(size=x.shape), 1.5)
    return 100 + 80 * np.tanh(2 * waves) + dirt * grain / grain.std()


def view(image, truth, random, noise=1.5):
    """The middle of the image, as the moving image for which `truth` is the answer."""
    corner = motion((1, 1), shift=(len(image) - SIDE) // 2)
    back = (corner @ np.linalg.inv(truth))[[1, 0, 2]][:, [1, 0, 2]]
    seen = ndimage.affine_transform(image, back, output_shape=(SIDE, SIDE), mode="reflect")
    return seen + random.normal(0, noise, seen.shape)


def caption(image, index):
    picture = Image.fromarray(image.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(picture)
    draw.text((8, 6), f"CAM 2   00:14:{index:02}   x40", fill=255, font_size=20)
    draw.rectangle((14, SIDE - 26, 110, SIDE - 19), fill=0)
    return np.asarray(picture, float)


def octagon(image, _):
    y, x = np.abs(np.indices(image.shape) / SIDE - 0.5)
    return np.where((np.maximum(x, y) < 0.45) & (x + y < 0.63), image, 8)


def crosshair(image, _):
    y, x = np.abs(np.indices(image.shape) - SIDE // 2)
    return np.where((np.minimum(x, y) < 1) | (np.abs(np.hypot(x, y) - 70) < 1), 255, image)


def dead_pixels(image, _):
    return np.where(np.random.default_rng(5).random(image.shape) < 0.003, 0, image)


OVERLAYS = caption, octagon, crosshair, dead_pixels


def step(random, degrees=4, pixels=25):
    shift = random.uniform(pixels / 3, pixels, 2) * random.choice([-1, 1], 2)
    return motion((SIDE, SIDE), random.uniform(-degrees, degrees), shift)


def registered(fixed, moving, truth, tolerance=1.0):
    result = gpureg.register(fixed, moving)
    miss = np.inf if truth is None else error(result.pixel_matrix, truth, fixed.shape) / tolerance
    return Outcome(miss, result.reliable, result.reason, truth is not None)


def moved_under(overlay, random):
    image, truth = scene(random), step(random)
    return registered(
        *(overlay(view(image, own, random), k) for k, own in enumerate([np.eye(3), truth])), truth
    )


def unrelated_under(overlay, random):
    return registered(*(overlay(view(scene(random), np.eye(3), random), k) for k in range(2)), None)


def lattice_pair(dirt, random):
    image, truth = honeycomb(random, dirt=dirt), step(random, pixels=60)
    return registered(view(image, np.eye(3), random), view(image, truth, random), truth)._replace(
        solvable=dirt > 0
    )


def stars(random, count=40):
    places, peaks, truth = (
        random.uniform(0, SIDE, (count, 2)),
        random.uniform(150, 4000, count),
        step(random, 90),
    )
    frames = []
    for matrix in (np.eye(3), truth):
        x, y = matrix[:2, :2] @ places.T + matrix[:2, 2:]
        rows, columns = (np.exp(-((np.arange(SIDE)[:, None] - at) ** 2) / 3.5) for at in (y, x))
        frames.append(random.poisson((rows * peaks) @ columns.T + 100).astype(np.uint16))
    return registered(*frames, truth, 0.1)


def symmetric_object(random, shape=(200, 200)):
    """Its outline and its coarse parts are the same left and right, and its grain is not."""
    coarse, grain = (texture(shape, int(seed)) for seed in random.integers(2**31, size=2))
    radii = np.linalg.norm([own / n - 0.5 for own, n in zip(np.indices(shape), shape, strict=True)], axis=0)
    return (1 + coarse + coarse[..., ::-1] + 2 * (grain - ndimage.gaussian_filter(grain, 3))) * (radii < 0.44)


def mirrored(random):
    image = symmetric_object(random)
    return registered(image, moved(image[:, ::-1], motion(image.shape, 20, 4)), None)


def torn(random):
    image, first = scene(random, blur=0.7), step(random)
    parts = view(image, first, random), view(image, step(random, 6, 45) @ first, random)
    return registered(view(image, np.eye(3), random), np.where(np.arange(SIDE)[:, None] < 180, *parts), None)


def bend(random, shape, size):
    """A smooth (2, *shape) displacement of this root mean square length, of which no part is affine."""
    points = np.indices(shape).reshape(2, -1)
    design = np.vstack([points, np.ones(points.shape[1])]).T
    waves = [
        ndimage.zoom(random.normal(size=(4, 4)), np.divide(shape, 4), mode="nearest").ravel() for _ in shape
    ]
    field = np.transpose(waves) - design @ np.linalg.lstsq(design, np.transpose(waves))[0]
    return (field * size / np.sqrt((field**2).sum(axis=1).mean())).T.reshape(2, *shape)


def bent(image, field):
    return ndimage.map_coordinates(image, np.indices(image.shape) + field, mode="reflect")


def bent_pair(random):
    image = view(scene(random, blur=0.7), np.eye(3), random)
    return registered(image, bent(image, bend(random, image.shape, 7)), None)


def movie(make, overlay, random):
    image, steps = make(random), random.normal((1.8, -1.2), 0.6, (8, 2)).cumsum(axis=0)
    truths = [motion((1, 1), shift=own - steps[0]) for own in steps]
    aligned = gpureg.register_stack([overlay(view(image, own, random), k) for k, own in enumerate(truths)])
    misses = [error(*both, (SIDE, SIDE)) for both in zip(aligned.matrices, truths, strict=True)]
    return Outcome(max(np.compress(aligned.reliable, misses)), aligned.reliable.all(), max(aligned.reasons))


def scan(make, overlay, pitch, random):
    image, stage = make(random, 2 * pitch + SIDE + 12), pitch * np.array(list(np.ndindex(3, 3)))[:, ::-1]
    truth = stage + random.integers(0, 11, stage.shape)
    tiles = [image[y : y + SIDE, x : x + SIDE] + random.normal(0, 1.5, (SIDE, SIDE)) for x, y in truth]
    mosaic = gpureg.stitch([overlay(tile, k) for k, tile in enumerate(tiles)], stage)
    offsets = mosaic.positions - truth
    miss = np.linalg.norm(offsets - np.median(offsets, axis=0), axis=1).max() / 3
    return Outcome(miss, mosaic.reliable, mosaic.reason)


def beads(random, side):
    return 20 + ndimage.gaussian_filter(3000.0 * (random.random((side, side)) < 5e-4), 1.6)


def plain(image, _):
    return image


KINDS = {
    **{f"moved under {own.__name__}": partial(moved_under, own) for own in OVERLAYS},
    **{f"unrelated under {own.__name__}": partial(unrelated_under, own) for own in OVERLAYS},
    "clean lattice": partial(lattice_pair, 0),
    "lattice with dirt": partial(lattice_pair, 6),
    "stars": stars,
    "mirrored": mirrored,
    "torn": torn,
    "bent": bent_pair,
    **{f"movie under {own.__name__}": partial(movie, scene, own) for own in OVERLAYS},
    "movie of a lattice": partial(movie, honeycomb, plain),
    **{f"scan under {own.__name__}": partial(scan, scene, own, 210) for own in OVERLAYS},
    "scan of a lattice": partial(scan, honeycomb, plain, 270),
    "scan of beads": partial(scan, beads, plain, 270),
}
