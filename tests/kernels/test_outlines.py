"""`polygons` is exact at a tolerance of 0, a valid coverage at any, and the same in any chunks."""

import dask.array as da
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import smalti
from smalti.core.arrays import as_readonly_contiguous
from smalti.graphseg.outlines.geometries import build_geometries
from smalti.kernels.outlines.simplification import CELL, trace_outlines
from smalti.kernels.outlines.tiles import complete_outlines, encode_tile
from tests.reference.outlines import boundary_steps, ring_steps
from tests.strategies import GENERATORS, PICTURES, WORKERS, patches, some_labels

TOLERANCES = st.sampled_from([0.5, 1, 1.5, 4, np.inf])


def blobs(rng, shape):
    """A few classes, from noise to smooth shapes or rectangles, with specks and perhaps a mask."""
    if rng.random() < 0.2:
        side = rng.integers(1, 12)
        coarse = patches(rng, [size // side + 1 for size in shape], 3)
        labels = coarse.repeat(side, 0).repeat(side, 1)[: shape[0], : shape[1]]
    else:
        fields = rng.random((rng.choice([2, 3, 6]), *shape), np.float32)
        blur = rng.choice([0, 0.7, 1.5, 4] if min(shape) < CELL else [1.5, 4])
        labels = ndimage.gaussian_filter(fields, (0, blur, blur)).argmax(axis=0)
    labels[rng.random(shape) < rng.choice([0, 0.01])] = 7
    return (labels - rng.integers(2)).astype(np.int32)


def rings_of(geometries):
    return shapely.get_rings(shapely.get_parts(geometries))


def assert_valid_coverage(geometries):
    assert shapely.is_valid(geometries).all()
    assert shapely.coverage_is_valid(geometries)


@given(GENERATORS, PICTURES, st.booleans())
def test_exact_outlines(rng, shape, is_blobs):
    labels = (blobs if is_blobs else some_labels)(rng, shape[1:])
    geometries = smalti.polygons(labels)
    assert len(geometries) == labels.max() + 1
    assert_valid_coverage(geometries)
    steps = [
        step
        for label, geometry in enumerate(geometries)
        for ring in rings_of(geometry)
        for step in ring_steps(label, shapely.get_coordinates(ring))
    ]
    assert sorted(steps) == boundary_steps(labels)
    for label, geometry in enumerate(geometries):
        pieces = ndimage.label(labels == label)[1]
        assert geometry.geom_type == ("MultiPolygon" if pieces > 1 else "Polygon")
        assert (0 if geometry.is_empty else shapely.get_num_geometries(geometry)) == pieces


@given(GENERATORS, st.integers(1, 48), st.sampled_from([1, 7, 40, 63, 64]), TOLERANCES)
def test_simplified_outlines_keep_their_topology(rng, height, width, tolerance):
    labels = as_readonly_contiguous(blobs(rng, (height, width)))
    top, left = (CELL - rng.integers(1, 50, 2)).tolist()  # across the corner of four cells
    _, exact = build_geometries(trace_outlines(labels, 0.0, 1))
    _, simple = build_geometries(trace_outlines(labels, float(tolerance), 1, top, left))
    assert_valid_coverage(simple)
    before, after = rings_of(exact), rings_of(simple)
    assert shapely.is_ccw(after).tolist() == shapely.is_ccw(before).tolist()
    assert (shapely.hausdorff_distance(before, after) <= tolerance + 1e-9).all()
    if labels.min() >= 0:
        assert shapely.area(simple).sum() == labels.size


@settings(max_examples=12)
@given(GENERATORS, st.sampled_from([0, 1.5, 30]), st.sampled_from([256, 257, 300, 520]), WORKERS)
def test_the_same_in_chunks_and_in_a_stream(rng, tolerance, width, workers):
    labels = blobs(rng, (rng.choice([257, 290]), width))
    labels[:200, :200] = 9  # it is complete before the others
    whole = smalti.polygons(labels, tolerance, workers=workers)
    chunked = da.from_array(labels, tuple(rng.integers(60, 500, 2).tolist()))
    assert shapely.equals_exact(smalti.polygons(chunked, tolerance), whole).all()

    windows = da.core.slices_from_chunks(da.from_array(labels, CELL).chunks)
    tiles = [encode_tile(window, labels[window][None]) for window in windows]
    batches = list(map(build_geometries, complete_outlines(lambda: tiles, 10, float(tolerance))))
    found, geometries = map(np.concatenate, zip(*batches, strict=True))
    assert len(batches) > 1
    assert sorted(found) == np.unique(labels[labels >= 0]).tolist()
    assert shapely.equals_exact(geometries, whole[found]).all()


def test_the_same_in_small_pieces(request):
    labels = blobs(np.random.default_rng(1), (600, 40))
    whole = smalti.polygons(labels, 2, workers=1)
    request.getfixturevalue("tiny_pieces")
    assert shapely.equals_exact(smalti.polygons(labels, 2, workers=3), whole).all()


def test_staircases_become_straight_but_go_around_an_island():
    rows, columns = np.indices((100, 100))
    diamond = (abs(rows - 50) + abs(columns - 50) < 40).astype(int)
    assert len(smalti.polygons(diamond, 1.5)[1].exterior.coords) == 5

    bay = (np.hypot(rows, columns - 50) < 20).astype(int)
    bay[5, 62] = 2
    _, water, island = smalti.polygons(bay, np.inf)
    assert island.equals(shapely.box(62, 5, 63, 6))
    assert shapely.Polygon(water.exterior).contains(island)


def test_gaps_a_background_and_nothing_at_all():
    labels = np.array([[0, 3, 3], [0, 0, 5]], np.uint16)
    for given_labels in labels, da.from_array(labels, 1), labels.T.copy().T, labels.tolist():
        assert shapely.area(smalti.polygons(given_labels)).tolist() == [3, 0, 0, 2, 0, 1]
        assert smalti.polygons(given_labels, background=0)[0].is_empty
    assert shapely.area(smalti.polygons(np.ma.masked_equal(labels, 3))).sum() == 4
    assert smalti.polygons(np.full((3, 3), -1), 1).shape == (0,)


def test_a_map_gives_map_coordinates():
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("rioxarray")
    coords = {"band": [1], "y": [95.0, 85.0], "x": [5.0, 15.0, 25.0]}
    labels = xarray.DataArray([[[0, 1, 1], [0, 0, 9]]], coords, attrs={"_FillValue": 9})
    assert smalti.polygons(labels)[1].equals(shapely.box(1, 0, 3, 1))
    placed = labels.rio.write_crs(32612)
    for each in placed, placed.chunk(x=2), placed.transpose("x", "band", "y"):
        _, field = smalti.polygons(each)
        assert field.equals(shapely.box(10, 90, 30, 100)) and field.exterior.is_ccw


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("labels", "tolerance", "message"),
    [
        (np.zeros((2, 2, 2), int), 0, "one plane at a time"),
        (np.zeros((0, 2), int), 0, "with pixels"),
        (np.zeros((2, 2)), 0, "must be integers"),
        (np.full((2, 2), -2), 0, "relabel"),
        (np.full((2, 2), 2**32), 0, "relabel"),
        (np.zeros((2, 2), int), -1, "tolerance"),
        (np.zeros((2, 2), int), np.nan, "tolerance"),
    ],
)
def test_bad_arguments(wrap, labels, tolerance, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smalti.polygons(wrap(labels), tolerance)
