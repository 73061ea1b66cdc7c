"""
From photographs to a 3-D model
===============================

Give smalti a folder of photographs of an object, and it finds where each one was taken, fits a
radiance field, and exports a mesh. It all runs on a CPU. This example needs the ``capture`` extra.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage
import skimage.data
import trimesh
from matplotlib.collections import PolyCollection
from scipy.spatial.transform import Rotation

import smalti
from smalti import nerf

# %%
# The photographs
# ---------------
# To have something to photograph, we ray trace a box with a picture on each side, which stands on
# a mat of gravel. With photographs of your own, skip this step.

sides = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()]
mat = skimage.data.gravel()[..., None] * np.array([0.7, 0.9, 0.7])
faces = [(2, -1, 2.0, mat), (2, 1, 1.0, sides[1])]  # axis, position, half width and picture
faces += [(axis, end, 1.0, sides[2 * axis]) for axis in (0, 1) for end in (-1, 1)]
faces = [(*face[:3], scipy.ndimage.gaussian_filter(face[3], (1, 1, 0))) for face in faces]


def photograph(azimuth, elevation, width=320, height=240):
    turn = Rotation.from_euler("xz", [90 - elevation, azimuth], degrees=True).as_matrix()
    y, x = np.mgrid[:height, :width] + 0.5
    rays = np.dstack([x - width / 2, height / 2 - y, np.full_like(x, -1.1 * width)]) @ turn.T
    eye = 6.5 * turn[:, 2] - (0, 0, 0.3)
    image, nearest = np.full((height, width, 3), 235, np.uint8), np.full(x.shape, np.inf)
    for axis, position, half, picture in faces:
        distance = (position - eye[axis]) / rays[..., axis]
        across = np.delete(eye + distance[..., None] * rays, axis, axis=2) / half
        is_hit = (abs(across) < 1).all(axis=2) & (distance > 0) & (distance < nearest)
        u, v = (across[is_hit].T + 1) / 2 * (min(picture.shape[:2]) - 1)
        image[is_hit] = picture[-1 - v.astype(int), u.astype(int)]
        nearest[is_hit] = distance[is_hit]
    return image


folder = Path("out/model")
photos = [photograph(15 * number + 5, 30 + 8 * (-1) ** number) for number in range(24)]
for number, photo in enumerate(photos):
    smalti.write_picture(folder / f"photos/{number:02}.png", photo)

figure, axes = plt.subplots(1, 4, figsize=(10, 2), layout="constrained")
for axis, photo in zip(axes, photos[2::5], strict=False):
    axis.imshow(photo)
    axis.set_axis_off()

# %%
# Find the cameras, and fit a field
# ---------------------------------
# `smalti.nerf.fit_project` does both, and keeps its work in a folder so that it can resume. It
# holds out every eighth photograph, so we can check the field on views that it never saw. This is
# a very short fit. For real photographs, give it ``seconds=120``.

project = nerf.fit_project(folder / "photos", folder / "fit", steps=600)
scores = nerf.evaluate(project.field, project.scene.test)
psnr = np.mean([score.psnr for score in scores])
print(f"Placed {len(project.scene.train) + len(project.scene.test)} of {len(photos)} cameras")
print(f"PSNR of the held-out views: {psnr:.1f} dB")

# %%
# Export a mesh
# -------------
# A ``.glb`` file opens in Blender and in web viewers.

mesh = nerf.extract_mesh(project.field, resolution=128)
mesh.save(folder / "model.glb")

# %%
# To check the file, we load it with trimesh and draw its triangles from back to front.

model = trimesh.load_mesh(folder / "model.glb")
colors = mesh.colors[mesh.faces].mean(axis=1)

view = project.scene.test[1]
figure, axes = plt.subplots(2, 2, figsize=(10, 7.8), layout="constrained")
axes[0, 0].imshow(view.image)
axes[0, 0].set_title("A held-out photograph")
axes[0, 1].imshow(project.field.render(view.camera))
axes[0, 1].set_title("The field, from the same camera")
turn = Rotation.from_euler("yx", [35, 25], degrees=True).as_matrix()
triangles = model.triangles @ turn.T
order = triangles[..., 2].mean(axis=1).argsort()
shades = plt.cm.gray(0.45 + 0.45 * model.face_normals @ turn.T @ (-0.4, 0.6, 0.7))
for axis, title, paint in (
    (axes[1, 0], "The mesh's shape", shades),
    (axes[1, 1], "The mesh", colors),
):
    axis.add_collection(PolyCollection(triangles[order, :, :2], color=paint[order], linewidth=0.3))
    axis.set(title=title, aspect=1)
    axis.autoscale()
for axis in axes.flat:
    axis.set_axis_off()
plt.show()

# %%
# From the command line, the whole job is:
#
# .. code-block:: sh
#
#     smalti nerf fit photos/ -o out --seconds 120
#     smalti nerf export out -o model.glb
#
# :doc:`../capture` says how to take good photographs, and how to make a model for printing.

# sphinx_gallery_thumbnail_number = 2
# sphinx_gallery_start_ignore
assert len(project.scene.train) == 21 and psnr > 20 and len(model.faces) > 1000
# sphinx_gallery_end_ignore
