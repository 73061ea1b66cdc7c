"""Finds bright or stained objects on a background."""

from collections.abc import Sequence
from typing import TypedDict, Unpack, overload

from ....core.devices import asarray_like
from ....core.typing import ArrayLike, HostArrayLike, Labels, TensorT
from ....files.picture import Picture
from ...backends import get_backend
from ...inputs.dataarray_calls import giving_pixels, takes_dataarrays
from ...inputs.images import check_image
from ...inputs.pictures import frames_of, is_time_series, options_for, pixels_of
from ...numbering import check_start_label, numbered_from
from ...options import ChannelAxis, SideInputs
from ...regions.time_series import stack_labels
from .driver import find_objects
from .options import ObjectOptions, Stain


class _Keywords(TypedDict, total=False):
    stain: Stain | None
    mask: ArrayLike | None
    spacing: Sequence[float] | None
    channel_axis: ChannelAxis
    start_label: int
    workers: int | None


@overload
def segment_objects(
    image: HostArrayLike | Picture, diameter: float, **options: Unpack[_Keywords]
) -> Labels: ...
@overload
def segment_objects(image: TensorT, diameter: float, **options: Unpack[_Keywords]) -> TensorT: ...
@takes_dataarrays(giving_pixels)
def segment_objects(
    image: ArrayLike | Picture,
    diameter: float,
    *,
    stain: Stain | None = None,
    mask: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    start_label: int = 0,
    workers: int | None = None,
) -> ArrayLike:
    """Label bright or stained objects on a background, such as nuclei, from their diameter.

    It allows for uneven light and a few very bright objects, parts objects that touch, and drops
    specks under 0.4 of the diameter. An empty field has no objects.

    Parameters
    ----------
    image : array or Picture
        A picture or a volume, not on a GPU. Without `stain`, its channels are added up. A Dask
        array gives the same labels for any chunks. It is read several times now, and again as the
        lazy result is computed.
    diameter : float
        The width of a typical object in pixels. With `spacing`, along the axis of least spacing.
    stain : {"hematoxylin", "eosin", "dab"}, optional
        The stain of the objects in a bright-field RGB image. By default the objects are bright.
    mask, spacing, channel_axis, workers
        As for `slic`.
    start_label : {0, 1}
        The first object's number. The background is one less.

    Returns
    -------
    labels : int32 array
        The objects in raster order, each connected. The background, and what is masked, is -1.

    Raises
    ------
    TypeError
        If `image` is not an array of real numbers.
    ValueError
        If `image` has NaN or infinity inside the mask, `diameter` is under 2, or `stain` is given
        for an image that is not RGB.

    See Also
    --------
    region_table : Measure the objects.
    segment : Give every pixel a region.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> coins = smalti.segment_objects(skimage.data.coins(), diameter=50, start_label=1)
    >>> int(coins.max())
    24
    """
    start_label = check_start_label(start_label)
    given = ObjectOptions(
        diameter=diameter, stain=stain, spacing=spacing, channel_axis=channel_axis
    )
    options = options_for(image, given)
    results = []
    for frame in frames_of(image, SideInputs(mask=pixels_of(mask))):
        with get_backend(frame.image, workers) as backend:
            checked = check_image(backend, frame.image, options, frame.side.mask)
            labels = backend.export(find_objects(backend, checked, options), checked.raster)
            results.append(asarray_like(labels, frame.image))
    labels = stack_labels(results) if is_time_series(image) else results[0]
    return numbered_from(labels, start_label)
