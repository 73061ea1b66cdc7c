"""Writes `0.2.0/projects.tar.xz`. Run it with smalti 0.2.0 (commit 0b5e87b), from the repository.

Only the grid's first size is changed, so that the checkpoint is small.
"""

import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
import skimage.data
import zarr
from PIL import Image

import smalti
from smalti import nerf
from tests.nerf.capture.room import save_walk

OPTIONS = {"n_segments": 30, "n_regions": 4, "graphs": True, "table": True, "polygons": True}


def write_collection():
    photo = skimage.data.coffee()[::10, ::10]
    Path("in").mkdir()
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 46e5)}
    with rasterio.open("in/map.tif", "w", "GTiff", 60, 40, 3, dtype="uint8", **place) as dataset:
        dataset.write(np.moveaxis(photo, -1, 0))
    zarr.save_array("in/store.zarr", photo[::-1])
    for name, pixels in ("labels", photo[:, ::-1]), ("table", photo[::-1, ::-1]):
        Image.fromarray(pixels).save(f"in/{name}.png")
    assert smalti.process_collection("in", "out", **OPTIONS).written == 4
    smalti.write_labels(path := "out/labels.png.segments.tif", smalti.read_labels(path)[::-1])
    with open("out/table.png.segments.csv", "a") as table:
        table.write("a note\n")


def write_fit():
    importlib.import_module("smalti.nerf.models.voxel.grid")._FIRST_SIDE = 5
    save_walk(Path("photos"), 4)
    words = ["fit", "photos", "-o", "fit", "--steps", "8", "--max-size", "24"]
    importlib.import_module("smalti.cli.nerf").app(words, standalone_mode=False)
    field = nerf.load_field("fit/field.npz")
    np.save("render.npy", field.render(field.orbit(1)[0]))


if __name__ == "__main__":
    archive = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        write_collection()
        write_fit()
        shutil.make_archive(archive.removesuffix(".tar.xz"), "xztar", root)
