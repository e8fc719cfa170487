"""Measuring seams at full resolution, many a launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.geometry.matrices import project, translation
from gpureg.geometry.models import Model
from gpureg.imaging.field import Field, ladder
from gpureg.metrics.comparison import Comparison, features
from gpureg.metrics.information import MutualInformation
from gpureg.metrics.protocol import Metric
from gpureg.metrics.sampling import AllPixels, LatticeSampling
from gpureg.optimizers.driver import maximize
from gpureg.optimizers.newton import newton
from gpureg.optimizers.protocol import Problem
from gpureg.optimizers.random import Streams
from gpureg.recipe import Recipe
from gpureg.stitching.matching import Matcher, correlation, detail, levelled
from gpureg.stitching.proposals import Proposal
from gpureg.stitching.tiles import Tile

SURE = 12.0  # the evidence that accepts a seam alone; chance seams reach about 10
LIKELY = 4.5  # the evidence that accepts one which other seams already imply
_HIGH_PASS = 4  # pixels either way
_SIGMA = 1.0  # pixels of blur, which leave 4 pi sigma^2 of them to an independent sample
_CLOUD = 0.6  # pixels
_SETTLED = 0.12  # cloud radii
_SAMPLES = 20_000
_LEAST_WIDTH = 5  # pixels of overlap
_SIZE_STEP = 1.15  # overlaps are trimmed to powers of this, so that many are of one shape
_JUMP = 4.0
_REACH = 3.0  # pixels, for a method that the user names
_EVALUATIONS = 600  # for each parameter, likewise


class Seam(NamedTuple):
    """How two tiles lie against each other.

    Attributes:
        first: The index of one tile.
        second: Of the other.
        matrix: From the first tile's pixels to the second's.
        centre: The middle of the overlap, in the first tile.
        covariance: Of the shift there and, for tiles that turn, of the angle in radians.
        correlation: Of the levelled detail.
        evidence: That correlation in deviations of chance.
    """

    first: int
    second: int
    matrix: Floats
    centre: Floats
    covariance: Floats
    correlation: float
    evidence: float


class _Overlap(NamedTuple):
    size: tuple[int, int]  # width and height
    proposal: Proposal
    tiles: tuple[Tile, Tile]
    corners: Integers  # (2, 2): where it starts in each tile, as x and y


@dataclass(frozen=True)
class SeamGauge:
    """Refines proposals by Newton's method on the correlation of the overlaps' fine detail."""

    matcher: Matcher
    model: Model
    coarsest: int
    recipe: Recipe
    seed: int

    def measure(self, jobs: Sequence[tuple[Proposal, tuple[Tile, Tile]]]) -> list[Seam]:
        """The seam near each proposal, where the tiles overlap at all."""
        factors = list(map(round, ladder(self.coarsest, 1, 2 if self.model.turns else _JUMP)))
        best: dict[tuple[int, int], Seam] = {}
        for factor in factors if self.model.turns else factors[1:] or factors:
            for seam in self._level(jobs, factor):
                # Blurred tiles have nothing but noise at full resolution; the coarser answer then stands.
                if seam[:2] not in best or seam.evidence > min(SURE, best[seam[:2]].evidence):
                    best[seam[:2]] = seam
            jobs = [(p._replace(matrix=best.get(p[:2], p).matrix), pair) for p, pair in jobs]
        return list(best.values())

    def _level(self, jobs: Sequence[tuple[Proposal, tuple[Tile, Tile]]], factor: int) -> list[Seam]:
        overlaps = sorted(
            filter(None, (_overlap(*job, factor) for job in jobs)), key=lambda overlap: overlap.size
        )
        seams = []
        for (width, height), alike in groupby(overlaps, key=lambda overlap: overlap.size):
            group = list(alike)
            count = max(self.matcher.backend.batch_bytes * factor**2 // (2 * width * height), 1)
            for start in range(0, len(group), count):
                seams += self._refine(group[start : start + count], factor)
        return seams

    def _strips(self, overlaps: list[_Overlap], side: int, factor: int) -> Field:
        width, height = overlaps[0].size
        corners = [overlap.corners[side] for overlap in overlaps]
        pictures = [
            self.matcher.pixels(o.tiles[side])[y : y + height, x : x + width]
            for o, (x, y) in zip(overlaps, corners, strict=True)
        ]
        return self.matcher.field(pictures, factor)

    def _refine(self, overlaps: list[_Overlap], factor: int) -> list[Seam]:
        """All in the strips' own pixels, where every overlap has the same centre."""
        strips = [self._strips(overlaps, side, factor) for side in range(2)]
        grid, which = strips[0].grid, np.arange(len(overlaps))
        first, second = np.array([overlap.corners for overlap in overlaps], float).swapaxes(0, 1)
        matrices = translation(-second) @ np.array([o.proposal.matrix for o in overlaps]) @ translation(first)

        bands = [detail(strip, _HIGH_PASS).blurred(_SIGMA) for strip in strips]
        step, margin = max(np.sqrt(grid.size.prod() / _SAMPLES), 0.9), min(3, grid.size.min() // 10)
        lattice = LatticeSampling(factor * step, factor * margin)
        plain = correlation(bands[0], bands[1], lattice)
        objective = plain.objective(self.model.motions(matrices, grid.centre, grid.radius), which)
        summit = newton(objective, len(overlaps), self.model.size(2), _CLOUD * factor, _SETTLED)
        matrices = matrices @ self.model.matrices(summit.parameters, grid.centre, grid.radius)

        ours, theirs = (band.holding(levelled(band)) for band in bands)
        correlations, samples = correlation(ours, theirs, lattice).score(matrices, which)
        independent = samples * min(grid.size.prod() / plain.samples / (4 * np.pi * _SIGMA**2), 1)
        correlations = correlations.clip(0, 0.99) * (np.linalg.eigvalsh(summit.curvature)[:, 0] > 0)
        evidence = np.arctanh(correlations) * np.sqrt(independent)
        noise = (1 / plain.score(matrices, which).values.clip(0.01, 0.999) - 1) / np.maximum(independent, 1)
        covariances = _covariances(summit.curvature, noise, grid.radius)

        if factor == 1 and any(self.recipe):
            matrices = matrices @ self._by_recipe(strips, matrices, overlaps)
        matrices = translation(second) @ matrices @ translation(-first)
        measured = matrices, first + grid.centre, covariances, correlations.tolist(), evidence.tolist()
        return [Seam(*overlap.proposal[:2], *row) for overlap, *row in zip(overlaps, *measured, strict=True)]

    def _named(self, strips: list[Field]) -> tuple[Metric, Field, Field]:
        """The user's metric on the plain strips, each pair stretched to fill the histogram."""
        metric, xp = self.recipe.metric or MutualInformation(), self.matcher.backend.xp
        both = xp.concatenate([strip.filled() for strip in strips], axis=1)
        low, high = both.min(axis=(1, 2), keepdims=True), both.max(axis=(1, 2), keepdims=True)
        first, second = (features(metric, s.holding((s.values - low) / (high - low + 1e-20))) for s in strips)
        return metric, first, second

    def _by_recipe(self, strips: list[Field], starts: Floats, overlaps: list[_Overlap]) -> Floats:
        """The motions that the user's metric and optimizer add to these matrices."""
        grid, size, (_, optimizer, _, sampling) = strips[0].grid, self.model.size(2), self.recipe
        comparison = Comparison(*self._named(strips), sampling or AllPixels(), self.seed)
        motions = self.model.motions(starts, grid.centre, grid.radius)
        objective = comparison.objective(motions, np.arange(len(starts)))
        if optimizer is None:
            parameters = newton(objective, len(starts), size, _CLOUD).parameters
        else:
            keys = np.array([overlap.proposal.first << 32 | overlap.proposal.second for overlap in overlaps])
            box, streams = np.full(size, _REACH), Streams(self.seed, keys)
            problem = Problem(len(keys), box, _EVALUATIONS * size, streams, noisy=comparison.noisy)
            parameters = maximize(objective, optimizer, problem).parameters
        return self.model.matrices(parameters, grid.centre, grid.radius)


def _covariances(curvature: Floats, noise: Floats, radius: float) -> Floats:
    """Of the shift in pixels and any angle in radians, at peaks of this curvature."""
    curvatures, directions = np.linalg.eigh(curvature)
    directions = directions / np.array([1, 1, radius])[: curvature.shape[-1], None]
    variances = 2 * noise[:, None] / np.maximum(curvatures, 1e-9)
    return np.asarray(directions * variances[:, None] @ directions.swapaxes(1, 2))


def _overlap(proposal: Proposal, tiles: tuple[Tile, Tile], factor: int) -> _Overlap | None:
    sizes = np.array([tile.shape[1::-1] for tile in tiles])
    middle = (sizes[1] - 1) / 2
    step = project(np.linalg.inv(proposal.matrix), middle[None])[0] - middle
    for _ in range(2):  # for tiles that turn, the step depends on where it is taken
        whole = np.round(step).astype(int)
        low, high = np.maximum(whole, 0), np.minimum(sizes[0], whole + sizes[1])
        step = (low + high - 1) / 2 - project(proposal.matrix, (low + high - 1)[None] / 2)[0]
    blocks, least = (high - low) // factor, sizes.min(axis=0) // factor
    if blocks.min() < _LEAST_WIDTH:
        return None
    steps = np.ceil(np.log(least / blocks) / np.log(_SIZE_STEP) + 0.5 - 1e-9) - 0.5
    size = np.maximum(least / _SIZE_STEP**steps, _LEAST_WIDTH).astype(int) * factor
    corner = (low + high - size) // 2
    return _Overlap((int(size[0]), int(size[1])), proposal, tiles, np.array([corner, corner - whole]))
