"""Pictures of regions. Each function takes a 2-D image and its labels, and returns 8-bit RGB.

8-bit images keep their colors, and others are stretched over their value range. The first three
channels that hold a picture are shown, or one as gray. Pixels whose label is -1 or masked are dark
gray. Those of the `background` show the image, except in a mosaic.
"""

import numpy as np
from PIL import Image, ImageDraw

from ...core.arrays import check_image_array
from ...core.devices import asarray_like
from ...core.typing import Array, ArrayLike
from ...files.picture import Picture
from ..inputs.dataarray_calls import measuring, takes_dataarrays
from ..inputs.labels import check_argument_order, check_labels, without_background
from ..inputs.pictures import pixels_of
from .adjacency import region_graph
from .display import as_rgb
from .painting import paint
from .reducing import reduce_regions

Color = tuple[int, int, int]

_MASKED = 48
_LINE, _DOT = 1, 2
_YELLOW, _RED, _WHITE = (255, 235, 60), (230, 40, 40), (255, 255, 255)
_PIXELS_PER_BAND = 1 << 16  # which stay in the cache while they are outlined
_PIXELS_PER_LINE_WIDTH = 1200  # lines thicken on large images, to be seen when zoomed out


def _fill(canvas: np.ndarray, chosen: np.ndarray, color: Color) -> None:
    """`canvas[chosen] = color`, several times as fast, since a pixel is copied as one item."""
    item = np.empty(3, np.uint8)
    item[:] = color
    canvas.view("V3")[..., 0][chosen] = item.view("V3")[0]


