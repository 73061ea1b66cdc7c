import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from tests.checks import assert_valid, ball, purity
from tests.reference import ghs as reference
from tests.reference.color import lab
from tests.strategies import GENERATORS, RASTERS, some_image, some_mask


def brightness_gap(graph):
    return abs(np.diff(graph.mean[graph.edges, 0]))[:, 0]


@settings(max_examples=60)
@given(GENERATORS, RASTERS, st.integers(1, 40), st.sampled_from([0, 0.2, 1, (1, 2, 8)]))
def test_rounds_against_reference(rng, shape, n_segments, schedule):
    """The weight is rounded, so that it is full of ties and exact on both sides."""
    image, inside = some_image(rng, shape, 1, np.uint8)[..., 0], some_mask(rng, shape)

    def of_graph(graph):
        i, j = graph.edges.T
        sideways = abs(graph.centroid[i, 2] - graph.centroid[j, 2])
        smaller = np.minimum(graph.area[i], graph.area[j])
        return np.floor(
            (brightness_gap(graph) + sideways + smaller) / graph.boundary_length / np.pi
        )

    def of_pixels(labels, i, j, length):
        gap = abs(image[labels == i].mean() - image[labels == j].mean())
        sideways = abs(np.nonzero(labels == i)[2].mean() - np.nonzero(labels == j)[2].mean())
        return np.floor(
            (gap + sideways + min((labels == i).sum(), (labels == j).sum())) / length / np.pi
        )

    tree = smalti.hierarchy(
        image,
        n_segments=n_segments,
        mask=inside,
        channel_axis=None,
        weight=of_graph,
        schedule=schedule,
    )
    history = reference.rounds(tree.superpixels, of_pixels, schedule)
    assert tree.heights.tolist() == [height for _, height in history]
    for labels, _ in history:
        np.testing.assert_array_equal(tree.cut(n_regions=labels.max() + 1), labels)


def test_color_weight_is_the_distance_between_mean_colors():
    bands = np.repeat([[[200, 30, 30], [180, 60, 30], [20, 40, 220]]], 10, axis=1).repeat(
        10, axis=0
    )
    tree = smalti.hierarchy(
        bands, n_segments=3, weight="color", value_range=(0, 255), image_type="photograph"
    )
    red, orange, blue = lab(bands[0, ::10] / 255)
    weights = np.linalg.norm([red - orange, (red + orange) / 2 - blue], axis=1) / 20
    np.testing.assert_allclose(tree.heights, weights / (1 + weights), atol=0.002)


@pytest.mark.parametrize("options", [{}, {"weight": "color"}])
def test_cuts_are_nested_and_exact(photo, options):
    tree = smalti.hierarchy(photo, **options)
    assert tree.heights[0] >= 0 and np.all(np.diff(tree.heights) >= 0) and tree.heights[-1] <= 1
    finer = tree.cut(scale=0)
    np.testing.assert_array_equal(finer, tree.superpixels)
    for scale in np.linspace(0.1, 1, 10):
        coarser = tree.cut(scale=scale)
        assert_valid(coarser)
        assert purity(finer, coarser) == 1
        finer = coarser
    assert finer.max() == 0
    for n_regions in (1, 2, 8, 500, tree.n_superpixels):
        assert tree.cut(n_regions=n_regions).max() + 1 == n_regions
    np.testing.assert_array_equal(smalti.segment(photo, **options), tree.cut(scale=0.5))


def test_more_regions_than_the_default_superpixels(photo):
    assert smalti.segment(photo, n_regions=5000).max() + 1 == 5000


def test_a_constant_image_is_one_region_above_scale_zero():
    tree = smalti.hierarchy(np.zeros((80, 80)))
    assert (tree.cut().max(), tree.cut(scale=0).max() + 1) == (0, tree.n_superpixels)


