"""The properties of `region_table`: when each applies, and its formula from the `Measures`."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...kernels.measures.extents import Extents
from ...kernels.measures.hulls import Hulls, polygon_hulls
from ..backends.measures import Measures

_DEFAULTS = (
    "label",
    "area",
    "bbox",
    "centroid",
    "perimeter",
    "axis_major_length",
    "axis_minor_length",
    "eccentricity",
    "orientation",
    "intensity_mean",
    "intensity_std",
    "intensity_min",
    "intensity_max",
)
PROPERTIES = (
    *_DEFAULTS,
    "area_convex",
    "solidity",
    "feret_diameter_max",
    "equivalent_diameter_area",
    "extent",
    "euler_number",
    "moments_hu",
    "centroid_weighted",
    "intensity_median",
)
_OF_EXTENTS = {"label", "area", "bbox", "centroid", "equivalent_diameter_area", "extent"}
_OF_PICTURES = ("perimeter", "eccentricity", "orientation", "moments_hu")
_OF_SQUARE_PIXELS = ("perimeter", "moments_hu")


def needs_image(name: str) -> bool:
    """Such a property has a last axis of channels."""
    return name.startswith("intensity_") or name == "centroid_weighted"


def check_properties(
    properties: Sequence[str] | None, spacing: tuple[float, ...], has_image: bool
) -> list[str]:
    """The names, or the default ones that apply. `spacing` has a step for each axis."""

    def lacks(name: str) -> str | None:
        if name not in PROPERTIES:
            return f"is not one of {', '.join(PROPERTIES)}"
        if needs_image(name) and not has_image:
            return "needs an image"
        if name in _OF_PICTURES and len(spacing) == 3:
            return "is defined only in 2-D"
        if name in _OF_SQUARE_PIXELS and spacing[0] != spacing[1]:
            return "needs equal spacing along both axes"
        return None

    if properties is None:
        return [name for name in _DEFAULTS if not lacks(name)]
    names = [properties] if isinstance(properties, str) else list(properties)
    for name in names:
        if reason := lacks(name):
            raise ValueError(f"properties has {name!r}, which {reason}")
    return names


def _hu_moments(area: np.ndarray, covariance: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Hu's (1962) seven invariants. In `n21`, the powers are 2 for rows and 1 for columns."""
    (n20, n11), (_, n02) = covariance.transpose(1, 2, 0) / area
    n30, n21, n12, n03 = third.T / area**2.5
    a, b = n30 + n12, n21 + n03
    c, d = n30 - 3 * n12, 3 * n21 - n03
    e, f = a * (a**2 - 3 * b**2), b * (3 * a**2 - b**2)
    invariants = [
        n20 + n02,
        (n20 - n02) ** 2 + 4 * n11**2,
        c**2 + d**2,
        a**2 + b**2,
        c * e + d * f,
        (n20 - n02) * (a**2 - b**2) + 4 * n11 * a * b,
        d * e - c * f,
    ]
    return np.array(invariants).T


class Properties:
    """Each of the properties `names`, as an array whose first axis runs over the regions."""

    def __init__(
        self, measures: Measures, spacing: tuple[float, ...], names: list[str], workers: int
    ) -> None:
        self._measures = measures
        self._spacing = np.array(spacing)
        self._axes = slice(3 - len(spacing), 3)
        self._workers = workers
        if _OF_EXTENTS.issuperset(names):
            self._extents = measures.extents
        else:
            self._extents = Extents(measures.label, *measures.moments[:3])

    @cached_property
    def _covariance(self) -> np.ndarray:
        return self._measures.moments.covariance[:, self._axes, self._axes] * np.outer(
            self._spacing, self._spacing
        )

    @cached_property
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

    @cached_property
    def _hulls(self) -> Hulls:
        spacing = tuple(self._spacing.tolist())
        if len(spacing) == 2:
            return polygon_hulls(self._measures.outlines, spacing, self._workers)
        from ...kernels.measures.polyhedra import polyhedron_hulls  # SciPy is slow to import

        return polyhedron_hulls(self._measures.outlines, spacing, self._workers)

    def _weighted_centroid(self) -> np.ndarray:
        sums = self._measures.weighted_sums
        with np.errstate(invalid="ignore", divide="ignore"):
            return sums[:, 1:][:, self._axes] / sums[:, :1] * self._spacing[:, None]

    def __getitem__(self, name: str) -> np.ndarray:
        label, area, boxes, centroid = self._extents
        measures, ndim = self._measures, len(self._spacing)
        match name:
            case "label":
                return label
            case "area":
                return area * self._spacing.prod()
            case "bbox":
                return boxes[..., self._axes].reshape(len(label), 2 * ndim)
            case "centroid":
                return centroid[:, self._axes] * self._spacing
            case "equivalent_diameter_area":
                return (2 * ndim * self["area"] / math.pi) ** (1 / ndim)
            case "extent":
                return area / (boxes[:, 1] - boxes[:, 0]).prod(axis=1, dtype=float)
            case "perimeter":
                return measures.perimeters * self._spacing[0]
            case "euler_number":
                return measures.euler_numbers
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
            case "moments_hu":
                covariance = measures.moments.covariance[:, 1:, 1:]
                return _hu_moments(area, covariance, measures.third_moments)
            case "area_convex":
                return self._hulls.area * self._spacing.prod()
            case "solidity":
                return area / self._hulls.area
            case "feret_diameter_max":
                return self._hulls.diameter
            case "centroid_weighted":
                return self._weighted_centroid()
            case "intensity_median":
                return measures.medians
        return getattr(measures.intensities, name.removeprefix("intensity_"))
