"""Each image's value ranges, and whether it is a photograph: one rule for every device.

The rule runs on the host, on a sample of the pixels. Only the search for extremes reads them all.
`docs/image-rules.md` states it.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...core.typing import Array
from ...kernels.image import range_rule as rule
from ...kernels.image.sampling import sample_pixels

_VALUES_AT_ONCE = 2**20  # of the samples of a batch


class PixelSource(Protocol):
    """A batch of images of one shape, with one mask, on any device."""

    @property
    def pixels(self) -> Array:
        """(images, depth, height, width, channels), contiguous."""

    @property
    def mask(self) -> np.ndarray: ...

    def take(self, images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """The values at flat `pixels`, as (images, pixels, channels) on the host."""

    def extremes(self, images: np.ndarray, bands: slice, fences: np.ndarray | None) -> np.ndarray:
        """`find_extremes` of some bands of some images."""

    def scan(self, statistics: "ImageStatistics | None") -> np.ndarray:
        """The unfenced `extremes` of all. It may fill in `statistics` for photographs."""

    def select(self, images: slice | np.ndarray, channels: int) -> tuple[Any, Any, Any]:
        """The `pixels`, `all_channels` and `device_mask` of an `ImageGroup`."""


class ImageStatistics(NamedTuple):
    """What the rule finds, with a row for each image."""

    ranges: np.ndarray  # (images, channels, 2)
    is_photograph: np.ndarray
    is_opaque: np.ndarray  # the last channel is an alpha that can be left out
    has_outliers: np.ndarray  # a value may lie over one range beyond its range

    @classmethod
    def empty(cls, images: int, channels: int) -> "ImageStatistics":
        flags = np.zeros(images, bool), np.zeros(images, bool), np.zeros(images, bool)
        return cls(np.zeros((images, channels, 2)), *flags)

    def put(self, images: np.ndarray, found: "ImageStatistics") -> None:
        for rows, new in zip(self, found, strict=True):
            rows[images] = new


def _sorted(values: np.ndarray) -> np.ndarray:
    ordered = np.array(values, order="C")
    ordered.sort()
    return ordered


def _trimmed_range(ordered: np.ndarray) -> np.ndarray:
    """The ends of sorted values, once the trimmed share is left out."""
    cut = int(ordered.shape[-1] * rule.TRIMMED_SHARE)
    return ordered[..., [cut, -1 - cut]].astype(float)


def _in_spans(values: np.ndarray, trimmed: np.ndarray) -> np.ndarray:
    """`values` from 0 to 1 across the trimmed range, and clipped to it."""
    low, span = trimmed[..., :1] / 2, trimmed[..., 1:] / 2 - trimmed[..., :1] / 2
    scaled = values / 2
    scaled -= low.astype(scaled.dtype)
    scaled /= np.where(span > 0, span, np.inf).astype(scaled.dtype)
    return scaled.clip(0, 1, out=scaled)


class _Sample:
    """The same pixels of some images of a source, as (images, channels, pixels) `values`."""

    def __init__(self, source: PixelSource, images: np.ndarray) -> None:
        self.source, self.images = source, images
        pixels = math.prod(source.pixels.shape[1:4])
        self.pixels = sample_pixels(pixels, source.mask, rule.sample_size(pixels))
        self.values = self._take(images, self.pixels)

    def _take(self, images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        taken = self.source.take(images, pixels).swapaxes(1, 2)
        return taken.astype(np.promote_types(taken.dtype, np.float32), order="C")

    def triples(
        self, chosen: np.ndarray, trimmed: np.ndarray, lag: int, every: int = 1
    ) -> list[np.ndarray]:
        """Pixels diagonally `lag` before, at and after one in `every` sampled, in `_in_spans`."""
        _, _, height, width, _ = self.source.pixels.shape
        down, across = min(lag, (height - 1) // 2), min(lag, (width - 1) // 2)
        sampled = self.pixels[: -(-len(self.pixels) // every)]
        row, x = np.divmod(sampled, width)
        y = row % height
        row += y.clip(down, height - 1 - down) - y
        middles = row * width + x.clip(across, width - 1 - across)
        pixels = middles + np.array([[-1], [0], [1]]) * (down * width + across)
        if self.source.mask.size:
            is_inside = self.source.mask.take(pixels).all(axis=0)
            pixels = pixels[:, is_inside] if is_inside.any() else np.tile(sampled, (3, 1))
        taken = self._take(self.images[chosen], pixels.reshape(-1))
        return np.split(_in_spans(taken, trimmed), 3, axis=2)

    def fences(self, trimmed: np.ndarray) -> np.ndarray:
        """The bounds past which a value is an outlier."""
        distance = rule.fence_distance(math.prod(self.source.pixels.shape[1:4]))
        return trimmed + distance * (trimmed[..., 1:] - trimmed[..., :1]) * [-1, 1]

    @property
    def far_lag(self) -> int:
        return max(math.isqrt(math.prod(self.source.pixels.shape[2:4])) // rule.LAGS_PER_SIDE, 2)


def _curvature(triples: list[np.ndarray]) -> np.ndarray:
    """The mean absolute second difference: noise at any lag, and edges too at a long one."""
    return abs(triples[0] - 2 * triples[1] + triples[2]).mean(axis=2)


def _shared_ranges(
    sample: _Sample, ordered: np.ndarray, ends: np.ndarray, channels: int
) -> np.ndarray:
    """The extremes of the first `channels` within the fences, unless the background is blank."""
    trimmed, ranges = _trimmed_range(ordered), ends[:, :2].copy()
    fences = sample.fences(trimmed)
    chosen = np.flatnonzero((ends[:, 0] < fences[:, 0]) | (ends[:, 1] > fences[:, 1]))
    if len(chosen):
        near, far = (
            _curvature(sample.triples(chosen, trimmed[chosen, None], lag, 4))[:, :channels].mean(
                axis=1
            )
            for lag in (1, sample.far_lag)
        )
        chosen = chosen[far > np.maximum(rule.MAX_BLANK_GROWTH * near, rule.MAX_BLANK_CURVATURE)]
    if len(chosen):
        found = sample.source.extremes(sample.images[chosen], slice(channels), fences[chosen])
        ranges[chosen] = found[:, :2]
    return ranges


def _has_eight_bits(values: np.ndarray) -> np.ndarray:
    """Whether each image's trimmed range could be 8-bit numbers, in any units."""
    ordered = _sorted(values)
    cut = int(ordered.shape[2] * rule.TRIMMED_SHARE)
    trimmed = ordered[..., cut : ordered.shape[2] - cut]
    steps = np.diff(trimmed)
    step = np.where(steps > 0, steps, np.inf).min(axis=2, initial=np.inf)
    reach = trimmed[..., -1] - np.minimum(trimmed[..., 0], 0)
    return (reach <= rule.MAX_DISPLAY_VALUE * step.astype(float)).all(axis=1)


