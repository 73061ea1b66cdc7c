"""Each stage of SLIC against its reference."""

import numpy as np
import pytest
import skimage.color
from hypothesis import given
from hypothesis import strategies as st

from smalti.graphseg.backends.cpu.backend import CpuBackend, check_host_image
from smalti.graphseg.backends.cpu.images import working_planes
from smalti.graphseg.inputs.images import check_image
from smalti.graphseg.options import ImageOptions
from smalti.kernels.image.cpu import extremes as value_range
from smalti.kernels.image.cpu.smoothing import smooth
from smalti.kernels.image.spec import NO_MASK
from smalti.kernels.slic.cpu.clustering import cluster
from smalti.kernels.slic.cpu.connectivity import enforce_connectivity
from smalti.kernels.slic.cpu.grid import make_grid
from smalti.kernels.slic.spec import Clustering
from tests.reference import color
from tests.reference import slic as reference
from tests.strategies import (
    DTYPES,
    GENERATORS,
    RASTERS,
    SPACINGS,
    WORKERS,
    patches,
    some_image,
    some_mask,
)

pytestmark = pytest.mark.usefixtures("tiny_pieces")
CHANNELS = st.sampled_from([1, 2, 3, 3, 7])


def checked(image, inside, **options):
    return check_host_image(image, channel_axis=-1, mask=inside, **options)


@given(GENERATORS, RASTERS, CHANNELS, DTYPES, WORKERS)
def test_extremes(rng, shape, channels, dtype, workers):
    image, inside = some_image(rng, shape, channels, dtype), some_mask(rng, shape)
    if image.dtype.kind == "f":
        image[~inside] = np.nan
    given, rows = checked(image, inside), image.reshape(-1, *image.shape[2:])
    values, pixels = image[inside].astype(float), given.all_channels[None]
    fences = np.sort(rng.choice(values.ravel(), 2)) + np.array([-0.5, 0.5])
    (found,) = value_range.find_extremes(pixels, given.raster.mask, fences[None], workers)
    assert found[:2].tolist() == color.extremes(rows, inside.reshape(rows.shape[:2]), *fences)
    (found,) = value_range.find_extremes(pixels, given.raster.mask, None, workers)
    expected = color.extremes(rows, inside.reshape(rows.shape[:2]))
    assert found.tolist() == [*expected, values.min(), values.max()]


@given(GENERATORS, RASTERS, CHANNELS, st.sampled_from([np.nan, np.inf, -np.inf]))
def test_any_value_that_is_not_finite_is_found(rng, shape, channels, bad):
    image, inside = some_image(rng, shape, channels, np.float32), some_mask(rng, shape)
    image[(*rng.choice(np.argwhere(inside)), rng.integers(channels))] = bad
    with pytest.raises(ValueError, match="NaN or infinity"):
        checked(image, inside)


@given(GENERATORS, RASTERS, CHANNELS, DTYPES, st.booleans(), WORKERS)
def test_working_colors(rng, shape, channels, dtype, as_lab, workers):
    image, inside = some_image(rng, shape, channels, dtype), some_mask(rng, shape)
    low, high = (-4, 21) if image.dtype.kind == "f" else (20, 101)
    as_lab &= channels == 3
    ranges = np.add.outer(2 * np.arange(channels), [low, high])
    given = checked(image, inside, convert2lab=as_lab, value_range=ranges)
    planes, kept = working_planes(given, 0, workers)[0], given.channels
    expected = color.working_levels(image, inside, *ranges.T, as_lab)[..., :kept]
    np.testing.assert_allclose(planes.as_array(), expected, atol=1.5 if as_lab else 0)


def test_lab_matches_scikit_image_across_the_color_cube():
    cube = np.stack(np.meshgrid(*[np.arange(0, 256, 5, dtype=np.uint8)] * 3), axis=-1)
    planes = working_planes(checked(cube, None, value_range=(0, 255)), 0, 1)[0]
    np.testing.assert_allclose(planes.as_array() / 40.96, skimage.color.rgb2lab(cube), atol=0.08)


@given(GENERATORS, RASTERS, CHANNELS, st.integers(1, 3), st.booleans(), WORKERS)
def test_smoothing(rng, shape, channels, passes, tall_pixels, workers):
    image, inside = some_image(rng, shape, channels, np.uint8), some_mask(rng, shape)
    given = checked(image, inside, spacing=(1, 5 if tall_pixels else 1, 1))
    weight = 2 if shape[0] > 1 else 3
    expected = working_planes(given, 0, 1)[0].as_array()
    for _ in range(passes):
        expected = color.smooth(expected, (weight, 0 if tall_pixels else weight, weight))
    smoothed = smooth(*working_planes(given, 0, 1), passes, given.raster.spacing, workers)
    np.testing.assert_array_equal(smoothed.as_array(), expected)
    np.testing.assert_array_equal(working_planes(given, passes, workers)[0].as_array(), expected)


