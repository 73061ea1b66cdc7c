"""
A hierarchy of segmentations
============================

How many regions does a photograph have? That depends on what you need. `smalti.hierarchy` merges
superpixels until only one region is left, and remembers every merge. You can then cut it at any
level of detail without segmenting the image again.
"""

import matplotlib.pyplot as plt
import skimage.data

import smalti

image = skimage.data.coffee()
tree = smalti.hierarchy(image)

# %%
# Cut it by ``scale``, which runs from 0 for the superpixels to 1 for a single region, or ask for
# an exact number of regions. The cuts are nested: each coarse region is made of whole finer ones.

cuts = {
    "scale=0": tree.cut(scale=0),
    "scale=0.2": tree.cut(scale=0.2),
    "scale=0.5": tree.cut(scale=0.5),
    "n_regions=8": tree.cut(n_regions=8),
}

figure, axes = plt.subplots(2, 2, figsize=(10, 7.2), layout="constrained")
for axis, (name, labels) in zip(axes.flat, cuts.items(), strict=True):
    axis.imshow(smalti.draw_segmentation(image, labels))
    axis.set_title(f"{name} gives {labels.max() + 1} regions")
    axis.set_axis_off()

# %%
# Every level at once
# -------------------
# The boundary strength gives each boundary the scale at which it disappears. The darker a line is,
# the longer it lasts. The curve beside it helps you to choose a scale.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.imshow(tree.boundary_strength(), cmap="gray_r", vmax=0.7)
left.set(title="Boundary strength", xticks=[], yticks=[])
right.semilogy(tree.heights, range(len(tree.heights), 0, -1))
right.set(title="Regions at each scale", xlabel="scale", ylabel="regions", xlim=(0, 1))

# %%
# Whole objects
# -------------
# By default, regions merge by their color, texture and edges. With ``features="dinov2"``, they also
# merge by what a neural network sees in them, which keeps objects together. That is much slower,
# and needs the ``deep`` extra.

motorcycle = skimage.data.stereo_motorcycle()[0]
figure, axes = plt.subplots(1, 2, figsize=(10, 3.7), layout="constrained")
for axis, features in zip(axes, (None, "dinov2"), strict=True):
    labels = smalti.segment(motorcycle, features=features, n_regions=12)
    axis.imshow(smalti.draw_segmentation(motorcycle, labels))
    axis.set_title(f"12 regions with features={features!r}")
    axis.set_axis_off()
plt.show()

# %%
# If you need only one cut, call `smalti.segment`. :doc:`../segmentation` shows how to merge by
# other criteria, and how to start from superpixels of your own.

# sphinx_gallery_start_ignore
fine, coarse = cuts["scale=0.2"], cuts["n_regions=8"]
assert coarse.max() == 7 and not smalti.reduce_regions(fine, coarse, statistic="std").any()
# sphinx_gallery_end_ignore
