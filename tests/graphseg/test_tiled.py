"""Dask arrays give the results of a run in memory, whatever their chunks."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti.graphseg.backends.tiled.graphs import build_tiled_graph
from tests.strategies import GENERATORS, patches, some_image, some_labels, some_mask

SHAPES = st.one_of(
    st.tuples(st.integers(1, 50), st.integers(1, 70)),
    st.tuples(st.integers(1, 9), st.integers(1, 14), st.integers(1, 35)),
)
DTYPES = st.sampled_from([np.uint8, np.float32])


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(rng, array, axes):
    most = 4 if axes == 2 else 2
    cuts = [rng.integers(0, size + 1, rng.integers(most)) for size in array.shape[:axes]]
    chunks = [np.diff([0, *sorted(c), size]) for c, size in zip(cuts, array.shape, strict=False)]
    return da.from_array(array, (*(tuple(c.tolist()) for c in chunks), *array.shape[axes:]))


def some_options(rng, shape):
    options = {"channel_axis": -1, "min_size": int(rng.choice([0, 0, 20]))}
    if rng.random() < 0.5:
        options["region_size"] = float(rng.choice([2, 3.5, 8, 30]))
    else:
        options["n_segments"] = int(rng.choice([1, 5, 40]))
    if rng.random() < 0.3:
        options["spacing"] = rng.choice([0.7, 1, 3], len(shape))
    return options


@settings(max_examples=60)
@given(GENERATORS, SHAPES, st.sampled_from([1, 3, 7]), DTYPES)
def test_slic(rng, shape, channels, dtype):
    image, mask = some_image(rng, shape, channels, dtype), some_mask(rng, shape)
    options = some_options(rng, shape) | {
        "smoothing": int(rng.integers(3)),
        "compactness": float(rng.choice([0.5, 10])),
        "tolerance": float(rng.choice([0.01, 0.3])),
        "distance": str(rng.choice(["euclidean", "additive"])),
    }
    if rng.random() < 0.3:
        options |= {"every_pixel": True, "max_num_iter": 3}
    lazy, lazy_mask = (chunked(rng, each, len(shape)) for each in (image, mask))
    found = smalti.slic(lazy, mask=lazy_mask, **options)
    assert isinstance(found, da.Array) and found.dtype == np.int32
    np.testing.assert_array_equal(found.compute(), smalti.slic(image, mask=mask, **options))


@pytest.mark.parametrize("shape", [(150, 170), (20, 30, 40)])
def test_fragments_that_reach_across_many_seams(shape):
    """In noise, most pixels lie in fragments, and many of their contacts cost the same."""
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    options = {"n_segments": 40, "smoothing": 0, "compactness": 1, "channel_axis": None}
    found = smalti.slic(da.from_array(noise, [-(-size // 3) for size in shape]), **options)
    np.testing.assert_array_equal(found.compute(), smalti.slic(noise, **options))


def by_means(graph):
    return abs(np.diff(graph.mean[graph.edges], axis=1)).sum(axis=(1, 2)).round(6)


@settings(max_examples=40)
@given(GENERATORS, SHAPES, DTYPES, st.sampled_from([None, "contrast", "ward", "color", by_means]))
def test_hierarchy(rng, shape, dtype, weight):
    image, mask = some_image(rng, shape, 3, dtype), some_mask(rng, shape)
    if dtype == np.float32 and rng.random() < 0.5:
        image.flat[rng.integers(image.size, size=3)] = 1e4
    options = some_options(rng, shape) | {"weight": weight, "mask": mask}
    found = smalti.hierarchy(chunked(rng, image, len(shape)), **options)
    expected = smalti.hierarchy(image, **options)
    np.testing.assert_array_equal(found.merges, expected.merges)
    np.testing.assert_allclose(found.heights, expected.heights, 1e-12)
    np.testing.assert_array_equal(found.cut(scale=0).compute(), expected.superpixels)


@pytest.mark.parametrize("kind", ["plain", "opaque", "streak", "sparse", "all masked"])
def test_segment_of_a_photograph(photo, kind):
    image, hidden = photo, np.full(photo.shape, kind == "all masked")
    if kind == "opaque":
        image = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    elif kind == "streak":
        image = photo.astype(np.float32)
        image[:, 127:129] = 5000
    elif kind != "plain":
        hidden[:, :100] = hidden[:, 150:] = True
        image = np.ma.masked_array(photo, hidden)
    with dask.config.set(scheduler="threads"):
        found = smalti.segment(
            da.from_array(np.moveaxis(image, 2, 0), (1, 100, 128), asarray=False), channel_axis=0
        )
        assert found.chunks == ((100, 100, 100), (128, 128, 64))
        np.testing.assert_array_equal(found.compute(), smalti.segment(image))


@settings(max_examples=60)
@given(GENERATORS, SHAPES, DTYPES)
def test_region_graph_and_paint(rng, shape, dtype):
    labels, image = some_labels(rng, shape), some_image(rng, shape, 3, dtype)
    lazy = chunked(rng, labels, len(shape))
    spacing = rng.choice([0.7, 1, 3], len(shape)) if rng.random() < 0.5 else None
    options = {"connectivity": int(rng.integers(len(shape))) + 1, "spacing": spacing}
    found = smalti.region_graph(lazy, chunked(rng, image, len(shape)), **options)
    for name, rows in vars(smalti.region_graph(labels, image, **options)).items():
        np.testing.assert_array_equal(getattr(found, name), rows, name, strict=True)
    painted = smalti.paint(lazy, found.mean, fill=-1, channel_axis=0)
    expected = smalti.paint(labels, found.mean, fill=-1, channel_axis=0)
    np.testing.assert_array_equal(painted.compute(), expected)


@settings(max_examples=40)
@given(GENERATORS, SHAPES, st.sampled_from([1, 10**10]))
def test_region_table(rng, shape, step):
    labels, image = step * (patches(rng, shape, 30) - 2), some_image(rng, shape, 2, np.float32)
    found = smalti.region_table(chunked(rng, labels, len(shape)), image)
    expected = smalti.region_table(labels, image)
    assert list(found) == list(expected)
    for name, column in expected.items():
        np.testing.assert_allclose(found[name], column, 1e-9, 1e-6, err_msg=name)


def test_areas_and_centroids_past_32_bits():
    from smalti.graphseg.backends.tiled.arrays import TiledArray

    zeros = dask.delayed(np.zeros((1, 4096, 4096), np.int32))
    tiling = TiledArray.of(da.zeros((4096 * 12,) * 2, chunks=4096), 2, "labels").tiling
    graph = build_tiled_graph(TiledArray(tiling, [zeros] * 144), None, 2, 1, None)
    assert graph.area.tolist() == [49152**2] and graph.centroid.tolist() == [[24575.5] * 2]


ONES = da.ones((8, 8), chunks=4, dtype=np.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: smalti.slic(ONES * np.nan), "NaN"),
        (lambda: smalti.slic(ONES, mask=ONES[1:]), "spatial shape"),
        (lambda: smalti.slic(ONES * 1j), "real numbers"),
        (lambda: smalti.slic(ONES[ONES[:, 0] > 0]), "unknown size"),
        (lambda: smalti.slic(da.ones((2**20, 2**20), chunks=2**16)), "rechunk"),
        (lambda: smalti.region_graph(ONES * 2**30), "relabel"),
        (lambda: smalti.region_graph(ONES - 4), "-1 or more"),
        (lambda: smalti.region_graph(ONES * 1.0), "integers"),
        (lambda: smalti.paint(ONES, [1]).compute(), "one row per label"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