def _least_cosine(rows: np.ndarray) -> np.ndarray:
    """The least cosine between two of each image's (images, channels, n) rows; 0 for zeros."""
    products = rows @ rows.swapaxes(1, 2)
    lengths = np.sqrt(np.einsum("nii->ni", products)) + 1e-9
    return (products / (lengths[:, :, None] * lengths[:, None])).min(axis=(1, 2))


def _has_unrelated_channels(sample: _Sample, chosen: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Whether two of the first three channels share neither their values nor their fine detail."""
    values = _in_spans(sample.values[chosen, :3], ranges[chosen, None]).astype(float)
    values -= values.mean(axis=2, keepdims=True)
    is_unrelated = _least_cosine(values) < rule.MIN_CORRELATION
    if is_unrelated.any():
        suspects = chosen[is_unrelated]
        before, at, after = sample.triples(suspects, ranges[suspects, None], rule.DETAIL_LAG)
        signs = np.sign(np.concatenate([at - before, after - at], axis=2)[:, :3])
        is_unrelated[is_unrelated] = _least_cosine(signs) < rule.MIN_DETAIL_CORRELATION
    return is_unrelated


def _is_photograph(
    sample: _Sample, channels: int, ordered: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    """For one or three channels. `ordered` is all their sampled values, sorted."""
    values, is_gray = sample.values[:, :channels], channels == 1
    low, high = ranges.T
    median = ordered[:, (ordered.shape[1] - 1) // 2] - low
    is_raw = (high > rule.MAX_DISPLAY_VALUE) & (is_gray | (low > rule.MAX_BLACK * high))
    is_other = is_raw | (median < rule.DARK_MEDIAN * (high - low))
    if is_other.any():
        is_other[is_other] = ~_has_eight_bits(values[is_other])
    is_dim = (median < rule.DIM_MEDIAN * (high - low)) & ~is_other
    if is_dim.any() and not is_gray:
        is_other[is_dim] = _has_unrelated_channels(sample, np.flatnonzero(is_dim), ranges)
    return ~is_other


def _band_ranges(sample: _Sample, chosen: np.ndarray, channels: int) -> np.ndarray:
    """A range for each band: percentiles of its inliers, widened if it is blank or noise."""
    ordered = _sorted(sample.values[chosen])
    trimmed, size = _trimmed_range(ordered), ordered.shape[2]
    fences = sample.fences(trimmed)
    first, stop = (ordered < fences[..., :1]).sum(2), (ordered <= fences[..., 1:]).sum(2)
    cut = ((stop - first) * rule.STRETCH_SHARE).astype(int)
    ranks = np.stack([first + cut, stop - 1 - cut], axis=2).clip(0, size - 1)
    ranges = np.take_along_axis(ordered, ranks, axis=2).astype(float)

    near, far = (sample.triples(chosen, trimmed, lag) for lag in (1, sample.far_lag))
    is_blank = _curvature(far) <= rule.MAX_BLANK_GROWTH * _curvature(near)
    # Geary's C: neighbors differ as much as any two pixels only in noise.
    variance = near[1].var(axis=2)
    signal = 1 - np.square(near[0] - near[1]).mean(axis=2) / np.where(variance > 0, 2 * variance, 1)
    signal = np.where(variance > 0, signal, 0).clip(rule.MIN_SIGNAL_SHARE)
    gains = (2 * signal / signal[:, :channels].max(axis=1, keepdims=True)).clip(max=1)
    if math.prod(sample.source.pixels.shape[1:4]) >= rule.MIN_SAMPLE:
        ranges[..., 1] += (ranges[..., 1] - ranges[..., 0]) * (1 / gains - 1)

    # What stands out from a blank background is its content, however small.
    for band in np.flatnonzero(is_blank[:, :channels].any(axis=0)).tolist():
        rows = np.flatnonzero(is_blank[:, band])
        ends = sample.source.extremes(sample.images[chosen[rows]], slice(band, band + 1), None)
        own, bounds = ranges[rows, band], fences[rows, band]
        own[:, 0] = np.where(ends[:, 0] < bounds[:, 0], ends[:, 0], own[:, 0])
        own[:, 1] = np.where(ends[:, 1] > bounds[:, 1], ends[:, 1].clip(own[:, 1]), own[:, 1])
        ranges[rows, band] = own
    return ranges


def _color_statistics(
    sample: _Sample,
    ends: np.ndarray,
    channels: int,
    given: np.ndarray | None,
    is_photograph: bool | None,
) -> ImageStatistics:
    """The rule, for the first `channels` channels, whose extremes are `ends`."""
    found = ImageStatistics.empty(len(ends), sample.source.pixels.shape[4])
    is_shared = given is None or bool((given[:channels] == given[0]).all())
    if is_photograph or (is_photograph is None and channels in (1, 3) and is_shared):
        ordered = _sorted(sample.values[:, :channels].reshape(len(ends), -1))
        shared = _shared_ranges(sample, ordered, ends, channels)  # a given range decides no type
        found.ranges[:] = shared[:, None]
        found.is_photograph[:] = is_photograph or _is_photograph(sample, channels, ordered, shared)
    if given is not None:
        found.ranges[:] = given
    elif len(others := np.flatnonzero(~found.is_photograph)):
        found.ranges[others] = _band_ranges(sample, others, channels)
    low, high = found.ranges[:, :channels].transpose(2, 0, 1)
    is_beyond = (ends[:, 2:3] < 2 * low - high) | (ends[:, 3:] > 2 * high - low)
    found.has_outliers[:] = is_beyond.any(axis=1)
    return found


def _sample_statistics(
    sample: _Sample, ends: np.ndarray, given: np.ndarray | None, is_photograph: bool | None
) -> ImageStatistics:
    source, images, channels = sample.source, sample.images, sample.source.pixels.shape[4]
    last = sample.values[:, -1]
    top, bottom = last == last.max(axis=1, keepdims=True), last == last.min(axis=1, keepdims=True)
    is_alpha = (channels in (2, 4)) & ((top | bottom).mean(axis=1) >= rule.ALPHA_SHARE)
    if not is_alpha.any():
        return _color_statistics(sample, ends, channels, given, is_photograph)

    alpha, colors = (source.extremes(images, part, None) for part in (slice(-1, None), slice(-1)))
    is_constant = alpha[:, 2] == alpha[:, 3]
    is_alpha &= is_constant | ((channels == 4) & (last.max(axis=1) >= colors[:, 1]))
    found = _color_statistics(sample, colors, channels - 1, given, is_photograph)
    is_alpha &= is_constant | found.is_photograph
    found.is_opaque[:] = is_alpha & (top.mean(axis=1) >= rule.ALPHA_SHARE)
    if given is None:
        found.ranges[:, -1] = alpha[:, 2:]
    if len(rest := np.flatnonzero(~is_alpha)):
        bands = _Sample(source, images[rest])
        found.put(rest, _color_statistics(bands, ends[rest], channels, given, is_photograph))
    return found


def find_statistics(
    source: PixelSource,
    images: np.ndarray,
    ends: np.ndarray,
    given: np.ndarray | None,
    is_photograph: bool | None,
) -> ImageStatistics:
    """Apply the rule to some images of `source`, whose unfenced extremes are `ends`.

    `given` is the caller's (channels, 2) ranges, and `is_photograph` overrides the rule's answer.
    """
    found, channels = (
        ImageStatistics.empty(len(images), source.pixels.shape[4]),
        source.pixels.shape[4],
    )
    step = max(
        _VALUES_AT_ONCE // (rule.sample_size(math.prod(source.pixels.shape[1:4])) * channels), 1
    )
    with np.errstate(over="ignore", invalid="ignore"):  # values may be near float64's limits
        for start in range(0, len(images), step):
            rows = np.arange(start, min(start + step, len(images)))
            sample = _Sample(source, images[rows])
            found.put(rows, _sample_statistics(sample, ends[rows], given, is_photograph))
    np.nan_to_num(found.ranges, copy=False)
    return found
