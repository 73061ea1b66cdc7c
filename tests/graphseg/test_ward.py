"""Ward's weight, the default for images that are not photographs; `region_size` and `min_size`."""

import itertools

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from benchmarks.tools import scenes
from smalti.graphseg.disjoint_set import component_labels
from smalti.graphseg.weights.ward import THRESHOLDS
from smalti.kernels.ghs.cpu.mutual import merge_mutual
from smalti.kernels.labels.cpu.absorption import absorbing_edges
from tests.checks import assert_valid, ball, purity
from tests.cli.test_commands import run  # noqa: F401
from tests.reference import ghs as reference
from tests.scenes import cells, land_cover
from tests.strategies import GENERATORS, RASTERS, WORKERS, some_mask


def sizes(labels):
    return np.bincount(labels[labels >= 0])


@settings(max_examples=30)
@given(GENERATORS, RASTERS, st.integers(1, 30), st.sampled_from([None, 0, 0.3]))
def test_ward_against_reference(rng, shape, n_segments, schedule):
    image, inside = rng.random((*shape, 2)), some_mask(rng, shape)
    options = {"n_segments": n_segments, "value_range": (0, 1), "channel_axis": -1}
    tree = smalti.hierarchy(image, mask=inside, weight="ward", schedule=schedule, **options)
    levels = np.round(smalti.reduce_regions(tree.superpixels, image) * 4096) / 40.96
    weigh = reference.ward(levels[tree.superpixels], 15**2 * 16**2 * min(shape[0], 16))
    if schedule is None:
        history = reference.mutual_rounds(tree.superpixels, weigh, THRESHOLDS)
    else:
        history = reference.rounds(tree.superpixels, weigh, schedule)
    np.testing.assert_allclose(tree.heights, [height for _, height in history])
    for labels, _ in history:
        np.testing.assert_array_equal(tree.cut(n_regions=labels.max() + 1), labels)


@pytest.mark.usefixtures("tiny_pieces")
@settings(max_examples=40)
@given(GENERATORS, st.sampled_from([2, 3, 20]), st.sampled_from([1, 3]), WORKERS)
def test_mutual_rounds_with_ties_and_far_larger_regions(rng, levels, channels, workers):
    """Whole numbers, so that the kernel and the reference find the same ties."""
    shape = rng.integers(1, 16, 2)
    specks = np.where(rng.random(shape) < 0.6, 1, rng.integers(0, 4, shape))
    superpixels = smalti.connected_components(specks)
    graph = smalti.region_graph(superpixels)
    colors = rng.integers(levels, size=(graph.n_regions, channels))[superpixels]

    def sums_of(labels, region):
        return np.append((labels == region).sum(), colors[labels == region].sum(axis=0))

    def weigh(labels, i, j, _):
        one, other = sums_of(labels, i), sums_of(labels, j)
        gaps = one[1:] * other[0] - other[1:] * one[0]
        return (gaps**2).sum() / (one[0] * other[0] * (one[0] + other[0]))

    sums = np.array([sums_of(superpixels, i) for i in range(graph.n_regions)], float)
    merges, weights = merge_mutual(graph.edges, sums, THRESHOLDS, workers)
    history = reference.mutual_rounds(superpixels, weigh, THRESHOLDS)
    heights = np.maximum.accumulate(weights / (1 + weights))
    assert heights.tolist() == [height for _, height in history]
    for done, (labels, _) in enumerate(history, 1):
        numbers = np.append(component_labels(graph.n_regions, merges[:done]), -1)
        np.testing.assert_array_equal(numbers[superpixels], labels)


def test_mutual_rounds_go_on_after_the_last_step():
    edges, sums = np.array([[0, 1], [1, 2]], np.int32), np.array([[1.0, 0], [1, 4], [1, 20]])
    merges, weights = merge_mutual(edges, sums, np.array([1.0]), 1)
    assert (merges.tolist(), weights.tolist()) == ([[0, 1], [0, 2]], [8, 216])


def test_the_default_separates_parcels():
    scene, parcels = land_cover((300, 400))
    labels = smalti.segment(scene, channel_axis=-1)
    np.testing.assert_array_equal(labels, smalti.segment(scene, channel_axis=-1, weight="ward"))
    assert purity(labels, parcels) > 0.95 and purity(parcels, labels) > 0.97


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_every_nucleus_is_apart_whichever_channel_holds_it(order):
    image, nuclei = cells()
    labels = smalti.segment(image[..., order])
    for number in range(1, 5):
        own = labels == np.bincount(labels[nuclei == number]).argmax()
        assert smalti.metrics.jaccard(own, nuclei == number) > 0.9


@pytest.mark.parametrize("scale", [0.1, 0.5, 0.7])
def test_the_same_ground_gets_the_same_regions_in_a_larger_scene(scale):
    scene, _ = land_cover((800, 1000))
    ranges = np.percentile(scene, [1, 99], axis=(0, 1)).T
    options = {"scale": scale, "value_range": ranges, "channel_axis": -1}
    whole = smalti.segment(scene, **options)[340:500, 500:700]
    crop = smalti.segment(scene[240:603, 400:805], **options)[100:260, 100:300]
    assert min(purity(whole, crop), purity(crop, whole)) > 0.999


def test_a_volume_is_merged_by_ward():
    truth = ball((40, 60, 60), 14)
    stack = np.random.default_rng(0).normal(60 + 100 * truth, 8).astype(np.uint8)
    labels = smalti.segment(stack, channel_axis=None)
    np.testing.assert_array_equal(labels, smalti.segment(stack, channel_axis=None, weight="ward"))
    assert labels.max() == 1 and purity(labels, truth) > 0.999


