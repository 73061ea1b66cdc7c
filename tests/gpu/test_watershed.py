"""The watershed on a GPU gives the CPU's labels."""

import numpy as np

import smalti
from tests.gpu.batches import on_random_batches
from tests.graphseg.morphology.test_boundary_maps import affinities_of, membranes, voronoi
from tests.graphseg.morphology.test_watershed import some_terrain


@on_random_batches
def test_basins(cupy, rng, shape):
    heights, inside, markers = some_terrain(rng, shape)
    markers = markers if rng.integers(2) else None
    found = smalti.watershed(cupy.asarray(heights), markers, mask=inside)
    expected = smalti.watershed(heights, markers, mask=inside)
    np.testing.assert_array_equal(found.get(), expected, strict=True)


def test_a_boundary_map_starts_from_the_same_basins(cupy):
    cells = voronoi((12, 30, 40), 6)
    inside = np.indices(cells.shape).sum(axis=0) > 9
    for name, values in ("boundary", membranes(cells)), ("affinities", affinities_of(cells) * 0.9):
        found = smalti.hierarchy(**{name: cupy.asarray(values)}, mask=inside)
        expected = smalti.hierarchy(**{name: values}, mask=inside)
        np.testing.assert_array_equal(found.superpixels.get(), expected.superpixels)
        np.testing.assert_array_equal(found.cut().get(), expected.cut())
