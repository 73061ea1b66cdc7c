"""Polygons of 17 megapixels, against GDAL's tracing, on one thread."""

import itertools

import numpy as np
import pytest
import rasterio.features
import shapely

import smalti
from benchmarks import data


def gdal_polygons(labels):
    """A polygon for each piece. Ragged arrays are faster than `shapely.geometry.shape`."""
    shapes = [shape["coordinates"] for shape, _ in rasterio.features.shapes(labels)]
    rings = [ring for shape in shapes for ring in shape]
    offsets = np.cumsum([0, *map(len, rings)]), np.cumsum([0, *map(len, shapes)])
    numbers = itertools.chain.from_iterable(itertools.chain.from_iterable(rings))
    points = np.fromiter(numbers, float).reshape(-1, 2)
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)


@pytest.mark.parametrize("tolerance", [0, 1.5])
@pytest.mark.parametrize("kind", ["superpixels", "segments"])
def test_polygons_vs_rasterio(race, note, photos, kind, tolerance):
    """The peer does not simplify, so at a tolerance it does less."""
    label = smalti.slic if kind == "superpixels" else smalti.segment
    labels = label(data.tiled(photos, 4096, 4096), region_size=24)

    def ours(labels):
        return smalti.polygons(labels, tolerance, workers=1)

    race(ours, gdal_polygons, [labels], rounds=5, peer_rounds=3)
    found = ours(labels)
    assert shapely.is_valid(found).all() and shapely.coverage_is_valid(found)
    note(f"{len(found):,} polygons of {shapely.get_num_coordinates(found).sum():,} points")
