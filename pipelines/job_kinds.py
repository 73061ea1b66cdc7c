"""The table of jobs that give labels or measure them. It loads quickly, so that `--help` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..core.checks import check_int
from ..core.options import Flag, Options, option
from ..graphseg.morphology.objects.options import ObjectOptions
from ..graphseg.options import ImageOptions, SegmentOptions, SlicOptions

IMAGE, MASK, SUPERPIXELS = "image", "mask", "superpixels"  # the roles of side files


@dataclass(frozen=True, kw_only=True)
class MeasureOptions(Options):
    """The options of the job "measure"."""

    background: int | None = option(
        None,
        partial(check_int, least=-(2**63), most=2**63 - 1),
        Flag("The label that is no region, usually 0. Negative ones and nodata never are."),
    )
    spacing: Sequence[float] | None = option(
        None, **ImageOptions.__dataclass_fields__["spacing"].metadata
    )


LabelingOptions = SlicOptions | SegmentOptions | ObjectOptions


class JobKind(NamedTuple):
    stem: str  # of its files' names, after the input's
    options: type[LabelingOptions | MeasureOptions]
    roles: tuple[str, ...]  # of its side files, which are its keywords and flags too
    has_background: bool = False  # what lies outside its regions is data, and is drawn


JOB_KINDS = {
    "superpixels": JobKind(".superpixels", SlicOptions, (MASK,)),
    "segment": JobKind(".segments", SegmentOptions, (MASK, SUPERPIXELS)),
    "objects": JobKind(".objects", ObjectOptions, (MASK,), has_background=True),
    "measure": JobKind(".regions", MeasureOptions, (IMAGE,), has_background=True),
}
