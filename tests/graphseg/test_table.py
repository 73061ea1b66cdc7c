"""`region_table` against scikit-image's `regionprops_table`."""

import dask.array as da
import numpy as np
import pandas
import pytest
import skimage.measure
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import smalti
from smalti.graphseg.regions.properties import PROPERTIES
from tests.reference import measures as reference
from tests.strategies import (
    DTYPES,
    GENERATORS,
    RASTERS,
    SPACINGS,
    WORKERS,
    patches,
    some_image,
    some_labels,
)

ON_REQUEST = list(PROPERTIES[PROPERTIES.index("area_convex") :])


def assert_as_scikit_image(labels, image, spacing=None, workers=1):
    ours = smalti.region_table(labels, image, spacing=spacing, workers=workers)
    names = dict.fromkeys(column.split("-")[0] for column in ours)
    with np.errstate(invalid="ignore"):
        theirs = skimage.measure.regionprops_table(
            np.maximum(labels + 1, 0), image.astype(float), list(names), spacing=spacing
        )
    theirs["label"] -= 1
    assert list(ours) == list(theirs)
    for name, column in ours.items():
        assert column.dtype == theirs[name].dtype, name
        expected = theirs[name]
        if (
            name == "orientation"
        ):  # an angle has no sign at a right angle, and none in a round region
            is_long = ours["eccentricity"] > 1e-3
            column, expected = (np.exp(2j * angles[is_long]) for angles in (column, expected))
        np.testing.assert_allclose(column, expected, rtol=1e-7, atol=1e-5, err_msg=name)
    return ours


@settings(max_examples=40)
@given(
    GENERATORS,
    RASTERS,
    st.sampled_from([0, 1, 3, 40]),
    DTYPES,
    st.sampled_from([None, 0.5, "unequal"]),
    WORKERS,
)
def test_against_scikit_image(tiny_pieces, rng, shape, channels, dtype, spacing, workers):
    labels, image = some_labels(rng, shape) % 12 - 1, some_image(rng, shape, channels or 1, dtype)
    labels, image = (labels[0], image[0]) if shape[0] == 1 else (labels, image)
    labels.flat[0] = 0
    if spacing:
        spacing = (
            (3.0, 2.0, 0.5)[-labels.ndim :] if spacing == "unequal" else (spacing,) * labels.ndim
        )
    assert_as_scikit_image(labels, image if channels else image[..., 0], spacing, workers)


def on_request(labels, spacing):
    """scikit-image has Hu's moments only in 2-D and with no spacing."""
    return [
        name for name in ON_REQUEST if name != "moments_hu" or (labels.ndim == 2 and not spacing)
    ]


@settings(max_examples=30)
@given(GENERATORS, RASTERS, st.sampled_from([0, 3]), st.none() | SPACINGS, WORKERS)
def test_further_properties_against_scikit_image(
    tiny_pieces, rng, shape, channels, spacing, workers
):
    labels = rng.choice(9, 4)[patches(rng, shape, 4)]
    labels = labels[0] if shape[0] == 1 else labels
    for label in np.unique(labels) if labels.ndim == 3 else ():
        points = np.argwhere(labels == label)
        if np.linalg.matrix_rank(points - points[0]) < 3:  # scikit-image finds no hull
            labels[labels == label] = 0
    assume(labels.any())
    image = 10 + some_image(rng, labels.shape, channels or 1, rng.choice([np.uint8, np.float64]))
    image = image if channels else image[..., 0]
    spacing = spacing and spacing[-labels.ndim :]
    names = ["label", *on_request(labels, spacing)]
    options = {"properties": names, "spacing": spacing}
    ours = smalti.region_table(
        labels, image, background=0, batched=False, workers=workers, **options
    )
    theirs = skimage.measure.regionprops_table(labels, image, **options)
    assert list(ours) == list(theirs)
    for name, column in ours.items():
        np.testing.assert_allclose(column, theirs[name], atol=1e-9, err_msg=name, strict=True)


@given(GENERATORS, st.integers(1, 9), st.integers(1, 9), SPACINGS)
def test_hulls_against_reference(rng, height, width, spacing):
    labels = rng.integers(rng.integers(1, 12), size=(height, width))
    names = ["label", "area_convex", "feret_diameter_max"]
    table = smalti.region_table(labels, properties=names, spacing=spacing[1:])
    for label, area, diameter in zip(*table.values(), strict=True):
        assert area == reference.convex_image(labels == label).sum() * np.prod(spacing[1:])
        assert diameter == pytest.approx(reference.feret_diameter(labels == label, spacing[1:]))


@settings(max_examples=30)
@given(GENERATORS, RASTERS)
def test_euler_numbers_against_reference(tiny_pieces, rng, shape):
    labels = rng.integers(-1, 2, shape) * (rng.random(shape) < 0.6)
    table = smalti.region_table(labels, properties=["label", "euler_number"], batched=False)
    for label, number in zip(*table.values(), strict=True):
        assert number == reference.euler_number(labels == label)


