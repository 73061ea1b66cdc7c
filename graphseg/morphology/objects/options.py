"""The options of `segment_objects`."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

from ....core.checks import check_choice, check_float
from ....core.options import Flag, option
from ...options import ImageOptions, ImageType, ValueRange

Stain = Literal["hematoxylin", "eosin", "dab"]


@dataclass(frozen=True, kw_only=True)
class ObjectOptions(ImageOptions):
    """The size of the objects, and what makes them stand out."""

    # These have no effect on objects, so the command does not offer them.
    image_type: ImageType | None = None
    value_range: ValueRange | None = None
    diameter: float | None = option(
        None,
        partial(check_float, least=2, most=10_000),
        Flag("The width of a typical object. It is required.", metavar="PIXELS"),
    )
    stain: Stain | None = option(
        None,
        partial(check_choice, choices=get_args(Stain)),
        Flag("The objects' stain, in a bright-field color image. By default they are bright."),
    )

    def check(self) -> None:
        super().check()
        if self.value_range is not None:
            raise ValueError("objects are found by their own contrast; omit value_range")
        if self.diameter is None:
            raise ValueError("give diameter, the width of a typical object in pixels")
