"""The constants of the rule that finds an image's value ranges, and whether it is a photograph.

They were chosen on the photographs of BSDS500's training set, MSRC and PASCAL VOC.
"""

import math

from .sampling import MAX_SAMPLE

TRIMMED_SHARE = 0.02  # of the sample, at each end; what is left is the bulk
# In spans of the bulk. Not a whole number, so that no 8-bit value is on the fence.
FENCE_DISTANCE = 1.01
SMALL_FENCE_DISTANCE = 3.01  # in a small tile, the far values are mostly the corner of an object
MAX_SMALL_PIXELS = 128 * 128
STRETCH_SHARE = 0.005  # of a band's inliers lie beyond each end of its range

# Where the median may lie in a photograph's range, and its black as a share of its white.
DARK_MEDIAN, DIM_MEDIAN, MAX_BLACK = 0.125, 0.25, 0.15
MIN_CORRELATION = 0.3  # between the channels of a dim photograph
# Or between the signs of their differences over this many pixels, which is past JPEG's blurring of
# colors. Shading and texture move a photograph's channels together, whatever its hues.
DETAIL_LAG, MIN_DETAIL_CORRELATION = 3, 0.33
MAX_DISPLAY_VALUE = 255.5
ALPHA_SHARE = 0.9  # of an alpha channel is wholly opaque or transparent

# A ground is blank if its second differences hardly grow with their lag, or stay small.
MAX_BLANK_GROWTH, MAX_BLANK_CURVATURE = 1.35, 0.06
LAGS_PER_SIDE = 12
MIN_SIGNAL_SHARE = 0.04  # of a band's variance; the sampling error of noise

MIN_SAMPLE = 256


def sample_size(pixels: int) -> int:
    """How many of an image's pixels the rule looks at."""
    return min(max(math.ceil(pixels / 4), MIN_SAMPLE), MAX_SAMPLE)


def fence_distance(pixels: int) -> float:
    """How far outside the bulk an outlier lies, in an image of so many pixels."""
    return SMALL_FENCE_DISTANCE if pixels <= MAX_SMALL_PIXELS else FENCE_DISTANCE
