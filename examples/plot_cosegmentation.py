"""
Co-segmentation and cutouts
===========================

`smalti.cosegment` finds the object that a set of pictures have in common, with no labels and no
clicks. It gives a mask for each picture, and a cutout with a soft edge. This example needs the
``deep`` extra, and downloads the small DINOv2 network the first time that it runs.
"""

import matplotlib.pyplot as plt
import numpy as np
import skimage.data
from PIL import Image

import smalti

# %%
# A collection
# ------------
# We paste a horse of varying size and color into seven scenes. An eighth picture has no horse.

rng = np.random.default_rng(0)
silhouette = Image.fromarray(~skimage.data.horse()).convert("L")
textures = [skimage.data.grass(), skimage.data.gravel(), skimage.data.brick()]
pictures, truths = [], []
for number in range(7):
    ground = (70 + 0.6 * textures[number % 3][:240, :320, None]) * rng.uniform((0.5, 0.8, 0.5), 1)
    width, angle = rng.integers(150, 220), rng.uniform(-15, 15)
    horse = silhouette.resize((width, width * 5 // 6)).rotate(angle, Image.BILINEAR, expand=True)
    layer = Image.new("L", (320, 240))
    layer.paste(horse, (rng.integers(320 - horse.width), (240 - horse.height) // 2))
    alpha = np.asarray(layer)[:, :: (-1) ** number, None] / 255
    coat = (
        np.array([150, 80, 40]) * rng.uniform(0.5, 1.2) * np.linspace(1.3, 0.6, 240)[:, None, None]
    )
    pictures.append((alpha * coat + (1 - alpha) * ground).astype(np.uint8))
    truths.append(alpha[..., 0] > 0.5)
pictures.append(skimage.data.rocket()[100:340, 160:480])

# %%
# Find what they share
# --------------------
# You can pass arrays or file paths. ``present`` says which pictures show the shared object.

result = smalti.cosegment(pictures)
scores = [smalti.metrics.jaccard(result.masks[i], truth) for i, truth in enumerate(truths)]
print("Shows the object:", result.present)
print(f"Mean overlap with the true masks: {np.mean(scores):.2f}")

figure, axes = plt.subplots(4, 4, figsize=(10, 7.6), layout="constrained")
for number, picture in enumerate(pictures):
    row, column = divmod(number, 4)
    axes[2 * row, column].imshow(picture)
    axes[2 * row + 1, column].imshow(result.cutouts[number])
axes[3, 3].text(160, 120, "no shared object", ha="center")
for axis in axes.flat:
    axis.set_axis_off()

# %%
# Cutouts of real photographs
# ---------------------------
# A cutout is an RGBA image. Its edge pixels have the old background's color removed, so you can
# put it on any new one. Here the collection is just two photographs of a motorcycle.

photographs = skimage.data.stereo_motorcycle()[:2]
cutout = smalti.cosegment(photographs).cutouts[0]

figure, axes = plt.subplots(1, 2, figsize=(10, 3.7), layout="constrained")
axes[0].imshow(photographs[0])
axes[0].set(title="One of the photographs", xticks=[], yticks=[])
axes[1].imshow(cutout)
axes[1].set(title="Its cutout", facecolor="#dfe9f3", xticks=[], yticks=[])
plt.show()

# %%
# For a folder, run ``smalti cosegment photos/ -o out --cutout``. :doc:`../cosegmentation` shows how
# to choose among several objects, and :doc:`../cutouts` how to get the cleanest edges.

# sphinx_gallery_start_ignore
assert result.present.tolist() == [True] * 7 + [False] and np.mean(scores) > 0.85
# sphinx_gallery_end_ignore
