"""A mosaic's report."""

from pathlib import Path

import numpy as np

from gpureg.arrays import Pixels
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import from_blocks, project
from gpureg.report.page import write_page
from gpureg.report.pictures import grey
from gpureg.stitching.blending import Blending
from gpureg.stitching.fusion import Block, Fuser, Piece
from gpureg.stitching.placed import PlacedScan
from gpureg.stitching.placement import corners
from gpureg.stitching.seams import SURE
from gpureg.stitching.shading import estimate_shading
from gpureg.stitching.tiles import Plane

_PREVIEW = 1600  # pixels along the longer side, at most
_WORST = 20  # seams that are listed
_VISIBLE = 0.1  # a difference in brightness that is worth correcting
_SHADING_TILES = 150


def write_report(path: Path, placed: PlacedScan, blending: Blending, title: str) -> None:
    """A preview with every seam on it, the residuals, and the tiles that no seam placed."""
    placement, sizes = placed.placement, placed.scan.sizes
    outlines, names = corners(placement.poses, sizes), placed.names
    seams = []
    for seam, residual in zip(placement.seams, placement.residuals.tolist(), strict=True):
        middle = project(placement.poses[seam.first], seam.centre[None])[0]
        first, second = outlines[list(seam[:2])].mean(axis=1)
        quality = "poor" if residual > 3 else "fair" if residual > 1 or seam.z_score < 1.5 * SURE else "good"
        ends = [*(middle + (first - middle) / 2).round(1), *(middle + (second - middle) / 2).round(1)]
        seams.append(
            {
                "ends": ends,
                "quality": quality,
                "residual": residual,
                "correlation": seam.correlation,
                "names": f"{names[seam.first]} and {names[seam.second]}",
            }
        )
    loose = [
        (name, how, outline.round(1).ravel().tolist())
        for name, how, outline in zip(names, placement.placed_by, outlines, strict=True)
        if how != "seams"
    ]
    write_page(
        path, "mosaic.html", title=title, placed=placed, preview=preview(placed), seams=seams, loose=loose,
        worst=sorted(seams, key=lambda seam: -seam["residual"])[:_WORST], advice=advice(placed, blending),
    )  # fmt: skip


def preview(placed: PlacedScan) -> Pixels:
    """The matched channel, fused from the overviews."""
    height, width = placed.grid.shape[-2:]
    factor = placed.thumbnails.overview_factor
    step = max(factor, max(height, width) / _PREVIEW)
    to_preview = np.linalg.inv(from_blocks(np.full(2, float(step))))
    # Overviews lack the last few pixels of a tile, which its neighbour's overlap covers.
    poses = to_preview @ placed.placement.poses @ from_blocks(np.full(2, float(factor)))
    tiles = (Image.from_array(picture) for picture in placed.thumbnails.overviews)
    pieces = [Piece(tile, Plane(0, 0), pose, None) for tile, pose in zip(tiles, poses, strict=True)]
    backend, shape = placed.channel.backend, (max(round(height / step), 1), max(round(width / step), 1), 1)
    fuser = Fuser(backend, placed.scan.cache, np.dtype(np.float32), feather=True)
    fused = fuser.fuse(Block((0, 0), shape, pieces))[..., 0]
    low, high = np.percentile(fused[fused > 0], [0.5, 99.7]) if fused.any() else (0, 1)
    return grey(np.sqrt(((fused - low) / (high - low + 1e-12)).clip(0, 1)) * 0.9 + 0.1 * (fused > 0))


def advice(placed: PlacedScan, blending: Blending) -> list[str]:
    """The corrections that would show, judged on the tiles around the middle of the scan."""
    middles, window = placed.bounds.mean(axis=1), placed.channel.window
    near = np.argsort(np.linalg.norm(middles - middles.mean(axis=0), axis=1))[:_SHADING_TILES]
    overviews = [placed.thumbnails.overviews[k] * (window.high - window.low) + window.low for k in near]
    fit = estimate_shading(
        overviews, placed.thumbnails.overview_factor, placed.placement.poses[near], placed.scan.sizes[near]
    )
    shading, exposure, lines = np.ptp(fit.flat_field((32, 32))), np.ptp(fit.gains), []
    if shading > _VISIBLE and blending.flat_field is False:
        lines.append(
            f"Brightness varies by {shading:.0%} across each tile; --flat-field would even that out."
        )
    if exposure > _VISIBLE and not blending.match_exposure:
        lines.append(
            f"Exposure varies by {exposure:.0%} between tiles; --match-exposure would even that out."
        )
    return lines
