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
            if (image := mosaic.image()).nbytes <= _IN_MEMORY:
                return mosaic, [mosaic.fuse(**blending)], None
            import dask.array

            store = tempfile.TemporaryDirectory(prefix="gpureg-")
            mosaic.write(path := Path(store.name, "mosaic.ome.zarr"), **blending, progress=progress)
            levels = [dask.array.from_zarr(path / str(k)) for k in range(gpureg.read(path).levels)]
            if image.channels > 1:
                levels = [dask.array.moveaxis(level, int(image.times > 1), -1) for level in levels]
            return mosaic, levels, store

        def show(outcome: Any) -> str:
            mosaic, levels, store = outcome
            image = mosaic.image()
            options: dict[str, Any] = {"rgb": image.colour, "name": folder.name}
            if not image.colour and image.channels > 1:
                options = {"channel_axis": -1, "name": list(image.channel_names) or folder.name}
            scale = [1.0] * (image.times > 1) + image.grid.spacing[::-1].tolist()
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
