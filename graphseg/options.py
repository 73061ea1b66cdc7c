"""The options of `slic`, `hierarchy` and `segment`. The commands and the stamps read them too."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypedDict, get_args

import numpy as np

from ..core.arrays import check_array
from ..core.checks import MAX_PIXELS, check_choice, check_float, check_int, check_spacing
from ..core.options import Flag, Options, option
from ..core.typing import ArrayLike
from ..kernels.image.spec import UNIT
from ..kernels.slic.spec import Clustering
from .cuts import Cut
from .raster import Raster
from .weights import WEIGHTS, default_weight, find_weight
from .weights.base import Schedule, Weight
from .weights.function import WeightFunction
from .weights.learned import Learned

ChannelAxis = int | Literal["auto"] | None
ValueRange = Sequence[float] | Sequence[Sequence[float]] | np.ndarray
ImageType = Literal["photograph", "measurement"]
Distance = Literal["euclidean", "additive"]
Network = Literal["dinov2"]

DEFAULT_SUPERPIXELS = 400
FINER = 4  # with `refine`, `slic` starts from up to so many times as many superpixels
_NO_LAB = "convert2lab needs 3 channels, but image has {}; omit it"
_MAX_CHANNELS = 2**16


def image_type_of(is_photograph: bool) -> ImageType:
    return "photograph" if is_photograph else "measurement"


def _check_steps(spacing: Sequence[float], name: str) -> tuple[float, ...]:
    axes = 3 if check_array(spacing, name).size > 2 else 2
    return check_spacing(spacing, axes)[-axes:]


def _parse_steps(text: str) -> list[float]:
    try:
        return [float(step) for step in text.split(",")]
    except ValueError:
        raise ValueError(f"--spacing must be numbers and commas, like 2,1,1, not {text}") from None


def _check_range(value_range: ValueRange, name: str) -> ValueRange:
    """One (low, high), or one for each band, as plain floats."""
    try:
        ends = check_array(value_range, name).astype(float)
    except ValueError:  # ragged
        ends = np.empty(0)
    is_pairs = ends.ndim <= 2 and ends.shape[-1:] == (2,) and ends.size > 0
    if not (is_pairs and np.isfinite(ends).all() and (ends[..., 0] < ends[..., 1]).all()):
        raise ValueError(
            f"{name} must be (low, high) with low < high, or such a pair for each band, "
            f"not {value_range!r}"
        )
    return tuple(ends.tolist() if ends.ndim == 1 else map(tuple, ends.tolist()))


def _check_min_size(size: int, name: str) -> int:
    return min(check_int(size, name, 0), MAX_PIXELS)


def _check_weight(weight: str | WeightFunction, name: str) -> str | WeightFunction:
    return weight if callable(weight) else check_choice(weight, name, tuple(WEIGHTS))


def _check_schedule(schedule: float | Sequence[float], name: str) -> float | tuple[float, ...]:
    if isinstance(schedule, numbers.Real):
        return check_float(schedule, name, 0, 1)
    steps = check_array(schedule, name).astype(float)
    if steps.ndim != 1 or np.isnan(steps).any() or np.any(steps[1:] < steps[:-1]):
        raise ValueError(f"{name} must be a share from 0 to 1, or a list of rising thresholds")
    return tuple(steps.tolist())


@dataclass(frozen=True, kw_only=True)
class ImageOptions(Options):
    """How to read an image's pixels."""

    channel_axis: ChannelAxis = "auto"
    convert2lab: bool | None = None
    image_type: ImageType | None = option(
        None,
        partial(check_choice, choices=get_args(ImageType)),
        Flag("What the images are. By default as each file and its pixels say."),
    )
    spacing: Sequence[float] | None = option(
        None,
        _check_steps,
        Flag(
            "The distance between pixels. By default the file's voxel size.",
            metavar="[Z,]Y,X",
            type=str,
            parse=_parse_steps,
        ),
    )
    value_range: ValueRange | None = option(
        None,
        _check_range,
        Flag(
            "The values of black and white. By default each image's own.",
            metavar="LOW HIGH",
            type=tuple[float, float],
        ),
    )

    def check(self) -> None:
        super().check()
        if self.convert2lab and self.image_type == "measurement":
            raise ValueError('convert2lab is for photographs; omit it, or image_type="measurement"')

    def given_ranges(self, channels: int) -> np.ndarray | None:
        """The (channels, 2) `value_range`. Checks the options that depend on the channels."""
        if channels > _MAX_CHANNELS:
            raise ValueError(f"image has {channels} channels; check channel_axis")
        if self.convert2lab and channels not in (3, 4):
            raise ValueError(_NO_LAB.format(channels))
        if self.value_range is None:
            return None
        ranges = np.array(self.value_range, ndmin=2)
        if len(ranges) not in (1, channels):
            raise ValueError(
                f"value_range has {len(ranges)} pairs, but image has {channels} channels; "
                "give one pair for each, or one for all"
            )
        return np.broadcast_to(ranges, (channels, 2))

    def is_photograph(self, raster: Raster) -> bool | None:
        """Whether the options make the image a photograph. None leaves it to the pixels."""
        if self.image_type is not None:
            return self.image_type == "photograph"
        return True if self.convert2lab else None

    def works_in_lab(self, channels: int, is_photograph: bool) -> bool:
        """Whether the channels, less an opaque alpha, are converted from sRGB to Lab."""
        if self.convert2lab is None:
            return channels == 3 and is_photograph
        if self.convert2lab and channels != 3:
            raise ValueError(_NO_LAB.format(channels))
        return bool(self.convert2lab)


