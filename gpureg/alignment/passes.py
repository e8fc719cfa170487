"""The passes of the global search, cheapest first. A pair goes on to the next only if it is undecided."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gpureg.alignment.effort import Maps
from gpureg.alignment.levels import MetricFeatures, PooledStructureTensor
from gpureg.alignment.limits import DEFAULT_SCALE, Limits
from gpureg.arrays import Floats
from gpureg.geometry.models import Model
from gpureg.geometry.rotations import quarter_turns, rotation, small_turns
from gpureg.geometry.tensors import traceless_basis
from gpureg.metrics.information import MutualInformation

_SCALE_STEP = 0.154  # log, between the scales that are proposed
BAND_WIDTH = 3 * _SCALE_STEP  # log; three bands make a factor of two either way
_SHEAR_STEP = 0.13  # log, of one axis against the mean


@dataclass(frozen=True, kw_only=True)
class SearchPass:
    """One global search: propose, optimize many candidates on a coarse level, and verify a few on a finer.

    Attributes:
        name: What the pass compares; passes of one name differ only in their band.
        coarse: The features that candidates are proposed and first optimized on.
        coarse_pixels: A side of the smaller image on that level.
        rotations: How many are proposed.
        candidates: How many proposals are optimized; twice as many if the model has scale.
        fine: The features that the finalists are verified on.
        fine_pixels: A side of the smaller image on that level.
        finalists: How many are verified.
        coarse_steps: Of the optimizer on the coarse level, and one more for every three parameters.
        fine_steps: Likewise on the fine level.
        padding: Of the FFT; see `propose_by_correlation`.
        by_centres: Lay the images' centres of mass together instead of trying every shift.
        diagonal_shears: Also propose anisotropy along the diagonals.
        least_ratio: If not zero, the pass counts only where its peak ratio is at least this.
        slab_maps: If given, the pass is for thin volumes, and tries these maps of one in the xy plane.
        band: Which band of scales is searched; 0 is the one around the start.
    """

    name: str
    coarse: PooledStructureTensor | MetricFeatures
    coarse_pixels: int
    rotations: int
    candidates: int
    fine: PooledStructureTensor
    fine_pixels: int
    finalists: int = 6
    coarse_steps: int = 2
    fine_steps: int = 3
    padding: float = 1 / 2
    by_centres: bool = False
    diagonal_shears: bool = False
    least_ratio: float = 0.0
    slab_maps: Callable[[], Floats] | None = None
    band: int = 0

    @property
    def scale(self) -> float:
        """The magnification in the middle of the band, relative to the start's."""
        return float(np.exp(BAND_WIDTH * self.band))


def _spins() -> Floats:
    """Every turn within the plane, as it lies and turned over."""
    spins = rotation(np.radians(np.arange(0, 360, 6))[:, None] * [0, 0, 1])
    return np.concatenate([spins, spins * [1, -1, -1]])


def _tilts() -> Floats:
    """Every turn of up to 25 degrees, which is how far a head moves between scans."""
    vectors = np.indices((7, 7, 7)).reshape(3, -1).T - 3.0
    return rotation(np.radians(8 * vectors[np.linalg.norm(vectors, axis=1) < 3.1]))


