"""Each CUDA kernel against the reference of its CPU twin, on batches of small images."""

import numpy as np
import pytest

import smalti
from smalti.graphseg.inputs.images import check_mask
from smalti.kernels.image.sampling import sample_pixels
from smalti.kernels.slic.cpu.grid import make_grid
from tests.gpu.batches import IMAGES, flat_mask, on_random_batches, some_images
from tests.reference import color, cues, linkage, regions
from tests.reference import slic as reference
from tests.strategies import patches, some_labels, some_mask

pytest.importorskip("numba_cuda")

from smalti.graphseg.backends.cuda.contrast import color_histograms
from smalti.graphseg.backends.cuda.graphs import build_graphs, measure_boundaries
from smalti.kernels.ghs.cuda import luminance as sketch
from smalti.kernels.ghs.cuda.boruvka import merge_all
from smalti.kernels.ghs.cuda.contraction import initial_graphs
from smalti.kernels.ghs.cuda.cues import BY_CUES, make_weigher
from smalti.kernels.image.cuda.extremes import find_extremes
from smalti.kernels.image.cuda.levels import smooth, working_levels
from smalti.kernels.labels.cuda import adjacency, components
from smalti.kernels.labels.cuda.regions import extreme_of_regions, sum_across, sum_regions
from smalti.kernels.labels.cuda.union_find import number_sets
from smalti.kernels.slic.cuda import clustering, connectivity
from smalti.kernels.slic.cuda.layout import lay_out
from smalti.kernels.slic.spec import Clustering


def some_levels(rng, shape, channels=None):
    pixels, inside = some_images(rng, shape, channels)
    return color.working_levels(pixels, inside, 0, 255, False).astype(np.int16), inside


def graphs_of(cupy, labels, pixels=None, *options):
    counts = labels.max(axis=(1, 2, 3)) + 1
    return build_graphs(cupy.asarray(labels.astype(np.int32)), counts, pixels, 3, *options)


@on_random_batches
def test_extremes(cupy, rng, shape):
    pixels, inside = some_images(rng, shape, dtype=rng.choice([np.uint8, np.float32, float]))
    if pixels.dtype.kind == "f":
        pixels[0].flat[rng.integers(pixels[0].size)] = 60000
        pixels[1].flat[: 2 * pixels.shape[4]] = 60000
        pixels[:, ~inside] = np.nan
    pixels[2, inside] = pixels[2, inside][0, 0]
    given = cupy.asarray(pixels), flat_mask(cupy, inside)
    rows, in_rows = pixels.reshape(IMAGES, -1, *pixels.shape[3:]), inside.reshape(-1, shape[2])
    fences = np.array([np.sort(rng.choice(one[inside].ravel(), 2)) for one in pixels], float)
    fences += [-0.5, 0.5]
    expected = [color.extremes(one, in_rows, *own) for one, own in zip(rows, fences, strict=True)]
    np.testing.assert_array_equal(find_extremes(*given, fences)[:, :2], expected)
    expected = [
        [*color.extremes(one, in_rows), one[in_rows].min(), one[in_rows].max()] for one in rows
    ]
    np.testing.assert_array_equal(find_extremes(*given, None), expected)
    if pixels.dtype.kind == "f":
        pixels[(1, *rng.choice(np.argwhere(inside)), -1)] = rng.choice([np.nan, np.inf, -np.inf])
        found = find_extremes(cupy.asarray(pixels), given[1], None)
        assert np.isnan(found[:, 0]).tolist() == [False, True, False]


@on_random_batches
def test_working_colors(cupy, rng, shape):
    for as_lab in (False, True):
        pixels, inside = some_images(rng, shape, 3 * as_lab, rng.choice([np.uint8, float]))
        ranges = np.array([[20.0, 101], [0, 256], [-4, 21]])[:, None]
        ranges = ranges + 2 * np.arange(pixels.shape[4])[:, None]
        levels = working_levels(cupy.asarray(pixels), flat_mask(cupy, inside), ranges, as_lab).get()
        for found, one, ends in zip(levels, pixels, ranges, strict=True):
            expected = color.working_levels(one, inside, *ends.T, as_lab)
            np.testing.assert_allclose(found, expected, atol=0.6 if as_lab else 0)


