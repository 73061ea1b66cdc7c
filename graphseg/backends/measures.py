"""What `region_table` asks of a backend."""

from typing import Protocol

import numpy as np

from ...kernels.measures.extents import Extents
from ...kernels.measures.hulls import Outlines
from ...kernels.measures.intensities import Intensities
from ...kernels.measures.shapes import Moments


class Measures(Protocol):
    """Each has a row for each label that occurs, and is computed when it is asked for."""

    @property
    def label(self) -> np.ndarray: ...
    @property
    def extents(self) -> Extents:
        """The labels and a part of `moments`, sooner if nothing else is wanted."""

    @property
    def moments(self) -> Moments: ...
    @property
    def third_moments(self) -> np.ndarray: ...
    @property
    def outlines(self) -> Outlines: ...
    @property
    def perimeters(self) -> np.ndarray: ...
    @property
    def euler_numbers(self) -> np.ndarray: ...
    @property
    def intensities(self) -> Intensities: ...
    @property
    def weighted_sums(self) -> np.ndarray: ...
    @property
    def medians(self) -> np.ndarray: ...
