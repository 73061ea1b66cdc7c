"""
Selecting an object by clicks
=============================

`smalti.foreground` turns a few clicks, or a box, into a mask. It works on a hierarchy, which you
compute once for each image, so it can answer every further click at once.
"""

import matplotlib.pyplot as plt
import numpy as np
import skimage.data

import smalti

image = skimage.data.coffee()
tree = smalti.hierarchy(image)

# %%
# Clicks
# ------
# A click is a (row, column) pair. Start near the middle of the object, and then click on the
# largest part that is still missing. Each call takes all the clicks so far.


def show(axis, title, mask, seeds=(), background=()):
    axis.imshow(np.where(mask[..., None], image, image // 4))
    axis.contour(mask, [0.5], colors="white", linewidths=1)
    for points, color in ((seeds, "lime"), (background, "red")):
        for row, column in points:
            axis.scatter(column, row, color=color, edgecolors="white", s=70, zorder=3)
    axis.set_title(title)
    axis.set_axis_off()


clicks = [(140, 290), (250, 130), (250, 440), (290, 365), (350, 280)]
figure, axes = plt.subplots(2, 2, figsize=(10, 7.2), layout="constrained")
for axis, count in zip(axes.flat, (1, 2, 3, 5), strict=True):
    mask = smalti.foreground(tree, clicks[:count])
    show(axis, f"After click {count}", mask, clicks[:count])

# %%
# A box
# -----
# To get only the cup, start with a box around it, as (top, left, bottom, right). Then correct the
# result. A seed adds the handle, and ``background`` clicks keep the spoon and the saucer out.

top, left, bottom, right = box = (15, 168, 310, 414)
seeds, others = [(285, 230)], [(280, 360), (290, 290)]
cup = smalti.foreground(tree, seeds, background=others, box=box)

figure, axes = plt.subplots(1, 2, figsize=(10, 3.7), layout="constrained")
show(axes[0], "A box alone", smalti.foreground(tree, box=box))
show(axes[1], "The box and three clicks", cup, seeds, others)
for axis in axes:
    axis.add_patch(plt.Rectangle((left, top), right - left, bottom - top, fill=False, color="cyan"))
plt.show()

# %%
# To click with a mouse, use the :doc:`napari plugin <../napari>`. :doc:`../selection` shows how to
# get by with fewer clicks.

# sphinx_gallery_start_ignore
assert mask[330, 180] and not mask[60, 540] and 0.35 < mask.mean() < 0.6
assert cup[140, 290] and not cup[250, 130] and 0.15 < cup.mean() < 0.25
# sphinx_gallery_end_ignore