@on_random_batches
def test_smoothing(cupy, rng, shape):
    """On its own, and with its first pass inside the conversion."""
    (pixels, inside), passes, tall = (
        some_images(rng, shape),
        rng.permutation(IMAGES),
        rng.integers(2),
    )
    spacing, pull = (1.0, 5.0 if tall else 1.0, 1.0), 3 if shape[0] == 1 else 2
    expected = [color.working_levels(pixels, inside, 0, 255, False).astype(np.int16)]
    for _ in range(2):
        expected.append(
            [color.smooth(one, (pull, 0 if tall else pull, pull)) for one in expected[-1]]
        )
    found = smooth(cupy.asarray(expected[0]), passes, spacing).get()
    np.testing.assert_array_equal(found, np.array(expected)[passes, range(IMAGES)])
    ranges, count = np.tile([0.0, 255], (IMAGES, pixels.shape[4], 1)), int(rng.integers(1, 3))
    given = cupy.asarray(pixels), flat_mask(cupy, inside), ranges, False
    np.testing.assert_array_equal(working_levels(*given, count, spacing).get(), expected[count])


@on_random_batches
def test_clustering(cupy, rng, shape):
    """Step by step, so that a tie which rounding breaks the other way does not spread."""
    (levels, inside), spacing = some_levels(rng, shape), tuple(rng.choice([1, 1, 0.5, 3], 3))
    cells = rng.choice([1, 4, 9, 30, 300] if inside.size > 500 else [1, 4, 9])
    grid, mask = (
        make_grid(shape, check_mask(inside, shape), spacing, cells, 1),
        flat_mask(cupy, inside),
    )
    additive, every_pixel = (bool(flag) for flag in rng.integers(2, size=2))
    arguments = cupy.asarray(levels), mask, lay_out(grid, shape, mask), spacing
    (labels, centers), (_, moved) = (
        clustering.cluster(*arguments, Clustering(400.0, additive, n, 0, every_pixel))
        for n in (0, 1)
    )
    for image in range(IMAGES):
        chosen, before, after = (rows[image].get() for rows in (labels, centers, moved))
        assert np.array_equal(chosen >= 0, inside)
        points = reference.points(levels[image], np.array(spacing) * 400 / grid.step)
        reference.check_step(points, chosen, grid, before, after, additive, every_pixel)


def some_clusters(rng, shape, clusters):
    """In patches, but for one image of noise."""
    labels = np.where(some_mask(rng, shape), patches(rng, (IMAGES, *shape), clusters), -1)
    labels[0] = np.where(labels[0] < 0, -1, rng.integers(0, clusters, shape))
    return labels.astype(np.int32)


@on_random_batches
def test_components(cupy, rng, shape):
    labels = some_clusters(rng, shape, rng.integers(1, 4))
    found, counts = components.label_components(cupy.asarray(labels * 10**9))
    for own, count, one in zip(found.get(), counts.get(), labels, strict=True):
        expected = regions.in_raster_order(np.where(one < 0, -1, regions.components(one)))
        np.testing.assert_array_equal(own, expected)
        assert count == expected.max() + 1


@on_random_batches
def test_connection(cupy, rng, shape):
    labels = some_clusters(rng, shape, clusters := rng.integers(2, 9))
    centers = rng.integers(0, 5, (IMAGES, clusters, 5)).astype(np.float32)
    expected = np.array(list(map(reference.enforce_connectivity, labels, centers)))
    with pytest.MonkeyPatch.context() as patch:  # from no round on the whole grid, to several
        patch.setattr(connectivity, "_CONTACTS_FOR_ONE_BLOCK", rng.choice([2, 100, 10**6]))
        found, counts = connectivity.enforce_connectivity(*map(cupy.asarray, (labels, centers)))
    np.testing.assert_array_equal(found.get(), expected)
    np.testing.assert_array_equal(counts.get(), expected.max(axis=(1, 2, 3)) + 1)


@on_random_batches
def test_union_find(cupy, rng, shape):
    items = shape[1] * shape[2]
    pairs = rng.integers(0, items, (IMAGES, rng.integers(1, 2 * items + 1), 2), np.int32)
    expected = [regions.in_raster_order(regions.unite(items, own)[0]) for own in pairs]
    np.testing.assert_array_equal(number_sets(cupy.asarray(pairs), items).get(), expected)


