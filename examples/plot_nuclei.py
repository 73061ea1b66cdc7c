"""
Counting and measuring nuclei
=============================

`smalti.segment_objects` finds nuclei from one number, their typical diameter in pixels. This
example counts the nuclei in a fluorescence image, measures a marker in each, and saves the table.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage
import skimage.draw
import tifffile

import smalti

# %%
# The image
# ---------
# We generate two channels: a stain of every nucleus, and a marker that about a third of them
# carry. The light is uneven, the nuclei differ in brightness, and some of them touch.

rng = np.random.default_rng(0)
shape = (400, 520)
truth = np.zeros(shape, int)
for center in rng.uniform(18, np.subtract(shape, 18), (170, 2)):
    radii, angle = rng.uniform((13, 10), (17, 13)), rng.uniform(0, np.pi)
    pixels = skimage.draw.ellipse(*center, *radii, shape, rotation=angle)
    if np.mean(truth[pixels] > 0) < 0.03:
        truth[pixels] = truth.max() + 1

brightness = rng.uniform(500, 1100, truth.max() + 1)
has_marker = rng.random(truth.max() + 1) < 0.35
chromatin = 1 + 0.6 * scipy.ndimage.gaussian_filter(rng.normal(size=shape), 1.5)
signal = np.stack([brightness[truth], 60 + 700 * has_marker[truth]]) * chromatin * (truth > 0)
light = np.linspace(0.6, 1.2, shape[1])
stain, marker = rng.poisson(light * (100 + scipy.ndimage.gaussian_filter(signal, (0, 1, 1))))

# %%
# Find and measure
# ----------------
# With ``start_label=1`` the nuclei count from 1 and the background is 0, as in scikit-image. Tell
# `smalti.region_table` about that background, and about the size of a pixel, here 0.4 µm.

nuclei = smalti.segment_objects(stain, diameter=26, start_label=1)
table = smalti.region_table(nuclei, marker, background=0, spacing=(0.4, 0.4))
is_positive = table["intensity_mean"] > 300

score = smalti.metrics.instance_f1(nuclei, truth)
print(f"Found {nuclei.max()} of {truth.max()} nuclei, with an F1 score of {score:.2f}")
print(f"{is_positive.sum()} of them carry the marker")

composite = np.dstack([0.15 * stain, marker + 0.3 * stain, 1.3 * stain]).clip(0, 1300) / 1300
figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
axes[0].imshow(composite)
axes[0].set_title("Stain in blue, marker in green")
axes[1].imshow(smalti.draw_segmentation(stain, nuclei, background=0))
axes[1].set_title("Nuclei")
for axis in axes:
    axis.set_axis_off()

figure, axis = plt.subplots(figsize=(7, 3.5), layout="constrained")
colors = np.where(is_positive, "tab:green", "tab:blue")
axis.scatter(table["area"], table["intensity_mean"], c=colors)
axis.set(xlabel="Area in µm²", ylabel="Mean of the marker", title="One dot for each nucleus")
plt.show()

# %%
# The same job on files
# ---------------------
# For a whole plate, run ``smalti objects plate/ -o out --diameter 26 --table``. It writes a label
# image and a table for each file, in the file's own units. This is the same call from Python:

folder = Path("out/nuclei")
(folder / "plate").mkdir(parents=True, exist_ok=True)
pixel_size = {"imagej": True, "resolution": (2.5, 2.5), "metadata": {"unit": "um"}}
tifffile.imwrite(folder / "plate/A01.tif", stain.astype(np.uint16), **pixel_size)

smalti.process_collection(
    folder / "plate", folder / "results", job="objects", diameter=26, table=True
)
print(*sorted(path.name for path in folder.glob("results/A01*")), sep="\n")

# %%
# :doc:`../objects` covers stained tissue, volumes and slides, and :doc:`../napari` shows how to
# correct a mistake by hand.

# sphinx_gallery_start_ignore
assert score > 0.95 and abs(is_positive.sum() - has_marker[1:].sum()) <= 2
# sphinx_gallery_end_ignore