def _canvas(
    image: ArrayLike | Picture, labels: ArrayLike, background: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """A fresh RGB copy of the image, and the labels."""
    check_argument_order(labels, image, "image")
    checked = check_labels(without_background(labels, background))
    array = check_image_array(pixels_of(image), "image")
    if len(checked.shape) != 2:
        raise ValueError("labels must be 2-D to be drawn; pass one slice of a volume")
    if array.shape[:2] != checked.shape:
        raise ValueError(
            f"image must have the labels' shape {checked.shape}, with any channels last, "
            f"not {array.shape}"
        )
    inside = checked.raster[0] >= 0
    if background is not None:
        is_background = np.ma.filled(np.asanyarray(labels) == background, False)
        inside = inside | (is_background & np.isfinite(np.atleast_3d(array)).all(axis=-1))
    canvas = as_rgb(array, inside).copy()
    _fill(canvas, ~inside, (_MASKED,) * 3)
    return canvas, checked.raster[0]


def _line_width(labels: np.ndarray) -> int:
    return max(round(min(labels.shape) / _PIXELS_PER_LINE_WIDTH), 1)


def _outline(canvas: np.ndarray, labels: np.ndarray, color: Color) -> np.ndarray:
    """Draw the region boundaries on the canvas, in place."""
    width, height = _line_width(labels), max(_PIXELS_PER_BAND // labels.shape[1], 1)
    for top in range(0, len(labels), height):
        band = labels[top : top + height]
        on_line = np.zeros(band.shape, bool)
        for reach in range(1, width + 1):
            below = labels[top + reach : top + reach + height]
            on_line[:, :-reach] |= band[:, reach:] != band[:, :-reach]
            on_line[: len(below)] |= below != band[: len(below)]
        _fill(canvas[top : top + height], on_line, color)
    return canvas


@takes_dataarrays(measuring)
def draw_mosaic(
    image: ArrayLike | Picture, labels: ArrayLike, *, background: int | None = None
) -> Array:
    """Each region in its mean color.

    Parameters
    ----------
    image : array or Picture
        A 2-D image, with any channels last.
    labels : (height, width) integer array
        Its regions. Pixels that are -1 are drawn dark gray.
    background : int, optional
        A label whose pixels show the plain image, such as the 0 around objects.

    Returns
    -------
    (height, width, 3) uint8 array
        The drawing, as the kind of array that `image` is.

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If `labels` are not 2-D, or `image` has another height or width.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> image = skimage.data.coffee()
    >>> smalti.draw_mosaic(image, smalti.slic(image)).shape
    (400, 600, 3)
    """
    canvas, regions = _canvas(image, labels, background)
    means = np.nan_to_num(reduce_regions(regions, canvas)).round().astype(np.uint8)
    return asarray_like(paint(regions, means, fill=_MASKED), image)


@takes_dataarrays(measuring)
def draw_boundaries(
    image: ArrayLike | Picture,
    labels: ArrayLike,
    *,
    color: Color = _YELLOW,
    background: int | None = None,
) -> Array:
    """The image, with lines between its regions.

    Parameters
    ----------
    image : array or Picture
        A 2-D image, with any channels last.
    labels : (height, width) integer array
        Its regions. Pixels that are -1 are drawn dark gray.
    color : three ints
        The lines' red, green and blue, from 0 to 255.
    background : int, optional
        A label whose pixels show the plain image, such as the 0 around objects.

    Returns
    -------
    (height, width, 3) uint8 array
        The drawing, as the kind of array that `image` is.

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If `labels` are not 2-D, or `image` has another height or width.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> image = skimage.data.coffee()
    >>> smalti.draw_boundaries(image, smalti.slic(image)).shape
    (400, 600, 3)
    """
    return asarray_like(_outline(*_canvas(image, labels, background), color), image)


@takes_dataarrays(measuring)
def draw_graph(
    image: ArrayLike | Picture,
    labels: ArrayLike,
    *,
    color: Color = _YELLOW,
    background: int | None = None,
) -> Array:
    """The image, with a dot at each region's centroid and a line to each of its neighbors.

    Parameters
    ----------
    image : array or Picture
        A 2-D image, with any channels last.
    labels : (height, width) integer array
        Its regions. Pixels that are -1 are drawn dark gray.
    color : three ints
        The lines' red, green and blue, from 0 to 255.
    background : int, optional
        A label whose pixels show the plain image, such as the 0 around objects.

    Returns
    -------
    (height, width, 3) uint8 array
        The drawing, as the kind of array that `image` is.

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If `labels` are not 2-D, or `image` has another height or width.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> image = skimage.data.coffee()
    >>> smalti.draw_graph(image, smalti.slic(image)).shape
    (400, 600, 3)
    """
    canvas, regions = _canvas(image, labels, background)
    graph, width = region_graph(regions), _line_width(regions)
    layer = Image.new("L", regions.shape[::-1])  # a byte a pixel is quicker to fetch than RGB
    pen, points = ImageDraw.Draw(layer), graph.centroid[:, ::-1].round()
    for line in points[graph.edges].reshape(-1, 4).tolist():
        pen.line(line, fill=_LINE, width=width)
    for point in points[graph.area > 0].tolist():
        pen.circle(point, 2 * width, fill=_DOT)
    marks = np.asarray(layer)
    _fill(canvas, marks == _LINE, color)
    _fill(canvas, marks == _DOT, _RED)
    return asarray_like(canvas, image)


@takes_dataarrays(measuring)
def draw_segmentation(
    image: ArrayLike | Picture, labels: ArrayLike, *, background: int | None = None
) -> Array:
    """The image, with each region outlined and tinted in a color of its own.

    Parameters
    ----------
    image : array or Picture
        A 2-D image, with any channels last.
    labels : (height, width) integer array
        Its regions. Pixels that are -1 are drawn dark gray.
    background : int, optional
        A label whose pixels show the plain image, such as the 0 around objects.

    Returns
    -------
    (height, width, 3) uint8 array
        The drawing, as the kind of array that `image` is.

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If `labels` are not 2-D, or `image` has another height or width.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> image = skimage.data.coffee()
    >>> smalti.draw_segmentation(image, smalti.segment(image)).shape
    (400, 600, 3)
    """
    canvas, regions = _canvas(image, labels, background)
    # Golden-ratio steps around the hue circle keep close numbers far apart in color.
    hues = np.arange(regions.max() + 1)[:, None] * 0.618034 + np.array([0, 1 / 3, 2 / 3])
    tints = (128 + 127 * np.cos(2 * np.pi * hues)).astype(np.uint8)
    is_outside = regions < 0
    np.floor_divide(
        canvas, 2, out=canvas, where=~is_outside[..., None] if is_outside.any() else True
    )
    canvas += paint(regions, tints // 2)
    return asarray_like(_outline(canvas, regions, _WHITE), image)
