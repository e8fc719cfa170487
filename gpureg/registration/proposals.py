"""Global proposals: for each of many rotations, one FFT scores every shift."""

from math import prod

import numpy as np
from scipy.fft import next_fast_len

from gpureg.arrays import DeviceArray, Floats, Integers, Shape
from gpureg.geometry.matrices import carrying, homogeneous, project
from gpureg.imaging.correlation import Correlator, highest_peaks
from gpureg.imaging.field import Field
from gpureg.metrics.orientation import Orientation
from gpureg.registration.rivals import Rivals
from gpureg.registration.stage import LEAST_OVERLAP, Stage
from gpureg.registration.views import View

_PEAKS = 2  # for each rotation; the second is what shows a periodic pattern to be ambiguous
_TEMPLATE_REACH = 0.9  # of the distance to the corners, which hold few pixels and cost a larger FFT
_COVER_TEMPLATES = 5  # whose mean footprint stands for all in estimating overlaps


class _Resampler:
    """An image's features as they look in turned frames around its centre."""

    def __init__(self, field: Field, pixel: float) -> None:
        xp = field.backend.xp
        self.field, self.pixel = field, pixel
        self._channels = xp.ascontiguousarray(xp.moveaxis(field.filled()[0], 0, -1))
        self._present = (~xp.isnan(field.values[0, 0, ..., None])).astype(np.float32)

    def shape(self, frames: Floats, reach: float = 1.0) -> Shape:
        """A shape that holds the image in each of these frames."""
        grid = self.field.grid
        corners = np.linalg.solve(frames, (grid.corners - grid.centre).T[None])
        extent = 2 * reach * np.abs(corners).max(axis=(0, 2)) / self.pixel
        return tuple(int(n) for n in np.round(extent[::-1]) + 1)

    def features(self, frames: Floats, shape: Shape) -> DeviceArray:
        """(frames, channels, *shape); a frame takes offsets in the result to offsets in the world."""
        backend = self.field.backend
        warped = self._warp(self._channels, frames, shape)
        steering = backend.upload(Orientation().steering(np.linalg.inv(frames)).astype(np.float32))
        steering = steering.reshape(*steering.shape, *(1,) * len(shape))
        steered = steering[:, :, 0] * warped[:, None, ..., 0]
        for channel in range(1, warped.shape[-1]):
            steered += steering[:, :, channel] * warped[:, None, ..., channel]
        return steered

    def footprints(self, frames: Floats, shape: Shape) -> DeviceArray:
        """(frames, 1, *shape): 1 where the image has a value."""
        return self._warp(self._present, frames, shape)[:, None, ..., 0]

    def _warp(self, values: DeviceArray, frames: Floats, shape: Shape) -> DeviceArray:
        grid, fill = self.field.grid, np.zeros(values.shape[-1], np.float32)
        matrices = grid.to_pixels @ carrying(frames * self.pixel, _middle(shape), grid.centre)
        return self.field.backend.warp(values, matrices, shape, 1, fill, np.nan)


def propose_by_centres(stage: Stage, view: View, changes: Floats, turns: Floats) -> Rivals:
    """Every linear map `start @ turn @ change`, with the two foregrounds' centres laid together."""
    scene = stage.scene
    linear = scene.start_linear * (view.scale / scene.start_scale) @ turns[:, None] @ changes
    centres = _foreground_centre(view.fixed), _foreground_centre(view.moving)
    return stage.rank(carrying(linear.reshape(-1, scene.ndim, scene.ndim), *centres))


def _foreground_centre(field: Field) -> Floats:
    values = field.backend.download(field.filled())[0, 0]
    foreground = np.argwhere(values >= values.mean() / 2)[:, ::-1]
    return np.asarray(project(field.grid.to_world, foreground.mean(axis=0, keepdims=True))[0])


def propose_by_correlation(
    stage: Stage, view: View, changes: Floats, turns: Floats, padding: float
) -> Rivals:
    """The best shifts for every linear map `start @ turn @ change`, at the view's scale.

    The changes apply to the fixed image and the quarter turns to the moving one, so that their
    product costs only their sum in warps and forward FFTs. Those are padded by this share of the
    smaller side.
    """
    scene, pixel, scale = stage.scene, stage.resolution, view.scale
    fixed, moving = _Resampler(view.fixed, pixel), _Resampler(view.moving, pixel)
    frames = scene.start_linear * (scale / scene.start_scale) @ turns
    template = fixed.shape(np.linalg.inv(changes), _TEMPLATE_REACH if len(changes) > 1 else 1)

    def padded(group: Floats) -> Shape:
        sides = zip(moving.shape(group), template, strict=True)
        return tuple(next_fast_len(max(both) + int(padding * min(both)), real=True) for both in sides)

    groups = [(frames, size := padded(frames))]
    if prod(size) >= 2.5 * prod(padded(frames[:1])):  # a long image, turned, needs a far larger square
        groups = [(frame, padded(frame)) for frame in frames[:, None]]
    return Rivals.join([_correlate(stage, fixed, moving, changes, template, *group) for group in groups])


def _correlate(
    stage: Stage,
    fixed: _Resampler,
    moving: _Resampler,
    changes: Floats,
    template: Shape,
    frames: Floats,
    size: Shape,
) -> Rivals:
    scene, least = stage.scene, LEAST_OVERLAP * stage.pixels
    backend, xp, ndim = fixed.field.backend, fixed.field.backend.xp, scene.ndim
    target, undone = moving.shape(frames), np.linalg.inv(changes)
    # The shift, in x, y[, z], of the template's middle from the target's at each position.
    period, first = np.array(size[::-1]), _middle(template) - _middle(target)
    footprint = fixed.footprints(undone[:: max(len(undone) // _COVER_TEMPLATES, 1)], template).mean(axis=0)
    overlap = Correlator(backend, moving.footprints(frames, target), size).surfaces(footprint[None])[0]
    weights = (overlap > least / 2) / xp.sqrt(xp.maximum(overlap, np.float32(least)))

    def shifts(positions: Integers) -> Floats:
        return np.asarray(((positions[..., ::-1] + first + period / 2) % period - period / 2) * fixed.pixel)

    if scene.limits.shift is not None:
        landing = shifts(np.moveaxis(np.indices(size), 0, -1)).reshape(-1, ndim) @ frames.swapaxes(1, 2)
        landing += moving.field.grid.centre - project(scene.start, fixed.field.grid.centre[None])
        slack = np.linalg.norm(scene.anchor - scene.centre) + fixed.pixel
        allowed = np.linalg.norm(landing, axis=-1) <= scene.limits.shift + 2 * slack
        weights *= backend.upload(allowed.reshape(-1, *size))
    correlator = Correlator(backend, moving.features(frames, target), size)

    def best_shifts(start: int) -> Rivals:
        part = slice(start, start + correlator.batch)
        surfaces = correlator.surfaces(fixed.features(undone[part], template))
        surfaces *= weights
        peaks = highest_peaks(backend, surfaces, ndim, _PEAKS)
        centred = carrying(changes[part, None, None], fixed.field.grid.centre, shifts(peaks.positions))
        matrices = homogeneous(frames[:, None], moving.field.grid.centre) @ centred
        return Rivals(matrices.reshape(-1, ndim + 1, ndim + 1), peaks.heights.ravel())

    return Rivals.join(backend.map(best_shifts, range(0, len(changes), correlator.batch)))


def _middle(shape: Shape) -> Floats:
    return np.asarray((np.array(shape[::-1]) - 1) / 2)
