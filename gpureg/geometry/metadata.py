"""What files say about an image besides its pixels and geometry. It passes from inputs to outputs."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Metadata:
    """How an image was acquired and is shown. Each tuple has a value for every channel, or is empty.

    Attributes:
        colours: The channels' display colours, as 0xRRGGBB.
        excitation: Their excitation wavelengths, in nanometres.
        emission: Their emission wavelengths, in nanometres.
        interval: The seconds from one time point to the next; in MRI, the repetition time.
        palette: The RGBA colour of each value of a map of classes.
        labels: The values name regions or classes, so that neighbours must never be averaged.
    """

    colours: tuple[int, ...] = ()
    excitation: tuple[float, ...] = ()
    emission: tuple[float, ...] = ()
    interval: float | None = None
    palette: tuple[tuple[int, ...], ...] = ()
    labels: bool = False


NO_METADATA = Metadata()


class NiftiSpace(NamedTuple):
    """The spaces that a NIfTI header's two matrices lead to.

    Attributes:
        sform_code: 1 for the scanner's, 2 for another image's, 4 for MNI, and so on.
        qform_code: The same for the qform.
        to_qform: The 16 entries of the matrix from the grid's world to the qform's, in LPS millimetres.
    """

    sform_code: int
    qform_code: int
    to_qform: tuple[float, ...]
