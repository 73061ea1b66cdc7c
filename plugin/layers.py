"""Between a `Picture` and a napari layer, whose metadata keeps what napari has no place for."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pint

from ..files.picture import Picture, spatial_axes
from ..files.read.image_file import empty_pixels
from ..files.read.images import read_image

ORIGIN = "smalti"  # the key in a layer's metadata
MAX_PIXELS_IN_MEMORY = 100_000_000  # a larger file is opened lazily, and only to look at

State = dict[str, Any]  # a layer's keywords, as napari passes them to a writer


class Origin(NamedTuple):
    """The file that a layer came from. It applies only while the layer has this shape."""

    shape: tuple[int, ...]  # less the channels
    header: Picture  # with its mask, and no pixels
    start_label: int = 1

    @classmethod
    def of(cls, picture: Picture) -> "Origin":
        *shape, channels = picture.pixels.shape
        empty = empty_pixels(len(shape), channels, picture.pixels.dtype)
        return cls(tuple(shape), replace(picture, pixels=empty, alpha=None))


def placement(header: Picture) -> State:
    """The keywords that give a layer the picture's voxel size."""
    spacing = header.spacing or (1,) * spatial_axes(header)
    try:
        unit = str(pint.Unit(header.unit or "pixel"))
    except Exception:  # a file may name any unit, and pint's parser has many errors
        unit = "pixel"
    keywords = {"scale": spacing, "units": (unit,) * len(spacing)}
    return with_first_axis(keywords) if header.is_time_series else keywords


def with_first_axis(placed: State) -> State:
    """That placement for a layer with an axis of time or channels in front."""
    return {"scale": (1, *placed["scale"]), "units": ("pixel", *placed["units"])}


def placement_over(state: State, ndim: int) -> State:
    """The keywords that lay a new layer over the last `ndim` axes of another."""
    return {
        "scale": state["scale"][-ndim:],
        "units": state["units"][-ndim:],
        "translate": state["translate"][-ndim:],
        "rotate": np.array(state["rotate"])[-ndim:, -ndim:],
        "shear": state["shear"][-math.comb(ndim, 2) :],  # the upper triangle, row by row
        "affine": state["affine"][-ndim - 1 :, -ndim - 1 :],
    }


def _with_voxel_size(picture: Picture, state: State) -> Picture:
    """The picture with the layer's voxel size, if the layer has one."""
    spacing = tuple(abs(float(side)) for side in state["scale"][-spatial_axes(picture) :])
    units = state["units"][-spatial_axes(picture) :]
    if any(unit == "pixel" for unit in units):
        return picture if set(spacing) == {1} else replace(picture, spacing=spacing)
    sides = ((side * unit).m_as(units[-1]) for side, unit in zip(spacing, units, strict=True))
    return replace(picture, spacing=tuple(sides), unit=f"{units[-1]:~}")


def _plain_picture(pixels: np.ndarray) -> Picture:
    """With no file to say otherwise, three axes are a volume, and four a time series of them."""
    return Picture(pixels, is_time_series=pixels.ndim - 1 == 4)


def label_origin(shape: tuple[int, ...], state: State) -> Origin:
    """What is known of a labels layer, with the voxel size that it has now."""
    origin = state["metadata"].get(ORIGIN)
    if origin is None or origin.shape != shape:
        origin = Origin(shape, _plain_picture(empty_pixels(len(shape), 1, np.dtype(np.int32))))
    return origin._replace(header=_with_voxel_size(origin.header, state))


def _find_origin(path: str, layouts: list[np.ndarray]) -> Origin | None:
    """That of a layer which another reader opened, if the file holds these very pixels."""
    try:
        picture = read_image(path)
    except (OSError, ValueError):
        return None
    is_same = any(np.array_equal(picture.pixels, own, equal_nan=True) for own in layouts)
    return Origin.of(picture) if is_same else None


def picture_of(data: Any, state: State, path: str | None = None) -> Picture:
    """An image layer's pixels, with the mask and georeferencing of their file at `path`."""
    data = data[0] if state["multiscale"] else data
    if not isinstance(data, np.ndarray) and math.prod(data.shape) > MAX_PIXELS_IN_MEMORY:
        raise ValueError("the image is too large to load; run `smalti segment` on its file")
    pixels = np.asarray(data)
    # The ways to put its channels last: it has colors, or one channel, or a slider for them.
    layouts = [pixels] if state["rgb"] else [pixels[..., None], np.moveaxis(pixels, 0, -1)]
    picture = _plain_picture(layouts[0])
    origin = state["metadata"].get(ORIGIN)
    if origin is None and path is not None:
        origin = _find_origin(path, layouts)
    for own in layouts if origin is not None else ():
        if own.shape == (*origin.shape, origin.header.pixels.shape[-1]):
            picture = replace(origin.header, pixels=own)
    return _with_voxel_size(picture, state)
