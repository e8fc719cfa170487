"""The napari widgets, from the click to the new layer. Needs a display, or `xvfb-run`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import napari

import gpureg
from bench.table.row import Row
from bench.workloads import photograph, scan, turned_pair
from tests.napari_session import press

_FLOOR = "floor", "the call and `add_image`"


def rows(folder: Path) -> Iterator[Row]:
    """Each beside the same calls from a script, in the same viewer."""
    viewer = napari.Viewer()

    def click(widget) -> None:
        assert press(widget, widget.run_button).startswith("Reliable")
        viewer.layers.pop()

    def show(make) -> None:
        viewer.add_image(make())
        viewer.layers.pop()

    _, widget = viewer.window.add_plugin_dock_widget("gpureg", "Register two layers")
    for side in (512, 4096):
        pair = turned_pair(photograph(side))[:2]
        widget.fixed.value, widget.moving.value = map(viewer.add_image, pair)
        script = partial(show, lambda pair=pair: gpureg.register(*pair).warp())
        yield Row(f"napari, register {side}²", partial(click, widget), *_FLOOR, script)
        viewer.layers.clear()
    _, widget = viewer.window.add_plugin_dock_widget("gpureg", "Stitch a folder")
    for count in (3, 8):
        widget.folder.value = tiles = folder / str(count)
        for index, tile in enumerate(scan(512, count)[0]):
            gpureg.write(tiles / f"r{index // count}_c{index % count}.tif", tile)
        script = partial(show, lambda tiles=tiles: gpureg.stitch(tiles).fuse())
        yield Row(f"napari, stitch {count**2} tiles", partial(click, widget), *_FLOOR, script)
    viewer.close()
