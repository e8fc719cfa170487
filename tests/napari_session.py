"""Drives both widgets in a real viewer: `xvfb-run python -m tests.napari_session FOLDER`."""

import sys
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtWidgets import QApplication

import gpureg
from gpureg.napari import stitch
from tests.stitching.scans import saved, scene

EXAMPLES = Path(__file__).parents[1] / "examples"


def press(widget, button, *, then=None):
    button.native.click()
    if then:
        then.native.click()
    deadline = time.monotonic() + 300
    while widget.cancel_button.enabled and time.monotonic() < deadline:
        QApplication.processEvents()
        time.sleep(0.002)
    return widget.outcome.value


def registering(viewer, folder):
    fixed, moving = (
        viewer.add_image(gpureg.read(EXAMPLES / f"{name}.jpg").array, name=name)
        for name in ("fixed", "moving")
    )
    dock, widget = viewer.window.add_plugin_dock_widget("gpureg", "Register two layers")
    assert press(widget, widget.run_button) == "Choose two different image layers."
    widget.fixed.value, widget.moving.value = fixed, moving
    assert press(widget, widget.run_button, then=widget.cancel_button) == "Cancelled."
    assert len(viewer.layers) == 2
    assert press(widget, widget.run_button).startswith("Reliable")
    assert np.array_equal(
        viewer.layers["moving aligned"].data, gpureg.register(fixed.data, moving.data).warp()
    )
    viewer.screenshot(folder / "napari.png", canvas_only=False, flash=False)
    widget.destination.value = folder / "out"
    assert press(widget, widget.save_button).startswith("Saved")
    assert (folder / "out/report.html").exists()
    assert "exists" in press(widget, widget.save_button)
    viewer.window.remove_dock_widget(dock)
    viewer.layers.clear()


def stitching(viewer, folder):
    whole = scene(2, (200, 1300)).astype(np.uint16)
    tiles = {
        f"{dye}_{k}.tif": whole[:, x : x + 500] // gain
        for dye, gain in (("DAPI", 1), ("GFP", 2))
        for k, x in enumerate((0, 400, 800))
    }
    _, widget = viewer.window.add_plugin_dock_widget("gpureg", "Stitch a folder")
    widget.folder.value = saved(folder / "tiles", tiles, tiles.values())
    widget.destination.value = folder / "m.ome.tif"
    for stitch._IN_MEMORY in (2**27, 0):
        viewer.layers.clear()
        assert press(widget, widget.run_button).startswith("Reliable")
        layer = viewer.layers["GFP"]
        assert layer.multiscale == (stitch._IN_MEMORY == 0)
        assert np.array_equal(np.asarray(layer.data[0] if layer.multiscale else layer.data), whole // 2)
    assert press(widget, widget.save_button).startswith("Saved")
    assert gpureg.read(folder / "m.ome.tif").channel_names == ("DAPI", "GFP")


if __name__ == "__main__":
    window = napari.Viewer()
    window.window.resize(1280, 700)
    registering(window, Path(sys.argv[1]))
    stitching(window, Path(sys.argv[1]))
    window.close()
    print("both widgets work")
