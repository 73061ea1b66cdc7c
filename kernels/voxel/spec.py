"""The arithmetic, constants and array layouts that the voxel kernels of every device share.

Notation
--------
s
    The parameter along a ray. Equal steps in s are about equal steps in the grid.
step, sample
    A ray takes steps of one size. A sample is a step that lands in an occupied cell.
node, row, lane
    A node is a cell's corner. A stored node has a row of 16 float32 lanes, one cache line.
w
    A sample's rendering weight: the transmittance before it, times its alpha.
anchor
    A training pixel that shows a known point, at s = `TARGET_S` on its ray.

A ray's color is gain × Σᵢ wᵢcᵢ + offset × Σᵢ wᵢ + background × (1 - Σᵢ wᵢ). Its loss is its
`RAY_WEIGHT` times the sum of three terms: the squared error / 2, the distortion loss
Σᵢⱼ wᵢwⱼ|sᵢ - sⱼ| / 2, and the near-camera penalty Σᵢ wᵢ(last s - sᵢ). An anchor's weight is 0, and
its loss is instead -Σᵢ wᵢ / (1 + |sᵢ - `TARGET_S`| / width). `LossWeights` scale the last three.
"""

from typing import NamedTuple

import numpy as np

# Under scene contraction, s is the distance from the ray's closest approach to the center up to
# here, and reaches infinity one unit further on.
LINEAR_RANGE = 1.5
UNDISTORTION_ITERATIONS = 8
MIN_TRANSMITTANCE = 2e-3  # a ray terminates here
MAX_OPTICAL_DEPTH = 20  # of one sample; beyond it, products would turn subnormal and slow

# RMSprop
ONE_MINUS_BETA2 = 0.03
MIN_GRADIENT = 1e-6
MAX_VALUE = 15

# In the rows below, a name is the first column of its part.

# A camera: width and height; fx, fy, cx, cy; OpenCV's k1, k2, p1, p2, k3, k4, k5, k6; a 3×4 pose;
# and the coefficient of r⁸. Saved fields hold these rows.
WIDTH, HEIGHT, INTRINSICS, DISTORTION, POSE, R8, CAMERA_COLUMNS = 0, 1, 2, 6, 14, 26, 27

# A ray: its origin and direction in the grid's space; its range of s; the unit viewing direction;
# and how far into the first step it starts, from 0 to 1.
ORIGIN, DIRECTION, S_START, S_END, VIEW, JITTER, RAY_COLUMNS = 0, 3, 6, 7, 8, 11, 12

# A training target: RGB, and the weight of the ray's loss; the background's RGB, and the weight
# that a sample must exceed to get a gradient; its view's gain, and the s of an anchor; its view's
# offset, and 1 for an anchor.
RAY_WEIGHT, BACKGROUND, MIN_WEIGHT, GAIN, TARGET_S, OFFSET, DEPTH_WEIGHT = 3, 4, 7, 8, 11, 12, 15
TARGET_COLUMNS = 16
SATURATED = 0.99  # a target this bright may have been clipped, so a color over 1 has no error

# Drawing rays. Each takes one of its candidate tiles, with a chance in proportion to the tile's
# error plus the floor, and then a pixel of it. Its weight makes up for that chance.
TILE = 8  # pixels along a side
CANDIDATES = 8
ERROR_RATE = 0.2  # how far a tile's error moves toward the length of each of its rays' RGB errors
ANCHOR_EVERY = 16  # rays

# A rendered ray: RGB, opacity, and the weighted mean of s.
OPACITY, MEAN_S, RESULT_COLUMNS = 3, 4, 5

