"""A co-segmentation, whose full-size masks are built one at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, overload

import numpy as np

from ..core.arrays import as_readonly_contiguous
from ..core.devices import asarray_like
from ..core.typing import Array
from ..graphseg.regions.display import as_rgb
from ..kernels.coseg.upsampling import joint_bilateral_upsample
from .examples import Marks
from .outline.matting import soft_cutout
from .outline.refinement import Outline, refine, trimap_around
from .sources import ImageSource
from .superpixel_image import Mosaic

_COLOR_SIGMA, _SPATIAL_SIGMA = 40.0, 0.29  # of the upsampling, in 8-bit levels and superpixel sides


class CoarseMask(NamedTuple):
    """All that is kept of an image's object, from which its outline is found at full size."""

    mosaic: Mosaic
    probability: np.ndarray  # for each superpixel; empty if the image lacks the object
    marks: Marks | None
    min_cover: float


def find_outline(
    pixels: np.ndarray, opacity: np.ndarray | None, coarse: CoarseMask, workers: int
) -> Outline:
    """Each full-size pixel's score, from its superpixels' probabilities. 0 where transparent."""
    (mosaic, probability, marks, min_cover), shape = coarse, pixels.shape[:2]
    if not probability.size:
        return Outline(np.zeros(shape, np.float32), np.zeros(shape, np.uint8))
    inside = None if opacity is None else opacity != 0
    if marks:
        marks.check_shape(shape)
    signs = marks and (marks.signs if inside is None else np.where(inside, marks.signs, -1))
    if signs is not None and signs.all():
        return Outline((signs > 0).astype(np.float32), trimap_around(signs > 0, inside, workers))
    rgb = as_readonly_contiguous(as_rgb(pixels, inside))
    sigmas = _COLOR_SIGMA, _SPATIAL_SIGMA * math.sqrt(mosaic.shape.prod() / len(probability))
    scores = joint_bilateral_upsample(
        rgb, mosaic.labels, mosaic.mean, mosaic.centroid, probability, sigmas, workers
    )
    if inside is not None:
        scores *= inside
    outline = refine(rgb, scores.clip(0, 1, out=scores), inside, min_cover, workers)
    if signs is not None:
        is_wrong = (signs != 0) & ((signs > 0) != (outline.scores > 0.5))
        outline.scores[is_wrong] = is_object = signs[is_wrong] > 0
        outline.trimap[is_wrong] = 255 * is_object
    return outline


def cut_out(
    outline: Outline, pixels: np.ndarray, opacity: np.ndarray | None, workers: int
) -> np.ndarray:
    """The object as RGBA, no more opaque than it was."""
    rgb = as_rgb(pixels, None if opacity is None else opacity != 0, faithful=True)
    return soft_cutout(rgb, outline.trimap, opacity, workers)


class _LazySequence(Sequence[Array]):
    """Arrays that are built on each access."""

    def __init__(self, build: Callable[[int], Array], numbers: range) -> None:
        self._build, self._numbers = build, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Array]: ...
    def __getitem__(self, index: int | slice) -> Array | Sequence[Array]:
        chosen = self._numbers[index]
        return (
            _LazySequence(self._build, chosen) if isinstance(chosen, range) else self._build(chosen)
        )

    def __iter__(self) -> Iterator[Array]:
        return map(self._build, self._numbers)

    def __repr__(self) -> str:
        return f"<{len(self)} arrays, each built on access>"


class Cosegmentation:
    """The object that a collection shares. Made by `cosegment`.

    Attributes
    ----------
    masks : sequence of (height, width) bool arrays
        True on the object, at each image's full size.
    scores : sequence of (height, width) float32 arrays
        From 0 to 1. A mask is its scores above 0.5.
    cutouts : sequence of (height, width, 4) uint8 arrays
        RGBA, with a soft alpha and the background's color taken out of the edges. Everything but
        the object is blank and transparent.
    present : (N,) bool
        Whether each image shows a shared object. The others have empty masks, and no say in the
        rest's.
    groups : (N,) int32
        The kind of object in each image, from 0 for the most common. -1 where none is present.
    agreement : (N,) float64
        From 0 to 1, how sure each mask is and how well its neighbors bear it out: check the
        lowest first. It is 0 where none is present, and 1 for an image with no neighbors.

    The sequences build each array on access, from its image, so leave the images as they are.
    """

    def __init__(
        self,
        sources: list[ImageSource],
        coarse_masks: list[CoarseMask],
        agreement: np.ndarray,
        groups: np.ndarray,
        workers: int,
    ) -> None:
        self._parts, self._workers = list(zip(sources, coarse_masks, strict=True)), workers
        self.agreement, self.groups, self.present = agreement, groups, groups >= 0

    @property
    def scores(self) -> Sequence[Array]:
        return self._each(lambda outline, *_: outline.scores)

    @property
    def masks(self) -> Sequence[Array]:
        return self._each(lambda outline, *_: outline.scores > 0.5)

    @property
    def cutouts(self) -> Sequence[Array]:
        return self._each(cut_out)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return f"<Cosegmentation of {len(self)} images>"

    def _each(self, finish: Callable[..., np.ndarray]) -> _LazySequence:
        """`finish(outline, pixels, opacity, workers)` for each image."""

        def build(number: int) -> Array:
            source, coarse = self._parts[number]
            pixels, opacity = source.read()
            outline = find_outline(pixels, opacity, coarse, self._workers)
            result = finish(outline, pixels, opacity, self._workers)
            return asarray_like(result, source.given)

        return _LazySequence(build, range(len(self)))
