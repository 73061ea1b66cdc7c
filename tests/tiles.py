"""Compares the results of a file that is worked on in tiles with those of a run in memory."""

from pathlib import Path

import numpy as np
import pandas
import pyogrio.raw
import pytest
import shapely

import smalti

SMALL = {"max_bytes": 2**20, "workers": 2}
ALL = {"table": True, "graphs": True, "polygons": True}
BUDGETS = pytest.mark.parametrize("budget", [{}, SMALL], ids=["whole", "tiled"])


def process(*places, budget, **options):
    """`process_collection`, which must use tiles if and only if there is a budget."""
    stages = []
    report = smalti.process_collection(*places, progress=stages.append, **options, **budget)
    assert any(", pass " in each.stage for each in stages) == bool(budget)
    return report


def assert_same_in_tiles(path, folder, options, budget):
    """Returns the path of the tiled results, less their endings."""
    stages = []
    assert not smalti.process_collection(path, folder / "whole", **options).errors
    report = smalti.process_collection(
        path, folder / "tiled", progress=stages.append, **options, **budget
    )
    assert not report.errors, report.errors
    assert any(", pass " in each.stage and each.total > 1 for each in stages)
    assert not list((folder / "tiled").rglob("*.tile"))
    stems = [f"{folder}/{name}/{path.name}.segments" for name in ("tiled", "whole")]

    def both(read, ending):
        return [read(stem + ending) for stem in stems]

    found, expected = both(smalti.read_image, ".zarr" if path.is_dir() else ".tif")
    np.testing.assert_array_equal(found.pixels, expected.pixels)
    assert len(np.unique(found.pixels)) > 3
    source = smalti.read_image(path)
    for name in ("geotags", "spacing", "unit", "is_time_series"):
        assert getattr(found, name) == getattr(source, name)
    found, expected = both(smalti.read_graph, ".graph.npz")
    for name, rows in vars(expected).items():
        np.testing.assert_allclose(getattr(found, name), rows)
    pandas.testing.assert_frame_equal(*both(pandas.read_csv, ".csv"), atol=1e-6)
    if options.get("polygons"):
        (_, _, ours, fields), (_, _, theirs, _) = both(pyogrio.raw.read, ".gpkg")
        ours = shapely.from_wkb(ours[fields[0].argsort()])
        assert shapely.is_valid(ours).all() and shapely.equals(ours, shapely.from_wkb(theirs)).all()
    if options.get("draw"):
        found, expected = both(lambda name: Path(name).read_bytes(), ".segmentation.png")
        assert found == expected
    return stems[0]