@given(GENERATORS, RASTERS, CHANNELS, st.sampled_from([np.uint8, np.float32]), WORKERS)
def test_channels_first_are_read_in_place(rng, shape, channels, dtype, workers):
    image, inside = some_image(rng, shape, channels, dtype), some_mask(rng, shape)
    planes = np.moveaxis(image, -1, 0).copy()
    options = ImageOptions(channel_axis=0)
    found = check_image(CpuBackend(workers), planes, options, inside, for_slic=True)
    expected = checked(image, inside)
    assert np.shares_memory(found.pixels, planes)
    assert (found.lab, found.ranges.tolist()) == (expected.lab, expected.ranges.tolist())
    colors = (working_planes(each, 1, workers)[0].as_array() for each in (found, expected))
    np.testing.assert_array_equal(*colors)


def test_rows_of_many_stretches_are_converted_whole():
    image = np.random.default_rng(0).integers(0, 256, (1, 2, 1100, 5), np.uint8)
    inside, ranges = np.ones(image.shape[:3], bool), np.add.outer(np.arange(5), [10, 200])
    options = ImageOptions(channel_axis=-1, value_range=ranges)
    expected = color.working_levels(image, inside, *ranges.T, False)
    for pixels in image, np.moveaxis(np.moveaxis(image, -1, 0).copy(), 0, -1):
        given = check_image(CpuBackend(1), pixels, options, for_slic=True)
        np.testing.assert_array_equal(working_planes(given, 0, 1)[0].as_array(), expected)


def cells_of(grid):
    return [tuple(slice(*ends) for ends in box) for box in grid.boxes]


@given(GENERATORS, RASTERS, SPACINGS, st.integers(1, 60), WORKERS)
def test_grid(rng, shape, spacing, cells, workers):
    inside = some_mask(rng, shape)
    grid = make_grid(
        shape, checked(np.zeros((*shape, 1)), inside).raster.mask, spacing, cells, workers
    )
    cover = np.zeros(shape, int)
    for cell, box in enumerate(cells_of(grid)):
        cover[box] += 1
        assert grid.sizes[cell] == inside[box].sum() > 0
        starts, stops = grid.boxes[..., 0], grid.boxes[..., 1]
        touching = np.flatnonzero(((starts <= stops[cell]) & (stops >= starts[cell])).all(axis=1))
        expected = [cell, *touching[touching != cell]]
        assert grid.neighbors[cell].tolist() == expected + [-1] * (
            grid.neighbors.shape[1] - len(expected)
        )
    assert np.all(cover[inside] == 1)


@pytest.mark.parametrize(
    "shape", [(1, 28, 28), (1, 321, 481), (1, 20, 2000), (1, 1, 900), (40, 50, 60)]
)
def test_grid_count_is_near_every_request(shape):
    for cells in range(1, 500):
        found = len(make_grid(shape, NO_MASK, (1.0, 1.0, 1.0), cells, 1).sizes)
        assert abs(found - cells) <= 0.15 * cells


@given(
    GENERATORS,
    st.one_of(RASTERS, st.sampled_from([(1, 70, 130), (1, 3, 1100), (9, 20, 20)])),
    CHANNELS,
    SPACINGS,
    st.sampled_from([1, 2, 4, 9, 30, 500]),
    st.booleans(),
    st.booleans(),
    WORKERS,
)
def test_clustering(rng, shape, channels, spacing, cells, additive, every_pixel, workers):
    """Step by step, so that a tie which rounding breaks the other way does not spread."""
    inside = some_mask(rng, shape)
    given = checked(some_image(rng, shape, channels, np.uint8), inside)
    planes, grid = (
        working_planes(given, 0, 1)[0],
        make_grid(shape, given.raster.mask, spacing, cells, 1),
    )
    points = reference.points(planes.as_array(), np.array(spacing) * 400 / grid.step)
    (labels, centers), (_, moved) = (
        cluster(planes, grid, spacing, Clustering(400.0, additive, n, 0, every_pixel), workers)
        for n in (0, 1)
    )
    centers, moved = centers[:, : points.shape[-1]], moved[:, : points.shape[-1]]
    assert np.array_equal(labels >= 0, inside)
    reference.check_step(points, labels, grid, centers, moved, additive, every_pixel)


@given(GENERATORS, RASTERS, st.integers(1, 9), WORKERS)
def test_connection(rng, shape, clusters, workers):
    labels = np.where(some_mask(rng, shape), patches(rng, shape, clusters), -1).astype(np.int32)
    centers = rng.integers(0, 5, (clusters, rng.choice([8, 16]))).astype(np.float32)
    expected = reference.enforce_connectivity(labels, centers)
    enforce_connectivity(labels, centers, workers)
    np.testing.assert_array_equal(labels, expected)
