"""The options of `slic` and `hierarchy`, and their checks."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from ..core.arrays import check_array
from ..core.checks import MAX_PIXELS, check_choice, check_float, check_int
from ..core.typing import ArrayLike
from ..kernels.image.spec import UNIT
from ..kernels.slic.spec import Clustering
from .types import RegionGraph

ChannelAxis = int | Literal["auto"] | None
ValueRange = Sequence[float] | Sequence[Sequence[float]] | np.ndarray

_NO_LAB = "convert2lab needs 3 channels, but image has {}; omit it"
_MAX_CHANNELS = 2**16


class ImageOptions(NamedTuple):
    """The options that say how to read an image's pixels. `check_images` checks them."""

    mask: ArrayLike | None = None
    spacing: Sequence[float] | None = None
    convert2lab: bool | None = None
    value_range: ValueRange | None = None
    for_ward: bool | None = False  # None if that depends on the image

    def given_ranges(self, channels: int) -> np.ndarray | None:
        """Check the options that depend on the channels, and return (channels, 2) ranges."""
        if channels > _MAX_CHANNELS:
            raise ValueError(f"image has {channels} channels; check channel_axis")
        if self.convert2lab and channels not in (3, 4):
            raise ValueError(_NO_LAB.format(channels))
        if self.value_range is None:
            return None
        ranges = np.array(check_range(self.value_range), ndmin=2)
        if len(ranges) not in (1, channels):
            raise ValueError(
                f"value_range has {len(ranges)} pairs, but image has {channels} channels; "
                "give one pair for each, or one for all"
            )
        return np.broadcast_to(ranges, (channels, 2))

    def is_photograph(self, depth: int) -> bool | None:
        """What the options say; None leaves it to the pixels. Ward's weight takes bands as such."""
        if self.convert2lab:
            return True
        return False if self.for_ward or (self.for_ward is None and depth > 1) else None

    def works_in_lab(self, channels: int, is_photograph: bool) -> bool:
        """`channels` leaves out an opaque alpha."""
        if self.convert2lab and channels != 3:
            raise ValueError(_NO_LAB.format(channels))
        if self.convert2lab is not None:
            return bool(self.convert2lab)
        return channels == 3 and is_photograph


def check_range(value_range: ValueRange) -> ValueRange:
    """One (low, high), or one for each band, as plain floats."""
    try:
        ends = check_array(value_range, "value_range").astype(float)
    except ValueError:  # ragged
        ends = np.empty(0)
    if (
        ends.ndim > 2
        or ends.shape[-1:] != (2,)
        or not ends.size
        or not np.isfinite(ends).all()
        or (ends[..., 0] >= ends[..., 1]).any()
    ):
        raise ValueError(
            "value_range must be (low, high) with low < high, or such a pair for each band, "
            f"not {value_range!r}"
        )
    return tuple(ends.tolist() if ends.ndim == 1 else map(tuple, ends.tolist()))


DEFAULT_SUPERPIXELS = 400


class SlicOptions(NamedTuple):
    """The options of `slic` that do not describe the image."""

    n_segments: int | None
    compactness: float
    distance: str = "euclidean"
    smoothing: int = 1
    max_num_iter: int = 5
    tolerance: float = 0.01
    every_pixel: bool = False
    region_size: float | None = None
    min_size: int = 0

    def checked(self) -> "SlicOptions":
        count, size = self.n_segments, self.region_size
        if count is not None and size is not None:
            raise ValueError("give n_segments or region_size, not both")
        return SlicOptions(
            None if count is None else check_int(count, "n_segments", 1),
            check_float(self.compactness, "compactness", 1e-6, 1e6),
            check_choice(self.distance, "distance", ("euclidean", "additive")),
            check_int(self.smoothing, "smoothing", 0),
            check_int(self.max_num_iter, "max_num_iter", 0),
            check_float(self.tolerance, "tolerance", 0, np.inf),
            bool(self.every_pixel),
            None if size is None else check_float(size, "region_size", 1, MAX_PIXELS),
            min(check_int(self.min_size, "min_size", 0), MAX_PIXELS),
        )

    def for_clustering(self, channel_norm: float) -> Clustering:
        """The parameters of the k-means, for colors whose distance is over `channel_norm`."""
        step_cost, is_additive = self.compactness * UNIT * channel_norm, self.distance == "additive"
        return Clustering(
            step_cost, is_additive, self.max_num_iter, self.tolerance, self.every_pixel
        )


