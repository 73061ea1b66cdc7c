"""`polygons`: the outlines of any labels, as Shapely geometries."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.arrays import is_dataarray
from ...core.checks import check_float
from ...core.optional import import_optional
from ...core.typing import ArrayLike
from ...files.picture import Picture
from ...files.read.dataarrays import Axes, masked_where
from ..backends import get_backend
from ..inputs.dataarray_calls import Arguments, measuring, takes_dataarrays
from ..inputs.labels import without_background
from ..regions.picture_columns import georeference_of


def _on_the_map(function: Callable[..., Any], arguments: Arguments) -> Any:
    """Pass a `DataArray` on as a `Picture` with its georeferencing."""
    if not is_dataarray(labels := arguments["labels"]):
        return function(**arguments)
    pixels = measuring(lambda labels: labels[..., None], {"labels": labels})
    geotags = Axes.of(labels, "labels", None).georeference()
    return function(**arguments | {"labels": Picture(pixels, geotags=geotags)})


def _labels_of(picture: Picture) -> Any:
    if (bands := picture.pixels.shape[-1]) != 1:
        raise ValueError(f"labels has {bands} bands, so it is an image; segment it first")
    return masked_where(picture.pixels[..., 0], None if picture.mask is None else ~picture.mask)


@takes_dataarrays(_on_the_map)
def polygons(
    labels: ArrayLike | Picture,
    tolerance: float = 0.0,
    *,
    background: int | None = None,
    workers: int | None = None,
) -> np.ndarray:
    """Outline each label with a Shapely geometry. Needs the `geo` extra.

    The boundary between two regions is simplified once, for both. So at any tolerance every
    geometry is valid, neighbors have no gap or overlap, and no region, hole or piece is lost.

    Parameters
    ----------
    labels : (height, width) integer array, or Picture
        It may have gaps, and -1 is outside. A Dask array is read once, chunk by chunk.
    tolerance : float
        How far, in pixels, an outline may move. At 0 it follows the pixels' edges exactly.
    background : int, optional
        A label that is outside too, such as 0.
    workers : int, optional
        How many threads.

    Returns
    -------
    geometries : object array
        Row k has label k's `Polygon`; its `MultiPolygon`, if it has several 4-connected pieces; or
        an empty `Polygon`, if it has no pixel. x is the column and y the row, from the top left
        corner of the image. A georeferenced `DataArray` or `Picture` gives map coordinates.

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If `labels` are not 2-D, or `tolerance` is negative.
    ModuleNotFoundError
        If the `geo` extra is not installed.

    Examples
    --------
    >>> import smalti
    >>> for geometry in smalti.polygons([[0, 1, 1], [0, 0, 0]], background=0):
    ...     print(geometry)
    POLYGON EMPTY
    POLYGON ((1 0, 3 0, 3 1, 1 1, 1 0))
    """
    shapely = import_optional("shapely", "geo", "smalti.polygons")
    from .geometries import build_geometries, in_map_coordinates

    tolerance = check_float(tolerance, "tolerance", 0, math.inf)
    georeference = None
    if isinstance(labels, Picture):
        georeference = georeference_of(labels)
        labels = _labels_of(labels)
    labels = without_background(labels, background)
    with get_backend(labels, workers) as backend:
        array = backend.asarray(labels, "labels")
        if array.ndim != 2 or 0 in array.shape:
            raise ValueError(
                f"labels must be a 2-D array with pixels, not of shape {array.shape}; "
                "outline a volume or a time series one plane at a time"
            )
        found, geometries = build_geometries(backend.trace_outlines(array, tolerance))
    if georeference:
        geometries = in_map_coordinates(geometries, georeference, tolerance > 0)
    rows = np.full(found.max(initial=-1) + 1, shapely.Polygon(), object)
    rows[found] = geometries
    return rows
