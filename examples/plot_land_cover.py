"""
Land cover from a few points
============================

Classifying regions gives a cleaner map than classifying pixels. This example segments a satellite
scene, gives each region the class of the most similar labeled point, and writes polygons that a GIS
can open. It needs the ``examples`` and ``geo`` extras.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyogrio.raw
import rioxarray
import scipy.ndimage
import shapely
import shapely.plotting
import xarray as xr
from scipy.spatial import KDTree

import smalti

# %%
# The scene
# ---------
# We generate a GeoTIFF of fields, woods and a river, with four noisy bands and pixels of 10 meters.
# We also pick four points of each class, as you would from a field survey.

rng = np.random.default_rng(3)
names = np.array(["water", "forest", "crops", "bare soil"], dtype=object)
spectra = np.array([[5, 7, 9, 3], [3, 6, 3, 30], [8, 13, 6, 42], [19, 16, 12, 25]]) * 100

rows, columns = np.indices((300, 400))
turned = np.dstack([rows + 0.3 * columns, columns - 0.3 * rows])
fields = KDTree(rng.uniform((0, -90), (420, 400), (130, 2))).query(turned, p=np.inf)[1]
truth = rng.integers(2, 4, 130)[fields]
hills = scipy.ndimage.gaussian_filter(rng.normal(size=truth.shape), 18)
truth[hills > 0.6 * hills.std()] = 1
truth[abs(rows - 90 - 0.3 * columns - 35 * np.sin(columns / 40)) < 10] = 0
values = spectra[truth] * rng.uniform(0.88, 1.12, (130, 1))[fields]
values += rng.normal(0, 200, values.shape)

folder = Path("out/land_cover")
folder.mkdir(parents=True, exist_ok=True)
grid = {"y": 4_603_000 - 10.0 * np.arange(300), "x": 500_000 + 10.0 * np.arange(400)}
raster = xr.DataArray(values.astype(np.int16), grid, ("y", "x", "band"))
raster.transpose("band", ...).rio.write_crs("EPSG:32633").rio.to_raster(folder / "scene.tif")

classes = np.repeat(np.arange(4), 4)
picked = np.array([rng.choice(np.argwhere(truth == each)) for each in classes])
x, y = grid["x"][picked[:, 1]], grid["y"][picked[:, 0]]

# %%
# Segment and classify
# --------------------
# The job starts here. smalti takes the ``DataArray`` as rioxarray opens it, and the labels keep its
# coordinates. For a scene that is larger than memory, open it with ``chunks=2048``.

scene = rioxarray.open_rasterio(folder / "scene.tif")
regions = smalti.segment(scene, region_size=6, scale=0.3, min_size=30)

means = smalti.reduce_regions(regions, scene)
features = ((means - means.mean("label")) / means.std("label")).values
known = regions.sel(x=xr.DataArray(x), y=xr.DataArray(y), method="nearest").values
nearest = KDTree(features[known]).query(features)[1]
cover = smalti.paint(regions, classes[nearest], fill=-1)

accuracy = np.mean(cover.values == truth)
print(f"{len(means)} regions; {accuracy:.1%} of the pixels have the right class")

# %%
# Write the polygons
# ------------------
# `smalti.polygons` gives one geometry for each class, in map coordinates. The ``tolerance``
# straightens the pixels' staircases, and leaves no gap or overlap between neighbors.

geometries = smalti.polygons(cover, tolerance=1.5)
pyogrio.raw.write(
    folder / "classes.gpkg",
    shapely.to_wkb(geometries),
    [names],
    ["class"],
    geometry_type="MultiPolygon",
    promote_to_multi=True,
    crs=scene.rio.crs.to_wkt(),
)

figure, axes = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
rgb = (values[..., :3] / 2300).clip(0, 1) ** 0.8
colors = ["#4f93ce", "#2e6b3a", "#a5cf61", "#dcb984"]
axes[0, 0].imshow(rgb)
axes[0, 0].scatter(picked[:, 1], picked[:, 0], c=np.take(colors, classes), edgecolors="white", s=60)
axes[0, 0].set_title("The scene and the labeled points")
axes[0, 1].imshow(smalti.draw_boundaries(rgb, regions.values))
axes[0, 1].set_title("Regions")
axes[1, 0].imshow(smalti.draw_mosaic(rgb, regions.values))
axes[1, 0].set_title("Each region's mean")
for geometry, name, color in zip(geometries, names, colors, strict=True):
    patch = shapely.plotting.patch_from_polygon(geometry, fc=color, ec="0.2", lw=0.5, label=name)
    axes[1, 1].add_patch(patch)
axes[1, 1].set(title="Polygons", aspect=1, xlim=grid["x"][[0, -1]], ylim=grid["y"][[-1, 0]])
figure.legend(loc="outside lower center", ncols=4, frameon=False)
for axis in axes.flat:
    axis.set_axis_off()
plt.show()

# %%
# To classify in a GIS instead, run ``smalti segment scene.tif -o out --polygons``. It writes every
# region with the statistics of its bands. See :doc:`../polygons` and :doc:`../xarray`.

# sphinx_gallery_start_ignore
metadata, _, outlines, _ = pyogrio.raw.read(folder / "classes.gpkg")
saved = shapely.from_wkb(outlines)
assert accuracy > 0.96 and metadata["crs"] == "EPSG:32633" and shapely.coverage_is_valid(saved)
assert shapely.intersects_xy(saved[classes], x, y).mean() > 0.8
# sphinx_gallery_end_ignore