@on_random_batches
def test_region_graphs(cupy, rng, shape):
    labels = np.array([some_labels(rng, shape) for _ in range(IMAGES)])
    pixels = some_images(rng, shape, dtype=rng.choice([np.uint8, np.float32]))[0]
    reach, spacing = int(rng.integers(1, 4)), (2.0, 0.5, 3.0) if rng.integers(2) else None
    graph = graphs_of(cupy, labels, cupy.asarray(pixels), spacing, reach).packed()
    touching = [regions.touching_pairs(one, reach, spacing) for one in labels]
    assert graph.edges.get().tolist() == [list(pair) for pairs in touching for pair in pairs]
    lengths = [length for pairs in touching for length in pairs.values()]
    np.testing.assert_allclose(graph.boundary_length.get(), lengths)
    steps = spacing or (1, 1, 1)
    for found, values, function in [
        (graph.area, np.full(labels.shape, np.prod(steps)), np.sum),
        (graph.centroid, [np.moveaxis(np.indices(shape), 0, -1) * steps] * IMAGES, np.mean),
        (graph.mean, pixels.astype(float), np.mean),
    ]:
        expected = [regions.reduce(*pair, function) for pair in zip(labels, values, strict=True)]
        np.testing.assert_allclose(found.get(), np.concatenate(expected), atol=1e-12)


@on_random_batches
def test_boundary_statistics(cupy, rng, shape):
    labels, spacing = some_labels(rng, shape), (2.0, 0.5, 3.0) if rng.integers(2) else None
    values = rng.normal(size=(3, *shape) if rng.integers(2) else shape).astype(np.float32)
    given, edges = (
        cupy.asarray(labels[None].astype(np.int32)),
        graphs_of(cupy, labels[None], None, spacing).edges,
    )
    found = measure_boundaries(given, edges, cupy.asarray(values.reshape(-1, labels.size)), spacing)
    faces = 3 / np.array(spacing) if spacing else np.ones(3)
    expected = [
        (np.average(own, weights=faces[axes.astype(int)]), own.min(), own.max())
        for own, axes in linkage.boundary_values(labels, values).values()
    ]
    found = np.column_stack([rows.get() for rows in (found.mean, found.least, found.greatest)])
    np.testing.assert_allclose(found, np.reshape(expected, (-1, 3)), atol=1e-6)


@on_random_batches
def test_sums_and_extremes(cupy, rng, shape):
    labels = np.array([some_labels(rng, shape) for _ in range(IMAGES)], np.int32)
    values = some_images(rng, shape, dtype=rng.choice([np.float32, np.int64]))[0]
    if values.dtype.kind == "f":
        values.flat[rng.integers(values.size, size=2)] = np.nan, np.inf
    given, planes = (cupy.asarray(labels), int(labels.max()) + 1), np.moveaxis(values, -1, 1).copy()
    large = values if values.dtype.kind == "f" else values - 2**62  # past what a float holds
    for found, own, function in [
        (sum_regions(*given, cupy.asarray(values)), values.astype(float), np.sum),
        (sum_regions(*given, cupy.asarray(planes), True), values.astype(float), np.sum),
        (extreme_of_regions(*given, cupy.asarray(large), False), large, np.min),
        (extreme_of_regions(*given, cupy.asarray(large), True), large, np.max),
    ]:
        for rows, *image in zip(found.get(), labels, own, strict=True):
            expected = regions.reduce(*image, function)
            compare = np.testing.assert_allclose if function is np.sum else np.testing.assert_equal
            compare(rows[: len(expected)], expected)


@on_random_batches
def test_sums_across_two_partitions(cupy, rng, shape):
    targets, sources = (some_labels(rng, shape)[None].astype(np.int32) for _ in range(2))
    rows = rng.integers(-9, 9, (sources.max() + 1, rng.integers(1, 5))).astype(float)
    painted = np.where(sources[..., None] < 0, 0, rows[sources])
    given = cupy.asarray(targets), int(targets.max()) + 1, *map(cupy.asarray, (sources, rows))
    np.testing.assert_array_equal(
        sum_across(*given).get(), regions.reduce(targets, painted, np.sum)
    )


