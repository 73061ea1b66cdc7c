"""Takes a `Picture` apart into the arrays and options that the stages work on."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...core.arrays import is_dask, shape_of
from ...core.devices import asnumpy
from ...core.typing import ArrayLike
from ...files.picture import Picture
from ...files.read.dataarrays import masked_where
from ..options import ImageOptions, SideInputs
from .images import check_mask

OptionsT = TypeVar("OptionsT", bound=ImageOptions)


class Frame(NamedTuple):
    """One time point of a caller's image, with the arrays beside it."""

    image: Any
    side: SideInputs


def is_time_series(image: object) -> bool:
    return isinstance(image, Picture) and image.is_time_series


def pixels_of(image: Any) -> Any:
    """A `Picture`'s pixels. Anything else is passed on."""
    return image.pixels if isinstance(image, Picture) else image


def time_points(picture: Picture) -> list[Picture]:
    """The picture or volume of each time point; or the picture itself, if it has no time axis."""
    if not picture.is_time_series:
        return [picture]
    still = replace(picture, alpha=None, is_time_series=False)
    return [
        replace(still, pixels=pixels, mask=None if picture.mask is None else picture.mask[time])
        for time, pixels in enumerate(picture.pixels)
    ]


def options_for(image: object, options: OptionsT) -> OptionsT:
    """The options, with what a `Picture` says of itself for those that were not given.

    Its voxel size is taken in units of its least side.
    """
    if not isinstance(image, Picture):
        return options
    if options.channel_axis not in ("auto", -1):
        raise ValueError("a Picture has its channels last; omit channel_axis")
    changes: dict[str, Any] = {"channel_axis": -1}
    sides = image.spacing
    if options.spacing is None and sides is not None and min(sides) < max(sides):
        changes["spacing"] = tuple(side / min(sides) for side in sides)
    if image.is_measurement and options.image_type is None and not options.convert2lab:
        changes["image_type"] = "measurement"
    return replace(options, **changes)


def at_time(array: Any, name: str, picture: Picture, time: int) -> Any:
    """The part of an array beside `picture` that belongs to one of its time points."""
    if array is None or not picture.is_time_series:
        return array
    if shape_of(array)[:1] != picture.pixels.shape[:1]:
        raise ValueError(
            f"{name} must have a first axis for the picture's {len(picture.pixels)} time points, "
            f"not shape {shape_of(array)}"
        )
    return array[time]


def _joined(inside: Any, given: Any) -> Any:
    """A picture's mask and a caller's as one, which is lazy if the picture's is."""
    if given is None:
        return inside
    if is_dask(inside) and is_dask(given) and given.shape == inside.shape:
        return inside & (given != 0)
    checked = check_mask(asnumpy(given), inside.shape)
    return inside & (checked.reshape(inside.shape) != 0) if checked.size else inside


def frames_of(image: ArrayLike | Picture | None, side: SideInputs) -> list[Frame]:
    """Each time point of an image. A `Picture`'s mask is joined with the caller's."""
    if not isinstance(image, Picture):
        return [Frame(image, side)]
    frames = []
    for time, still in enumerate(time_points(image)):
        arrays = side._asdict()
        shape = still.pixels.shape[:-1]
        if side.mask is not None and shape_of(side.mask) == shape:
            del arrays["mask"]  # the time points share it
        own = side._replace(**{name: at_time(a, name, image, time) for name, a in arrays.items()})
        if still.mask is not None:
            own = own._replace(mask=_joined(still.mask, own.mask))
        frames.append(Frame(pixels_of(still), own))
    return frames


def masked_pixels(picture: Picture) -> np.ndarray:
    """The pixels of a picture to measure, as a masked array if it has a mask."""
    if picture.mask is None:
        return picture.pixels
    hidden = np.broadcast_to(~picture.mask[..., None], picture.pixels.shape)
    return masked_where(picture.pixels, hidden)
