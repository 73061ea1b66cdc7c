"""The weight "ward": the squared error that a merge adds, averaged over the bands.

It is in pixels and band units, so it depends on neither the image's extent nor distant regions.
"""

import numpy as np

from ..raster import Raster
from .base import Linkage, MergeStages, Regions, Schedule, Weight, weighted_sums

# A region with sides of 16 pixels that is 15 units from its surroundings lasts to scale 0.5.
_SIDE = 16
_CONTRAST = 15.0

# A threshold for each round: a quantile of the candidates would be set by distant regions. Each is
# a little under its power of two, so that the default cut comes just after one.
THRESHOLDS = 2 ** (np.arange(-48, 161) / 4) * (1 - 2**-20)


def _unit_error(raster: Raster) -> float:
    """The squared error that weighs 1."""
    deep, high, wide = (max(_SIDE * raster.finest_spacing / step, 1) for step in raster.spacing)
    return _CONTRAST**2 * min(deep, raster.shape[0]) * high * wide


class Ward(Weight):
    n_segments = 64
    region_size = 8
    smoothing = 1  # an estimate of the noise would depend on the whole image
    schedule = Schedule(0.0, THRESHOLDS, mutual=True)
    takes_measurements = True

    def linkage(self, stages: MergeStages, regions: Regions) -> Linkage:
        assert regions.image is not None
        unit = regions.image.channel_norm * _unit_error(regions.raster) ** 0.5
        return Linkage(weighted_sums(regions.sizes, regions.colors / unit), kernel="ward")
