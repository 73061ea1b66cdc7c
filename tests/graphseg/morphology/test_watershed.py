"""`watershed` against its reference, in memory and in tiles."""

import tracemalloc

import numpy as np
import pytest
import skimage.segmentation
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import smalti
from tests.lazy import da
from tests.reference import watershed as reference
from tests.strategies import GENERATORS, RASTERS, WORKERS, patches, some_mask


def some_terrain(rng, shape):
    """Heights with plateaus, pits or neither; a mask; and markers that are single or in patches."""
    heights = patches(rng, shape, rng.choice([1, 3, 20])) * 3
    heights = heights + rng.integers(0, 3, shape) * (rng.random(shape) < rng.choice([0, 0.1, 1]))
    heights = heights.astype(np.uint8) if rng.integers(2) else np.float32(heights / 7 - 1)
    markers = patches(rng, shape, 40) - 36 if rng.integers(2) else rng.integers(-80, 4, shape)
    return heights, some_mask(rng, shape), markers


@pytest.mark.usefixtures("tiny_pieces")
@given(GENERATORS, RASTERS, WORKERS)
def test_the_basins_of_the_minima(rng, shape, workers):
    heights, inside, markers = some_terrain(rng, shape)
    expected, _ = reference.basins(heights, inside, 0 * markers)
    if heights.dtype.kind == "f":
        heights[~inside] = np.nan
    found = smalti.watershed(heights, mask=inside, workers=workers)
    np.testing.assert_array_equal(found, expected.astype(np.int32), strict=True)


@pytest.mark.usefixtures("tiny_pieces")
@given(GENERATORS, RASTERS, WORKERS)
def test_each_pixel_goes_to_a_marker_that_floods_it_first(rng, shape, workers):
    heights, inside, markers = some_terrain(rng, shape)
    found = smalti.watershed(heights, markers, mask=inside, workers=workers)
    basins, marks = reference.basins(heights, inside, markers)
    own = np.append(marks, -1)[basins]
    np.testing.assert_array_equal(found[own != 0], own[own != 0])
    lowest = reference.flood_levels(heights, inside, markers > 0)
    np.testing.assert_array_equal(found == 0, inside & (lowest == np.inf))
    for number in np.unique(found[found > 0]):
        region = found == number
        levels = reference.flood_levels(heights, region, markers == number)
        is_free = region & (markers <= 0)
        np.testing.assert_array_equal(levels[is_free], lowest[is_free])


def some_chunks(rng, shape):
    return tuple(int(rng.integers(max(size // 3, 1), size + 1)) for size in shape)


@settings(max_examples=40, deadline=None)
@given(GENERATORS, RASTERS, st.booleans())
def test_any_chunks_give_the_same_labels(rng, shape, has_markers):
    heights, inside, markers = some_terrain(rng, shape)
    markers = markers if has_markers else None
    lazy = smalti.watershed(da.from_array(heights, some_chunks(rng, shape)), markers, mask=inside)
    expected = smalti.watershed(heights, markers, mask=inside)
    np.testing.assert_array_equal(lazy.compute(), expected, strict=True)


def test_a_plateau_that_winds_through_the_chunks():
    heights = np.ones((21, 20), np.uint8)
    heights[1::4, :-1] = heights[3::4, 1:] = 2
    heights[0, 0] = heights[-1, -1] = 0
    expected = smalti.watershed(heights)
    assert np.bincount(expected[heights < 2]).tolist() == [115, 115]
    np.testing.assert_array_equal(smalti.watershed(da.from_array(heights, 7)), expected)


def test_a_lazy_picture_holds_only_its_runs_and_seams():
    """A picture's face along z is a whole tile, which would take 34 bytes a pixel."""
    y, x = np.ogrid[:1024, :1024]
    heights = np.float32(np.sin(y / 20) + np.sin(x / 20))
    lazy = da.from_array(heights, 256)
    smalti.watershed(lazy)
    tracemalloc.start()
    labels = smalti.watershed(lazy)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 * heights.size
    np.testing.assert_array_equal(labels, smalti.watershed(heights))


@pytest.mark.parametrize("corners", [[(0, 0), (39, 39)], [(0, 39), (39, 0)], [(5, 20), (34, 20)]])
@pytest.mark.parametrize("has_pits", [False, True])
def test_markers_share_a_plateau_equally(corners, has_pits):
    heights, markers = np.ones((40, 40)), np.zeros((40, 40), int)
    if has_pits:
        heights[2::5, 2::5] = 0
    markers[tuple(np.transpose(corners))] = 1, 2
    share = np.mean(smalti.watershed(heights, markers) == 1)
    assert share == pytest.approx(0.5, abs=0.1 if has_pits else 0.02)


def test_scikit_image_agrees_on_smooth_heights():
    rng = np.random.default_rng(0)
    heights = ndimage.gaussian_filter(rng.random((20, 50, 60)), 1.5)
    markers = np.zeros(heights.shape, np.uint64)
    markers.flat[rng.choice(heights.size, 30, replace=False)] = np.arange(30) * 1000 + 5
    expected = skimage.segmentation.watershed(heights, markers.astype(int))
    assert np.mean(smalti.watershed(heights, markers) == expected) > 0.99


def test_conventions():
    heights = np.ma.masked_equal([[0, 2, 1, 9, 5]], 9)
    assert smalti.watershed(heights, start_label=1).tolist() == [[1, 1, 2, 0, 3]]
    assert smalti.watershed(heights, [[0, 0, 6, 0, 0]]).tolist() == [[6, 6, 6, -1, 0]]
    assert smalti.watershed(heights, [[0, 0, 6, 0, 0]], start_label=1).tolist() == [[6, 6, 6, 0, 0]]
    assert smalti.watershed(heights.data, mask=np.zeros((1, 5))).tolist() == [[-1] * 5]
    series = smalti.Picture(np.stack([heights.data[..., None]] * 2), is_time_series=True)
    assert smalti.watershed(series).tolist() == [[[0, 0, 1, 1, 2]], [[3, 3, 4, 4, 5]]]


@pytest.mark.parametrize(
    ("heights", "markers", "message"),
    [
        ([1, 2], None, "2 or 3 axes"),
        ([[1, np.nan]], None, "heights holds NaN"),
        ([[1, np.inf]], [[1, 0]], "heights holds NaN"),
        ([[1, 2]], [[1, 0, 0]], "shape of heights"),
        ([[1, 2]], [[True, False]], "connected_components"),
        ([[1, 2]], [[2**40, 0]], "relabel"),
    ],
)
def test_mistakes(heights, markers, message):
    with pytest.raises(ValueError, match=message):
        smalti.watershed(heights, markers)