_QUICK, _GRAIN = PooledStructureTensor(detail=200), PooledStructureTensor(detail=200, outline=0.6)
_FINE_GRAIN, _OUTLINES = PooledStructureTensor(detail=400), PooledStructureTensor()
_SURFACES, _INTENSITIES = PooledStructureTensor(surround=2), MetricFeatures(MutualInformation(bins=12))
# fmt: off
_PASSES = {
    2: (
        # It may miss a rival, and a round aperture that both images share reaches a ratio of 2.2.
        SearchPass(name="a first look", coarse=_QUICK, coarse_pixels=32, rotations=40, candidates=6,
                   fine=_QUICK, fine_pixels=100, finalists=4, coarse_steps=1, fine_steps=1, padding=1 / 3,
                   least_ratio=2.4),
        SearchPass(name="edges", coarse=_GRAIN, coarse_pixels=44, rotations=64, candidates=16,
                   fine=_GRAIN, fine_pixels=100),
        SearchPass(name="fine texture", coarse=_FINE_GRAIN, coarse_pixels=64, rotations=96, candidates=32,
                   fine=_FINE_GRAIN, fine_pixels=160, diagonal_shears=True),
        SearchPass(name="outlines", coarse=_OUTLINES, coarse_pixels=24, rotations=40, candidates=32,
                   fine=_OUTLINES, fine_pixels=56, diagonal_shears=True),
    ),
    3: (
        SearchPass(name="intensities", coarse=_INTENSITIES, coarse_pixels=18, rotations=3000, candidates=32,
                   fine=_SURFACES, fine_pixels=40, by_centres=True),
        SearchPass(name="a slab's plane", coarse=_SURFACES, coarse_pixels=22, rotations=0, candidates=16,
                   fine=_SURFACES, fine_pixels=48, slab_maps=_spins),
        SearchPass(name="a slab's tilts", coarse=_SURFACES, coarse_pixels=22, rotations=0, candidates=32,
                   fine=_SURFACES, fine_pixels=48, slab_maps=_tilts),
        SearchPass(name="edges", coarse=_SURFACES, coarse_pixels=14, rotations=2400, candidates=64,
                   fine=_SURFACES, fine_pixels=40),
        SearchPass(name="fine edges", coarse=_SURFACES, coarse_pixels=17, rotations=4000, candidates=96,
                   fine=_SURFACES, fine_pixels=56),
    ),
}
# fmt: on


@lru_cache(maxsize=64)
def search_passes(ndim: int, model: Model, limits: Limits) -> list[SearchPass]:
    """Each kind of pass on the near band of scales, then on the bands further out."""
    widest = np.log(limits.scale or DEFAULT_SCALE) if model.scales else 0
    far = int(np.ceil(widest / BAND_WIDTH - 0.51))
    bands = sorted(range(-far, far + 1), key=abs)
    return [
        replace(kind, band=band)
        for kind in _PASSES[ndim]
        for band in bands[: 1 if kind.least_ratio else None]
    ]


def locating_passes(ndim: int, model: Model, limits: Limits) -> list[SearchPass]:
    """What looks for a small image in a tile of a vast one: each band once, on coarse edges alone."""
    passes = (own for own in search_passes(ndim, model, limits) if own.name == "edges")
    coarse, rotations = (_OUTLINES, 32) if ndim == 2 else (_SURFACES, 1500)
    return [replace(own, coarse=coarse, rotations=rotations, candidates=16, finalists=4) for own in passes]


@lru_cache(maxsize=256)
def linear_maps(search: SearchPass, ndim: int, model: Model, limits: Limits) -> Maps:
    """Small changes and quarter turns whose products cover a pass's band within the limits."""
    identity = np.eye(ndim)[None]
    if not model.rotates:
        return Maps(identity, identity)
    shapes = [np.eye(ndim)]
    if model.scales:
        shapes += [np.eye(ndim) * np.exp(step) for step in (-_SCALE_STEP, _SCALE_STEP)]
    if model.shears and ndim == 2:
        axes = np.sqrt(2) * traceless_basis(2)[: 1 + search.diagonal_shears]
        shapes += [np.eye(2) + step * axis for axis in axes for step in (-_SHEAR_STEP, _SHEAR_STEP)]
    small = search.slab_maps() if search.slab_maps else small_turns(ndim, search.rotations)
    changes = (small @ np.array(shapes)[:, None]).reshape(-1, ndim, ndim)
    turns = identity if search.slab_maps else quarter_turns(ndim)
    allowed = limits.allow_linear(turns @ changes[:, None] * search.scale)
    return Maps(changes[allowed.any(axis=1)], turns[allowed.any(axis=0)])