WeightFunction = Callable[[RegionGraph], ArrayLike]
Weight = Literal["contrast", "ward", "color", "boundary"] | WeightFunction


def check_weight(weight: Weight | None) -> Weight | None:
    if weight is not None and not callable(weight):
        check_choice(weight, "weight", ("contrast", "ward", "color", "boundary"))
    return weight


class Schedule(NamedTuple):
    """How the threshold rises: until `share` of the candidates pass, or through `steps`."""

    share: float
    steps: np.ndarray
    mutual: bool = False  # only mutual best fits merge, and each round takes a step


def check_schedule(schedule: float | Sequence[float]) -> Schedule:
    if isinstance(schedule, numbers.Real):
        return Schedule(check_float(schedule, "schedule", 0, 1), np.empty(0))
    steps = check_array(schedule, "schedule").astype(float)
    if steps.ndim != 1 or np.isnan(steps).any() or np.any(steps[1:] < steps[:-1]):
        raise ValueError("schedule must be a share from 0 to 1, or a list of rising thresholds")
    return Schedule(0.0, np.append(steps, np.inf))


class GhsOptions(NamedTuple):
    """The checked options of `hierarchy` that do not describe the image. None is left to it."""

    slic: SlicOptions
    weight: Weight | None = None
    schedule: Schedule | None = None
    n_regions: int | None = None  # of the cut to come, which needs enough superpixels


def check_ghs_options(
    given: Mapping[str, Any], n_regions: int | None
) -> tuple[ImageOptions, GhsOptions]:
    """Split and check every keyword of `hierarchy`."""
    weight, schedule = check_weight(given["weight"]), given["schedule"]
    if weight is None and not (given.get("boundary") is None and given.get("affinities") is None):
        weight = "boundary"
    if weight == "boundary" and schedule is not None:
        raise ValueError('weight="boundary" merges in the exact greedy order; omit schedule')
    slic = SlicOptions(
        given["n_segments"],
        given["compactness"],
        region_size=given["region_size"],
        min_size=given["min_size"],
    )
    for_ward = None if weight is None else weight == "ward"
    image = given["mask"], given["spacing"], given["convert2lab"], given["value_range"], for_ward
    schedule = None if schedule is None else check_schedule(schedule)
    return ImageOptions(*image), GhsOptions(slic.checked(), weight, schedule, n_regions)


ARRAY_KEYWORDS = ("superpixels", "features", "boundary", "affinities")  # of one image alone


class ImageKeywords(TypedDict, total=False):
    """The keywords that `slic` and `hierarchy` share, for type checkers."""

    region_size: float | None
    min_size: int
    compactness: float
    mask: ArrayLike | None
    spacing: Sequence[float] | None
    channel_axis: ChannelAxis
    convert2lab: bool | None
    value_range: ValueRange | None
    workers: int | None


class SlicKeywords(ImageKeywords, total=False):
    distance: Literal["euclidean", "additive"]
    smoothing: int
    max_num_iter: int
    tolerance: float
    every_pixel: bool


class HierarchyKeywords(ImageKeywords, total=False):
    n_segments: int | None
    superpixels: ArrayLike | None
    features: ArrayLike | None
    boundary: ArrayLike | None
    affinities: ArrayLike | None
    weight: Weight | None
    schedule: float | Sequence[float] | None