@dataclass(frozen=True, kw_only=True)
class GridOptions(ImageOptions):
    """The size and shape of the superpixels."""

    n_segments: int | None = option(
        None, partial(check_int, least=1), Flag("About how many superpixels to start from.")
    )
    region_size: float | None = option(
        None,
        partial(check_float, least=1, most=MAX_PIXELS),
        Flag("The side of a superpixel, in place of --n-segments.", metavar="PIXELS"),
    )
    min_size: int = option(
        0, _check_min_size, Flag("Merge regions that are smaller than this area.", metavar="PIXELS")
    )
    compactness: float = option(
        10.0, partial(check_float, least=1e-6, most=1e6), Flag("Higher gives squarer superpixels.")
    )
    refine: bool = option(
        False,
        lambda value, _: bool(value),
        Flag("Follow edges more closely. It takes longer."),
    )

    def check(self) -> None:
        super().check()
        if self.n_segments is not None and self.region_size is not None:
            raise ValueError("give n_segments or region_size, not both")


@dataclass(frozen=True, kw_only=True)
class SlicOptions(GridOptions):
    """The options of `slic`."""

    n_segments: int | None = option(
        None,
        partial(check_int, least=1),
        Flag("About how many.", short="-n", shown_default=str(DEFAULT_SUPERPIXELS)),
    )
    distance: Distance = option(
        "euclidean",
        partial(check_choice, choices=get_args(Distance)),
        Flag("How color and space combine."),
    )
    smoothing: int = option(1, partial(check_int, least=0))
    max_num_iter: int = option(5, partial(check_int, least=0))
    tolerance: float = option(0.01, partial(check_float, least=0, most=math.inf))
    every_pixel: bool = option(False, lambda value, _: bool(value))

    def clustering(self, channel_norm: float) -> Clustering:
        """The parameters of the k-means, for colors whose distance is divided by `channel_norm`."""
        return Clustering(
            step_cost=self.compactness * UNIT * channel_norm,
            additive=self.distance == "additive",
            iterations=self.max_num_iter,
            tolerance=self.tolerance,
            every_pixel=self.every_pixel,
        )