def test_the_edge_table_grows_when_it_is_full(any_cupy, monkeypatch):
    monkeypatch.setattr(adjacency, "_SLOTS_PER_REGION", 0)
    labels = np.arange(20).reshape(1, 1, 4, 5)
    edges = graphs_of(any_cupy, labels).packed().edges.get()
    assert list(map(tuple, edges.tolist())) == list(regions.touching_pairs(labels[0], 1))


@on_random_batches
def test_noise(cupy, rng, shape):
    levels, inside = some_levels(rng, shape)
    mask = check_mask(inside, shape)
    found = sketch.estimate_noise(cupy.asarray(levels), mask)
    for own, one in zip(found, levels, strict=True):
        np.testing.assert_allclose(own, cues.noise(one, sample_pixels(inside.size, mask)))


@on_random_batches
def test_sketch_and_its_measures(cupy, rng, shape):
    (levels, inside), channels = some_levels(rng, shape, 3), int(rng.integers(1, 4))
    labels = np.where(inside, patches(rng, (IMAGES, *shape), 9), -1)
    labels = np.array([smalti.relabel(one) for one in labels])
    block, graphs = np.minimum(rng.integers(1, 4, 3), shape).tolist(), graphs_of(cupy, labels)
    sketches = sketch.downsample_luminance(cupy.asarray(levels), channels, tuple(block))
    padded = sketch.labels_of(sketches, cupy.asarray(labels))
    all_counts = sketch.texture_counts(sketches, padded, int(graphs.counts.max())).get()
    all_steps = sketch.boundary_steps(sketches, padded, graphs.edges).get()
    for image in range(IMAGES):
        inner = image, *(slice(pad, -pad or None) for pad in sketches.padding)
        values, small = (rows.get()[inner] for rows in (sketches.values, padded))
        expected = cues.sketch(levels[image, ..., :channels], block)
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-4)
        cues.check_texture(all_counts[image], values.astype(float), small)
        edges = smalti.region_graph(labels[image], batched=False).edges
        expected = cues.boundary_steps(values.astype(float), small, edges)
        np.testing.assert_allclose(all_steps[image, : len(edges)], expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_color_histograms(cupy, channels):
    colors = np.random.default_rng(0).normal(0, [40, 5, 20, 10, 2][:channels], (2, 30, channels))
    counts = np.array([30, 17])
    batch = color_histograms(cupy.asarray(colors), counts).get()
    for found, own, count in zip(batch, colors, counts, strict=True):
        left, lengths, _ = np.linalg.svd(own[:count] - own[:count].mean(0), full_matrices=False)
        principal = np.pad(left * lengths, [(0, 0), (0, 3)])[:, :3]
        expected = np.array([cues.color_histogram(row) for row in principal])
        # An axis that points the other way reorders the bins, and keeps these products.
        np.testing.assert_allclose(
            found[:count] @ found[:count].T, expected @ expected.T, atol=1e-9
        )


@on_random_batches
def test_edge_cues(cupy, rng, shape):
    labels = np.array([some_labels(rng, shape) for _ in range(IMAGES)])
    graphs = graphs_of(cupy, labels)
    sums = rng.random((*graphs.area.shape, 57 + rng.integers(1, 5)))
    sums[..., 56], sums[..., 57:] = 1, 100 * sums[..., 57:]
    sums *= rng.random((*graphs.area.shape, 1)) ** 4 + 1e-6
    edge_sums = rng.random((*graphs.edges.keys.shape, 3)) + 0.01
    coefficients, offsets = rng.normal(0, 0.5, 9), rng.normal(0, 1, IMAGES)
    levels = initial_graphs(graphs.edges, cupy.asarray(sums), cupy.asarray(edge_sums))
    seen = []  # before each round, the weights of the last
    weigher = make_weigher(levels, BY_CUES, coefficients, offsets)
    merge_all(
        levels, weigher, 1.0, np.empty(0), before_round=lambda now: seen.append(now.weights.get())
    )
    for image, weights in enumerate([*seen, levels.weights.get()][min(len(seen), 1)]):
        edges = smalti.region_graph(labels[image], batched=False).edges
        expected = cues.edge_cues(sums[image], edges, edge_sums[image, : len(edges)])
        expected = np.exp(coefficients @ expected + offsets[image])
        np.testing.assert_allclose(weights[: len(edges)], expected, rtol=1e-4)
