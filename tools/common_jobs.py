"""Runs the jobs whose kernels the package carries, beside the gallery's, on generated inputs."""

import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import skimage.data
import tifffile
from PIL import Image

import smalti
from smalti import nerf
from smalti.cli.generated import fish_collection

PHOTO = skimage.data.coffee()
DTYPES = np.uint8, np.uint16, np.float32, np.float64


def converted(image, dtype):
    """An 8-bit image in another dtype, over that dtype's usual range."""
    peak = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    return (image * (peak / 255)).astype(dtype)


def label(image, **options):
    """The main job. Small inputs take the one-call kernels, and large ones those for threads."""
    superpixels = smalti.slic(image, workers=2, **options)
    for weight in ("contrast", "ward"):
        smalti.segment(image, weight=weight, workers=2, **options)
    smalti.region_graph(superpixels, image)
    smalti.region_table(superpixels, image)


def pictures():
    for dtype in DTYPES:
        color = converted(PHOTO, dtype)
        for image in (color, color[..., 0].copy()):
            label(image)
            label(image[:64, :64].copy())
        label(np.tile(color, (4, 3, 1)), n_segments=20_000)
    label(PHOTO, mask=PHOTO[..., 0] > 50)
    smalti.slic(converted(PHOTO, np.float32).transpose(2, 0, 1).copy(), channel_axis=0)
    smalti.segment(PHOTO, min_size=500)
    smalti.segment(PHOTO, weight="color")
    smalti.foreground(smalti.hierarchy(PHOTO), (140, 290), box=(100, 250, 180, 330))
    smalti.slic(PHOTO, refine=True)
    smalti.process_batch(np.stack([PHOTO[:32, :32]] * 32), n_segments=16)
    smalti.process_batch(np.stack([PHOTO[:28, :28, 0]] * 32), n_segments=16)


def measurements():
    bands = np.dstack([PHOTO, PHOTO[::-1]])
    volume = np.stack([np.roll(PHOTO[:96, :96, 0], shift, 0) for shift in range(40)])
    y, x = np.mgrid[:256, :256]
    spots = (255 * np.cos(y / 4) * np.cos(x / 4)).clip(0)
    for dtype in DTYPES:
        label(converted(bands, dtype), channel_axis=-1)
        label(converted(volume, dtype), channel_axis=None)
    for dtype in DTYPES:
        image = converted(spots, dtype)
        smalti.region_table(smalti.segment_objects(image, 10), image)
        smalti.segment(boundary=image)
    smalti.watershed(-smalti.distance_transform(spots > 0), smalti.connected_components(spots > 99))


def regions():
    labels = smalti.slic(PHOTO)
    graph = smalti.region_graph(labels, PHOTO)
    smalti.region_graph(labels, connectivity=2)
    smalti.region_graph(labels, boundary=converted(PHOTO[..., 0], np.float32))
    means = smalti.reduce_regions(labels, PHOTO)
    for values in (means, means.astype(np.uint8)):
        smalti.paint(labels, values)
    smalti.region_table(labels, properties=("solidity", "euler_number"))
    smalti.relabel(labels + 5)
    smalti.polygons(labels, tolerance=1.5)
    smalti.laplacian_basis(graph, 8)
    sets = smalti.DisjointSet(3)
    sets.union(0, 1)
    sets.union([0], [2])
    sets.find(2)
    sets.find([2])
    sets.labels()


def tiles():
    for image in (PHOTO, converted(PHOTO, np.uint16), converted(PHOTO, np.int16)):
        for side in (256, 2048):
            smalti.segment(da.from_array(image, (side, side, 3)), weight="ward").compute()


def collections():
    images, masks = fish_collection(3)
    images[0][~masks[0]] = 255  # a plain backdrop has kernels of its own
    list(smalti.cosegment(images, features="classic").cutouts)
    scene = nerf.generated_scene(size=32)
    field = nerf.fit(scene, steps=250)  # enough for residuals
    field.render(scene.train[0].camera)
    nerf.extract_mesh(field, resolution=32, faces=None, texture=False)


def commands():
    smalti.write_picture("photos/a.png", np.tile(PHOTO, (4, 4, 1)))
    Image.fromarray(PHOTO).save("photos/b.jpg")
    tifffile.imwrite("scene.tif", converted(PHOTO[..., 0], np.uint16))
    for words in (
        "demo",
        "superpixels photos -o superpixels --draw",
        "segment photos scene.tif -o segments --draw --table",
        "objects scene.tif -o objects --diameter 22 --table",
    ):
        subprocess.run([sys.executable, "-m", "smalti", *words.split()], check=True)


if __name__ == "__main__":
    assert not any(Path().iterdir()), "run this in an empty folder"
    for job in (pictures, measurements, regions, tiles, collections, commands):
        job()
