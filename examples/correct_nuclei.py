"""Finds nuclei, opens them in napari to be corrected, and measures them again.

    python examples/correct_nuclei.py FOLDER

The generated scene has two traps. The nucleus at the top left has two lobes, which are taken for
two nuclei: choose Merge, and click each. The two small nuclei beside it touch, and are taken for
one: choose Detach, and click either. Then close the window.
"""

import csv
from pathlib import Path

import napari
import numpy as np
import scipy.ndimage
import tifffile
import typer

import smalti

DIAMETER = 30
LOBES = (40, 35), (40, 63)
SMALL_PAIR = (40, 120), (40, 133)
OTHERS = (45, 190), (105, 40), (120, 100), (110, 160), (125, 205)


def write_scene(path):
    """Eight fluorescent nuclei, in pixels of half a micrometer."""
    rows, columns = np.indices((160, 240))
    is_nucleus = np.zeros(rows.shape, bool)
    for centers, radius in [(LOBES + OTHERS, DIAMETER / 2), (SMALL_PAIR, 8)]:
        for row, column in centers:
            is_nucleus |= np.hypot(rows - row, columns - column) <= radius
    light = scipy.ndimage.gaussian_filter(100.0 + 900 * is_nucleus, 1)
    counts = np.random.default_rng(0).poisson(light).astype(np.uint16)
    tifffile.imwrite(path, counts, imagej=True, resolution=(2, 2), metadata={"unit": "um"})


def measure(image, output):
    """Like `smalti objects IMAGE -o OUTPUT --diameter 30 --table`. Corrected labels are kept."""
    smalti.process_collection([image], output, job="objects", diameter=DIAMETER, table=True)
    with (output / f"{image.name}.objects.csv").open(encoding="utf-8-sig") as table:
        areas = sorted(float(row["area"]) for row in csv.DictReader(table))
    print(f"{len(areas)} nuclei, of {', '.join(f'{area:.0f}' for area in areas)} µm²")
    return areas


def main(folder: Path):
    image, output = folder / "nuclei.tif", folder / "out"
    if not image.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_scene(image)
    found = measure(image, output)

    viewer = napari.Viewer()
    viewer.window.add_plugin_dock_widget("smalti")
    _, labels = viewer.open(output, plugin="smalti")
    napari.run()  # until the window is closed
    labels.save(output / f"{image.name}.objects.tif", plugin="smalti")

    return found, measure(image, output)


if __name__ == "__main__":
    typer.run(main)
