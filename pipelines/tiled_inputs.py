"""A large file and its side files, as tiles."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..files.read.windows import WindowedImage
from ..graphseg.backends.cpu.labeling import distinct_labels, relabel_values
from ..graphseg.backends.tiled.arrays import Box, TiledArray, Tiling, box_shape
from ..graphseg.backends.tiled.files import resolve_masks, tiles_of_file
from ..graphseg.backends.tiled.images import join_masks
from ..graphseg.backends.tiled.running import checkpoint, one_by_one, task
from ..graphseg.raster import Labeling
from ..jobs.side_files import LABELS, SideFile
from .job_kinds import IMAGE, MASK
from .labeled import Frame
from .side_inputs import check_alignment, under_labels
from .stills import Still, stills_of


def _read_labels(labels: WindowedImage, time: int, box: Box) -> np.ndarray:
    (picture,) = labels.read(time, [box])
    return picture.pixels.reshape(box_shape(box))


def _is_labeled(block: np.ndarray) -> np.ndarray:
    return block >= 0


def _rows_of(numbers: np.ndarray, block: np.ndarray) -> np.ndarray:
    return relabel_values(block, None, 0, 1, numbers)[0]


def _hide(rows: np.ndarray, inside: np.ndarray) -> np.ndarray:
    return np.where(inside, rows, -1)


class TiledInputs(NamedTuple):
    """An image, and the files of labels that lie on it, by their roles. It can be pickled."""

    image: WindowedImage  # with no channels if labels are measured without one
    sides: dict[str, WindowedImage]

    @property
    def has_image(self) -> bool:
        return self.image.header.pixels.shape[-1] > 0

    def resolved(self, tiling: Tiling) -> "TiledInputs":
        return self._replace(image=resolve_masks(self.image, tiling)) if self.has_image else self

    def labels(self, role: str, time: int, tiling: Tiling) -> TiledArray | None:
        """One time point of a side file, if there is one in that role."""
        if (side := self.sides.get(role)) is None:
            return None
        blocks = [task(_read_labels, side, time, box)() for box in tiling.boxes]
        return TiledArray(tiling, blocks, side.header.pixels.dtype)

    def pixels_and_mask(self, time: int, tiling: Tiling) -> tuple[TiledArray, Any]:
        """One time point's pixels, and where both the image and any mask have them."""
        pixels, mask = tiles_of_file(self.image, time, tiling)
        if (given := self.labels(MASK, time, tiling)) is None:
            return pixels, mask
        own = [mask.tiles] if mask.size else []
        return pixels, join_masks([*own, given.map(_is_labeled)])

    def read_still(self, time: int, whole: Box) -> Still:
        """One time point, in memory."""
        (read,) = self.image.read(time, [whole])
        picture = replace(self.image.header, pixels=read.pixels, mask=read.mask)
        sides = {
            role: _read_labels(side, time, whole).reshape(self.image.space)
            for role, side in self.sides.items()
        }
        return stills_of(picture, sides)[0]

    def given_frame(self, time: int, tiling: Tiling) -> Frame:
        """One time point with the labels that were given, as `given_frames` makes it in memory."""
        given = self.labels(LABELS, time, tiling)
        assert given is not None
        distinct = checkpoint(given.map(partial(distinct_labels, background=None)).blocks)
        numbers = np.unique(np.concatenate(list(one_by_one(distinct))))
        rows = given.map(partial(_rows_of, numbers))
        regions = Labeling(rows, [len(numbers)])
        inside = int(np.prod(tiling.shape))
        frame = Frame(None, regions, regions, inside=inside, numbers=numbers.astype(np.int64))
        if not self.has_image:
            return frame
        pixels, mask = tiles_of_file(self.image, time, tiling)
        with_data = rows.map(_hide, mask.tiles) if mask.size else None
        return frame._replace(pixels=pixels, with_data=with_data)


def _along_axes_of(image: WindowedImage, side: WindowedImage) -> WindowedImage:
    """The image says whether a first axis is time, as not every file of labels can."""
    is_time_series = image.header.is_time_series and side.shape == image.shape
    return side._replace(header=replace(side.header, is_time_series=is_time_series))


def open_tiled_inputs(
    main: WindowedImage, side_files: Mapping[str, SideFile], is_labels: bool, max_pixels: int
) -> TiledInputs:
    """The inputs of a job's item `main`, which is an image, or the labels to measure."""
    sides = {}
    for role, side in side_files.items():
        check_alignment(role, side, main.header, main.shape)
        if (windowed := side.open_windowed(max_pixels)) is None:
            raise ValueError(
                f"{side.path} cannot be read in tiles; save it as a tiled TIFF, "
                "or raise max_bytes (--memory)"
            )
        sides[role] = windowed
    if is_labels:
        image = sides.pop(IMAGE, None)
        header = under_labels(main.header, None if image is None else image.header)
        sides[LABELS] = main
        main = (image or main)._replace(header=header)
    return TiledInputs(main, {role: _along_axes_of(main, side) for role, side in sides.items()})
