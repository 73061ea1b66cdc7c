"""Callers' superpixels, features, boundary maps and markers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti.kernels.labels.cpu import boundaries
from tests.checks import assert_valid, ball, purity
from tests.reference import linkage as reference
from tests.scenes import land_cover
from tests.strategies import GENERATORS, RASTERS, SPACINGS, WORKERS, some_labels


def gap(graph):
    return np.linalg.norm(np.diff(graph.mean[graph.edges], axis=1)[:, 0], axis=1) / 50


WEIGHTS = ["contrast", "ward", "color", gap]


def assert_same_tree(one, other):
    np.testing.assert_array_equal(one.superpixels, other.superpixels)
    np.testing.assert_array_equal(one.merges, other.merges)
    np.testing.assert_allclose(one.heights, other.heights, atol=1e-3)


@settings(max_examples=60)
@given(GENERATORS, RASTERS, st.booleans(), st.none() | SPACINGS, WORKERS)
def test_boundary_statistics_against_reference(tiny_pieces, rng, shape, per_axis, spacing, workers):
    labels = some_labels(rng, shape)
    values = rng.random((3, *shape) if per_axis else shape).astype(rng.choice(["f4", "f8"]))
    values[..., labels < 0] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boundaries, "_SPANS_PER_CHUNK", 2)
        patch.setattr(boundaries, "_SLOT_BITS", 1)
        graph, alone = (
            smalti.region_graph(labels, boundary=values, spacing=spacing, workers=n)
            for n in (workers, 1)
        )
    np.testing.assert_array_equal(graph.boundary_mean, alone.boundary_mean)
    expected, faces = reference.boundary_values(labels, values), 1 / np.array(spacing or (1, 1, 1))
    assert graph.edges.tolist() == [list(edge) for edge in expected]
    rows = [
        (np.average(own, weights=faces[axes.astype(int)]), own.min(), own.max())
        for own, axes in expected.values()
    ]
    found = np.column_stack([graph.boundary_mean, graph.boundary_min, graph.boundary_max])
    np.testing.assert_allclose(found, np.reshape(rows, (-1, 3)), rtol=1e-6)


def test_affinities_and_diagonal_pairs():
    labels = [[0, 1], [2, 3]]
    affinities = np.array([[[9, 9], [0.1, 0.2]], [[9, 0.3], [9, 0.4]]])
    np.testing.assert_allclose(
        smalti.region_graph(labels, affinities=affinities).boundary_mean, [0.7, 0.9, 0.8, 0.6]
    )
    graph = smalti.region_graph(
        labels, boundary=np.array([[0, 200], [4, 250]], np.uint8), connectivity=2
    )
    assert graph.boundary_mean.tolist() == [100, 2, 125, 102, 225, 127]
    assert smalti.region_graph(labels).boundary_mean is None
    assert smalti.region_graph(torch.tensor(labels), affinities=affinities).boundary_max.is_cpu


@settings(max_examples=30)
@given(GENERATORS, RASTERS)
def test_a_weight_function_sees_exact_statistics_in_every_round(rng, shape):
    values, seen = rng.random(shape), []
    tree = smalti.hierarchy(
        values,
        superpixels=some_labels(rng, shape),
        boundary=values,
        schedule=0.5,
        weight=lambda graph: seen.append(graph) or graph.boundary_max,
    )
    for graph in seen:
        expected = smalti.region_graph(tree.cut(n_regions=graph.n_regions), values, boundary=values)
        for name, rows in vars(expected).items():
            np.testing.assert_allclose(getattr(graph, name), rows, atol=1e-12)


@pytest.mark.parametrize("scale", [1, 255])
def test_the_boundary_weight_is_average_linkage_on_probabilities(photo, scale):
    values = photo[..., 0] / 255 if scale == 1 else photo[..., 0]
    labels = smalti.slic(photo)
    expected = smalti.agglomerate(smalti.region_graph(labels, boundary=values))
    for tree in (
        smalti.hierarchy(values, superpixels=labels, weight="boundary"),
        smalti.hierarchy(photo, superpixels=labels, boundary=values),
    ):
        np.testing.assert_allclose(tree.heights, expected.heights / scale)
        np.testing.assert_array_equal(tree.cut(scale=0.4), expected.cut(scale=0.4 * scale)[labels])
    found = smalti.segment(values, superpixels=labels, weight="boundary", min_size=900, n_regions=9)
    assert_valid(found)
    assert found.max() == 8 and np.bincount(found.ravel()).min() >= 900
    assert_valid(smalti.segment(values, weight="boundary"))


def test_neurons_from_a_boundary_map(data_set):
    volume = np.load(data_set("microscopy") / "em_volume.npz")
    tree = smalti.hierarchy(volume["boundary"], superpixels=volume["watershed"], weight="boundary")
    truth = volume["truth"] - 1
    assert (
        min(
            smalti.metrics.variation_of_information(tree.cut(scale=s), truth)
            for s in np.linspace(0.1, 0.9, 17)
        )
        < 0.37
    )


@pytest.mark.parametrize(
    "weight", WEIGHTS, ids=lambda weight: getattr(weight, "__name__", str(weight))
)
@pytest.mark.parametrize("is_volume", [False, True])
def test_any_numbering_of_the_same_superpixels_gives_the_same_tree(photo, weight, is_volume):
    image = np.stack([photo[z : z + 50, :60] for z in range(0, 60, 3)]) if is_volume else photo
    options = {"weight": weight, "channel_axis": -1}
    expected = smalti.hierarchy(
        image, n_segments=200, mask=ball(image.shape[:-1], 28 if is_volume else 170), **options
    )
    ids = np.append(np.random.default_rng(0).permutation(expected.n_superpixels) * 10**12 + 1, -7)
    for labels in (expected.superpixels, ids[expected.superpixels]):
        given = labels.copy()
        assert_same_tree(smalti.hierarchy(image, superpixels=given, **options), expected)
        np.testing.assert_array_equal(
            smalti.segment(image, superpixels=given, **options), expected.cut()
        )
        np.testing.assert_array_equal(given, labels)


def test_a_label_in_pieces_and_nan_under_negative_labels():
    labels, image = np.array([[5, 2, 5, -1]], np.int8), np.array([[0, 1, 2, np.nan]])
    assert smalti.segment(image, superpixels=labels, scale=0).tolist() == [[0, 1, 2, -1]]
    assert smalti.segment(image, superpixels=labels * 0 - 1).tolist() == [[-1] * 4]


@pytest.mark.parametrize(
    "weight", WEIGHTS, ids=lambda weight: getattr(weight, "__name__", str(weight))
)
def test_features_take_the_image_s_place_in_the_weight(photo, weight):
    assert_same_tree(
        *(smalti.hierarchy(photo, weight=weight, features=each) for each in (photo, None))
    )
    labels, other = smalti.slic(photo), photo[::-1]
    assert_same_tree(
        smalti.hierarchy(photo, superpixels=labels, features=other, weight=weight),
        smalti.hierarchy(other, superpixels=labels, weight=weight),
    )


@pytest.mark.parametrize(
    "weight", [None, *WEIGHTS], ids=lambda weight: getattr(weight, "__name__", str(weight))
)
def test_coarser_features_as_a_network_gives_them(weight):
    rng, truth = np.random.default_rng(0), np.indices((16, 20))[1] >= 9
    features = torch.tensor(
        rng.normal(size=(48, 2))[:, truth * 1] + rng.normal(0, 0.05, (48, 16, 20))
    )
    image, inside = torch.tensor(rng.random((3, 128, 160))), np.ones((128, 160), bool)
    features[:, 0], inside[:8] = torch.nan, False
    labels = smalti.segment(
        image, features=features, weight=weight, mask=inside, channel_axis=0, n_regions=2
    )
    assert_valid(labels.numpy(), inside)
    assert purity(labels.numpy(), truth.repeat(8, 0).repeat(8, 1)) > 0.95


def test_scribbles_of_many_classes_label_every_pixel():
    scene, parcels = land_cover((160, 200))
    classes, scribbles = parcels % 5 * 10 + 1, np.zeros(parcels.shape, np.uint8)
    for y, x in smalti.region_graph(parcels).centroid.astype(int):
        scribbles[y, x] = classes[y, x]
    found = smalti.seeded_watershed(smalti.hierarchy(scene, channel_axis=-1), scribbles)
    assert found.min() > 0 and np.mean(found == classes) > 0.95


@given(GENERATORS, RASTERS)
def test_a_marked_pixel_keeps_its_class(rng, shape):
    labels = some_labels(rng, shape)
    markers = rng.integers(1, 4, shape) * (rng.random(shape) < 0.2)
    markers.flat[np.argmax(labels >= 0)] = 2
    found = smalti.seeded_watershed(
        smalti.hierarchy(rng.random(shape), superpixels=labels), markers
    )
    is_marked = (markers > 0) & (labels >= 0)
    np.testing.assert_array_equal(found[is_marked], markers[is_marked])
    np.testing.assert_array_equal(found < 0, labels < 0)


FLAT, LABELS = np.zeros((6, 8)), np.arange(48).reshape(6, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"superpixels": LABELS.T}, "superpixels must have"),
        ({"superpixels": LABELS / 2}, "whole numbers"),
        ({"superpixels": LABELS, "n_segments": 4}, "omit"),
        ({"features": np.zeros((64, 3, 4))}, "features has the spatial shape"),
        ({"features": FLAT * np.nan}, "features holds NaN"),
        ({"boundary": FLAT.T}, "boundary must have"),
        ({"boundary": FLAT * np.nan}, "NaN"),
        ({"affinities": FLAT}, "affinities must have"),
        ({"boundary": FLAT, "weight": "ward"}, "reads no boundary"),
        ({"weight": "boundary", "schedule": 0.1}, "omit schedule"),
        ({"weight": "boundary", "features": FLAT}, "reads no features"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        smalti.segment(FLAT, **options)


def test_a_gpu_is_refused_clearly(cupy):
    image, labels = cupy.asarray(FLAT), cupy.asarray(LABELS)
    for call in (
        lambda: smalti.segment(FLAT, features=image),
        lambda: smalti.region_table(labels),
    ):
        with pytest.raises((TypeError, ValueError), match=r"CPU.*to the host"):
            call()
    markers = cupy.asarray((LABELS == 0) * 3)
    assert (smalti.seeded_watershed(smalti.hierarchy(image), markers).get() == 3).all()
