"""Files whose library gives one whole frame at a time."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from gpureg.arrays import Pixels, Shape
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import Box, shape_of


class Frames(LazyArray):
    """Indexed by the axes that count frames, and then by a frame's own.

    `read` is given the indices of some frames, and yields each in turn.
    """

    def __init__(
        self, read: Callable[[list[Shape]], Iterator[Pixels]], counts: Shape, frame: Shape, dtype: Any
    ) -> None:
        super().__init__(counts + frame, dtype, (1,) * len(counts) + frame)
        self._read, self._frame = read, frame

    def __getitem__(self, box: Box) -> Pixels:
        values, rank = np.empty(shape_of(box), self.dtype), len(self._frame)
        indices = list(product(*(range(side.start, side.stop) for side in box[:-rank])))
        for frame, target in zip(self._read(indices), values.reshape(-1, *values.shape[-rank:]), strict=True):
            target[...] = frame.reshape(self._frame)[box[-rank:]]
        return values
