"""The example that turns a scene and labeled points into class polygons."""

import runpy
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio.features
import shapely

from tests.scenes import land_cover

TRANSFORM = rasterio.Affine(10, 0, 5e5, 0, -10, 46e5)


def test_points_become_class_polygons(tmp_path):
    rng = np.random.default_rng(0)
    truth = land_cover((200, 240))[1] % 3
    spectra = np.array([[300, 500, 3000], [900, 800, 1500], [200, 150, 100]])
    bands = np.moveaxis(spectra[truth] + rng.normal(0, 20, (*truth.shape, 3)), -1, 0)
    bands[:, :30, :50] = -9999
    profile = {"dtype": "int16", "nodata": -9999, "crs": "EPSG:32633", "transform": TRANSFORM}
    with rasterio.open(tmp_path / "scene.tif", "w", "GTiff", 240, 200, 3, **profile) as dataset:
        dataset.write(bands.astype(np.int16))
    lines = ["x,y,class"]
    for number, name in enumerate(["forest", "town", "water"]):
        for row, column in rng.choice(np.argwhere((truth == number) & (bands[0] != -9999)), 2):
            x, y = rasterio.transform.xy(TRANSFORM, row, column)
            lines.append(f"{x},{y},{name}")
    (tmp_path / "points.csv").write_text("\n".join(lines))

    example = runpy.run_path(Path(__file__).parents[1] / "examples/land_cover.py")
    example["main"](*(str(tmp_path / name) for name in ("scene.tif", "points.csv", "out.gpkg")))
    metadata, _, outlines, (names,) = pyogrio.raw.read(tmp_path / "out.gpkg")
    geometries = shapely.from_wkb(outlines)
    assert names.tolist() == ["forest", "town", "water"] and metadata["crs"] == "EPSG:32633"
    assert shapely.is_valid(geometries).all() and shapely.coverage_is_valid(geometries)
    shapes = zip(geometries, range(3), strict=True)
    found = rasterio.features.rasterize(shapes, truth.shape, fill=-1, transform=TRANSFORM)
    assert np.mean(found == np.where(bands[0] == -9999, -1, truth)) > 0.96