@dataclass(frozen=True, kw_only=True)
class HierarchyOptions(GridOptions):
    """The options of `hierarchy`."""

    weight: str | WeightFunction | None = option(
        None,
        _check_weight,
        Flag(
            "What merges regions. By default contrast for photographs, and else ward. "
            "With boundary, the images are boundary maps.",
            type=Literal[tuple(WEIGHTS)],
        ),
    )
    schedule: float | Sequence[float] | None = option(None, _check_schedule)
    features: Network | None = option(
        None,
        partial(check_choice, choices=get_args(Network)),
        Flag("Merge on a network's features, for whole objects. Needs the deep extra."),
    )

    def check(self) -> None:
        super().check()
        has_grid = self.n_segments is not None or self.region_size is not None
        if self.refine and self.weight == "boundary" and not has_grid:
            raise ValueError(
                'refine applies to SLIC\'s superpixels, and weight="boundary" starts from a '
                "watershed; omit refine, or give n_segments or region_size"
            )
        if self.features is not None and self.weight is not None:
            raise ValueError(
                f'features="{self.features}" has a weight of its own, which reads no boundary map; '
                "omit weight, boundary and affinities"
            )
        if self.schedule is None or self.weight is None:
            return
        if find_weight(self.weight).schedule is None:
            raise ValueError(
                f'weight="{self.weight}" merges in the exact greedy order; omit schedule'
            )

    @property
    def wanted_regions(self) -> int | None:
        """The number of regions in the cut to come, if it is known."""
        return None

    def is_photograph(self, raster: Raster) -> bool | None:
        stated = super().is_photograph(raster)
        if stated is None and self.features is not None:
            return True
        if stated is None and self.weight_for(raster, is_photograph=True).takes_measurements:
            return False
        return stated

    def weight_for(self, raster: Raster, is_photograph: bool) -> Weight:
        """The given weight, or the default for such an image."""
        if self.features is not None:
            return Learned()
        if self.weight is None:
            return default_weight(is_photograph, raster.is_volume)
        return find_weight(self.weight)

    def slic_for(self, raster: Raster, weight: Weight) -> SlicOptions:
        """The options of the finest level, with the weight's default grid if none was given."""
        n_segments, region_size = self.n_segments, self.region_size
        if n_segments is None and region_size is None:
            least = max(weight.n_segments, 2 * (self.wanted_regions or 0))
            if weight.region_size and _count_cells(raster, weight.region_size) >= least:
                region_size = weight.region_size
            else:
                n_segments = least
        return SlicOptions(
            n_segments=n_segments, region_size=region_size, compactness=self.compactness
        )

    def given_schedule(self) -> Schedule | None:
        if self.schedule is None:
            return None
        if isinstance(self.schedule, float):
            return Schedule(self.schedule)
        return Schedule(0.0, np.append(self.schedule, np.inf))


def _count_cells(raster: Raster, region_size: float) -> float:
    """About how many superpixels `region_size` gives inside the mask."""
    step = region_size * raster.finest_spacing
    axes = zip(raster.spacing, raster.shape, strict=True)
    sides = (min(max(step / length, 1), size) for length, size in axes)
    return raster.pixels_inside() / math.prod(sides)


@dataclass(frozen=True, kw_only=True)
class SegmentOptions(HierarchyOptions, Cut):
    """The options of `segment`."""

    @property
    def wanted_regions(self) -> int | None:
        return self.n_regions


LabelOptions = SlicOptions | SegmentOptions


class SideInputs(NamedTuple):
    """The arrays that a caller may give beside one image."""

    mask: Any = None
    superpixels: Any = None
    features: Any = None
    boundary: Any = None
    affinities: Any = None

    @property
    def has_boundary(self) -> bool:
        return self.boundary is not None or self.affinities is not None


class _GridKeywords(TypedDict, total=False):
    region_size: float | None
    min_size: int
    compactness: float
    refine: bool
    mask: ArrayLike | None
    spacing: Sequence[float] | None
    channel_axis: ChannelAxis
    image_type: ImageType | None
    convert2lab: bool | None
    value_range: ValueRange | None
    workers: int | None


class SlicKeywords(_GridKeywords, total=False):
    """The keywords of `slic`, for type checkers."""

    distance: Distance
    smoothing: int
    max_num_iter: int
    tolerance: float
    every_pixel: bool
    start_label: int


class HierarchyKeywords(_GridKeywords, total=False):
    """The keywords of `hierarchy`, for type checkers."""

    n_segments: int | None
    superpixels: ArrayLike | None
    features: ArrayLike | Network | None
    boundary: ArrayLike | None
    affinities: ArrayLike | None
    weight: str | WeightFunction | None
    schedule: float | Sequence[float] | None
