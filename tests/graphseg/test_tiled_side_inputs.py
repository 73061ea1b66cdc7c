"""Superpixels, features and boundary values in any chunks give the results of a run in memory."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti.graphseg.backends.tiled.arrays import TiledArray
from smalti.graphseg.backends.tiled.side_inputs.boundaries import measure_tiled_boundaries
from smalti.kernels.labels.cpu.boundaries import boundary_statistics
from tests.strategies import GENERATORS, RASTERS, SPACINGS, some_labels

SHAPES = st.sampled_from([(13, 17), (5, 6, 9), (1, 8, 7)])
MAP = np.random.default_rng(0).random((12, 16))
BLOCKS = np.arange(12).reshape(3, 4).repeat(4, axis=0).repeat(4, axis=1)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(rng, array):
    cuts = (np.unique([0, *rng.integers(size, size=rng.integers(3)), size]) for size in array.shape)
    return da.from_array(array, [tuple(np.diff(own).tolist()) for own in cuts], asarray=False)


def some_lazy(rng, arrays):
    """At least one of the arrays in chunks, and each in its own."""
    surely = rng.choice(list(arrays))
    return {
        name: chunked(rng, array) if name == surely or rng.random() < 0.5 else array
        for name, array in arrays.items()
    }


def fragments(rng, shape):
    """Labels in several pieces, with negative ones."""
    return some_labels(rng, (1, *shape)[-3:]).reshape(shape)


def tied_values(rng, shape):
    """Tenths, whose means often tie but whose sums are rounded."""
    return rng.integers(4, size=shape) / 10


def assert_same_hierarchy(rng, arrays, **options):
    lazy = some_lazy(rng, arrays)
    expected, found = (
        smalti.hierarchy(**{"image": None} | each, **options) for each in (arrays, lazy)
    )
    home = lazy.get("image", lazy.get("boundary", lazy.get("affinities")))
    assert isinstance(found.superpixels, da.Array) == isinstance(home, da.Array)
    np.testing.assert_array_equal(found.superpixels, expected.superpixels)
    np.testing.assert_array_equal(found.merges, expected.merges)
    np.testing.assert_allclose(found.heights, expected.heights, atol=1e-9)


@settings(max_examples=25)
@given(GENERATORS, RASTERS, st.integers(1, 3), st.booleans(), st.none() | SPACINGS)
def test_boundary_statistics_are_the_same_bytes(rng, shape, connectivity, takes_greater, spacing):
    labels = fragments(rng, shape).astype(np.int32)
    values = tied_values(rng, (3 if connectivity == 1 and rng.random() < 0.5 else 1, *shape))
    labels.flags.writeable = values.flags.writeable = False
    tiles = TiledArray.of(chunked(rng, labels), 3, "labels")
    under = TiledArray.of(np.moveaxis(values, 0, -1), 3, "values", tiles.tiling)
    options = int(labels.max()) + 1, connectivity, spacing
    found = measure_tiled_boundaries(tiles, under, *options, takes_greater)
    expected = boundary_statistics(labels, values, *options, 1, takes_greater)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@settings(max_examples=20)
@given(GENERATORS, SHAPES, st.sampled_from(["boundary", "affinities"]), st.integers(1, 2))
def test_region_graph(rng, shape, name, connectivity):
    per_axis = () if name == "boundary" else (len(shape),)
    arrays = {
        "labels": (3 * fragments(rng, shape) + 3).astype(np.uint16),
        "image": rng.integers(256, size=(*shape, 2), dtype=np.uint8),
        name: tied_values(rng, per_axis + shape),
    }
    options = {"background": 0, "connectivity": 1 if per_axis else connectivity, "batched": False}
    found = smalti.region_graph(**some_lazy(rng, arrays), **options)
    for field, rows in vars(smalti.region_graph(**arrays, **options)).items():
        np.testing.assert_array_equal(getattr(found, field), rows, strict=True)


@settings(max_examples=25)
@given(GENERATORS, SHAPES, st.sampled_from(["image", "boundary", "affinities"]), st.booleans())
def test_merging_fragments_by_a_boundary_map(rng, shape, name, has_mask):
    labels = fragments(rng, shape)
    wide = np.ma.masked_array(2**64 - 1 - labels.clip(0).astype(np.uint64), labels < 0)
    arrays = {
        name: tied_values(rng, (len(shape), *shape) if name == "affinities" else shape),
        "superpixels": [labels, labels.astype(float), wide][rng.integers(3)],
    }
    if has_mask:
        arrays["mask"] = rng.random(shape) < 0.8
    assert_same_hierarchy(rng, arrays, weight="boundary", min_size=int(rng.integers(4)))


def by_means_and_boundary(graph):
    return graph.boundary_max + abs(np.diff(graph.mean[graph.edges, 0])[:, 0])


@settings(max_examples=25)
@given(GENERATORS, SHAPES, st.sampled_from([None, "contrast", by_means_and_boundary]))
def test_merging_by_features(rng, shape, weight):
    factor = rng.choice([1, 0.7, 0.4])
    coarse = tuple(max(round(size * factor), 1) for size in shape)
    arrays = {
        "image": rng.integers(256, size=(*shape, 3), dtype=np.uint8),
        "features": rng.random((*coarse, 5), np.float32),
    }
    options = {"weight": weight, "channel_axis": -1}
    if rng.random() < 0.5:
        arrays["superpixels"] = fragments(rng, shape)
    else:
        options["n_segments"] = 12
    if rng.random() < 0.5:
        arrays["mask"] = rng.random(shape) < 0.6
    if callable(weight):
        arrays["boundary"] = tied_values(rng, shape)
    assert_same_hierarchy(rng, arrays, **options)


@pytest.mark.parametrize("name", ["superpixels", "features", "boundary", "affinities", "mask"])
def test_nothing_lazy_is_loaded_whole(name, monkeypatch):
    compute = da.Array.compute

    def only_parts(array, **options):
        assert array.size < MAP.size
        return compute(array, **options)

    arrays = {"superpixels": BLOCKS}
    arrays[name] = {"superpixels": BLOCKS, "affinities": np.stack([MAP, MAP])}.get(name, MAP)
    expected = smalti.segment(MAP, n_regions=3, **arrays)
    arrays[name] = da.from_array(arrays[name], 5)
    with monkeypatch.context() as patch:
        patch.setattr(da.Array, "compute", only_parts)
        found = smalti.segment(da.from_array(MAP, 7), n_regions=3, **arrays)
    assert found.chunks == ((7, 5), (7, 7, 2))
    np.testing.assert_array_equal(found, expected)


def test_lazy_labels_do_not_follow_later_changes_to_an_array_in_memory():
    labels = BLOCKS.copy()
    found = smalti.segment(da.from_array(MAP, 7), superpixels=labels, scale=0)
    labels[:] = 0
    np.testing.assert_array_equal(found, BLOCKS)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"superpixels": BLOCKS + 0.5}, "whole numbers"),
        ({"superpixels": BLOCKS[1:]}, "superpixels must have"),
        ({"features": np.where(BLOCKS == 5, np.nan, MAP)[::2, ::2]}, "features holds NaN"),
        ({"features": np.ma.masked_array(MAP, BLOCKS == 5)}, "features has masked"),
        ({"boundary": np.where(BLOCKS == 5, np.nan, MAP)}, "between two regions"),
        ({"boundary": np.ma.masked_array(MAP, BLOCKS == 5)}, "between two regions"),
        ({"boundary": (BLOCKS == 0).astype(np.uint8)}, "only 0 and 1"),
    ],
)
def test_bad_values_are_refused_alike(arrays, message, lazy):
    if lazy:
        arrays = {name: da.from_array(each, 5, asarray=False) for name, each in arrays.items()}
    with pytest.raises(ValueError, match=message):
        smalti.segment(MAP, **{"superpixels": BLOCKS} | arrays)


def test_what_a_missing_image_leaves_unclear_is_refused():
    with pytest.raises(TypeError, match="image is None"):
        smalti.segment(None, boundary=MAP, weight=by_means_and_boundary)
    with pytest.raises(ValueError, match="ambiguous"):
        smalti.segment(None, boundary=np.stack([MAP, MAP]))
    with pytest.raises(ValueError, match="need an image"):
        smalti.segment(None, boundary=MAP, n_segments=5)
    with pytest.raises(ValueError, match="affinities"):
        smalti.segment(None, affinities=MAP)
