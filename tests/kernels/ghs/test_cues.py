"""The measurements behind the default GHS weight, against their references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smalti
from smalti.graphseg.backends.cpu.backend import check_host_image
from smalti.graphseg.backends.cpu.images import working_planes
from smalti.kernels.ghs.cpu import cues, texture
from smalti.kernels.ghs.cpu.contraction import initial_graph
from smalti.kernels.ghs.cpu.learned import LearnedTerms
from smalti.kernels.ghs.cpu.luminance import downsample_luminance, labels_of
from smalti.kernels.image.cpu.noise import estimate_noise
from smalti.kernels.image.sampling import sample_pixels
from tests.reference import cues as reference
from tests.strategies import GENERATORS, RASTERS, WORKERS, some_image, some_labels, some_mask

pytestmark = pytest.mark.usefixtures("tiny_pieces")


@given(GENERATORS, RASTERS, st.integers(1, 4))
def test_noise(rng, shape, channels):
    image = check_host_image(
        some_image(rng, shape, channels, np.uint8),
        mask=some_mask(rng, shape),
        channel_axis=-1,
    )
    planes = working_planes(image, 0, 1)[0]
    expected = reference.noise(planes.as_array(), sample_pixels(np.prod(shape), image.raster.mask))
    np.testing.assert_allclose(estimate_noise(planes, image.raster.mask), expected)


def test_noise_estimate_sees_through_content():
    slope = np.add.outer(np.linspace(20, 50, 300), np.where(np.arange(300) > 99, 30, 0))
    image = check_host_image(
        slope + np.random.default_rng(0).normal(0, 4, slope.shape), value_range=(0, 100)
    )
    assert estimate_noise(working_planes(image, 0, 1)[0], image.raster.mask) == pytest.approx(
        [4], rel=0.1
    )


@given(GENERATORS, RASTERS, st.integers(1, 4), st.tuples(*[st.integers(1, 4)] * 3), WORKERS)
def test_sketch_and_its_measures(rng, shape, channels, block, workers):
    labels = some_labels(rng, shape).astype(np.int32)
    image = check_host_image(some_image(rng, shape, 4, np.uint8), labels >= 0, channel_axis=-1)
    planes = working_planes(image, 0, 1)[0]
    channels = min(channels, planes.channels)  # a constant fourth one is taken for alpha
    block = tuple(np.minimum(block, shape).tolist())
    sketch, graph = (
        downsample_luminance(planes, channels, block, workers),
        smalti.region_graph(labels),
    )
    inner = tuple(slice(pad, -pad or None) for pad in sketch.padding)
    values, padded = sketch.values[inner].astype(float), labels_of(sketch, labels, workers)
    np.testing.assert_allclose(
        values, reference.sketch(planes.as_array()[..., :channels], block), rtol=1e-5, atol=1e-4
    )

    counts, steps = texture.measure_luminance(sketch, padded, graph.n_regions, graph.edges, workers)
    small = padded[inner]
    reference.check_texture(counts, values, small)

    np.testing.assert_allclose(
        steps, reference.boundary_steps(values, small, graph.edges), rtol=1e-4, atol=1e-3
    )


@given(GENERATORS, RASTERS, st.integers(1, 5))
def test_edge_cues(rng, shape, channels):
    graph = smalti.region_graph(some_labels(rng, shape))
    regions, edges = graph.n_regions, len(graph.edges)
    principal, areas = rng.normal(0, 30, (regions, 3)), rng.random(regions) ** 4 + 1e-6
    colors, textures = (
        rng.normal(0, 50, (regions, channels)),
        rng.integers(0, 9, (regions, 8), "i4"),
    )
    sums, given = np.empty((regions, 57 + channels)), (principal.copy(), colors, areas, textures)
    cues.first_region_sums(given, 0.01, np.empty(regions), sums, 0, regions)
    histograms = [reference.color_histogram(color) for color in principal]
    np.testing.assert_allclose(sums[:, :48] / areas[:, None], histograms, atol=1e-7)

    edge_sums, coefficients = rng.random((edges, 3)) + 0.01, rng.normal(0, 0.5, 9)
    weigher = cues.CueWeigher(regions, coefficients, 0.3)
    weights, values = weigher.measure(initial_graph(graph.edges, sums, edge_sums))
    expected = reference.edge_cues(sums, graph.edges, edge_sums)
    np.testing.assert_allclose(values, expected, atol=1e-5)
    np.testing.assert_allclose(weights, np.exp(coefficients @ expected + 0.3), rtol=1e-4)


@given(GENERATORS, RASTERS, st.integers(1, 3), st.sampled_from([8, 24]), st.integers(0, 3))
def test_learned_terms(rng, shape, layers, width, n_units):
    graph = smalti.region_graph(some_labels(rng, shape))
    regions, edges, count = graph.n_regions, len(graph.edges), 9 + 4 * layers
    sums, edge_sums = rng.random((regions, 60)) + 0.01, rng.random((edges, 3)) + 0.01
    tokens = rng.uniform(-1, 1, (regions, layers, width)) / width**0.5
    both = np.hstack([sums, sums[:, [56]] * tokens.reshape(regions, -1)])
    linear, units = rng.normal(0, 0.3, count), rng.normal(0, 0.3, (n_units, count + 2))
    terms = LearnedTerms(layers, width, units.astype(np.float32))
    weigher = cues.CueWeigher(regions, linear, 0.3, terms)
    weights, values = weigher.measure(initial_graph(graph.edges, both, edge_sums))
    expected = np.vstack(
        [
            reference.edge_cues(sums, graph.edges, edge_sums),
            reference.token_cues(sums[:, 56], tokens, graph.edges),
        ]
    )
    np.testing.assert_allclose(values, expected, atol=1e-5)
    hidden = (units[:, :-2] @ expected + units[:, [-2]]).clip(0)
    log_odds = linear @ expected + 0.3 + units[:, -1] @ hidden
    np.testing.assert_allclose(weights, np.exp(log_odds), rtol=1e-4)
