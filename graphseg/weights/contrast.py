"""The weight "contrast": the odds that two regions lie on either side of an object's boundary.

Their logarithm is a linear function of the cues, as in logistic regression.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.ghs.spec import CUE, EdgeCues
from ..raster import Raster
from .base import Linkage, MergeStages, Regions, Weight


class ImageCues(NamedTuple):
    """The cues that are the same for every edge of an image, or their coefficients."""

    constant: float
    image_contrast: float
    image_noise: float


# Printed by `python -m benchmarks.fit_weight`, which fits them on BSDS500's training images.
EDGE_COEFFICIENTS = EdgeCues(
    color_histograms=0.97,
    texture_histograms=2.22,
    mean_colors=0.3,
    joint_area=0.66,
    larger_area=0.16,
    boundary_length=-0.32,
    shorter_perimeter=-0.07,
    sharp_step=0.6,
    wide_step=0.28,
    superpixel_step=0.67,
    boundary_roughness=1.17,
)
IMAGE_COEFFICIENTS = ImageCues(constant=-3.11, image_contrast=-1.26, image_noise=0.29)

FAINT_STEP, FAINT_GAP = 3.0, 8.0  # added before the logarithm, so faint contrasts count alike
CHROMA_GAIN = (1, 2, 2)  # a step in a or b is likelier to be a boundary than the same step in L
PRIOR_PAIRS = 0.01  # stands in where the downsampled luminance has no pixels on an edge

_LUMINANCE_PIXELS_PER_STEP = 5.5


def luminance_block(step: float, raster: Raster) -> tuple[int, ...]:
    """The image's pixels to one of the downsampled luminance, along each axis."""
    return tuple(
        min(max(round(step / _LUMINANCE_PIXELS_PER_STEP / length), 1), size)
        for length, size in zip(raster.spacing, raster.shape, strict=True)
    )


def size_axes(raster: Raster) -> int:
    """The number of dimensions in which the cues measure areas and lengths."""
    return 3 if min(raster.shape) > 1 else 2


def cue_powers(raster: Raster) -> np.ndarray:
    """The exponent of each edge cue that turns the sizes in a volume into a like picture's."""
    powers = np.ones(len(CUE))
    powers[[CUE.joint_area, CUE.larger_area]] = 2 / size_axes(raster)
    powers[[CUE.boundary_length, CUE.shorter_perimeter]] = 1 / (size_axes(raster) - 1)
    return powers


class Contrast(Weight):
    reads_luminance = True

    def linkage(self, stages: MergeStages, regions: Regions) -> Linkage:
        return stages.contrast_linkage(regions)
