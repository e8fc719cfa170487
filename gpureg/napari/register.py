"""The widget that registers two layers."""

from pathlib import Path
from typing import Any

import napari
import numpy as np
from magicgui import widgets

import gpureg
from gpureg.geometry.grid import RELATIVE
from gpureg.geometry.units import length_unit
from gpureg.napari.job import JobWidget


class RegisterWidget(JobWidget):
    """Aligns one image layer to another, and adds the result on the fixed layer's grid."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.viewer = napari_viewer
        self.fixed, self.moving = (
            widgets.create_widget(annotation=napari.layers.Image, label=label)
            for label in ("Fixed", "Moving")
        )
        self.model = widgets.ComboBox(
            label="Transform",
            choices=("translation", "rigid", "similarity", "affine", "projective"),
            value="rigid",
        )
        super().__init__(
            "Register",
            [self.fixed, self.moving, self.model],
            widgets.FileEdit(label="Folder", mode="d", value="registered"),
        )

    def run(self) -> None:
        fixed, moving, model = self.fixed.value, self.moving.value, self.model.value
        if fixed is None or fixed is moving:
            self.outcome.value = "Choose two different image layers."
            return
        scaled = any((layer.scale != 1).any() for layer in (fixed, moving))
        unit = _unit(fixed) or _unit(moving) or RELATIVE

        def work(progress: Any) -> Any:
            result = gpureg.register(
                _image(fixed, scaled, unit), _image(moving, scaled, unit), model, progress=progress
            )
            return result, result.warp()

        def show(outcome: Any) -> str:
            place = {
                name: getattr(fixed, name) for name in ("scale", "translate", "rotate", "shear", "affine")
            }
            look = (
                {}
                if moving.rgb
                else {"colormap": "green", "blending": "additive", "contrast_limits": moving.contrast_limits}
            )
            self.viewer.add_image(outcome[1], name=f"{moving.name} aligned", rgb=moving.rgb, **place, **look)
            moving.visible = False
            return self.keep(outcome[0])

        self.start(work, show)

    def save(self) -> None:
        folder, result = Path(self.destination.value), self.result
        self.start(lambda _: gpureg.save(result, folder, report=True), lambda _: f"Saved to {folder}.")


def _unit(layer: Any) -> str | None:
    return length_unit(str(layer.units[-1]))


def _image(layer: Any, scaled: bool, unit: str = RELATIVE) -> gpureg.Image:
    """A layer's finest level. If `scaled`, it is measured by its scale, in its own unit or else in `unit`."""
    pixels = layer.data[0] if layer.multiscale else layer.data
    if layer.ndim > 3:
        raise gpureg.GpuregError(
            f"{layer.name} has {layer.ndim} dimensions; only 2D and 3D layers can be registered"
        )
    grid = (
        gpureg.Grid(pixels.shape[: layer.ndim], np.diag([*layer.scale[::-1], 1]), _unit(layer) or unit)
        if scaled
        else None
    )
    return gpureg.Image.from_array(
        pixels, axes="zyx"[-layer.ndim :] + "c" * layer.rgb, grid=grid, name=layer.name
    )
