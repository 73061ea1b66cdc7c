"""Land cover from a scene and a few labeled points, as one clean polygon for each class.

    python examples/land_cover.py scene.tif points.csv classes.gpkg

The CSV has the columns x, y and class, in the scene's CRS. Needs rioxarray and the `geo` extra.
"""

import csv
import sys

import numpy as np
import pyogrio.raw
import rioxarray
import shapely
import xarray as xr
from scipy.spatial import KDTree

import smalti


def classify(
    scene: xr.DataArray, x: np.ndarray, y: np.ndarray, classes: np.ndarray
) -> xr.DataArray:
    """Give each region the class of the point whose own region has the most alike bands."""
    regions = smalti.segment(scene, min_size=40).persist()
    means = smalti.reduce_regions(regions, scene)
    features = ((means - means.mean("label")) / means.std("label")).fillna(0).values
    points = {"x": xr.DataArray(x, dims="point"), "y": xr.DataArray(y, dims="point")}
    side = max(map(abs, scene.rio.resolution()))
    known = regions.sel(points, method="nearest", tolerance=side).values
    if (known < 0).any():
        raise ValueError("a point lies where the scene has no data")
    nearest = KDTree(features[known]).query(features)[1]
    return smalti.paint(regions, classes[nearest], fill=-1)


def main(scene_path: str, points_path: str, output: str) -> None:
    with open(points_path, newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    x, y = (np.array([float(row[axis]) for row in rows]) for axis in "xy")
    names, classes = np.unique([row["class"] for row in rows], return_inverse=True)

    scene = rioxarray.open_rasterio(scene_path, chunks={"x": 2048, "y": 2048})
    assert isinstance(scene, xr.DataArray)
    geometries = smalti.polygons(classify(scene, x, y, classes), tolerance=1.5)
    pyogrio.raw.write(
        output,
        shapely.to_wkb(geometries),
        [names[: len(geometries)].astype(object)],
        ["class"],
        geometry_type="MultiPolygon",
        promote_to_multi=True,
        crs=scene.rio.crs.to_wkt(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
