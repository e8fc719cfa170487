"""A registration's folder of results."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg import __version__
from gpureg.geometry.matrices import is_affine, jacobian
from gpureg.geometry.rotations import plane_angle, rotation_angle
from gpureg.geometry.worlds import STRAIGHT, bending
from gpureg.io.formats.picture import encode_png
from gpureg.io.images import WRITERS
from gpureg.io.itk_transforms import format_itk_transform
from gpureg.io.pyramids import Writing
from gpureg.io.reading import PathLike
from gpureg.io.staging import check_free, staged_folder
from gpureg.io.transforms import transform_record
from gpureg.io.writing import check_compressible, check_keeps_place, fitting_suffix, write_draft
from gpureg.parallel import connected
from gpureg.progress import Progress, reporting
from gpureg.registration.previews import Previews, previews
from gpureg.registration.result import Registration
from gpureg.report import pictures as draw

OUTPUTS = (
    "transform.json",
    "transform.tfm",
    "overlay.png",
    "report.html",
    *(f"registered{s}" for s in WRITERS),
)


def save(
    result: Registration,
    folder: PathLike,
    *,
    report: bool = False,
    interpolation: str = "linear",
    fill: ArrayLike | None = None,
    grid: str = "fixed",
    header_only: bool = False,
    compression: str = "auto",
    client: Any = None,
    overwrite: bool = False,
    progress: Progress | bool | None = None,
) -> None:
    """Write `transform.json`, `transform.tfm`, `registered.*` and `overlay.png`, all or none.

    Args:
        result: What `register` returned.
        folder: It is made if need be, and other files in it are left alone.
        report: Also write `report.html`.
        interpolation: `nearest`, `linear` or `cubic`.
        fill: What lies outside the moving image. By default its no-data value or background.
        grid: `moving` keeps the moving image's resolution, over the fixed image's extent.
        header_only: Resample nothing, and correct the NIfTI affine or the geotransform instead.
        compression: Of `registered.*`, as in `gpureg.write`; so are `client` and `progress`.
        overwrite: Replace the results of an earlier run.
    """
    folder = Path(folder)
    check_folder(folder, overwrite=overwrite, inputs=result.files)
    earlier = [folder / name for name in saved_files(folder)]
    check_compressible((result := result.with_images()).moving, compression)
    with (
        reporting(progress) as told,
        connected(client) as cluster,
        staged_folder(folder, overwrite=overwrite, replacing=earlier) as drafts,
    ):
        write_drafts(
            result,
            drafts,
            Writing(compression.lower(), cluster, told),
            report=report,
            interpolation=interpolation,
            fill=fill,
            grid=grid,
            header_only=header_only,
        )


def write_drafts(
    result: Registration, drafts: Path, writing: Writing, *, report: bool, **warping: Any
) -> list[str]:
    """Write a result into an empty folder, which the caller stages. Returns the files' names."""
    result = result.with_images()
    warped, pictures = result.warped_image(**warping), previews(result)
    registered = (
        drafts / f"registered{fitting_suffix(warped, result.fixed, result.moving, writing.compression)}"
    )
    if warping.get("header_only"):
        check_keeps_place(registered, warped)
    write_draft(registered, warped, writing)
    (drafts / "overlay.png").write_bytes(encode_png(draw.overlay(pictures.fixed, pictures.after)))
    is_straight = bending(result.transform.moving or result.moving.grid, result.moving.grid) <= STRAIGHT
    if result.model != "projective" and is_affine(result.transform.matrix) and is_straight:
        (drafts / "transform.tfm").write_text(
            format_itk_transform(result.pixel_matrix, result.fixed, result.moving)
        )
    if report:
        _write_report(drafts / "report.html", result, pictures)
    names = sorted(["transform.json", *(draft.name for draft in drafts.iterdir())])
    (drafts / "transform.json").write_text(json.dumps(record(result) | {"files": names}, indent=2) + "\n")
    return names


def saved_files(folder: Path) -> list[str]:
    """The results that an earlier run saved in a folder, by the word of its `transform.json`."""
    try:
        stored = json.loads((folder / "transform.json").read_text())
        listed = (
            stored.get("files", ["transform.json", "transform.tfm", "overlay.png"])
            if "gpureg" in stored
            else []
        )
    except (OSError, ValueError, AttributeError):
        return []
    return [name for name in OUTPUTS if name in listed]


def check_folder(folder: Path, *, overwrite: bool, inputs: Iterable[Path | None]) -> None:
    """Raise unless results may be written to this folder."""
    check_free([folder / name for name in OUTPUTS], overwrite=overwrite, inputs=inputs)


def record(result: Registration) -> dict[str, Any]:
    """The content of `transform.json`."""
    return transform_record(result.transform) | {
        "model": result.model,
        "reliable": result.reliable,
        "reason": result.reason,
        "margin": result.margin,
        "error": result.error,
        "notes": result.notes,
        "fixed_name": result.fixed.name,
        "moving_name": result.moving.name,
        "backend": result.backend,
        "gpureg": __version__,
    }


def describe_motion(result: Registration) -> str:
    """The transform in words, as it acts at the fixed image's centre."""
    transform = result.transform
    centre = (transform.fixed or result.fixed.grid).centre
    linear = jacobian(transform.matrix, centre)
    shift = ", ".join(f"{step:.5g}" for step in (transform(centre) - centre).round(7) + 0.0)
    words = f"the centre shifts by ({shift}) {transform.unit}"
    if result.model != "translation":
        angle = plane_angle(linear) if transform.ndim == 2 else rotation_angle(linear)
        words += f", turning {np.degrees(angle):.2f} degrees"
    if result.model not in ("translation", "rigid"):
        words += f" and scaling by {abs(np.linalg.det(linear)) ** (1 / transform.ndim):.4f}"
    return words


def _write_report(path: Path, result: Registration, pictures: Previews) -> None:
    from gpureg.report.charts import line_chart
    from gpureg.report.page import write_page

    series: dict[str, tuple[list[int], list[float]]] = {}
    for launch, (step, score) in enumerate(((step, s) for step, scores in result.steps for s in scores), 1):
        launches, scores = series.setdefault(step, ([], []))
        launches.append(launch)
        scores.append(score)
    fixed, before, after = pictures
    write_page(
        path,
        "registration.html",
        result=result,
        motion=describe_motion(result),
        before=draw.overlay(fixed, before),
        after=draw.overlay(fixed, after),
        checkerboard=draw.checkerboard(fixed, after),
        fixed=draw.grey(fixed),
        aligned=draw.grey(after),
        histograms=[draw.joint_histogram(fixed, moving) for moving in (before, after)],
        strongest=max([1e-9, *(z_scores[0] for z_scores in result.rivals.values())]),
        convergence=line_chart(series),
    )
