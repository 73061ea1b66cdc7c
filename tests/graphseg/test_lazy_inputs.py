"""Dask arrays whose chunks differ in kind: wide labels beside small ones, and undeclared masks."""

import dask
import dask.array as da
import numpy as np
import pytest

import smalti

IMAGE = np.random.default_rng(0).random((24, 32))
LABELS = np.arange(12).reshape(3, 4).repeat(8, axis=0).repeat(8, axis=1)
HIDDEN = LABELS == 11


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize(
    ("dtype", "first", "background"),
    [
        (np.uint64, 864691135000000001, 0),
        (np.uint64, 2**64 - 12, 5),
        (np.uint64, 1, 0),
        (np.int64, 864691135000000001, -1),
    ],
)
def test_wide_labels_beside_a_chunk_of_background(dtype, first, background):
    labels = LABELS.astype(dtype) + dtype(first)
    labels[:12, :12] = background
    found = smalti.region_table(da.from_array(labels, 12), IMAGE)
    expected = smalti.region_table(labels, IMAGE)
    np.testing.assert_array_equal(found.pop("label"), expected.pop("label"), strict=True)
    for name, column in expected.items():
        np.testing.assert_allclose(found[name], column, atol=1e-9, err_msg=name)


def delayed_halves(array):
    """A plain chunk and a masked one, of which the array's meta knows nothing."""
    halves = array[:12], np.ma.masked_array(array, HIDDEN)[12:]
    chunks = [da.from_delayed(dask.delayed(half), half.shape, half.dtype) for half in halves]
    return da.concatenate(chunks)


CALLS = {
    "slic": lambda image: smalti.slic(image, 6),
    "segment": lambda image: smalti.segment(image, n_regions=3),
    "hierarchy": lambda image: smalti.hierarchy(image).superpixels,
}


@pytest.mark.parametrize("name", CALLS)
def test_an_undeclared_mask_is_refused_with_a_remedy_that_works(name):
    image = delayed_halves(IMAGE)
    with pytest.raises(ValueError, match=r"map_blocks\(np.ma.asarray\)"):
        CALLS[name](image)
    found = CALLS[name](image.map_blocks(np.ma.asarray))
    np.testing.assert_array_equal(found, CALLS[name](np.ma.masked_array(IMAGE, HIDDEN)))


def test_masked_entries_of_a_mask_are_outside():
    found = smalti.slic(da.from_array(IMAGE, 10), 6, mask=delayed_halves(np.ones((24, 32), bool)))
    np.testing.assert_array_equal(found, smalti.slic(IMAGE, 6, mask=~HIDDEN))


@pytest.mark.parametrize("call", [smalti.region_table, smalti.region_graph])
@pytest.mark.parametrize("chunks", [-1, 10])
def test_masked_values_are_never_measured(call, chunks):
    with pytest.raises(ValueError, match="masked"):
        call(da.from_array(LABELS, chunks), delayed_halves(IMAGE))


def test_masked_labels_are_outside():
    lazy, filled = delayed_halves(LABELS), np.where(HIDDEN, -1, LABELS)
    np.testing.assert_array_equal(smalti.region_graph(lazy).area, smalti.region_graph(filled).area)
    np.testing.assert_array_equal(smalti.region_table(lazy)["label"], np.arange(11))


def test_masked_values_outside_the_regions_are_allowed():
    labels = np.where(HIDDEN, -1, LABELS)
    found = smalti.region_graph(labels, delayed_halves(IMAGE))
    np.testing.assert_allclose(found.mean, smalti.region_graph(labels, IMAGE).mean)


def test_masked_labels_are_painted_with_the_fill():
    found = smalti.paint(delayed_halves(LABELS), np.arange(12.0), fill=-5)
    np.testing.assert_array_equal(found, np.where(HIDDEN, -5, LABELS))


def test_a_call_that_loads_the_array_whole_refuses_its_mask():
    with pytest.raises(ValueError, match="masked"):
        smalti.metrics.jaccard(delayed_halves(LABELS), LABELS)


def test_masked_labels_are_renumbered_as_outside():
    found = smalti.relabel(delayed_halves(LABELS))
    np.testing.assert_array_equal(found, smalti.relabel(np.where(HIDDEN, -1, LABELS)))