# A node's values are the logits of red, green and blue, the logarithm of the density, and nine
# coefficients of view-dependent color, which leaves three lanes free.
DENSITY_LANE = 3
VIEW_LANES = 4, 5, 6, 8, 9, 10, 12, 13, 14
VALUE_LANES = 0, 1, 2, DENSITY_LANE, *VIEW_LANES
# A sample's logits are its values times the (3, 16) color basis in the viewing direction. That is
# interpolated trilinearly in a table over z, y and x from -1 to 1. Outside `VIEW_LANES`, it is 1
# for a channel's own logit and 0 for the rest.
BASIS_SIDE = 9
BASIS_SHAPE = BASIS_SIDE, BASIS_SIDE, BASIS_SIDE, 3, 16
BASIS_RAYS = 1024  # the first of a batch, whose gradients the basis gets
EXPOSURE_SUMS = 5
# A node's moments are the running mean squared gradient of each value. The free lanes hold the sums
# of the w and w² that rays gave the node, and the running mean of ones, for bias correction.
WEIGHT_LANE, COUNT_LANE, SQUARED_WEIGHT_LANE = 7, 11, 15


class Placement(NamedTuple):
    """Where a grid lies, and how rays step through it. Each number is a float32."""

    low: tuple[float, float, float]  # node 0's x, y and z
    scale: float  # cells to a unit
    step_size: float  # in s
    contraction: float  # the width of the shell that holds all beyond the unit cube, or 0


class VoxelGrid(NamedTuple):
    """A sparse grid, as kernels take it. Nodes are numbered in scan order."""

    shape: tuple[int, ...]  # nodes along z, y and x
    # The rank bitmap of the stored nodes. A node's rank is its row; unlike a table of rows, this
    # stays in the cache.
    ranks: np.ndarray
    # A bit for each node, set if the cell above it is sampled. All eight corners of such a cell are
    # stored, and no node on the grid's faces is.
    occupied: np.ndarray
    values: np.ndarray  # (rows, 16); row 0 is unused
    basis: np.ndarray  # of `BASIS_SHAPE`
    placement: Placement


class RaySpace(NamedTuple):
    """The space that rays are cast into: contracted, NDC, or Euclidean if both of those are 0."""

    near: float  # the distance at which rays start
    contraction: float
    ndc_depth: float  # the z of infinity, in normalized device coordinates
    box: np.ndarray  # (2, 3): the lowest and highest corner, to which uncontracted rays are clipped


class LossWeights(NamedTuple):
    """The weights of a ray's regularizers, relative to its squared error. Each is a float32."""

    distortion: float
    near_camera: float
    depth: float
    depth_width: float  # in s


class TrainingSet(NamedTuple):
    """The training views, as kernels take them."""

    cameras: np.ndarray  # (views, CAMERA_COLUMNS) float32
    rgba: np.ndarray  # (pixels, 4) uint8, in which a masked pixel is transparent red
    firsts: np.ndarray  # int64: each view's first pixel
    first_tiles: np.ndarray  # int64: each view's first tile. Its tiles are in scan order.
    errors: np.ndarray  # float32: each tile's running mean of its rays' errors
    exposures: np.ndarray  # (views, 2, 3) float32: the gain, then the offset
    anchors: np.ndarray  # (anchors, 3) int32: the view, column and row that show a sparse point
    anchor_s: np.ndarray  # float32: where each anchor's ray meets its point
    ranges: np.ndarray  # (2, 4) float32: the lowest and the span of a target's columns 4 to 7


class Draw(NamedTuple):
    """Which rays a batch takes."""

    # Candidate k of ray i is tile `first + (CANDIDATES * i + k) * stride`, modulo their count.
    first: int
    stride: int
    seed: int
    error_floor: np.float32  # a candidate's chance is in proportion to its error plus this


class Tallies(NamedTuple):
    """Float32 sums over rays, from which the host learns the exposures and the color basis."""

    # (views, EXPOSURE_SUMS, 4): for each channel, the weighted sums of CC, CA, AA, CY and AY. C is
    # a ray's Σ wc, A its opacity, and Y its target less the background's part, if not `SATURATED`.
    exposures: np.ndarray
    basis: np.ndarray  # the gradient of the table
