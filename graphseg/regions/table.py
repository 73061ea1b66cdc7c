"""A table of each region's shape and intensity, with scikit-image's names and values."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import check_no_gradient, expand_palette, shape_of
from ...core.checks import check_axes, check_spacing
from ...core.typing import ArrayLike
from ...files.picture import Picture
from ..backends import get_backend
from ..backends.base import Measures
from ..inputs.batch_labels import check_not_batch
from ..inputs.labels import check_argument_order, check_integers, load_under
from ..inputs.pictures import at_time, masked_pixels, time_points
from .picture_columns import annotate
from .time_series import join_tables

_SHAPES = (
    "label",
    "area",
    "bbox",
    "centroid",
    "perimeter",
    "axis_major_length",
    "axis_minor_length",
    "eccentricity",
    "orientation",
)
_INTENSITIES = ("intensity_mean", "intensity_std", "intensity_min", "intensity_max")
_OF_PICTURES = ("perimeter", "eccentricity", "orientation")


class _Regions:
    """Each property as a (regions,) or (regions, columns) array."""

    def __init__(self, measures: Measures, spacing: tuple[float, ...]) -> None:
        self._measures = measures
        self._spacing = np.array(spacing)
        self.label = measures.label
        self._axes = slice(3 - len(spacing), 3)

    @functools.cached_property
    def _covariance(self) -> np.ndarray:
        return self._measures.moments.covariance[:, self._axes, self._axes] * np.outer(
            self._spacing, self._spacing
        )

    @functools.cached_property
    def _variances(self) -> tuple[np.ndarray, np.ndarray]:
        """Along the minor and the major axis."""
        if len(self._spacing) == 3:
            values = np.linalg.eigvalsh(self._covariance).clip(0)
            return values[:, 0], values[:, -1]
        (yy, yx), (_, xx) = self._covariance.transpose(1, 2, 0)
        middle, reach = (yy + xx) / 2, np.hypot((yy - xx) / 2, yx)
        return (middle - reach).clip(0), middle + reach

    def _axis_length(self, variance: np.ndarray) -> np.ndarray:
        """Of the ellipse, or the ellipsoid, with that variance."""
        return np.sqrt(variance * (16 if len(self._spacing) == 2 else 20))

    def _orientation(self) -> np.ndarray:
        (yy, yx), (_, xx) = self._covariance.transpose(1, 2, 0)
        diagonal = np.where(yx > 0, math.pi / 4, -math.pi / 4)
        return np.where(yy == xx, diagonal, np.arctan2(2 * yx, yy - xx) / 2)

    def __getitem__(self, name: str) -> np.ndarray:
        match name:
            case "label":
                return self.label
            case "area":
                return self._measures.moments.area * self._spacing.prod()
            case "bbox":
                return self._measures.moments.boxes[..., self._axes].reshape(
                    len(self.label), 2 * len(self._spacing)
                )
            case "centroid":
                return self._measures.moments.centroid[:, self._axes] * self._spacing
            case "perimeter":
                return self._measures.perimeters * self._spacing[0]
            case "axis_minor_length":
                return self._axis_length(self._variances[0])
            case "axis_major_length":
                return self._axis_length(self._variances[1])
            case "eccentricity":
                minor, major = self._variances
                return np.sqrt(
                    1 - np.divide(minor, major, out=np.ones_like(major), where=major > 0)
                )
            case "orientation":
                return self._orientation()
        return getattr(self._measures.intensities, name.removeprefix("intensity_"))


def _check_properties(
    properties: Sequence[str] | None, axes: int, has_image: bool, is_isotropic: bool
) -> list[str]:
    def lacks(name: str) -> str | None:
        if name not in _SHAPES + _INTENSITIES:
            return f"is not one of {', '.join(_SHAPES + _INTENSITIES)}"
        if name in _INTENSITIES and not has_image:
            return "needs an image"
        if name in _OF_PICTURES and axes == 3:
            return "is defined only in 2-D"
        if name == "perimeter" and not is_isotropic:
            return "needs equal spacing along both axes"
        return None

    if properties is None:
        return [name for name in _SHAPES + _INTENSITIES if not lacks(name)]
    names = [properties] if isinstance(properties, str) else list(properties)
    for name in names:
        if reason := lacks(name):
            raise ValueError(f"properties has {name!r}, which {reason}")
    return names


def _columns(name: str, values: np.ndarray, is_flat: bool) -> Iterator[tuple[str, np.ndarray]]:
    if values.ndim == 1 or is_flat:
        yield name, values.reshape(-1)
    else:
        yield from (
            (f"{name}-{at}", column) for at, column in enumerate(np.ascontiguousarray(values.T))
        )


def table_of(
    measures: Measures, spacing: tuple[float, ...], is_gray: bool, names: list[str] | None = None
) -> dict[str, np.ndarray]:
    """The columns of the checked properties `names`; by default, of all that an image has."""
    if names is None:
        names = _check_properties(None, len(spacing), True, spacing[-2] == spacing[-1])
    regions = _Regions(measures, spacing)
    return dict(
        column
        for name in names
        for column in _columns(name, regions[name], is_gray and name in _INTENSITIES)
    )


def region_table(
    labels: ArrayLike,
    image: ArrayLike | Picture | None = None,
    *,
    properties: Sequence[str] | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = -1,
    batched: bool | None = None,
    workers: int | None = None,
) -> dict[str, np.ndarray]:
    """Measure each region, as scikit-image's `regionprops_table` does. Label 0 is a region too.

    Parameters
    ----------
    labels : integer array, 2-D or 3-D
        Any integers, with or without gaps. Negative ones are left out.
    image : array or Picture, optional
        The intensities: the shape of `labels`, with or without a channel axis. A `Picture` brings
        its voxel size and time axis, and by default gives the columns of `--table`.
    properties : sequence of str, optional
        By default all that apply, of `label`, `area`, `bbox`, `centroid`, `axis_major_length` and
        `axis_minor_length`; in 2-D `perimeter`, `eccentricity` and `orientation`; and with an image
        `intensity_mean`, `intensity_std`, `intensity_min` and `intensity_max`.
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

    Examples
    --------
    >>> import smalti
    >>> table = smalti.region_table([[0, 0, 7], [0, 0, 7]], properties=("label", "centroid"))
    >>> {name: column.tolist() for name, column in table.items()}
    {'label': [0, 7], 'centroid-0': [0.5, 0.5], 'centroid-1': [0.5, 2.0]}
    """
    if isinstance(image, Picture):
        return _picture_table(labels, image, properties, spacing, workers)
    check_not_batch(labels, batched, "region_table on each image")
    check_argument_order(labels, image, "image", by_content=False)
    check_no_gradient(image, "image")
    with get_backend(labels, workers, beside=image) as backend:
        array = check_integers(backend.asarray(labels, "labels"), "labels")
        check_axes(array.shape, "labels")
        steps = check_spacing(spacing, array.ndim)
        names = _check_properties(properties, array.ndim, image is not None, steps[1] == steps[2])
        pixels = None if image is None else load_under(backend, array, image, channel_axis)
        is_gray = image is not None and len(shape_of(expand_palette(image))) == array.ndim
        return table_of(
            backend.region_measures(array, pixels), steps[-array.ndim :], is_gray, names
        )


def _picture_table(
    labels: ArrayLike,
    picture: Picture,
    properties: Sequence[str] | None,
    spacing: Sequence[float] | None,
    workers: int | None,
) -> dict[str, np.ndarray]:
    """The table of each time point. With every property, it has the columns of `--table`."""
    if spacing is not None:
        picture = replace(picture, spacing=tuple(spacing), unit=None)
    tables = []
    for time, still in enumerate(time_points(picture)):
        pixels = masked_pixels(still)
        table = region_table(
            at_time(labels, "labels", picture, time),
            pixels[..., 0] if pixels.shape[-1] == 1 else pixels,
            properties=properties,
            spacing=picture.spacing,
            batched=False,
            workers=workers,
        )
        tables.append(table)
    columns = join_tables(tables) if picture.is_time_series else tables[0]
    return annotate(columns, picture) if properties is None else columns
