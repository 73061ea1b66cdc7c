"""The one form of an image that the kernels read, which is rows of int16 planes."""

from typing import NamedTuple

import numpy as np

from ...runtime.jit import helper
from ..spec import OUTSIDE

MARGIN = 64  # padding before the first row and after the last, for whole-vector loads


class Planes(NamedTuple):
    """Each row holds one line of `width + 1` values per channel; the last value is padding."""

    values: np.ndarray
    depth: int
    height: int
    width: int
    channels: int

    def as_array(self) -> np.ndarray:
        """A (depth, height, width, channels) view."""
        lines = self.values[MARGIN:-MARGIN].reshape(self.depth, self.height, self.channels, -1)
        return lines[..., :-1].swapaxes(2, 3)


def empty_planes(shape: tuple[int, ...], copies: int = 1) -> list[Planes]:
    """Room for `copies` images of one shape.

    They share one allocation. Separate ones make glibc hand the memory back after every call,
    and fetching it again costs a quarter of `slic`'s time.
    """
    depth, height, width, channels = shape
    values = np.empty((copies, depth * height * channels * (width + 1) + 2 * MARGIN), np.int16)
    values[:, :MARGIN] = values[:, -MARGIN:] = OUTSIDE
    return [Planes(copy, depth, height, width, channels) for copy in values]


@helper
def line_start(planes: Planes, row: int, channel: int) -> int:
    return MARGIN + (row * planes.channels + channel) * (planes.width + 1)