@given(GENERATORS, RASTERS, st.sampled_from(["u2", "i2", ">i4", "u4", "i8", "u8"]), WORKERS)
def test_extents_against_reference(tiny_pieces, rng, shape, dtype, workers):
    ids = np.array([0, 1, 2, 40, 3000, rng.choice([7, -1, -9, 2**40])]).astype(dtype)
    labels, names = ids[patches(rng, shape, 6)], ["label", "area", "bbox", "centroid"]
    options = {"background": 2, "batched": False, "workers": workers}
    table = smalti.region_table(labels, properties=names, **options)
    found = table.pop("label").tolist()
    assert found == [label for label in np.unique(labels).tolist() if label >= 0 and label != 2]
    for label, *row in zip(found, *table.values(), strict=True):
        np.testing.assert_allclose(row, np.hstack(reference.extents(labels == label)))


@settings(max_examples=12)
@given(GENERATORS, RASTERS)
def test_any_chunks_give_the_table_in_memory(rng, shape):
    shape = shape[1:] if shape[0] == 1 else shape
    labels = np.array([0, 1, 5, 2**64 - 1], np.uint64)[patches(rng, shape, 4)]
    if rng.random() < 0.5:
        labels = np.ma.masked_array(labels.astype(np.uint8), patches(rng, shape, 5) == 0)
    image = 10 + some_image(rng, shape, 2, np.float64)
    names = ["label", *on_request(labels, None), *["perimeter"] * (len(shape) == 2)]
    options = {"properties": names, "background": 1, "batched": False}
    lazy = da.from_array(labels, [int(rng.integers(n // 3, n)) + 1 for n in shape], asarray=False)
    found = smalti.region_table(lazy, image, **options)
    for name, column in smalti.region_table(labels, image, **options).items():
        np.testing.assert_allclose(found[name], column, atol=1e-9, err_msg=name)


def test_a_flat_region_in_a_volume_has_a_hull():
    labels = np.zeros((3, 3, 3), int)
    labels[1] = 1
    names = ["area_convex", "feret_diameter_max"]
    table = smalti.region_table(labels, properties=names, background=0)
    assert [column.item() for column in table.values()] == [9, pytest.approx(13**0.5)]


def test_superpixels_go_into_pandas(photo):
    frame = pandas.DataFrame(assert_as_scikit_image(smalti.slic(photo, 150), photo))
    assert frame.shape == (frame["label"].max() + 1, 13 + 12) and frame["area"].sum() == 300 * 320


def test_orientation_on_the_axes_and_diagonals():
    for shape in (np.eye(5), np.eye(5)[::-1], np.ones((1, 5)), np.ones((5, 1)), np.ones((4, 4))):
        labels = shape.astype(int)
        ours = smalti.region_table(labels - 1, properties=["orientation"])["orientation"]
        assert ours == pytest.approx(skimage.measure.regionprops(labels)[0].orientation)


def test_any_labels_and_none():
    table = smalti.region_table(
        [[10**12, -5, 3, 3]],
        [[1, np.nan, 2, 4]],
        properties=("label", "intensity_std", "perimeter"),
    )
    assert table["label"].tolist() == [3, 10**12] and table["intensity_std"].tolist() == [1, 0]
    empty = smalti.region_table(np.full((3, 3), -1), np.ones((2, 3, 3)), channel_axis=0)
    assert "intensity_max-1" in empty and not any(map(len, empty.values()))
    for kind in (np.asarray, da.asarray):
        empty = smalti.region_table(kind(np.full((3, 3), -1)), np.eye(3), properties=PROPERTIES)
        assert "moments_hu-6" in empty and not any(map(len, empty.values()))


def test_a_small_spread_on_a_large_offset_and_values_that_are_not_finite():
    values = np.array([[1e9, 1e9 + 2, 1, np.nan, np.inf, 1]])
    table = smalti.region_table([[0, 0, 1, 1, 2, 2]], values)
    np.testing.assert_array_equal(table["intensity_std"], [1, np.nan, np.nan])
    np.testing.assert_array_equal(table["intensity_min"], [1e9, np.nan, 1])
    np.testing.assert_array_equal(table["intensity_max"], [1e9 + 2, np.nan, np.inf])
    np.testing.assert_array_equal(table["intensity_mean"], [1e9 + 1, np.nan, np.inf])


@pytest.mark.parametrize(
    ("shape", "name", "spacing", "message"),
    [
        ((2, 2), "roundness", None, "is not one of"),
        ((2, 2), "centroid_weighted", None, "needs an image"),
        ((2, 2, 2), "moments_hu", None, "only in 2-D"),
        ((2, 2), "moments_hu", (1, 2), "equal spacing"),
        ((2, 2), "intensity_mean", None, "needs an image"),
        ((2, 2, 2), "eccentricity", None, "only in 2-D"),
        ((2, 2), "perimeter", (1, 2), "equal spacing"),
    ],
)
def test_properties_that_do_not_apply_are_named(shape, name, spacing, message):
    with pytest.raises(ValueError, match=message):
        smalti.region_table(np.zeros(shape, int), properties=[name], spacing=spacing)
