"""
Selecting an object by clicks
=============================

`smalti.foreground` turns a few clicks into a mask. It works on a hierarchy, which you compute once
for each image, so it can answer every further click at once.
"""

import matplotlib.pyplot as plt
import numpy as np
import skimage.data

import smalti

image = skimage.data.coffee()
tree = smalti.hierarchy(image)

# %%
# A click is a (row, column) pair. Start with one on the object. Then click on any part that is
# missing, and put a ``background`` click on anything that does not belong.

steps = {
    "One click": ([(140, 290)], []),
    "A second, on the saucer": ([(140, 290), (270, 150)], []),
    "Two more, on what is missing": ([(140, 290), (270, 150), (230, 440), (310, 310)], []),
}

figure, axes = plt.subplots(2, 2, figsize=(10, 7.2), layout="constrained")
for axis, (title, (seeds, others)) in zip(axes.flat, steps.items(), strict=False):
    mask = smalti.foreground(tree, seeds, background=others or None)
    axis.imshow(np.where(mask[..., None], image, image // 4))
    axis.contour(mask, [0.5], colors="white", linewidths=1)
    for points, color in ((seeds, "lime"), (others, "red")):
        for row, column in points:
            axis.scatter(column, row, color=color, edgecolors="white", s=70, zorder=3)
    axis.set_title(title)

cutout = np.dstack([image, 255 * mask.astype(np.uint8)])
axes[1, 1].imshow(cutout)
axes[1, 1].set_title("The selection")
for axis in axes.flat:
    axis.set_axis_off()
plt.show()

# %%
# To click with a mouse, use the :doc:`napari plugin <../napari>`.

# sphinx_gallery_start_ignore
assert mask[140, 290] and not mask[60, 540] and 0.3 < mask.mean() < 0.6
# sphinx_gallery_end_ignore
