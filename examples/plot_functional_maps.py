"""
Functional maps between images
==============================

A functional map carries a function, such as a mask, from one image to another without matching any
pixels. Each image gets a small basis of smooth functions, and the map is a matrix that turns
coefficients in one basis into coefficients in the other. This example carries a mask of red
paint to a mirrored photograph that was taken from another position.
"""

import matplotlib.pyplot as plt
import numpy as np
import skimage.data

import smalti
from smalti import coseg

left, right, _ = skimage.data.stereo_motorcycle()
images = [left, right[:, ::-1]]

# %%
# A basis for each image
# ----------------------
# The basis functions are the lowest eigenvectors of the Laplacian of the superpixel graph. Like
# sines and cosines, they run from smooth to wavy.

labels = [smalti.slic(image, 400) for image in images]
bases = smalti.laplacian_basis([smalti.region_graph(each) for each in labels], k=64)

figure, axes = plt.subplots(1, 4, figsize=(10, 2.1), layout="constrained")
for axis, number in zip(axes, (1, 4, 16, 63), strict=True):
    axis.imshow(smalti.paint(labels[0], bases[0].vectors[:, number]), cmap="RdBu_r")
    axis.set_title(f"Eigenvector {number}")
    axis.set_axis_off()

# %%
# The map
# -------
# We describe each superpixel by its colors and its texture, and express those features in the
# basis. The map is the matrix that best turns the first image's features into the second's.

dictionary = coseg.Dictionary.train(images)
coefficients = [
    basis.project(coseg.superpixel_features(image, each, dictionary))
    for image, each, basis in zip(images, labels, bases, strict=True)
]
network = coseg.functional_maps(coefficients, [basis.values for basis in bases], [(0, 1)], mu=20)
matrix = network.maps[0]

# %%
# Carry a function across
# -----------------------
# The function is 1 on the red paint of the first image, and 0 elsewhere. The map knows nothing
# about it, and yet moves it to the right place.


def red_paint(image):
    return image[..., 0] > 2.0 * image[..., 1] + 20


function = smalti.reduce_regions(labels[0], red_paint(images[0]))
carried = bases[1].reconstruct(matrix @ bases[0].project(function))

figure, axes = plt.subplots(2, 3, figsize=(10, 5), layout="constrained")
for column, values in ((0, function), (2, carried)):
    axes[0, column].imshow(images[column // 2])
    axes[1, column].imshow(smalti.paint(labels[column // 2], values), cmap="magma", vmin=0)
axes[1, 1].imshow(matrix, cmap="RdBu_r", vmin=-0.6, vmax=0.6)
titles = ["First image", "", "Second image", "A function on it", "The map", "The carried function"]
for axis, title in zip(axes.flat, titles, strict=True):
    axis.set_title(title)
    axis.set_axis_off()
plt.show()

expected = smalti.reduce_regions(labels[1], red_paint(images[1]))
correlation = np.corrcoef(carried, expected)[0, 1]
print(f"Correlation with the red paint of the second image: {correlation:.2f}")

# %%
# The result is blurred, because 64 smooth functions cannot draw a sharp outline. `smalti.cosegment`
# builds on such maps, and refines the outline afterward. :doc:`../functional-maps` goes on to
# networks of many images.

# sphinx_gallery_thumbnail_number = 2
# sphinx_gallery_start_ignore
assert correlation > 0.5
# sphinx_gallery_end_ignore
