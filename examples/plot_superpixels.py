"""
Superpixels compared
====================

Superpixels are small regions of similar color. A few hundred of them can stand in for the pixels
of a whole photograph, provided that their boundaries follow its edges. This example compares
`smalti.slic` with scikit-image's version. With ``refine=True``, smalti takes longer, and moves
the boundaries pixel by pixel to where they fit best.
"""

import matplotlib.pyplot as plt
import numpy as np
import skimage.data
import skimage.segmentation

import smalti

image = skimage.data.astronaut()
theirs = skimage.segmentation.slic(image, 400, start_label=0)
count = theirs.max() + 1  # to be fair, ask smalti for as many as scikit-image made
results = {
    "scikit-image": theirs,
    "smalti": smalti.slic(image, count),
    "refine=True": smalti.slic(image, count, refine=True),
}

# %%
# A mosaic paints each superpixel in its mean color. The better the superpixels fit, the closer the
# mosaic is to the photograph. The figure zooms in on the face.

figure, axes = plt.subplots(2, len(results), figsize=(10, 7), layout="constrained")
face = np.s_[20:280, 100:360]
errors = {}
for (above, below), (name, labels) in zip(axes.T, results.items(), strict=True):
    mosaic = smalti.draw_mosaic(image, labels)
    errors[name] = np.abs(mosaic.astype(float) - image).mean()
    above.imshow(smalti.draw_boundaries(image, labels)[face])
    above.set_title(f"{name}: {labels.max() + 1} regions")
    below.imshow(mosaic[face])
    below.set_title(f"Mean error: {errors[name]:.1f} levels")
for axis in axes.flat:
    axis.set_axis_off()

# %%
# Size, shape and a mask
# ----------------------
# Ask for a number of regions with ``n_segments``, or for their width in pixels with
# ``region_size``. A higher ``compactness`` gives squarer regions, which follow the edges less
# closely. Pixels outside a ``mask`` get the label -1.

rows, columns = np.indices(image.shape[:2])
disk = np.hypot(rows - 256, columns - 256) < 230
variants = {
    "region_size=16": smalti.slic(image, region_size=16),
    "compactness=60": smalti.slic(image, 300, compactness=60),
    "mask=disk": smalti.slic(image, 300, mask=disk),
}

figure, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for axis, (name, labels) in zip(axes, variants.items(), strict=True):
    axis.imshow(smalti.draw_boundaries(image, labels))
    axis.set_title(name)
    axis.set_axis_off()
plt.show()

# %%
# :doc:`../superpixels` covers volumes and images with many bands, and :doc:`../quality` has scores
# against people's segmentations.

# sphinx_gallery_start_ignore
assert errors["refine=True"] < errors["smalti"] < errors["scikit-image"]
# sphinx_gallery_end_ignore
