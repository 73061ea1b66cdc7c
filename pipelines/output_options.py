"""The options of the results that are written beside the labels."""

import math
from dataclasses import dataclass

from ..core.checks import check_float
from ..core.options import Flag, Options, option


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    """Options that change some outputs and not the labels. Each `Output` names its own."""

    simplify: float = option(
        0.0,
        lambda value, name: check_float(value, name, 0, math.inf),
        Flag("Simplify the polygons by up to so many pixels, with no gap or overlap.", "TOLERANCE"),
    )
