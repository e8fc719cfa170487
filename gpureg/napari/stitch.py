"""The widget that stitches a folder."""

import tempfile
from pathlib import Path
from typing import Any

import napari
from magicgui import widgets

import gpureg
from gpureg.napari.job import JobWidget

_IN_MEMORY = 2**27  # bytes; a larger mosaic is shown from a pyramid on disk


class StitchWidget(JobWidget):
    """Stitches a folder of tiles, and adds a layer for each channel."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.viewer = napari_viewer
        self.folder = widgets.FileEdit(label="Tiles", mode="d")
        self.flat_field = widgets.CheckBox(text="Remove shading")
        self.match_exposure = widgets.CheckBox(text="Match exposure")
        super().__init__(
            "Stitch",
            [self.folder, self.flat_field, self.match_exposure],
            widgets.FileEdit(label="File", mode="w", value="mosaic.ome.tif"),
        )

    def run(self) -> None:
        folder, blending = Path(self.folder.value), self._blending()

        def work(progress: Any) -> Any:
            mosaic = gpureg.stitch(folder, progress=progress)
            if mosaic.canvas.nbytes <= _IN_MEMORY:
                return mosaic, [mosaic.fuse(**blending)], None
            import dask.array
            import zarr

            store = tempfile.TemporaryDirectory(prefix="gpureg-")
            mosaic.write(path := Path(store.name, "mosaic.ome.zarr"), **blending, progress=progress)
            levels = [
                dask.array.from_zarr(zarr.open_array(path / str(k), mode="r"))
                for k in range(len(mosaic.canvas.levels()))
            ]
            has_channels = mosaic.canvas.channels * mosaic.canvas.samples > 1
            return (
                mosaic,
                [
                    dask.array.moveaxis(level, int(mosaic.canvas.times > 1), -1) if has_channels else level
                    for level in levels
                ],
                store,
            )

        def show(outcome: Any) -> str:
            mosaic, levels, store = outcome
            canvas = mosaic.canvas
            colour = canvas.samples == 3 and canvas.channels == 1
            options: dict[str, Any] = {"rgb": colour, "name": folder.name}
            if not colour and canvas.channels * canvas.samples > 1:
                options = {"channel_axis": -1, "name": list(canvas.channel_names) or folder.name}
            scale = [1.0] * (canvas.times > 1) + canvas.grid.spacing[::-1].tolist()
            # The layers hold the pyramid's folder, so it goes when they do.
            self.viewer.add_image(
                levels if len(levels) > 1 else levels[0],
                multiscale=len(levels) > 1,
                scale=scale,
                metadata={"store": store},
                **options,
            )
            return self.keep(mosaic)

        self.start(work, show)

    def save(self) -> None:
        path, mosaic, blending = Path(self.destination.value), self.result, self._blending()
        self.start(
            lambda progress: mosaic.write(path, **blending, progress=progress), lambda _: f"Saved {path}."
        )

    def _blending(self) -> dict[str, Any]:
        return {"flat_field": self.flat_field.value, "match_exposure": self.match_exposure.value}
