"""A table of each region's shape and intensity, with scikit-image's names and values."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from ..core.arrays import as_kernel_array, check_image_array, check_no_gradient, is_dask, shape_of
from ..core.checks import check_raster_shape, check_spacing
from ..core.threads import check_workers
from ..core.typing import ArrayLike
from ..kernels.labels.cpu.intensities import Intensities, describe_regions
from ..kernels.labels.cpu.regions import Members, list_members
from ..kernels.labels.cpu.shapes import Moments, region_moments, region_perimeters
from .inputs.batch_labels import check_not_batch
from .inputs.labels import (
    CheckedLabels,
    aligned_with,
    as_labels,
    check_argument_order,
    extremes_of,
    integer_labels,
    labels_of_count,
)
from .regions import relabel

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


class Measures(Protocol):
    """What the columns are made from, with a row for each label that occurs."""

    @property
    def label(self) -> np.ndarray: ...
    @property
    def moments(self) -> Moments: ...
    @property
    def intensities(self) -> Intensities: ...
    @property
    def perimeters(self) -> np.ndarray: ...


class _InMemory:
    """`Measures`, each computed when it is asked for."""

    def __init__(self, given: np.ndarray, pixels: np.ndarray | None, workers: int) -> None:
        self._pixels, self._workers = pixels, workers
        self.labels, self.label, self._members = _group_pixels(given, workers)

    @functools.cached_property
    def moments(self) -> Moments:
        return region_moments(self._members, self.labels.raster.shape, self._workers)

    @functools.cached_property
    def intensities(self) -> Intensities:
        assert self._pixels is not None
        values = as_kernel_array(self._pixels).reshape(self.labels.raster.size, -1)
        return describe_regions(values, self._members, self._workers)

    @property
    def perimeters(self) -> np.ndarray:
        lengths = region_perimeters(self.labels.raster[0], self.labels.n_regions)
        return lengths if len(lengths) == len(self.label) else lengths[self.label]


class _Regions:
    """Each property as a (regions,) or (regions, columns) array."""

    def __init__(self, measures: Measures, spacing: tuple[float, ...]) -> None:
        self._measures, self._spacing, self.label = measures, np.array(spacing), measures.label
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
            case "axis_minor_length" | "axis_major_length":
                return self._axis_length(self._variances[name == "axis_major_length"])
            case "eccentricity":
                minor, major = self._variances
                return np.sqrt(
                    1 - np.divide(minor, major, out=np.ones_like(major), where=major > 0)
                )
            case "orientation":
                return self._orientation()
        return getattr(self._measures.intensities, name.removeprefix("intensity_"))


def _group_pixels(given: np.ndarray, workers: int) -> tuple[CheckedLabels, np.ndarray, Members]:
    """The labels as the kernels take them, those that occur, and the runs of each of these."""
    least, most = extremes_of(given)
    ids = None
    if least < -1 or most >= given.size:
        ids = np.unique(given)
        ids, given = ids[ids >= 0], relabel(given)
        labels = as_labels(given)
    else:
        labels = labels_of_count(given, most + 1)
    spans, offsets = list_members(labels.raster, labels.n_regions, workers)
    used = np.flatnonzero(offsets[1:] > offsets[:-1])
    members = Members(spans, np.append(offsets[used], offsets[-1]))
    return labels, used if ids is None else ids, members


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
        return (
            "needs equal spacing along both axes"
            if name == "perimeter" and not is_isotropic
            else None
        )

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
    image: ArrayLike | None = None,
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
    image : array, optional
        The intensities: the shape of `labels`, with or without a channel axis.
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
    check_not_batch(labels, batched, "region_table on each image")
    check_argument_order(labels, image, "image")
    check_no_gradient(image, "image")
    axes = len(shape_of(labels))
    if not (is_lazy := is_dask(labels) or is_dask(image)) or axes not in (2, 3):
        check_raster_shape(shape_of(labels), "labels")
    steps = check_spacing(spacing, axes)
    names = _check_properties(properties, axes, image is not None, steps[1] == steps[2])
    array = image if image is None or is_dask(image) else check_image_array(image, "image")
    is_gray = array is not None and len(shape_of(array)) == axes
    measures: Measures
    if is_lazy:
        from .tiled import api

        measures = api.measures(
            labels, image if np.ma.isMaskedArray(image) else array, channel_axis
        )
    else:
        given = integer_labels(labels)
        pixels = (
            None if array is None else aligned_with(given.shape, np.asarray(array), channel_axis)
        )
        measures = in_memory = _InMemory(given, pixels, check_workers(workers))
        if image is not None:
            in_memory.labels.check_unmasked(image, "image", channel_axis)
    return table_of(measures, steps[-axes:], is_gray, names)
