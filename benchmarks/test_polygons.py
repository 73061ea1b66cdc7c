"""Polygons of 17 megapixels, against GDAL's tracing, on one thread."""

import pytest
import shapely

import smalti
from benchmarks import data
from benchmarks.methods import gdal_polygons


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
