"""Fragments join the same neighbors in any tiling, even where most of their contacts tie."""

from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti.graphseg.backends.tiled import running
from smalti.graphseg.backends.tiled.arrays import TiledArray
from smalti.graphseg.backends.tiled.clustering import TileClusters
from smalti.graphseg.backends.tiled.connectivity import connect_tiles
from smalti.kernels.slic.cpu import tile_fragments
from smalti.kernels.slic.cpu.nearest import ROW_LANES
from tests.noise import NOISES, noisy_scene
from tests.reference.slic import enforce_connectivity
from tests.strategies import GENERATORS

SHAPES = st.one_of(
    st.tuples(st.just(1), st.integers(1, 36), st.integers(1, 36)),
    st.tuples(st.integers(2, 9), st.integers(1, 11), st.integers(1, 11)),
)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@settings(max_examples=60)
@given(GENERATORS, SHAPES, st.integers(2, 12), st.sampled_from([1, 3, 50]), st.booleans())
def test_against_the_reference(rng, shape, count, levels, has_mask):
    clusters = rng.integers(-1 if has_mask else 0, count, shape, np.int32)
    centers = rng.integers(levels, size=(count, ROW_LANES)).astype(np.float32)
    chunks = [-(-size // int(rng.integers(1, 4 if shape[0] > 1 else 6))) for size in shape]
    tiles = TiledArray.of(da.from_array(clusters, chunks), 3, "clusters")
    found = [
        TileClusters(block, np.arange(count)) for block in tiles.map(np.ascontiguousarray).blocks
    ]
    # Half of the time every contact is held, as in a photograph.
    with mock.patch.object(tile_fragments, "_MIN_PIXELS_PER_COMPONENT", rng.choice([0, 1000])):
        labels, total = connect_tiles(tiles.tiling, found, centers)
    expected = enforce_connectivity(clusters, centers)
    np.testing.assert_array_equal(labels.to_labels(3).compute(), expected)
    assert total == expected.max() + 1


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize(("n_segments", "chunk"), [(4, 90), (300, 330)])
def test_noise_gets_the_labels_of_a_run_in_memory(kind, n_segments, chunk):
    image = noisy_scene(kind, 600)
    options = {"n_segments": n_segments, "smoothing": 0}
    found = smalti.slic(da.from_array(image, chunk), **options)
    np.testing.assert_array_equal(found.compute(), smalti.slic(image, **options))


@pytest.mark.parametrize(("bytes_per_pixel", "reads"), [(100, False), (3, True), (1, True)])
def test_components_are_held_only_within_a_share_of_memory(monkeypatch, bytes_per_pixel, reads):
    """With 3 bytes they are expected to fit, but those of noise do not."""
    noise, seen = np.random.default_rng(0).integers(0, 256, (60, 80), np.uint8), []
    memory = bytes_per_pixel * noise.size / running._KEPT_SHARE
    monkeypatch.setattr(running, "usable_memory", lambda: memory)
    lazy = da.from_array(noise, 40).map_blocks(lambda block: seen.append(1) or block)
    labels = smalti.slic(lazy, 12, smoothing=0)
    seen.clear()
    np.testing.assert_array_equal(labels.compute(), smalti.slic(noise, 12, smoothing=0))
    assert bool(seen) == reads
