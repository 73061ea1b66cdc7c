"""A table of each region's shape and intensity, with scikit-image's names and values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import check_no_gradient, expand_palette, shape_of
from ...core.checks import check_axes, check_spacing
from ...core.threads import check_workers
from ...core.typing import ArrayLike
from ...files.picture import Picture
from ..backends import get_backend
from ..backends.measures import Measures
from ..inputs.batch_labels import check_not_batch
from ..inputs.dataarray_calls import measuring, takes_dataarrays
from ..inputs.labels import (
    check_argument_order,
    check_background,
    check_integers,
    load_under,
    without_background,
)
from ..inputs.pictures import at_time, masked_pixels, time_points
from .picture_columns import annotate
from .properties import Properties, check_properties, needs_image
from .time_series import join_tables


def _columns(name: str, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    for index in np.ndindex(values.shape[1:]):
        yield "-".join(map(str, (name, *index))), np.ascontiguousarray(values[:, *index])


def table_of(
    measures: Measures,
    spacing: tuple[float, ...],
    is_gray: bool,
    names: list[str] | None = None,
    workers: int = 1,
) -> dict[str, np.ndarray]:
    """The columns of the checked properties `names`; by default, of an image's default ones."""
    if names is None:
        names = check_properties(None, spacing, True)
    properties = Properties(measures, spacing, names, workers)
    table: dict[str, np.ndarray] = {}
    for name in names:
        values = properties[name]
        table.update(_columns(name, values[..., 0] if is_gray and needs_image(name) else values))
    return table


@takes_dataarrays(measuring)
def region_table(
    labels: ArrayLike,
    image: ArrayLike | Picture | None = None,
    *,
    properties: Sequence[str] | None = None,
    background: int | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = -1,
    batched: bool | None = None,
    workers: int | None = None,
) -> dict[str, np.ndarray]:
    """Measure each region, as scikit-image's `regionprops_table` does.

    Parameters
    ----------
    labels : integer array, 2-D or 3-D
        Any integers, with or without gaps. Negative and masked ones are left out.
    image : array or Picture, optional
        The intensities: the shape of `labels`, with or without a channel axis. A `Picture` brings
        its voxel size and time axis, and by default gives the columns of `--table`.
    properties : sequence of str, optional
        By default all that apply, of `label`, `area`, `bbox`, `centroid`, `axis_major_length` and
        `axis_minor_length`; in 2-D `perimeter`, `eccentricity` and `orientation`; and with an image
        `intensity_mean`, `intensity_std`, `intensity_min` and `intensity_max`.
        On request there are also `area_convex`, `solidity`, `feret_diameter_max`,
        `equivalent_diameter_area`, `extent` and `euler_number`; in 2-D `moments_hu`; and with an
        image `centroid_weighted` and `intensity_median`.
    background : int, optional
        A label to leave out, such as scikit-image's 0. By default label 0 is a region too.
    spacing : sequence of float, optional
        The distance between pixels along each axis. `bbox` stays in pixels.
    channel_axis : int
        Where the channels are, if `image` has one more axis than `labels`.
    batched : False, optional
        Says that the labels are a volume's, although each slice counts from 0 as in a batch.
    workers : int, optional
        Threads to use. The table does not depend on it.

    Returns
    -------
    columns : dict of NumPy arrays
        A row for each label that occurs, in rising order, ready for `pandas.DataFrame`. A property
        with several values has the columns `name-0`, `name-1` and so on.

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If `image` does not match the labels' shape, or a property is unknown or needs an image that
        is not given.

    See Also
    --------
    reduce_regions : Compute one statistic of any array.

    Examples
    --------
    >>> import smalti
    >>> table = smalti.region_table([[0, 0, 7], [0, 0, 7]], properties=("label", "centroid"))
    >>> {name: column.tolist() for name, column in table.items()}
    {'label': [0, 7], 'centroid-0': [0.5, 0.5], 'centroid-1': [0.5, 2.0]}
    """
    background = check_background(background)
    if isinstance(image, Picture):
        return _picture_table(labels, image, properties, background, spacing, workers)
    if np.ma.isMaskedArray(labels):
        labels = without_background(labels, None)
    check_not_batch(labels, batched, "region_table on each image")
    check_argument_order(labels, image, "image", by_content=False)
    check_no_gradient(image, "image")
    with get_backend(labels, workers, beside=image) as backend:
        array = check_integers(backend.asarray(labels, "labels"), "labels")
        check_axes(array.shape, "labels")
        steps = check_spacing(spacing, array.ndim)[-array.ndim :]
        names = check_properties(properties, steps, image is not None)
        pixels = None
        if image is not None:
            pixels = load_under(backend, array, image, channel_axis, background)
        is_gray = image is not None and len(shape_of(expand_palette(image))) == array.ndim
        measures = backend.region_measures(array, pixels, background)
        return table_of(measures, steps, is_gray, names, check_workers(workers))


def _picture_table(
    labels: ArrayLike,
    picture: Picture,
    properties: Sequence[str] | None,
    background: int | None,
    spacing: Sequence[float] | None,
    workers: int | None,
) -> dict[str, np.ndarray]:
    """The table of each time point. By default it has the columns of `--table`."""
    if spacing is not None:
        picture = replace(picture, spacing=tuple(spacing), unit=None)
    tables = []
    for time, still in enumerate(time_points(picture)):
        pixels = masked_pixels(still)
        table = region_table(
            at_time(labels, "labels", picture, time),
            pixels[..., 0] if pixels.shape[-1] == 1 else pixels,
            properties=properties,
            background=background,
            spacing=picture.spacing,
            batched=False,
            workers=workers,
        )
        tables.append(table)
    columns = join_tables(tables) if picture.is_time_series else tables[0]
    return annotate(columns, picture) if properties is None else columns
