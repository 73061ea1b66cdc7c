"""The constants and column layouts of GHS that both devices share."""

from typing import Generic, NamedTuple, TypeVar

Value = TypeVar("Value")


class EdgeCues(NamedTuple, Generic[Value]):
    """The cues of the contrast weight that differ from edge to edge.

    The first two are Hellinger distances, and the others are logarithms.
    """

    color_histograms: Value
    texture_histograms: Value
    mean_colors: Value  # of their distance, plus MEAN_COLOR_FLOOR
    joint_area: Value  # of the areas' product over their sum
    larger_area: Value
    boundary_length: Value
    shorter_perimeter: Value
    # From here on, the means along the boundary of the columns of `EdgeSums` after `length`.
    sharp_step: Value
    wide_step: Value
    superpixel_step: Value
    boundary_roughness: Value


class EdgeSums(NamedTuple, Generic[Value]):
    """An edge's row of sums: its length, and its length times each mean."""

    length: Value
    sharp_step: Value
    wide_step: Value
    superpixel_step: Value
    roughness: Value


class TokenCues(NamedTuple, Generic[Value]):
    """The learned weight's cues from one layer. Each is the logarithm of itself plus a floor."""

    squared_distance: Value  # between the regions' mean tokens
    cosine_distance: Value
    smaller_variance: Value  # of the tokens in the smaller region
    larger_variance: Value


TOKEN_CUE = TokenCues(*range(len(TokenCues._fields)))
TOKEN_FLOOR = 0.02
CUE = EdgeCues(*range(len(EdgeCues._fields)))  # each cue's row, and its coefficient's place
EDGE = EdgeSums(*range(len(EdgeSums._fields)))
MEAN_COLOR_FLOOR = 5

# Bins along the three principal axes of an image's colours, and how far each axis reaches.
COLOR_BINS = (6, 4, 2)
COLOR_REACH = (50.0, 30.0, 15.0)
TEXTURE_BINS = 8
BINS_PER_OCTAVE = 1.2
ONE_AS_BITS = 127 << 23  # of a float32

# A region's row of sums: its colour histogram, its texture histogram, its area, and its colour.
COLOR_COLUMNS = COLOR_BINS[0] * COLOR_BINS[1] * COLOR_BINS[2]
AREA = COLOR_COLUMNS + TEXTURE_BINS

BORDER = 2  # pixels of padding around the downsampled luminance
FAR_LARGER = 8  # in Ward's mutual best fitting, a region this many times as large need not agree
