"""Redraws the pictures of the Markdown pages, by running the gallery and the tutorial."""

import contextlib
import re
import runpy
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageOps

from smalti import nerf

DOCS = Path(__file__).resolve().parent
# The overview's panels: a caption, the gallery's script, and the figure and axes that show it.
PANELS = [
    ("Superpixels", "superpixels", 0, 2),
    ("Segmentation", "hierarchy", 0, 2),
    ("Selection by clicks", "selection", 0, 3),
    ("Cutouts", "cosegmentation", 1, 1),
    ("Nuclei", "nuclei", 0, 1),
    ("Neurons", "neurons", 0, 2),
    ("Land cover", "land_cover", 0, 3),
    ("3-D models", "photographs_to_model", 1, 3),
]
SHOWN_IN_GUIDES = {
    "superpixels": 1,
    "hierarchy": 0,
    "selection": 1,
    "cosegmentation": 1,
    "nuclei": 0,
    "neurons": 0,
    "photographs_to_model": 1,
}


def figures_of(run, *arguments):
    """The figures that `run` draws."""
    plt.close("all")
    run(*arguments)
    return [plt.figure(number) for number in plt.get_fignums()]


def save(figure, name):
    figure.savefig(DOCS / f"images/{name}.jpg", pil_kwargs={"quality": 88, "subsampling": 0})


def panel(figure, axis):
    """What lies inside the axis, cropped to 4:3."""
    figure.canvas.draw()
    picture = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    left, bottom, right, top = axis.get_window_extent().padded(-2).extents
    inside = picture.crop((left, picture.height - top, right, picture.height - bottom))
    return ImageOps.fit(inside, (400, 300), Image.LANCZOS)


def draw_gallery():
    panels = {}
    for caption, name, figure, axis in PANELS:
        figures = figures_of(runpy.run_path, f"{DOCS.parent}/examples/plot_{name}.py")
        panels[caption] = panel(figures[figure], figures[figure].axes[axis])
        if name in SHOWN_IN_GUIDES:
            save(figures[SHOWN_IN_GUIDES[name]], name)
    overview, axes = plt.subplots(2, 4, figsize=(14, 6), layout="constrained")
    for axis, (caption, picture) in zip(axes.flat, panels.items(), strict=True):
        axis.imshow(picture)
        axis.set_title(caption, fontsize=17)
        axis.set_axis_off()
    save(overview, "overview")


def draw_orbit():
    field = nerf.fit(nerf.generated_scene(size=192), steps=600)
    figure, axes = plt.subplots(2, 5, figsize=(10, 4), layout="constrained")
    for (above, below), camera in zip(axes.T, field.orbit(5), strict=True):
        image, depth = field.render(camera, depth=True)
        above.imshow(image)
        below.imshow(np.ma.masked_equal(depth, 0), cmap="viridis_r", vmin=3, vmax=4.8)
    for axis in axes.flat:
        axis.set_axis_off()
    save(figure, "nerf")


def draw_tutorial():
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.S)
    for number, figure in enumerate(figures_of(exec, "\n".join(blocks), {}), 1):
        save(figure, f"tutorial-{number}")


if __name__ == "__main__":
    plt.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        draw_tutorial()
        draw_gallery()
        draw_orbit()
