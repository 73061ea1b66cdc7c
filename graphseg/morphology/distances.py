"""Measures how far each pixel of a mask lies from its background."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ...core.devices import asarray_like
from ...core.typing import ArrayLike, HostArrayLike, TensorT
from ...files.picture import Picture
from ..backends import get_backend
from ..inputs.bands import band_frames, load_band
from ..inputs.dataarray_calls import giving_pixels, takes_dataarrays
from ..inputs.pictures import is_time_series

_MAX_ANISOTROPY = 1e9  # so that squared distances fit float32


@overload
def distance_transform(
    mask: HostArrayLike | Picture,
    *,
    spacing: Sequence[float] | None = None,
    workers: int | None = None,
) -> NDArray[np.float32]: ...
@overload
def distance_transform(
    mask: TensorT, *, spacing: Sequence[float] | None = None, workers: int | None = None
) -> TensorT: ...
@takes_dataarrays(giving_pixels)
def distance_transform(
    mask: ArrayLike | Picture, *, spacing: Sequence[float] | None = None, workers: int | None = None
) -> ArrayLike:
    """The exact Euclidean distance from each pixel to the nearest false one.

    As in SciPy's `distance_transform_edt`, distances run between the pixels' centers, and the
    image's frame is no boundary. If no pixel is false, every distance is infinite.

    Parameters
    ----------
    mask : array or Picture
        A 2-D or 3-D array, not on a GPU. Zero and masked pixels are false. A Dask array is read
        once now, and again as the lazy result is computed.
    spacing : sequence of float, optional
        The distance between pixels along each axis. The default is a `Picture`'s own, or else 1.
    workers : int, optional
        The number of threads. The default is every core.

    Returns
    -------
    distances : float32 array
        In the unit of `spacing`.

    Raises
    ------
    ValueError
        If `mask` is not 2-D or 3-D, or `spacing` is not one positive number for each axis.

    See Also
    --------
    watershed : Split shapes at the necks of their distance map.

    Examples
    --------
    >>> import smalti
    >>> smalti.distance_transform([[0, 1], [1, 1]], spacing=(3, 4))
    array([[0., 4.],
           [3., 5.]], dtype=float32)
    """
    if spacing is None and isinstance(mask, Picture):
        spacing = mask.spacing

    def measure(band: Any, inside: Any) -> Any:
        with get_backend(band, workers) as backend:
            values, raster = load_band(backend, band, "mask", inside, spacing)
            sides = raster.spacing[-raster.axes :]
            if max(sides) > _MAX_ANISOTROPY * min(sides):
                raise ValueError(
                    f"spacing {sides} has sides over {_MAX_ANISOTROPY:,.0f} times apart; "
                    "give them all in one unit"
                )
            # A picture's depth takes one of its sides, so as not to be the least.
            raster = raster._replace(spacing=(sides[0], *sides)[-3:])
            return asarray_like(backend.distance_transform(values, raster), band)

    found = [measure(*frame) for frame in band_frames(mask, "mask")]
    return np.stack(found) if is_time_series(mask) else found[0]
