"""
Neurons from a boundary map
===========================

In electron microscopy, a network predicts how likely each voxel is to be a cell membrane. This
example turns such a map into labeled neurons, scores them, and measures their volumes.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage
import skimage.segmentation
from scipy.spatial import KDTree

import smalti

# %%
# The boundary map
# ----------------
# A generated volume stands in for the network's output. Its cells are long and winding, and the
# map is noisy both on the membranes and inside the cells.

rng = np.random.default_rng(0)
shape = (32, 160, 160)


def smooth_noise(sigma):
    noise = scipy.ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return noise / noise.std()


z, y, x = np.indices(shape)
places = np.stack([z / 3, y + 4 * smooth_noise(10), x + 4 * smooth_noise(10)], axis=-1)
truth = KDTree(rng.random((36, 3)) * (11, 160, 160)).query(places)[1]
membranes = scipy.ndimage.gaussian_filter(1.0 * skimage.segmentation.find_boundaries(truth), 0.8)
probabilities = (membranes + 0.1 + 0.13 * smooth_noise(1.2)).clip(0, 1)

# %%
# Fragments, then neurons
# -----------------------
# `smalti.hierarchy` cuts the map into the basins of its watershed, which are many small fragments.
# It then joins the fragments that have the weakest membrane between them. The default cut stops
# where the membranes become convincing.

tree = smalti.hierarchy(boundary=probabilities, min_size=100)
neurons = tree.cut()

split, merge = smalti.metrics.split_and_merge(neurons, truth)
print(f"{tree.n_superpixels} fragments became {neurons.max() + 1} neurons")
print(f"False splits cost {split:.2f} bits, and false merges {merge:.2f} bits")

middle = shape[0] // 2
figure, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
axes[0].imshow(probabilities[middle], cmap="gray_r")
axes[0].set_title("One slice of the map")
for axis, title, labels in (
    (axes[1], "Fragments", tree.superpixels),
    (axes[2], "Neurons", neurons),
):
    palette = rng.uniform(0.25, 1, (labels.max() + 1, 3))
    axis.imshow(smalti.paint(labels[middle], palette) * (1 - probabilities[middle, ..., None] / 2))
    axis.set_title(title)
for axis in axes:
    axis.set_axis_off()
plt.show()

# %%
# Measure them
# ------------
# With the voxel size in micrometers, the column ``area`` holds volumes in µm³.

volumes = smalti.region_table(neurons, spacing=(0.02, 0.02, 0.02))["area"]
print(f"The median neuron has {np.median(volumes):.2f} µm³ in this block")

# %%
# The same calls take a Dask array that is larger than memory, and
# ``smalti segment membranes.zarr -o out --weight boundary --table`` does the job on a Zarr store.
# :doc:`../watershed` explains the options.

# sphinx_gallery_start_ignore
assert split + merge < 0.6
# sphinx_gallery_end_ignore
