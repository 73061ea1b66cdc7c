"""The watershed of a height map, from its minima or from markers."""

from typing import Any, overload

import numpy as np

from ...core.arrays import is_dask
from ...core.devices import asarray_like, asnumpy
from ...core.typing import Array, ArrayLike, HostArrayLike, Labels, TensorT
from ...files.picture import Picture
from ...kernels.morphology.cpu.flooding import flood
from ..backends import get_backend
from ..backends.base import Backend
from ..inputs.bands import band_frames
from ..inputs.dataarray_calls import giving_pixels, takes_dataarrays
from ..inputs.images import load_pixels
from ..inputs.merging import first_lazy
from ..inputs.pictures import at_time, is_time_series
from ..inputs.side_arrays import GivenArrays
from ..numbering import check_start_label, numbered_from
from ..options import HierarchyOptions
from ..raster import Labeling, Raster
from ..regions.time_series import stack_labels

_MAX_MARKER = 2**31 - 2


def find_watershed(backend: Backend, heights: Any, raster: Raster, markers: Any) -> Labeling:
    """The watershed's driver. `heights` and `markers` are as `Backend.find_basins` takes them."""
    basins, marks = backend.find_basins(heights, raster, markers, "heights")
    if markers is None:
        return basins
    if len(marks) > 1 and not marks.all():
        passes = backend.measure_boundaries(basins, raster, heights, takes_greater=True)
        marks = flood(marks, asnumpy(passes.edges), asnumpy(passes.least))
    return backend.renumber(basins, [marks])


def _as_int32(markers: Array) -> Labels:
    if np.ma.isMaskedArray(markers):
        markers = markers.filled(0)
    if np.can_cast(markers.dtype, np.int32):
        return markers.astype(np.int32, copy=False)
    if markers.size and int(markers.max()) > _MAX_MARKER:
        raise ValueError("markers must be under 2³¹ - 1; renumber them with smalti.relabel")
    return (markers if markers.dtype.kind == "u" else markers.clip(0)).astype(np.int32)


def _check_markers(backend: Backend, given: ArrayLike, shape: tuple[int, ...]) -> Labels:
    markers: Any = backend.asarray(
        np.ma.filled(given, 0) if np.ma.isMaskedArray(given) else given, "markers"
    )
    if markers.dtype.kind not in "iu" or markers.shape != shape:
        raise ValueError(
            f"markers must be integers of the shape of heights, {shape}, not {markers.dtype} of "
            f"shape {markers.shape}; number a mask with connected_components(mask, start_label=1)"
        )
    if is_dask(markers):
        return markers.map_blocks(_as_int32, meta=np.empty((0,) * len(shape), np.int32))
    return _as_int32(markers)


def _watershed(heights: Any, markers: Any, mask: Any, workers: int | None) -> Any:
    with get_backend(heights, workers, beside=first_lazy(heights, markers, mask)) as backend:
        if len(shape := np.shape(heights)) not in (2, 3):
            raise ValueError(f"heights must have 2 or 3 axes, not shape {tuple(shape)}")
        pixels, hidden = load_pixels(backend, heights, None)
        seeds = None if markers is None else _check_markers(backend, markers, pixels.shape[:-1])
        given = GivenArrays(pixels, False, hidden, mask, None, None, pixels[None, ..., 0])
        inputs = backend.load_merge_inputs(given, HierarchyOptions())
        if inputs.raster.all_masked:
            found = backend.no_labels(inputs.raster, 1)
        else:
            found = find_watershed(backend, inputs.boundary, inputs.raster, seeds)
        return asarray_like(backend.export(found, inputs.raster), heights)


@overload
def watershed(
    heights: HostArrayLike | Picture,
    markers: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    start_label: int = 0,
    workers: int | None = None,
) -> Labels: ...
@overload
def watershed(
    heights: TensorT,
    markers: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    start_label: int = 0,
    workers: int | None = None,
) -> TensorT: ...
@takes_dataarrays(giving_pixels)
def watershed(
    heights: ArrayLike | Picture,
    markers: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    start_label: int = 0,
    workers: int | None = None,
) -> ArrayLike:
    """Cut a height map into its catchment basins: those of its minima, or of markers.

    Each pixel drains to its lowest neighbor across a face, and on a plateau toward the nearest
    outlet. With markers, each basin that has none then joins another over its lowest pass.

    Parameters
    ----------
    heights : array or Picture
        2-D or 3-D, of any real dtype. An array on a GPU is worked on there, and a Dask array chunk
        by chunk, with the same result.
    markers : integer array, optional
        Its positive pixels are the seeds, and their basins keep their numbers.
    mask : array, optional
        True where pixels are to be labeled. Other pixels have no effect, and may be NaN.
    start_label : {0, 1}
        With 1, basins count from 1, and 0 is outside the mask. Markers keep their numbers.
    workers : int, optional
        Threads to use. The labels do not depend on it.

    Returns
    -------
    labels : int32 array
        `0..n-1` in raster order, and -1 outside the mask. With markers, their numbers; and 0 on an
        island of the mask that has none.

    Raises
    ------
    ValueError
        If `heights` has NaN or infinity inside the mask, or `markers` are not integers of its
        shape.

    See Also
    --------
    seeded_watershed : Grow markers through the hierarchy of a color image.
    segment : Merge the basins of a boundary map into cells.

    References
    ----------
    J. Cousty, G. Bertrand, L. Najman and M. Couprie, "Watershed cuts: minimum spanning forests and
    the drop of water principle", IEEE TPAMI, 2009.

    Examples
    --------
    >>> import smalti
    >>> smalti.watershed([[0, 5, 5, 1, 3, 2]])
    array([[0, 0, 1, 1, 1, 2]], dtype=int32)
    >>> smalti.watershed([[0, 5, 5, 1, 3, 2]], [[7, 0, 0, 0, 0, 4]])
    array([[7, 7, 4, 4, 4, 4]], dtype=int32)
    """
    start_label = check_start_label(start_label)
    results = []
    for time, (band, inside) in enumerate(band_frames(heights, "heights", mask)):
        own = (
            at_time(markers, "markers", heights, time) if isinstance(heights, Picture) else markers
        )
        results.append(_watershed(band, own, inside, workers))
    if markers is None:
        labels = stack_labels(results) if is_time_series(heights) else results[0]
        return numbered_from(labels, start_label)
    labels = np.stack(results) if is_time_series(heights) else results[0]
    return labels.clip(0) if start_label else labels
