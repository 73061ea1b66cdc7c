"""Labels with gaps, a background or a mask, and statistics that skip values, wherever they live."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck

import smalti
from smalti.coseg import Dictionary, superpixel_features
from tests.lazy import da
from tests.reference import measures as reference
from tests.strategies import GENERATORS, RASTERS, WORKERS, patches, some_image

QUANTILES = "smalti.graphseg.backends.tiled.reductions.quantiles"  # by name: it imports Dask
OPTIONS = [
    *(
        {"statistic": name}
        for name in ["mean", "sum", "min", "max", "std", "median", "mode", "count"]
    ),
    {"statistic": "quantile", "q": 0.3},
    {"statistic": "quantile", "q": [0, 0.9, 1]},
]
each_statistic = pytest.mark.parametrize("options", OPTIONS, ids=lambda o: o["statistic"])
CELLS = np.array([[0, 0, 2, 2], [5, 5, 2, 0], [5, 7, 7, 0]], np.uint16)
VALUES = np.arange(12.0).reshape(3, 4)


@pytest.fixture(autouse=True)
def one_thread():
    import dask

    with dask.config.set(scheduler="synchronous"):
        yield


def some_case(rng, shape, dtype):
    """Labels with gaps, the same with -1 for their background 0, and values with holes."""
    shape = shape[1:] if shape[0] == 1 else shape
    labels = rng.choice(12, 5)[patches(rng, shape, 5)].astype(np.uint16)
    values = some_image(rng, shape, 2, dtype)
    if values.dtype.kind == "f":
        values[rng.random(values.shape) < rng.choice([0, 0.01, 0.7])] = np.nan
    if rng.random() < 0.5:
        hidden = patches(rng, (*shape, rng.choice([1, 2])), 3) == 0
        values = np.ma.masked_array(values, np.broadcast_to(hidden, values.shape))
    return labels, np.where(labels == 0, -1, labels.astype(int)), values


@each_statistic
@settings(max_examples=20)
@given(GENERATORS, RASTERS, st.sampled_from([np.uint8, np.float64]), st.booleans(), WORKERS)
def test_against_reference(tiny_pieces, options, rng, shape, dtype, skipna, workers):
    labels, marked, values = some_case(rng, shape, dtype)
    options = options | {"skipna": skipna}
    rows = smalti.reduce_regions(
        labels, values, background=0, batched=False, workers=workers, **options
    )
    np.testing.assert_allclose(rows, reference.reduce(marked, values, **options), atol=1e-9)


@each_statistic
@settings(max_examples=8)
@given(GENERATORS, RASTERS, st.sampled_from([np.uint8, np.float64]), st.booleans())
def test_any_chunks_give_the_rows_in_memory(monkeypatch, options, rng, shape, dtype, skipna):
    monkeypatch.setattr(f"{QUANTILES}._MAX_BINS", 4)  # so that quantiles take several passes
    labels, _, values = some_case(rng, shape, dtype)
    options = options | {"skipna": skipna, "background": 0, "batched": False}
    chunks = [int(rng.integers(size // 2, size)) + 1 for size in values.shape]
    lazy = da.from_array(labels, chunks[:-1]), da.from_array(values, chunks, asarray=False)
    pair = [(lazy[0], values), (labels, lazy[1]), lazy][rng.integers(3)]
    expected = smalti.reduce_regions(labels, values, **options)
    found = smalti.reduce_regions(*pair, **options)
    np.testing.assert_allclose(found, expected, atol=1e-9, strict=True)


def test_lazy_quantiles_of_values_far_apart():
    values = np.array([[-np.inf, -1e300, -0.0, 0.0, 5e-324, 1, 1 + 2e-16, 1e300, np.inf]])
    options = {"statistic": "quantile", "q": np.arange(9) / 8}
    rows = smalti.reduce_regions(da.zeros((1, 9), dtype=int, chunks=4), values, **options)
    np.testing.assert_array_equal(rows, values)


def test_a_lazy_batch_of_coarser_maps():
    labels, maps = np.stack([CELLS, CELLS[::-1] // 2]), np.arange(24.0).reshape(2, 3, 2, 2)
    options = {"batched": True, "channel_axis": 1}
    expected = smalti.reduce_regions(labels, maps, **options)
    for pair in ((da.from_array(labels, 2), maps), (labels, da.from_array(maps, 1))):
        np.testing.assert_allclose(smalti.reduce_regions(*pair, **options), expected)


@pytest.mark.parametrize("statistic", ["std", "median"])
def test_memory_does_not_grow_with_the_pixels(statistic):
    def peak(side):
        rng = da.random.default_rng(0)
        labels = rng.integers(0, 50, (side, side), chunks=256)
        values = rng.random((side, side), chunks=256)
        tracemalloc.start()
        smalti.reduce_regions(labels, values, statistic=statistic)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(256)  # compiles
    assert peak(1536) - peak(768) < 1536**2 * 8


def test_a_lazy_mode_refuses_to_hold_every_value(monkeypatch):
    monkeypatch.setattr(f"{QUANTILES}._MAX_PAIRS", 10)
    with pytest.raises(ValueError, match="compute"):
        smalti.reduce_regions(np.zeros((20, 20), int), da.random.random((20, 20)), statistic="mode")


@each_statistic
@pytest.mark.parametrize("skipna", [False, True])
def test_tensors_and_their_gradients(options, skipna):
    values = np.random.default_rng(0).random((3, 4, 2))
    if skipna:
        values[0, 2, 0] = values[2, 1:3, 1] = np.nan
    options = options | {"skipna": skipna, "background": 0}
    leaf = torch.tensor(values, requires_grad=True)

    def rows(given):
        return smalti.reduce_regions(torch.tensor(CELLS), given, **options)

    np.testing.assert_allclose(rows(leaf).detach(), smalti.reduce_regions(CELLS, values, **options))
    if options["statistic"] != "count":
        assert gradcheck(lambda given: rows(given).nan_to_num(), leaf, fast_mode=True)


@each_statistic
def test_on_a_gpu(cupy, options):
    values = np.stack([VALUES, VALUES % 3], axis=-1).astype(np.float32)
    values[0, 2, 0] = values[2, 1:3, 1] = np.nan
    for skipna in (False, True):
        own = options | {"skipna": skipna, "background": 0}
        found = smalti.reduce_regions(cupy.asarray(CELLS), cupy.asarray(values), **own)
        expected = smalti.reduce_regions(CELLS, values, **own)
        np.testing.assert_allclose(found.get(), expected, strict=True)


def test_integer_extremes_become_floats_only_for_an_empty_row():
    assert smalti.reduce_regions([[0, 1]], np.uint8([[3, 4]]), statistic="max").dtype == np.uint8
    rows = smalti.reduce_regions([[0, 2]], np.uint8([[3, 4]]), statistic="max")
    np.testing.assert_array_equal(rows, [3, np.nan, 4])


CALLS = {
    "reduce_regions": lambda labels, **options: smalti.reduce_regions(labels, VALUES, **options),
    "paint": lambda labels, **options: smalti.paint(labels, np.arange(8), fill=9, **options),
    "region_table": lambda labels, **options: list(
        smalti.region_table(labels, VALUES, **options).values()
    ),
    **{
        name: lambda labels, name=name, **options: getattr(smalti, name)(VALUES, labels, **options)
        for name in ("draw_mosaic", "draw_boundaries", "draw_graph", "draw_segmentation")
    },
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("kind", [lambda array: array, lambda array: da.from_array(array, 2)])
def test_a_background_or_a_mask_is_outside(name, kind):
    call = CALLS[name]
    expected = call(np.where(CELLS == 0, -1, CELLS.astype(int)))
    if not name.startswith("draw"):  # a drawing shows the background
        np.testing.assert_allclose(call(kind(CELLS), background=0), expected, atol=1e-7)
    np.testing.assert_allclose(call(kind(np.ma.masked_equal(CELLS, 0))), expected, atol=1e-7)


@pytest.mark.parametrize("huge", [10**8, 10**15, 2**64 - 1])
@pytest.mark.parametrize("kind", [np.asarray, lambda array: da.asarray(array)])
def test_a_huge_label_is_refused_unless_it_is_the_background(huge, kind):
    labels = kind(np.array([[1, huge]], np.uint64))
    with pytest.raises(ValueError, match="relabel"):
        smalti.reduce_regions(labels, [[1.0, 2.0]])
    rows = smalti.reduce_regions(labels, [[1.0, 2.0]], background=huge)
    np.testing.assert_array_equal(rows, [np.nan, 1])


def test_a_gray_image_in_place_of_the_labels(photo):
    labels, gray = smalti.slic(photo, 200) + 1, photo[..., 0] // 2 * 2
    for function in (smalti.reduce_regions, smalti.region_graph):
        with pytest.raises(ValueError, match="swap"):
            function(gray, labels)
    with pytest.raises(ValueError, match="swap"):
        smalti.draw_mosaic(labels, gray)
    classes = smalti.reduce_regions(labels, labels // 50, statistic="mode")
    np.testing.assert_array_equal(classes[1:], np.arange(1, len(classes)) // 50)


def test_a_batch_that_counts_from_one_is_not_taken_for_a_volume(photo):
    labels = np.stack([smalti.slic(photo[top : top + 60, :60], 9) + 1 for top in (0, 90, 180)])
    with pytest.raises(ValueError, match="batched=True"):
        smalti.reduce_regions(labels, np.ones(labels.shape), background=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "quantile"}, "go together"),
        ({"q": 0.5}, "go together"),
        ({"statistic": "quantile", "q": 50}, "from 0 to 1"),
        ({"statistic": "quantile", "q": [np.nan]}, "from 0 to 1"),
        ({"statistic": "quantile", "q": []}, "empty"),
        ({"background": 0.5}, "background must be a whole number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smalti.reduce_regions(CELLS, VALUES, **options)


@pytest.mark.parametrize("encoding", ["pooled", "box"])
def test_superpixel_features_have_empty_rows(photo, encoding):
    image, labels = photo[:48, :64], CELLS.repeat(16, axis=0).repeat(16, axis=1)
    dictionary = Dictionary.train([image], n_words=5)
    found = superpixel_features(image, labels, dictionary, encoding=encoding, background=0)
    dense = smalti.relabel(labels, background=0)
    expected = superpixel_features(image, dense, dictionary, encoding=encoding)
    np.testing.assert_array_equal(found[[2, 5, 7]], expected)
    assert np.isnan(found[[0, 1, 3, 4, 6]]).all()