def test_a_flat_scene_and_many_regions():
    assert smalti.segment(np.zeros((600, 600, 5)), channel_axis=-1).max() == 0
    assert smalti.segment(land_cover((90, 90))[0], n_regions=900, channel_axis=-1).max() == 899


@pytest.mark.parametrize(
    ("shape", "spacing", "size", "count"),
    [
        ((240, 480), None, 24, 200),
        ((250, 493), None, 24, 210),
        ((10, 10), None, 500, 1),
        ((7, 9), None, 1, 63),
        ((100, 100), (2e-6, 1e-6), 12.5, 128),
        ((12, 48, 48), (4, 1, 1), 16, 27),
    ],
)
def test_region_size_is_the_grid_step(shape, spacing, size, count):
    options = {"region_size": size, "spacing": spacing, "channel_axis": None}
    labels = smalti.slic(np.zeros(shape), **options)
    assert_valid(labels)
    assert labels.max() + 1 == count == smalti.hierarchy(np.zeros(shape), **options).n_superpixels


def test_region_size_under_a_mask_and_in_a_batch(photo):
    inside = ball(photo.shape[:2], 120)
    labels = smalti.slic(photo, region_size=10, mask=inside)
    assert_valid(labels, inside)
    assert np.mean(sizes(labels)) == pytest.approx(100, rel=0.15)
    tiles = photo[:, :50].reshape(6, 50, 50, 3)
    for options in ({"region_size": 9}, {"region_size": 9, "min_size": 70}):
        batch = smalti.process_batch(tiles, **options)
        np.testing.assert_array_equal(batch.labels, [smalti.slic(one, **options) for one in tiles])


@given(GENERATORS, st.integers(1, 30), st.integers(0, 40))
def test_absorption_against_reference(rng, count, min_size):
    edges, areas = (
        rng.integers(count, size=(2 * count, 2), dtype=np.int32),
        rng.integers(1, 20, count),
    )
    taken = absorbing_edges(edges, areas, min_size)
    assert taken.tolist() == reference.absorbing_edges(edges, areas, min_size)


def test_slic_s_min_size_spares_only_islands(photo):
    inside = ball(photo.shape[:2], 140)
    inside[:3, :3] = True
    labels, plain = (smalti.slic(photo, mask=inside, min_size=size) for size in (120, 0))
    assert_valid(labels, inside)
    assert sizes(labels)[0] == 9 and sizes(labels)[1:].min() >= 120 > sizes(plain)[1:].min()
    assert purity(plain, labels) == 1
    assert labels.max() >= np.count_nonzero(sizes(plain) >= 120)


@pytest.mark.parametrize("weight", ["contrast", "ward", "color"])
def test_min_size_holds_at_every_scale_and_joins_no_large_regions(photo, weight):
    options = {"weight": weight, "spacing": (0.1, 0.1)}
    tree, plain = (smalti.hierarchy(photo, min_size=size, **options) for size in (900, 0))
    assert sizes(tree.superpixels).min() >= 900
    for scale in (0.3, 0.5, 0.7):
        labels, before = tree.cut(scale=scale), plain.cut(scale=scale)
        assert_valid(labels)
        assert sizes(labels).min() >= 900 and purity(before, labels) == 1
        is_large = (sizes(before) >= 900)[before]
        assert purity(np.where(is_large, labels, -1), before) == 1
    assert smalti.segment(photo, min_size=900, n_regions=20, **options).max() == 19
    assert smalti.segment(photo, min_size=10**12, **options).max() == 0


@pytest.mark.parametrize("function", [smalti.slic, smalti.segment])
@pytest.mark.parametrize(
    "options",
    [{"region_size": 0}, {"region_size": 9, "n_segments": 9}, {"min_size": -1}, {"min_size": 0.5}],
    ids=str,
)
def test_bad_sizes_are_named(photo, function, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        function(photo, **options)


def test_the_commands_take_the_options_and_heed_a_file_s_metadata(run, photo):  # noqa: F811
    tifffile.imwrite("plain.tif", photo)
    tifffile.imwrite("placed.tif", photo, extratags=[(33550, "d", 3, (10, 10, 0), True)])
    assert run("segment", "plain.tif", "placed.tif", "-o", "a")[0] == 0
    for name, weight in (("plain", "contrast"), ("placed", "ward")):
        labels = smalti.read_labels(f"a/{name}.tif.segments.tif")
        np.testing.assert_array_equal(labels, smalti.segment(photo, weight=weight))
    sized = ("plain.tif", "-o", "b", "--region-size", 12, "--min-size", 300)
    assert run("segment", *sized, "--weight", "ward")[0] == run("superpixels", *sized)[0] == 0
    options = {"region_size": 12, "min_size": 300}
    expected = smalti.segment(photo, weight="ward", **options), smalti.slic(photo, **options)
    for kind, labels in zip(("segments", "superpixels"), expected, strict=True):
        np.testing.assert_array_equal(smalti.read_labels(f"b/plain.tif.{kind}.tif"), labels)


@pytest.mark.parametrize(
    "name", ["rasters/landsat_zion.tif", "rasters/landsat_thermal.tif", scenes.CELLS]
)
def test_real_scenes(data_set, name):
    folder, file = name.split("/")
    pixels = (picture := smalti.read_image(data_set(folder) / file)).pixels
    inside = np.ones(pixels.shape[:2], bool) if picture.mask is None else picture.mask
    bands, options = scenes.stretched(pixels, inside), {"mask": inside, "channel_axis": -1}
    ours, best = (smalti.slic(one, **options) for one in (pixels, bands))
    assert scenes.explained_variance(ours, bands) > scenes.explained_variance(best, bands) - 0.03
    labels = smalti.segment(pixels, **options)
    assert labels.max() >= 10 and scenes.explained_variance(labels, bands) > 0.65