@pytest.mark.parametrize("weight", [{}, {"weight": "color"}])
@pytest.mark.parametrize(
    ("shape", "channels", "spacing"),
    [
        ((120, 150), 1, None),
        ((120, 150), 3, None),
        ((120, 150), 5, (2, 1)),
        ((60, 70), 200, None),
        ((40, 50, 50), 1, (3, 1, 1)),
        ((40, 50, 50), 3, None),
    ],
)
def test_an_object_is_found_in_any_kind_of_image(shape, channels, spacing, weight):
    truth = ball(shape, min(shape) / 3)
    image = truth[..., None] + np.random.default_rng(0).normal(0, 0.03, (*shape, channels))
    labels = smalti.segment(image, channel_axis=-1, spacing=spacing, **weight)
    np.testing.assert_array_equal(labels, truth)


def test_many_objects_do_not_merge_ahead_of_their_ground():
    dots = np.tile(ball((40, 40), 12), (8, 10))
    labels = smalti.segment(
        dots,
        n_segments=2000,
        schedule=0.5,
        weight=lambda graph: 9 * brightness_gap(graph) + 1e-5 * graph.area[graph.edges].min(axis=1),
    )
    assert (labels.max(), purity(labels, dots)) == (80, 1)


def test_islands_never_merge(photo):
    inside = np.ones(photo.shape[:2], bool)
    inside[:, [100, 200]] = False
    tree = smalti.hierarchy(photo, mask=inside)
    assert_valid(tree.cut(scale=1), inside)
    np.testing.assert_array_equal(tree.cut(scale=1), tree.cut(n_regions=3))
    with pytest.raises(ValueError, match="3 separate islands"):
        tree.cut(n_regions=2)


def test_a_weight_cannot_damage_the_rounds(photo):
    def vandal(graph):
        weights = brightness_gap(graph)
        graph.edges[:], graph.area[:], graph.boundary_length[:] = 10**9, 0, -1
        return weights

    expected = smalti.hierarchy(photo, weight=brightness_gap).merges
    np.testing.assert_array_equal(smalti.hierarchy(photo, weight=vandal).merges, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_regions": 2, "scale": 0.5}, "not both"),
        ({"n_regions": 0}, "n_regions"),
        ({"n_regions": 401}, "only 400 superpixels"),
        ({"scale": 1.5}, "scale"),
        ({"weight": "taste"}, "weight"),
        ({"weight": lambda graph: 1.0}, "one number per edge"),
        ({"weight": lambda graph: brightness_gap(graph) * np.nan}, "finite"),
        ({"weight": lambda graph: brightness_gap(graph) - 1e3}, "negative"),
        ({"schedule": 2}, "schedule"),
        ({"schedule": [2, 1]}, "schedule"),
    ],
)
def test_bad_arguments_are_named(photo, options, message):
    with pytest.raises(ValueError, match=message):
        smalti.segment(photo[:20, :20], **options)


def test_weighing_only_changed_edges_gives_the_same_merges(photo, monkeypatch):
    tree = smalti.hierarchy(photo)
    monkeypatch.setattr(
        "smalti.kernels.ghs.cpu.boruvka.CueWeigher", type(None)
    )  # so all are weighed
    expected = smalti.hierarchy(photo)
    np.testing.assert_array_equal(tree.merges, expected.merges)
    np.testing.assert_allclose(tree.heights, expected.heights, rtol=1e-5)


@pytest.mark.parametrize("weight", ["contrast", "ward"])
@pytest.mark.parametrize("workers", [2, 5])
def test_bands_of_a_large_graph_merge_as_one_thread_does(photo, monkeypatch, weight, workers):
    from smalti.kernels.ghs.cpu import boruvka

    image, calls = np.tile(photo, (2, 2, 1)), []  # the copies make ties
    mask = np.add.outer(np.arange(600) % 200 > 3, np.arange(640) > 600)
    options = {"n_segments": 12_000, "weight": weight, "mask": mask, "schedule": 0.08}
    expected, in_bands = smalti.hierarchy(image, workers=1, **options), boruvka.merge_in_bands
    monkeypatch.setattr(boruvka, "merge_in_bands", lambda *a: calls.append(a[-1]) or in_bands(*a))
    tree = smalti.hierarchy(image, workers=workers, **options)
    assert calls == [workers]
    np.testing.assert_array_equal(tree.merges, expected.merges)
    np.testing.assert_array_equal(tree.heights, expected.heights)
