"""Labels the connected components of a mask or of labels."""

from typing import Any, overload

from ...core.checks import check_int
from ...core.devices import asarray_like
from ...core.typing import ArrayLike, HostArrayLike, Labels, TensorT
from ...files.picture import Picture
from ..backends import get_backend
from ..inputs.bands import band_frames, load_band
from ..inputs.dataarray_calls import giving_pixels, takes_dataarrays
from ..inputs.labels import check_background
from ..inputs.pictures import is_time_series
from ..numbering import check_start_label, numbered_from
from ..regions.time_series import stack_labels


@overload
def connected_components(
    image: HostArrayLike | Picture,
    connectivity: int = 1,
    *,
    mask: ArrayLike | None = None,
    background: int | None = 0,
    start_label: int = 0,
    workers: int | None = None,
) -> Labels: ...
@overload
def connected_components(
    image: TensorT,
    connectivity: int = 1,
    *,
    mask: ArrayLike | None = None,
    background: int | None = 0,
    start_label: int = 0,
    workers: int | None = None,
) -> TensorT: ...
@takes_dataarrays(giving_pixels)
def connected_components(
    image: ArrayLike | Picture,
    connectivity: int = 1,
    *,
    mask: ArrayLike | None = None,
    background: int | None = 0,
    start_label: int = 0,
    workers: int | None = None,
) -> ArrayLike:
    """Label the connected components of a mask, or of each value of a label image.

    Neighbors of equal value are joined. Pixels that are false, 0 or negative are outside.

    Parameters
    ----------
    image : array or Picture
        A 2-D or 3-D mask, or whole numbers. A Dask array is read once now, and again as the lazy
        result is computed.
    connectivity : int
        Along how many axes neighbors may differ: 1 or 2 in a picture, for 4 or 8 neighbors, and
        1, 2 or 3 in a volume, for 6, 18 or 26.
    mask : bool array, optional
        Pixels where it is false are outside too.
    background : int or None
        The value that is outside. Pass None for labels in which 0 is a region, as smalti's are.
    start_label : {0, 1}
        The first component's number. The outside is one less.
    workers : int, optional
        The number of threads. The default is every core.

    Returns
    -------
    labels : int32 array
        The components, numbered in the raster order of their first pixels.

    Raises
    ------
    ValueError
        If `image` is not a 2-D or 3-D array of whole numbers, `mask` has another shape, or
        `connectivity` exceeds the number of axes.

    See Also
    --------
    relabel : Renumber labels without splitting them.

    Examples
    --------
    >>> import smalti
    >>> smalti.connected_components([[7, 0, 7], [7, 2, 2]])
    array([[ 0, -1,  1],
           [ 0,  2,  2]], dtype=int32)
    """
    background = check_background(background)
    start_label = check_start_label(start_label)

    def label(band: Any, inside: Any, first: int) -> Any:
        with get_backend(band, workers) as backend:
            values, raster = load_band(backend, band, "image", inside)
            steps = check_int(connectivity, "connectivity", 1, raster.axes)
            found = backend.connected_components(values, raster, steps, background, first)
            return asarray_like(found, band)

    frames = band_frames(image, "image", mask)
    if is_time_series(image):
        return numbered_from(stack_labels([label(*frame, 0) for frame in frames]), start_label)
    return label(*frames[0], start_label)
